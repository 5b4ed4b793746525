"""A search over a large program: each motif is searched alone, and all are confirmed together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tuner.apply.confirm import Verdict
from tuner.apply.recipe import Step
from tuner.engine import races
from tuner.engine.campaign import CHECKPOINT, Campaign, batch_size, ended, too_short
from tuner.engine.context import TuneContext
from tuner.engine.leaderboard import Entry
from tuner.engine.motifs import Motif
from tuner.engine.other_sizes import general_branch
from tuner.engine.selection import Selection
from tuner.engine.task import TuningTask
from tuner.patterns.division import Division
from tuner.patterns.pattern import Pattern
from tuner.reporting.progress import progress_bar
from tuner.search.deadline import OutOfTime, within
from tuner.search.significance import GAIN_RATIO

#: How many programs of one motif are raced at once.
_BATCH = 6
#: A motif with less of the remaining time than this gets only its first candidates.
_NEGLIGIBLE = 0.01
#: The most whole programs to build in search of the motif that spoils the result.
_ATTEMPTS = 8


@dataclass(frozen=True)
class Rewrite:
    """A motif's recipe, and the entry that it runs at the recorded sizes."""

    motif: Motif
    entry: Entry
    steps: list[Step] = field(compare=False)

    @property
    def saving_ms(self) -> float:
        return self.motif.total_ms * (1 - self.entry.cost)


