"""A search over a whole program: keep to the budget, and keep a confirmed result at hand."""

import contextlib
import json
from dataclasses import replace

import dace
from dace import SDFG

from tuner import dace_quirks
from tuner.apply import guard, protection, recipe
from tuner.apply.confirm import Lead, Rival, Verdict
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.engine import races
from tuner.engine.context import TuneContext
from tuner.engine.floor import ALL_PIPELINES, Floor
from tuner.engine.leaderboard import Entry
from tuner.engine.oracle import Oracle
from tuner.engine.other_sizes import general_branch
from tuner.engine.profile import Spot, profile
from tuner.engine.selection import Selection
from tuner.engine.task import TuningTask
from tuner.errors import describe
from tuner.patterns.pattern import Pattern
from tuner.reporting.headline import NO_PIPELINE
from tuner.reporting.progress import progress_bar
from tuner.search.budget import Budget
from tuner.search.deadline import OutOfTime, within
from tuner.search.significance import GAIN_RATIO
from tuner.search.strategies import Knob, Point
from tuner.stages.stages import GRAPH

#: The leader is confirmed on the way once it is this much faster than the last confirmed one.
CHECKPOINT = 0.7
#: At most this part of the budget is kept for measuring what each stage bought.
_EXPLAINING = 0.2
#: DaCe's pipelines get this part of the budget where a large program's tree comes next.
_BEFORE_TREE = 0.2
_PIPELINES = "DaCe's pipelines"


