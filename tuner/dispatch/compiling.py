"""Making the variant for a call: staging the function, tuning it, and racing it against Python."""

import collections
import contextlib
import functools
import inspect
import itertools
import math
import shutil
import time
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from dace import SDFG, Config

from tuner import dace_quirks, signature
from tuner.api.tune import DEFAULT_BUDGET, Parsed, tune
from tuner.apply.checked import load
from tuner.cupy_arrays import (
    host_copy,
    is_first_device_current,
    is_ndarray,
    is_on_device,
    may_overlap,
)
from tuner.cutouts.hosting import validate_anywhere
from tuner.dispatch import splitting
from tuner.dispatch.entry import Declined, entry_of
from tuner.dispatch.function import Family
from tuner.dispatch.rehearsal import Rehearsal, left_unchanged
from tuner.dispatch.shelf import LIBRARY, REPORT
from tuner.dispatch.variant import Compiled, Output, Passed, Variant
from tuner.engine.selection import reloaded
from tuner.engine.tuning import Result
from tuner.errors import Untunable, describe
from tuner.frontends import syntax
from tuner.frontends.outside import Outside, lengths, without_contents
from tuner.frontends.reference import PythonRun
from tuner.frontends.spelling import as_python
from tuner.frontends.staging import Staged, Stager
from tuner.frontends.tokens import token
from tuner.frontends.values import PythonError, Refusal
from tuner.ir.tree import Assign
from tuner.measure import device
from tuner.measure.kernel import Kernel
from tuner.measure.measurer import open_measurer
from tuner.reporting import report as reports
from tuner.search.deadline import OutOfTime, within
from tuner.strides import axes_by_stride, may_overlap_itself, memory_order
from tuner.tuners.checks import check_limits

#: Seconds of the budget for the last build, and for the race against Python.
_AFTERWARDS = 2.0
_SDFG = "program.sdfg"
#: Python gets this part of the budget for its run, and at least these seconds.
_FOR_PYTHON, _LEAST_FOR_PYTHON = 1 / 4, 5.0
#: A part that takes less in Python is not tuned, as calling it would cost about as much.
_NEGLIGIBLE_SECONDS = 30e-6
#: A part gets half of what is left of the budget. It gets at least the first of these seconds, and
#: the second for each of its assignments, as far as the whole budget goes.
_LEAST_FOR_A_PART, _FOR_AN_ASSIGNMENT = 15.0, 0.75
#: Python is raced if it takes less than the first times as long, and stays below the second.
_CLOSE, _FASTER = 5, 0.97
#: Python's win in a call this short counts only for calls of up to this many times its size.
_SHORT_SECONDS, _LARGER = 1e-3, 4
#: A list or a dict that has had this many other lengths is no longer taken apart.
_MOST_LENGTHS = 3


def saved_sdfg(folder: Path) -> SDFG:
    return load(folder / _SDFG)


def make_variant(
    function: types.FunctionType,
    values: Sequence[Any],
    family: Family,
    earlier: Sequence[Variant],
    folder: Path,
    *,
    is_part: bool,
) -> Variant | None:
    """It leaves its files in the folder. None if this call says nothing about others."""
    call = _Example(function, values)
    varying = {path for each in earlier for path in call.changed_numbers(each)}
    seen = collections.Counter(path for path, _ in {n for v in earlier for n in lengths(v.fixed)})
    varying |= {path for path, count in seen.items() if count >= _MOST_LENGTHS}
    stager = Stager(
        function, call.arguments, True, bool(family.options.get("exact")), varying, is_part
    )
    try:
        with dace_quirks.quiet():
            staged = stager.staged()
    except Refusal as refusal:
        return _refused(function, stager.fixed, refusal)
    variant = Variant(staged.outside.fixed, varying=sorted(varying))
    if not staged.body.has_loops and not staged.has_library_calls:
        return variant
    arrays = [each for each in staged.outside.examples.values() if is_ndarray(each)]
    written = [staged.outside.examples[each.name] for each in staged.written]
    pairs = itertools.combinations(arrays, 2)
    if any(may_overlap(*pair) and any(a is w for a in pair for w in written) for pair in pairs):
        return None
    is_writeable = all(is_on_device(each) or each.flags.writeable for each in written)
    is_writeable &= not any(map(may_overlap_itself, written))
    is_elsewhere = any(map(is_on_device, arrays)) and not is_first_device_current()
    if not all(each.size for each in arrays) or not is_writeable or is_elsewhere:
        return None
    started = time.monotonic()
    try:
        return _Tuning(call, staged, Rehearsal(written), family, folder, is_part).variant(variant)
    except Untunable as failure:
        variant.message = f"{function.__name__} stays in Python. {failure}"
        return variant
    finally:
        family.spent += time.monotonic() - started


def _refused(function: types.FunctionType, fixed: dict[str, str], refusal: Refusal) -> Variant:
    definition = syntax.definition(function)
    own = [node for _, node, owner in refusal.trail if owner is definition]
    culprit = splitting.position_of(own[0], definition) if own and definition else None
    what = function.__name__ if culprit is None else "That statement"
    is_in_helper = refusal.trail[0][2] is not definition
    return Variant(
        fixed if culprit is None else without_contents(fixed),
        None,
        culprit,
        is_in_helper,
        f"{refusal} {what} stays in Python.",
        is_doubtful=isinstance(refusal, PythonError),
    )


