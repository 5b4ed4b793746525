"""The base class of all tuners."""

import contextlib
import math
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

import dace
from dace import SDFG

from tuner import dace_quirks
from tuner.engine import building
from tuner.engine import inputs as arguments
from tuner.engine.region_search import RegionSearch
from tuner.engine.region_tuner import RegionTuner, warn_of
from tuner.engine.run import TuningJob
from tuner.errors import TunerError
from tuner.measure.batch import Effort
from tuner.measure.builder import Builder
from tuner.measure.scratch import scratch_folder
from tuner.measure.toolchain import Toolchain
from tuner.patterns.reading import in_report
from tuner.reporting import report as reports
from tuner.reporting.report import Report
from tuner.search.budget import Budget
from tuner.space.loading import SpaceSource, load_space
from tuner.store import cache_folder
from tuner.tuners import from_reports, registry
from tuner.tuners.checks import check_build_options, check_count, check_limits, check_program

_TIMERS = (None, dace.InstrumentationType.Timer, dace.InstrumentationType.GPU_Events)


class CutoutTuner(RegionTuner):
    """Tunes regions of an SDFG one by one, on the data that they see in a real run.

    A subclass defines `space` and `rewrite`, and may narrow or change `cutouts`.

    :param inputs: The program's arguments by name. They are copied, never changed.
    :param measurement: `Timer` or `GPU_Events`; by default it follows from where the graph runs.
    :param space: A search space: a YAML file, the name of one that ships, or its content.
    :param executor: Builds and times batches elsewhere, such as on MPI ranks or Dask workers.
    """

    def __init__(
        self,
        sdfg: SDFG,
        inputs: Mapping[str, Any] | None = None,
        *,
        measurement: dace.InstrumentationType | None = None,
        space: SpaceSource = None,
        executor: Executor | None = None,
    ) -> None:
        if hasattr(self, "pre_evaluate"):
            raise TunerError(
                f"{type(self).__name__} defines pre_evaluate, which is never called here. Define "
                "space(self, cutout) and rewrite(self, region, config) instead."
            )
        if isinstance(inputs, dace.InstrumentationType):  # DaCe's second parameter
            inputs, measurement = None, inputs
        if measurement not in _TIMERS:
            raise TunerError(f"measurement must be Timer or GPU_Events, not {measurement!r}.")
        check_program(sdfg)
        super().__init__(sdfg, load_space(space))
        self._measurement, self._executor = measurement, executor
        self._inputs = None if inputs is None else arguments.accept(sdfg, inputs)
        self._superseded = arguments.remembered(sdfg)
        self._report: Report | None = None

    @staticmethod
    def dry_run(sdfg: SDFG, /, *args: Any, **kwargs: Any) -> None:
        """Give the inputs as in a call of the program. Every tuner of this SDFG will use them."""
        check_program(sdfg)
        arguments.remember(sdfg, args, kwargs)

    def optimize(
        self,
        measurements: int = 30,
        apply: bool = False,
        *,
        budget: float | None = None,
        timeout: float | None = None,
        report_path: str | os.PathLike[str] | None = None,
        build_only: bool = False,
        arch: str | None = None,
        host_arch: str | None = None,
    ) -> Report:
        """Measure the candidates and confirm the winners on the whole program.

        :param measurements: The most timed runs a candidate gets; clear losers get fewer.
        :param apply: Change the SDFG, if the whole program is confirmed faster.
        :param budget: Seconds for the whole run; by default the space's, if it has any. The hottest
            regions are tuned first.
        :param timeout: Seconds for one run of one candidate; by default it follows the baseline.
        :param report_path: Where to write the report; by default under `./reports/`.
        :param build_only: Only compile the candidates into the cache, for a later run to measure.
            This needs the sizes, but no data and no device.
        :param arch: With `build_only`, the GPU of the later run, such as `"sm_90"`.
        :param host_arch: With `build_only`, its processor as in `-march=`, if it is not this one.
        """
        seconds = self._rules.budget if budget is None else budget
        effort, clock = check_limits(measurements, apply, seconds, timeout)
        check_build_options(build_only, apply, budget, arch, host_arch)
        check_program(self.sdfg)
        notes = self._check_space(self.sdfg, applies=apply)
        if build_only:
            return self._build(building.target(self.sdfg, arch, host_arch), clock, report_path)
        job = TuningJob(
            self.sdfg,
            self._current_inputs(),
            self._rules,
            clock,
            self._executor,
            report_path,
            self._measurement,
        )
        search = RegionSearch(self, effort)
        self._report = search.carry_out(job, notes, apply=apply)
        warn_of(search.doubts)
        return self._report

    @staticmethod
    def top_k_configs(report: Report, k: int = 5) -> list[tuple[str, str]]:
        """`(label, key)` for the `k` fastest working candidates of each cutout, best first."""
        check_count("k", k)
        if not isinstance(report, Report):
            raise TunerError(f"Expected the report of optimize(), not a {type(report).__name__}.")
        return [
            (cutout["label"], candidate["key"])
            for cutout in report.data["cutouts"]
            for candidate in sorted(
                (c for c in cutout["candidates"] if c["status"] == "ok"), key=lambda c: c["ratio"]
            )[:k]
        ]

    @staticmethod
    def transfer(
        sdfg: SDFG,
        tuner: "CutoutTuner | Report | str | os.PathLike[str]",
        k: int = 5,
        *,
        inputs: Mapping[str, Any] | None = None,
        measurements: int = 30,
        budget: float | None = None,
        timeout: float | None = None,
        report_path: str | os.PathLike[str] | None = None,
        tuners: "Iterable[type[CutoutTuner] | CutoutTuner]" = (),
        executor: Executor | None = None,
    ) -> Report:
        """Try what won elsewhere wherever `sdfg` has the same structure, and apply the gains to it.

        Each region is measured with the `k` best patterns that match it, and the winners are
        confirmed on the whole program.

        :param tuner: A tuner, which is run first if it has not run; or any report, or its path. The
            stages of `tune` keep their own numbers of runs and time limits.
        :param inputs: The target's arguments; by default the tuner's, or the report's sizes, where
            they fit.
        :param tuners: Your own tuners that the report comes from, as classes or instances.
        :param executor: Builds and times batches elsewhere; by default the tuner's.
        """
        check_program(sdfg)
        if not isinstance(tuner, CutoutTuner | Report | str | os.PathLike):
            raise TunerError(
                f"Expected a tuner, such as MapFusionTuner(sdfg), or a report, not {tuner!r:.80}."
            )
        check_count("k", k)
        own = registry.check_own(tuners)
        if budget is None and isinstance(tuner, CutoutTuner):
            budget = tuner._rules.budget
        effort, clock = check_limits(measurements, True, budget, timeout)
        given = None if inputs is None else arguments.check(sdfg, inputs)
        if isinstance(tuner, CutoutTuner):
            given, executor = given or tuner._inputs_for(sdfg), executor or tuner._executor
            job = TuningJob(
                sdfg, given, tuner._rules, clock, executor, report_path, tuner._measurement
            )
            return tuner._transfer_to(job, effort, k)
        report = tuner if isinstance(tuner, Report) else reports.read(tuner)
        searches = from_reports.searches(sdfg, report, own, effort, k)
        given = given or from_reports.inputs_for(sdfg, report)
        job = TuningJob(
            sdfg, given, from_reports.rules_for(sdfg, report), clock, executor, report_path
        )
        found = from_reports.transfer(job, report, searches, k)
        warn_of(doubt for search in searches for doubt in search.doubts)
        return found

    def _transfer_to(self, job: TuningJob, effort: Effort, k: int) -> Report:
        """Try its best configurations on the job's program. If need be, it runs first."""
        reports.prepare_path(job.report_path, job.sdfg.name)
        if self._report is None:
            first = self._retargeted(self.sdfg)
            first._executor = job.executor
            budget = job.budget.seconds / 2 if job.budget.seconds < math.inf else None
            self._report = first.optimize(effort.rounds, budget=budget, timeout=effort.timeout)
        search = RegionSearch(self._retargeted(job.sdfg), effort, in_report(self._report), k)
        report = search.carry_out(job, apply=True)
        warn_of(search.doubts)
        return report

    def _build(
        self, toolchain: Toolchain, clock: Budget, report_path: str | os.PathLike[str] | None
    ) -> Report:
        inputs, doubts = self._given_inputs(), list[str]()
        with dace_quirks.quiet(), scratch_folder() as scratch:
            builder = Builder(toolchain, cache_folder() / "builds", scratch)
            run = building.BuildOnlyRun(
                builder, self.sdfg, inputs, self._transform, self._measurement
            )
            path = reports.prepare_path(report_path, self.sdfg.name)
            proposer = self._restricted(None, self.sdfg, inputs.values, doubts)
            report = reports.write(run.run(proposer, list(self.cutouts()), clock), path)
        warn_of(doubts)
        return report

    def _current_inputs(self) -> arguments.Inputs:
        return self._given_inputs().completed(self.sdfg)

    def _given_inputs(self) -> arguments.Inputs:
        """The constructor's inputs, unless a dry run came after them."""
        if self._inputs is not None and arguments.remembered(self.sdfg) is self._superseded:
            return self._inputs
        return arguments.earlier(self.sdfg)

    def _inputs_for(self, sdfg: SDFG) -> arguments.Inputs:
        """For another program: those of a dry run, else its own, or its sizes, where they fit."""
        if sdfg is self.sdfg:
            return self._current_inputs()
        if arguments.remembered(sdfg) is None:
            with contextlib.suppress(TunerError):
                own = self._given_inputs()
                shared = {n: v for n, v in own.values.items() if n in {*sdfg.arrays, *sdfg.symbols}}
                sizes = {n: v for n, v in shared.items() if n in sdfg.symbols}
                for values in (shared, sizes):
                    with contextlib.suppress(TunerError):
                        return arguments.check(sdfg, values, own.origin)
        return arguments.fallback(sdfg)
