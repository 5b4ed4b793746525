"""Specialising a program on its sizes, behind a run-time test."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import dace
from dace import SDFG, Memlet
from dace.properties import CodeBlock
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion

from tuner import dace_quirks
from tuner.apply.motifs import rewrite_motifs
from tuner.apply.recipe import Step, replay
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import assigned_symbols, reads_and_writes
from tuner.errors import Illegal
from tuner.transforms import TRANSFORMS, Transform


def size_symbols(sdfg: SDFG) -> list[str]:
    """The arguments that are shapes or strides. A step count is none.

    A program with global code, constants or data that outlives a call cannot be held twice.
    """
    code = [*sdfg.global_code.values(), *sdfg.init_code.values(), *sdfg.exit_code.values()]
    lifetimes = {desc.lifetime for _, _, desc in sdfg.arrays_recursive()}
    if any(block.as_string for block in code) or lifetimes - _PER_CALL or sdfg.constants_prop:
        return []
    sizes = {symbol.name for desc in sdfg.arrays.values() for symbol in desc.free_symbols}
    return sorted(sizes & dace_quirks.argument_symbols(sdfg) - assigned_symbols(sdfg))


def with_constant_sizes(sdfg: SDFG, sizes: Mapping[str, int]) -> SDFG:
    """A copy that is right only at these sizes."""
    result = dace_quirks.clone(sdfg)
    _substitute(result, sizes)
    return result


def _substitute(sdfg: SDFG, sizes: Mapping[str, int]) -> None:
    if not sizes:
        return
    sdfg.replace_dict({name: str(value) for name, value in sizes.items()})
    for state in sdfg.states():
        for node in state.nodes():
            if isinstance(node, dace.nodes.NestedSDFG):
                mapping = {
                    n: dace.symbolic.pystr_to_symbolic(v) for n, v in node.symbol_mapping.items()
                }
                constant = {n: int(value) for n, value in mapping.items() if value.is_Integer}
                for name in assigned_symbols(node.sdfg):
                    constant.pop(name, None)
                _substitute(node.sdfg, constant)
                node.symbol_mapping = {n: v for n, v in mapping.items() if n not in constant}


def specialize(region: Region, config: Mapping[str, Any]) -> None:
    """Run a copy with constant `sizes` when the call has them, and a general copy otherwise.

    `fast` and `general` are the recipes for the two copies.
    """
    sdfg, sizes = region.sdfg, config["sizes"]
    if sdfg.parent is not None or not sizes or not sizes.keys() <= set(size_symbols(sdfg)):
        raise Illegal(f"{sorted(sizes)} are not sizes of a whole program")
    if any(type(value) is not int for value in sizes.values()):
        raise Illegal(f"{sizes} are not whole numbers")
    copies = {"fast": with_constant_sizes(sdfg, sizes), "general": dace_quirks.clone(sdfg)}
    for name, inner in copies.items():
        replay(inner, [Step.from_json(step) for step in config.get(name, [])], TRANSFORMS)
        inner.name = f"{sdfg.name}_{name}"

    for block in sdfg.nodes():
        sdfg.remove_node(block)
    for name in [name for name, desc in sdfg.arrays.items() if desc.transient]:
        sdfg.remove_data(name, validate=False)
    choice = ConditionalBlock("sizes")
    sdfg.add_node(choice, is_start_block=True)
    test = CodeBlock(" and ".join(f"{name} == {value}" for name, value in sizes.items()))
    for (name, inner), condition in zip(copies.items(), (test, None), strict=True):
        branch = ControlFlowRegion(name, sdfg)
        choice.add_branch(condition, branch)
        _call(branch.add_state(f"run_{name}", is_start_block=True), inner, as_views=name == "fast")
    sdfg.reset_cfg_list()


_PER_CALL = {dace.AllocationLifetime[name] for name in ("Scope", "State", "SDFG")}


def _call(state: dace.SDFGState, inner: SDFG, *, as_views: bool) -> None:
    """A nested SDFG's arrays must look like its parent's, so constant shapes come through views."""
    sdfg = state.sdfg
    reads, writes = reads_and_writes(Region(inner))
    connectors = {}
    for name, desc in list(inner.arrays.items()):
        if not desc.transient and name not in reads | writes:
            inner.remove_data(name, validate=False)
        elif not desc.transient:
            connectors[name] = (
                inner.find_new_symbol("result") if name.startswith("__return") else name
            )
            if connectors[name] != name:
                inner.replace(name, connectors[name])
    used = inner.used_symbols(all_symbols=True)
    used.update(*(map(str, desc.free_symbols) for desc in inner.arrays.values()))
    symbols = {
        name: dace.symbol(name, sdfg.symbols[name]) for name in sorted(used & sdfg.symbols.keys())
    }
    for name in symbols.keys() - inner.symbols.keys():
        inner.add_symbol(name, sdfg.symbols[name])
    inputs = {
        c: None
        for name, c in connectors.items()
        if not name.startswith("__return") or name in reads
    }
    outputs = {c: None for name, c in connectors.items() if name in writes}
    node = dace.nodes.NestedSDFG(inner.name, inner, inputs, outputs, symbols)
    state.add_node(node)
    for name, connector in connectors.items():
        desc, seen = inner.arrays[connector], name
        if as_views and not isinstance(desc, dace.data.Scalar):
            view = dace.data.View.view(copy.deepcopy(desc))
            seen = sdfg.add_datadesc(f"{name.strip('_')}_fixed", view, find_new_name=True)
        whole = Memlet.from_array(seen, sdfg.arrays[seen])
        for is_input in (True, False):
            if connector not in (inputs if is_input else outputs):
                continue
            near = state.add_access(seen)
            ends = (near, None, node, connector) if is_input else (node, connector, near, None)
            state.add_edge(*ends, copy.deepcopy(whole))
            if seen != name:
                far, memlet = state.add_access(name), Memlet.from_array(name, sdfg.arrays[name])
                (near.add_in_connector if is_input else near.add_out_connector)("views")
                ends = (far, None, near, "views") if is_input else (near, "views", far, None)
                state.add_edge(*ends, memlet)


#: Every transform that a recipe may name.
ALL_TRANSFORMS: dict[str, Transform] = TRANSFORMS | {"specialize": specialize}
ALL_TRANSFORMS["motifs"] = functools.partial(rewrite_motifs, transforms=ALL_TRANSFORMS)
