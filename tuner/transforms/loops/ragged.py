"""One range for inner loops whose ends come from the data, such as the depth of each column."""

from dataclasses import replace

from tuner.analysis.accesses import may_trap
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import as_index, index
from tuner.ir.tree import Assign, Block, If, Loop, Scope


def even_out(loop: Loop, scope: Scope) -> Block:
    """Each such loop gets the longest of its ranges, and tests whether a turn is its own. The
    outer loop can then `sink` into it.

                                                for c in 0:N: end max= depth[c]
        for c in 0:N:                           for c in 0:N:
            for k in 0:depth[c]:        ->          for k in 0:end:
                s[c] += t[k, c]                         if k < depth[c]: s[c] += t[k, c]
    """
    if not (uneven := ragged(loop)):
        raise Illegal("no loop inside has one fixed end, and one from data that stays as it is")
    starts, updates, body = [], [], list(loop.body)
    for inner in uneven:
        end, turn = scope.names.scalar("end", dtypes.INDEX), index(inner.variable)
        if loop.variable in inner.stop.variables:
            fixed, update = inner.start, Assign(end, inner.stop, ex.MAX)
            even, test = replace(inner, stop=as_index(end)), ex.LESS
        else:
            fixed, update = inner.stop, Assign(end, inner.start, ex.MIN)
            even, test = replace(inner, start=as_index(end)), ex.AT_LEAST
        starts.append(Assign(end, fixed))
        updates.append(update)
        is_own = ex.predicate(test, turn, update.value)
        turns = If(is_own, inner.body)
        if test == ex.LESS and _counts_from_its_end(inner):
            waiting = even.stop - inner.stop
            is_own = ex.predicate(ex.AT_LEAST, turn - waiting, inner.start)
            turns = If(is_own, inner.body.substitute({inner.variable: turn - waiting}))
        body[body.index(inner)] = even.around(turns)
    evened = replace(loop, body=replace(loop.body, statements=tuple(body)))
    return Block((*starts, loop.around(*updates), evened), tuple(s.target.array for s in starts))


def _counts_from_its_end(inner: Loop) -> bool:
    """As a loop that went downwards does. Its turns are put at the end of the longest range, so
    that all columns are at one level."""
    values = (value for each in inner.walk() for value in each.expressions)
    subscripts = (each for value in values for load in value.loads() for each in load.indices)
    turn = index(inner.variable)
    moving = (each for each in subscripts if each.factor(inner.variable) and each.arrays)
    return any(not (each + turn - inner.stop).arrays for each in moving)


def ragged(loop: Loop) -> list[Loop]:
    """The loops right inside it that have one end fixed, and one from the data."""

    def is_ragged(inner: Loop) -> bool:
        fixed, moving = sorted(inner.expressions, key=lambda end: loop.variable in end.variables)
        is_fixed = loop.variable not in fixed.variables and not may_trap(fixed)
        is_read = loop.variable in moving.variables and bool(moving.arrays)
        return is_fixed and is_read and loop.writes.isdisjoint(fixed.arrays | moving.arrays)

    return [each for each in loop.body if isinstance(each, Loop) and is_ragged(each)]
