"""Race whole programs against the best one so far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.identity import Identity
from tuner.digest import digest
from tuner.engine.races import Heat, Race
from tuner.errors import describe
from tuner.measure.batch import Effort
from tuner.measure.measurer import Request, Subject
from tuner.outcome import Outcome
from tuner.search import significance
from tuner.search.budget import Budget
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


class Leaderboard:
    """Timing against the leader keeps batches short, and shows a small gain over it directly."""

    def __init__(self, program: RecordedProgram, unchanged: Draft, clock: Budget) -> None:
        self.program, self._clock = program, clock
        self._identities: dict[Draft, Identity] = {}
        self._by_draft: dict[Draft, Entry] = {}
        self._subjects: dict[Entry, Subject] = {}
        self.entries: dict[str, Entry] = {}
        self.unchanged = self.leader = self.entry(unchanged, "baseline")
        self.leader.cost = 1.0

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

    def follow_stand_in(self) -> None:
        """Let the pipeline lead that has taken the place of a retired program."""
        program, times = self.program, (self.program.running_ms,)
        entry = next(e for e in self.entries.values() if e.draft.sdfg is program.running.sdfg)
        self._note(entry, Outcome("ok", None, times, (program.median_ms,)))
        self.leader = entry

    def disqualify(self, entry: Entry, reason: str) -> None:
        """For one that is right on the recorded data alone."""
        entry.cost, entry.outcome = math.inf, Outcome("wrong", reason)
        if entry is self.leader:
            self.leader = min(self.entries.values(), key=lambda each: each.cost)

    def race(self, entries: Sequence[Entry]) -> Race[None]:
        """Measure the new ones, and let the best lead if it wins a second time."""
        new = [e for e in dict.fromkeys(entries) if e.outcome is None and e is not self.unchanged]
        yield from self._race(new)

    def _race(self, entries: Sequence[Entry]) -> Race[None]:
        leader_ms = self.program.median_ms * self.leader.cost
        limit = max(1.0, 4 * leader_ms / 1e3)
        heat = Effort(max(1, min(12, int(_HEAT_MS / leader_ms))), limit)
        for entry, outcome in (yield from self.compare(entries, heat, "race")).items():
            self._note(entry, outcome)
        bar = significance.GAIN_RATIO * self.leader.cost
        ranked = sorted((e for e in entries if e.cost < bar), key=lambda e: e.cost)
        if ranked and ranked[0].cost < self.leader.cost / 2:
            # The others have had few rounds beside a slow leader, so the close ones race again.
            self.leader = ranked[0]
            yield from self._race([e for e in ranked[1:] if e.cost < 3 * self.leader.cost])
            return
        finalists = ranked[:2]
        rounds = max(5, min(15, int(300 / leader_ms)))
        final = Effort(rounds, limit, keep=1, settled=leader_ms < 100)
        again = yield from self.compare(finalists, final, "final")
        for entry, outcome in again.items():
            entry.cost = outcome.ratio * self.leader.cost
            entry.outcome = entry.outcome if outcome.ok else outcome
        winners = [e for e, o in again.items() if o.ok and significance.is_likely_gain(o.ratios)]
        self.leader = min(winners, key=lambda e: e.cost, default=self.leader)

    def rate(self, entry: Entry, effort: Effort, stage: str) -> Race[None]:
        """Measure one that is not to lead."""
        self._note(entry, (yield from self.compare([entry], effort, stage))[entry])

    def _note(self, entry: Entry, outcome: Outcome) -> None:
        entry.outcome, entry.cost = outcome, outcome.ratio * self.leader.cost
        entry.seconds = self._clock.spent

    def compare(
        self, entries: Sequence[Entry], effort: Effort, stage: str
    ) -> Race[dict[Entry, Outcome]]:
        """Outcomes relative to the leader."""
        program, leader = self.program, self.leader
        if leader not in self._subjects:
            self._subjects[leader] = program.variant(leader.draft.sdfg, leader.key)
        request = Request(self._subjects[leader], {e.key: e.draft.sdfg for e in entries})
        limit = effort.timeout or max(1.0, 3 * program.running_ms / 1e3)
        found = yield Heat(request, replace(effort, timeout=limit), stage)
        return {entry: found[entry.key] for entry in entries}
