"""Describe a run in the report's format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from tuner.apply.comparison import Verdict
from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.regions import Region
from tuner.cutouts.roles import call_fingerprint
from tuner.cutouts.structure import Structure
from tuner.engine.context import TuneContext
from tuner.engine.explain import changes
from tuner.engine.leaderboard import Candidate
from tuner.engine.tasks.task_set import Selection, TaskSet
from tuner.engine.workload import Place
from tuner.remarks import summarised
from tuner.reporting import estimates, headline, sources
from tuner.reporting.report import FORMAT_VERSION
from tuner.search.budget import Budget

_DISTURBED = (
    "other work on this machine disturbed the timings, so they were not stored; "
    "tune again when it is quiet"
)


def build_report(
    context: TuneContext,
    program: RecordedProgram,
    result: Selection,
    task_sets: Sequence[TaskSet[Any]],
    shown: Sequence[TaskSet[Any]],
    why_untried: str | None,
    *,
    applied: bool,
) -> dict[str, Any]:
    """Each of the `shown` sets is a round, which divided what the round before left."""
    measurer, verdict = context.measurer, result.verdict
    kept = {winner.task: winner.entry for winner in result.winners}
    cutouts, skipped, labels = [], [], {}
    for number, task_set in enumerate(shown, 1):
        suffix = f" (round {number})" if number > 1 else ""
        skipped += [skip(place, reason, suffix) for place, reason in task_set.skipped.items()]
        for task in task_set.tasks if task_set.program.is_timed else ():
            winner, share = task.winning_entry(kept.get(task)), task.workload.total_ms
            fields = cutout(task.workload.places, task.candidates(), suffix)
            fields |= {"share": share / task_set.total_ms, "winner": winner and winner.label}
            cutouts.append(fields)
            labels[task] = fields["label"]
    data = outline(context.budget, cutouts, skipped, measurer.environment, measurer.builder.built)
    data["program"] = {
        "name": program.sdfg.name,
        "fingerprint": program.identity.fingerprint,
        "call_fingerprint": call_fingerprint(program.sdfg),
        "structure": Structure(program.sdfg).to_json(),
        "symbols": symbols_of(program),
        "median_ms": program.median_ms if program.is_timed else None,
    }
    reason = f"nothing was tried: {why_untried}" if why_untried else verdict.reason
    gain = gains(program, verdict)
    outcome = f"{headline.gain(gain)}, {'applied' if applied else 'not applied'}"
    data["summary"] |= gain | {
        "result": f"no gain: {reason}" if reason else outcome,
        "notes": [*dict.fromkeys(context.notes), *[_DISTURBED] * measurer.was_disturbed],
        "tried": why_untried is None,
    }
    tasks = [task for task_set in task_sets for task in task_set.tasks]
    steps = [step.to_json() for step in result.steps]
    crashes = dict.fromkeys(crash for task in tasks for crash in task.crashes())
    remarks = summarised(remark for task in tasks for remark in task.remarks(kept.get(task)))
    data |= {
        "confirmed": steps,
        "applied": steps if applied else [],
        "changes": changes.of_result(context, program.sdfg, result, labels),
        "loops": changes.loops(result, labels),
        "sources": sources.recorded({file for file, _ in Region(program.sdfg).source_lines()}),
        "crashes": list(map(asdict, crashes)),
        "remarks": list(map(asdict, remarks)),
    }
    data["summary"]["seconds"] = round(context.budget.spent, 3)
    return data | {"profile": estimates.profile(data)}


def outline(
    budget: Budget,
    cutouts: list[dict[str, Any]],
    skipped: list[dict[str, Any]],
    environment: Mapping[str, Any],
    built: int,
) -> dict[str, Any]:
    """The report of a run without a gain, but for its `program` and its `result`."""
    return {
        "format_version": FORMAT_VERSION,
        "program": {},
        "environment": environment,
        "summary": {
            "candidates": sum(len(each["candidates"]) for each in cutouts),
            "built": built,
            "seconds": round(budget.spent, 3),
            "phases": {name: round(seconds, 3) for name, seconds in budget.phases.items()},
            "speedup": 1.0,
            "speedup_interval": [1.0, 1.0],
            "notes": [],
        },
        "cutouts": cutouts,
        "skipped": skipped,
        "confirmed": [],
        "applied": [],
    }


def gains(program: RecordedProgram, verdict: Verdict) -> dict[str, Any]:
    lead = verdict.over_dace if verdict.reason is None else None
    return {
        "speedup": verdict.speedup,
        "speedup_interval": list(verdict.interval),
        "speedup_is_bound": program.was_stopped,
        "over_dace": lead and asdict(lead),
    }


def symbols_of(program: RecordedProgram) -> dict[str, int | str]:
    scalars = program.dataset.scalars
    return symbols({n: scalars[n] for n in sorted(scalars.keys() - program.sdfg.arrays.keys())})


def symbols(values: Mapping[str, np.generic]) -> dict[str, int | str]:
    """Numbers that are not whole go as text, since JSON has no NaN and no complex numbers."""
    return {name: int(v) if isinstance(v, np.integer) else str(v) for name, v in values.items()}


def cutout(
    places: Sequence[Place], candidates: Iterable[Candidate], suffix: str = ""
) -> dict[str, Any]:
    """Without a share and a winner, as for regions that were not run."""
    occurrences = [_place(place, suffix) | {"execution_count": place.count} for place in places]
    counts = [place.count for place in places if place.count is not None]
    return occurrences[0] | {
        "execution_count": sum(counts) if counts else None,
        "share": None,
        "occurrences": occurrences,
        "winner": None,
        "candidates": list(map(_candidate, candidates)),
    }


def skip(place: Place, reason: str, suffix: str = "") -> dict[str, Any]:
    return _place(place, suffix) | {"reason": reason}


def _place(place: Place, suffix: str) -> dict[str, Any]:
    source = place.source and {"file": place.source[0], "line": place.source[1]}
    return {"label": place.label + suffix, "source": source}


def _candidate(candidate: Candidate) -> dict[str, Any]:
    outcome = candidate.outcome
    return {
        "key": candidate.key,
        "status": outcome.status,
        "median_ms": outcome.median_ms if outcome.ok else None,
        "ratio": candidate.cost if outcome.ok else None,
        "batch": outcome.batch,
        "config": candidate.config,
        "recipe": [step.to_json() for step in candidate.steps],
        "samples_ms": list(outcome.samples_ms),
        "reason": outcome.reason,
        "seconds": candidate.seconds and round(candidate.seconds, 3),
    } | (asdict(candidate.usage) if candidate.usage else {})
