"""A program as one task, with DaCe's pipelines as the least that it may give."""

import math
from collections.abc import Iterable, Sequence

from dace import SDFG

from tuner import dace_quirks
from tuner.apply.comparison import Rival
from tuner.apply.confirm import CANDIDATE, RecordedProgram
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.regions import Region
from tuner.engine import races
from tuner.engine.context import TuneContext
from tuner.engine.explain.profile import Spot, profile
from tuner.engine.floor import Floor
from tuner.engine.leaderboard import Entry
from tuner.engine.oracle import FirstCandidate, Oracle
from tuner.engine.other_sizes import general_branch
from tuner.engine.tasks.staged import StagedSearch, StagedTask
from tuner.engine.tasks.task import Winner
from tuner.engine.tasks.task_set import Selection, TaskSet
from tuner.engine.workload import Place, Workload
from tuner.measure import outputs
from tuner.patterns.pattern import Pattern
from tuner.search.significance import GAIN_RATIO
from tuner.search.strategies import Knob, Point
from tuner.stages.stages import GRAPH

#: At most this part of the budget is kept for measuring what each stage bought.
_EXPLAINING = 0.2
#: And for confirming a slow program, if that allows a hurried confirmation.
_CONFIRMING = 1 / 3
#: Constant sizes are not expected to bring a pipeline down to this part of its time.
_FAR_AHEAD = 0.7
PIPELINES = "DaCe's pipelines"


