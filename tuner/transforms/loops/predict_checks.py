"""The checks of a Python function as branches, which the processor predicts."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from tuner.analysis.dependences import carried
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Literal, as_index, index
from tuner.ir.subscripts import CHECKED, IS_VALID, as_check, as_wrap
from tuner.ir.tree import Assign, Block, Loop, Program, Schedule, Scope, Statement, While
from tuner.transforms.loops.invariants import is_invariant
from tuner.transforms.loops.selects import BLEND

_CHOICES = (ex.SELECT, BLEND)


def predict_checks(program: Program, spares_lanes: bool = False) -> Program:
    """Wrapping and checking a subscript by selects takes six operations, and the load waits for
    them. Outside SIMD loops, one comparison that nearly always holds takes their place.

        k = k < 0 ? k + N : k
        status max= 0 <= k < N ? 0 : 1      ->      status max= is_valid(k, N) ? 0 : 1
        b[i] = a[0 <= k < N ? k : 0]                b[i] = a[checked(k, N)]

    With `spares_lanes`, the loops stay as they are that may still become SIMD loops.
    """
    has_changed = False

    def within(block: Block, scope: Scope, is_repeated: bool) -> Block:
        likely = frozenset(_tests_of_checks(block))
        statements = (rewritten(each, scope, is_repeated, likely) for each in block)
        return replace(block, statements=tuple(statements))

    def rewritten(
        old: Statement, scope: Scope, is_repeated: bool, likely: frozenset[Expr]
    ) -> Statement:
        nonlocal has_changed
        if isinstance(old, Loop) and (
            old.schedule in (Schedule.SIMD, Schedule.PRODUCT)
            or (spares_lanes and _suits_lanes(old, scope))
        ):
            return old
        is_repeated |= isinstance(old, Loop | While)
        new = old.with_expressions(functools.partial(_predicted, likely)) if is_repeated else old
        has_changed |= new.expressions != old.expressions
        return new.with_blocks(within(b, scope.inside(old), is_repeated) for b in old.blocks)

    body = within(program.body, Scope(program.names), False)
    if not has_changed:
        raise Illegal("no loop outside SIMD lanes has a check")
    return replace(program, body=body)


def _suits_lanes(loop: Loop, scope: Scope) -> bool:
    if loop.body.has_loops or (order := carried(loop, scope)).recurrences:
        return False
    targets = (each.target for each in loop.walk() if isinstance(each, Assign))
    return all(is_invariant(each, loop) for each in targets if each.array in order.reductions)


def _tests_of_checks(block: Block) -> Iterator[Expr]:
    """A check raises the program's status to its own number, unless its test holds."""
    for statement in block:
        match statement:
            case Assign(_, Apply(operation, (test, Literal("0"), Literal())), ex.MAX):
                yield from [test] * (operation in _CHOICES)


def _predicted(likely: frozenset[Expr], value: Expr) -> Expr:
    """`likely` are the tests of the checks around it."""
    inner = functools.partial(_predicted, likely)
    match value:
        case _ if not value.operations:
            return value
        case Apply(operation, (test, then, otherwise), str(dtype)) if operation in _CHOICES:
            check = as_check(test)
            wrap = _as_wrap(check[0]) if check else None
            if check and wrap and wrap[1] == check[1]:
                operands = tuple(map(inner, wrap))
                is_subscript = dtype == dtypes.INDEX and _as_wrap(as_index(then)) == wrap
                if is_subscript and as_index(otherwise) == index(0):
                    return Apply(CHECKED, operands, dtype)
                test = ex.predicate(IS_VALID, *operands)
            elif check or test in likely:
                test = ex.predicate(ex.LIKELY, inner(test))
            else:
                return value.with_operands(tuple(map(inner, value.operands)))
            return ex.select(test, *(ex.cast(inner(each), dtype) for each in (then, otherwise)))
    return value.with_operands(tuple(map(inner, value.operands)))


def _as_wrap(value: Index) -> tuple[Index, Index] | None:
    match value:
        case Index(((Apply(operation, (test, then, otherwise)), 1),), 0) if operation in _CHOICES:
            return as_wrap(test, then, otherwise)
    return None
