"""What the rest of an SDFG does with the arrays and symbols of a run of its blocks."""

import bisect
import collections
import functools
from collections.abc import Sequence
from typing import Any

from dace import SDFG, SDFGState, nodes
from dace.sdfg.state import AbstractControlFlowRegion, BreakBlock, ContinueBlock, LoopRegion

from tuner.cutouts import blocks
from tuner.cutouts.terms import IDENTIFIER
from tuner.cutouts.usage import (
    assigned_symbols,
    is_exposed,
    is_short_lived,
    overwrites,
    read_by_control_flow,
    repeats,
    viewed,
)


def states_in(run: Sequence[Any]) -> list[SDFGState]:
    return [block for block in within(run) if isinstance(block, SDFGState)]


def within(run: Sequence[Any]) -> list[Any]:
    """The blocks of a run, and all blocks inside them."""
    regions = [block for block in run if isinstance(block, AbstractControlFlowRegion)]
    return [*run, *(inner for block in regions for inner in block.all_control_flow_blocks())]


class BlockLiveness:
    """Each answer takes time in proportion to the run that is asked about, not to the SDFG."""

    def __init__(self, sdfg: SDFG) -> None:
        self.sdfg = sdfg
        self._first_uses: dict[Any, tuple[set[str], set[str]]] = {}
        self._types: dict[Any, dict[str, Any]] = {}

    def first_uses(self, run: Sequence[Any]) -> tuple[set[str], set[str]]:
        """The arrays whose earlier value a run may read, and those that it replaces before that."""
        exposed: set[str] = set()
        replaced: set[str] = set()
        for block in run:
            if block not in self._first_uses:
                self._first_uses[block] = self._of_block(block)
            exposed |= self._first_uses[block][0] - replaced
            replaced |= self._first_uses[block][1] - exposed
        return exposed, replaced

    def _of_block(self, block: Any) -> tuple[set[str], set[str]]:
        if isinstance(block, AbstractControlFlowRegion):
            inner = (self.first_uses(run)[0] for run in blocks.runs(block))
            return read_by_control_flow(block).union(*inner), set()
        if not isinstance(block, SDFGState):
            return set(), set()
        top = [node for node in block.scope_children()[None] if isinstance(node, nodes.AccessNode)]
        exposed = {node.data for node in top if is_exposed(block, node)}
        for view, *bases in (viewed(block, node) for node in top):
            # A write through a view may accumulate.
            if bases and not any(edge.src in bases for edge in block.in_edges(view)):
                exposed.update(base.data for base in bases)
        return exposed, {node.data for node in top if overwrites(block, node)} - exposed

    def private(self, run: Sequence[Any]) -> set[str]:
        """The transients that a run takes no value from, and leaves none in that is read."""
        states = states_in(run)
        used = collections.Counter(name for state in states for name in _accessed(state))
        exposed, is_repeated = self.first_uses(run)[0], repeats(run[0])
        found = set()
        for name, count in used.items():
            if name in self._steering or not is_short_lived(self.sdfg.arrays[name]):
                continue
            if count == self._users[name]:
                is_private = name not in exposed or not is_repeated
            else:
                is_private = name not in self._carried and name not in exposed
                is_private = is_private and not self._is_read_after(run[-1], name)
            found |= {name} if is_private else set()
        return found

    def _is_read_after(self, block: Any, name: str) -> bool:
        """Within the lines of blocks that it is part of. Other lines begin by replacing it.

        A replacement does not count if a `break` or `continue` may skip it.
        """
        while block is not self.sdfg:
            line, position = self._positions[block]
            events = self._events.get((line, name), [])
            index = bisect.bisect(events, (position, True))
            if index < len(events):
                at, is_read = events[index]
                jumps = self._jumps.get(line, [])
                if is_read or bisect.bisect_left(jumps, position) == bisect.bisect(jumps, at):
                    return is_read
            block = block.parent_graph
        return False

    @functools.cached_property
    def _lines(self) -> list[list[Any]]:
        return [run for graph in self.sdfg.all_control_flow_regions() for run in blocks.runs(graph)]

    @functools.cached_property
    def _positions(self) -> dict[Any, tuple[int, int]]:
        return {b: (line, i) for line, run in enumerate(self._lines) for i, b in enumerate(run)}

    @functools.cached_property
    def _events(self) -> dict[tuple[int, str], list[tuple[int, bool]]]:
        """For each line and array, where its value is read (True) or replaced (False)."""
        events: dict[tuple[int, str], list[tuple[int, bool]]] = {}
        for block, (line, position) in self._positions.items():
            exposed, replaced = self.first_uses([block])
            for name in exposed | replaced:
                events.setdefault((line, name), []).append((position, name in exposed))
        return events

    @functools.cached_property
    def _jumps(self) -> dict[int, list[int]]:
        """For each line, the positions of the blocks that hold a `break` or `continue`."""
        jumps: dict[int, list[int]] = {}
        for block, (line, position) in self._positions.items():
            if any(isinstance(inner, BreakBlock | ContinueBlock) for inner in within([block])):
                jumps.setdefault(line, []).append(position)
        return jumps

    @functools.cached_property
    def zeroed(self) -> set[str]:
        """The arrays that DaCe fills with zeros where it allocates them."""
        return {n.data for state in self.sdfg.states() for n in state.data_nodes() if n.setzero}

    @functools.cached_property
    def _carried(self) -> set[str]:
        return {name for (_, name), events in self._events.items() if events[0][1]}

    @functools.cached_property
    def _users(self) -> collections.Counter[str]:
        return collections.Counter(n for state in self.sdfg.states() for n in _accessed(state))

    @functools.cached_property
    def _steering(self) -> set[str]:
        return read_by_control_flow(self.sdfg)

    @functools.cached_property
    def assigned(self) -> set[str]:
        """The symbols that the SDFG sets itself."""
        return assigned_symbols(self.sdfg)

    def symbol_types(self, run: Sequence[Any]) -> dict[str, Any]:
        graph = run[0].parent_graph
        if graph not in self._types:
            plain = (block for block in graph.nodes() if isinstance(block, SDFGState))
            self._types[graph] = next(plain, states_in(run)[0]).defined_symbols()
        return self._types[graph]

    def leaked(self, run: Sequence[Any], assigned: set[str]) -> set[str]:
        """Those of the symbols that a run assigns whose value may come from or go to outside it.

        One that is set in a loop or branch and used after that may still hold its earlier value.
        """
        inside = set(within(run))
        return {
            name
            for name in assigned
            if name in _loop_variables(run[0].parent_graph)
            or any(block not in inside for block in self._loose_uses.get(name, ()))
            or self._may_be_stale(name)
        }

    def _may_be_stale(self, name: str) -> bool:
        graphs = self._assigners.get(name, [])
        if len(graphs) != 1:
            return bool(graphs)
        return not set(within(graphs)).issuperset(self._loose_uses.get(name, ()))

    @functools.cached_property
    def _assigners(self) -> dict[str, list[Any]]:
        """For each symbol, the graphs of blocks that assign it on an edge."""
        found: dict[str, list[Any]] = {}
        for graph in self.sdfg.all_control_flow_regions():
            for name in {name for edge in graph.edges() for name in edge.data.assignments}:
                found.setdefault(name, []).append(graph)
        return found

    @functools.cached_property
    def _loose_uses(self) -> dict[str, list[Any]]:
        """Where each assigned symbol is mentioned, other than inside a loop over it."""
        found: dict[str, list[Any]] = {}
        for block in [self.sdfg, *self.sdfg.all_control_flow_blocks()]:
            for name in (_mentioned(block) & self.assigned) - _loop_variables(block):
                found.setdefault(name, []).append(block)
        return found


def _accessed(state: SDFGState) -> set[str]:
    return {node.root_data for node in state.data_nodes()}


def _loop_variables(block: Any) -> set[str]:
    """Of the loops around a block, itself included, that give their variable its first value."""
    found = set()
    while not isinstance(block, SDFG):
        if isinstance(block, LoopRegion) and block.init_statement is not None:
            _, _, start = block.init_statement.as_string.partition("=")
            found |= {block.loop_variable} - set(IDENTIFIER.findall(start))
        block = block.parent_graph
    return found


def _mentioned(block: Any) -> set[str]:
    """The names in a state, or in a region's own conditions and assignments."""
    if isinstance(block, SDFGState):
        return set(block.used_symbols(all_symbols=True))
    if not isinstance(block, AbstractControlFlowRegion):
        return set()
    texts = [code.as_string for code in block.get_meta_codeblocks()]
    for edge in block.edges():
        texts += [edge.data.condition.as_string, *edge.data.assignments.values()]
        texts += edge.data.assignments.keys()
    return {word for text in texts for word in IDENTIFIER.findall(text)}
