"""Python's operators, which follow Python's own rules where no operand is NumPy's."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tuner.frontends import checks
from tuner.frontends.library import in_caller, integers
from tuner.frontends.library.arithmetic import OPERATORS, ufunc
from tuner.frontends.library.operands import (
    Constant,
    as_type,
    sample,
    tensor,
)
from tuner.frontends.trace import current
from tuner.frontends.values import TRANSLATIONS, Tensor
from tuner.ir.expressions import Index, index

_SPELLINGS: dict[Callable[..., Any], str] = {
    function: f"({{0}} {sign} {{1}})"
    for function, sign in zip(OPERATORS, "+ - * / // % ** & | ^ << >>".split(), strict=False)  # noqa: SIM905
} | {operator.neg: "(-{0})", operator.abs: "abs({0})"}


def _operate(function: Callable[..., Any], *given: Any) -> Any:
    """An operator. On Python's own numbers it has Python's types, and Python's exceptions."""
    if not all(
        isinstance(each, Tensor | list | tuple) or np.isscalar(each) for each in given
    ) or any(isinstance(each, str) for each in given):
        return NotImplemented
    is_sequence = any(isinstance(each, list | tuple) for each in given)
    if is_sequence and all(getattr(each, "is_weak", True) for each in given):
        if function is not operator.mul:
            return NotImplemented
        return function(*(operator.index(e) if isinstance(e, Tensor) else e for e in given))
    values = [tensor(each) for each in given]
    if not all(each.is_weak for each in values):
        if (
            function is operator.pow
            and values[0].type == "bool"
            and not isinstance(given[1], Tensor)
        ):
            values[0] = as_type(values[0], (np.ones(1, bool) ** given[1]).dtype)
        result = ufunc(OPERATORS[function], *values)
        return (
            in_caller.noted(result, _SPELLINGS[function], given)
            if function in _SPELLINGS
            else result
        )
    return _of_pythons_numbers(function, values)


def _of_pythons_numbers(function: Callable[..., Any], values: list[Tensor]) -> Any:
    spelling = _SPELLINGS.get(function, "")
    dtype = np.asarray(function(*map(sample, values))).dtype
    is_division = function in (operator.truediv, operator.floordiv, operator.mod)
    is_whole = dtype.kind == "i" and function not in (operator.pow, operator.lshift)
    may_raise = function in (operator.pow, operator.lshift) or (
        is_division and not is_whole and not isinstance(values[1], Constant)
    )
    # The square of a size must stay a formula of that size.
    if function is operator.pow and dtype.kind == "i" and getattr(values[1], "value", None) == 2:
        may_raise = False
    if may_raise and (found := in_caller.computed(spelling, values)) is not None:
        return found
    given = values
    if dtype.kind != "b":
        values = [weak(as_type(each, "int64")) if each.type == "bool" else each for each in values]
    if is_division:
        integers.check_divisor(values[1])
    is_fraction = (
        function is operator.pow and dtype.kind == "i" and integers.may_be_fraction(values[1])
    )
    result = weak(ufunc(OPERATORS[function], *values, dtype="float64" if is_fraction else None))
    if dtype.kind == "i" and not is_fraction and isinstance(result, Tensor):
        _check_overflow(function, values, result)
    elif function is operator.pow and dtype.kind == "f":
        _check_real_power(*values)
        if not 0 <= getattr(values[1], "value", -1) <= 1:
            result = weak(in_range(result, values))
        check_pole(values[0], values[1], ZeroDivisionError, "zero is raised to a negative power")
    elif is_fraction:
        check_pole(values[0], values[1], ZeroDivisionError, "zero is raised to a negative power")
    if function is operator.rshift:
        integers.check_natural(values[1], "a shift has a negative count")
    return in_caller.noted(result, spelling, given) if spelling else result


def _check_overflow(function: Callable[..., Any], values: list[Tensor], result: Tensor) -> None:
    """Python's integers grow past 64 bits. Products of counters are taken not to."""
    trace = current.get()
    if function not in (operator.mul, operator.pow, operator.lshift) or trace.status is None:
        return
    if isinstance(result.element, Index) and not result.element.arrays:
        if (
            trace.bounds.is_given(result.element)
            and not result.element.variables <= trace.bounds.sizes
        ):
            trace.bounds.requires(result.element + 2**62, index(2**62) - result.element)
        return
    a, b = (as_type(each, float) for each in values)
    size = a * b if function is operator.mul else a**b if function is operator.pow else a * 2.0**b
    fits = (abs(size) < 2.0**62) & ((b >= 0) | (function is operator.mul))
    checks.limit((), tensor(fits).element)


def _check_real_power(base: Tensor, exponent: Tensor) -> None:
    """Where NumPy gives NaN, Python gives a complex number."""
    is_whole = exponent.dtype.kind in "ib" or getattr(exponent, "value", 0.5) % 1 == 0
    if not is_whole and not isinstance(base, Constant) and not integers.is_natural(base):
        checks.limit((), tensor(~ufunc(np.less, base, 0)).element)


def check_pole(base: Tensor, exponent: Tensor, kind: type, message: str) -> None:
    """It comes after `in_range`, since the later of two checks that fail names the exception."""
    if getattr(exponent, "value", -1) < 0 and getattr(base, "value", 0) == 0:
        is_pole = (base == 0) & (exponent < 0) & (exponent > -math.inf)
        checks.check((), ufunc(np.logical_not, is_pole).element, kind, message)


def in_range(result: Tensor, operands: list[Tensor]) -> Tensor:
    """For what raises an exception in Python if finite operands give an infinity."""
    trace = current.get()
    if trace.status is None:
        return result
    result = trace.stored(trace.copy(tensor(result)))
    overflows = ufunc(np.isinf, result)
    for each in operands:
        overflows &= ufunc(np.isfinite, each)
    checks.check((), tensor(~overflows).element, OverflowError, "a float is too large")
    return result


def weak(value: Any) -> Any:
    """As one of Python's numbers."""
    if not isinstance(value, Tensor):
        return value.item() if isinstance(value, np.generic) else value
    result = current.get().copy(value)
    result.is_weak, result.implies = True, value.implies
    result.text = value.text if value.is_weak else None
    return result


TRANSLATIONS.update({function: functools.partial(_operate, function) for function in OPERATORS})
