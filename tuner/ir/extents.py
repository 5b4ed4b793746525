"""How far subscripts and trip counts can go."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Load, Variable, as_index
from tuner.ir.tree import Assign, Block, Loop


def highest(value: Index, loops: Sequence[Loop]) -> Index | None:
    """A bound on the value over the iterations of a nest, in terms of what is outside it."""
    for depth, loop in reversed(list(enumerate(loops))):
        factor = value.factor(loop.variable)
        if factor is None:
            found = (highest(each, loops[: depth + 1]) for each in _without_extreme(value, loop))
            bound = next((each for each in found if each is not None), None)
            if bound is not None or (factor := _trend(value, loop.variable)) is None:
                return bound
        value = value.substitute({loop.variable: loop.stop - 1 if factor > 0 else loop.start})
    return value


def longest(count: Index, loops: Sequence[Loop]) -> Index | None:
    """A size for a temporary inside these loops. It names only symbols, which no step replaces."""
    found = highest(count, loops)
    return None if found is None or found.arrays else found


def _trend(value: Expr, variable: str) -> int | None:
    """1 if it never falls as the variable grows, -1 if it never rises, and 0 if it stays."""
    trends: set[int | None] = {None}
    match value:
        case _ if variable not in value.variables:
            return 0
        case Variable():
            return 1
        case Index(terms):
            pairs = ((_trend(term, variable), factor) for term, factor in terms)
            trends = {trend and (trend if factor > 0 else -trend) for trend, factor in pairs}
        case Apply(ex.MIN | ex.MAX, operands, "int64"):
            trends = {_trend(each, variable) for each in operands}
        case Apply(ex.DIVIDE, (dividend, Index((), divisor)), "int64") if divisor > 0:
            return _trend(dividend, variable)
    return (trends - {0}).pop() if len(trends - {0}) == 1 else None


def _without_extreme(value: Index, loop: Loop) -> Iterator[Index]:
    """A minimum is at most each of its operands. One that does not move with the loop is best."""
    for term, factor in value.terms:
        bounded = ex.MIN if factor > 0 else ex.MAX
        is_open = isinstance(term, Apply) and term.operation == bounded
        if is_open and loop.variable in term.variables and term.dtype == "int64":
            for operand in sorted(term.operands, key=lambda o: loop.variable in o.variables):
                yield value + (as_index(operand) - Index(((term, 1),))) * factor


def extent(block: Block, array: str, dimension: int) -> Index | None:
    """A size that holds what the block writes. What it only reads there has no defined value."""
    found = [
        highest(load.indices[dimension], [widened(loop, block.writes) for loop in loops])
        for load, loops in _uses(block, array, ())
    ]
    bounds = [bound for bound in dict.fromkeys(found) if bound is not None]
    return None if None in found else functools.reduce(ex.greatest, bounds) + 1


def widened(loop: Loop, unknown: frozenset[str]) -> Loop:
    """Without the limits that are only computed on the way, such as those of a thread's share."""

    def known(bound: Index, extreme: str) -> Index:
        match bound:
            case Index(((Apply(operation, operands), 1),), 0) if operation == extreme:
                kept = [each for each in operands if each.arrays.isdisjoint(unknown)]
                return as_index(kept[0]) if len(kept) == 1 else bound
        return bound

    return replace(loop, start=known(loop.start, ex.MAX), stop=known(loop.stop, ex.MIN))


def _uses(
    block: Block, array: str, loops: tuple[Loop, ...]
) -> Iterator[tuple[Load, tuple[Loop, ...]]]:
    for statement in block:
        if isinstance(statement, Assign) and statement.target.array == array:
            yield statement.target, loops
        for inner in statement.blocks if array in statement.writes else ():
            yield from _uses(
                inner, array, (*loops, statement) if isinstance(statement, Loop) else loops
            )
