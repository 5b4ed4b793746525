"""Running a whole nest for one block of independent columns after another."""

from dataclasses import replace

from tuner.analysis.accesses import may_trap
from tuner.analysis.dependences import links_columns
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.tree import Assign, Block, Loop, Schedule, Scope, Statement
from tuner.transforms.loops.sink import strips


def columns(loop: Loop, scope: Scope, size: int) -> Block:
    """All that the nest does to arrays is in innermost loops of one range, and no column needs
    another. A block then stays in the cache for the whole nest, and blocks can run in parallel.

        for i in 0:N:                           for each block of 0:M:
            for k in 0:i:                           for i in 0:N:
                for j in 0:M:           ->              for k in 0:i:
                    b[i, j] -= l[i, k] * b[k, j]            for j in block: ...
            for j in 0:M:                               for j in block: ...
                b[i, j] /= l[i, i]
    """
    rows = innermost_loops(loop)
    own = {each.variable for each in loop.walk() if isinstance(each, Loop)}
    if size < 2 or loop in rows or len({each.expressions for each in rows}) != 1:
        raise Illegal("the innermost loops do not all have one range")
    if any(own & b.variables or b.arrays & loop.writes for b in rows[0].expressions):
        raise Illegal("the range of the innermost loops changes within the nest")
    if any(map(may_trap, rows[0].expressions)):
        raise Illegal(
            "the range of the innermost loops may not exist if the loops around are empty"
        )
    written = frozenset().union(*(each.writes for each in rows))
    for statement in _outside(loop, rows):
        is_shared = isinstance(statement, Assign) and statement.target.array not in loop.declared
        if is_shared or any(value.arrays & written for value in statement.expressions):
            raise Illegal("a statement outside the innermost loops cannot be repeated")
    if array := links_columns(loop, rows, scope):
        raise Illegal(f"one column may need another's {array}")
    outer, first, _ = strips(rows[0], scope, size, is_full=False)

    def narrowed(statement: Statement) -> Statement:
        if isinstance(statement, Loop) and statement in rows:
            return replace(statement, start=first, stop=ex.least(first + size, statement.stop))
        blocks = statement.blocks
        return statement.with_blocks(replace(b, statements=tuple(map(narrowed, b))) for b in blocks)

    return Block((outer.around(narrowed(loop)),))


def innermost_loops(loop: Loop) -> list[Loop]:
    found = [each for each in loop.walk() if isinstance(each, Loop)]
    if any(each.schedule is not Schedule.SERIAL for each in found):
        raise Illegal("a loop inside has a schedule already")
    return [each for each in found if not each.body.has_loops]


def _outside(statement: Statement, rows: list[Loop]) -> list[Statement]:
    if statement in rows:
        return []
    return [statement, *(s for b in statement.blocks for each in b for s in _outside(each, rows))]
