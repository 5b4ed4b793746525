"""All programs that a model calls in a time step, and one budget for tuning them."""

import contextlib
import dataclasses
import logging
import numbers
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dace import SDFG
from gt4py import next as gtx
from gt4py.next.common import OffsetProvider
from gt4py.next.instrumentation.hooks import compiled_program_call_context
from gt4py.next.otf.compiled_program import CompiledProgramsKey, CompiledProgramsPool

from tuner import cupy_arrays
from tuner.api.tune import tune
from tuner.cutouts.canonical import fingerprint
from tuner.errors import TunerError, describe
from tuner.gt4py.capturing import CapturingBackend
from tuner.gt4py.toolchain import build_settings
from tuner.pages import placed_copy
from tuner.reporting.report import Report
from tuner.search.budget import Budget
from tuner.tuners.checks import check_limits

_LOG = logging.getLogger(__package__)
#: In fewer seconds a search seldom confirms anything, so the smallest programs get none instead.
_LEAST_SECONDS = 20
#: A whole number may also count the steps, so a program's arguments are copied only so often.
_MOST_SIZES = 4


@dataclasses.dataclass(eq=False)
class CalledProgram:
    """With the arguments that one of its calls started from."""

    sdfg: SDFG
    inputs: dict[str, Any]
    backend: Any
    calls: int = 0
    #: Of all its calls together.
    seconds: float = 0.0


class TimeStep:
    """What `record` has seen."""

    def __init__(self) -> None:
        #: For each program of GT4Py's and its static arguments, what it was called with, by sizes.
        self._variants: dict[object, dict[object, CalledProgram | None]] = {}
        #: Kept so that none gets the `id` of an earlier one.
        self._pools: list[CompiledProgramsPool] = []
        #: By fingerprint and sizes.
        self._called: dict[tuple[str, object], CalledProgram] = {}

    @property
    def programs(self) -> list[CalledProgram]:
        """The one that took longest comes first. Each has the sizes at which it took longest."""
        found: dict[str, CalledProgram] = {}
        for (key, _), each in sorted(self._called.items(), key=lambda item: -item[1].seconds):
            total = found.setdefault(key, dataclasses.replace(each, calls=0, seconds=0.0))
            total.calls, total.seconds = total.calls + each.calls, total.seconds + each.seconds
        return sorted(found.values(), key=lambda program: -program.seconds)

    def tune(
        self, folder: str | os.PathLike[str], budget: float = 600, **options: Any
    ) -> list[Report]:
        """Tune each program for its share of the time, and write its report into `folder`.

        What one leaves of its share goes to the others. A program that cannot be tuned, or that the
        budget does not reach, is logged and gets no report.

        :param options: Further arguments of `tuner.tune`, such as `exact` or `executor`.
        """
        _, clock = check_limits(1, True, budget, None)
        waiting, reports, errors = self.programs, list[Report](), list[TunerError]()
        if not waiting:
            raise TunerError("No program with one of GT4Py's DaCe backends was called.")
        if taken := options.keys() & {"inputs", "report_path"}:
            raise TunerError(f"{min(taken)} is set for each program of the time step.")
        while waiting and (clock.left >= _LEAST_SECONDS or not reports):
            share = _share(waiting, clock)
            program = waiting.pop(0)
            path = Path(folder) / f"{program.sdfg.name}-{fingerprint(program.sdfg)[:8]}.json"
            try:
                with build_settings(program.backend):
                    result = tune(program.sdfg, program.inputs, share, report_path=path, **options)
            except TunerError as error:
                errors.append(error)
                _LOG.warning("%s is not tuned: %s", program.sdfg.name, error)
                continue
            reports.append(result.report)
            if _was_interrupted(result.report):
                break
        if not reports:
            raise TunerError(f"No program could be tuned. {errors[0]}")
        if waiting:
            names = ", ".join(program.sdfg.name for program in waiting)
            _LOG.warning("The run ended before these programs were tuned: %s", names)
        return reports

    def _on_call(
        self,
        program_pool: CompiledProgramsPool,
        key: CompiledProgramsKey,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        offset_provider: OffsetProvider,
    ) -> contextlib.AbstractContextManager:
        """With the very annotations of GT4Py's hook, which warns of others.

        The hook may be called again from here, but not once it has been entered.
        """
        if isinstance(program_pool.backend, CapturingBackend):
            return contextlib.nullcontext()
        if (variant := (id(program_pool), key)) not in self._variants:
            self._pools.append(program_pool)
        seen, sizes = self._variants.setdefault(variant, {}), _sizes((*args, *kwargs.values()))
        if sizes not in seen and len(seen) < _MOST_SIZES and None not in seen.values():
            keywords = kwargs | {"offset_provider": offset_provider, "enable_jit": True}
            seen[sizes] = self._captured(program_pool, args, keywords, sizes)
        program = seen[sizes] if sizes in seen else next(reversed(seen.values()))
        return _timed(program) if program else contextlib.nullcontext()

    def _captured(self, pool: Any, args: Any, keywords: Any, sizes: object) -> CalledProgram | None:
        """The model goes on, whatever GT4Py makes of the second translation."""
        try:
            recorder = CapturingBackend.of(pool.backend, pool.definition)
            dataclasses.replace(pool, backend=recorder)(*args, **keywords)
        except Exception as error:
            _LOG.warning("%s is not recorded: %s", pool.definition.__name__, describe(error))
            return None
        ((sdfg, inputs),) = recorder.calls
        if (key := (fingerprint(sdfg), sizes)) not in self._called:
            copies = {
                name: placed_copy(value) if cupy_arrays.is_ndarray(value) else value
                for name, value in inputs.items()
            }
            self._called[key] = CalledProgram(sdfg, copies, pool.backend)
        return self._called[key]


@contextlib.contextmanager
def record() -> Iterator[TimeStep]:
    """Note each program that is called within: its SDFG, its arguments, its calls and its time.

    The programs run as they otherwise would.
    """
    step = TimeStep()
    compiled_program_call_context.register(step._on_call, name=(name := f"tuner {id(step)}"))
    try:
        yield step
    finally:
        compiled_program_call_context.remove(name)


@contextlib.contextmanager
def _timed(program: CalledProgram) -> Iterator[None]:
    def now() -> float:
        if program.backend.allocator.device_type != gtx.DeviceType.CPU:
            cupy_arrays.wait_for_device()
        return time.perf_counter()

    start = now()
    yield
    program.calls, program.seconds = program.calls + 1, program.seconds + now() - start


def _sizes(value: Any) -> object:
    """The whole numbers among arguments, which may be a domain's bounds, and the fields' shapes."""
    if isinstance(value, tuple):
        return tuple(map(_sizes, value))
    return value if isinstance(value, numbers.Integral) else getattr(value, "shape", None)


def _share(waiting: list[CalledProgram], clock: Budget) -> float:
    """The seconds for the first of them."""
    part = waiting[0].seconds / (sum(program.seconds for program in waiting) or 1)
    return max(1.0, min(clock.left, max(_LEAST_SECONDS, part * clock.left)))


def _was_interrupted(report: Report) -> bool:
    return any(note.startswith("interrupted") for note in report.data["summary"]["notes"])
