"""Arguments of a nested SDFG that are one piece of memory, as in the call `f(c, c)`."""

import itertools
from typing import Any

import dace
from dace import SDFG, SDFGState, nodes
from dace.sdfg.utils import get_view_edge

from tuner.cutouts.usage import viewed


def aliased_arguments(sdfg: SDFG) -> frozenset[str]:
    """Those that may overlap another, where one of the two is written.

    A nested SDFG inside a map has none: it is only ever analysed in its parent's names.
    """
    call, state = sdfg.parent_nsdfg_node, sdfg.parent
    if call is None or state is None or state.entry_node(call) is not None:
        return frozenset()
    ends = [(edge.dst_conn, edge.src, edge) for edge in state.in_edges(call)]
    ends += [(edge.src_conn, edge.dst, edge) for edge in state.out_edges(call)]
    outer, found = aliased_arguments(state.sdfg), set()
    windows: dict[str, list[tuple[str, Any]]] = {}
    for name, node, edge in ends:
        if name is not None and isinstance(node, nodes.AccessNode):
            root, window = _source(state, node, edge.data)
            windows.setdefault(root, []).append((name, window))
            if root in outer or getattr(state.sdfg.arrays[root], "may_alias", False):
                found.add(name)
    for passed in windows.values():
        for (one, first), (two, second) in itertools.combinations(passed, 2):
            is_written = one in call.out_connectors or two in call.out_connectors
            if one != two and is_written and _may_overlap(first, second):
                found |= {one, two}
    return frozenset(found)


def _source(state: SDFGState, node: nodes.AccessNode, memlet: dace.Memlet) -> tuple[str, Any]:
    """The array behind any views, and the part of it that is passed; None if that is unknown."""
    *views, base = viewed(state, node)
    if views:
        memlet = get_view_edge(state, views[-1]).data
    return base.data, memlet.subset if memlet.data == base.data else memlet.other_subset


def _may_overlap(first: Any, second: Any) -> bool:
    return first is None or second is None or dace.subsets.intersects(first, second) is not False
