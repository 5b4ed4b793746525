"""Sums, extremes and their running forms, and the methods of NumPy's universal functions."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tuner.frontends import checks, writes
from tuner.frontends.library import indexing
from tuner.frontends.library.arithmetic import choose, ufunc
from tuner.frontends.library.operands import ONE, as_type, axes_of, into, spread, tensor
from tuner.frontends.library.shapes import along, expand, ravel
from tuner.frontends.masks import neutral
from tuner.frontends.spelling import literal
from tuner.frontends.trace import current, formula, type_name
from tuner.frontends.values import TRANSLATIONS, Refusal, Tensor, axes, translates
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, index
from tuner.ir.tree import Assign

#: Each with its operator, and the name of the function that reduces with it.
_REDUCING = {
    np.add: (ex.ADD, "sum"),
    np.multiply: (ex.MULTIPLY, "prod"),
    np.minimum: (ex.MIN, "min"),
    np.maximum: (ex.MAX, "max"),
    np.logical_and: (ex.MIN, "all"),
    np.logical_or: (ex.MAX, "any"),
}


def fold(operator: str, a: Tensor, over: Sequence[int]) -> Tensor:
    """In the array's own type, and in any order."""
    trace, kept = current.get(), [axis for axis in range(a.ndim) if axis not in over]
    result, order = trace.allocate([a.sizes[axis] for axis in kept], a.type), [*kept, *over]
    writes.assign(result, Tensor(result.sizes, neutral(operator, a.type)))

    def update(at: list[Index]) -> Assign:
        place = result.place(at[: len(kept)])
        return Assign(place, a.at([at[order.index(axis)] for axis in range(a.ndim)]), operator)

    trace.for_each([a.sizes[axis] for axis in order], update, reduced=len(over))
    return result


def _type_of(function: Any, a: Tensor, dtype: Any) -> str:
    if dtype is not None:
        return type_name(dtype)
    return type_name(function.reduce(np.ones(1, a.dtype)).dtype)


def _extreme(operator: str, a: Tensor, over: Sequence[int]) -> Tensor:
    """A plain comparison loses NaN, so those are summed beside it."""
    if a.dtype.kind == "c":
        raise Refusal("complex numbers are ordered. Compare their `abs` or `.real`")
    if a.dtype.kind != "f":
        return fold(operator, a, over)
    a = _for_two_passes(a)
    best, missing = fold(operator, a, over), fold(ex.ADD, choose(a != a, a, 0), over)
    result: Tensor = choose(missing != missing, missing, best)
    return result


def _for_two_passes(a: Tensor) -> Tensor:
    trace = current.get()
    return trace.reusable(a) if trace.selections.keys().isdisjoint(a.sizes) else a


def _require_elements(a: Tensor, over: Sequence[int]) -> None:
    trace = current.get()
    for size in (a.sizes[axis] for axis in over):
        if not trace.bounds.proves(size - 1):
            test = ex.predicate(ex.GREATER, size, index(0))
            checks.check((), test, ValueError, "an empty array has no least or greatest element")


