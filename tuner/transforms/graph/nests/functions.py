"""Loops inside maps. DaCe writes them as nested SDFGs, and a plan as nests."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import dace
import numpy as np
import sympy
from dace import SDFG, SDFGState, nodes
from dace.sdfg.state import LoopRegion
from dace.transformation.passes.analysis import loop_analysis

from tuner.cutouts.canonical import ordered_blocks
from tuner.cutouts.liveness import Liveness
from tuner.cutouts.usage import read_by_control_flow
from tuner.errors import Illegal
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.affine import Bounds, Expr
from tuner.transforms.graph.nests.as_tree import is_written_first
from tuner.transforms.graph.nests.buffers import rewrite_accesses
from tuner.transforms.graph.nests.code import variables
from tuner.transforms.graph.nests.model import (
    BoxAccess,
    Copy,
    Form,
    Item,
    LiftedState,
    Nest,
    Op,
    locals_in,
    params_in,
    substituted,
    symbols_in,
)


def skeleton(
    nest: Nest, outer: SDFG, known: dict[str, Any]
) -> tuple[SDFG, SDFGState, dict[str, Expr]]:
    """An SDFG with a nest's arrays and loop; the state for its body; the symbols it needs."""
    if any(access.data != access.root for access in nest.iteration):
        raise Illegal("a view cannot be passed into a loop")
    sdfg, own = SDFG(f"{nest.form}_{'_'.join(nest.params).strip('_')}"), locals_in(nest)
    for name in sorted(own | {access.data for access in nest.iteration}):
        desc = sdfg.arrays[name] = copy.deepcopy(outer.arrays[name])
        desc.transient, desc.lifetime = name in own, dace.AllocationLifetime.Scope
    used = symbols_in(nest).union(*(map(str, d.free_symbols) for d in sdfg.arrays.values()))
    needed = sorted((used - params_in(nest)) & known.keys())
    sdfg.symbols = {name: known[name] for name in needed}
    graph = sdfg
    if nest.params:
        (name,), ((first, last, step),) = nest.params, nest.ranges
        sdfg.symbols[name] = dace.int64
        header = (f"{name} <= {last}", name, f"{name} = {first}", f"{name} = {name} + {step}")
        if nest.form == "down":
            header = (f"{name} >= {first}", name, f"{name} = {last}", f"{name} = {name} - 1")
        graph = LoopRegion("loop", *header)
        sdfg.add_node(graph, is_start_block=True)
    state = graph.add_state("body", is_start_block=True)
    return sdfg, state, {name: affine.parse(name) for name in needed}


def loop_range(loop: LoopRegion) -> tuple[Bounds, Form]:
    """The ascending range and the direction of a counting loop."""
    parts = [None] * 3
    if loop.loop_variable and loop.init_statement and loop.update_statement and not loop.inverted:
        parts = [
            loop_analysis.get_init_assignment(loop),
            loop_analysis.get_loop_end(loop),
            loop_analysis.get_loop_stride(loop),
        ]
    if any(part is None for part in parts) or read_by_control_flow(loop):
        raise Illegal(f"'{loop.label}' is not a counting loop with fixed bounds")
    start, end, step = map(affine.parse, parts)
    types = loop.sdfg.symbols
    if not all(_is_whole(e, types) for e in (start, end, affine.parse(loop.loop_variable))):
        raise Illegal(f"'{loop.label}' does not count in whole numbers")
    rising = "<" in loop.loop_condition.as_string
    if loop.loop_variable not in affine.names(start) | affine.names(end):
        if step.is_Integer and step > 0 and rising:
            return (start, end, step), "up"
        if step == -1 and not rising:
            return (end, start, affine.ONE), "down"
    raise Illegal(f"'{loop.label}' does not count up by a constant, or down by one")


def is_float(dtype: dace.typeclass | None) -> bool:
    return dtype is not None and np.issubdtype(dtype.type, np.inexact)


def _is_whole(value: Expr, types: Mapping[str, Any]) -> bool:
    """Symbols without a declared type are the counters of maps and loops."""
    numbers = value.atoms(sympy.Number)
    has_float = any(is_float(types.get(name)) for name in affine.names(value))
    return not has_float and all(number.is_Integer for number in numbers)


def _keeps_types(op: Op) -> bool:
    """Whether a nested SDFG's symbols can be replaced by their values, which a call converts."""
    inner, outer = op.node.sdfg.symbols, op.node.sdfg.parent_sdfg.symbols
    for name, value in op.symbols.items():
        dtype = inner.get(name, dace.int64)
        if dtype in (dace.int32, dace.int64):
            fits = _is_whole(value, outer)
        else:
            is_renamed = str(value) != name
            fits = outer.get(str(value)) == dtype and (is_float(dtype) or not is_renamed)
        if not fits:
            return False
    return True


