"""Giving each temporary the shortest life and the smallest shape that its uses allow."""

from dataclasses import replace

from tuner.analysis.accesses import Access, accesses
from tuner.analysis.privacy import is_written_first
from tuner.ir.expressions import Load
from tuner.ir.tree import Array, Block, If, Loop, Schedule, Scope, Statement


def privatise(block: Block, scope: Scope) -> Block:
    """A temporary that is written anew before it is read becomes another one, a temporary that no
    iteration inherits moves into its loop, and a dimension with only one subscript goes.

        local t                             for i in 0:N:
        for i in 0:N:                           local t
            t[i] = a[i] * 2         ->          t = a[i] * 2
            b[i] = t[i] * t[i]                  b[i] = t * t
    """
    statements, kept = list(block), []
    moved: dict[int, list[str]] = {}
    for old, users in block.users().items():
        for name, used in _live_ranges(statements, old, users, scope):
            (first, *others) = used
            if not others and _can_move_into(statements[first], name, scope):
                moved.setdefault(first, []).append(name)
            else:
                kept.append(_contract(statements, name, used, scope))
    for position, names in moved.items():
        statements[position] = statements[position].with_blocks(
            replace(inner, locals=(*inner.locals, *(n for n in names if n in inner.positions)))
            for inner in statements[position].blocks
        )
    return Block(tuple(statements), tuple(kept))


def _live_ranges(
    statements: list[Statement], name: str, users: list[int], scope: Scope
) -> list[tuple[str, list[int]]]:
    ranges, end = [], len(users)
    for start in range(len(users) - 1, 0, -1):
        first = statements[users[start]]
        # Most candidates fail in their first statement, which keeps the time linear.
        if name not in first.writes or not is_written_first(Block((first,)), name, scope):
            continue
        span = Block(tuple(statements[users[start] : users[end - 1] + 1]))
        if len(span) == 1 or is_written_first(span, name, scope):
            new = scope.names.declare(name, scope.names.arrays[name])
            for position in users[start:end]:
                statements[position] = renamed(statements[position], name, new)
            ranges.append((new, users[start:end]))
            end = start
    return [(name, users[:end]), *reversed(ranges)] if users else []


def renamed(statement: Statement, old: str, new: str) -> Statement:
    return statement.replace_loads(old, lambda load: replace(load, array=new))


def _can_move_into(statement: Statement, name: str, scope: Scope) -> bool:
    if not statement.blocks or any(name in value.arrays for value in statement.expressions):
        return False
    if isinstance(statement, Loop) and statement.schedule is not Schedule.SERIAL:
        return False
    inside = scope.inside(statement)
    return isinstance(statement, If) or is_written_first(statement.blocks[0], name, inside)


def _contract(statements: list[Statement], name: str, users: list[int], scope: Scope) -> str:
    array = scope.names.arrays[name]
    if not array.shape:
        return name
    span = Block(tuple(statements[users[0] : users[-1] + 1]))
    found = accesses(span, name)
    kept = [d for d in range(len(array.shape)) if not _is_fixed(found, d, span.writes)]
    if len(kept) == len(array.shape):
        return name
    new = scope.names.declare(name, Array(array.dtype, tuple(array.shape[d] for d in kept)))
    for position in users:
        statements[position] = statements[position].replace_loads(
            name, lambda load: Load(new, tuple(load.indices[d] for d in kept), load.dtype)
        )
    return new


def _is_fixed(found: list[Access], dimension: int, varying: frozenset[str]) -> bool:
    subscript, *others = {access.element.indices[dimension] for access in found}
    inner = {loop.variable for access in found for loop in access.loops}
    return not others and not inner & subscript.variables and not varying & subscript.arrays
