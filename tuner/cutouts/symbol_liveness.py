"""Which of the symbols that an SDFG assigns carry a value into or out of a run of its blocks."""

import functools
from collections.abc import Sequence
from typing import Any

from dace import SDFG, SDFGState
from dace.sdfg.state import AbstractControlFlowRegion, LoopRegion

from tuner.cutouts.blocks import states_in, within
from tuner.cutouts.terms import IDENTIFIER
from tuner.cutouts.usage import assigned_symbols


class SymbolLiveness:
    """Each answer takes time in proportion to the run that is asked about, not to the SDFG."""

    def __init__(self, sdfg: SDFG) -> None:
        self.sdfg = sdfg
        self._types: dict[Any, dict[str, Any]] = {}

    @functools.cached_property
    def assigned(self) -> set[str]:
        """The symbols that the SDFG sets itself."""
        return assigned_symbols(self.sdfg)

    def types(self, run: Sequence[Any]) -> dict[str, Any]:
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
