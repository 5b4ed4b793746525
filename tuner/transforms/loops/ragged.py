"""One range for inner loops whose ends come from the data, such as the depth of each column."""

from collections.abc import Iterator
from dataclasses import replace

from tuner.analysis.accesses import may_trap
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Index, as_index, index
from tuner.ir.tree import Assign, Block, If, Loop, Scope, Statement

#: Where the searches for the ends begin. With no turns at all, they leave an empty range.
_FAR = 2**40


def even_out(loop: Loop, scope: Scope) -> Block:
    """Each such loop gets a range that holds those of all iterations, and tests whether a turn is
    its own. The outer loop can then `sink` into it.

                                                for c in 0:N: end max= depth[c]
        for c in 0:N:                           for c in 0:N:
            for k in 0:depth[c]:        ->          for k in 0:end:
                s[c] += t[k, c]                         if k < depth[c]: s[c] += t[k, c]
    """
    if not (uneven := ragged(loop)):
        raise Illegal("no loop inside has an end from data that stays as it is")
    starts: list[Assign] = []
    evened: dict[Statement, list[Statement]] = {}
    updates: dict[Statement, Statement] = {}
    for inner in uneven:
        ends, found = list(inner.expressions), []
        for side, (extreme, first) in enumerate(((ex.MIN, _FAR), (ex.MAX, -_FAR))):
            if loop.variable in ends[side].variables:
                end = scope.names.scalar("end", dtypes.INDEX)
                starts.append(Assign(end, index(first)))
                found.append(Assign(end, ends[side], extreme))
                ends[side] = end
        # An empty range may lie anywhere, as where a fill value marks a column without levels.
        updates[inner] = If(ex.predicate(ex.LESS, inner.start, inner.stop), Block(tuple(found)))
        evened[inner] = [_over(inner, *map(as_index, ends))]
    search = replace(loop, body=_only(loop.body, updates))
    even = replace(loop, body=loop.body.replace_statements(evened))
    return Block((*starts, search, even), tuple(each.target.array for each in starts))


def _over(inner: Loop, start: Index, stop: Index) -> Loop:
    turn = index(inner.variable)
    # A loop that went downwards waits at first, so that all columns are at one level.
    own = turn - (stop - inner.stop) if _counts_from_its_end(inner) else turn
    tests: list[Expr] = []
    if (start, own) != (inner.start, turn):
        tests.append(ex.predicate(ex.AT_LEAST, own, inner.start))
    if stop != inner.stop and own == turn:
        tests.append(ex.predicate(ex.LESS, own, inner.stop))
    body = Block((If(ex.all_of(tests), inner.body.substitute({inner.variable: own})),))
    return replace(inner, start=start, stop=stop, body=body)


def _counts_from_its_end(inner: Loop) -> bool:
    values = (value for each in inner.walk() for value in each.expressions)
    subscripts = (each for value in values for load in value.loads() for each in load.indices)
    moving = (each for each in subscripts if each.factor(inner.variable) and each.arrays)
    from_end = index(inner.variable) - inner.stop
    return not inner.start.terms and any(not (each + from_end).arrays for each in moving)


def _only(block: Block, new: dict[Statement, Statement]) -> Block:
    """The new statements in the places of the old, and the branches that lead to those."""
    kept = (each for each in block if not new.keys().isdisjoint(each.walk()))
    return Block(tuple(new.get(s) or s.with_blocks(_only(b, new) for b in s.blocks) for s in kept))


def ragged(loop: Loop) -> list[Loop]:
    """The loops in its body with an end from the data, also under branches. What leads to them
    reads nothing that the loop writes."""

    def within(block: Block) -> Iterator[Loop]:
        for each in block:
            if any(value.arrays & loop.writes for value in each.expressions):
                continue
            if isinstance(each, If):
                yield from (inner for branch in each.blocks for inner in within(branch))
            elif isinstance(each, Loop):
                moving = [end for end in each.expressions if loop.variable in end.variables]
                fixed = (end for end in each.expressions if end not in moving)
                if any(end.arrays for end in moving) and not any(map(may_trap, fixed)):
                    yield each

    return list(within(loop.body))