class MotifCampaign:
    """Motifs that differ only in details, such as a constant, are a family. Its head is searched,
    and the others try the head's winner. `whole` has opened, and holds DaCe's best pipeline."""

    def __init__(
        self, context: TuneContext, whole: Campaign, division: Division, motifs: list[Motif]
    ) -> None:
        self.measurer, self.budget, self.program = context.measurer, context.budget, whole.program
        self.whole = whole
        self._context, self._division, self.motifs = context, division, motifs
        families: dict[str, list[Motif]] = {}
        for motif in motifs:
            families.setdefault(context.setting(motif.program).key, []).append(motif)
        self._families = {family[0]: family for family in families.values()}
        self.tasks: dict[Motif, TuningTask] = {}
        nothing = Selection(self.program.sdfg, Verdict("no candidate beat its motif"))
        self.result = whole.result if whole.result.steps else nothing
        self.confirmed: dict[Motif, Rewrite] = {}
        self.notes = whole.notes
        #: Seconds for one candidate of a motif.
        self.pace = 1.0
        #: Seconds for a whole result, from its recipe to its verdict. Until one has been made, it
        #: is taken to cost as much as dividing and recording did.
        preparing = sum(self.budget.phases.get(name, 0) for name in ("divide", "recording"))
        self._confirming = preparing + 3 * whole.pace + self.program.confirmation_seconds
        #: The heads that got more than their first candidates.
        self._searched: set[Motif] = set()

    def run(self) -> None:
        if self.budget.left < self._reserve + 4 * self.pace:
            self.notes.append(too_short(self.budget))
            return
        with progress_bar("Searching") as self._bar:
            try:
                within(self.budget.left - self._confirming, self._search)
            except OutOfTime:
                self.notes.append(ended(self.budget))
        self._settle()

    def _search(self) -> None:
        self._begin(list(self._families), self._head_task)
        is_far_ahead = self._cost(self._leading()) < CHECKPOINT
        active = [head for head in self._families if head in self.tasks]
        if is_far_ahead and self._spare > 2 * self._reserve and any(map(self._is_open, active)):
            self._settle()
        while active := [head for head in active if self._is_open(head)]:
            if self._spare < self._kept_for_followers + 2 * self.pace:
                self.notes.append(ended(self.budget))
                break
            active = self._round(active)
        self._follow()

    def patterns(self, budget: float) -> list[Pattern]:
        found = [self._pattern(head, budget) for head in self._families if head in self.tasks]
        return [pattern for pattern in found if pattern is not None]

    def _pattern(self, head: Motif, budget: float) -> Pattern | None:
        return self.tasks[head].pattern(budget / len(self._families) * (head in self._searched))

    def _head_task(self, head: Motif) -> TuningTask:
        return self._context.task(head.program, 1 / len(self._families))

    @property
    def _reserve(self) -> float:
        return 1.2 * self._confirming

    @property
    def _spare(self) -> float:
        """What is left after each motif's general branch, and the whole result."""
        return self.budget.left - self._reserve - 2 * self.pace * len(self.tasks)

    @property
    def _kept_for_followers(self) -> float:
        followers = len(self.motifs) - len(self._families)
        return min(4 * self.pace * followers, (self.budget.seconds - 2 * self._reserve) / 2)

    def _begin(self, motifs: list[Motif], make: Callable[[Motif], TuningTask]) -> None:
        """Race the first candidates of each motif, in their order, while there is time."""
        while motifs:
            size = int(min(batch_size(self.measurer.width), self._spare / (4 * self.pace)))
            if size < 1:
                self.notes.append(f"the budget left {len(motifs)} motifs untried")
                return
            now, motifs = motifs[:size], motifs[size:]
            started = self.budget.spent
            with self.budget.phase("candidates"):
                self.tasks |= {motif: make(motif) for motif in now}
                self._race({m: self.tasks[m].first_entrants() for m in now}, started)

    def _is_open(self, head: Motif) -> bool:
        task = self.tasks[head]
        is_undecided = task.has_choices or task.best_point is None or task.awaits_pipelines
        return is_undecided and self._remaining_ms(head) > _NEGLIGIBLE * sum(
            map(self._remaining_ms, self._families)
        )

    def _remaining_ms(self, head: Motif) -> float:
        cost = self.tasks[head].leaderboard.leader.cost if head in self.tasks else 1
        return cost * sum(motif.total_ms for motif in self._families[head])

    def _round(self, active: list[Motif]) -> list[Motif]:
        """A batch for those with the most time left for each program tried. Returns those of
        `active` that may have more to try."""
        ranked = sorted(active, key=lambda m: len(self.tasks[m].points) / self._remaining_ms(m))
        seconds = self._spare - self._kept_for_followers
        room = min(max(2 * _BATCH, 2 * self.measurer.width), seconds / self.pace)
        started = self.budget.spent
        entrants: dict[Motif, list[Entry]] = {}

        def go_on() -> bool:
            return self.budget.spent < started + seconds / 2

        with self.budget.phase("candidates"):
            size = max(_BATCH, int(room / len(ranked)))
            for head in ranked:
                if room >= 1 and (go_on() or not entrants):
                    task = self.tasks[head]
                    self._searched.add(head)
                    entrants[head] = task.propose(int(min(size, room)), go_on)
                    entrants[head] += task.pipelines(go_on) if task.awaits_pipelines else []
                    room -= len(entrants[head])
            self._race(entrants, started)
        return [head for head in active if head not in entrants or entrants[head]]

    def _follow(self) -> None:
        winners = {
            follower: pattern
            for head, family in self._families.items()
            if head in self.tasks and (pattern := self._pattern(head, 0)) is not None
            for follower in family[1:]
        }

        def task(motif: Motif) -> TuningTask:
            context = replace(
                self._context, strategy=lambda: None, patterns=[winners[motif]], hints=1
            )
            return context.task(motif.program)

        self._begin([motif for motif in self.motifs if motif in winners], task)

    def _race(self, entrants: dict[Motif, list[Entry]], started: float) -> None:
        races.side_by_side(self.measurer, [self.tasks[m].race(new) for m, new in entrants.items()])
        count = sum(map(len, entrants.values()))
        if count:
            self.pace = max(0.05, (self.budget.spent - started) / max(count, 2))
        self._bar.update(count)
        self._bar.set_postfix_str(f"about {1 / self._cost(self._leading()):.2f}x")

    def _leading(self) -> list[Rewrite]:
        return [Rewrite(motif, task.leaderboard.leader, []) for motif, task in self.tasks.items()]

    def _cost(self, rewrites: Sequence[Rewrite]) -> float:
        """The expected time of the whole program, relative to the unchanged one."""
        total_ms = max(self.program.median_ms, sum(motif.total_ms for motif in self.motifs))
        return 1 - sum(rewrite.saving_ms for rewrite in rewrites) / total_ms

    def _rewrites(self) -> list[Rewrite]:
        """For each motif that gains, a recipe that is right at any size; the most useful first."""
        fast = {motif: task.fast_branch() for motif, task in self.tasks.items()}
        symbolic_variants = [
            task.time_symbolic_variant(task.symbolic_variant(task.points[entry]))
            for motif, task in self.tasks.items()
            if (entry := fast[motif]) is not None
            and entry.cost < GAIN_RATIO
            and task.may_add_symbolic_variant
        ]
        races.side_by_side(self.measurer, symbolic_variants)
        found = []
        for motif, task in self.tasks.items():
            entry, steps = task.leaderboard.leader, task.leaderboard.leader.draft.steps
            if (constant := fast[motif]) is not None and constant.cost < GAIN_RATIO:
                general = general_branch(self.measurer, task, self.budget.left - self._reserve)
                entry, steps = task.options(constant, general)[0]
            found += [Rewrite(motif, entry, steps)] if steps and entry.cost < GAIN_RATIO else []
        return sorted(found, key=lambda rewrite: -rewrite.saving_ms)

    def _settle(self) -> None:
        """Confirm all rewrites together. If that fails, keep adding the halves that pass."""
        with self.budget.phase("general branches"):
            new = [r for r in self._rewrites() if r != self.confirmed.get(r.motif)]
        pending = [new]
        for attempt in range(_ATTEMPTS):
            if not pending:
                break
            # A little late is better than the loss of all that was found since the last result.
            needed = self._confirming * (1 if attempt else 0.75 * bool(self.confirmed))
            if needed and self.budget.left < needed:
                self.notes.append("the budget left no time to confirm further winners")
                break
            added = pending.pop(0)
            together = self.confirmed | {rewrite.motif: rewrite for rewrite in added}
            if added and self._is_progress(together) and not self._confirm(together):
                halves = added[: len(added) // 2], added[len(added) // 2 :]
                pending += halves if len(added) > 1 else ()

    def _is_progress(self, rewrites: dict[Motif, Rewrite]) -> bool:
        """Whether they should save a measurable part of the confirmed program's time."""
        old, new = (sum(r.saving_ms for r in each.values()) for each in (self.confirmed, rewrites))
        now_ms = self.program.median_ms / self.result.verdict.speedup
        return not self.confirmed or new - old > (1 - GAIN_RATIO) * now_ms

    def _confirm(self, rewrites: dict[Motif, Rewrite]) -> bool:
        started = self.budget.spent
        with self.budget.phase("confirm"):
            steps = self._division.recipe([(m.pieces, r.steps) for m, r in rewrites.items()])
            chosen = self.whole.replayed_and_confirmed(steps)
        reason = chosen.verdict.reason
        if reason is None:
            self._confirming = self.budget.spent - started
            standing = self.result.verdict
            # Later winners include the earlier ones, but the whole program's tree is a rival.
            is_rival = self.whole.has_own_result and not self.confirmed
            is_level = is_rival and chosen.verdict.speedup < standing.speedup
            if is_level or chosen.verdict.interval[1] < standing.interval[0]:
                reason = "an earlier result was faster"
        if reason is None:
            self.result, self.confirmed = chosen, rewrites
        else:
            self.notes.append(f"the winners of {len(rewrites)} motifs were not accepted: {reason}")
            if not self.result.steps:
                self.result = replace(self.result, verdict=Verdict(reason))
        return reason is None
