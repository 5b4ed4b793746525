"""Matching a call's values to a compiled program's parameters, which DaCe takes on trust."""

import functools
import itertools
import numbers
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np
from dace import SDFG

from tuner import signature
from tuner.apply import protection
from tuner.apply.shapes import Layout, Shapes


@dataclass
class BoundCall:
    #: For DaCe, by name.
    values: dict[str, Any]
    #: The arrays that had another memory order: each one's name, the caller's array and its copy.
    copies: list[tuple[str, np.ndarray, np.ndarray]]
    has_views: bool = False
    #: Whether every array is NumPy's.
    is_plain: bool = False


class Parameters:
    """Those of the SDFG that was compiled, whose library nodes are expanded."""

    def __init__(self, sdfg: SDFG, global_arrays: Mapping[str, Any] | None = None) -> None:
        self._global_arrays = global_arrays or {}
        self._name, self._declared = sdfg.name, signature.declared(sdfg)
        self._positional = self._declared.positional or sdfg.arg_names
        taken = sdfg.arglist()
        self._required = {name for name in taken if not name.startswith("__return")}
        self._fixed = self._declared.frozen | {
            name: signature.spelling(value)
            for name, value in sdfg.constants.items()
            if name not in taken
        }
        self._known = {*taken, *sdfg.symbols, *self._fixed, *self._positional}
        scalars = {n: d.dtype for n, d in taken.items() if type(d) is dace.data.Scalar}
        self._numbers = {
            name: dtype.as_numpy_dtype()
            for name, dtype in scalars.items()
            if is_number(dtype) and taken[name].storage != dace.StorageType.GPU_Global
        }
        self._arrays = {
            name: sdfg.arrays[name]
            for name in protection.array_arguments(sdfg)
            if is_number(sdfg.arrays[name].dtype)
        }
        self._dtypes = {name: desc.dtype.as_numpy_dtype() for name, desc in self._arrays.items()}
        self.written = protection.written_arguments(sdfg)
        shapes = Shapes(self._arrays, sdfg.constants)
        self._sizes, self._fit = shapes.symbols, functools.lru_cache(256)(shapes.fit)
        self._needs_separate = signature.needs_separate_arrays(sdfg)
        #: Whether the program's own test for overlap knows where each array ends.
        self._sees_ends = taken.keys() >= set(self._sizes)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
        values = {**self._global_arrays, **self._named(args, kwargs)}
        for name, dtype in self._numbers.items():
            if name in values:
                values[name] = _as_number(name, values[name], dtype)
        arrays = {
            name: self._as_array(name, values[name])
            for name in self._arrays
            if _has_layout(values.get(name))
        }
        given = tuple(
            (name, _as_number(name, values[name], _SIZE)) for name in self._sizes if name in values
        )
        layouts = tuple((n, Layout(a.shape, a.strides, a.itemsize)) for n, a in arrays.items())
        inferred, other_strides = self._fit(layouts, given)
        for name, size in inferred.items():
            values[name] = _as_number(name, size, self._numbers.get(name, _SIZE))
        if missing := self._required - values.keys():
            raise TypeError(f"{self._name} needs a value for {_listed(missing)}.")
        for condition in self._declared.conditions:
            if not signature.holds(condition, values):
                raise ValueError(
                    f"{self._name} was compiled for calls in which {condition}. Tune it with "
                    "these arguments."
                )
        call = BoundCall(values, [], is_plain=len(arrays) == len(self._arrays))
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray):
                call.is_plain = False
                if name in other_strides:
                    raise ValueError(f"'{name}' must have the strides {other_strides[name]}.")
            elif name in other_strides or not (array.dtype.isnative and array.flags.aligned):
                strides = other_strides.get(name, array.strides)
                call.copies.append((name, array, _copy(array, strides)))
                values[name] = _address(call.copies[-1][2])
            elif array.base is not None or array is not values[name]:
                values[name], call.has_views = _address(array), True
        may_overlap = call.has_views or len({*map(id, arrays.values())}) < len(arrays)
        if call.copies or (may_overlap and (self._needs_separate or not self._sees_ends)):
            self._refuse_overlap(arrays, {name for name, _, _ in call.copies})
        return call

    def _named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """With defaults, and without what was compiled in."""
        if len(args) > len(self._positional):
            raise TypeError(
                f"{self._name} takes {len(self._positional)} arguments by position, "
                f"and got {len(args)}."
            )
        values = dict(zip(self._positional, args, strict=False))
        if twice := values.keys() & kwargs.keys():
            raise TypeError(f"{self._name} got {_listed(twice)} by position and by name.")
        values.update(kwargs)
        for name in values.keys() - self._known:
            # Callers pass all of a program's sizes, and DaCe drops those that it does not need.
            is_complete = values.keys() >= {*self._declared.defaults, *self._declared.frozen}
            if not (isinstance(values[name], numbers.Integral) and is_complete):
                raise TypeError(f"{self._name} has no argument '{name}'.")
        for name in self._declared.required:
            if name not in values:
                raise TypeError(
                    f"{self._name} was compiled for {name}={self._fixed[name]:.100}, which is not "
                    "the default. Pass that value, or tune the program with the default."
                )
        values = self._declared.defaults | values
        for name in self._fixed.keys() & values.keys():
            if (text := signature.spelling(values.pop(name))) != self._fixed[name]:
                raise ValueError(
                    f"{self._name} was compiled for {name}={self._fixed[name]:.100}, and cannot "
                    f"run with {name}={text:.100}. Tune it with that value."
                )
        return values

    def _as_array(self, name: str, value: Any) -> Any:
        is_written, dtype = name in self.written, self._dtypes[name]
        if isinstance(value, list):
            if is_written:
                raise TypeError(f"'{name}' is written, so it must be an array and not a list.")
            value = np.array(value).astype(dtype, casting="same_kind")
        if value.dtype != dtype and value.dtype.newbyteorder() != dtype:
            raise TypeError(
                f"'{name}' must hold {dtype}, not {value.dtype}. Convert it, or tune for this type."
            )
        if is_written and isinstance(value, np.ndarray) and not value.flags.writeable:
            raise ValueError(f"'{name}' is written, and this array is read-only.")
        return value if value.shape else value.reshape(1)

    def _refuse_overlap(self, arrays: Mapping[str, Any], copied: set[str]) -> None:
        for one, other in itertools.product(self.written & arrays.keys(), arrays):
            first, second = arrays[one], arrays[other]
            if one == other or not _overlap(first, second):
                continue
            is_seen = self._sees_ends or _start(first) == _start(second)
            if self._needs_separate or one in copied or other in copied or not is_seen:
                raise ValueError(
                    f"'{one}' is written and overlaps '{other}', which {self._name} cannot allow "
                    "here. Pass a copy of one of them."
                )


