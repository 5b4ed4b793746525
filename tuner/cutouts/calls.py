"""Replacing pieces of a program by calls of a rewritten copy."""

import copy
from collections import Counter
from typing import Any

import dace
from dace import SDFG, Memlet, SDFGState

from tuner import dace_quirks
from tuner.cutouts import blocks
from tuner.cutouts.blocks import states_in
from tuner.cutouts.cut import call_symbols
from tuner.cutouts.pieces import Argument, Piece
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import is_short_lived, read_by_control_flow, reads_and_writes


def call_instead(
    sdfg: SDFG, rewritten: list[tuple[SDFG, list[Piece]]], label: str = "motif"
) -> list[list[SDFG]]:
    """Each SDFG stands for equal pieces, and has the names of the first. Returns its copies.

    The copies are equal, so DaCe generates one function for all of them.
    """
    calls: list[list[SDFG]] = []
    displaced: dict[SDFG, set[str]] = {}
    for number, (inner, group) in enumerate(rewritten):
        function = _as_function(inner, group[0].sdfg, f"{label}_{number}")
        calls.append([dace_quirks.clone(function) for _ in group])
        writes = reads_and_writes(Region(group[0].sdfg))[1]
        for piece, nested in zip(group, calls[-1], strict=True):
            _call(piece, group[0], nested, writes)
            names = {node.data for state in states_in(piece.run) for node in state.data_nodes()}
            displaced.setdefault(piece.liveness.sdfg, set()).update(names)
    for owner, names in displaced.items():
        names -= read_by_control_flow(owner) | owner.constants_prop.keys()
        names -= {node.root_data for state in owner.states() for node in state.data_nodes()}
        for name in names:
            if owner.arrays[name].transient:
                owner.remove_data(name, validate=False)
    sdfg.reset_cfg_list()
    return calls


def _as_function(inner: SDFG, alone: SDFG, name: str) -> SDFG:
    """Without the global and set-up code that it took from the program in order to run alone."""
    function = dace_quirks.clone(inner)
    function.name, function.init_code = name, {}
    for location, inherited in alone.global_code.items():
        own = function.global_code[location].as_string.replace(inherited.as_string, "", 1)
        function.set_global_code(own, location)
    for location in alone.exit_code.keys() & function.exit_code.keys():
        inherited = alone.exit_code[location].as_string
        own = function.exit_code[location].as_string.replace(inherited, "", 1)
        function.set_exit_code(own, location)
    return function


def _call(piece: Piece, first: Piece, nested: SDFG, writes: set[str]) -> None:
    owner, graph = piece.liveness.sdfg, piece.run[0].parent_graph
    local = first.names_in(piece)
    types = piece.sdfg.symbols
    symbols = {n: dace.symbol(local[n], types[local[n]]) for n in call_symbols(first.sdfg)}
    arguments = {name: piece.arguments[local[name]] for name in first.arguments}
    replaced = piece.liveness.first_uses(piece.run)[1]
    inputs = [
        c for c, each in arguments.items() if each.window is not None or each.name not in replaced
    ]
    node = dace.nodes.NestedSDFG(
        nested.name,
        nested,
        dict.fromkeys(inputs),
        dict.fromkeys(name for name in arguments if name in writes),
        symbols,
    )
    users = Counter(n for s in states_in(piece.run) for n in {a.data for a in s.data_nodes()})
    # Simplifying must not undo the sharing.
    node.no_inline = True
    start, state = graph.start_block, SDFGState(f"call_{nested.name}", owner)
    graph.add_node(state, ensure_unique_name=True)
    state.add_node(node)
    for connector, argument in arguments.items():
        seen = _seen_as(owner, argument, piece.sdfg.arrays[local[connector]])
        if connector in inputs:
            _connect(state, node, connector, argument, seen, is_input=True)
        if connector in writes:
            _connect(state, node, connector, argument, seen, is_input=False)
        outer = owner.arrays[argument.name]
        if outer.transient and connector in inputs and connector in writes:
            _declare(state, argument.name)
        if is_short_lived(outer) and users[argument.name] > 1:
            # DaCe frees a transient with its state if no other state uses it.
            outer.lifetime = dace.AllocationLifetime.SDFG
    blocks.replace(graph, piece.run, [state], start)


def _declare(state: SDFGState, name: str) -> None:
    """A motif that writes a part of a new array keeps the rest, which DaCe warns of as a read."""
    for node in state.data_nodes():
        if node.data == name and not state.in_degree(node):
            state.add_nedge(state.add_tasklet("declare", {}, {}, "pass"), node, Memlet())


def _seen_as(owner: SDFG, argument: Argument, desc: dace.data.Data) -> str:
    """A nested SDFG's arrays must look like its parent's, so slices come through views.

    A scalar is copied instead, since DaCe makes a view of one constant.
    """
    if argument.window is None:
        return argument.name
    seen = copy.deepcopy(desc)
    is_scalar = isinstance(owner.arrays[argument.name], dace.data.Scalar)
    seen = seen if is_scalar else dace.data.View.view(seen)
    seen.transient = True
    name = f"{argument.name.strip('_')}_slice{len(owner.arrays)}"
    return str(owner.add_datadesc(name, seen, find_new_name=True))


def _connect(
    state: SDFGState, node: Any, connector: str, argument: Argument, seen: str, *, is_input: bool
) -> None:
    near, whole = state.add_access(seen), Memlet.from_array(seen, state.sdfg.arrays[seen])
    ends = (near, None, node, connector) if is_input else (node, connector, near, None)
    state.add_edge(*ends, whole)
    if argument.window is not None:
        far = state.add_access(argument.name)
        port = "views" if isinstance(near.desc(state.sdfg), dace.data.View) else None
        if port:
            (near.add_in_connector if is_input else near.add_out_connector)(port)
        link = (far, None, near, port) if is_input else (near, port, far, None)
        state.add_edge(*link, Memlet(data=argument.name, subset=copy.deepcopy(argument.window)))