def _hides_names(inner: SDFG, outer: SDFG) -> bool:
    """Whether a tasklet has a connector or variable with a name that is in use outside."""
    return any(
        name in outer.arrays or name in outer.symbols or name in outer.constants_prop
        for node, _ in inner.all_nodes_recursive()
        if isinstance(node, nodes.Tasklet)
        for name in (
            variables(node)
            if node.language == dace.Language.Python
            else node.in_connectors | node.out_connectors
        )
    )


def is_plain(edge: Any) -> bool:
    return edge.data.is_unconditional() and not edge.data.assignments


def opened(op: Op, lift: Callable[[SDFGState], LiftedState]) -> list[Item]:
    """A nested SDFG's contents in its parent's names; the op itself if they cannot be lifted."""
    inner, outer = op.node.sdfg, op.node.sdfg.parent_sdfg
    # DaCe's validation sees to it that the other arrays equal the parent's.
    shapes = {s.name for desc in inner.arrays.values() if desc.transient for s in desc.free_symbols}
    code = [*inner.global_code.values(), *inner.init_code.values(), *inner.exit_code.values()]
    if (
        _stays_closed(op.node)
        or not _keeps_types(op)
        or _hides_names(inner, outer)
        or any(str(op.symbols.get(name)) != name for name in shapes)
        or any(block.as_string for block in code)
        or inner.constants_prop
        or any(d.lifetime != dace.AllocationLifetime.Scope for d in inner.arrays.values())
        or any(a.data != a.root or (a.wcr and not _accumulates(inner, c)) for c, a in op.ports)
    ):
        return [op]
    try:
        body = _blocks(inner, lift, Liveness(inner))
        arrays = {connector: access.data for connector, access in op.ports}
        for name, desc in list(inner.arrays.items()):
            if desc.transient:
                arrays[name] = outer.add_datadesc(name, copy.deepcopy(desc), find_new_name=True)
        values = {name: value for name, value in op.symbols.items() if str(value) != name}
        # Loop variables must not hide the parameters of the maps around them.
        state, entry = inner.parent, op.node
        while (entry := state.entry_node(entry)) is not None:
            values |= {f"<{param}>": affine.parse(param) for param in entry.map.params}
        wholes = {access.data: access.whole for access in op.accesses}

        def outside(access: BoxAccess) -> BoxAccess:
            return replace(access, whole=wholes.get(access.data, access.whole))

        items = substituted(tuple(body), values, arrays)
        return [rewrite_accesses(item, outside) for item in items]
    except Illegal:
        return [op]


def _stays_closed(node: nodes.NestedSDFG) -> bool:
    """Front ends set `no_inline` to keep a loop in a nested SDFG, and lowering puts it in one."""
    has_loop = any(isinstance(block, LoopRegion) for block in node.sdfg.nodes())
    return node.no_inline and not has_loop


def _accumulates(sdfg: SDFG, name: str) -> bool:
    return any(e.data.data == name and e.data.wcr for s in sdfg.states() for e in s.edges())


def _blocks(graph: Any, lift: Callable[[SDFGState], LiftedState], liveness: Liveness) -> list[Item]:
    blocks = ordered_blocks(graph)
    if len(graph.edges()) != len(blocks) - 1 or not all(map(is_plain, graph.edges())):
        raise Illegal("not a straight line")
    items: list[Item] = []
    for block in blocks:
        if isinstance(block, LoopRegion):
            bounds, form = loop_range(block)
            body = _blocks(block, lift, liveness)
            inside = {access.data for item in body for access in item.accesses}
            local, exposed = liveness.local([block]) & inside, liveness.first_uses([block]).exposed
            own = {name for name in local if name not in exposed or is_written_first(body, name)}
            items.append(Nest.sequential({block.loop_variable: bounds}, body, own, form))
        elif isinstance(block, SDFGState):
            items += scoped_items(lift(block))
        else:
            raise Illegal("a branch")
    counters = {block.loop_variable for block in blocks if isinstance(block, LoopRegion)}
    if any((symbols_in(item) - params_in(item)) & counters for item in items):
        raise Illegal("a loop variable is used outside its loop")
    return items


def scoped_items(plan: LiftedState) -> list[Item]:
    """A state's items, fit to stand inside a map."""
    if plan.views or plan.marked:
        raise Illegal("the state has views or zeroed arrays")
    items: list[Item] = []
    for item in plan.items:
        if isinstance(item, Copy) and item.source.is_point and item.target.is_point:
            item = Op.assignment(item.target.certain, item.source.certain)
        is_open = isinstance(item, Op) and not isinstance(
            item.node, nodes.LibraryNode | nodes.EntryNode
        )
        if not is_open and not isinstance(item, Nest):
            raise Illegal("the state has copies or library nodes")
        items.append(item)
    return items
