"""What the report says of a large program: one cutout for each motif."""

from collections.abc import Iterator, Mapping
from typing import Any

from tuner.cutouts.pieces import Piece
from tuner.cutouts.regions import Region
from tuner.digest import digest
from tuner.engine import changes, findings
from tuner.engine.account import (
    CONSTANT_SIZES,
    NOTEWORTHY,
    Account,
    candidates,
    crashes,
    lines,
    remarks,
    still_slow,
)
from tuner.engine.motif_campaign import MotifCampaign, Rewrite
from tuner.engine.motifs import Motif
from tuner.engine.profile import Spot, profile
from tuner.errors import Crash
from tuner.outcome import Outcome
from tuner.remarks import Remark
from tuner.search.budget import Budget

#: For the code differences of all motifs.
_LISTING_SECONDS = 5.0


class MotifAccount:
    def __init__(self, campaign: MotifCampaign, skipped: Mapping[Piece, str]) -> None:
        self.campaign, self._skipped = campaign, skipped

    def cutouts(self) -> list[dict[str, Any]]:
        campaign = self.campaign
        total_ms = max(campaign.program.median_ms, sum(m.total_ms for m in campaign.motifs))
        found = []
        for motif in campaign.motifs:
            places = [_place(p) | {"execution_count": count} for p, count in motif.counts.items()]
            rewrite, task = campaign.confirmed.get(motif), campaign.tasks.get(motif)
            times = (motif.program.median_ms,)
            untried = findings.candidate("baseline", None, [], Outcome("ok", None, times, times))
            rest = {
                "execution_count": sum(motif.counts.values()),
                "share": motif.total_ms / total_ms,
                "occurrences": places,
                "winner": rewrite and rewrite.entry.label,
                "candidates": candidates(task) if task else [untried],
            }
            found.append(places[0] | rest)
        return found

    def skipped(self) -> list[dict[str, Any]]:
        return [_place(piece) | {"reason": reason} for piece, reason in self._skipped.items()]

    def baselines(self) -> dict[str, Any]:
        return Account(self.campaign.whole).baselines()

    def crashes(self) -> list[Crash]:
        tasks = [self.campaign.whole.task, *self.campaign.tasks.values()]
        return [crash for task in tasks for crash in crashes(task)]

    def remarks(self) -> list[Remark]:
        whole, tasks = self.campaign.whole, self.campaign.tasks.values()
        kept = [rewrite.entry for rewrite in self.campaign.confirmed.values()] or [whole.confirmed]
        others = (remark for task in (whole.task, *tasks) for remark in remarks(task))
        return [*(remark for entry in kept for remark in entry.draft.remarks), *others]

    def changes(self) -> list[dict[str, Any]]:
        if not self.campaign.confirmed:
            return Account(self.campaign.whole).changes()
        budget = Budget(max(1, min(_LISTING_SECONDS, self.campaign.budget.left)))
        return [
            entry
            for motif, rewrite in self.campaign.confirmed.items()
            for entry in changes.entries(
                motif.pieces[0].label, motif.program.sdfg, rewrite.steps, budget=budget
            )
        ]

    def insights(self) -> Iterator[tuple[str, Any]]:
        campaign = self.campaign
        yield "gains", [self._gain(rewrite) for rewrite in campaign.confirmed.values()]
        before = {motif: motif.total_ms for motif in campaign.motifs}
        after = before | {m: before[m] - r.saving_ms for m, r in campaign.confirmed.items()}
        yield "profile", {"before": _profile(before), "after": _profile(after)}
        shares = {motif: ms / sum(after.values()) for motif, ms in after.items()}
        spots = [
            (spot, spot.share * share)
            for motif, share in shares.items()
            if share >= NOTEWORTHY and campaign.budget.left > 3 * campaign.pace
            for spot in self._spots(motif)
        ]
        yield "still_slow", still_slow(spots)

    def _gain(self, rewrite: Rewrite) -> dict[str, Any]:
        """Of the motif alone."""
        draft = rewrite.entry.draft
        is_constant = self.campaign.tasks[rewrite.motif].is_constant(rewrite.entry)
        stages = [CONSTANT_SIZES] * is_constant + [each.stage for each in draft.history[1:]]
        transforms = {step.transform for step in [*draft.steps, *rewrite.steps]}
        return {
            "what": f"in {rewrite.motif.pieces[0].label}, {'; '.join(stages)}",
            "transforms": sorted(transforms),
            "gain": 1 / rewrite.entry.cost,
        }

    def _spots(self, motif: Motif) -> list[Spot]:
        campaign, program = self.campaign, motif.program
        entry = campaign.confirmed[motif].entry if motif in campaign.confirmed else None
        key = digest(entry and entry.key, program.identity.call(program.dataset))
        with campaign.budget.phase("profile"):
            sdfg = entry.draft.sdfg if entry else program.sdfg
            return profile(campaign.measurer, sdfg, program.dataset, key)


def _place(piece: Piece) -> dict[str, Any]:
    source = next(({"file": file, "line": line} for file, line in piece.lines), None)
    return {"label": piece.label, "source": source}


def _profile(times: Mapping[Motif, float]) -> list[dict[str, Any]]:
    return [
        {"label": motif.pieces[0].label, "source": lines(Region(motif.program.sdfg)), "ms": ms}
        for motif, ms in times.items()
    ]