_SIZE = np.dtype(np.int64)


def _listed(names: set[str]) -> str:
    return ", ".join(f"'{name}'" for name in sorted(names))


def is_number(dtype: dace.typeclass) -> bool:
    return type(dtype) is dace.typeclass and dtype.as_numpy_dtype().kind in "biufc"


def _has_layout(value: Any) -> bool:
    """Raw pointers, `None` and the tensors of other libraries are left to DaCe."""
    if isinstance(value, np.ndarray | list):
        return True
    return hasattr(value, "__cuda_array_interface__") and isinstance(value.dtype, np.dtype)


def _as_number(name: str, value: Any, dtype: np.dtype) -> Any:
    """Floats may be rounded to a shorter float. Nothing else may lose a digit."""
    if type(value) is dtype.type:
        return value
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.shape):
        value = value.item()
    if dtype.kind in "fc":
        fits = isinstance(value, numbers.Real if dtype.kind == "f" else numbers.Complex)
    else:
        low, high = _limits(dtype)
        fits = isinstance(value, numbers.Real) and low <= value <= high and value % 1 == 0
    if not fits:
        raise TypeError(
            f"'{name}' was compiled as {dtype}, which cannot hold {value!r:.60}. "
            "Tune the program with a value of this kind."
        )
    return dtype.type(value)


@functools.cache
def _limits(dtype: np.dtype) -> tuple[Any, Any]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _copy(array: np.ndarray, strides: Sequence[int]) -> np.ndarray:
    steps = [max(size - 1, 0) * stride for size, stride in zip(array.shape, strides, strict=True)]
    memory = np.empty(sum(map(abs, steps)) + array.itemsize, np.uint8)
    start = -sum(step for step in steps if step < 0)
    copy = np.ndarray(array.shape, array.dtype.newbyteorder("="), memory, start, tuple(strides))
    copy[...] = array
    return copy


def _address(array: np.ndarray) -> Any:
    """DaCe refuses a view, since it does not look at strides. These have been checked."""
    return types.SimpleNamespace(
        __array_interface__=array.__array_interface__, shape=array.shape, array=array
    )


def _start(array: Any) -> int:
    is_on_host = isinstance(array, np.ndarray)
    interface = array.__array_interface__ if is_on_host else array.__cuda_array_interface__
    return int(interface["data"][0])


def _overlap(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return bool(np.shares_memory(one, other))
    return bool(one.size and other.size) and _start(one) == _start(other)
