"""Describe a run in the report's format."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from tuner.apply.confirm import RecordedProgram
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.cutouts.roles import call_fingerprint
from tuner.engine import carried
from tuner.engine.changes import allowance, entries, is_large
from tuner.engine.exploration import CutoutGroup, Exploration
from tuner.engine.inputs import Origin
from tuner.engine.selection import Selection
from tuner.errors import Crash
from tuner.measure.kernel import Kernel
from tuner.measure.measurer import BASELINE, Measurer
from tuner.outcome import Outcome
from tuner.remarks import REFUSED, Remark, first_line, summarised
from tuner.reporting import estimates, headline
from tuner.reporting.recipes import outline
from tuner.reporting.report import FORMAT_VERSION
from tuner.search.budget import Budget

_DISTURBED = (
    "other work on this machine disturbed the timings, so they were not stored; "
    "tune again when it is quiet"
)


def findings(
    measurer: Measurer,
    rounds: Sequence[Exploration],
    selection: Selection,
    transform: str,
    budget: Budget,
    origin: Origin,
    *,
    applied: bool,
) -> dict[str, Any]:
    """Each round explored the program that the one before left."""
    cutouts, skipped = [], []
    for index, exploration in enumerate(rounds):
        suffix = f" (round {index + 1})" if index else ""
        own_ms = exploration.program.median_ms if exploration.program.is_timed else 0
        total_ms = max(own_ms, sum(m.total_ms for m in exploration.motifs))
        cutouts += [_motif(m, transform, total_ms, suffix) for m in exploration.motifs]
        skipped += [skip(cutout, reason, suffix) for cutout, reason in exploration.skipped.items()]
    notes = list(selection.notes)
    if any(exploration.ran_out for exploration in rounds):
        notes.append(f"the budget of {budget.seconds:g} s ran out before all was tried")
    selection, program = replace(selection, notes=notes), rounds[0].program
    changes = _changes(rounds, cutouts, selection, transform, allowance(budget))
    data = document(
        measurer,
        program,
        selection,
        budget,
        origin,
        cutouts,
        skipped,
        applied=applied,
        changes=changes,
    )
    faults = (Crash.of(transform, *each) for done in rounds for each in done.exceptions)
    data["crashes"] = crashes(faults)
    data["remarks"] = remarks(_remarks(data, transform))
    return data | {"profile": estimates.profile(data), "patterns": carried.patterns(rounds)}


def _remarks(data: dict[str, Any], transform: str) -> Iterator[Remark]:
    kept = estimates.confirmed_winners(data["cutouts"], data["confirmed"])
    for cutout in data["cutouts"]:
        tried = cutout["candidates"][1:]
        for place in cutout["occurrences"] if tried else ():
            at = place["source"]
            remark = Remark(first_line([(at["file"], at["line"])] if at else []), transform)
            if all(each["status"] == "illegal" for each in tried):
                yield replace(remark, outcome=REFUSED, reason=tried[0]["reason"] or "")
            else:
                yield remark if cutout["label"] in kept else remark.as_lost


def _changes(
    rounds: Sequence[Exploration],
    cutouts: list[dict[str, Any]],
    selection: Selection,
    transform: str,
    budget: Budget,
) -> list[dict[str, Any]]:
    """Of the whole program; if that is large, of each confirmed winner's cutout."""
    sdfg, transforms = rounds[0].program.sdfg, {transform: rounds[0].proposer.rewrite}
    show = functools.partial(entries, transforms=transforms, budget=budget)
    if not is_large(sdfg):
        return show(sdfg.name, sdfg, selection.steps, after=selection.sdfg)
    kept = estimates.confirmed_winners(cutouts, [step.to_json() for step in selection.steps])
    motifs = (motif for exploration in rounds for motif in exploration.motifs)
    found = []
    for motif, cutout in zip(motifs, cutouts, strict=True):
        label = cutout["label"]
        if label in kept and budget.left < 0:
            found += outline(label, kept[label]["recipe"])
        elif label in kept:
            own, region = motif.cutouts[0].fresh_copy()
            step = Step(transform, regions.address_of(region), kept[label]["config"])
            found += show(label, own, [step])
    return found


