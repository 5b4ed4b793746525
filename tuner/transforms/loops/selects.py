"""What makes the body of a loop straight code, which a compiler vectorises well."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from tuner.analysis.polyhedra import Question
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Load
from tuner.ir.tree import Assign, Block, If, Loop, Scope, Statement, identity


def with_selects(loop: Loop, scope: Scope) -> Loop:
    """A branch becomes selects where it only assigns to scalars that are summed, and to elements
    that the iteration uses anyway. A select evaluates one side only, so nothing new can trap.

        if a[i] > 0:            ->      is_taken = a[i] > 0
            a[i] = 1                    a[i] = is_taken ? 1 : a[i]
    """
    used = {load for load in _certain_loads(loop) if load.indices and _is_steady(load, loop)}
    statements: list[Statement] = []
    own = list(loop.body.locals)
    for statement in loop.body:
        inner = [(each, n) for n, block in enumerate(statement.blocks) for each in block]
        assigns = [
            (each, branch)
            for each, branch in inner
            if isinstance(each, Assign)
            if each.target in used or (each.operator and _is_outer_scalar(each.target, loop))
        ]
        if not isinstance(statement, If) or len(assigns) < len(inner):
            statements.append(statement)
            continue
        taken = scope.names.scalar("is_taken", "bool")
        own.append(taken.array)
        statements.append(Assign(taken, ex.cast(statement.condition, "bool")))
        for assign, branch in assigns:
            dtype = assign.target.dtype
            kept = identity(assign.operator, dtype) if assign.operator else assign.target
            sides = (kept, assign.value) if branch else (assign.value, kept)
            statements.append(replace(assign, value=Apply(ex.SELECT, (taken, *sides), dtype)))
    return replace(loop, body=Block(tuple(statements), tuple(own)))


def with_invariants_hoisted(loop: Loop, scope: Scope) -> tuple[list[Assign], Loop]:
    """Loads that are the same in all iterations, as scalars to assign if the loop runs at all.

    The compiler does not move a load out of a branch, since it might be out of bounds.
    """
    before = []
    while element := next(_hoistable(loop, scope), None):
        held = scope.names.scalar(element.array, element.dtype)
        before.append(Assign(held, element))
        loop = loop.replace_loads(element.array, functools.partial(_swapped, element, held))
    return before, loop


def is_invariant(element: Load, loop: Loop) -> bool:
    """Whether all iterations mean the same element."""
    return loop.variable not in element.variables and _is_steady(element, loop)


def _is_steady(element: Load, loop: Loop) -> bool:
    return all(subscript.arrays.isdisjoint(loop.writes) for subscript in element.indices)


def _is_outer_scalar(target: Load, loop: Loop) -> bool:
    return not target.indices and target.array not in loop.declared


def _swapped(old: Load, new: Load, load: Load) -> Load:
    return new if load == old else load


def _hoistable(loop: Loop, scope: Scope) -> Iterator[Load]:
    certain = _certain_loads(loop)
    question, counters = Question(scope, loop.writes), {loop.variable: "v"}
    known = [limit for load in certain for limit in question.within(load, counters)]
    values = (value for outer in loop.body for s in outer.walk() for value in s.expressions)
    for load in dict.fromkeys(load for value in values for load in value.loads()):
        if load.indices and load.array not in loop.writes and is_invariant(load, loop):
            inner = (each for i in load.indices for each in i.loads() if each.indices)
            limits = question.within(load, counters)
            if load in certain or (
                None not in limits
                and not any(inner)
                and question.implies([counters], known, " and ".join(map(str, limits)))
            ):
                yield load


def _certain_loads(loop: Loop) -> list[Load]:
    """The elements that every iteration reads or writes."""

    def within(value: Expr) -> Iterator[Load]:
        if isinstance(value, Load):
            yield value
        is_lazy = isinstance(value, Apply) and value.operation in (ex.SELECT, ex.AND, ex.OR)
        for operand in value.operands[: 1 if is_lazy else None]:
            yield from within(operand)

    return [load for each in loop.body for value in each.expressions for load in within(value)]
