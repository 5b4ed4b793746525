"""How the result of a single tuner compares with DaCe's own pipelines."""

import contextlib
import math

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import recipe
from tuner.apply.comparison import Lead
from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.regions import Region
from tuner.engine.context import TuneContext
from tuner.engine.tasks.task_set import Selection
from tuner.measure import machine
from tuner.measure.batch import LONG_MS, Effort
from tuner.measure.measurer import Measurer
from tuner.measure.requests import BASELINE, Request, Subject
from tuner.patterns import partition
from tuner.reporting.headline import NO_PIPELINE
from tuner.search.deadline import OutOfTime, within
from tuner.transforms import TRANSFORMS
from tuner.transforms.graph.dace_pipelines import BASELINES

#: The comparison changes no result, so it gets this long and the time of this many runs at most.
_SECONDS, _RUNS = 30, 8


def lead_over_dace(
    context: TuneContext, program: RecordedProgram, chosen: Selection
) -> Lead | None:
    """For a confirmed gain. None if the budget leaves no time."""
    if machine.uses_gpu(chosen.sdfg) or partition.is_large(program.sdfg):
        return None
    seconds = min(context.budget.left, _SECONDS + _RUNS * program.median_ms / 1e3)
    with contextlib.suppress(OutOfTime), context.budget.phase("DaCe's pipelines"):
        return within(seconds, lambda: _lead(context.measurer, program, chosen))
    return None


def _lead(measurer: Measurer, program: RecordedProgram, chosen: Selection) -> Lead | None:
    graphs, names = {}, {}
    for name in BASELINES:
        with contextlib.suppress(Exception):  # DaCe's pipelines fail on some programs.
            sdfg = _after(name, program.sdfg)
            if (key := program.identity.variant(sdfg)) != program.identity.unchanged:
                graphs[key], names[key] = sdfg, name
    own = program.identity.variant(chosen.sdfg)
    is_long = program.median_ms > LONG_MS
    effort = Effort(1 if program.is_slow else 3 if is_long else 9, keep=None, settled=not is_long)
    graphs = _with_other_code(measurer, program.subject, graphs)
    request = Request(program.subject, graphs | {own: chosen.sdfg})
    with measurer.turn:  # It stays on this machine, as the confirmation did.
        batches = list(measurer.measure([request], effort, f"versus {own}")) if graphs else []
    found = {key: outcome for _, batch in batches for key, outcome in batch.items()}
    best = min(graphs, key=lambda key: found[key].ratio, default=None)
    if best is None or not found[best].ratio < 1:
        return Lead(NO_PIPELINE, chosen.verdict.speedup, chosen.verdict.interval)
    if found[own].ratio == math.inf:
        return None
    pairs = zip(found[own].samples_ms, found[best].samples_ms, strict=False)
    return Lead.of(names[best], [ours / theirs for ours, theirs in pairs])


def _with_other_code(
    measurer: Measurer, subject: Subject, graphs: dict[str, SDFG]
) -> dict[str, SDFG]:
    """A pipeline often changes only properties, and then compiles to the untouched program."""
    measurer.build([Request(subject, graphs)])
    kernels = subject.kernels
    return {key: sdfg for key, sdfg in graphs.items() if kernels[key] != kernels[BASELINE]}


def _after(pipeline: str, original: SDFG) -> SDFG:
    sdfg = dace_quirks.clone(original)
    recipe.rewrite(TRANSFORMS["dace_pipeline"], Region(sdfg), pipeline)
    return sdfg
