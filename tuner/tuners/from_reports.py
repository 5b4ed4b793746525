"""What a saved report hands on to another program: its patterns, its space and its sizes."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dace import SDFG

from tuner import dace_quirks
from tuner.apply.checked import check_calls
from tuner.engine import carried
from tuner.engine import inputs as arguments
from tuner.engine.region_search import RegionSearch
from tuner.engine.restricted import LEFT_OUT
from tuner.engine.run import TuningJob
from tuner.engine.tasks.staged import StagedSearch
from tuner.engine.tuning import carry_out
from tuner.errors import TunerError
from tuner.measure.batch import Effort
from tuner.patterns.reading import in_report
from tuner.reporting.report import Report
from tuner.space.inheritance import inherited
from tuner.space.rules import Rules
from tuner.tuners import registry
from tuner.tuners.checks import wants_gpu


def rules_for(sdfg: SDFG, report: Report) -> Rules:
    """A report without a space still tells where the regions start that were left out."""
    places = [s["source"] for s in report.data["skipped"] if s["reason"] == LEFT_OUT]
    entries = [{"file": os.path.basename(p["file"]), "lines": p["line"]} for p in places if p]
    space = report.data.get("space", {"regions": {"exclude": entries}} if entries else {})
    return inherited(space, sdfg, str(report.path))


def inputs_for(sdfg: SDFG, report: Report) -> arguments.Inputs:
    """Those of a dry run, else random data of the report's sizes where they fit."""
    symbols = report.data["program"]["symbols"]
    sizes = {n: v for n, v in symbols.items() if n in sdfg.symbols and isinstance(v, int)}
    if sizes and arguments.remembered(sdfg) is None:
        with contextlib.suppress(TunerError):
            return arguments.check(sdfg, sizes, "random")
    return arguments.fallback(sdfg)


def searches(
    sdfg: SDFG, report: Report, tuners: Iterable[registry.Own], effort: Effort, k: int
) -> list[RegionSearch]:
    """One for each tuner that has patterns in the report."""
    found = registry.for_patterns(sdfg, report, tuners)
    if not found and not in_report(report):
        why = "tune kept no pattern" if "baselines" in report.data else "no candidate was timed"
        raise TunerError(f"{report.path} has nothing to transfer: {why} in it.")
    rules = rules_for(sdfg, report)
    return [RegionSearch(each._retargeted(sdfg, rules), effort, own, k) for each, own in found]


def transfer(job: TuningJob, report: Report, searches: Sequence[RegionSearch], k: int) -> Report:
    """Run as the report's own run did, but with its patterns as the only candidates."""
    patterns = carried.of_stages(in_report(report))
    if not patterns and len(searches) == 1:
        return searches[0].carry_out(replace(job, rules=searches[0].rules), apply=True)
    exact = any(pattern.exact for pattern in patterns)
    is_from_gpu = any(pattern.setting.device == "gpu" for pattern in patterns)
    job = replace(job, rules=replace(job.rules, exact=exact))
    search = StagedSearch(job.rules, None, patterns, hints=k)
    on_gpu = wants_gpu(job.sdfg, "gpu" if is_from_gpu else None, exact)
    result = carry_out(job, search, searches, on_gpu=on_gpu)
    if result.report.data["applied"]:
        dace_quirks.adopt(job.sdfg, result.sdfg)
        check_calls(job.sdfg)
    return result.report
