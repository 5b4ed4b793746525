"""New arrays, and conversions."""

import functools
import operator
from typing import Any

import numpy as np

from tuner.frontends.library import in_caller
from tuner.frontends.library.arithmetic import choose, ufunc
from tuner.frontends.library.assembly import stack, triangle
from tuner.frontends.library.operands import (
    ONE,
    as_type,
    common_type,
    converted,
    natural,
    sizes_of,
    spread,
    tensor,
    whole,
)
from tuner.frontends.library.shapes import expand
from tuner.frontends.trace import current, formula, type_name
from tuner.frontends.values import TRANSLATIONS, Refusal, Tensor, is_number, translates
from tuner.ir import dtypes
from tuner.ir import expressions as ex


def _in_order(a: Tensor, order: str | None) -> Tensor:
    """For an array that nothing has seen yet."""
    if order == "F" and a.ndim > 1:
        storage = current.get().stored(a).storage
        assert storage is not None
        storage.order = "F"
    a.is_laid_out = order == "C"
    if a.storage:
        a.storage.is_laid_out = a.is_laid_out
    return a


@translates(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Tensor:
    value, sizes = tensor(fill_value), sizes_of(shape)
    if not sizes:
        raise Refusal("an array without dimensions is made. Use a number")
    element = converted(spread(value, sizes), value.type if dtype is None else type_name(dtype))
    return _in_order(current.get().lazy(sizes, element), order)


@translates(np.empty, np.ndarray)
def _empty(shape: Any, dtype: Any = None, order: str = "C") -> Tensor:
    return _in_order(current.get().allocate(sizes_of(shape), dtype), order)


def _filled(value: int, shape: Any, dtype: Any = None, order: str = "C") -> Tensor:
    return full(shape, value, np.dtype(dtype), order)


def _order_of(a: Tensor, order: str) -> str:
    storage = a.storage if order in ("K", "A") and a.is_whole else None
    is_known = storage and not storage.permutation and (storage.is_laid_out or storage.order == "F")
    return storage.order if storage and is_known else order


@translates(np.full_like)
def _like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Tensor:
    a = tensor(a)
    shape, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
    if fill_value is None:
        return _empty(shape, dtype, _order_of(a, order))
    return full(shape, fill_value, dtype, _order_of(a, order))


def _filled_like(value: int | None, a: Any, *args: Any, **options: Any) -> Tensor:
    return _like(a, value, *args, **options)


def _array(
    a: Any, dtype: Any = None, *, copy: Any = True, order: str = "K", ndmin: int = 0
) -> Tensor:
    own = tensor(a, dtype)
    is_new = own is not a and bool(own.sizes)
    if own.ndim < ndmin:
        own = expand(own, tuple(range(ndmin - own.ndim)))
    is_alike = dtype is None or np.dtype(dtype) == own.dtype
    if is_alike and not own.is_weak and (is_new or not copy):
        return own
    return _in_order(as_type(own, own.dtype if dtype is None else dtype), _order_of(own, order))


@translates(np.array)
def _new_array(*args: Any, **options: Any) -> Tensor:
    result = _array(*args, **options)
    if not result.sizes:
        result = current.get().copy(result)
        result.is_boxed = True
    return result


@translates(np.asarray, np.asanyarray)
def _as_array(a: Any, dtype: Any = None) -> Tensor:
    result = _new_array(a, dtype, copy=None)
    return a if getattr(a, "is_boxed", False) and result.type == a.type else result


def _contiguous(order: str, a: Any, dtype: Any = None) -> Tensor:
    a = tensor(a)
    is_there = a.is_whole and a.storage is not None and (a.storage.order == order or a.ndim == 1)
    result = _array(a, dtype, copy=not is_there, order=order)
    if a.storage is not None and result.type == a.type:
        a.storage.must_be_dense = True
        if not is_there:  # NumPy copies it only if it has gaps.
            result.views = a.storage
    return result


@translates("astype", np.astype)
def _converted(a: Tensor, dtype: Any, *, order: str = "K", copy: bool = True) -> Tensor:
    return _array(a, np.dtype(dtype), copy=copy, order=order)


@translates(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    start, stop = (0, start) if stop is None else (start, stop)
    if all(tensor(each).dtype.kind in "iub" for each in (start, stop, step)):
        result = tensor(TRANSLATIONS[range](start, stop, step))
        return result if dtype is None else as_type(result, dtype)
    count = ufunc(np.ceil, ufunc(np.divide, stop - start, step))
    count = in_caller.noted(count, "np.ceil(({1} - {0}) / {2})", [start, stop, step])
    count = TRANSLATIONS[int](count)
    steps = formula([natural(whole(count))], lambda at: at[0])
    return as_type(start + steps * ((start + step) - start), dtype or "float64")


@translates(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
) -> Any:
    if not is_number(start) or not is_number(stop):
        raise Refusal("np.linspace between arrays is not compiled. Scale np.linspace(0, 1, n)")
    own = np.result_type(
        *(1.0 if tensor(v).is_weak else tensor(v).dtype for v in (start, stop)), 1.0
    )
    start, stop, steps = as_type(start, own), as_type(stop, own), arange(num)
    step = current.get().stored((stop - start) / as_type(ufunc(np.maximum, num - endpoint, 1), own))
    values = as_type(steps, own) * step + start
    if endpoint:
        values = choose(steps == ufunc(np.maximum, num - 1, 1), stop, values)
    if dtype is not None:
        values = as_type(ufunc(np.floor, values) if np.dtype(dtype).kind in "iu" else values, dtype)
    return (values, step) if retstep else values


@translates(np.logspace)
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return ufunc(np.power, base, linspace(start, stop, num, endpoint))


@translates(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tensor:
    sizes, offset = sizes_of((N, N if M is None else M)), whole(k)
    return as_type(formula(sizes, lambda at: ex.predicate(ex.EQUAL, at[1], at[0] + offset)), dtype)


@translates(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tensor:
    return triangle(True, _filled(1, (N, N if M is None else M), dtype), k)


@translates(np.indices)
def _indices(dimensions: Any, dtype: Any = int) -> Tensor:
    return stack(_grid([arange(each, dtype=dtype) for each in dimensions], is_open=False))


def _grid(lines: list[Tensor], *, is_open: bool) -> tuple[Tensor, ...]:
    grid: tuple[Tensor, ...] = TRANSLATIONS[np.meshgrid](*lines, indexing="ij", sparse=is_open)
    return grid


def _sliced_grid(is_open: bool, key: Any) -> Any:
    """For `np.mgrid` and `np.ogrid`."""
    lines = [
        linspace(part.start or 0, part.stop, int(abs(part.step)))
        if isinstance(part.step, complex)
        else arange(0 if part.start is None else part.start, part.stop, part.step or 1)
        for part in (key if isinstance(key, tuple) else [key])
    ]
    dtype = np.result_type(*(line.dtype for line in lines))
    grid = _grid([as_type(line, dtype) for line in lines], is_open=is_open)
    return grid[0] if not isinstance(key, tuple) else grid if is_open else stack(grid)


@translates(np.fromfunction)
def _from_function(function: Any, shape: Any, *, dtype: Any = float) -> Any:
    return function(*_grid([arange(each, dtype=dtype) for each in shape], is_open=False))


@translates(np.fft.fftfreq)
def _frequencies(n: Any, d: Any = 1.0) -> Any:
    steps = arange(n)
    return choose(steps < (n + 1) // 2, steps, steps - n) * (1.0 / (n * d))


def _triangle_indices(is_lower: bool, n: Any, k: Any = 0, m: Any = None) -> Any:
    return TRANSLATIONS[np.nonzero](
        triangle(is_lower, _filled(1, (n, n if m is None else m), bool), k)
    )


def _joined(is_by_columns: bool, key: Any) -> Any:
    """For `np.r_` and `np.c_`."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if any(isinstance(each, str) for each in parts):
        raise Refusal("np.r_ and np.c_ are compiled without a directive. Use np.concatenate")
    parts = [_sliced_grid(False, p) if isinstance(p, slice) else tensor(p) for p in parts]
    parts = [as_type(each, common_type(*parts)) for each in parts]
    parts = [each if each.sizes else expand(each, 0) for each in parts]
    return TRANSLATIONS[np.column_stack if is_by_columns else np.concatenate](parts)


@translates("item")
def _item(a: Tensor) -> Any:
    if any(size != ONE for size in a.sizes):
        raise ValueError("only an array of one element has an item")
    kind = {"b": bool, "f": float, "c": complex}.get(a.dtype.kind, int)
    return TRANSLATIONS[kind](a[(0,) * a.ndim])


TRANSLATIONS.update(
    {
        (operator.getitem, type(np.r_)): functools.partial(_joined, False),
        (operator.getitem, type(np.c_)): functools.partial(_joined, True),
        np.tril_indices: functools.partial(_triangle_indices, True),
        np.triu_indices: functools.partial(_triangle_indices, False),
        np.zeros: functools.partial(_filled, 0),
        np.ones: functools.partial(_filled, 1),
        np.zeros_like: functools.partial(_filled_like, 0),
        np.ones_like: functools.partial(_filled_like, 1),
        np.empty_like: functools.partial(_filled_like, None),
        np.identity: lambda n, dtype=float: _eye(n, dtype=dtype),
        np.copy: lambda a, order="K": _array(a, order=order),
        "copy": lambda a, order="C": _array(a, order=order),
        np.ascontiguousarray: functools.partial(_contiguous, "C"),
        np.asfortranarray: functools.partial(_contiguous, "F"),
        (operator.getitem, type(np.mgrid)): functools.partial(_sliced_grid, False),
        (operator.getitem, type(np.ogrid)): functools.partial(_sliced_grid, True),
    }
)
for _name in dtypes.ALL:
    TRANSLATIONS[np.dtype(_name).type] = functools.partial(as_type, dtype=_name)