class _Example:
    def __init__(self, function: types.FunctionType, values: Sequence[Any]) -> None:
        self.function, self.values = function, values
        self._signature = inspect.signature(function, follow_wrapped=False)
        self._scope = {"function": function} | {f"p{n}": each for n, each in enumerate(values)}

    def arguments(self, outside: Outside) -> dict[str, Any]:
        outside.roots, outside.trace.caller = self._scope, outside
        return {
            name: outside.adopt(f"p{n}", value, name, is_argument=True)
            for n, (name, value) in enumerate(
                zip(self._signature.parameters, self.values, strict=True)
            )
        }

    def in_python(self) -> Any:
        named = dict(zip(self._signature.parameters, self.values, strict=True))
        bound = inspect.BoundArguments(self._signature, named)
        return self.function(*bound.args, **bound.kwargs)

    def changed_numbers(self, variant: Variant) -> list[str]:
        """The global floats that a variant has compiled in with another value, or not at all."""
        found = list(variant.varying)
        for path, old in variant.fixed.items():
            with contextlib.suppress(Exception):
                if old.startswith(("float", "complex")) and token(eval(path, self._scope)) != old:
                    found.append(path)
        return found


class _Tuning:
    def __init__(
        self,
        call: _Example,
        staged: Staged,
        rehearsal: Rehearsal,
        family: Family,
        folder: Path,
        is_part: bool,
    ) -> None:
        self._call, self._staged, self._rehearsal = call, staged, rehearsal
        self._folder, self._is_part, self._options = folder, is_part, dict(family.options)
        budget = self._options.get("budget")
        self._budget = DEFAULT_BUDGET if budget is None else budget
        check_limits(1, True, self._budget, None)
        if is_part:
            size = sum(isinstance(each, Assign) for outer in staged.body for each in outer.walk())
            least = min(max(_LEAST_FOR_A_PART, _FOR_AN_ASSIGNMENT * size), self._budget)
            self._budget = max(least, (self._budget - family.spent) / 2)
        self._started, self._python_seconds = time.monotonic(), math.inf
        self._axes: dict[str, list[int]] = {}

    def variant(self, variant: Variant) -> Variant | None:
        try:
            run = self._python_run()
        except OutOfTime:
            run = PythonRun(self._call.function, None)
            self._rehearsal.is_on_device = self._uses_cupy
            for output in self._staged.results.outputs:
                output.is_on_device = self._rehearsal.is_on_device
        except Untunable:
            raise
        except Exception:
            return None
        is_short = self._is_part and self._python_seconds < _SHORT_SECONDS
        if is_short and self._rehearsal.race(self._call.in_python)[0] < _NEGLIGIBLE_SECONDS:
            return variant
        with _true_divisions():
            result = self._tuned(run)
            result.sdfg.save(str(self._folder / _SDFG))
            variant.compiled = self._compiled(_built(result.sdfg, self._folder / LIBRARY))
        summary = result.report.data["summary"] | self._beside_python(variant, result)
        data = result.report.data | {"summary": summary}
        for path in dict.fromkeys([self._folder / REPORT, result.report.path]):
            reports.write(data, path)
        return variant

    def _python_run(self) -> PythonRun:
        staged, found = self._staged, dict[str, np.ndarray]()
        takes_cupy = self._uses_cupy
        written = [staged.outside.examples[each.name] for each in staged.written]
        arrays = filter(is_ndarray, staged.outside.examples.values())
        others = [each for each in arrays if not any(each is own for own in written)]
        with self._rehearsal.undone(), left_unchanged(others):
            start = time.perf_counter()
            returned = within(
                max(_LEAST_FOR_PYTHON, _FOR_PYTHON * self._budget), self._call.in_python
            )
            self._python_seconds = time.perf_counter() - start
            found |= {
                each.name: host_copy(staged.outside.examples[each.name]) for each in staged.written
            }
            for storage, place in staged.results.outputs.items():
                own: Any = eval(place, {"result": returned}) if place else 0
                # What becomes one of Python's numbers stays where it was computed.
                is_numpys = isinstance(own, np.ndarray | np.generic)
                storage.is_on_device = is_on_device(own) or (takes_cupy and not is_numpys)
                if is_ndarray(own) and own.flags.c_contiguous != own.flags.f_contiguous:
                    storage.order = memory_order(own)
                elif is_ndarray(own) and self._is_part and memory_order(own).isdecimal():
                    self._axes[storage.name] = axes_by_stride(own)
                value = host_copy(own)
                shape = tuple(staged.trace.bounds.hint(size) or 0 for size in storage.sizes)
                # Python may go on to use a part's whole number as a subscript.
                is_float = self._is_part and value.dtype.kind == "i" and "float" in storage.dtype
                if value.shape != shape or is_float or (shape and value.dtype != storage.dtype):
                    raise Untunable(
                        f"Compiled, its {place} would be {storage.dtype} of the shape {shape}, "
                        f"and in Python it is {value.dtype} of the shape {value.shape}."
                    )
                found[staged.output_names[storage.name]] = value.astype(storage.dtype).reshape(
                    shape or 1
                )
        if self._uses_cupy:  # Its first run has compiled CuPy's kernels.
            self._rehearsal.is_on_device = True
            self._python_seconds = self._rehearsal.seconds(self._call.in_python)
        return PythonRun(self._call.function, found)

    @property
    def _uses_cupy(self) -> bool:
        staged = self._staged
        return any(each.is_on_device for each in (*staged.arguments, *staged.results.outputs))

    def _tuned(self, run: PythonRun) -> Result:
        staged, examples = self._staged, self._staged.outside.examples
        try:
            with dace_quirks.quiet():
                validate_anywhere(sdfg := staged.to_sdfg(self._call.function.__name__))
        except Untunable:
            raise
        except Exception as error:
            raise Untunable(f"It gives no valid SDFG: {describe(error)}") from error
        # Python runs calls whose arrays overlap, so the result needs no untouched copy for them.
        signature.require_separate_arrays(sdfg)
        inputs = {name: examples[name] for name in sdfg.symbols if name in examples}
        for each in staged.arguments:
            inputs[each.name] = host_copy(examples[each.name], each.order)[()]
        left = max(
            self._budget / 2, self._budget - (time.monotonic() - self._started) - _AFTERWARDS
        )
        options: dict[str, Any] = (
            {"report_path": self._folder / REPORT} | self._options | {"budget": left}
        )
        return tune(Parsed(sdfg, run), inputs, **options)

    def _compiled(self, kernel: Kernel) -> Compiled:
        staged, names = self._staged, self._staged.output_names
        written, status = staged.written, staged.trace.status
        return Compiled(
            kernel.key,
            list(kernel.parameters),
            [(path, as_python(value)) for path, value in staged.outside.integers],
            [*staged.trace.bounds.conditions, *(f"{n} < MEMORY" for n in staged.temporary_bytes)],
            [
                Passed(
                    s.name,
                    str(s.path),
                    s.dtype,
                    s.order if s.sizes else None,
                    s in written,
                    s.must_be_dense,
                    s.is_on_device,
                    s.permutation,
                )
                for s in staged.arguments
            ],
            [
                Output(
                    s.name,
                    names[s.name],
                    s.dtype,
                    [as_python(n) for n in s.sizes],
                    s.order,
                    s.is_on_device,
                    self._axes.get(s.name),
                )
                for s in staged.results.outputs
            ],
            staged.returned,
            status.storage.name
            if staged.raised and status is not None and status.storage
            else None,
            staged.raised,
            [n for n, each in enumerate(staged.trace.failures, 1) if isinstance(each, Exception)],
            bool(staged.trace.limits),
            gpu=device.devices()[0].arch.removeprefix("sm_") if self._uses_cupy else None,
        )

    def _beside_python(self, variant: Variant, result: Result) -> dict[str, Any]:
        """Lets Python stay where it is faster. Returns what the report says of that."""
        call, seconds, compiled = self._call, self._python_seconds, variant.compiled
        assert compiled is not None
        enter = entry_of(variant, len(call.values), self._folder / LIBRARY)
        ours = functools.partial(enter, call.function, *call.values)
        with self._rehearsal.undone():
            if isinstance(declined := ours(), Declined):
                raise Untunable(
                    f"Compiled, it declines the call that it was tuned for ({declined.name})."
                )
        if math.isinf(seconds):
            return {}
        if seconds < _CLOSE * self._rehearsal.seconds(ours) or seconds < _SHORT_SECONDS * 20:
            seconds, own = self._rehearsal.race(call.in_python, ours)
        else:
            (own,) = self._rehearsal.race(ours)
        compiled.gain = seconds / own
        if is_kept := seconds < _FASTER * own:
            arrays = (
                self._staged.outside.examples[each.name]
                for each in compiled.arguments
                if each.order
            )
            limit = _LARGER * sum(each.size for each in arrays)
            compiled.python_up_to = limit if seconds < _SHORT_SECONDS else math.inf
        return {
            "python": {"median_ms": 1e3 * seconds, "speedup": seconds / own, "is_kept": is_kept}
        }


def _true_divisions() -> contextlib.AbstractContextManager[None]:
    """DaCe's flags let `a / b / c` become `a / (b * c)`, and `a / b` become `a * (1 / b)`. Either
    can overflow where NumPy does not."""
    flags = Config.get("compiler", "cpu", "args").replace("-freciprocal-math", "")
    return dace_quirks.setting("compiler", "cpu", "args", value=flags)


def _built(sdfg: SDFG, library: Path) -> Kernel:
    with open_measurer(sdfg) as measurer:
        (kernel,) = measurer.builder.build([measurer.job(reloaded(sdfg), whole=True)])
        if not isinstance(kernel, Kernel):
            raise Untunable(f"Its result does not build: {kernel.reason}")
        shutil.copy(kernel.library, library)
    return kernel
