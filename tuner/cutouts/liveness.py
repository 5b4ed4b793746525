"""Which transients of an SDFG carry no value into or out of a part of it.

This follows whole arrays from state to state. `analysis.privacy` follows single elements through
loops.
"""

import bisect
import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dace import SDFG, SDFGState, nodes
from dace.sdfg.state import AbstractControlFlowRegion, BreakBlock, ContinueBlock

from tuner.cutouts import blocks
from tuner.cutouts.analysis_cache import AnalysisCache
from tuner.cutouts.regions import Region
from tuner.cutouts.symbol_liveness import SymbolLiveness
from tuner.cutouts.terms import IDENTIFIER
from tuner.cutouts.usage import (
    accessed,
    is_exposed,
    is_short_lived,
    overwrites,
    read_by_control_flow,
    repeats,
    viewed,
)


class FirstUses(NamedTuple):
    #: The arrays whose earlier value may be read, and those that are replaced before that.
    exposed: set[str]
    replaced: set[str]


class _FirstUse(NamedTuple):
    """The first thing that a state does to an array: it reads it, or else replaces it."""

    position: int
    is_read: bool


class Liveness:
    """A run is a line of blocks. An answer costs what the run and the users of its arrays do."""

    def __init__(self, sdfg: SDFG) -> None:
        self.sdfg, self.analyses = sdfg, AnalysisCache.of(sdfg)
        self.symbols = SymbolLiveness(sdfg)
        self._of_block = functools.cache(self._first_uses_of)
        self._uses = functools.cache(self._uses_of)

    def private(self, region: Region) -> set[str]:
        """Transients whose values no other region, and no later execution of this one, reads."""
        if region.kind != "program" and region.map_entry is None:
            return self.private_to_run([region.block])
        names = {node.data for node, _ in region.nodes() if isinstance(node, nodes.AccessNode)}
        if region.map_entry is not None:
            state, entry = region.state, region.map_entry
            crossing = state.in_edges(entry) + state.out_edges(state.exit_node(entry))
            names -= {edge.data.data for edge in crossing}
        return self._transients(names)

    def private_to_run(self, run: Sequence[Any]) -> set[str]:
        steering = self.analyses.fact(read_by_control_flow, self.sdfg)
        readers, local = self.analyses.index(_exposed_transients), self.local(run)
        exposed = functools.cache(lambda: self.first_uses(run).exposed)

        def is_private(name: str) -> bool:
            if not readers[name]:
                return True
            if not is_short_lived(self.sdfg.arrays[name]):
                return False
            if name in local:
                return not repeats(run[0], self.analyses) or name not in exposed()
            return name not in exposed() and not self._is_read_after(run[-1], name)

        return set(filter(is_private, self._used_in(run) - steering))

    def local(self, run: Sequence[Any]) -> set[str]:
        """The transients that no state outside the run uses."""
        states, users = set(blocks.states_in(run)), self.analyses.index(accessed)
        return {name for name in self._used_in(run) if users[name] <= states}

    def first_uses(self, run: Sequence[Any]) -> FirstUses:
        return _in_sequence(map(self._of_block, run))

    @functools.cached_property
    def zeroed(self) -> set[str]:
        """The arrays that DaCe fills with zeros where it allocates them."""
        return {n.data for state in self.sdfg.states() for n in state.data_nodes() if n.setzero}

    def _used_in(self, run: Sequence[Any]) -> set[str]:
        return self._transients({n.data for s in blocks.states_in(run) for n in s.data_nodes()})

    def _transients(self, names: set[str]) -> set[str]:
        arrays = self.sdfg.arrays
        return {name for name in names if name in arrays and arrays[name].transient}

    def _first_uses_of(self, block: Any) -> FirstUses:
        if isinstance(block, SDFGState):
            return _of_state(block, _outermost(block))
        if not isinstance(block, AbstractControlFlowRegion):
            return FirstUses(set(), set())
        exposed = self._named_in(*(code.as_string for code in block.get_meta_codeblocks()))
        for line in self.analyses.fact(_lines, block):
            exposed |= _in_sequence(self._with_edges(line)).exposed
        return FirstUses(exposed, set())

    def _with_edges(self, line: Sequence[Any]) -> Iterator[FirstUses]:
        for block in line:
            yield self._of_block(block)
            for edge in block.parent_graph.out_edges(block):
                code = edge.data.condition.as_string, *edge.data.assignments.values()
                yield FirstUses(self._named_in(*code), set())

    def _named_in(self, *texts: str) -> set[str]:
        words = (word for text in texts for word in IDENTIFIER.findall(text))
        return {word for word in words if word in self.sdfg.arrays}

    def _is_read_after(self, block: Any, name: str) -> bool:
        """Whether the value that the block leaves may be read before it is replaced."""
        uses = self._uses(name)
        if any(first.is_read for first, *_ in uses.values()):
            return True  # That line may run after any other.
        while block is not self.sdfg:
            line, position = self._place(block)
            own = uses.get(line[0], [])
            if later := own[bisect.bisect(own, (position, True)) :]:
                # A `break` or a `continue` may skip a replacement.
                between = line[position : later[0].position + 1]
                if later[0].is_read or not any(map(self._jumps, between)):
                    return later[0].is_read
            block = block.parent_graph
        return False

    def _uses_of(self, name: str) -> dict[Any, list[_FirstUse]]:
        """In their order, for the first block of each line."""
        found: dict[Any, list[_FirstUse]] = collections.defaultdict(list)
        for users, is_read in ((_exposed_transients, True), (_replaced_transients, False)):
            for state in self.analyses.index(users)[name]:
                line, position = self._place(state)
                bisect.insort(found[line[0]], _FirstUse(position, is_read))
        return dict(found)

    def _place(self, block: Any) -> tuple[list[Any], int]:
        place: tuple[list[Any], int] = self.analyses.fact(_places, block.parent_graph)[block]
        return place

    def _jumps(self, block: Any) -> bool:
        return bool(self.analyses.fact(_holds_jump, block))


