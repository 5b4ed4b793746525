"""Say what each stage of the result bought, and what still looks slow."""

import itertools
from typing import Any

from tuner.measure.batch import Effort
from tuner.pipeline.campaign import Campaign
from tuner.pipeline.profile import symptoms

#: Maps below this share of the time are not worth a remark.
_NOTEWORTHY = 0.05


def gains(campaign: Campaign) -> list[dict[str, Any]]:
    """Each stage with its gain over the stages before it; unknown if time is short."""
    ladder, history = campaign.ladder, campaign.confirmed.draft.history
    if history[0] is not campaign.space.general:
        history = [campaign.space.general, *history]
    entries = [
        ladder.entry(draft, f"up to: {draft.stage or 'constant sizes'}") for draft in history
    ]
    times: dict[Any, float] = {}
    rounds = 1 if campaign.program.is_slow else 3
    # A stage runs once more than it has rounds, and takes about half the unchanged program's time.
    runs = (rounds + 1) / 2 * campaign.program.median_ms / 1e3
    seconds = len(entries) * (0.5 * campaign.pace + runs)
    if len(entries) > 1 and campaign.budget.left > seconds + campaign.overhead:
        with campaign.budget.phase("explain"):
            outcomes = ladder.compare(entries, Effort(rounds, keep=None), "explain")
        times = {entry: outcome.ratio for entry, outcome in outcomes.items() if outcome.ok}
    return [
        {
            "what": draft.stage or "constant sizes, behind a run-time test",
            "transforms": sorted({step.transform for step in draft.own_steps}) or ["specialize"],
            "gain": times[before] / times[after] if before in times and after in times else None,
        }
        for draft, (before, after) in zip(history[1:], itertools.pairwise(entries), strict=True)
    ]


def still_slow(campaign: Campaign) -> list[dict[str, Any]]:
    run = campaign.confirmed.cost * campaign.program.median_ms / 1e3
    if campaign.budget.left < campaign.pace + campaign.overhead + run:
        return []
    spots = sorted(campaign.spots(campaign.confirmed), key=lambda spot: -spot.share)
    return [
        {
            "what": symptom,
            "share": spot.share,
            "source": [{"file": file, "line": line} for file, line in spot.region.source_lines()],
        }
        for spot in spots
        if spot.share >= _NOTEWORTHY
        for symptom in symptoms(spot)
    ]
