"""One run of `tune`: search within the budget, and keep a confirmed result at hand."""

import itertools
import json
import math
from collections.abc import Iterator

from dace import SDFG, AllocationLifetime

from tuner import dace_quirks
from tuner.apply import guard, recipe
from tuner.apply.confirm import Program, Verdict
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.regions import Region
from tuner.errors import describe
from tuner.measure import machine
from tuner.measure.batch import Effort
from tuner.measure.lab import Lab
from tuner.pipeline.draft import Draft
from tuner.pipeline.ladder import Entry, Ladder
from tuner.pipeline.other_sizes import best_at_other_sizes, seconds_needed
from tuner.pipeline.profile import Spot, profile
from tuner.pipeline.stages import Space
from tuner.reporting.progress import progress_bar
from tuner.search.budget import Budget
from tuner.search.strategies import Knob, Point, Strategy
from tuner.tuners.selection import Selection

#: Constant sizes double the code, so they must buy at least this.
_WORTH_A_GUARD = 0.97
#: Allocating in each call can cost far more in the user's process than it did in the worker, so
#: a program that keeps its arrays is preferred unless it is clearly slower.
_WORTH_KEEPING_ARRAYS = 1.15
#: The leader is confirmed on the way once it is this much faster than the last confirmed one.
_CHECKPOINT = 0.7
#: At most this part of the budget is kept for measuring what each stage bought.
_EXPLAINING = 0.2
#: The search ends after this many proposals in a row that give no new program.
_PATIENCE = 200


