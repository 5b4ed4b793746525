"""Passing `q[3]` instead of `q`, so that the code for each tracer or level is the same."""

import copy
from typing import Any

import dace
from dace import SDFG, Memlet, nodes
from dace.subsets import Range

from tuner.cutouts.probes import span
from tuner.cutouts.usage import assigned_symbols, read_by_control_flow


def narrow(sdfg: SDFG) -> dict[str, Range]:
    """Drop each dimension of an argument in which all accesses use one fixed index.

    Returns the part of the old array that each changed argument now stands for.
    """
    uses, whole = _uses(sdfg)
    fixed = sdfg.symbols.keys() - assigned_symbols(sdfg) - _map_parameters(sdfg)
    windows = {}
    for name in sorted(uses.keys() - whole - read_by_control_flow(sdfg)):
        desc = sdfg.arrays[name]
        if desc.transient or type(desc) is not dace.data.Array or any(desc.offset):
            continue
        ranges = [getattr(memlet, side).ndrange() for memlet, side in uses[name]]
        indices = [_only_index(bounds, fixed) for bounds in zip(*ranges, strict=True)]
        kept = [dim for dim, index in enumerate(indices) if index is None]
        if len(kept) in (0, len(indices)) or desc.start_offset:
            continue
        everything = Range.from_array(desc).ndrange()
        windows[name] = Range(
            [all_ if i is None else (i, i, 1) for i, all_ in zip(indices, everything, strict=True)]
        )
        for (memlet, side), bounds in zip(uses[name], ranges, strict=True):
            setattr(memlet, side, Range([bounds[dim] for dim in kept]))
        shape, strides = ([each[dim] for dim in kept] for each in (desc.shape, desc.strides))
        smaller = sdfg.arrays[name] = dace.data.Array(
            desc.dtype, shape, storage=desc.storage, strides=strides, may_alias=desc.may_alias
        )
        smaller.total_size = dace.symbolic.pystr_to_symbolic(span(smaller)).expand()
    return windows


def _uses(sdfg: SDFG) -> tuple[dict[str, list[tuple[Memlet, str]]], set[str]]:
    """The subsets of each array, and the arrays whose rank some node relies on."""
    uses: dict[str, list[tuple[Memlet, str]]] = {}
    whole: set[str] = set()
    for state in sdfg.states():
        for edge in state.edges():
            if edge.data.is_empty():
                continue
            # Edges may share a memlet, and it must change only once.
            memlet = edge.data = copy.deepcopy(edge.data)
            path = state.memlet_path(edge)
            ends = [n.data for n in (path[0].src, path[-1].dst) if isinstance(n, nodes.AccessNode)]
            uses.setdefault(memlet.data, []).append((memlet, "subset"))
            if memlet.data in ends:
                ends.remove(memlet.data)
            if len(ends) == 1 and memlet.other_subset is not None:
                uses.setdefault(ends[0], []).append((memlet, "other_subset"))
            else:
                whole.update(ends)
            for node in (edge.src, edge.dst):
                is_value = isinstance(node, nodes.Tasklet) and memlet.subset.num_elements() == 1
                if isinstance(node, nodes.CodeNode) and not (
                    is_value and node.language.name == "Python"
                ):
                    whole.add(memlet.data)
    return uses, whole


def _map_parameters(sdfg: SDFG) -> set[str]:
    entries = [n for s in sdfg.states() for n in s.nodes() if isinstance(n, nodes.MapEntry)]
    return {name for entry in entries for name in (*entry.map.params, *entry.in_connectors)}


def _only_index(bounds: tuple[Any, ...], fixed: set[str]) -> Any:
    ends = {dace.symbolic.pystr_to_symbolic(end) for each in bounds for end in each[:2]}
    if len(ends) > 1:
        return None
    (index,) = ends
    return index if fixed.issuperset(map(str, index.free_symbols)) else None
