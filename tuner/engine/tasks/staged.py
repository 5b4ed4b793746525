"""A task whose candidates come from the stages of `tune`."""

import collections
import itertools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dace import AllocationLifetime

from tuner.apply import guard
from tuner.apply.confirm import RecordedProgram
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.hosting import validate_anywhere
from tuner.cutouts.regions import Region
from tuner.engine.context import TuneContext
from tuner.engine.leaderboard import Candidate, Entry, Leaderboard
from tuner.engine.races import Race
from tuner.engine.tasks.task import TuningTask
from tuner.engine.workload import Workload
from tuner.errors import Crash
from tuner.patterns.advice import Advice, WarmStart
from tuner.patterns.pattern import Choice, Pattern
from tuner.patterns.setting import Setting
from tuner.remarks import Remark
from tuner.search.strategies import Knob, Point, Strategy
from tuner.space.rules import Rules
from tuner.stages.draft import Draft
from tuner.stages.stages import Space
from tuner.store import PASSING

#: Constant sizes double the code, so they must buy at least this.
_WORTH_A_GUARD = 0.97
#: Allocating in each call can cost far more in the user's process than it did in the worker, so
#: a program that keeps its arrays is preferred unless it is clearly slower.
_WORTH_KEEPING_ARRAYS = 1.15
#: The search ends after this many proposals in a row that give no new program.
_PATIENCE = 200


@dataclass(frozen=True)
class StagedSearch:
    """How `tune` walks through the stages, whether of a whole program or of each motif."""

    rules: Rules
    #: Makes the strategy that follows the advice; without one, only the advice is tried.
    strategy: Callable[[], Strategy] | None
    #: None stands for those of the store.
    patterns: Sequence[Pattern] | None
    #: The most programs to measure, the unchanged one included, and the most patterns among them.
    limit: float = math.inf
    hints: int = 3
    #: The part of the budget that one task can count on.
    share: float = 1

    @property
    def exact(self) -> bool:
        return bool(self.rules.exact)

    def setting(self, context: TuneContext, program: RecordedProgram) -> Setting:
        return Setting.of(program, context.measurer.environment, exact=self.exact)


