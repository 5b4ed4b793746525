"""Apply a saved result, which another release may have written."""

import contextlib
import inspect
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import dace
import numpy as np
from dace import SDFG

from tuner import dace_quirks
from tuner.api import parsing
from tuner.api.migration import migrated
from tuner.api.recheck import Unchecked, fault_in
from tuner.api.resizing import check_match, resized
from tuner.api.tune import Parsed
from tuner.apply import checked, guard, recipe
from tuner.apply.recipe import Step
from tuner.cutouts.canonical import fingerprint, has_fingerprint
from tuner.cutouts.roles import call_fingerprint
from tuner.engine import inputs as arguments
from tuner.errors import TunerError, describe
from tuner.reporting import tuned
from tuner.reporting.report import Report
from tuner.tuners.checks import check_program
from tuner.tuners.registry import Own, check_own
from tuner.tuners.replay import is_of_tune, opened, replayed, report_for, transforms_for


def apply_report(
    sdfg: SDFG,
    report: Report | str | os.PathLike[str],
    *,
    inputs: Mapping[str, Any] | None = None,
    tuners: Iterable[Own] = (),
    match: Literal["exact", "structure"] = "exact",
) -> None:
    """Replay a report's confirmed recipe on the program it was made for, all or nothing.

    Each step's legality is checked again. Nothing is built or run if the result is the program
    that was confirmed. Any other result is first run against the untouched program.

    :param inputs: The arguments for that run; by default random data of the report's sizes.
    :param tuners: Your own tuners that the recipe uses, as classes or instances.
    :param match: With `"structure"`, the program may differ in integer constants. If it also has
        symbolic sizes, the result is run only on `inputs`.
    """
    check_match(match)
    check_program(sdfg)
    report, can_run = opened(report), True
    if match == "structure" and not has_fingerprint(sdfg, report.data["program"]["fingerprint"]):
        values = {} if inputs is None else arguments.accept(sdfg, inputs).values
        report = resized(report, sdfg, values)
        # Guessed sizes need not suit the new constants, and the program would leave its arrays.
        can_run = inputs is not None or not _has_symbolic_sizes(sdfg)
    report, tuners = report_for(sdfg, report), check_own(tuners)
    transforms = transforms_for(sdfg, report, tuners)
    steps, notes = [Step.from_json(step) for step in report.data["confirmed"]], []
    protected = bool(steps) and is_of_tune(report)
    with dace_quirks.quiet():
        try:
            result = replayed(sdfg, steps, transforms, protected=protected)
        except TunerError as failure:
            steps = _migrated(sdfg, report, tuners, failure)
            result = replayed(sdfg, steps, transforms, protected=protected)
            notes.append(f"{failure}. It was made anew from the answers in {report.path}.")
        saved = None
        if steps and can_run and not _was_confirmed(result, report):
            given = None if inputs is None else arguments.accept(sdfg, inputs)
            saved = _check_again(sdfg, result, report, given, notes)
    # Before the change, since warnings may be errors.
    for note in notes:
        warnings.warn(note, stacklevel=2)
    with dace_quirks.quiet():
        if saved is None:
            recipe.commit(sdfg, result, steps, transforms, protected=protected)
        else:
            saved.name, saved.arg_names = sdfg.name, sdfg.arg_names
            dace_quirks.adopt(sdfg, saved)
            names = [step["transform"] for step in report.data["confirmed"]]
            checked.check_rewritten(sdfg, [] if protected else names)


def for_mended_function(report: Report, parsed: Parsed, given: Mapping[str, Any]) -> Report:
    """A report of format 1 knows a plain function by the graph that DaCe alone makes of it.

    Its recipe is carried over to the graph with Python's meaning, and is checked there.
    """
    program, function = report.data["program"], parsed.function
    if "call_fingerprint" in program or not inspect.isfunction(function):
        return report
    if has_fingerprint(parsed.sdfg, program["fingerprint"]):
        return report
    # DaCe compiles in a default that is not given, and `given` no longer tells which were.
    unmended = dace.program(parsing.with_dace_annotations(function))
    defaults = [
        n
        for n in unmended.default_args
        if np.array_equal(given.get(n, ()), unmended.default_args[n])
    ]
    for values in (given, {name: given[name] for name in given.keys() - defaults}):
        with contextlib.suppress(TunerError):
            if has_fingerprint(parsing.parse(unmended, values)[0], program["fingerprint"]):
                program = program | {"fingerprint": fingerprint(parsed.sdfg)}
                return Report(report.data | {"program": program}, report.path)
    return report


def _has_symbolic_sizes(sdfg: SDFG) -> bool:
    return any(desc.free_symbols for desc in sdfg.arrays.values() if not desc.transient)


def _migrated(sdfg: SDFG, report: Report, tuners: list[Own], failure: TunerError) -> list[Step]:
    try:
        steps = migrated(sdfg, report, tuners)
    except Exception as error:  # The configurations in a report have no schema.
        raise TunerError(f"{failure}. Nor can it be made anew: {describe(error)}") from None
    if not steps:
        raise TunerError(f"{failure}. Tune the program again.") from None
    return steps


def _was_confirmed(result: SDFG, report: Report) -> bool:
    """The versions count too, since a fingerprint leaves out a few of a graph's settings."""
    record = report.data.get("tuned")
    return (
        record is not None
        and record["versions"] == guard.versions(report.data["confirmed"])
        and record["fingerprint"] == call_fingerprint(result)
    )


def _check_again(
    sdfg: SDFG, result: SDFG, report: Report, given: arguments.Inputs | None, notes: list[str]
) -> SDFG | None:
    """Returns the saved program if that must serve in place of `result`."""
    try:
        fault = fault_in(sdfg, result, report, given)
    except Unchecked as reason:
        if (saved := _saved(sdfg, report)) is None:
            notes.append(
                f"The recipe in {report.path} may give another program than it did. Each step is "
                f"legal, but the result was not run. {reason}"
            )
        return saved
    if fault is None:
        return None
    message = f"The recipe in {report.path} now gives a program that fails its check ({fault})."
    if (saved := _saved(sdfg, report)) is None:
        hint = " If it needs particular data, pass inputs= or --inputs." if given is None else ""
        raise TunerError(f"{message} Tune the program again.{hint}")
    notes.append(f"{message} The program that was saved with the report is used instead.")
    return saved


def _saved(sdfg: SDFG, report: Report) -> SDFG | None:
    """A recipe also suits a program whose arguments were renamed or swapped. A graph does not."""
    is_the_same = report.data["program"].get("call_fingerprint") == call_fingerprint(sdfg)
    return tuned.load(report.data, report.path) if is_the_same else None
