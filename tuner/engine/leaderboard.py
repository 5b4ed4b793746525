"""Race a task's programs against the best one so far."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tuner.apply.confirm import RecordedProgram
from tuner.apply.recipe import Step
from tuner.cutouts.identity import Identity
from tuner.digest import digest
from tuner.engine.context import TuneContext
from tuner.engine.races import Heat, Race
from tuner.errors import describe
from tuner.measure.batch import LONG_MS, SLOW_MS, Effort
from tuner.measure.kernel import Kernel, Usage
from tuner.measure.requests import BASELINE, Request, Subject
from tuner.outcome import Outcome
from tuner.search import significance
from tuner.stages.draft import Draft

#: The leader runs about this long in a race, so a slow one gets fewer rounds.
_HEAT_MS = 1000


@dataclass(eq=False)
class Entry:
    """A distinct program that was tried. `cost` is its time relative to the unchanged one."""

    key: str
    draft: Draft
    label: str
    outcome: Outcome | None = None
    cost: float = math.inf
    #: Seconds into the run at which it was timed.
    seconds: float | None = None


@dataclass(frozen=True)
class Candidate:
    """A row of the report."""

    key: str
    config: Any
    steps: list[Step]
    outcome: Outcome
    cost: float = math.inf
    seconds: float | None = None
    #: Registers and spills, where nvcc has told them.
    usage: Usage | None = None


class Leaderboard:
    """Timing against the leader keeps batches short, and shows a small gain over it directly.

    `heat` is the effort for new entries. By default it follows from the leader's time.
    """

    def __init__(
        self,
        context: TuneContext,
        program: RecordedProgram,
        unchanged: Draft,
        heat: Effort | None = None,
    ) -> None:
        self.program, self._context, self._heat = program, context, heat
        self._identities: dict[Draft, Identity] = {unchanged.history[0]: program.identity}
        self._by_draft = weakref.WeakKeyDictionary[Draft, Entry]()
        #: The leader with its data, and all that has been built beside any leader.
        self._subject: tuple[Entry, Subject] | None = None
        self._kernels: dict[str, Kernel | Outcome] = {}
        self.entries: dict[str, Entry] = {}
        self.unchanged = self.leader = self.entry(unchanged, BASELINE)
        self.leader.cost = 1.0

    def candidate(self, entry: Entry, config: Any, steps: list[Step]) -> Candidate:
        """For the unchanged program, or one that has an outcome."""
        kernel = self._kernels.get(entry.key)
        if entry is self.unchanged:
            kernel = self.program.subject.kernels.get(BASELINE)
        is_baseline = entry is self.unchanged and entry.cost < math.inf
        outcome = self.program.outcome if is_baseline else entry.outcome
        assert outcome is not None
        usage = kernel.usage if isinstance(kernel, Kernel) else None
        return Candidate(entry.label, config, steps, outcome, entry.cost, entry.seconds, usage)

    def entry(self, draft: Draft, label: str) -> Entry:
        """The one entry for this graph."""
        if draft not in self._by_draft:
            root, failure = draft.history[0], None
            if root not in self._identities:
                self._identities[root] = Identity(root.sdfg)
            try:
                key = digest(
                    self._identities[root].fingerprint, self._identities[root].variant(draft.sdfg)
                )
            except Exception as error:
                key, failure = digest(label), Outcome("illegal", describe(error))
            self._by_draft[draft] = self.entries.setdefault(key, Entry(key, draft, label, failure))
        return self._by_draft[draft]

    def take_failures(self, earlier: "Leaderboard") -> None:
        """Of the same program. They count as tried here, and so reach the report."""
        failed = (e for e in earlier.entries.values() if e.outcome and not e.outcome.ok)
        self.entries |= {entry.key: entry for entry in failed}

    def follow_stand_ins(self) -> None:
        """Note the times of those that took a retired program's place. The last one leads."""
        for subject, milliseconds, _ in self.program.stand_ins:
            entry = next(e for e in self.entries.values() if e.draft.sdfg is subject.sdfg)
            if entry.outcome is None:
                self.leader = self.unchanged
                self._note(entry, Outcome("ok", None, (milliseconds,), (self.program.median_ms,)))
                self.leader = entry

    def disqualify(self, entry: Entry, reason: str) -> None:
        """For one that is right on the recorded data alone."""
        entry.cost, entry.outcome = math.inf, Outcome("wrong", reason)
        if entry is self.leader:
            self.leader = min(self.entries.values(), key=lambda each: each.cost)

    def race(self, entries: Sequence[Entry], seconds: float = 0) -> Race[None]:
        """Measure the new ones, and let the best lead if it wins a second time.

        A run may take at least `seconds`, however far behind that is.
        """
        new = [e for e in dict.fromkeys(entries) if e.outcome is None and e is not self.unchanged]
        yield from self._race(new, seconds)

    def _race(self, entries: Sequence[Entry], seconds: float = 0) -> Race[None]:
        leader_ms = self._leader_ms
        rounds = max(1, min(12, int(_HEAT_MS / leader_ms)))
        heat = self._heat or Effort(rounds, max(1.0, seconds, 4 * leader_ms / 1e3))
        for entry, outcome in (yield from self.compare(entries, heat, "race")).items():
            self._note(entry, outcome)
        bar = significance.GAIN_RATIO * self.leader.cost
        ranked = sorted((e for e in entries if e.cost < bar), key=lambda e: e.cost)
        is_slow = leader_ms > SLOW_MS
        certain = (significance.BEYOND_DOUBT if is_slow else 0.5) * self.leader.cost
        if ranked and ranked[0].cost < certain:
            self.leader = ranked[0]
            if self._leader_ms <= SLOW_MS:
                # The others have had few rounds beside a slow leader, so the close ones race again.
                yield from self._race([e for e in ranked[1:] if e.cost < 3 * self.leader.cost])
            return
        finalists = ranked[: 1 if is_slow else 2]
        rounds = 2 if is_slow else max(5, min(15, int(300 / leader_ms)))
        final = Effort(rounds, heat.timeout, keep=1, settled=leader_ms < LONG_MS)
        again = yield from self.compare(finalists, final, "final")
        for entry, outcome in again.items():
            self._note(entry, outcome)
        winners = [e for e, o in again.items() if o.ok and significance.is_likely_gain(o.ratios)]
        self.leader = min(winners, key=lambda e: e.cost, default=self.leader)

    @property
    def _leader_ms(self) -> float:
        return self.program.median_ms * self.leader.cost

    @property
    def time_limit(self) -> float:
        """Seconds for one run of a program that may be as slow as the unchanged one."""
        return max(1.0, 3 * self.program.running_ms / 1e3)

    def rate(self, entry: Entry, stage: str) -> Race[None]:
        """Measure one that is not to lead."""
        rounds = max(1, min(6, int(_HEAT_MS / self._leader_ms)))
        effort = Effort(rounds, self.time_limit, keep=None, settled=self._leader_ms < LONG_MS)
        self._note(entry, (yield from self.compare([entry], effort, stage))[entry])

    def _note(self, entry: Entry, outcome: Outcome) -> None:
        """A later timing corrects the cost, and the first one's samples stay for the report."""
        memory = self._context.memory
        if outcome.ok and (reason := memory.objection(self.program, entry.key, entry.draft.sdfg)):
            outcome = Outcome("illegal", reason)
        entry.cost = outcome.ratio * self.leader.cost
        if entry.outcome is None or not outcome.ok:
            entry.outcome, entry.seconds = outcome, self._context.budget.spent

    def compare(
        self, entries: Sequence[Entry], effort: Effort, stage: str
    ) -> Race[dict[Entry, Outcome]]:
        """Outcomes relative to the leader."""
        subject = self._leading_subject()
        request = Request(subject, {entry.key: entry.draft.sdfg for entry in entries})
        found = yield Heat(request, effort, stage)
        self._kernels |= subject.kernels
        return {entry: found[entry.key] for entry in entries}

    def _leading_subject(self) -> Subject:
        program, leader = self.program, self.leader
        if self._subject is None or self._subject[0] is not leader:
            if leader is self.unchanged:
                self._subject = leader, program.subject
            else:
                subject = program.variant(leader.draft.sdfg, leader.key)
                built = self._kernels | {BASELINE: self._kernels.get(leader.key)}
                subject.kernels = {key: kernel for key, kernel in built.items() if kernel}
                self._subject = leader, subject
        return self._subject[1]
