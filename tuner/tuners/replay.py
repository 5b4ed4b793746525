"""Run a report's recipe again."""

import os
from collections.abc import Iterable, Mapping, Sequence

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import protection, recipe
from tuner.apply.guard import open_to_additions
from tuner.apply.recipe import Step
from tuner.cutouts.canonical import has_fingerprint
from tuner.errors import TunerError, describe
from tuner.reporting import report as reports
from tuner.reporting.recipes import flattened
from tuner.reporting.report import Report
from tuner.transforms.transform import Rewrite
from tuner.tuners.checks import check_program
from tuner.tuners.registry import Own, instance, missing


def opened(report: Report | str | os.PathLike[str]) -> Report:
    if not isinstance(report, Report | str | os.PathLike):
        raise TunerError(f"Expected a report or its path, not a {type(report).__name__}.")
    return report if isinstance(report, Report) else reports.read(report)


def report_for(sdfg: SDFG, report: Report | str | os.PathLike[str]) -> Report:
    """Refuses the report of another program."""
    check_program(sdfg)
    report = opened(report)
    if not has_fingerprint(sdfg, report.data["program"]["fingerprint"]):
        raise TunerError(
            f"{sdfg.name} does not match the program that {report.path} was made for "
            f"({report.data['program']['name']}). It was edited or is already tuned. "
            "A plain function's SDFG comes from tuner.to_sdfg."
        )
    return report


def transforms_for(sdfg: SDFG, report: Report, tuners: Iterable[Own]) -> dict[str, Rewrite]:
    """The built-in ones and those of the user's tuners. Refuses a recipe that needs another."""
    transforms = open_to_additions()
    for given in tuners:
        tuner = instance(given, sdfg)
        transforms[tuner._transform] = tuner.rewrite
    needed = {step["transform"] for step in flattened(report.data["confirmed"])}
    for name in sorted(needed - transforms.keys()):
        if not name.startswith("custom:"):
            raise TunerError(f"The report uses the unknown transform '{name}'. Upgrade dace-tuner.")
        raise missing(name.removeprefix("custom:"))
    return transforms


def is_of_tune(report: Report) -> bool:
    """Its result is protected against overlapping arguments and threads, after the recipe."""
    return "gains" in report.data


def replayed(
    sdfg: SDFG,
    steps: Sequence[Step],
    transforms: Mapping[str, Rewrite],
    *,
    protected: bool = False,
) -> SDFG:
    """A copy of the program after the steps."""
    result = dace_quirks.clone(sdfg)
    try:
        recipe.replay(result, steps, transforms)
        if protected:
            protection.protect(result, sdfg)
    except Exception as error:
        raise TunerError(f"The recipe does not apply: {describe(error)}") from None
    return result


def apply_unchecked(
    sdfg: SDFG, report: Report | str | os.PathLike[str], *, tuners: Iterable[Own] = ()
) -> None:
    """Apply a recipe as it is. That suits one which this very code has just confirmed."""
    report = report_for(sdfg, report)
    transforms = transforms_for(sdfg, report, tuners)
    steps = [Step.from_json(step) for step in report.data["confirmed"]]
    protected = bool(steps) and is_of_tune(report)
    with dace_quirks.quiet():
        result = replayed(sdfg, steps, transforms, protected=protected)
        recipe.commit(sdfg, result, steps, transforms, protected=protected)
