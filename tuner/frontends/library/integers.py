"""Arithmetic on sizes and counters, which stays in a form that proofs can work with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tuner.frontends import checks
from tuner.frontends.library.operands import Constant, broadcast, is_plain, spread
from tuner.frontends.spelling import literal
from tuner.frontends.trace import current
from tuner.frontends.values import Tensor, integer
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Index, as_index, index

#: Each with the multiple of `a - b`, and the constant, whose sum is at least zero if it holds.
_ORDERS = {
    np.less: (ex.LESS, -1, -1),
    np.less_equal: (ex.AT_MOST, -1, 0),
    np.greater: (ex.GREATER, 1, -1),
    np.greater_equal: (ex.AT_LEAST, 1, 0),
}


def operation(function: Any, values: Sequence[Tensor]) -> Any:
    """None unless the operands read no data, and the function has such a form."""
    if not all(isinstance(each.element, Index) and is_plain(each.element) for each in values):
        return None
    sizes = broadcast(each.sizes for each in values)
    operands = [spread(each, sizes).element for each in values]
    if any(each.arrays for each in operands):
        return None
    if not sizes and function in (*_ORDERS, np.equal, np.not_equal):
        return _comparison(function, *map(as_index, operands))
    if (result := _arithmetic(function, *map(as_index, operands))) is None:
        return None
    return current.get().lazy(sizes, result) if sizes else integer(result, is_weak=False)


def _arithmetic(function: Any, a: Index, b: Index | None = None) -> Index | None:
    bounds = current.get().bounds
    if b is None:
        return {np.negative: a * -1, np.positive: a}.get(function)
    if function in (np.floor_divide, np.remainder):
        if not bounds.proves(b - 1):
            return None
        if function is np.remainder:
            return modulo(a, b)
        return ex.quotient(a, b) if bounds.proves(a) else None
    if function is np.power and b == index(2):
        return a * a
    known = {np.add: Index.__add__, np.subtract: Index.__sub__, np.multiply: Index.__mul__}
    known |= {np.minimum: ex.least, np.maximum: ex.greatest}  # type: ignore[dict-item]
    return known[function](a, b) if function in known else None


def modulo(a: Index, b: Index) -> Index:
    """For a positive `b`."""
    if not a.terms and not b.terms:
        return index(a.constant % b.constant)
    if current.get().bounds.knows(a, b - a - 1):
        return a
    return as_index(Apply(ex.MODULO, (a, b), "int64"))


def _comparison(function: Any, a: Index, b: Index) -> Any:
    """Sizes alone decide a test for good. So does anything while a check is being settled."""
    trace, gap = current.get(), a - b
    bounds = trace.bounds
    is_fixed = bounds.is_bold and gap.variables <= bounds.sizes
    holds = bounds.requires if is_fixed or trace.is_settling else bounds.knows
    if function in _ORDERS:
        sign, factor, constant = _ORDERS[function]
        claims = [gap * -factor - constant - 1], [gap * factor + constant]
        for truth in (False, True):
            if holds(*claims[truth]):
                return np.bool_(truth)
    else:
        sign, is_equal = (ex.EQUAL, True) if function is np.equal else (ex.UNEQUAL, False)
        if holds == bounds.requires and bounds.is_given(gap):
            return np.bool_(bounds.fixed(ex.predicate(sign, a, b)))
        if holds(gap - 1) or holds(gap * -1 - 1):
            return np.bool_(not is_equal)
        if bounds.knows(gap, gap * -1):
            return np.bool_(is_equal)
        apart = [each - 1 for each in (gap, gap * -1) if bounds.knows(each)]
        claims = (apart, [gap, gap * -1]) if is_equal else ([gap, gap * -1], apart)
    result = Tensor((), ex.predicate(sign, a, b))
    result.implies = claims
    return result


def is_natural(value: Tensor) -> bool:
    return isinstance(value.element, Index) and current.get().bounds.proves(value.element)


def may_be_fraction(exponent: Tensor) -> bool:
    """Whether a power of one of Python's integers is taken as a float. Under `jit`, an exponent
    that is read from data is checked."""
    is_checked = current.get().status is not None and bool(exponent.element.arrays)
    return not is_checked and not is_natural(exponent)


def check_natural(value: Tensor, problem: str) -> None:
    if not isinstance(value, Constant) and not is_natural(value):
        test = ex.predicate(ex.AT_LEAST, value.element, literal(0, value.type))
        checks.check(value.sizes, test, ValueError, problem)


def check_divisor(value: Tensor) -> None:
    """Python's own numbers raise an exception where NumPy's give an infinity."""
    trace, element = current.get(), value.element
    if isinstance(value, Constant):
        return
    if not isinstance(element, Index) or not trace.bounds.proves(element - 1, may_divide=True):
        test = ex.predicate(ex.UNEQUAL, element, literal(0, value.type))
        checks.check((), test, ZeroDivisionError, "division by zero")


def check_range(value: Tensor, dtype: str) -> None:
    """One of Python's integers must fit into the type of the array that it meets."""
    is_narrowed = value.is_weak and value.type == "int64" != dtype and np.dtype(dtype).kind in "iu"
    if not is_narrowed or isinstance(value, Constant):
        return
    trace, limits, number = current.get(), np.iinfo(dtype), as_index(value.element)
    claims = [number - limits.min, index(min(limits.max, 2**62)) - number]
    if not (is_plain(number) and trace.bounds.proves(*claims, may_divide=True)):
        test = ex.all_of(ex.predicate(ex.AT_LEAST, claim, index(0)) for claim in claims)
        checks.check((), test, OverflowError, f"a Python integer is out of bounds for {dtype}")
