"""A part of a state that the tree cannot open, as an SDFG of its own."""

import ast
import copy
import re
from typing import Any

import sympy
from dace import (
    SDFG,
    AllocationLifetime,
    DataInstrumentationType,
    Language,
    SDFGState,
    data,
    nodes,
    symbol,
)
from dace.sdfg import utils

from tuner import dace_quirks
from tuner.cutouts.regions import Region
from tuner.cutouts.terms import IDENTIFIER
from tuner.cutouts.usage import read_by_control_flow, reads_and_writes
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir.frames import Frame, require_plain
from tuner.ir.tree import Assign, Call, Statement

_WITHIN_A_STATE = (AllocationLifetime.Scope, AllocationLifetime.State)
_SET_IN_CPP = re.compile(r"(\w+)\s*(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)|(?:\+\+|--)\s*(\w+)")


def close(frame: Frame, state: SDFGState, node: nodes.Node) -> list[Statement]:
    """A call of a node outside all maps, or of a whole map, after the values of its symbols."""
    sdfg = frame.sdfg
    is_map = isinstance(node, nodes.EntryNode)
    members = dace_quirks.scope_nodes(state, node) if is_map else [node]
    inputs = _ends(state, state.in_edges(node), is_input=True)
    outputs = _ends(state, state.out_edges(state.exit_node(node) if is_map else node))
    inside = set(members)
    # The tree keeps the order that an empty edge to the outside asks for.
    edges = [edge for each in members for edge in state.out_edges(each) if edge.dst in inside]
    inner = _copied(sdfg, members, list(dict.fromkeys([*inputs, *edges, *outputs])))
    _require_honest(frame, inner)

    shared = _shared_arrays(sdfg, inner, inside)
    for name in sorted(shared):
        frame.pin(name)
        inner.arrays[name].transient = False
        inner.arrays[name].lifetime = AllocationLifetime.Scope
    before: list[Statement] = []
    holders = {}
    for name in sorted(inner.free_symbols):
        value = frame.lookup(name, None)
        assert value.dtype is not None
        inner.symbols[name] = dtypes.typeclass(value.dtype)
        if value.arrays or value.variables != {name}:
            before.append(Assign(holder := frame.names.scalar(name, value.dtype), value))
            holders[name] = holder.array
    in_shapes = {str(each) for name in shared for each in inner.arrays[name].free_symbols}
    if changed := in_shapes & holders.keys():
        raise Illegal(f"a part that stays closed has an array whose size {min(changed)} varies")
    frame.shared.holders.update(holders.values())
    written = reads_and_writes(Region(inner))[1] & shared
    label = type(node).__name__ if isinstance(node, nodes.LibraryNode) else node.label
    label = "_".join(IDENTIFIER.findall(label))
    return [*before, Call(label, inner, frozenset(shared), frozenset(written), holders)]


def _ends(state: SDFGState, edges: list[Any], *, is_input: bool = False) -> list[Any]:
    """The edges that carry data, and those that lead on from views to their arrays."""
    found = [edge for edge in edges if not edge.data.is_empty()]
    for edge in found:
        end = edge.src if is_input else edge.dst
        if not isinstance(end, nodes.AccessNode):
            raise Illegal("a part that stays closed is wired straight to other code")
        if isinstance(end.desc(state.sdfg), data.View):
            view = utils.get_view_edge(state, end)
            if view is None or view is edge or end is not (view.dst if is_input else view.src):
                raise Illegal(f"a part that stays closed cannot be cut off at the view {end.data}")
            found += [] if view in found else [view]
    return found


def _copied(sdfg: SDFG, members: list[nodes.Node], edges: list[Any]) -> SDFG:
    inner = SDFG("closed")
    state = inner.add_state("closed", is_start_block=True)
    originals = list(dict.fromkeys([*members, *(end for e in edges for end in (e.src, e.dst))]))
    copies = dict(zip(originals, copy.deepcopy(originals), strict=True))
    for each in copies.values():
        state.add_node(each)
    for edge in edges:
        ends = copies[edge.src], edge.src_conn, copies[edge.dst], edge.dst_conn
        state.add_edge(*ends, copy.deepcopy(edge.data))
    used = {n.data for n in state.data_nodes()} | {e.data.data for e in edges if e.data.data}
    # Unlike `keys()`, the set leaves out the members of structures.
    if not used <= set(sdfg.arrays) or not used.isdisjoint(sdfg.constants):
        raise Illegal("a part that stays closed uses a constant array or a structure")
    for name in sorted(used):
        require_plain(sdfg.arrays[name])
        inner.arrays[name] = sdfg.arrays[name].clone()
    for name, (desc, value) in sdfg.constants_prop.items():
        inner.add_constant(name, value, desc.clone())
    inner.reset_cfg_list()
    return inner


def _shared_arrays(sdfg: SDFG, inner: SDFG, inside: set[nodes.Node]) -> set[str]:
    """Those that are used outside too, or outlast the state. Views and temporaries stay inside."""
    outside = {n.data for state in sdfg.states() for n in state.data_nodes() if n not in inside}
    outside |= read_by_control_flow(sdfg)
    outside |= {name for name, desc in inner.arrays.items() if desc.lifetime not in _WITHIN_A_STATE}
    return {
        name
        for name, desc in inner.arrays.items()
        if not isinstance(desc, data.View) and (name in outside or not desc.transient)
    }


def _require_honest(frame: Frame, inner: SDFG) -> None:
    """Its edges must tell all that it does, since the tree moves other statements past it."""
    sdfg = frame.sdfg
    for node, state in inner.all_nodes_recursive():
        if _has_effects(node, state.sdfg):
            raise Illegal(f"{node.label} has side effects")
        if isinstance(node, nodes.LibraryNode) and state.sdfg is inner:
            values = (value for _, value in node.properties() if isinstance(value, sympy.Basic))
            named = {str(each) for value in values for each in value.free_symbols}
            if hidden := named - dace_quirks.used_symbols(inner) - inner.constants.keys():
                raise Illegal(f"DaCe would not pass {min(hidden)} on to {node.label}")
        if isinstance(node, nodes.Tasklet) and state.sdfg is inner:
            words = set(IDENTIFIER.findall(node.code.as_string or ""))
            words -= {*node.in_connectors, *node.out_connectors}
            if unconnected := words & sdfg.arrays.keys():
                raise Illegal(f"{node.label} uses {min(unconnected)} without an edge")
            if changed := _assigned_names(node) & words & frame.symbols.keys():
                raise Illegal(f"{node.label} assigns to the symbol {min(changed)}")
            # DaCe sees only declared symbols in C++.
            inner.symbols |= {name: sdfg.symbols[name] for name in words & sdfg.symbols.keys()}
            inner.symbols |= frame.types_in(map(symbol, words & frame.symbols.keys()))


def _assigned_names(tasklet: nodes.Tasklet) -> set[str]:
    if tasklet.language != Language.Python:
        return {"".join(groups) for groups in _SET_IN_CPP.findall(tasklet.code.as_string or "")}
    parts = (part for each in tasklet.code.code for part in ast.walk(each))
    names = (part for part in parts if isinstance(part, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _has_effects(node: nodes.Node, sdfg: SDFG) -> bool:
    if isinstance(node, nodes.AccessNode):
        return node.setzero or node.instrument != DataInstrumentationType.No_Instrumentation
    return isinstance(node, nodes.CodeNode) and node.has_side_effects(sdfg)
