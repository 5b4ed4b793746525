"""Means, spreads and histograms."""

import functools
from typing import Any

import numpy as np

from tuner.frontends import checks, writes
from tuner.frontends.library.arithmetic import choose, ufunc
from tuner.frontends.library.assembly import concatenate
from tuner.frontends.library.composites import is_close
from tuner.frontends.library.creation import full, linspace
from tuner.frontends.library.operands import as_type, axes_of, into, tensor
from tuner.frontends.library.reductions import count_of, count_true, reduce
from tuner.frontends.library.shapes import expand, ravel
from tuner.frontends.trace import current
from tuner.frontends.values import TRANSLATIONS, Refusal, Tensor, is_number, translates
from tuner.ir import expressions as ex
from tuner.ir.expressions import as_index


def _fractional(a: Tensor, dtype: Any = None) -> Any:
    return np.dtype(dtype or (a.dtype if a.dtype.kind in "fc" else float))


def _divided(total: Tensor, count: Any) -> Tensor:
    quotient: Tensor = total / as_type(count, np.finfo(total.dtype).dtype)
    return quotient


@translates(np.mean, "mean")
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Tensor:
    a = tensor(a)
    total = reduce(np.add, a, axis, _fractional(a, dtype), keepdims=keepdims)
    return into(out, _divided(total, count_of(a, axis)))


@translates(np.var, "var")
def _variance(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Tensor:
    trace, a = current.get(), tensor(a)
    a = trace.reusable(a) if trace.selections.keys().isdisjoint(a.sizes) else a
    apart = a - _mean(a, axis, dtype, keepdims=True)
    total = reduce(
        np.add, abs(apart) ** 2 if apart.dtype.kind == "c" else apart**2, axis, keepdims=keepdims
    )
    return _divided(total, ufunc(np.maximum, count_of(a, axis) - ddof, 0))


@translates(np.std, "std")
def _deviation(*args: Any, **options: Any) -> Any:
    return ufunc(np.sqrt, _variance(*args, **options))


@translates(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return _mean(a, axis)
    a, weights = tensor(a), current.get().reusable(tensor(weights))
    if weights.ndim != a.ndim:
        others = set(range(a.ndim)).difference(axes_of(axis, a.ndim))
        weights = expand(weights, tuple(others))
    dtype = np.result_type(a.dtype, weights.dtype, _fractional(a))
    total = reduce(np.add, weights, axis, dtype)
    checks.check(total.sizes, (total != 0).element, ZeroDivisionError, "the weights sum to 0")
    return reduce(np.add, ufunc(np.multiply, a, weights, dtype=dtype), axis) / total


@translates(np.ptp)
def _range(a: Any, axis: Any = None) -> Any:
    a = current.get().reusable(tensor(a))
    return reduce(np.maximum, a, axis) - reduce(np.minimum, a, axis)


def _without_nan(function: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """`function` is None for the mean."""
    a = current.get().reusable(tensor(a))
    is_there = ~ufunc(np.isnan, a)
    result = reduce(function or np.add, a, axis, keepdims=keepdims, where=is_there)
    if function is np.add or (function and a.dtype.kind != "f"):
        return result
    count = count_true(is_there, axis, keepdims=keepdims)
    return (
        choose(count > 0, result, np.nan)
        if function
        else _divided(as_type(result, _fractional(a)), count)
    )


@translates(np.cov)
def _covariance(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False) -> Any:
    parts = [
        a[None] if a.ndim == 1 else a if rowvar else a.T
        for a in map(tensor, [m, y][: 1 + (y is not None)])
    ]
    rows = as_type(
        concatenate(parts) if parts[1:] else parts[0], np.result_type(parts[0].dtype, float)
    )
    rows = current.get().reusable(rows)
    apart = current.get().stored(rows - _mean(rows, 1, keepdims=True))
    return _divided(apart @ apart.T.conj(), rows.shape[1] - (not bias)).squeeze()


@translates(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, *, weights: Any = None
) -> tuple[Tensor, Tensor]:
    trace, a = current.get(), current.get().reusable(ravel(a))
    if not is_number(bins):
        raise Refusal("np.histogram is compiled for a number of equal bins. Use np.searchsorted")
    dtype = _fractional(a)
    low, high = range or (reduce(np.minimum, a), reduce(np.maximum, a))
    low, high = (trace.stored(as_type(each, dtype)) for each in (low, high))
    is_valid = ufunc(np.isfinite, high - low) & (low <= high)
    checks.check((), is_valid.element, ValueError, "the range of a histogram is not finite")
    margin = as_type(choose(low == high, 0.5, 0.0), dtype)
    low, high = trace.stored(low - margin), trace.stored(high + margin)
    edges, last = trace.stored(linspace(low, high, bins + 1)), bins - 1
    is_inside = (a >= low) & (a <= high)
    guess = as_type(choose(is_inside, (a - low) / (high - low) * as_type(bins, dtype), 0), int)
    guess = trace.stored(ufunc(np.minimum, guess, last))

    def edge(offset: int) -> Tensor:
        return Tensor(a.sizes, edges.at([as_index(guess.element) + offset]))

    # The edges decide where rounding has put a value into a neighbouring bin.
    step = as_type((a >= edge(1)) & (guess != last), int) - as_type(a < edge(0), int)
    place = trace.stored(choose(is_inside, guess + step, 0))
    amount = choose(is_inside, 1 if weights is None else ravel(weights), 0)
    counts = trace.stored(full(bins, 0, amount.dtype))
    writes.update(Tensor(a.sizes, counts.at([as_index(place.element)])), amount, ex.ADD)
    return counts, edges


@translates(np.array_equal)
def _equal(a1: Any, a2: Any) -> Any:
    a, b = tensor(a1), tensor(a2)
    return a.shape == b.shape and TRANSLATIONS[bool](reduce(np.logical_and, a == b))


TRANSLATIONS.update(
    {
        np.allclose: lambda *args, **options: TRANSLATIONS[bool](is_close(*args, **options).all()),
        np.nansum: functools.partial(_without_nan, np.add),
        np.nanmin: functools.partial(_without_nan, np.minimum),
        np.nanmax: functools.partial(_without_nan, np.maximum),
        np.nanmean: functools.partial(_without_nan, None),
    }
)
