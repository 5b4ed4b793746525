"""A call of `tune`, from its checked arguments to its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import protection
from tuner.apply.checked import check_calls
from tuner.apply.comparison import Verdict
from tuner.engine import several_inputs
from tuner.engine.inputs import Inputs
from tuner.engine.plan import use_first_round
from tuner.engine.region_search import RegionSearch
from tuner.engine.run import Run, TuningJob, open_run
from tuner.engine.staged_run import StagedRun
from tuner.engine.tasks.gpu_program import Start
from tuner.engine.tasks.staged import StagedSearch
from tuner.errors import TunerError
from tuner.patterns import library
from tuner.reporting.report import Report

#: This part of the budget is kept for putting the results of several sets of inputs together.
_FOR_COMBINING = 0.2


@dataclass(frozen=True)
class Result:
    """The tuned program, which is an unchanged copy where nothing gained, and its report."""

    sdfg: SDFG
    report: Report

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def carry_out(
    job: TuningJob,
    search: StagedSearch,
    tuners: Sequence[RegionSearch] = (),
    further: Sequence[Inputs] = (),
    *,
    on_gpu: bool,
) -> Result:
    """Where `search` has no patterns of its own, it uses the store's and adds to them.

    With `further` sets of inputs, each set is searched in turn, in its part of the budget.
    """
    start, budget = Start.of(job.sdfg) if on_gpu else None, job.budget
    if tuners and start and start.on_gpu is not job.sdfg:
        raise TunerError(
            f"Tuners work on {job.sdfg.name} as it is, and so cannot join its move to a GPU. "
            "Call its apply_gpu_transformations() first."
        )
    with open_run(job, start) as run:
        measurer, uses_store = run.context.measurer, search.patterns is None
        if start and job.executor is None:  # Workers build for themselves.
            use_first_round(measurer, run.program, start.on_gpu, run.context.notes)
        if uses_store:
            search = replace(search, patterns=library.stored(measurer.store))
        with budget.phase("headers"), measurer.turn:
            # Slow once after installing, which must not pass for the cost of every build.
            measurer.builder.toolchain.header_flags()
        runs = [run, *(Run(replace(job, inputs=each), measurer, start) for each in further)]
        begun, verdicts = list[StagedRun](), list[Verdict]()
        try:
            for number, each in enumerate(runs):
                part = (budget.left - _FOR_COMBINING * budget.seconds) / (len(runs) - number)
                with budget.part(part if further else None):
                    begun.append(StagedRun(each, search, tuners, start))
                    begun[-1].search()
            verdicts = several_inputs.join(runs) if further else []
            run.measure_memory()
        except KeyboardInterrupt:
            if not run.program.is_timed:
                raise
            run.scheduler.stop_because("interrupted: this is the best program confirmed until then")
        inputs = {"inputs": several_inputs.described(runs, verdicts)} if further else {}
        data = begun[0].describe() | inputs
        learnt = [
            replace(pattern, exact=search.exact, chaotic=each.is_exact and not search.exact)
            for each in begun
            for pattern in each.patterns()
        ]
        data["patterns"] = [pattern.to_json() for pattern in learnt]
        data["patterns"] += [entry for each in tuners for entry in each.patterns(run)]
        report = run.write(data)
        if uses_store and not measurer.was_disturbed:
            library.keep(measurer.store, learnt)
        sdfg = run.selector.result.sdfg
        if not run.selector.result.steps:
            sdfg = dace_quirks.clone(sdfg)
            protection.keep_atomics_out(sdfg)
    return Result(check_calls(sdfg), report)