class Campaign:
    #: Seconds that a batch takes to build however small it is.
    overhead = 0.0

    def __init__(self, context: TuneContext, task: TuningTask, oracle: Oracle) -> None:
        self.measurer, self.budget, self.oracle = context.measurer, context.budget, oracle
        self.task, self.program, self.leaderboard = task, task.program, task.leaderboard
        self.floor = Floor(task, self.budget)
        unchanged = self.leaderboard.unchanged
        #: The best confirmed program, and the entry that it runs at the recorded sizes.
        self.result = Selection(
            unchanged.draft.sdfg, Verdict("no candidate beat the program"), unchanged.draft.steps
        )
        self.confirmed = unchanged
        self.notes: list[str] = []
        self._spots: dict[Entry, list[Spot]] = {}
        self._settled: set[Entry] = {unchanged}
        #: Seconds for one candidate, from making it to timing it; and for the last confirmation.
        self.pace = self.settling = 0.0
        self._leaving = 0.0

    def open(self, *, before_tree: bool = False) -> None:
        """Time DaCe's pipelines and the untouched program. The best is the first result.

        Before a large program's tree, they get less time and are not confirmed yet.
        """
        new: list[Entry] = []

        def apply_pipelines() -> None:
            with self.budget.phase(_PIPELINES):
                new.extend(self.floor.apply(_BEFORE_TREE if before_tree else ALL_PIPELINES))

        with self.budget.phase("first builds"):
            untouched = self.measurer.job(self.program.subject.sdfg, whole=True)
            with self.measurer.turn:
                self.measurer.builder.build([untouched], meanwhile=apply_pipelines)
            hidden = min(self.measurer.builder.compiler_seconds, self.budget.phases[_PIPELINES])
            self.oracle.build(self.floor.rivals)
        with self.budget.phase("baseline"):
            self.oracle.establish(self.floor.rivals)
            if self.program.is_retired:
                self.leaderboard.follow_stand_in()
            races.alone(self.measurer, self.leaderboard.race(new))
        building = (self.budget.phases["first builds"] + hidden) / (1 + len(new))
        self.pace = max(0.5, 1.5 * building + 2 * self.program.running_ms / 1e3)
        # With time to spare, the first candidates come before it: they are likely to replace it.
        is_short = self.budget.left < 4 * self._reserve and not before_tree
        if self.leaderboard.leader.cost < CHECKPOINT and is_short:
            self.settle()

    def run_tree(self, share: float) -> None:
        """Search a large program's tree, for a share of the time that is left.

        Its candidates build far faster than its graph, which only a confirmation has to build.
        """
        pace, lifting = self.pace, self.budget.phases["lifting"]
        is_at_stake = self.leaderboard.leader not in self._settled
        if not is_at_stake or self.budget.left > 1.5 * pace + 2 * lifting:
            self.pace, self.settling = min(pace, lifting), 1.5 * pace
            self._leaving = (1 - share) * self.budget.left
            self.run()
            self.pace, self._leaving = pace, 0

    @property
    def has_own_result(self) -> bool:
        """Whether the result is one of the search's candidates, and not a pipeline of DaCe's."""
        return self.confirmed in self.task.points

    def run(self) -> None:
        # Giving up gains nothing, so there need only be time to make and confirm one candidate.
        if self.budget.left < self.overhead + self.program.confirmation_seconds + 3 * self.pace:
            self.notes.append(too_short(self.budget))
        else:
            self._search()
        self.settle()

    def _search(self) -> None:
        with progress_bar("Searching") as bar, contextlib.suppress(OutOfTime):
            while count := within(self._round_seconds, self._round):
                bar.update(count)
                bar.set_postfix_str(f"{1 / self.leaderboard.leader.cost:.2f}x")
                is_far_ahead = self.leaderboard.leader.cost < CHECKPOINT * self.confirmed.cost
                if is_far_ahead and self.budget.left - self._leaving > 4 * self._reserve:
                    self.settle()
            return
        self.notes.append(ended(self.budget))

    @property
    def _round_seconds(self) -> float:
        """A round is stopped when it eats into the time for confirming an earlier one."""
        is_at_stake = self.leaderboard.leader not in self._settled
        return self.budget.left - (0.8 * self._reserve if is_at_stake else 0)

    def patterns(self, budget: float) -> list[Pattern]:
        pattern = self.task.pattern(budget)
        return [pattern] if pattern else []

    def spots(self, entry: Entry) -> list[Spot]:
        if entry not in self._spots:
            program = self.program
            key = entry.key + program.identity.call(program.dataset)
            with self.budget.phase("profile"):
                self._spots[entry] = profile(self.measurer, entry.draft.sdfg, program.dataset, key)
        return self._spots[entry]

    @property
    def _reserve(self) -> float:
        """Seconds to keep for the general branch and the confirmation."""
        replaying = self.floor.seconds if GRAPH in self.task.space.routes else 0
        estimate = self.program.confirmation_seconds + 6 * self.pace + replaying
        return max(estimate + self.overhead, self.settling)

    @property
    def _explaining(self) -> float:
        """Seconds to keep for measuring what each stage bought, once the search has had more."""
        stages = 6 * (self.pace + 2 * self.program.running_ms / 1e3)
        searched = self.budget.phases.get("candidates", 0)
        return min(stages, _EXPLAINING * self.budget.seconds, searched / 3)

    def _round(self) -> int:
        """Propose, build and race one batch. Returns how many programs were new."""
        is_first = not self.task.points
        spare = (
            self.budget.left - max(self._reserve + self._explaining, self._leaving) - self.overhead
        )
        size = int(min(batch_size(self.measurer.width), spare / self.pace))
        if size < 1 and not is_first:
            self.notes.append(ended(self.budget))
            return 0
        is_profiled = size > 2 and self.task.has_choices and self._is_worth_profiling
        spots = self.spots(self.leaderboard.leader) if is_profiled else []
        started = self.budget.spent
        with self.budget.phase("candidates"):
            new = self._entrants(size, started + spare / 2, spots)
            races.alone(self.measurer, self.task.race(new))
        if new:
            seconds = self.budget.spent - started
            self.overhead = min(self.overhead, 0.75 * seconds)
            self.pace = max(0.05, (seconds - self.overhead) / max(len(new), 2))
        return len(new)

    def _entrants(self, size: int, deadline: float, spots: list[Spot]) -> list[Entry]:
        """The first round has each route's expected best, and DaCe's best at constant sizes."""
        is_first = not self.task.points
        new = self.task.propose(
            len(self.task.space.routes) if is_first else size,
            lambda: is_first or self.budget.spent < deadline,
            lambda knob: _weight(knob, spots),
        )
        return new + (self.floor.at_constant_sizes() if is_first else [])

    @property
    def _is_worth_profiling(self) -> bool:
        return sum(r.kind == "map" for r, _ in regions.walk(self.leaderboard.leader.draft.sdfg)) > 2

    @property
    def _has_time_for_symbolic_variant(self) -> bool:
        return True

    def settle(self) -> None:
        """Turn the leader into a program that is right at any size, and confirm that."""
        leader, fast = self.leaderboard.leader, self.task.fast_branch()
        choice = leader if fast is None else fast
        if self._settled >= {leader, choice}:
            return
        self._settled |= {leader, choice}
        started = self.budget.spent
        with self.budget.phase("confirm"):
            options = [(leader, leader.draft.steps)]
            if fast is not None:
                options = self.task.options(fast, self._general_branch(fast))
            options += [(entry, entry.draft.steps) for entry in self._pipelines]
            for entry, steps in dict(options).items():
                if steps and self._is_progress(entry) and self._confirm(entry, steps):
                    break
        self.settling = self.budget.spent - started

    @property
    def _pipelines(self) -> list[Entry]:
        """Those of DaCe's that gain, the best first."""
        gaining = [entry for entry in self.task.baselines.values() if entry.cost < GAIN_RATIO]
        return sorted(gaining, key=lambda entry: entry.cost)

    def _is_progress(self, entry: Entry) -> bool:
        """A program that keeps its arrays may follow a pipeline of the same speed."""
        is_from_floor = self.confirmed in self._pipelines and self.task.is_constant(entry)
        return entry.cost < self.confirmed.cost / (GAIN_RATIO if is_from_floor else 1)

    @property
    def rival(self) -> Rival | None:
        """The best of DaCe's pipelines, unless the untouched program is as fast."""
        if (best := self.floor.best) is None or best[1].cost >= 1:
            return None
        return Rival(best[0], best[1].draft.sdfg, best[1].key)

    def _confirm(self, entry: Entry, steps: list[Step]) -> bool:
        named = [name for name, each in self.task.baselines.items() if each is entry]
        if named:
            chosen = self._confirmed(dace_quirks.clone(entry.draft.sdfg), steps, None)
            chosen.verdict = replace(chosen.verdict, over_dace=Lead(named[0]))
        else:
            chosen = self.replayed_and_confirmed(steps)
        if (reason := chosen.verdict.reason) is None:
            self.result, self.confirmed = chosen, entry
        else:
            self.notes.append(f"candidate {entry.label} was not accepted: {reason}")
            if named and entry.outcome and not reason.endswith("faster"):
                self.leaderboard.disqualify(entry, reason)
                for name in named:
                    self.task.space.drop(name)
        return reason is None

    def replayed_and_confirmed(self, steps: list[Step]) -> Selection:
        """The result comes from replaying the recipe, exactly as `apply_report` will."""
        sdfg = dace_quirks.clone(self.program.sdfg)
        try:
            recipe.replay(sdfg, steps, guard.ALL_TRANSFORMS)
        except Exception as error:
            return Selection(sdfg, Verdict(f"its recipe does not replay: {describe(error)}"))
        return self._confirmed(sdfg, steps, self.rival)

    def _confirmed(self, sdfg: SDFG, steps: list[Step], rival: Rival | None) -> Selection:
        """What is confirmed is the program as stock DaCe reads it back from a file."""
        program = self.program
        try:
            protection.protect(sdfg, program.sdfg)
            name = program.identity.variant(sdfg)
            reloaded = _reloaded(sdfg)
        except Exception as error:
            return Selection(sdfg, Verdict(f"it does not survive saving: {describe(error)}"))

        def has_time() -> bool:
            return self.budget.left > program.confirmation_seconds

        verdict = program.confirm(reloaded, f"saved {name}", rival, has_time)
        if rival is None and self.floor.best:
            lead = Lead(NO_PIPELINE, verdict.speedup, verdict.interval)
            verdict = replace(verdict, over_dace=lead)
        return Selection(sdfg, self.oracle.vouch(verdict, reloaded), steps)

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


def batch_size(width: int) -> int:
    """How many programs to race at once, where `width` of them can be compiled side by side."""
    return max(8, min(2 * width, 16), width)


def too_short(budget: Budget) -> str:
    return (
        f"the budget of {budget.seconds:g} s is too short for a search: it took "
        f"{budget.spent:.1f} s to get ready, and a result takes longer to confirm than is left"
    )


def ended(budget: Budget) -> str:
    return (
        f"the search ended after {budget.spent:.0f} s, to leave time for confirming within the "
        f"budget of {budget.seconds:g} s"
    )


def _reloaded(sdfg: SDFG) -> SDFG:
    with dace.config.set_temporary("testing", "deserialize_exception", value=True):
        reloaded = SDFG.from_json(json.loads(dace.serialize.dumps(sdfg.to_json())))
    dace_quirks.validate(reloaded)
    return reloaded


def _weight(knob: Knob, spots: list[Spot]) -> float:
    """The share of time that a knob can affect."""
    if not knob.lines or not spots:
        return 1.0
    lines = [(spot, {line for _, line in spot.region.source_lines()}) for spot in spots]
    return 0.02 + sum(spot.share for spot, own in lines if own & knob.lines)
