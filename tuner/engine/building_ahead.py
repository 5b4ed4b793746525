"""Build the first round of `tune` for a GPU on a machine without one."""

import math
from dataclasses import replace
from typing import Any

import dace
import numpy as np
from dace import SDFG

from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.cut import by_value, evaluate
from tuner.cutouts.probes import span
from tuner.dataset import Buffer, Dataset
from tuner.engine import building
from tuner.engine.carried import TUNE
from tuner.engine.context import TuneContext
from tuner.engine.explain import report
from tuner.engine.inputs import Inputs
from tuner.engine.leaderboard import Candidate, Entry
from tuner.engine.memory import MemoryGauge
from tuner.engine.plan import BuildPlan
from tuner.engine.run import TuningJob
from tuner.engine.tasks.gpu_program import GpuProgram, Start
from tuner.engine.tasks.staged import StagedSearch
from tuner.errors import TunerError
from tuner.measure.measurer import open_measurer
from tuner.patterns import library
from tuner.reporting import report as reports
from tuner.reporting.report import Report


def build_first_round(
    job: TuningJob, search: StagedSearch, arch: str | None, host_arch: str | None
) -> Report:
    """The program, DaCe's pipelines, and all that a later run proposes before it has a timing."""
    start, dataset = Start.of(job.sdfg), _sizes_only(job.sdfg, job.inputs)
    rules = search.rules.bound_to(job.sdfg, dataset.scalars)
    if rules.pins:
        raise TunerError("build_only cannot build for a space with pins, which need a check first.")
    target = building.target(start.on_gpu, arch, host_arch)
    with open_measurer(start.on_gpu, target=target) as measurer, job.budget.phase("candidates"):
        path = reports.prepare_path(job.report_path, job.sdfg.name)
        patterns = library.stored(measurer.store) if search.patterns is None else search.patterns
        context = TuneContext(measurer, job.budget, MemoryGauge(measurer, None))
        program = RecordedProgram(measurer, job.sdfg, dataset, start.stand_in)
        whole = GpuProgram(context, program, replace(search, rules=rules, patterns=patterns), start)
        task, board = whole.task, whole.leaderboard
        task.specialize()
        whole.floor.apply(share=1)
        whole.entrants(task, whole.batch_size, math.inf)
        for name in task.baselines:  # The later run takes the faster.
            whole.floor.pipeline_at_constant_sizes(name)
        graphs = {e: e.draft.sdfg for e in board.entries.values() if e.outcome is None}
        graphs[board.unchanged] = program.subject.sdfg
        with measurer.turn:
            kernels = measurer.builder.build([measurer.job(g, whole=True) for g in graphs.values()])
        built, fingerprint = dict(zip(graphs, kernels, strict=True)), program.identity.fingerprint
        plan = BuildPlan(measurer.builder, start.on_gpu, fingerprint, dataset.scalars, TUNE)
        plan.save({TUNE: [entry.label for entry in built]}, target.host_arch)

    def row(entry: Entry) -> Candidate:
        config = {"sizes": task.sizes if task.is_constant(entry) else None}
        return building.row(entry.label, config, entry.draft.steps, entry.outcome or built[entry])

    cutouts = [report.cutout(task.workload.places, map(row, board.entries.values()))]
    data = report.outline(job.budget, cutouts, [], measurer.environment, measurer.builder.built)
    data = building.unmeasured(data, job.sdfg.name, job.inputs.origin, plan)
    return reports.write(data, path)


def _sizes_only(sdfg: SDFG, inputs: Inputs) -> Dataset:
    """A login node may have no room for the data."""
    scalars: dict[str, Any] = {n: v for n, v in inputs.values.items() if isinstance(v, np.generic)}
    buffers = {
        name: Buffer(
            desc.dtype.as_numpy_dtype().str,
            max(0, evaluate(span(desc), sdfg.constants | scalars) or 0),
            None,
            desc.storage == dace.StorageType.GPU_Global,
        )
        for name, desc in sdfg.arrays.items()
        if not desc.transient and not (name in scalars and by_value(desc))
    }
    return Dataset(buffers, scalars)
