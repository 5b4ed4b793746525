"""Python's built-in functions, and the module `math`."""

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from tuner.frontends import checks
from tuner.frontends.library import in_caller, integers
from tuner.frontends.library.arithmetic import applied, elementwise, ufunc
from tuner.frontends.library.composites import rounded
from tuner.frontends.library.operands import (
    ONE,
    as_type,
    common_type,
    may_adopt,
    natural,
    rearranged,
    same_size,
    sample,
    sizes_of,
    tensor,
    whole,
)
from tuner.frontends.library.operators import check_pole, in_range, weak
from tuner.frontends.library.reductions import reduce
from tuner.frontends.trace import current
from tuner.frontends.values import (
    TRANSLATIONS,
    Counted,
    Instance,
    NeedsConstant,
    Refusal,
    Tensor,
    axes,
    integer,
    is_array,
    translates,
)
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, index

#: The most turns of a loop or a comprehension that are written out.
MOST_UNROLLED = 256
#: A size is only compiled in for a loop of at most this many turns.
_MOST_FIXED = 32


@translates(operator.index)
def constant(value: Tensor) -> int:
    if value.sizes or value.dtype.kind not in "iub":
        raise TypeError(f"{'an array' if value.sizes else 'a float'} is used as an integer")
    if (known := current.get().bounds.fixed(value.element)) is None:
        raise NeedsConstant(
            "a number that the program computes picks from a list, or sets an axis. Use an array"
        )
    return known


@translates(operator.truth)
def _truth(value: Tensor) -> bool:
    test = truth(value)
    known = current.get().bounds.fixed(test.element) if isinstance(test, Tensor) else test
    if known is None:
        raise NeedsConstant("a container or a comprehension depends on a value. Write a loop")
    return bool(known)


@translates(bool)
def truth(value: Any = False) -> Any:
    """One of Python's truth values, which may be known only to the running program."""
    if isinstance(value, Counted):
        return truth(integer(value.count) > 0)
    if not isinstance(value, Tensor):
        return bool(value)
    if any(size != ONE for size in value.sizes):
        raise ValueError("the truth value of an array is ambiguous")
    number = value[(0,) * value.ndim] if value.sizes else value
    return weak(number if number.type == "bool" else number != 0)


@translates(range)
def _range(start: Any, stop: Any = None, step: Any = 1) -> Counted:
    first, end, stride = map(whole, (0, start, step) if stop is None else (start, stop, step))
    trace, bounds = current.get(), current.get().bounds
    if stride == index(0):
        raise ValueError("the step of a range is zero")
    sign = next((sign for sign in (1, -1) if bounds.proves(stride * sign - 1)), None)
    if sign is None:
        integers.check_divisor(tensor(integer(stride)))
        count = -ufunc(np.floor_divide, integer(first - end), integer(stride))
        turns = whole(count) if isinstance(count, Tensor) else index(int(count))
    else:
        turns = ex.quotient((end - first + stride) * sign - 1, stride * sign)

    def item(at: Index) -> Any:
        if (
            sign
            and stride != index(sign)
            and at.terms
            and at.variables <= trace.variables | bounds.hints.keys()
        ):
            bounds.know((end - first - at * stride) * sign - 1, at * stride * sign)
        return integer(first + at * stride)

    return Counted(turns, item)


def counted(value: Any) -> Counted | None:
    if isinstance(value, Counted):
        return value
    if not is_array(value):
        return None
    rows, rest = current.get().stored(value), value.ndim - 1
    return Counted(
        rows.sizes[0],
        lambda i: rearranged(rows, rows.sizes[1:], lambda _: [i, *axes(rest)]),
        (rows,),
    )


@translates(iter)
def _unrolled(value: Any) -> Any:
    if (own := counted(value)) is None:
        if isinstance(value, Tensor):
            raise TypeError("a number is not iterable")
        return iter(value)
    bounds = current.get().bounds
    count = bounds.hint(own.count)
    if count is None or count > (_MOST_FIXED if own.count.terms else MOST_UNROLLED):
        raise NeedsConstant("a long or varying range is written out. Fill an array in a `for` loop")
    bounds.fixed(own.count)
    return (own.item(index(at)) for at in range(count))


@translates(len)
def _length(value: Any) -> Any:
    if isinstance(value, Counted):
        return integer(natural(value.count))
    return value.shape[0] if is_array(value) else len(value)