def reduce(
    function: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    a, (operator, name) = tensor(a), _REDUCING[function]
    dtype, over = _type_of(function, a, dtype), axes_of(axis, a.ndim)
    a = as_type(a, dtype)
    if where is not True:
        a = choose(where, a, Tensor((), neutral(operator, dtype)))
    if operator in (ex.MIN, ex.MAX):
        if name in ("min", "max") and initial is None:
            _require_elements(a, over)
        result = _extreme(operator, a, over)
    elif dtype == "bool":
        result = fold(ex.MAX if operator == ex.ADD else ex.MIN, a, over)
    elif operator == ex.ADD and dtype in ("float32", "complex64"):
        # NumPy adds in pairs, which a running sum only matches with more digits.
        result = as_type(fold(operator, as_type(a, np.result_type(dtype, float)), over), dtype)
    else:
        result = fold(operator, a, over)
    if initial is not None:
        result = ufunc(function, result, as_type(initial, dtype))
    return into(out, expand(result, over) if keepdims else result)


def _without_type(function: Any, a: Any, axis: Any = None, *args: Any, **options: Any) -> Tensor:
    return reduce(function, a, axis, None, *args, **options)


def _position(function: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The first place that holds the extreme, or a NaN."""
    a = current.get().reusable(tensor(a))
    over = axes_of(axis, a.ndim)
    is_best = (a == reduce(function, a, axis, keepdims=True)) | ufunc(np.isnan, a)
    flat = functools.reduce(lambda sum_, n: sum_ * a.sizes[n] + axes(a.ndim)[n], over, index(0))
    places = choose(is_best, formula(a.sizes, lambda _: flat), Tensor((), neutral(ex.MIN, "int64")))
    result = fold(ex.MIN, places, over)
    return expand(result, over) if keepdims else result


def accumulate(
    function: Any, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Tensor:
    trace, a = current.get(), ravel(a) if axis is None or not tensor(a).ndim else tensor(a)
    (axis,) = axes_of(axis or 0, a.ndim)
    result = trace.stored(as_type(a, _type_of(function, a, dtype)))
    own, before = (result[along(axis, part)] for part in (slice(1, None), slice(-1)))
    with trace.lazily():
        step = ufunc(function, before, own)

    def update(at: list[Index]) -> Assign:
        place = own.place(at)
        return Assign(place, step.at(at))

    trace.for_each(own.sizes, update, is_ordered=True)
    return into(out, result)


def scatter(function: Any, a: Tensor, indices: Any, b: Any) -> None:
    """`ufunc.at`, where an element may be updated several times."""
    place, value = indexing.target(a, indices), tensor(b)
    if function is np.subtract:
        function, value = np.add, tensor(-value)
    is_plain = function in (np.add, np.multiply) or a.dtype.kind in "iu"
    if (
        not is_plain
        or a.type == "bool"
        or np.result_type(a.dtype, value.dtype).kind != a.dtype.kind
    ):
        raise Refusal(f"np.{function.__name__}.at is not compiled for these types. Write a loop")
    writes.update(place, spread(as_type(value, a.type), place.sizes), _REDUCING[function][0])


def _outer(function: Any, a: Any, b: Any) -> Any:
    a, b = tensor(a), tensor(b)
    return ufunc(function, expand(a, tuple(range(a.ndim, a.ndim + b.ndim))), b)


def method(function: Any, name: str) -> Any:
    """The translation of a method such as `np.add.reduce`, if there is one."""
    if name == "outer" and function in TRANSLATIONS:
        return functools.partial(_outer, function)
    if name == "at" and function in (*_REDUCING, np.subtract):
        return functools.partial(scatter, function)
    if function not in _REDUCING or name not in ("reduce", "accumulate"):
        return None
    own = reduce if name == "reduce" else accumulate
    return lambda a, axis=0, *args, **options: own(function, a, axis, *args, **options)


@translates(np.count_nonzero)
def count_true(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return reduce(np.add, as_type(a, bool), axis, keepdims=keepdims)


@translates(np.bincount)
def bin_count(x: Any, weights: Any = None, minlength: Any = 0) -> Tensor:
    """With a `minlength`, Python serves the calls that have a number beyond it."""
    trace, x = current.get(), current.get().reusable(tensor(x))
    is_open = isinstance(minlength, int) and not minlength
    length = reduce(np.maximum, as_type(x, "int64"), initial=-1) + 1 if is_open else minlength
    if not is_open and trace.status is None:
        raise Refusal("the length of np.bincount depends on the data. Use np.add.at, or `jit`")
    counts = trace.stored(TRANSLATIONS[np.zeros](length, int if weights is None else float))
    test = ex.predicate(ex.AT_LEAST, x.element, literal(0, x.type))
    checks.check(x.sizes, test, ValueError, "np.bincount got a negative number")
    if not is_open:
        checks.limit(x.sizes, (x < length).element)
    scatter(np.add, counts, x, 1 if weights is None else weights)
    return counts


def count_of(a: Tensor, axis: Any) -> Any:
    """How many elements go into each result."""
    return Tensor([a.sizes[each] for each in axes_of(axis, a.ndim)] or [ONE], a.element).size


for _function, (_, _name) in _REDUCING.items():
    _own = reduce if _name in ("sum", "prod") else _without_type
    translates(getattr(np, _name), _name)(functools.partial(_own, _function))
for _function, _name in ((np.minimum, "min"), (np.maximum, "max")):
    TRANSLATIONS[getattr(np, f"a{_name}")] = TRANSLATIONS[_name]
    translates(getattr(np, f"arg{_name}"), f"arg{_name}")(functools.partial(_position, _function))
for _function, _name in ((np.add, "cumsum"), (np.multiply, "cumprod")):
    translates(getattr(np, _name), _name)(functools.partial(accumulate, _function))
