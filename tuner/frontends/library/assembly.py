"""New arrays that are put together from the elements of others: joined, padded or repeated."""

import functools
import itertools
import operator
from typing import Any

import numpy as np

from tuner.frontends import writes
from tuner.frontends.library.integers import modulo
from tuner.frontends.library.operands import (
    ONE,
    axes_of,
    converted,
    same_size,
    sizes_of,
    spread,
    tensor,
    whole,
)
from tuner.frontends.library.shapes import at_least, diagonal, expand, ravel, reshape
from tuner.frontends.trace import current, formula
from tuner.frontends.values import TRANSLATIONS, Refusal, Tensor, axes, is_number, translates
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, as_index, index

_ZERO = index(0)


@translates(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    a = tensor(a)
    if axis is None or not a.ndim:
        return reshape(_roll(ravel(a), shift, 0), a.shape)
    rolled = axes_of(axis, a.ndim)
    shifts = list(shift) if not is_number(shift) else [shift] * len(rolled)
    at = axes(a.ndim)
    for each, distance in zip(rolled * (len(shifts) // len(rolled)), shifts, strict=True):
        at[each] -= whole(distance)
    at = [modulo(i, a.sizes[each]) if each in rolled else i for each, i in enumerate(at)]
    return current.get().lazy(a.sizes, a.at(at))


def _pairs(value: Any, rank: int) -> list[list[Any]]:
    """One pair for each axis, from any of the ways in which `np.pad` takes them."""
    rows = [value] if is_number(value) or is_number(value[0]) else list(value)
    pairs = [[row] * 2 if is_number(row) else list(row) * (2 // len(row)) for row in rows]
    return pairs * rank if len(pairs) == 1 else pairs


@translates(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    a, bounds = tensor(array), current.get().bounds
    widths = [(whole(a), whole(b)) for a, b in _pairs(pad_width, a.ndim)]
    if not bounds.requires(*itertools.chain(*widths)):
        raise Refusal("the width of a padding may be negative")
    at, inside = [], []
    for own, size, (before, after) in zip(axes(a.ndim), a.sizes, widths, strict=True):
        i, last, gap = own - before, size - 1, int(mode == "symmetric")
        inside.append(i)
        if before == after == _ZERO:
            at.append(i)
        elif mode in ("constant", "edge"):
            at.append(ex.least(ex.greatest(i, _ZERO), last))
        elif mode == "wrap":
            at.append(modulo(i, size))
        elif mode in ("reflect", "symmetric") and bounds.requires(
            last + gap - before, last + gap - after
        ):
            at.append(ex.least(ex.greatest(i, i * -1 - gap), last * 2 + gap - i))
        else:
            raise Refusal(f"np.pad with mode={mode!r} and this width is not compiled. Use slices")
    element = a.at(at)
    fills = _pairs(constant_values, a.ndim) if mode == "constant" else []
    for i, size, sides, values in zip(inside, a.sizes, widths, fills, strict=False):
        tests = (ex.predicate(ex.LESS, i, _ZERO), ex.predicate(ex.AT_LEAST, i, size))
        for test, width, value in zip(tests, sides, values, strict=True):
            if width != _ZERO:
                element = ex.select(test, converted(tensor(value), a.type), element)
    sizes = [size + before + after for size, (before, after) in zip(a.sizes, widths, strict=True)]
    return current.get().lazy(sizes, element)


@translates(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    parts, trace = [ravel(a) if axis is None else tensor(a) for a in arrays], current.get()
    (axis,), sizes = axes_of(axis or 0, parts[0].ndim), list(parts[0].sizes)
    for part in parts[1:]:
        pairs = enumerate(zip(sizes, part.sizes, strict=True))
        sizes = [a + b if each == axis else same_size(a, b) for each, (a, b) in pairs]
    result = trace.allocate(sizes, dtype or np.result_type(*(part.dtype for part in parts)))
    at = axes(len(sizes))
    for part in parts:
        place = Tensor(part.sizes, result.at(at), result.storage)
        writes.assign(place, Tensor(part.sizes, converted(part, result.type)))
        at[axis] += part.sizes[axis]
    return result


@translates(np.stack)
def stack(arrays: Any, axis: Any = 0) -> Tensor:
    return concatenate([expand(each, axis) for each in arrays], axis)


@translates(np.hstack)
def _side_by_side(tup: Any) -> Tensor:
    parts = [at_least(1, each) for each in tup]
    return concatenate(parts, min(1, parts[0].ndim - 1))


@translates(np.column_stack)
def _columns(tup: Any) -> Tensor:
    return concatenate([a if a.ndim > 1 else expand(a, 1) for a in map(tensor, tup)], 1)


@translates(np.dstack)
def _in_depth(tup: Any) -> Tensor:
    return concatenate([a if a.ndim > 2 else expand(at_least(2, a), 2) for a in tup], 2)


@translates(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Tensor:
    return concatenate([arr, values], axis)


@translates(np.repeat, "repeat")
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Tensor:
    if not is_number(repeats):
        raise Refusal("np.repeat with a count for each element is not compiled. Write a loop")
    a = current.get().reusable(ravel(a) if axis is None else tensor(a))
    (axis,), (count,) = axes_of(axis or 0, a.ndim), sizes_of(repeats)
    at, sizes = axes(a.ndim), list(a.sizes)
    at[axis] = _ZERO if sizes[axis] == ONE else ex.quotient(at[axis], count)
    sizes[axis] *= count
    return current.get().lazy(sizes, a.at(at))


@translates(np.tile)
def _tile(A: Any, reps: Any) -> Tensor:
    counts = sizes_of(reps)
    a = current.get().reusable(at_least(len(counts), A))
    counts[:0] = [ONE] * (a.ndim - len(counts))
    at = [
        _ZERO if size == ONE else i if count == ONE else modulo(i, size)
        for i, size, count in zip(axes(a.ndim), a.sizes, counts, strict=True)
    ]
    return current.get().lazy(
        [n * count for n, count in zip(a.sizes, counts, strict=True)], a.at(at)
    )


@translates(np.meshgrid)
def _mesh(*xi: Any, indexing: str = "xy", sparse: bool = False) -> tuple[Tensor, ...]:
    lines, order = [current.get().reusable(ravel(each)) for each in xi], list(range(len(xi)))
    if {"xy": True, "ij": False}[indexing] and len(xi) > 1:
        order[:2] = 1, 0
    sizes = [lines[each].sizes[0] for each in order]
    return tuple(
        current.get().lazy(
            [ONE if sparse and other != axis else size for other, size in enumerate(sizes)],
            line.at([index(f"#{axis}")]),
        )
        for line, axis in zip(lines, order, strict=True)
    )


def triangle(is_lower: bool, m: Any, k: Any = 0) -> Tensor:
    m, offset = tensor(m), whole(k)
    m = spread(m, m.sizes * 2) if m.ndim == 1 else m
    zero, sign = converted(tensor(0), m.type), ex.AT_MOST if is_lower else ex.AT_LEAST
    return formula(
        m.sizes, lambda at: ex.select(ex.predicate(sign, at[-1], at[-2] + offset), m.element, zero)
    )


@translates(np.diag)
def _diag(v: Any, k: Any = 0) -> Tensor:
    v, offset = tensor(v), operator.index(k)
    if v.ndim == 2:
        return diagonal(v, offset)
    (size,), zero = v.sizes, converted(tensor(0), v.type)

    def element(at: list[Index]) -> ex.Expr:
        own = as_index(ex.least(at[offset < 0], size - 1)) if offset else at[0]
        return ex.select(ex.predicate(ex.EQUAL, at[1], at[0] + offset), v.at([own]), zero)

    return formula([size + abs(offset)] * 2, element)


TRANSLATIONS.update(
    {
        np.tril: functools.partial(triangle, True),
        np.triu: functools.partial(triangle, False),
        np.vstack: lambda tup: concatenate([at_least(2, each) for each in tup]),
    }
)
