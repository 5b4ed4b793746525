"""Apply a saved result."""

import os
from collections.abc import Iterable

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import recipe
from tuner.apply.guard import ALL_TRANSFORMS
from tuner.apply.recipe import Step
from tuner.cutouts.canonical import fingerprint
from tuner.errors import TunerError, describe
from tuner.reporting import report as reports
from tuner.reporting.report import Report
from tuner.tuners.base import CutoutTuner, check_program, transform_name


def apply_report(
    sdfg: SDFG,
    report: Report | str | os.PathLike[str],
    *,
    tuners: Iterable[type[CutoutTuner] | CutoutTuner] = (),
) -> None:
    """Replay a report's confirmed recipe on the program it was made for, all or nothing.

    Nothing is built or measured, and each step's legality is checked again.

    :param tuners: Your own tuners that the recipe uses, as classes or instances.
    """
    check_program(sdfg)
    if not isinstance(report, Report | str | os.PathLike):
        raise TunerError(f"Expected a report or its path, not a {type(report).__name__}.")
    report = report if isinstance(report, Report) else reports.read(report)
    if fingerprint(sdfg) != report.data["program"]["fingerprint"]:
        raise TunerError(
            f"{sdfg.name} does not match the program that {report.path} was made for "
            f"({report.data['program']['name']}). It was edited or is already tuned."
        )
    transforms = dict(ALL_TRANSFORMS)
    for given in tuners:
        tuner = given(sdfg) if isinstance(given, type) else given
        transforms[transform_name(tuner)] = tuner.rewrite
    steps = [Step.from_json(step) for step in report.data["confirmed"]]
    for name in sorted({step.transform for step in steps} - transforms.keys()):
        if not name.startswith("custom:"):
            raise TunerError(f"The report uses the unknown transform '{name}'. Upgrade dace-tuner.")
        raise TunerError(f"The report uses your own tuner: in Python, pass tuners=[{name[7:]}].")
    with dace_quirks.quiet():
        result = dace_quirks.clone(sdfg)
        try:
            recipe.replay(result, steps, transforms)
        except Exception as error:
            raise TunerError(f"The recipe does not apply: {describe(error)}") from None
        recipe.commit(sdfg, result, steps, transforms)