def document(
    measurer: Measurer,
    program: RecordedProgram,
    selection: Selection,
    budget: Budget,
    origin: Origin,
    cutouts: list[dict[str, Any]],
    skipped: list[dict[str, Any]],
    *,
    applied: bool,
    changes: list[dict[str, Any]],
) -> dict[str, Any]:
    """`changes` come from `changes.entries`."""
    verdict, notes = selection.verdict, list(selection.notes)
    if origin == "random":
        notes.append("tuned on seeded random data, since no inputs were given")
    if measurer.was_disturbed:
        notes.append(_DISTURBED)
    lead = verdict.over_dace if verdict.reason is None else None
    gains = {
        "speedup": verdict.speedup,
        "speedup_interval": list(verdict.interval),
        "speedup_is_bound": program.was_stopped,
        "over_dace": lead and asdict(lead),
    }
    steps = [step.to_json() for step in selection.steps]
    symbols = program.dataset.scalars.keys() - program.sdfg.arrays.keys()
    return {
        "format_version": FORMAT_VERSION,
        "program": {
            "name": program.sdfg.name,
            "fingerprint": program.identity.fingerprint,
            "call_fingerprint": call_fingerprint(program.sdfg),
            "inputs": origin,
            "symbols": {name: number(program.dataset.scalars[name]) for name in sorted(symbols)},
            "median_ms": program.median_ms if program.is_timed else None,
        },
        "environment": measurer.environment,
        "summary": {
            "candidates": sum(len(cutout["candidates"]) for cutout in cutouts),
            "built": measurer.builder.built,
            "seconds": round(budget.spent, 3),
            "phases": {name: round(seconds, 3) for name, seconds in budget.phases.items()},
            **gains,
            "result": (
                f"no gain: {verdict.reason}"
                if verdict.reason
                else f"{headline.gain(gains)}, {'applied' if applied else 'not applied'}"
            ),
            "notes": notes,
        },
        "cutouts": cutouts,
        "skipped": skipped,
        "changes": changes,
        "confirmed": steps,
        "applied": steps if applied else [],
    }


def crashes(found: Iterable[Crash]) -> list[dict[str, str]]:
    return [asdict(crash) for crash in dict.fromkeys(found)]


def remarks(found: Iterable[Remark]) -> list[dict[str, str]]:
    return [asdict(remark) for remark in summarised(found)]


def number(value: np.generic) -> int | str:
    """Other numbers go as text, since JSON has no NaN and no complex numbers."""
    return int(value) if isinstance(value, np.integer) else str(value)


def _motif(motif: CutoutGroup, transform: str, total_ms: float, suffix: str) -> dict[str, Any]:
    places = [
        {"label": c.label + suffix, "source": source(c.region), "execution_count": c.count}
        for c in motif.cutouts
    ]
    address = regions.address_of(motif.cutouts[0].region)
    kernels = motif.subject.kernels
    candidates = [candidate(BASELINE, None, [], motif.baseline) | usage(kernels.get(BASELINE))] + [
        candidate(
            c.key, c.config, [Step(transform, address, c.config)], c.outcome, seconds=c.seconds
        )
        | usage(kernels.get(str(c.variant)))
        for c in motif.candidates.values()
        if c.outcome is not None
    ]
    return places[0] | {
        "execution_count": sum(cutout.count for cutout in motif.cutouts),
        "share": motif.total_ms / total_ms,
        "occurrences": places,
        "winner": motif.winner and motif.winner.key,
        "candidates": candidates,
    }


def candidate(
    key: str, config: Any, steps: list[Step], outcome: Outcome, *, seconds: float | None = None
) -> dict[str, Any]:
    return {
        "key": key,
        "status": outcome.status,
        "median_ms": outcome.median_ms if outcome.ok else None,
        "ratio": outcome.ratio if outcome.ok else None,
        "batch": outcome.batch,
        "config": config,
        "recipe": [step.to_json() for step in steps],
        "samples_ms": list(outcome.samples_ms),
        "reason": outcome.reason,
        "seconds": seconds and round(seconds, 3),
    }


def usage(kernel: Kernel | Outcome | None) -> dict[str, int]:
    """Registers and spills, where nvcc has told them."""
    return asdict(kernel.usage) if isinstance(kernel, Kernel) and kernel.usage else {}


def skip(cutout: Cutout, reason: str, suffix: str = "") -> dict[str, Any]:
    return {"label": cutout.label + suffix, "source": source(cutout.region), "reason": reason}


def source(region: Region) -> dict[str, Any] | None:
    """The first line of the user's source that a region comes from."""
    lines = region.source_lines()
    return {"file": lines[0][0], "line": lines[0][1]} if lines else None
