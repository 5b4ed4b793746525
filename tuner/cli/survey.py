"""Time a program's regions as they are."""

from collections.abc import Mapping
from typing import Any

from dace import SDFG

from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.cut import find_cutouts
from tuner.cutouts.regions import Kind
from tuner.engine import inputs as arguments
from tuner.engine.recording import Recorder, usable
from tuner.engine.workload import Place
from tuner.measure.measurer import open_measurer


def survey(sdfg: SDFG, inputs: Mapping[str, Any], kind: Kind) -> dict[str, Any]:
    """The regions, hottest first, and those that could not be timed, as JSON."""
    given, skipped = arguments.check(sdfg, inputs), dict[Place, str]()
    with open_measurer(sdfg) as measurer:
        program = RecordedProgram(measurer, sdfg, given.dataset(sdfg, measurer.scratch))
        cutouts = usable(find_cutouts(sdfg, kind), skipped)
        groups = Recorder(measurer, program).workloads(cutouts, skipped)
        whole = {"name": sdfg.name, "inputs": given.origin, "median_ms": program.median_ms}
    times = {cutout: each.program.median_ms for each, group in groups.items() for cutout in group}
    total = sum(each.total_ms for each in groups)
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
    reasons = [{"label": place.label, "reason": why} for place, why in skipped.items()]
    return {"program": whole, "cutouts": timed, "skipped": reasons}
