"""A search over a whole program: keep to the budget, and keep a confirmed result at hand."""

from tuner import dace_quirks
from tuner.apply import guard, recipe
from tuner.apply.confirm import Program, Verdict
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.errors import describe
from tuner.patterns.pattern import Pattern
from tuner.pipeline import races
from tuner.pipeline.climb import Climb
from tuner.pipeline.ladder import Entry
from tuner.pipeline.method import Method
from tuner.pipeline.other_sizes import general_branch
from tuner.pipeline.profile import Spot, profile
from tuner.reporting.progress import progress_bar
from tuner.search.budget import Budget
from tuner.search.strategies import Knob, Point
from tuner.tuners.selection import Selection

#: The leader is confirmed on the way once it is this much faster than the last confirmed one.
CHECKPOINT = 0.7
#: At most this part of the budget is kept for measuring what each stage bought.
_EXPLAINING = 0.2


class Campaign:
    #: Seconds that a batch takes to build however small it is.
    overhead = 0.0

    def __init__(self, method: Method, climb: Climb) -> None:
        self.lab, self.budget = method.lab, method.budget
        self.climb, self.program, self.ladder = climb, climb.program, climb.ladder
        unchanged = self.ladder.unchanged
        #: The best confirmed program, and the entry that it runs at the recorded sizes.
        self.result = Selection(
            unchanged.draft.sdfg, Verdict("no candidate beat the program"), unchanged.draft.steps
        )
        self.confirmed = unchanged
        self.notes: list[str] = []
        self._spots: dict[Entry, list[Spot]] = {}
        self._settled: set[Entry] = {unchanged}
        #: Seconds for one candidate, from making it to timing it.
        self.pace = 0.0

    def run(self) -> None:
        self.pace = self._first_pace()
        # The first pace includes starting the workers, and giving up would gain nothing. So there
        # need only be time for one candidate, its twin and their confirmation.
        if self.budget.left < self.overhead + self._reserve - self.pace:
            self.notes.append(too_short(self.budget))
            return
        with progress_bar("Searching") as bar:
            while count := self._round():
                bar.update(count)
                bar.set_postfix_str(f"{1 / self.ladder.leader.cost:.2f}x")
                is_far_ahead = self.ladder.leader.cost < CHECKPOINT * self.confirmed.cost
                if is_far_ahead and self.budget.left > 4 * self._reserve:
                    self._settle()
        self._settle()

    def patterns(self, budget: float) -> list[Pattern]:
        pattern = self.climb.pattern(self.program.sdfg.name, budget)
        return [pattern] if pattern else []

    def spots(self, entry: Entry) -> list[Spot]:
        if entry not in self._spots:
            program = self.program
            key = entry.key + program.identity.call(program.dataset)
            with self.budget.phase("profile"):
                self._spots[entry] = profile(self.lab, entry.draft.sdfg, program.dataset, key)
        return self._spots[entry]

    def _first_pace(self) -> float:
        """The time for the unchanged program, less its own runs."""
        seconds = sum(s for name, s in self.budget.phases.items() if name.startswith("baseline"))
        return max(0.5, seconds - 3 * self.program.median_ms / 1e3)

    @property
    def _reserve(self) -> float:
        """Seconds to keep for the general branch and the confirmation."""
        return self.program.confirmation_seconds + 4 * self.pace + self.overhead

    @property
    def _explaining(self) -> float:
        """Seconds to keep for measuring what each stage bought."""
        stages = 6 * (self.pace + 2 * self.program.median_ms / 1e3)
        return min(stages, _EXPLAINING * self.budget.seconds)

    def _round(self) -> int:
        """Propose, build and race one batch. Returns how many programs were new."""
        is_first = not self.climb.points
        spare = self.budget.left - self._reserve - self._explaining - self.overhead
        size = int(min(batch_size(self.lab.width), spare / self.pace))
        if size < 1 and not is_first:
            self.notes.append(f"the budget of {self.budget.seconds:g} s ended the search")
            return 0
        is_profiled = size > 2 and self.climb.has_choices and self._is_worth_profiling
        spots = self.spots(self.ladder.leader) if is_profiled else []
        started = self.budget.spent
        with self.budget.phase("candidates"):
            new = self._entrants(size, started + spare / 2, spots)
            races.alone(self.lab, self.climb.race(new))
        if new:
            # Only the first race runs the unchanged program, if that is slow.
            seconds = max(0, self.budget.spent - started - is_first * self.program.median_ms / 1e3)
            self.overhead = min(self.overhead, 0.75 * seconds)
            self.pace = max(0.05, (seconds - self.overhead) / max(len(new), 2))
        return len(new)

    def _entrants(self, size: int, deadline: float, spots: list[Spot]) -> list[Entry]:
        """The first round has one program of our own, since it races the slow unchanged one."""
        new = self.climb.propose(
            size if self.climb.points else 1,
            lambda: self.budget.spent < deadline,
            lambda knob: _weight(knob, spots),
        )
        return new + self.climb.pipelines(lambda: self.budget.spent < deadline + self.overhead)

    @property
    def _is_worth_profiling(self) -> bool:
        return sum(r.kind == "map" for r, _ in regions.walk(self.ladder.leader.draft.sdfg)) > 2

    @property
    def _has_time_for_twin(self) -> bool:
        return True

    def _settle(self) -> None:
        """Turn the leader into a program that is right at any size, and confirm that."""
        leader, fast = self.ladder.leader, self.climb.fast_branch()
        if leader in self._settled:
            return
        self._settled.add(leader)
        with self.budget.phase("confirm"):
            options = [(leader, leader.draft.steps)]
            if fast is not None:
                options = self.climb.options(fast, self._general_branch(fast))
            fallback = min(self.climb.baselines.values(), key=lambda e: e.cost, default=leader)
            options.append(
                (fallback, fallback.draft.steps) if fallback is not leader else options[-1]
            )
            for entry, steps in dict(options).items():
                if steps and entry.cost < self.confirmed.cost:
                    chosen = replayed_and_confirmed(self.program, steps)
                    if (reason := chosen.verdict.reason) is None:
                        self.result, self.confirmed = chosen, entry
                        return
                    self.notes.append(f"candidate {entry.label} was not accepted: {reason}")

    def _general_branch(self, fast: Entry) -> Entry:
        """The best program with symbolic sizes, among them the fast one's twin and DaCe's."""
        climb = self.climb
        if climb.may_add_twin:
            twin = climb.twin(climb.points[fast] if self._has_time_for_twin else Point())
            races.alone(self.lab, climb.time_twin(twin))
        needed = self.program.confirmation_seconds + 2 * self.pace + self.overhead
        return general_branch(self.lab, climb, self.budget.left - needed)


def batch_size(width: int) -> int:
    """How many programs to race at once, where `width` of them can be compiled side by side."""
    return max(8, min(2 * width, 16), width)


def too_short(budget: Budget) -> str:
    return (
        f"the budget of {budget.seconds:g} s is too short to try anything: the "
        f"unchanged program alone took {budget.spent:.1f} s to build and time"
    )


def replayed_and_confirmed(program: Program, steps: list[Step]) -> Selection:
    """The result comes from replaying the recipe, exactly as `apply_report` will."""
    sdfg = dace_quirks.clone(program.sdfg)
    try:
        recipe.replay(sdfg, steps, guard.ALL_TRANSFORMS)
        name = program.identity.variant(sdfg)
    except Exception as error:
        return Selection(program.sdfg, Verdict(f"its recipe does not replay: {describe(error)}"))
    return Selection(sdfg, program.confirm(sdfg, name), steps)


def _weight(knob: Knob, spots: list[Spot]) -> float:
    """The share of time that a knob can affect."""
    if not knob.lines or not spots:
        return 1.0
    lines = [(spot, {line for _, line in spot.region.source_lines()}) for spot in spots]
    return 0.02 + sum(spot.share for spot, own in lines if own & knob.lines)
