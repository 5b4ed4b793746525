"""Dropping the tests that a test around them has decided."""

from collections.abc import Mapping
from dataclasses import replace

from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr
from tuner.ir.tree import Assign, Block, If, Scope, Statement


def drop_repeated_tests(block: Block, scope: Scope) -> Block:
    """Inlining leaves them, where several operations work under one mask.

    b[i] = m[i] ? ((m[i] ? 2 * a[i] : 0) + 1) : b[i]    ->    b[i] = m[i] ? (2 * a[i] + 1) : b[i]
    """
    return replace(block, statements=tuple(map(_simplified, block)))


def _simplified(statement: Statement) -> Statement:
    match statement:
        case If(condition, Block((Assign() as only,)) as then):
            own = _given(only, {condition: True})
            return replace(statement, then=replace(then, statements=(own,)))
        case Assign():
            return _given(statement, {})
    return statement


def _given(assign: Assign, known: Mapping[Expr, bool]) -> Assign:
    value = decided(assign.value, known)
    return assign if value is assign.value else replace(assign, value=value)


def decided(value: Expr, known: Mapping[Expr, bool]) -> Expr:
    """Without the selects whose tests are `known`, or are those of selects around them."""
    match value:
        case Apply(ex.SELECT, (test, then, otherwise), str(dtype)):
            if test in known:
                return ex.cast(decided(then if known[test] else otherwise, known), dtype)
            operands: tuple[Expr, ...] = (
                decided(test, known),
                decided(then, {**known, test: True}),
                decided(otherwise, {**known, test: False}),
            )
        case _ if value.operations:
            operands = tuple(decided(each, known) for each in value.operands)
        case _:
            return value
    is_same = all(new is old for new, old in zip(operands, value.operands, strict=True))
    return value if is_same else value.with_operands(operands)
