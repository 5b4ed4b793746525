"""What Python itself computes, to compare a compiled program with."""

import contextlib
import copy
import inspect
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np
import sympy
from dace import SDFG
from dace.frontend.python.parser import DaceProgram

from tuner import global_arrays, locks
from tuner.errors import TunerError
from tuner.search.deadline import OutOfTime


@dataclass(frozen=True)
class PythonRun:
    """A function that has been run already. Its results are None if it took too long."""

    function: types.FunctionType
    results: dict[str, np.ndarray] | None


def python_results(program: Any, sdfg: SDFG, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Run a function, or a `@dace.program`'s function, on copies of a call's values.

    Gives the final content of the array arguments and the returned values, by their names in
    `sdfg` and in its types and shapes. Whatever Python raises is passed on.

    An argument that parsing turned into a constant is not among `values`, but `mark_constants` has
    kept it. Symbols, and scalars that were parsed as Python's numbers, are passed as such. Global
    arrays are used in place, and then restored.
    """
    if isinstance(program, PythonRun):
        if program.results is None:
            raise OutOfTime
        return program.results
    function = program.f if isinstance(program, DaceProgram) else program
    if isinstance(program, DaceProgram):
        _require_python_alone(program)
    copies = {name: _as_argument(value, sdfg.arrays.get(name)) for name, value in values.items()}
    scope = _Bindings(copies)
    parameters = inspect.signature(function).parameters
    call = inspect.BoundArguments(
        inspect.signature(function), {n: v for n, v in copies.items() if n in parameters}
    )
    if isinstance(program, DaceProgram) and program.methodobj is not None:
        call.arguments[program.objname] = program.methodobj
    call.arguments |= vars(sdfg).get("_python_constants", {})
    call.apply_defaults()
    outside = global_arrays.attached(sdfg)
    if any(not np.array_equal(own, values[n], equal_nan=True) for n, own in outside.items()):
        raise TunerError("a global array is tuned with other values than it holds")
    with _restored(outside.values()), np.errstate(all="ignore"):
        returned = copy.deepcopy(scope.bound(function)(*call.args, **call.kwargs))
        found = {name: array.copy() for name, array in outside.items()}

    found |= {name: value for name, value in copies.items() if name in parameters}
    parts = returned if isinstance(returned, tuple | list) else (returned,)
    found |= {f"__return_{position}": part for position, part in enumerate(parts)}
    found["__return"] = parts[0] if len(parts) == 1 else returned
    results = {}
    for name, desc in sdfg.arrays.items():
        if desc.transient or isinstance(desc, dace.data.Scalar):
            continue
        if found.get(name) is None:
            raise TunerError(f"In Python, {function.__name__} gives no value for '{name}'.")
        shape = [int(dace.symbolic.evaluate(size, scope.numbers)) for size in desc.shape]
        results[name] = np.asarray(found[name], desc.dtype.as_numpy_dtype()).reshape(shape)
    return results


def _require_python_alone(program: DaceProgram) -> None:
    """Anything but a program that is called by a plain name would be compiled for Python's call."""
    closures = [program.resolver]
    for closure in closures:
        closures += [nested for _, nested in closure.nested_closures]
        for call, called in closure.closure_sdfgs.values():
            if not (isinstance(called, DaceProgram) and call.partition("(")[0].isidentifier()):
                raise TunerError("it calls a program that only DaCe can run")


@contextlib.contextmanager
def _restored(arrays: Iterable[np.ndarray]) -> Iterator[None]:
    saved = [(array, array.copy()) for array in arrays if array.flags.writeable]
    try:
        yield
    finally:
        with locks.against_deadlines():
            for array, old in saved:
                if array.tobytes() != old.tobytes():
                    array[...] = old


def mark_constants(sdfg: SDFG, values: Mapping[str, Any]) -> None:
    """The arguments that were compiled in. The mark is never saved."""
    sdfg._python_constants = global_arrays.Shared(values)


def mark_weak(desc: Any, is_weak: bool) -> None:
    """Whether a scalar argument is one of Python's numbers. The mark is never saved."""
    desc._is_weak = is_weak


def _as_argument(value: Any, desc: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.item() if desc is None or getattr(desc, "_is_weak", False) else value


class _Bindings:
    """Gives functions numbers for their symbols."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.numbers = {n: v for n, v in values.items() if not isinstance(v, np.ndarray)}

    def bound(
        self, function: types.FunctionType, sizes: Mapping[str, int] | None = None
    ) -> Callable[..., Any]:
        numbers = {**self.numbers, **(sizes or {})}
        code, outer = function.__code__, dict(function.__globals__)
        for name in _global_names(code) & outer.keys():
            outer[name] = self._value(outer[name], numbers)
        cells = function.__closure__ or ()
        closure = [types.CellType(self._value(cell.cell_contents, numbers)) for cell in cells]
        bound = types.FunctionType(code, outer, None, function.__defaults__, tuple(closure))
        bound.__kwdefaults__ = function.__kwdefaults__
        return bound

    def _value(self, value: Any, numbers: Mapping[str, Any]) -> Any:
        if isinstance(value, sympy.Expr) and set(map(str, value.free_symbols)) <= numbers.keys():
            if isinstance(value, dace.symbol):
                return numbers[value.name]
            number = value.subs({each: numbers[each.name] for each in value.free_symbols})
            return int(number) if number.is_Integer else float(number)
        if isinstance(value, DaceProgram):
            return lambda *args, **kwargs: self._call(value.f, args, kwargs)
        if inspect.isfunction(value) and not (value.__module__ or "").startswith(("numpy", "dace")):
            return lambda *args, **kwargs: self.bound(value, numbers)(*args, **kwargs)
        return value

    def _call(self, function: types.FunctionType, args: Any, kwargs: Any) -> Any:
        """A called program takes its sizes from its arguments, or by keyword."""
        signature = inspect.signature(function, eval_str=True)
        sizes = {name: kwargs.pop(name) for name in kwargs.keys() - signature.parameters.keys()}
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            hint = signature.parameters[name].annotation
            if isinstance(hint, dace.data.Array):
                for size, length in zip(hint.shape, np.shape(value), strict=False):
                    if isinstance(size, dace.symbol):
                        sizes[size.name] = length
        return self.bound(function, sizes)(*args, **kwargs)


def _global_names(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_global_names, inner))
