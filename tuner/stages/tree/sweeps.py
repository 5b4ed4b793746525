"""Choosing the stencils that go through memory together."""

import functools
import math
from collections.abc import Iterator, Sequence

from tuner.analysis.cost import Sizes
from tuner.analysis.dependences import carried
from tuner.analysis.passes import Chain
from tuner.errors import Illegal
from tuner.ir.tree import Block, Loop, Names, Statement
from tuner.stages.tree.nests import IN_CACHE
from tuner.stages.tree.plan import Plan, Site
from tuner.stages.tree.runs import furthest_end
from tuner.transforms.fusion.sweep import WORTH_THREADS

#: Each pass takes about this many elements at a time.
_STRETCH = 2048
#: With more operations for each element, the passes do not wait for memory.
_LIGHT = 150
_MOST_PASSES = 40
_STEPS = (32, 16, 8, 4, 2)


class SweepEstimate:
    """Of a chain at the recorded sizes."""

    def __init__(self, chain: Chain, sizes: Sizes) -> None:
        self._chain, self._rows = chain, max(1.0, *map(sizes.count, chain.passes))
        self._work = sum(map(sizes.work, chain.passes))
        used = [_footprints(each, sizes) for each in chain.passes]
        largest = {n: max(each.get(n, 0) for each in used) for own in used for n in own}
        self._elements = sum(largest.values())
        #: The part of all that the passes load which an earlier pass had in the cache.
        self._reuse = 1 - self._elements / max(1.0, sum(sum(each.values()) for each in used))
        row = max(largest.values(), default=1) / self._rows
        #: How many rows to take at a time.
        self.stretch = 2 ** int(math.log2(max(1, min(_STRETCH / max(1.0, row), self._rows / 4))))

    @staticmethod
    def of(statements: Sequence[Statement], names: Names, sizes: Sizes) -> "SweepEstimate | None":
        chain = _chain(statements, names)
        return SweepEstimate(chain, sizes) if chain else None

    @property
    def is_light(self) -> bool:
        """Whether the time goes into waiting for memory and for other threads."""
        return self._work < _LIGHT * self._elements

    @property
    def may_gain(self) -> bool:
        return self._reuse > 0.1 and self._elements > IN_CACHE / 4 and self._is_short_at_cuts(1)

    def steps(self, count: float) -> list[int]:
        """How many of `count` iterations to take together, the expected best first. 0 is none."""
        possible = [n for n in _STEPS if n < 2 * count and self._is_short_at_cuts(n)]
        fitting = [n for n in possible if self._window(n) <= 2 * IN_CACHE]
        # Steps that are too short for threads may be long enough together.
        if fitting and self.is_light and self._work * fitting[0] > 3 * WORTH_THREADS:
            larger = [n for n in possible if n > fitting[0]]
            return [fitting[0], 0, *fitting[2:3], *larger[-1:]]
        return [0, *(fitting[:1] or possible[-1:])] if possible else []

    def _window(self, steps: int) -> float:
        """How many elements are in use at once."""
        lag = max(each.back for each in self._chain.margins) + (steps - 1) * self._chain.slope.back
        return self._elements / self._rows * (lag + self.stretch + 1)

    def _is_short_at_cuts(self, steps: int) -> bool:
        """One thread less works there, and so one alone if there are two."""
        return self._chain.seam(steps) <= self._rows / 5


def _footprints(loop: Loop, sizes: Sizes) -> dict[str, float]:
    """How many elements of each array a pass uses."""
    loops = [each for each in loop.walk() if isinstance(each, Loop)]
    counts = {each.variable: sizes.inside(loop).count(each) for each in loops}
    found: dict[str, float] = {}
    for element, _ in sizes.elements(loop):
        if element.array not in loop.declared:
            size = math.prod(counts.get(name, 1) for name in element.variables)
            found[element.array] = max(size, found.get(element.array, 0))
    return found


def _chain(statements: Sequence[Statement], names: Names) -> Chain | None:
    try:
        return Chain(statements, Names(names.arrays))
    except Illegal:
        return None


def skew_time_loops(plan: Plan) -> None:
    for site in plan.sites():
        loop, scope = site.loop, site.scope
        if site.count < 2 or len(loop.body) > _MOST_PASSES or not loop.body.has_loops:
            continue
        estimate = SweepEstimate.of(loop.body.statements, scope.names, site.sizes.inside(loop))
        if not estimate or not (options := estimate.steps(site.count)) or not _is_outer(site):
            continue
        rest = estimate.stretch, WORTH_THREADS
        is_time = bool(carried(loop, scope).recurrences)
        if not is_time or not plan.trial("skew", site.path, options[0] or options[1], *rest):
            continue
        if count := plan.choose("steps in one sweep", options, site):
            plan.attempt("skew", site.path, count, *rest)


def _is_outer(site: Site) -> bool:
    """The threads are better spent on a parallel loop around it."""
    return not site.is_on_threads and not site.is_in_parallel_loop


def sweep_stencils(plan: Plan) -> None:
    """Each longest run of loops that can go together. The last comes first, as paths then hold."""
    for path, block, scope, sizes in plan.blocks():
        for run, chain in reversed(list(_runs(block, scope.names))):
            estimate = SweepEstimate(chain, sizes)
            heaviest = max(run, key=lambda position: sizes.work(block.statements[position]))
            if not estimate.may_gain or not isinstance(loop := block.statements[heaviest], Loop):
                continue
            site = Site(at := (*path, heaviest), loop, scope, sizes, plan.repeats(at))
            step = "sweep", (*path, run.start), len(run), estimate.stretch, WORTH_THREADS
            options = [estimate.is_light, not estimate.is_light]
            if _is_outer(site) and plan.trial(*step) and plan.choose("one sweep", options, site):
                plan.attempt(*step)


def _runs(block: Block, names: Names) -> Iterator[tuple[range, Chain]]:
    @functools.cache
    def chain(first: int, end: int) -> Chain | None:
        return _chain(block.statements[first:end], names)

    first = 0
    while first < len(block) - 1:
        most = min(len(block), first + _MOST_PASSES)
        stop = furthest_end(first + 1, most, functools.partial(chain, first))
        if stop > first + 1 and (found := chain(first, stop)) and len(found.passes) > 1:
            yield range(first, stop), found
            first = stop
        else:
            first += 1