@translates(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if (own := counted(iterable)) is None:
        return enumerate(iterable, start)
    return Counted(own.count, lambda at: (integer(at) + start, own.item(at)), own.sources)


@translates(zip)
def _zip(*given: Any, strict: bool = False) -> Any:
    parts = [own for each in given if (own := counted(each))]
    if not parts or len(parts) < len(given):
        return zip(*given, strict=strict)
    bounds, count = current.get().bounds, parts[0].count
    for part in parts[1:]:
        is_alike = (strict or bounds.is_bold) and bounds.hint(count - part.count) == 0
        if is_alike or strict:
            same_size(count, part.count)
        else:
            count = ex.least(count, part.count)
    return Counted(count, lambda at: tuple(p.item(at) for p in parts), tuple(parts))


@translates(np.ndindex)
def _all_indices(*shape: Any) -> Counted:
    sizes = sizes_of(shape[0] if len(shape) == 1 else shape)

    def item(at: Index) -> tuple[Any, ...]:
        found = []
        for size in reversed(sizes):
            above = ex.quotient(at, size)
            found.append(
                integer(
                    current.get().let(at - above * size, (index(0), size - 1))
                    if at.terms
                    else at - above * size
                )
            )
            at = above
        return tuple(reversed(found))

    return Counted(math.prod(sizes, start=ONE), item)


@translates(reversed)
def _reversed(value: Any) -> Any:
    if (own := counted(value)) is None:
        return reversed(value)
    return Counted(own.count, lambda at: own.item(own.count - at - 1), own.sources)


@translates(isinstance)
def _is_instance(value: Any, kinds: Any) -> bool:
    if isinstance(value, Tensor):
        return issubclass(np.ndarray if value.sizes else type(sample(value)), kinds)
    if isinstance(value, Instance | Counted):
        return issubclass(value.kind if isinstance(value, Instance) else range, kinds)
    return issubclass(getattr(value, "outside_type", type(value)), kinds)


@translates(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    if not is_array(iterable):
        return sum(iterable, start)
    dtype = int if iterable.type == "bool" else iterable.dtype
    return start + reduce(np.add, iterable, 0, dtype)


def _extreme(name: str, *given: Any, **options: Any) -> Any:
    """The earlier value stays unless a later one beats it."""
    if len(given) == 1 and is_array(given[0]):
        a, function = given[0], np.minimum if name == "min" else np.maximum
        if a.ndim > 1 or options:
            raise Refusal(f"{name}() of this array is not compiled. Use np.{name}")
        first, best = a[0], reduce(function, a, where=a == a)
        return TRANSLATIONS[np.where](first != first, first, best)
    values = list(given[0] if len(given) == 1 else given)
    if options or not any(isinstance(each, Tensor) for each in values):
        return {"min": min, "max": max}[name](values, **options)

    def better(best: Any, new: Any) -> Any:
        pair = [tensor(new), tensor(best)]
        if any(map(is_array, pair)):
            raise ValueError("the truth value of an array is ambiguous")
        for each, other in (pair, pair[::-1]):
            if not may_adopt(each, np.dtype(common_type(each, other))):
                raise Refusal(f"{name}() gives an int or a {other.type}. Convert one of them")
        if (dtype := common_type(*pair)) in ("float32", "float64"):
            result = elementwise(
                functools.partial(applied, f"{name}({{0}}, {{1}})", dtype), pair, [dtype] * 2
            )
        else:
            result = ufunc(np.minimum if name == "min" else np.maximum, *pair)
        return weak(result) if all(each.is_weak for each in pair) else result

    gaps = "".join(f"{{{n}}}, " for n in range(len(values)))
    return in_caller.noted(functools.reduce(better, values), f"{name}([{gaps}])", values)


def _any_or_all(function: Any, values: Any) -> Any:
    if is_array(values) and values.ndim == 1:
        return weak(reduce(function, values))
    tests = [truth(each) for each in values]
    return weak(
        functools.reduce(functools.partial(ufunc, function), tests, function is np.logical_and)
    )


def _number(kind: type, value: Any = 0) -> Any:
    if not isinstance(value, Tensor):
        return kind(value)
    if value.sizes:
        raise TypeError(f"an array is converted to one {kind.__name__}")
    if kind is int and value.dtype.kind == "f":
        if (found := in_caller.computed("int({0})", [value])) is not None:
            return found
        is_small = ufunc(np.less, abs(value), 2.0**62)
        checks.check((), is_small.element, ValueError, "a float is too large for an int, or NaN")
        value = TRANSLATIONS[np.where](is_small, value, 0)
    return in_caller.noted(weak(as_type(value, kind)), f"{kind.__name__}({{0}})", [value])


@translates(complex)
def _complex(real: Any = 0, imag: Any = 0) -> Any:
    return _number(complex, real) + _number(complex, imag) * 1j


@translates(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if not isinstance(number, Tensor):
        return round(number, ndigits)
    if ndigits is None and (found := in_caller.computed("round({0})", [number])) is not None:
        return found
    if ndigits is None:
        return _number(int, rounded(number))
    return weak(rounded(number, ndigits)) if number.is_weak else rounded(number, ndigits)


def _is_pole_of_gamma(x: Tensor) -> Any:
    return (x <= 0) & (ufunc(np.floor, x) == x)


def _has_no_real_power(x: Tensor, y: Tensor) -> Any:
    return (x < 0) & (x > -math.inf) & (ufunc(np.floor, y) < y)


#: Where each raises a `ValueError`.
_OUTSIDE: dict[str, Callable[..., Any]] = {
    "sqrt": lambda x: x < 0,
    **dict.fromkeys(("log", "log2", "log10"), lambda x: x <= 0),
    "log1p": lambda x: x <= -1,
    **dict.fromkeys(("asin", "acos"), lambda x: abs(x) > 1),
    "acosh": lambda x: x < 1,
    "atanh": lambda x: abs(x) >= 1,
    **dict.fromkeys(("sin", "cos", "tan"), lambda x: abs(x) == math.inf),
    "fmod": lambda x, y: ((abs(x) == math.inf) & (y == y)) | ((y == 0) & (x == x)),
    "pow": _has_no_real_power,
    "gamma": _is_pole_of_gamma,
    "lgamma": lambda x: _is_pole_of_gamma(x) & (x > -math.inf),
}
#: Those that raise an `OverflowError` where their result is too large.
_GROWING = {"exp", "exp2", "expm1", "sinh", "cosh", "pow", "gamma", "lgamma"}


def _math(name: str, *given: Any) -> Any:
    if not any(isinstance(each, Tensor) for each in given):
        return getattr(math, name)(*given)
    gaps = ", ".join(f"{{{n}}}" for n in range(len(given)))
    if (found := in_caller.computed(f"math.{name}({gaps})", given)) is not None:
        return found
    if name == "log" and given[1:]:
        return _math(name, given[0]) / _math(name, given[1])
    if name in ("floor", "ceil", "trunc"):
        is_whole = tensor(given[0]).dtype.kind != "f"
        return _number(int, given[0] if is_whole else ufunc(getattr(np, name), given[0]))
    values = [tensor(_number(float, each)) for each in given]
    if name in _SPECIAL:
        result = _special(_SPECIAL[name], values[0])
    elif name == "pow" and getattr(values[1], "value", 0) % 1:
        # A root of minus infinity is no NaN here.
        result = ufunc(np.power, abs(values[0]), values[1])
    else:
        result = ufunc(getattr(np, name, None) or getattr(np, f"arc{name[1:]}"), *values)
    if name in _GROWING:
        result = in_range(result, values)
    if name in _OUTSIDE:
        is_inside = tensor(ufunc(np.logical_not, _OUTSIDE[name](*values)))
        checks.check((), is_inside.element, ValueError, "math domain error")
    if name == "pow":
        check_pole(values[0], values[1], ValueError, "math domain error")
    return weak(result)


def _complex_math(name: str, z: Any) -> Any:
    return weak(ufunc(getattr(np, name), _number(complex, z)))


def _special(name: str, x: Any) -> Tensor:
    return elementwise(functools.partial(applied, f"{name}({{0}})", "float64"), [x], ["float64"])


_SPECIAL = {"erf": "erf", "erfc": "erfc", "gamma": "tgamma", "lgamma": "lgamma"}


def _of_scipy(name: str, x: Any) -> Tensor:
    x = tensor(x)
    if x.dtype.kind != "f":
        raise Refusal(f"scipy.special.{name} is compiled for floats. Convert its argument")
    wide = as_type(x, float)
    return as_type(
        1 / (1 + ufunc(np.exp, -wide)) if name == "expit" else _special(name, wide), x.dtype
    )


for _name in ("erf", "erfc", "expit"):
    TRANSLATIONS[getattr(scipy.special, _name)] = functools.partial(_of_scipy, _name)
_OF_MATH = (
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh "
    "asinh acosh atanh hypot fabs fmod copysign pow floor ceil trunc isnan isinf isfinite radians "
    "degrees"
)
TRANSLATIONS.update(
    {
        int: functools.partial(_number, int),
        float: functools.partial(_number, float),
        abs: abs,
        pow: operator.pow,
        min: functools.partial(_extreme, "min"),
        max: functools.partial(_extreme, "max"),
        any: functools.partial(_any_or_all, np.logical_or),
        all: functools.partial(_any_or_all, np.logical_and),
        math.prod: math.prod,
        **{getattr(math, n): functools.partial(_math, n) for n in [*_OF_MATH.split(), *_SPECIAL]},
        **{
            getattr(cmath, name): functools.partial(_complex_math, name)
            for name in ("exp", "sqrt", "log", "sin", "cos")
        },
    }
)
