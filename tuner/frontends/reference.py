"""What Python itself computes, to compare a compiled program with."""

import contextlib
import copy
import inspect
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np
from dace import SDFG
from dace.frontend.python.parser import DaceProgram

from tuner import global_arrays, locks
from tuner.errors import TunerError, Untunable
from tuner.frontends.bindings import Bindings, require_plain_calls
from tuner.search.deadline import OutOfTime


@dataclass(frozen=True)
class PythonRun:
    """A function that has been run already. Its results are None if it took too long."""

    function: types.FunctionType
    results: dict[str, np.ndarray] | None


def python_results(program: Any, sdfg: SDFG, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Run a function, or a `@dace.program`'s function, on copies of a call's values.

    Gives the final content of the array arguments and the returned values, by their names in
    `sdfg` and in its types and shapes. Whatever Python raises is passed on, and a result that
    such a type cannot hold raises `Untunable`.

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
        require_plain_calls(program)
    copies = {name: _as_argument(value, sdfg.arrays.get(name)) for name, value in values.items()}
    scope = Bindings(copies)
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
        own = np.asarray(found[name]).reshape(shape)
        results[name] = own.astype(desc.dtype.as_numpy_dtype())
        if results[name].dtype.kind in "biu" and not np.array_equal(results[name], own):
            raise Untunable(
                f"Python's '{name}' does not fit into the compiled {results[name].dtype}"
            )
    return results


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
