"""Facts about a whole SDFG, kept up to date while its states are rewritten one at a time.

Without them, each rewrite of one state would walk the whole program again.
"""

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from dace import SDFG, SDFGState

from tuner import dace_quirks

Names = Callable[[SDFGState], set[str]]

_focus: "contextvars.ContextVar[tuple[AnalysisCache, SDFGState] | None]" = contextvars.ContextVar(
    "focus", default=None
)


class NameIndex:
    """For each name, the states for which a function gives it."""

    def __init__(self, sdfg: SDFG, names: Names) -> None:
        self._names = names
        self._of: dict[SDFGState, set[str]] = {}
        self._states: dict[str, set[SDFGState]] = {}
        #: Names that some state had and has no longer.
        self.lost: set[str] = set()
        for state in sdfg.states():
            self.update(state)

    def __getitem__(self, name: str) -> set[SDFGState]:
        return self._states.get(name, set())

    def update(self, state: SDFGState) -> None:
        old, new = self._of.get(state, set()), self._names(state)
        self._of[state] = new
        self.lost |= old - new
        for name in old - new:
            self._states[name].remove(state)
        for name in new - old:
            self._states.setdefault(name, set()).add(state)


class AnalysisCache:
    """Each fact is found when it is first asked for. It holds while the control flow stays."""

    def __init__(self, sdfg: SDFG) -> None:
        self.sdfg = sdfg
        self._facts: dict[tuple[Callable[[Any], Any], Any], Any] = {}
        self._indexes: dict[Names, NameIndex] = {}
        self._stale: dict[Names, set[SDFGState]] = {}
        self._arrays: set[str] = set()

    @staticmethod
    def of(sdfg: SDFG) -> "AnalysisCache":
        """The one that is `rewriting` this SDFG, or else a new one."""
        analyses, state = _focus.get() or (None, None)
        if analyses is None or analyses.sdfg is not sdfg:
            return AnalysisCache(sdfg)
        analyses._touch(state)
        return analyses

    @property
    def is_kept(self) -> bool:
        return (focus := _focus.get()) is not None and focus[0] is self

    @contextlib.contextmanager
    def rewriting(self, state: SDFGState) -> Iterator[None]:
        """Around a rewrite that changes one state and its arrays, and nothing else."""
        token = _focus.set((self, state))
        try:
            with dace_quirks.answering(state, "defined_symbols", lambda: self.symbols(state)):
                yield
        finally:
            _focus.reset(token)
            self._touch(state)

    def _touch(self, state: SDFGState) -> None:
        for states in self._stale.values():
            states.add(state)

    def index(self, names: Names) -> NameIndex:
        if names not in self._indexes:
            self._indexes[names], self._stale[names] = NameIndex(self.sdfg, names), set()
        while self._stale[names]:
            self._indexes[names].update(self._stale[names].pop())
        return self._indexes[names]

    def fact(self, find: Callable[[Any], Any], graph: Any) -> Any:
        """What a function says of the control flow of the SDFG, or of a region in it."""
        if (find, graph) not in self._facts:
            self._facts[find, graph] = find(graph)
        return self._facts[find, graph]

    def symbols(self, state: SDFGState) -> dict[str, Any]:
        """`state.defined_symbols()`: the SDFG's own, and the variables of the loops around."""
        around, graph = [], state.parent_graph
        while graph is not self.sdfg:
            around.append(graph)
            graph = graph.parent_graph
        found = self.sdfg.symbols | self.fact(_outermost_symbols, self.sdfg)
        for graph in reversed(around):
            found |= {n: t for n, t in graph.new_symbols(found).items() if t is not None}
        return dict(found)

    def new_arrays(self) -> list[str]:
        """Those that were added since the last call; at first, all."""
        arrays = self.sdfg.arrays
        new = list(itertools.takewhile(lambda name: name not in self._arrays, reversed(arrays)))
        self._arrays.update(new)
        return new

    def remove_array(self, name: str) -> None:
        self.sdfg.remove_data(name, validate=False)
        self._arrays.discard(name)


def _outermost_symbols(sdfg: SDFG) -> dict[str, Any]:
    outside = SDFGState("outside", sdfg)
    outside.parent_graph = sdfg
    return dict(outside.defined_symbols())
