"""Run a replayed program against the untouched one."""

import contextlib
from typing import Any

from dace import SDFG

from tuner.apply.comparison import Verdict
from tuner.apply.confirm import RecordedProgram
from tuner.dataset import Dataset
from tuner.engine import inputs as arguments
from tuner.engine.inputs import Inputs
from tuner.engine.signed import SignedCheck
from tuner.engine.tasks.gpu_program import Start
from tuner.errors import Illegal, TunerError
from tuner.measure import machine
from tuner.measure.batch import Effort
from tuner.measure.measurer import Measurer, open_measurer
from tuner.measure.requests import Request, Subject
from tuner.reporting.recipes import flattened
from tuner.reporting.report import Report
from tuner.search.budget import Budget
from tuner.search.deadline import OutOfTime, within
from tuner.tuners.from_reports import rules_for

#: The check may take this long, and the time of this many runs of the untouched program.
_SECONDS, _RUNS = 180, 20


class Unchecked(Exception):
    """There is no compiler, no device, or no data on which the untouched program runs."""


def fault_in(sdfg: SDFG, result: SDFG, report: Report, given: Inputs | None) -> str | None:
    """How `result` fails to do what `sdfg` does; None if it agrees. Raises `Unchecked`."""
    seconds = _SECONDS + _RUNS * (report.data["program"]["median_ms"] or 0) / 1e3
    try:
        return within(seconds, lambda: _compare(sdfg, result, report, given, Budget(seconds)))
    except OutOfTime:
        raise Unchecked(f"The check was stopped after {seconds:.0f} s.") from None
    except arguments.Unguessable as error:
        raise Unchecked(f"Cannot guess {error.what}: pass inputs= or --inputs.") from None
    except TunerError as error:
        raise Unchecked(str(error)) from None


def _compare(
    sdfg: SDFG, result: SDFG, report: Report, given: Inputs | None, budget: Budget
) -> str | None:
    tolerances = rules_for(sdfg, report).tolerances
    with open_measurer(result, tolerances=tolerances) as measurer:
        given = given or arguments.remembered(sdfg)
        given = (given or arguments.accept(sdfg, _symbols(sdfg, report))).completed(sdfg)
        stand_in = Start.of(sdfg).stand_in if machine.uses_gpu(sdfg) else None
        program = RecordedProgram(measurer, sdfg, given.dataset(sdfg, measurer.scratch), stand_in)
        try:
            program.identity.check_call(result)
        except Illegal as reason:
            return str(reason)
        original = program.sdfg if stand_in is None else stand_in
        if fault := _difference(measurer, original, result, program.dataset):
            return fault
        for sizes in _sizes_of_other_branches(sdfg, report, given):
            with contextlib.suppress(TunerError, Unchecked):
                dataset = arguments.check(sdfg, sizes).dataset(sdfg, measurer.scratch)
                if fault := _difference(measurer, original, result, dataset):
                    return f"at other sizes, {fault}"
        signed = SignedCheck(measurer, program, given, stand_in)
        return signed.after(Verdict(None), result, budget).reason


def _difference(measurer: Measurer, original: SDFG, result: SDFG, dataset: Dataset) -> str | None:
    subject = Subject(original, dataset, "replay", whole=True)
    measurer.build([Request(subject, {"replay": result})])
    outcome = measurer.run(subject, ["replay"], Effort(1))["replay"]
    if not subject.runs:
        raise Unchecked(f"The untouched program does not run ({outcome.reason}).")
    return None if outcome.ok else f"{outcome.status}: {outcome.reason}"


def _symbols(sdfg: SDFG, report: Report) -> dict[str, Any]:
    """A report holds the numbers that are not whole as text."""
    found = {}
    for name, value in report.data["program"]["symbols"].items():
        with contextlib.suppress(KeyError, TypeError, ValueError):
            number = sdfg.symbols[name].as_numpy_dtype().type
            found[name] = number(value != "False" if value in ("True", "False") else value)
    return found


def _sizes_of_other_branches(sdfg: SDFG, report: Report, given: Inputs) -> list[dict[str, Any]]:
    """A size guard has one branch for the report's sizes, and one for all others."""
    if not any(step["transform"] == "specialize" for step in flattened(report.data["confirmed"])):
        return []
    arrays = [desc for desc in sdfg.arrays.values() if not desc.transient]
    extents = {str(s) for d in arrays for e in d.shape for s in getattr(e, "free_symbols", ())}
    recorded = _symbols(sdfg, report)
    # Smaller extents fit within the same strides.
    smaller = {name: n - (n > 7) for name, n in recorded.items() if name in extents}
    used = {name: given.values.get(name) for name in recorded}
    return [sizes for sizes in (recorded, recorded | smaller) if sizes != used]