class Campaign:
    #: Seconds that a batch takes to build however small it is.
    overhead = 0.0

    def __init__(self, lab: Lab, program: Program, budget: Budget, *, exact: bool) -> None:
        self.lab, self.program, self.budget = lab, program, budget
        scalars = program.dataset.scalars
        self.sizes = {name: int(scalars[name]) for name in guard.size_symbols(program.sdfg)}
        self.space, unchanged = self._space(exact)
        self.ladder = Ladder(lab, program, unchanged)
        self.baselines: dict[str, Entry] = {}
        self._pipelines = self.space.baselines()
        #: The best confirmed program, and the entry that it runs at the recorded sizes.
        self.result = Selection(
            unchanged.sdfg, Verdict("no candidate beat the program"), unchanged.steps
        )
        self.confirmed = self.ladder.unchanged
        self.notes: list[str] = []
        self._points: dict[Entry, Point] = {}
        self._spots: dict[Entry, list[Spot]] = {}
        self._settled: set[Entry] = {self.ladder.unchanged}
        #: Seconds for one candidate, from making it to timing it.
        self.pace = 0.0

    def _space(self, exact: bool) -> tuple[Space, Draft]:
        """What to search, and the program to beat."""
        program = self.program
        space = Space(program.sdfg, self._constant_copy(), program.dataset.scalars, exact=exact)
        return space, space.general

    def _first_pace(self) -> float:
        """The time for the unchanged program, less its own runs."""
        return max(0.5, self.budget.phases["baseline"] - 3 * self.program.median_ms / 1e3)

    def _constant_copy(self) -> SDFG | None:
        if not self.sizes:
            return None
        try:
            sdfg = guard.with_constant_sizes(self.program.sdfg, self.sizes)
            dace_quirks.validate(sdfg)
        except Exception:  # DaCe cannot substitute into every graph; the search goes on without.
            return None
        return sdfg

    def run(self, strategy: Strategy) -> None:
        self.pace = self._first_pace()
        if self.budget.left < self.overhead + self.pace + self._reserve:
            self.notes.append(
                f"the budget of {self.budget.seconds:g} s is too short to try anything: the "
                f"unchanged program alone took {self.budget.spent:.1f} s to build and time"
            )
            return
        with progress_bar("Searching") as bar:
            while count := self._round(strategy):
                bar.update(count)
                bar.set_postfix_str(f"{1 / self.ladder.leader.cost:.2f}x")
                is_far_ahead = self.ladder.leader.cost < _CHECKPOINT * self.confirmed.cost
                if is_far_ahead and self.budget.left > 4 * self._reserve:
                    self._settle()
        self._settle()

    def spots(self, entry: Entry) -> list[Spot]:
        if entry not in self._spots:
            program = self.program
            key = entry.key + program.identity.call(program.dataset)
            with self.budget.phase("profile"):
                self._spots[entry] = profile(self.lab, entry.draft.sdfg, program.dataset, key)
        return self._spots[entry]

    @property
    def _reserve(self) -> float:
        """Seconds to keep for the general branch and the confirmation."""
        return self.program.confirmation_seconds + 4 * self.pace + self.overhead

    def _round(self, strategy: Strategy) -> int:
        """Propose, build and race one batch. Returns how many programs were new."""
        is_first = not self._points
        stages = 6 * (self.pace + 2 * self.program.median_ms / 1e3)
        explaining = 0 if self.overhead else min(stages, _EXPLAINING * self.budget.seconds)
        spare = self.budget.left - self._reserve - explaining - self.overhead
        size = min(max(8, 2 * machine.cores()), int(spare / self.pace), 16)
        if size < 1 and not is_first:
            self.notes.append(f"the budget of {self.budget.seconds:g} s ended the search")
            return 0
        best = self._best_point()
        is_profiled = best is not None and size > 2 and self._is_worth_profiling
        spots = self.spots(self.ladder.leader) if is_profiled else []
        started = self.budget.spent
        with self.budget.phase("candidates"):
            points = strategy.propose(best, lambda knob: _weight(knob, spots))
            made, new = self._make(points, 1 if is_first else size, started + spare / 2)
            new += self._make_baselines(started + spare / 2 + self.overhead)
            if is_first and self.overhead:
                # Whatever is built later costs another batch.
                new.append(self._twin(Point()))
                more, others = self._make(points, size - len(new), started + spare / 2)
                made, new = made | more, new + others
            self.ladder.race(new)
        for point, entry in [*made.items(), *((p, e) for e, p in self._points.items())]:
            point.cost = entry.cost
        strategy.learn(list(made))
        if new:
            # Only the first race runs the unchanged program, if that is slow.
            seconds = max(0, self.budget.spent - started - is_first * self.program.median_ms / 1e3)
            self.overhead = min(self.overhead, 0.75 * seconds)
            self.pace = max(0.05, (seconds - self.overhead) / max(len(new), 2))
        return len(new)

    def _best_point(self) -> Point | None:
        """The leader's; where one of DaCe's pipelines leads, that of the best of our own."""
        working = [point for point in self._points.values() if point.cost < math.inf]
        best = min(working, key=lambda point: point.cost, default=None)
        return self._points.get(self.ladder.leader, best)

    def _make(
        self, points: Iterator[Point], count: int, deadline: float
    ) -> tuple[dict[Point, Entry], list[Entry]]:
        """Build points until `count` of them gave new programs. All entries, and the new ones."""
        made: dict[Point, Entry] = {}
        new: list[Entry] = []
        for point in itertools.islice(points, _PATIENCE):
            entry = made[point] = self.ladder.entry(self.space.build(point), _label(point))
            if entry not in self._points and entry is not self.ladder.unchanged:
                self._points[entry] = point
                new.append(entry)
            if len(new) >= count or self.budget.spent > deadline:
                break
        return made, new

    def _make_baselines(self, deadline: float) -> list[Entry]:
        """DaCe's pipelines that no earlier round had time for."""
        new = []
        while self.budget.spent < deadline and (found := next(self._pipelines, None)):
            name, draft = found
            self.baselines[name] = self.ladder.entry(draft, f"DaCe's {name}")
            new.append(self.baselines[name])
        return new

    @property
    def _is_worth_profiling(self) -> bool:
        return sum(r.kind == "map" for r, _ in regions.walk(self.ladder.leader.draft.sdfg)) > 2

    def _settle(self) -> None:
        """Turn the leader into a program that is right at any size, and confirm that."""
        leader, fast = self.ladder.leader, self._fast_branch()
        if leader in self._settled:
            return
        self._settled.add(leader)
        with self.budget.phase("confirm"):
            options = [(leader, leader.draft.steps)]
            if fast is not None:
                general = self._general_branch(fast)
                options = [(general, general.draft.steps)]
                if _is_worth_a_guard(fast, general):
                    options.insert(0, (fast, [self._guard(fast, general)]))
            fallback = min(self.baselines.values(), key=lambda e: e.cost, default=leader)
            options.append(
                (fallback, fallback.draft.steps) if fallback is not leader else options[-1]
            )
            for entry, steps in dict(options).items():
                if steps and entry.cost < self.confirmed.cost and self._confirm(entry, steps):
                    return

    def _fast_branch(self) -> Entry | None:
        """The best program with constant sizes, unless the leader does as well without them."""
        leader = self.ladder.leader
        constant = [e for e in self._points if e.draft.history[0] is self.space.constant]
        if leader in constant:
            return leader
        best = min(constant, key=lambda entry: entry.cost, default=None)
        return best if best is not None and _is_worth_a_guard(best, leader) else None

    def _general_branch(self, fast: Entry) -> Entry:
        """The best program with symbolic sizes, among them the fast one's twin and DaCe's."""
        has_time = self.budget.left > self._reserve + self.overhead or not self.overhead
        entry = self._twin(self._points[fast] if has_time else Point())
        if entry.outcome is None and entry is not self.ladder.unchanged:
            (outcome,) = self.ladder.compare(
                [entry], Effort(6, keep=None, settled=True), "twin"
            ).values()
            entry.outcome, entry.cost = outcome, outcome.ratio * self.ladder.leader.cost
        entries = self.ladder.entries.values()
        general = [e for e in entries if e.draft.history[0] is self.space.general]
        fastest = min(general, key=lambda entry: entry.cost)
        safe = [self.ladder.unchanged, *self.baselines.values()]
        reference = min(safe, key=lambda entry: entry.cost)
        # The other pipelines of DaCe may lead at other sizes if they are close here.
        close = min(1.2 * reference.cost, 2 * fastest.cost)
        rivals = [fastest, *(e for e in safe if e.cost < close)]
        seconds = seconds_needed(self.program, reference, rivals) + 2 * self.pace + self.overhead
        if self.budget.left < self.program.confirmation_seconds + seconds:
            return fastest
        return best_at_other_sizes(self.lab, self.program, self.sizes, reference, rivals) or fastest

    def _twin(self, point: Point) -> Entry:
        """The same answers, with symbolic sizes."""
        twin = Point(point.departures)
        draft = self.space.build(twin, general=True)
        return self.ladder.entry(draft, f"{_label(twin)} at any size")

    def _guard(self, fast: Entry, general: Entry) -> Step:
        config = {
            "sizes": self.sizes,
            "fast": [step.to_json() for step in fast.draft.steps],
            "general": [step.to_json() for step in general.draft.steps],
        }
        return Step("specialize", regions.address_of(Region(self.program.sdfg)), config)

    def _confirm(self, entry: Entry, steps: list[Step]) -> bool:
        """The result comes from replaying the recipe, exactly as `apply_report` will."""
        sdfg = dace_quirks.clone(self.program.sdfg)
        try:
            recipe.replay(sdfg, steps, guard.ALL_TRANSFORMS)
            self.program.identity.variant(sdfg)
        except Exception as error:
            verdict = Verdict(f"its recipe does not replay: {describe(error)}")
        else:
            verdict = self.program.confirm(sdfg)
        if verdict.reason is None:
            self.result, self.confirmed = Selection(sdfg, verdict, steps), entry
        else:
            self.notes.append(f"candidate {entry.label} was not accepted: {verdict.reason}")
        return verdict.reason is None


def _is_worth_a_guard(fast: Entry, general: Entry) -> bool:
    keeps_arrays = any(
        desc.lifetime == AllocationLifetime.Persistent
        for _, _, desc in fast.draft.sdfg.arrays_recursive()
    )
    return fast.cost < (_WORTH_KEEPING_ARRAYS if keeps_arrays else _WORTH_A_GUARD) * general.cost


def _label(point: Point) -> str:
    return json.dumps(point.departures)


def _weight(knob: Knob, spots: list[Spot]) -> float:
    """The share of time that a knob can affect."""
    if not knob.lines or not spots:
        return 1.0
    lines = [(spot, {line for _, line in spot.region.source_lines()}) for spot in spots]
    return 0.02 + sum(spot.share for spot, own in lines if own & knob.lines)
