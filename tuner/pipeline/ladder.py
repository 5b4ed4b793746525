"""Race whole programs against the best one so far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.apply.confirm import Program
from tuner.cutouts.identity import Identity
from tuner.digest import digest
from tuner.errors import describe
from tuner.measure.batch import Effort
from tuner.measure.lab import Lab, Request, Subject
from tuner.outcome import Outcome
from tuner.pipeline.draft import Draft
from tuner.search import significance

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


class Ladder:
    """Timing against the leader keeps batches short, and shows a small gain over it directly."""

    def __init__(self, lab: Lab, program: Program, unchanged: Draft) -> None:
        self._lab, self._program = lab, program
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

    def race(self, entries: Sequence[Entry]) -> None:
        """Measure the new ones, and let the best lead if it wins a second time."""
        new = [e for e in dict.fromkeys(entries) if e.outcome is None and e is not self.unchanged]
        self._race(new)

    def _race(self, entries: Sequence[Entry]) -> None:
        leader_ms = self._program.median_ms * self.leader.cost
        limit = max(1.0, 4 * leader_ms / 1e3)
        heat = Effort(max(1, min(12, int(_HEAT_MS / leader_ms))), limit)
        for entry, outcome in self.compare(entries, heat, "race").items():
            entry.outcome, entry.cost = outcome, outcome.ratio * self.leader.cost
        bar = significance.GAIN_RATIO * self.leader.cost
        ranked = sorted((e for e in entries if e.cost < bar), key=lambda e: e.cost)
        if ranked and ranked[0].cost < self.leader.cost / 2:
            # The others have had few rounds beside a slow leader, so the close ones race again.
            self.leader = ranked[0]
            self._race([e for e in ranked[1:] if e.cost < 3 * self.leader.cost])
            return
        finalists = ranked[:2]
        rounds = max(5, min(15, int(300 / leader_ms)))
        final = Effort(rounds, limit, keep=1, settled=leader_ms < 100)
        again = self.compare(finalists, final, "final")
        for entry, outcome in again.items():
            entry.cost = outcome.ratio * self.leader.cost
            entry.outcome = entry.outcome if outcome.ok else outcome
        winners = [e for e, o in again.items() if o.ok and significance.is_likely_gain(o.ratios)]
        self.leader = min(winners, key=lambda e: e.cost, default=self.leader)

    def compare(self, entries: Sequence[Entry], effort: Effort, stage: str) -> dict[Entry, Outcome]:
        """Outcomes relative to the leader."""
        program, leader = self._program, self.leader
        if leader not in self._subjects:
            key = digest(program.identity.call(program.dataset), leader.key)
            self._subjects[leader] = Subject(leader.draft.sdfg, program.dataset, key, whole=True)
        limit = effort.timeout or max(1.0, 3 * program.median_ms / 1e3)
        request = Request(self._subjects[leader], {e.key: e.draft.sdfg for e in entries})
        found: dict[str, Outcome] = {}
        for _, outcomes in self._lab.measure([request], replace(effort, timeout=limit), stage):
            found |= outcomes
        return {entry: found[entry.key] for entry in entries}
