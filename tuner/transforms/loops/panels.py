"""Blocking a factorisation, so that most of its sums become matrix products."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.analysis.dependences import may_conflict
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import index
from tuner.ir.tree import Assign, Block, Loop, Scope, Statement
from tuner.transforms.loops.distribute import distribute
from tuner.transforms.loops.jam import iteration
from tuner.transforms.loops.sink import strips
from tuner.transforms.loops.triangles import grows, rectangle_and_triangle


@dataclass(frozen=True)
class _Parts:
    """What a statement becomes. `before` is to run ahead of its panel, and `after` behind it."""

    within: tuple[Statement, ...]
    before: tuple[Statement, ...] = ()
    after: tuple[Statement, ...] = ()
    locals: tuple[str, ...] = ()


def panels(loop: Loop, scope: Scope, size: int) -> Block:
    """A panel is `size` steps of the loop. Their updates of the rows and columns beyond it wait
    until it is done, and their sums over earlier panels come ahead of it, if the dependences allow.

        for k in 0:N:                           for each panel k0:k1:
            for i in k + 1:N:                       for k in k0:k1:
                for j in k + 1:N:       ->              (as before, where i or j is up to k1)
                    a[i, j] -= ...                  for k in k0:k1:
                                                        for i, j in k1 + 1:N: a[i, j] -= ...
    """
    if size < 2:
        raise Illegal("a panel has several steps")
    outer, first, rest = strips(loop, scope, size, is_full=True)
    body = iteration(loop, index(loop.variable), scope)
    steps = replace(loop, start=first, stop=first + size, body=body)
    inside = scope.inside(outer).inside(steps)
    parts = [_split(statement, steps, inside) for statement in body]
    before = {each for part in parts for each in part.before}
    after = {each for part in parts for each in part.after}
    if not before and not after:
        raise Illegal(f"no nest inside has sums whose range moves with {loop.variable}")
    statements = [each for part in parts for each in (*part.before, *part.within, *part.after)]
    ahead, statements = _moved_first(statements, before, inside)
    statements, behind = _moved_last(statements, after, inside)
    own = (*body.locals, *(name for part in parts for name in part.locals))
    # Each statement that has moved gets a loop over the steps to itself.
    lengths = [1] * len(ahead) + [len(statements)] + [1] * len(behind)
    ordered = replace(steps, body=Block((*ahead, *statements, *behind), own))
    panel = distribute(ordered, scope.inside(outer), list(itertools.accumulate(lengths[:-1])))
    return Block((replace(outer, body=panel), *filter(None, [rest])))


def _split(rows: Statement, steps: Loop, scope: Scope) -> _Parts:
    """For a loop that holds a loop around a single sum."""
    if isinstance(rows, Loop) and not any(bound.arrays for bound in rows.expressions):
        for position, inner in enumerate(rows.body):
            match inner:
                case Loop(body=Block((Assign(target, _, ex.ADD),), ())):
                    if _is_update(rows, inner, steps) and steps.variable not in target.variables:
                        return _with_update_after(rows, position, steps, scope)
                    is_sum = inner.variable not in target.variables
                    if (
                        is_sum
                        and grows(inner, steps)
                        and rows.variable not in inner.count.variables
                    ):
                        return _with_sum_before(rows, position, steps, scope)
    return _Parts((rows,))


def _is_update(rows: Loop, columns: Loop, steps: Loop) -> bool:
    k = steps.variable
    is_steady = all(k not in each.stop.variables for each in (rows, columns))
    is_known = not any(bound.arrays for bound in columns.expressions)
    moves = rows.start.factor(k) == 1 and columns.start.factor(k) in (0, 1)
    return is_steady and is_known and moves


def _with_update_after(rows: Loop, position: int, steps: Loop, scope: Scope) -> _Parts:
    near, far = _at_the_edge(rows, steps)
    far = replace(far, body=iteration(far, index(far.variable), scope))
    statements = list(far.body)
    columns = statements[position]
    assert isinstance(columns, Loop)
    if steps.variable in columns.start.variables:
        in_the_panel, columns = _at_the_edge(columns, steps)
        statements[position : position + 1] = in_the_panel, columns
    statements, behind = _moved_last(statements, {columns}, scope.inside(far))
    far = replace(far, body=Block((*statements, *behind), far.body.locals))
    loops = distribute(far, scope, [len(statements)]) if statements else Block((far,))
    *within, update = loops
    return _Parts((near, *within), after=(update,), locals=loops.locals)


def _at_the_edge(loop: Loop, steps: Loop) -> tuple[Loop, Loop]:
    """The iterations that the panel's own steps may need, and those that are alike for all."""
    edge = loop.start.substitute({steps.variable: steps.stop})
    return replace(loop, stop=ex.least(loop.stop, edge)), replace(loop, start=edge)


def _with_sum_before(rows: Loop, position: int, steps: Loop, scope: Scope) -> _Parts:
    statements = list(rows.body)
    terms = statements[position]
    assert isinstance(terms, Loop)
    halves = rectangle_and_triangle(terms, steps, scope.inside(rows))
    statements[position : position + 1] = halves
    ahead, statements = _moved_first(statements, {halves[0]}, scope.inside(rows))
    rows = replace(rows, body=Block((*ahead, *statements), rows.body.locals))
    first, second = loops = distribute(rows, scope, [len(ahead)])
    return _Parts((second,), before=(first,), locals=loops.locals)


def _moved_first(
    statements: Sequence[Statement], wanted: set[Statement], scope: Scope
) -> tuple[list[Statement], list[Statement]]:
    """The wanted ones with all before them that they cannot pass, and the others."""
    moved: list[Statement] = []
    for statement in reversed(statements):
        if statement in wanted or any(may_conflict(statement, each, scope) for each in moved):
            moved.insert(0, statement)
    return moved, [each for each in statements if each not in moved]


def _moved_last(
    statements: Sequence[Statement], wanted: set[Statement], scope: Scope
) -> tuple[list[Statement], list[Statement]]:
    """The others, and the wanted ones with all after them that they cannot pass."""
    moved, others = _moved_first(statements[::-1], wanted, scope)
    return others[::-1], moved[::-1]
