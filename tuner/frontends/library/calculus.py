"""Differences, integrals, searches and interpolation."""

import operator
from typing import Any

import numpy as np

from tuner.frontends import checks, writes
from tuner.frontends.library.arithmetic import choose, ufunc
from tuner.frontends.library.assembly import concatenate
from tuner.frontends.library.creation import full
from tuner.frontends.library.operands import as_type, axes_of, equal_sizes, tensor, whole
from tuner.frontends.library.reductions import reduce
from tuner.frontends.library.shapes import along, expand
from tuner.frontends.spelling import literal
from tuner.frontends.trace import current, formula
from tuner.frontends.values import TRANSLATIONS, Refusal, Tensor, axes, is_number, translates
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Index, as_index, index
from tuner.ir.tree import Assign


def _neighbours(a: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    a = current.get().reusable(a)
    return a[along(axis, slice(-1))], a[along(axis, slice(1, None))]


@translates(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Tensor:
    own = tensor(a)
    (axis,), parts = axes_of(axis, own.ndim), [p for p in (prepend, own, append) if p is not None]
    if parts[1:]:
        edge = [1 if each == axis else size for each, size in enumerate(own.shape)]
        own = concatenate([full(edge, p) if is_number(p) else p for p in parts], axis)
    for _ in range(operator.index(n)):
        before, after = _neighbours(own, axis)
        own = after != before if own.type == "bool" else after - before
    return own


@translates(np.gradient)
def _gradient(f: Any, *spacing: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = tensor(f)
    if edge_order != 1 or not all(map(is_number, spacing)):
        raise Refusal("np.gradient is compiled for even spacing and edge_order=1. Use slices")
    f = current.get().reusable(f if f.dtype.kind in "fc" else as_type(f, float))
    over, slopes = axes_of(axis, f.ndim), []
    steps = spacing if len(spacing) > 1 else (spacing or (1.0,)) * len(over)
    for each, step in zip(over, steps, strict=True):
        if not current.get().bounds.requires(f.sizes[each] - 2):
            raise ValueError("an axis is too short for a gradient")
        low, high, own = axes(f.ndim), axes(f.ndim), index(f"#{each}")
        low[each], high[each] = ex.greatest(own - 1, index(0)), ex.least(own + 1, f.sizes[each] - 1)
        rise = Tensor(f.sizes, f.at(high)) - Tensor(f.sizes, f.at(low))
        ends = (
            ex.predicate(ex.LESS, own, index(1)),
            ex.predicate(ex.AT_LEAST, own, f.sizes[each] - 1),
        )
        run = choose(
            Tensor(f.sizes, ex.predicate(ex.OR, *ends)),
            *(as_type(n * step, f.dtype) for n in (1, 2.0)),
        )
        slopes.append(rise / run)
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@translates(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Tensor:
    y = tensor(y)
    (axis,) = axes_of(axis, y.ndim)
    if x is not None:
        is_line = tensor(x).ndim == 1
        dx = _diff(x, axis=0 if is_line else axis)
        dx = expand(dx, tuple(range(1, y.ndim - axis))) if is_line else dx
    before, after = _neighbours(y, axis)
    return reduce(np.add, dx * (after + before) / 2.0, axis)


@translates(np.searchsorted, "searchsorted")
def search_sorted(a: Any, v: Any, side: str = "left") -> Tensor:
    """By bisection, with as many steps for every value."""
    trace, table, values = current.get(), tensor(a), tensor(v)
    dtype = np.result_type(table.dtype, values.dtype)
    table, values = (trace.stored(as_type(each, dtype)) for each in (table, values))
    (size,), result = table.sizes, trace.allocate(values.sizes, "int64", "place")
    if not trace.bounds.requires(size - 1):
        raise Refusal("a table that is searched may be empty")
    bits = ufunc(np.floor, ufunc(np.log2, as_type(table.shape[0], float) + 0.5))
    steps = whole(as_type(bits, "int64")) + 1
    writes.assign(result, Tensor(result.sizes, index(0)))

    def narrow(at: list[Index]) -> Assign:
        *own, step = at
        place, value = result.place(own), values.at(own)
        stride = ex.Cast(ex.Apply("({0} << {1})", (index(1), steps - step - 1), None), "int64")
        probe = ex.least(as_index(place) + as_index(stride), size)
        entry = table.at([probe - 1])
        is_past: Expr = ex.predicate(ex.LESS if side == "left" else ex.AT_MOST, entry, value)
        if dtype.kind == "f":  # NaN comes after all numbers.
            is_nan = ex.predicate(ex.UNEQUAL, value, value)
            has_number = (
                ex.predicate(ex.EQUAL, entry, entry) if side == "left" else literal(1, "bool")
            )
            is_past = ex.predicate(ex.OR, is_past, ex.predicate(ex.AND, is_nan, has_number))
        return Assign(place, ex.select(is_past, probe, place))

    trace.for_each([*values.sizes, steps], narrow, is_ordered=True)
    return result


@translates(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    trace, dtype = current.get(), np.result_type(tensor(fp).dtype, float)
    x, xp, fp = (trace.reusable(as_type(a, t)) for a, t in ((x, float), (xp, float), (fp, dtype)))
    equal_sizes([xp, fp])
    if not trace.bounds.requires(xp.sizes[0] - 2):
        raise Refusal("np.interp is compiled for two points or more")
    after = as_index(search_sorted(xp, x, "right").element)
    after = ex.least(ex.greatest(after, index(1)), xp.sizes[0] - 1)
    x0, x1, f0, f1 = (Tensor(x.sizes, a.at([i])) for a in (xp, fp) for i in (after - 1, after))
    inside = choose(x == x0, f0, choose(x == x1, f1, (f1 - f0) / (x1 - x0) * (x - x0) + f0))
    low, high = fp[0] if left is None else left, fp[-1] if right is None else right
    return choose(x < xp[0], as_type(low, dtype), choose(x > xp[-1], as_type(high, dtype), inside))


@translates(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    a, v, bounds = tensor(a), tensor(v), current.get().bounds
    if not bounds.requires(a.sizes[0] - v.sizes[0]):
        a, v = v, a
        if not bounds.requires(a.sizes[0] - v.sizes[0]):
            raise Refusal("either operand of np.convolve may be the longer one. Write a loop")
    width = v.shape[0]
    margin = {"full": width - 1, "same": (width // 2, (width - 1) // 2), "valid": 0}[mode]
    padded = TRANSLATIONS[np.pad](a, margin)
    windows = TRANSLATIONS[np.lib.stride_tricks.sliding_window_view](padded, width)
    result: Tensor = windows @ v[::-1]
    return result


@translates(np.polyval)
def _polynomial(p: Any, x: Any) -> Any:
    x = current.get().reusable(tensor(x))
    value = formula(x.sizes, lambda _: literal(0, x.type))
    for coefficient in p:
        value = value * x + as_type(coefficient, tensor(coefficient).dtype)
    return value


@translates(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    trace, bins = current.get(), current.get().reusable(tensor(bins))
    if trace.status is None:
        raise Refusal("np.digitize depends on the order of its bins. Use np.searchsorted")
    is_rising = bins[0] <= bins[-1]
    checks.limit((), is_rising.element)
    return search_sorted(bins, x, "left" if right else "right")
