"""What the names of one SDFG stand for in the tree."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np
from dace import SDFG, AllocationLifetime, StorageType, data, subsets

from tuner.errors import Illegal
from tuner.ir import dtypes, python_code
from tuner.ir.expressions import Cast, Expr, Index, Load, cast, index, quotient
from tuner.ir.tree import Array, Names
from tuner.ir.windows import Window

_PER_CALL = (AllocationLifetime.Scope, AllocationLifetime.State, AllocationLifetime.SDFG)
_ON_THE_HOST = (StorageType.Default, StorageType.CPU_Heap, StorageType.Register)


def dtype_of(typeclass: Any) -> str:
    is_plain = type(typeclass) is dace.typeclass and typeclass.type is not None
    name = np.dtype(typeclass.type).name if is_plain else ""
    if name not in dtypes.ALL:
        raise Illegal(f"the loop tree has no values of type {typeclass}")
    return name


def counter(value: Index, dtype: str) -> Expr:
    """A whole number that is known to fit the type."""
    return value if dtype == dtypes.INDEX else Cast(value, dtype, is_exact=True)


@dataclass
class Frame:
    sdfg: SDFG
    names: Names
    #: The program's own integer symbols, which never change.
    sizes: frozenset[str]
    #: The arrays, by their names in the tree, that are held as one row.
    flat: frozenset[str]
    symbols: dict[str, Expr]
    windows: dict[str, Window]

    def with_symbols(self, symbols: dict[str, Expr]) -> Frame:
        inner = copy.copy(self)
        inner.symbols = self.symbols | symbols
        return inner

    def lookup(self, name: str, indices: Sequence[Index] | None) -> Expr:
        if name in self.symbols and indices is None:
            return self.symbols[name]
        if name in self.sdfg.constants and indices is None:
            value = np.asarray(self.sdfg.constants[name])
            if value.ndim == 0:
                dtype = dtype_of(self.sdfg.constants_prop[name][0].dtype)
                return cast(python_code.literal(value.item()), dtype)
        if name in self.sdfg.arrays and not isinstance(self.sdfg.arrays[name], data.View):
            return element(self.window(name), indices, name)
        raise Illegal(f"the loop tree does not know what `{name}` holds")

    def value(self, code: str | ast.AST) -> Expr:
        tree = ast.parse(code.strip()).body[0] if isinstance(code, str) else code
        return python_code.value_of(tree, self.lookup)

    def indices(self, values: Sequence[Any]) -> list[Index]:
        return [python_code.index_of(value, self.lookup) for value in values]

    def part(self, window: Window, subset: subsets.Subset | None) -> Window:
        if subset is None:
            return window
        if not isinstance(subset, subsets.Range) or any(t != 1 for t in subset.tile_sizes):
            raise Illegal(f"the subset {subset} is not a plain range")
        if len(subset) != len(window.shape):
            raise Illegal(f"the subset {subset} has another rank than its array")
        starts, lasts, steps = (self.indices(column) for column in zip(*subset.ranges, strict=True))
        shape = [count(*each) for each in zip(starts, lasts, steps, strict=True)]
        return window.part(starts, steps, shape)

    def view(self, base: Window, desc: data.Data) -> Window:
        _require_plain(desc)
        if dtype_of(desc.dtype) != base.first.dtype:
            raise Illegal("a view reads its array as another type")
        shape, strides = self.indices(desc.shape), self.indices(desc.strides)
        return base.viewed(shape, strides, base.first.array in self.flat)

    def window(self, name: str) -> Window:
        """Of an array that is no view. Its sizes are those that it has at this place."""
        desc = self.sdfg.arrays[name]
        if name not in self.windows:
            self.windows[name] = self._declare(name, desc)
        elif desc.transient and not self.windows[name].is_single:
            return self._whole(self.windows[name].first.array, desc)
        return self.windows[name]

    def _declare(self, name: str, desc: data.Data) -> Window:
        _require_plain(desc)
        if desc.transient and desc.lifetime not in _PER_CALL:
            raise Illegal(f"{name} keeps its values from one call to the next")
        if not desc.transient and self.sdfg.parent is not None:
            raise Illegal(f"the argument {name} of a nested SDFG is not connected")
        own = self.names.fresh(name) if desc.transient else name
        window, dtype = self._whole(own, desc), dtype_of(desc.dtype)
        is_flat = own in self.flat
        shape = self.indices([desc.total_size]) if is_flat else window.shape
        if window.is_single and (desc.transient or isinstance(desc, data.Scalar)):
            self.names.arrays[own] = Array(dtype)
            return Window.single(Load(own, (), dtype), len(window.shape))
        known = tuple(s if not s.arrays and s.variables <= self.sizes else None for s in shape)
        strides = (index(1),) if is_flat else window.strides
        self.names.arrays[own] = Array(dtype, known, None if desc.transient else strides)
        return window

    def _whole(self, name: str, desc: data.Data) -> Window:
        dtype = dtype_of(desc.dtype)
        shape, strides = self.indices(desc.shape), self.indices(desc.strides)
        if name in self.flat:
            return Window.flat(Load(name, (index(0),), dtype), shape, strides)
        return Window.whole(name, dtype, shape, strides)


def element(window: Window, indices: Sequence[Index] | None, name: str) -> Load:
    if indices is None and window.is_single:
        return window.first
    for each in (window, window.squeezed()):
        if indices is not None and len(indices) == len(each.shape):
            return each.at(indices)
    raise Illegal(f"`{name}` is used as a pointer, and not as an array")


def count(first: Index, last: Index, step: Index) -> Index:
    """How many values a range has. It may be below zero for an empty one."""
    from_zero = (last - first + step) * (-1 if is_downward(step) else 1)
    return quotient(from_zero, step * (-1 if is_downward(step) else 1))


def is_downward(step: Index) -> bool:
    return not step.terms and step.constant < 0


def _require_plain(desc: data.Data) -> None:
    if type(desc) not in (data.Array, data.Scalar, data.ArrayView):
        raise Illegal(f"the loop tree has no data of the kind {type(desc).__name__}")
    if desc.storage not in _ON_THE_HOST:
        raise Illegal(f"the loop tree has no data in {desc.storage.name} storage")
    if any(offset != 0 for offset in desc.offset) or getattr(desc, "may_alias", False):
        raise Illegal("an array has an offset, or may overlap another")
    if getattr(desc, "start_offset", 0) != 0:
        raise Illegal("an array starts after its first element")
