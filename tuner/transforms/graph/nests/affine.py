"""Arithmetic on index expressions.

Symbols are matched by name, since DaCe may hold one name as several SymPy objects. Nothing is
assumed about their signs.
"""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import dace
import sympy

Expr = Any
#: First index, last index (inclusive) and step.
Bounds = tuple[Expr, Expr, Expr]

ZERO, ONE = sympy.Integer(0), sympy.Integer(1)


def parse(value: Any) -> Expr:
    if isinstance(value, dace.symbolic.SymExpr):
        return value.expr
    return value if isinstance(value, sympy.Basic) else dace.symbolic.pystr_to_symbolic(value)


@functools.lru_cache(maxsize=65536)
def names(expr: Expr) -> frozenset[str]:
    return frozenset(symbol.name for symbol in expr.free_symbols)


def names_in(ranges: Iterable[Bounds]) -> set[str]:
    return {name for bounds in ranges for e in bounds for name in names(e)}


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    if names(expr).isdisjoint(values):
        return expr
    return expr.xreplace({s: values[s.name] for s in expr.free_symbols if s.name in values})


@functools.lru_cache(maxsize=65536)
def _terms(expr: Expr) -> dict[str, tuple[Expr, Expr]]:
    found: dict[str, tuple[Expr, Expr]] = {}
    for term, factor in sympy.expand(expr).as_coefficients_dict().items():
        found[str(term)] = (term, factor + found.get(str(term), (term, 0))[1])
    return found


@functools.lru_cache(maxsize=65536)
def difference(left: Expr, right: Expr) -> int | None:
    """`left - right` if that is the same integer whatever the symbols' values."""
    factors = {key: factor for key, (_, factor) in _terms(left).items()}
    for key, (_, factor) in _terms(right).items():
        factors[key] = factors.get(key, 0) - factor
    constant = sympy.sympify(factors.pop("1", 0))
    return int(constant) if constant.is_Integer and not any(factors.values()) else None


def equal(left: Expr, right: Expr) -> bool:
    return difference(left, right) == 0


def at_most(left: Expr, right: Expr) -> bool:
    """True only where `left <= right` is certain."""
    gap = difference(left, right)
    return gap is not None and gap <= 0


@functools.lru_cache(maxsize=65536)
def slope(expr: Expr, name: str) -> int | None:
    """The integer `a` if the expression is `a * name + b`, with `b` free of the name."""
    found = 0
    for key, (term, factor) in _terms(expr).items():
        if key == name and factor.is_Integer:
            found = int(factor)
        elif name in names(term):
            return None
    return found


def direction(expr: Expr, name: str) -> int | None:
    """1 if the expression never falls as `name` grows, -1 if it never rises, 0 if constant."""
    factor = slope(expr, name)
    if factor is not None:
        return (factor > 0) - (factor < 0)
    if isinstance(expr, sympy.Add | sympy.Min | sympy.Max):
        directions = {direction(operand, name) for operand in expr.args} - {0}
        return directions.pop() if len(directions) == 1 else None
    return None


def iterations(bounds: Bounds) -> Expr:
    first, last, step = bounds
    return last - first + 1 if step == 1 else dace.symbolic.int_floor(last - first, step) + 1


def extreme(expr: Expr, name: str, bounds: Bounds, *, highest: bool) -> Expr | None:
    """The highest or lowest value as `name` runs through its bounds, where that is known."""
    trend = direction(expr, name)
    if trend is None:
        return None
    first, last, step = bounds
    if step != 1:
        last = first + (iterations(bounds) - 1) * step
    return substitute(expr, {name: last if (trend > 0) == highest else first})


def blocks(count: Expr, size: int) -> Expr:
    """How many whole blocks fit. C++ rounds a negative count up, so the result is never below 0."""
    return sympy.Max(dace.symbolic.int_floor(count, size), 0, evaluate=False)