def _in_sequence(uses: Iterator[FirstUses]) -> FirstUses:
    exposed: set[str] = set()
    replaced: set[str] = set()
    for each in uses:
        exposed |= each.exposed - replaced
        replaced |= each.replaced - exposed
    return FirstUses(exposed, replaced)


def _outermost(state: SDFGState) -> list[nodes.AccessNode]:
    return [node for node in state.scope_children()[None] if isinstance(node, nodes.AccessNode)]


def _of_state(state: SDFGState, among: list[nodes.AccessNode]) -> FirstUses:
    exposed = {node.data for node in among if is_exposed(state, node)}
    for view, *bases in (viewed(state, node) for node in among):
        # A write through a view may accumulate.
        if bases and not any(edge.src in bases for edge in state.in_edges(view)):
            exposed.update(base.data for base in bases if not _is_view(state, base))
    return FirstUses(exposed, {node.data for node in among if overwrites(state, node)} - exposed)


def _is_view(state: SDFGState, node: nodes.AccessNode) -> bool:
    return len(viewed(state, node)) > 1


def _of_transients(state: SDFGState) -> FirstUses:
    return _of_state(state, [node for node in _outermost(state) if node.desc(state.sdfg).transient])


def _exposed_transients(state: SDFGState) -> set[str]:
    return _of_transients(state).exposed


def _replaced_transients(state: SDFGState) -> set[str]:
    return _of_transients(state).replaced


def _lines(graph: Any) -> list[list[Any]]:
    return blocks.runs(graph, may_assign=True)


def _places(graph: Any) -> dict[Any, tuple[list[Any], int]]:
    return {block: (line, n) for line in _lines(graph) for n, block in enumerate(line)}


def _holds_jump(block: Any) -> bool:
    return any(isinstance(inner, BreakBlock | ContinueBlock) for inner in blocks.within([block]))
