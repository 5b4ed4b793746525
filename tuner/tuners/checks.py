"""Refuse a bad argument before any time goes into a run."""

import math
import numbers
from typing import Any

from dace import SDFG

from tuner import dace_quirks
from tuner.cutouts.hosting import validate_anywhere
from tuner.errors import TunerError, describe
from tuner.measure import machine
from tuner.measure.batch import Effort
from tuner.search.budget import Budget


def check_program(sdfg: Any) -> None:
    if not isinstance(sdfg, SDFG):
        hint = " Call its to_sdfg() first." if hasattr(sdfg, "to_sdfg") else ""
        raise TunerError(f"Expected an SDFG, not a {type(sdfg).__name__}.{hint}")
    if sdfg.parent is not None:
        raise TunerError(f"{sdfg.name} is a nested SDFG. Pass the outermost one.")
    try:
        with dace_quirks.quiet():
            sdfg.fill_scope_connectors()  # As DaCe does before it compiles.
            validate_anywhere(sdfg)
    except Exception as error:
        raise TunerError(f"{sdfg.name} is not a valid SDFG: {describe(error)}") from None


def check_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise TunerError(f"{name} must be a whole number of at least 1, not {value!r}.")


def check_build_options(
    build_only: Any, apply: bool, budget: float | None, arch: Any, host_arch: Any
) -> None:
    if build_only not in (True, False):
        raise TunerError(f"build_only must be True or False, not {build_only!r}.")
    if build_only and apply:
        raise TunerError("build_only measures nothing, so there is nothing to apply.")
    if build_only and budget is not None:
        raise TunerError("build_only builds all candidates. Give the budget to the later run.")
    if not build_only and (arch is not None or host_arch is not None):
        raise TunerError(
            "arch and host_arch go with build_only=True. A run that measures builds for the "
            "machine that it runs on."
        )


def check_limits(measurements: Any, apply: Any, budget: Any, timeout: Any) -> tuple[Effort, Budget]:
    check_count("measurements", measurements)
    if apply not in (True, False):
        raise TunerError(f"apply must be True or False, not {apply!r}.")
    for name, seconds in (("budget", budget), ("timeout", timeout)):
        is_number = isinstance(seconds, numbers.Real) and not isinstance(seconds, bool)
        if seconds is not None and not (is_number and 0 < float(seconds) < math.inf):
            raise TunerError(f"{name} must be a positive number of seconds, not {seconds!r}.")
    return Effort(int(measurements), timeout and float(timeout)), Budget(budget and float(budget))


def wants_gpu(sdfg: SDFG, device: Any, exact: bool) -> bool:
    if device not in (None, "cpu", "gpu"):
        raise TunerError(f"device must be 'cpu' or 'gpu', not {device!r:.60}.")
    is_there = machine.uses_gpu(sdfg)
    if is_there and device == "cpu":
        raise TunerError(f"{sdfg.name} has kernels or arrays on a GPU, so device cannot be 'cpu'.")
    if exact and (is_there or device == "gpu"):
        raise TunerError("exact=True is for the CPU: on a GPU, threads add in no fixed order.")
    return is_there or device == "gpu"
