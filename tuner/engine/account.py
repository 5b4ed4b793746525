"""What the report says of a campaign: the candidates, each stage's gain, what is still slow."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from tuner.cutouts.regions import Region
from tuner.engine import changes, findings, races
from tuner.engine.campaign import Campaign
from tuner.engine.leaderboard import Entry
from tuner.engine.profile import Spot, symptoms
from tuner.engine.task import TuningTask
from tuner.errors import Crash
from tuner.measure.batch import Effort
from tuner.outcome import Outcome
from tuner.remarks import Remark

#: Maps below this share of the time are not worth a mention.
NOTEWORTHY = 0.05
CONSTANT_SIZES = "constant sizes, behind a run-time test"


class Account:
    def __init__(self, campaign: Campaign) -> None:
        self.campaign = campaign

    def cutouts(self) -> list[dict[str, Any]]:
        """The whole program is the one cutout."""
        campaign = self.campaign
        if not campaign.program.is_timed:
            return []
        source = findings.source(Region(campaign.program.sdfg))
        place = {"label": campaign.program.sdfg.name, "source": source, "execution_count": 1}
        winner = campaign.confirmed.label if campaign.result.steps else None
        rest = {"share": 1, "occurrences": [place], "winner": winner}
        return [place | rest | {"candidates": candidates(campaign.task)}]

    def skipped(self) -> list[dict[str, Any]]:
        return []

    def baselines(self) -> dict[str, Any]:
        entries = self.campaign.task.baselines
        timed = {n: e for n, e in entries.items() if e.outcome is not None or e.cost < math.inf}
        return {"baselines": {name: 1 / entry.cost or None for name, entry in timed.items()}}

    def crashes(self) -> list[Crash]:
        return crashes(self.campaign.task)

    def remarks(self) -> list[Remark]:
        return [*self.campaign.confirmed.draft.remarks, *remarks(self.campaign.task)]

    def changes(self) -> list[dict[str, Any]]:
        before, result = self.campaign.program.sdfg, self.campaign.result
        budget = changes.allowance(self.campaign.budget)
        return changes.entries(before.name, before, result.steps, after=result.sdfg, budget=budget)

    def insights(self) -> Iterator[tuple[str, Any]]:
        """The fields that need further measurements, as far as the budget allows."""
        campaign = self.campaign
        yield "gains", self._gains()
        after = self._spots(campaign.confirmed)
        yield "still_slow", still_slow((spot, spot.share) for spot in after)
        before = [] if campaign.program.is_retired else self._spots(campaign.leaderboard.unchanged)
        yield "profile", {"before": _profile(before), "after": _profile(after)}

    def _gains(self) -> list[dict[str, Any]]:
        """Each stage with its gain over the stages before it; unknown if time is short."""
        campaign = self.campaign
        leaderboard, history = campaign.leaderboard, campaign.confirmed.draft.history
        if history[0] is not campaign.task.space.general:
            history = [campaign.task.space.general, *history]
        entries = [
            leaderboard.entry(draft, f"up to: {draft.stage or 'constant sizes'}")
            for draft in history
        ]
        times: dict[Any, float] = {}
        timed = entries
        if campaign.program.is_retired:
            # Until DaCe's pipeline has run, a stage is about as slow as the untouched program.
            timed = [
                e for e in entries if any(s.transform == "dace_pipeline" for s in e.draft.steps)
            ]
            times[leaderboard.unchanged] = 1 / leaderboard.leader.cost
        rounds = 1 if campaign.program.is_slow else 3
        # A stage runs once more than it has rounds, in about half the unchanged program's time.
        runs = (rounds + 1) / 2 * campaign.program.running_ms / 1e3
        seconds = len(entries) * (0.5 * campaign.pace + runs)
        if len(entries) > 1 and campaign.budget.left > seconds + campaign.overhead:
            with campaign.budget.phase("explain"):
                race = leaderboard.compare(timed, Effort(rounds, keep=None), "explain")
                outcomes = races.alone(campaign.measurer, race)
            times |= {entry: outcome.ratio for entry, outcome in outcomes.items() if outcome.ok}
        return [
            {
                "what": draft.stage or CONSTANT_SIZES,
                "transforms": sorted({s.transform for s in draft.own_steps}) or ["specialize"],
                "gain": times[old] / times[new] if old in times and new in times else None,
            }
            for draft, (old, new) in zip(history[1:], itertools.pairwise(entries), strict=True)
        ]

    def _spots(self, entry: Entry) -> list[Spot]:
        campaign = self.campaign
        seconds = campaign.pace + campaign.overhead + entry.cost * campaign.program.median_ms / 1e3
        return campaign.spots(entry) if campaign.budget.left >= seconds else []


def crashes(task: TuningTask) -> list[Crash]:
    return [crash for entry in task.leaderboard.entries.values() for crash in entry.draft.crashes]


def remarks(task: TuningTask) -> list[Remark]:
    """As if none of its candidates were the result."""
    made = dict.fromkeys(d for e in task.leaderboard.entries.values() for d in e.draft.history)
    return [remark.as_lost for draft in made for remark in draft.own_remarks]


def candidates(task: TuningTask) -> list[dict[str, Any]]:
    """With ratios to the unchanged program."""
    found, median_ms = [], task.program.median_ms
    for entry in task.leaderboard.entries.values():
        outcome = entry.outcome
        if entry is task.leaderboard.unchanged:
            outcome = Outcome("ok", None, (median_ms,), (median_ms,))
        if outcome is not None:
            config = {"sizes": task.sizes if task.is_constant(entry) else None}
            steps = entry.draft.steps
            fields = findings.candidate(entry.label, config, steps, outcome, seconds=entry.seconds)
            found.append(fields | {"ratio": entry.cost if outcome.ok else None})
    return found


def still_slow(spots: Iterable[tuple[Spot, float]]) -> list[dict[str, Any]]:
    """Each spot comes with its share of the whole program's time. Equal findings add up."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for spot, share in spots:
        if share < NOTEWORTHY:
            continue
        source = lines(spot.region)
        for symptom in symptoms(spot):
            finding = {"what": symptom, "share": 0, "source": source}
            found.setdefault((symptom, str(source)), finding)["share"] += share
    return sorted(found.values(), key=lambda finding: -finding["share"])


def lines(region: Region) -> list[dict[str, Any]]:
    return [{"file": file, "line": line} for file, line in region.source_lines()]


def _profile(spots: list[Spot]) -> list[dict[str, Any]]:
    return [
        {"label": entry.label, "source": lines(spot.region), "ms": spot.milliseconds}
        for spot in spots
        if (entry := spot.region.map_entry) is not None
    ]
