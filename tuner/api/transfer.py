"""Transfer tuning, from a tuner or from any report."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from dace import SDFG

from tuner import dace_quirks
from tuner.api import from_tuners
from tuner.api.tune import wants_gpu
from tuner.apply.checked import check_calls
from tuner.engine import inputs as arguments
from tuner.engine.run import TuneOptions, carry_out
from tuner.patterns import library
from tuner.reporting import report as reports
from tuner.reporting.report import Report
from tuner.space.inheritance import inherited
from tuner.tuners.base import CutoutTuner, check_count, check_limits, check_program


def transfer(
    sdfg: SDFG,
    tuner: CutoutTuner | Report | str | os.PathLike[str],
    k: int = 5,
    *,
    inputs: Mapping[str, Any] | None = None,
    measurements: int = 30,
    budget: float | None = None,
    timeout: float | None = None,
    report_path: str | os.PathLike[str] | None = None,
    tuners: Iterable[type[CutoutTuner] | CutoutTuner] = (),
    executor: Executor | None = None,
) -> Report:
    """Try what won elsewhere wherever `sdfg` has the same structure, and apply the gains to it.

    Each region is measured with the `k` best patterns that match it, and the winners are confirmed
    on the whole program.

    :param tuner: A tuner, which is run first if it has not run; or a report or its path. With a
        report of `tune`, the numbers of runs and their time limits are as in `tune`.
    :param inputs: The target's arguments; by default the tuner's, or the report's sizes, where
        they fit.
    :param tuners: Your own tuner that the report comes from, as a class or an instance.
    :param executor: Builds and times batches elsewhere; by default the tuner's.
    """
    check_program(sdfg)
    source = reports.read(tuner) if isinstance(tuner, str | os.PathLike) else tuner
    entries = source.data.get("patterns", []) if isinstance(source, Report) else []
    if not isinstance(source, Report) or not any(e.get("tuner") == "tune" for e in entries):
        return from_tuners.transfer(
            sdfg,
            source,
            k,
            inputs=inputs,
            measurements=measurements,
            budget=budget,
            timeout=timeout,
            report_path=report_path,
            tuners=tuners,
            executor=executor,
        )
    check_count("k", k)
    _, clock = check_limits(measurements, True, budget, timeout)
    patterns = library.parse([entry.get("pattern") for entry in entries], str(source.path))
    exact = any(entry.get("exact") for entry in entries)
    on_gpu = wants_gpu(sdfg, "gpu" if patterns[0].setting.device == "gpu" else None, exact)
    given = (
        from_tuners.report_inputs(sdfg, source) if inputs is None else arguments.check(sdfg, inputs)
    )
    rules = inherited(from_tuners.report_space(source), sdfg, str(source.path))
    options = TuneOptions(
        replace(rules, exact=exact), clock, lambda: None, on_gpu, patterns, hints=k
    )
    result = carry_out(options, sdfg, given, executor, report_path)
    if result.report.data["applied"]:
        dace_quirks.adopt(sdfg, result.sdfg)
        check_calls(sdfg)
    return result.report
