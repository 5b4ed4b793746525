"""Time a program's regions as they are."""

from collections.abc import Mapping
from typing import Any

from dace import SDFG

from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.cut import Cutout, find_cutouts
from tuner.cutouts.regions import Kind
from tuner.engine import inputs as arguments
from tuner.engine.recording import record
from tuner.errors import describe
from tuner.measure.batch import Effort
from tuner.measure.measurer import BASELINE, Measurer, Request, Subject, open_measurer


def survey(sdfg: SDFG, inputs: Mapping[str, Any], kind: Kind) -> dict[str, Any]:
    """The regions, hottest first, and those that could not be timed, as JSON."""
    given = arguments.check(sdfg, inputs)
    with open_measurer(sdfg) as measurer:
        program = RecordedProgram(measurer, sdfg, given.dataset(sdfg, measurer.scratch))
        usable, skipped = [], {}
        for cutout in find_cutouts(sdfg, kind):
            try:
                _ = cutout.identity
                usable.append(cutout)
            except Exception as error:
                skipped[cutout] = describe(error)
        groups, unrecorded = record(measurer, program, usable)
        times = _times(measurer, groups, skipped)
        whole = {"name": sdfg.name, "inputs": given.origin, "median_ms": program.median_ms}
    total = sum(ms * cutout.count for cutout, ms in times.items())
    timed = [
        {
            "label": cutout.label,
            "share": ms * cutout.count / total,
            "execution_count": cutout.count,
            "median_ms": ms,
            "source": [{"file": file, "line": line} for file, line in cutout.region.source_lines()],
        }
        for cutout, ms in sorted(times.items(), key=lambda pair: -pair[1] * pair[0].count)
    ]
    reasons = [{"label": c.label, "reason": why} for c, why in (skipped | unrecorded).items()]
    return {"program": whole, "cutouts": timed, "skipped": reasons}


def _times(
    measurer: Measurer, groups: list[list[Cutout]], skipped: dict[Cutout, str]
) -> dict[Cutout, float]:
    """Equal cutouts are timed once, under the key with which a tuner will find that time."""
    subjects = {
        Subject(first.sdfg, first.dataset, first.identity.call(first.dataset)): [first, *others]
        for first, *others in groups
        if first.dataset is not None
    }
    requests = [Request(subject, {BASELINE: subject.sdfg}) for subject in subjects]
    times: dict[Cutout, float] = {}
    for subject, outcomes in measurer.measure(requests, Effort(3, keep=None), "profile"):
        for outcome in outcomes.values():
            if outcome.ok:
                times |= dict.fromkeys(subjects[subject], outcome.median_ms)
            else:
                reason = f"it does not run on its own ({outcome.status}): {outcome.reason}"
                skipped |= dict.fromkeys(subjects[subject], reason)
    return times
