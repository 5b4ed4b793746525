"""Letting Python run a function that was written for DaCe. What it cannot run raises an error."""

import dis
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dace
import numpy as np
import sympy
from dace.frontend.python.parser import DaceProgram

from tuner import global_arrays
from tuner.errors import TunerError

#: These do in Python what they do in an SDFG. Others, such as `dace.reduce`, silently do nothing.
_WORKS_IN_PYTHON = {
    name: value
    for name, value in vars(dace).items()
    if isinstance(value, dace.typeclass)
    or name in ("map", "unroll", "nounroll", "ScheduleType", "StorageType")
    or name in ("ndarray", "scalar", "define_local", "define_local_scalar")
}


def require_plain_calls(program: DaceProgram) -> None:
    """`Bindings` finds a called program by its name. Python would have DaCe compile any other."""
    closures = [program.resolver]
    for closure in closures:
        closures += [nested for _, nested in closure.nested_closures]
        for call, called in closure.closure_sdfgs.values():
            if not (isinstance(called, DaceProgram) and call.partition("(")[0].isidentifier()):
                raise TunerError("it calls a program that only DaCe can run")


class Bindings:
    """Gives a function, and those that it calls, numbers for their symbols."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.numbers = {n: v for n, v in values.items() if not isinstance(v, np.ndarray)}
        self._has_global_arrays = bool(global_arrays.among(values))

    def bound(
        self, function: types.FunctionType, sizes: Mapping[str, int] | None = None
    ) -> Callable[..., Any]:
        numbers = {**self.numbers, **(sizes or {})}
        code, outer = function.__code__, dict(function.__globals__)
        if self._has_global_arrays and any(map(_rebinds, _nested(code))):
            raise TunerError("it assigns to an attribute or a global, which DaCe does in place")
        for name in outer.keys() & {name for each in _nested(code) for name in each.co_names}:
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
        if value is dace:
            return types.SimpleNamespace(**_WORKS_IN_PYTHON)
        if isinstance(value, DaceProgram):
            return lambda *args, **kwargs: self._call(value.f, args, kwargs)
        package = str(getattr(value, "__module__", "")).partition(".")[0]
        if package == "dace" and (inspect.isfunction(value) or inspect.isclass(value)):
            if _WORKS_IN_PYTHON.get(value.__name__) is not value:
                raise TunerError(f"Python does not run DaCe's {value.__name__}")
        elif inspect.isfunction(value) and package != "numpy":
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


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _nested(each)


def _rebinds(code: types.CodeType) -> bool:
    return any(each.opname in ("STORE_ATTR", "STORE_GLOBAL") for each in dis.get_instructions(code))