class StagedTask(TuningTask):
    """The default `space` is that of the CPU, and the default `unchanged` its starting point."""

    least_batch = 6

    def __init__(
        self,
        context: TuneContext,
        workload: Workload,
        search: StagedSearch,
        space: Space | None = None,
        unchanged: Draft | None = None,
    ) -> None:
        program, scalars = workload.program, workload.program.dataset.scalars
        space = space or Space(program.sdfg, None, scalars, exact=search.exact, rules=search.rules)
        super().__init__(workload, Leaderboard(context, program, unchanged or space.general))
        self._context, self.space, self._limit = context, space, search.limit
        self.begin_with(search)
        self.sizes = {name: int(scalars[name]) for name in guard.size_symbols(program.sdfg)}
        self.points: dict[Entry, Point] = {}
        #: DaCe's own pipelines, by name.
        self.baselines: dict[str, Entry] = {}
        self._pipelines = space.baselines()
        self._has_pipelines = True
        self._made: dict[Point, Entry] = {}
        self._tried: dict[str, set[Any]] = collections.defaultdict(set)

    def begin_with(self, search: StagedSearch) -> None:
        """Take its strategy and its patterns."""
        setting = search.setting(self._context, self.program)
        advice = Advice(search.patterns or (), setting, search.share * self._context.budget.seconds)
        self._strategy = WarmStart(
            advice, search.strategy() if search.strategy else None, search.hints
        )

    def specialize(self) -> None:
        """Make the candidates from a copy with the recorded sizes as constants."""
        try:
            constant = (
                guard.with_constant_sizes(self.program.sdfg, self.sizes) if self.sizes else None
            )
            if constant is not None:
                validate_anywhere(constant)
        except Exception:  # DaCe cannot substitute into every graph; the search goes on without.
            return
        self.space.specialize(constant)

    @property
    def searches(self) -> bool:
        """False where it only tries patterns."""
        return self._strategy.searches

    @property
    def promise(self) -> float:
        """Each further candidate is less likely to win."""
        return self.remaining_ms / (1 + len(self.points))

    @property
    def room(self) -> float:
        """How many more programs may be tried, with one kept for the general branch."""
        return self._limit - self._used - (self.space.constant is not None and self._limit > 2)

    @property
    def _used(self) -> int:
        measured = [
            entry for entry in self.leaderboard.entries.values() if entry.outcome is not None
        ]
        return len({self.leaderboard.unchanged, *self.points, *self.baselines.values(), *measured})

    @property
    def may_add_symbolic_variant(self) -> bool:
        return self._used < self._limit

    @property
    def has_choices(self) -> bool:
        """Whether there is a best point, with knobs that are still open."""
        best = self.best_point
        return best is not None and self.room > 0 and self._strategy.goes_on_from(best)

    @property
    def best_point(self) -> Point | None:
        """The leader's; where one of DaCe's pipelines leads, that of the best of our own."""
        working = [point for point in self.points.values() if point.cost < math.inf]
        best = min(working, key=lambda point: point.cost, default=None)
        return self.points.get(self.leaderboard.leader, best)

    def propose(
        self, count: int, go_on: Callable[[], bool], weigh: Callable[[Knob], float] = lambda _: 1
    ) -> list[Entry]:
        """Make points until `count` of them gave new programs, or after one if time is up."""
        new: list[Entry] = []
        count = int(min(count, self.room))
        points = self._strategy.propose(self.best_point, weigh)
        for point in itertools.islice(points, _PATIENCE if count > 0 else 0):
            entry = self._made[point] = self.leaderboard.entry(
                self.space.build(point), _label(point)
            )
            if entry not in self.points and entry is not self.leaderboard.unchanged:
                self.points[entry] = point
                new.append(entry)
            if len(new) >= count or not go_on():
                break
        return new

    def first_entrants(self) -> list[Entry]:
        """The advice, or else the expected best. Where no search follows, also DaCe's pipelines
        if they were close before."""
        new = self.propose(max(1, self._strategy.waiting), lambda: True)
        is_last = not self._strategy.searches and self._strategy.advice.own is not None
        return new + (self.pipelines(lambda: True) if is_last and self.awaits_pipelines else [])

    @property
    def awaits_pipelines(self) -> bool:
        """False also where they lost clearly, or an equally long search did not get to them."""
        advice = self._strategy.advice
        if advice.own is None or advice.own.lead > 0:
            return self._has_pipelines and not advice.lead
        return self._has_pipelines and self._strategy.searches and not advice.had_time

    def pipelines(self, go_on: Callable[[], bool]) -> list[Entry]:
        """Those of DaCe's pipelines that have not been tried, and are not known to lose."""
        new = []
        while not self._strategy.advice.lead and self.has_room_for_pipeline and go_on():
            if (found := next(self._pipelines, None)) is None:
                self._has_pipelines = False
                break
            new.append(self.add_pipeline(*found))
        return new

    @property
    def has_room_for_pipeline(self) -> bool:
        """Under a limit they leave most of the room to our own programs."""
        return self.room > (self._limit // 2 if self._limit < math.inf else 0)

    @property
    def pipeline_names(self) -> dict[Entry, str]:
        """Of several pipelines that give the same program, the strongest names it."""
        return {entry: name for name, entry in reversed(self.baselines.items())}

    def add_pipeline(self, name: str, draft: Draft) -> Entry:
        self.baselines[name] = self.leaderboard.entry(draft, f"DaCe's {name}")
        return self.baselines[name]

    def race(self, new: list[Entry]) -> Race[None]:
        yield from self.leaderboard.race(new)
        for point, entry in [*self._made.items(), *((p, e) for e, p in self.points.items())]:
            point.cost = math.inf if entry is self.leaderboard.unchanged else entry.cost
        for point, entry in self._made.items():
            if entry.outcome is None or entry.outcome.status not in PASSING:
                for knob, answer in point.answers.items():
                    self._tried[knob.name].add(answer)
        self._strategy.learn(list(self._made))
        self._made = {}

    def symbolic_variant(self, point: Point) -> Entry:
        """The same answers, with symbolic sizes."""
        answers = Point(point.departures)
        draft = self.space.build(answers, general=True)
        return self.leaderboard.entry(draft, f"{_label(answers)} at any size")

    def time_symbolic_variant(self, entry: Entry) -> Race[None]:
        if entry.outcome is None and entry is not self.leaderboard.unchanged:
            yield from self.leaderboard.rate(entry, "any size")

    def fast_branch(self) -> Entry | None:
        """The best program with constant sizes, unless the leader does as well without them."""
        leader = self.leaderboard.leader
        constant = [entry for entry in self.leaderboard.entries.values() if self.is_constant(entry)]
        if leader in constant:
            return leader
        best = min(constant, key=lambda entry: entry.cost, default=None)
        return best if best is not None and _is_worth_a_guard(best, leader) else None

    def is_constant(self, entry: Entry) -> bool:
        return entry.draft.history[0] is self.space.constant

    def fastest_at_any_size(self) -> Entry:
        entries = self.leaderboard.entries.values()
        return min((e for e in entries if not self.is_constant(e)), key=lambda e: e.cost)

    def options(self, fast: Entry, general: Entry) -> list[tuple[Entry, list[Step]]]:
        """Recipes that are right at any size, the best first, each with what it runs here."""
        guarded = [(fast, [self._guard(fast, general)])] if _is_worth_a_guard(fast, general) else []
        return [*guarded, (general, general.draft.steps)]

    def _guard(self, fast: Entry, general: Entry) -> Step:
        config = {
            "sizes": self.sizes,
            "fast": [step.to_json() for step in fast.draft.steps],
            "general": [step.to_json() for step in general.draft.steps],
        }
        return Step("specialize", regions.address_of(Region(self.program.sdfg)), config)

    def candidates(self) -> list[Candidate]:
        board = self.leaderboard
        return [
            board.candidate(
                e, {"sizes": self.sizes if self.is_constant(e) else None}, e.draft.steps
            )
            for e in board.entries.values()
            if e.outcome is not None or e is board.unchanged
        ]

    def remarks(self, kept: Entry | None) -> Iterator[Remark]:
        yield from (kept or self.leaderboard.unchanged).draft.remarks
        entries = self.leaderboard.entries.values()
        for draft in dict.fromkeys(draft for entry in entries for draft in entry.draft.history):
            yield from (remark.as_lost for remark in draft.own_remarks)

    def crashes(self) -> list[Crash]:
        return [crash for e in self.leaderboard.entries.values() for crash in e.draft.crashes]

    def pattern(self, budget: float) -> Pattern | None:
        """The best point, for later searches. `budget` is what this one was allowed."""
        best, advice = self.best_point, self._strategy.advice
        if best is None:
            return None
        choices = tuple(
            Choice.of(
                knob,
                answer,
                is_settled=self._tried[knob.name].issuperset(knob.options)
                or advice.was_exhausted(knob),
            )
            for knob, answer in best.answers.items()
        )
        theirs = min((entry.cost for entry in self.baselines.values()), default=math.inf)
        lead = theirs / self.fastest_at_any_size().cost if theirs < math.inf else advice.lead
        is_full = self._limit == math.inf and self._strategy.is_guided
        allowed = max(budget if is_full else 0, advice.own.budget if advice.own else 0)
        ratio = best.cost if best.cost < math.inf else 1  # Its race may have been stopped.
        return Pattern(advice.setting, choices, ratio, lead, allowed)


def _is_worth_a_guard(fast: Entry, general: Entry) -> bool:
    keeps_arrays = any(
        desc.lifetime == AllocationLifetime.Persistent
        for _, _, desc in fast.draft.sdfg.arrays_recursive()
    )
    return fast.cost < (_WORTH_KEEPING_ARRAYS if keeps_arrays else _WORTH_A_GUARD) * general.cost


def _label(point: Point) -> str:
    return json.dumps(point.departures)