class WholeProgram(TaskSet[StagedTask]):
    def __init__(
        self,
        context: TuneContext,
        program: RecordedProgram,
        search: StagedSearch,
        base: Selection | None = None,
    ) -> None:
        super().__init__(context, program, base)
        place = Place.at(program.sdfg.name, Region(program.sdfg).source_lines(), 1)
        self.task = self._task(Workload(program, [place]), search)
        self.tasks, self.leaderboard = [self.task], self.task.leaderboard
        self.floor = Floor(context, self.task)
        self._spots: dict[Entry, list[Spot]] = {}
        self._is_postponed = False
        #: The pipelines that change the program, and what making and building one more takes.
        self._applied: list[Entry] = []
        self._building_seconds = 0.0
        self._own: FirstCandidate | None = None

    def _task(self, workload: Workload, search: StagedSearch) -> StagedTask:
        return StagedTask(self.context, workload, search)

    def open(self, oracle: Oracle, share: float, *, is_searched: bool = False) -> None:
        """Build the pipelines that a `share` of the budget can apply, and run the program.

        If this very program `is_searched` next, its first candidate may stand in for it.
        """

        def meanwhile() -> None:
            with self.budget.phase(PIPELINES):
                self._applied = self.floor.apply(share)
            space = self.task.space
            if not (self.task.baselines or space.baseline_names or GRAPH in space.routes):
                space.build(Point())  # It is remembered, and the compiler is still at work.

        with self.budget.phase("first builds"):
            untouched = self.measurer.job(self.program.subject.sdfg, whole=True)
            with self.measurer.turn:
                self.measurer.builder.build([untouched], meanwhile)
            hidden = min(self.measurer.builder.compiler_seconds, self.budget.phases[PIPELINES])
            oracle.build(self.floor.rivals)
        building = (self.budget.phases["first builds"] + hidden) / (1 + len(self._applied))
        self._building_seconds = 1.5 * building
        if is_searched and self.task.searches and self.task.room > 2:
            self._own = None if self.context.memory.has_cap else self._first_candidate
        self._establish(oracle)

    def _establish(self, oracle: Oracle) -> None:
        with self.budget.phase("baseline"):
            # A cap is relative to the untouched program, so under one that keeps running.
            oracle.establish([] if self.context.memory.has_cap else self.floor.rivals, self._own)
        self._follow_stand_ins()

    def _follow_stand_ins(self) -> None:
        self.leaderboard.follow_stand_ins()
        self.pace = max(0.5, self._building_seconds + 2 * self.program.running_ms / 1e3)

    @property
    def is_stand_in_at_stake(self) -> bool:
        """Whether a pipeline stands in, and racing the others may take the time to confirm it."""
        needed = self.program.confirmation_seconds + 3 * self.pace + self.overhead
        return self.leaderboard.leader in self._applied and self.budget.left < needed

    def race_pipelines(self, oracle: Oracle) -> None:
        program = self.program
        with self.budget.phase("baseline"):
            if program.is_retired and self.leaderboard.leader is self.leaderboard.unchanged:
                oracle.replace_stand_in(self.floor.rivals)
                self._follow_stand_ins()
            if self._own:
                oracle.offer(self._own)
                self._follow_stand_ins()
            # The report needs their times, but less than it needs a confirmed result.
            affordable = self.budget.left / (2 * (len(self._applied) + 1))
            seconds = min(2 * program.trusted_ms / 1e3, affordable) * program.is_led_by_candidate
            races.alone(self.measurer, self.leaderboard.race(self._applied, seconds))

    def _first_candidate(self) -> list[Rival]:
        entry = self.task.symbolic_variant(Point())
        is_new = entry not in (self.leaderboard.unchanged, *self.task.baselines.values())
        return [Rival(CANDIDATE, entry.draft.sdfg, entry.key)] if is_new else []

    @property
    def confirmed(self) -> Entry:
        """The entry that the accepted winner runs at the recorded sizes."""
        winner = self.accepted.get(self.task)
        return winner.entry if winner else self.leaderboard.unchanged

    @property
    def needs_exactness(self) -> bool:
        """Whether the program is so chaotic that no candidate which rounds otherwise can pass."""
        own = self.task.points
        reasons = [entry.outcome.reason or "" for entry in own if entry.outcome]
        return (
            not self.task.space.is_exact
            and self.task.room >= 1
            and not self.program.is_retired
            and all(entry.cost == math.inf for entry in own)
            and any(map(outputs.shows_chaos, reasons))
        )

    def open_tasks(self) -> list[StagedTask]:
        return [] if self.needs_exactness else super().open_tasks()

    @property
    def least_seconds(self) -> float:
        """Half of the estimates, which are cautious: the first candidate often gains most."""
        if self.program.is_slow:
            return self.overhead + self.pace + self.program.hurried_confirmation_seconds
        return self.overhead + (self.program.confirmation_seconds + 3 * self.pace) / 2

    @property
    def reserve(self) -> float:
        """A tree that is searched alone comes with its own estimate for settling."""
        has_graph = GRAPH in self.task.space.routes
        building = 6 * self.pace + self.floor.seconds if has_graph else self.pace
        estimate = self.program.confirmation_seconds + building
        if self.program.is_slow:
            estimate = min(estimate, max(self.least_seconds, _CONFIRMING * self.budget.seconds))
        return max(estimate + self.overhead, self.settling)

    @property
    def held_back(self) -> float:
        """For measuring what each stage bought, once the search has had more."""
        stages = 6 * (self.pace + 2 * self.program.running_ms / 1e3)
        searched = self.budget.phases.get("candidates", 0)
        return min(stages, _EXPLAINING * self.budget.seconds, searched / 3)

    def entrants(self, task: StagedTask, count: int, deadline: float) -> list[Entry]:
        """The first batch has each route's expected best, and DaCe's best at constant sizes.

        Where the graph is too large to search, or time is short, it has only the first route's.
        The pipeline then waits for a sign that it is needed.
        """

        def has_time() -> bool:
            return self.budget.spent < deadline

        if not task.batches:
            has_graph, is_hurried = GRAPH in task.space.routes, self._is_hurried
            self._is_postponed = is_hurried or not has_graph
            new = task.propose(1 if is_hurried else len(task.space.routes), has_time)
            if new and is_hurried and has_graph and task.space.constant and task.room > 0:
                new.append(task.symbolic_variant(Point()))  # Later it would be built alone.
            is_due = not new or (has_time() and not self._is_postponed)
            return new + (self.floor.at_constant_sizes() if is_due else [])
        is_due = self._is_postponed and task.batches == 1 and not self._is_far_ahead
        if is_due and (new := self.floor.at_constant_sizes()):
            return new
        is_profiled = count > 2 and task.has_choices and self._is_worth_profiling
        spots = self.spots(self.leaderboard.leader) if is_profiled else []
        return task.propose(count, has_time, lambda knob: _weight(knob, spots))

    @property
    def _is_hurried(self) -> bool:
        """The graph's first candidate takes about as long to make as DaCe's pipelines."""
        return self.budget.left < 2 * self.reserve

    @property
    def _is_far_ahead(self) -> bool:
        best = self.floor.best
        return best is None or self.leaderboard.leader.cost < _FAR_AHEAD * best[1].cost

    def spots(self, entry: Entry) -> list[Spot]:
        if entry not in self._spots:
            program = self.program
            key = entry.key + program.identity.call(program.dataset)
            with self.budget.phase("profile"):
                self._spots[entry] = profile(self.measurer, entry.draft, program.dataset, key)
        return self._spots[entry]

    @property
    def _is_worth_profiling(self) -> bool:
        return sum(r.kind == "map" for r, _ in regions.walk(self.leaderboard.leader.draft.sdfg)) > 2

    def winners(self) -> list[list[Winner]]:
        """The leader as a program for any size; failing that, each pipeline that gains."""
        task = self.task
        leader, fast = self.leaderboard.leader, task.fast_branch()
        if self.settled >= {leader, fast or leader}:
            return []
        self.settled.add(fast or leader)
        options = [(leader, leader.draft.steps)]
        if fast is not None:
            options = task.options(fast, self._general_branch(fast))
        pipelines = self._pipelines
        if leader is not self.leaderboard.unchanged and self.floor.rival and self.floor.best:
            # The leader may lose to it in the confirmation, which shows that it gains after all.
            pipelines = pipelines or [self.floor.best[1]]
        options += [(entry, entry.draft.steps) for entry in pipelines]
        found = [
            Winner(task, entry, steps, task.pipeline_names.get(entry))
            for entry, steps in dict(options).items()
            if entry is not self.leaderboard.unchanged or self.base.steps
        ]
        return [found] if found else []

    @property
    def _pipelines(self) -> list[Entry]:
        """Those of DaCe's that gain, the best first."""
        gaining = [entry for entry in self.task.baselines.values() if entry.cost < GAIN_RATIO]
        return sorted(gaining, key=lambda entry: entry.cost)

    def _general_branch(self, fast: Entry) -> Entry:
        """The best program with symbolic sizes, among them the fast one's variant and DaCe's."""
        task = self.task
        if task.may_add_symbolic_variant and fast in task.points:
            variant = task.symbolic_variant(
                task.points[fast] if self._has_time_for_symbolic_variant else Point()
            )
            races.alone(self.measurer, task.time_symbolic_variant(variant))
        needed = self.program.confirmation_seconds + 2 * self.pace + self.overhead
        return general_branch(self.measurer, task, self.budget.left - needed)

    @property
    def _has_time_for_symbolic_variant(self) -> bool:
        return True

    def is_progress(self, winners: Iterable[Winner]) -> bool:
        """A program that keeps its arrays may follow a pipeline of the same speed."""
        (entry,) = (winner.entry for winner in winners)
        if self.base.steps and not self.accepted:
            return entry.cost < math.inf
        is_from_floor = self.confirmed in self._pipelines and self.task.is_constant(entry)
        return entry.cost < self.confirmed.cost / (GAIN_RATIO if is_from_floor else 1)

    def assemble(self, winners: Sequence[Winner]) -> tuple[SDFG, list[Step]]:
        (winner,) = winners
        if winner.pipeline:  # It may have taken a third of the budget to apply.
            return dace_quirks.clone(winner.entry.draft.sdfg), winner.steps
        return self.replayed(winner.steps)

    def refuse(self, winner: Winner, reason: str) -> None:
        """A pipeline that is wrong is no rival and no starting point."""
        if winner.pipeline and winner.entry.outcome and not reason.endswith("faster"):
            self.leaderboard.disqualify(winner.entry, reason)
            for name, entry in self.task.baselines.items():
                if entry is winner.entry:
                    self.task.space.drop(name)

    def patterns(self, budget: float) -> list[Pattern]:
        """What won, for later searches. `budget` is what this one was allowed."""
        pattern = self.task.pattern(budget)
        return [pattern] if pattern else []


def _weight(knob: Knob, spots: list[Spot]) -> float:
    """The share of the maps' time that a knob can affect, unless that is too little to measure."""
    maps = [spot for spot in spots if spot.region.kind == "map"]
    total = sum(spot.share for spot in maps) or 1
    lines = [(spot, {line for _, line in spot.region.source_lines()}) for spot in maps]
    shares = [
        spot.share / total for spot, own in lines if own & knob.lines or not (own or knob.lines)
    ]
    if not knob.traits or not shares:
        return 1.0
    share = sum(shares) if knob.lines else max(shares)
    return share if share > 1 - GAIN_RATIO else 0
