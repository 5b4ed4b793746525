"""Keeping what a recurrence has just written in scalars, for its next iterations."""

import collections
import itertools
from collections.abc import Iterator, Mapping

from tuner.analysis.accesses import accesses
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Load
from tuner.ir.tree import Assign, Block, If, Loop, Schedule, Scope, Statement
from tuner.transforms.loops.invariants import SafeLoads


def carry(loop: Loop, scope: Scope) -> Block:
    """Every store stays. A compiler does this for one row, but cannot tell several rows apart.

    for j in 1:M:                           old = h[i, 0]
        h[i, j] = f(h[i, j - 1])    ->      for j in 1:M:
                                                new = f(old)
                                                h[i, j] = new
                                                old = new
    """
    if not (found := windows(loop, scope)):
        raise Illegal("no innermost loop reads the neighbours that it has just written")
    older = [element for window in found for element in window[:-1]]
    scalars = {
        element: scope.names.scalar("old" if element in older else "new", element.dtype)
        for element in itertools.chain(*found)
    }
    first = [Assign(scalars[e], e.substitute({loop.variable: loop.start})) for e in older]
    newest = [Assign(scalars[window[-1]], window[-1]) for window in found]
    shifts = [Assign(scalars[a], scalars[b]) for each in found for a, b in itertools.pairwise(each)]
    body = Block(
        (*newest, *_through(scalars, loop.body), *shifts),
        (*loop.body.locals, *(each.target.array for each in newest)),
    )
    inside = Block((*first, loop.with_blocks([body])), tuple(each.target.array for each in first))
    return Block((If(ex.predicate(ex.LESS, loop.start, loop.stop), inside),))


def windows(loop: Loop, scope: Scope) -> list[list[Load]]:
    """Neighbouring elements that every iteration uses, the oldest first. It writes a later one
    than it reads, and the next iteration finds each of them one place earlier."""
    if loop.schedule is not Schedule.SERIAL or loop.body.has_loops:
        return []
    certain, found = SafeLoads(loop, scope).certain, []
    for array in sorted(loop.writes - loop.declared):
        uses = accesses(Block((loop,)), array)
        read, written = ({u.element for u in uses if u.is_write is kind} for kind in (False, True))
        for run in _neighbours([*dict.fromkeys(use.element for use in uses)], loop):
            is_carried = any(a in read and b in written for a, b in itertools.combinations(run, 2))
            if is_carried and certain.issuperset(run):
                found.append(run)
    return found


def _neighbours(elements: list[Load], loop: Loop) -> Iterator[list[Load]]:
    """There are none unless all elements are a constant apart, and so are known to differ."""
    origin = elements[0].indices
    steps = [subscript.factor(loop.variable) for subscript in origin]
    if [step for step in steps if step != 0] not in ([1], [-1]):
        return
    if any(subscript.arrays & loop.writes for subscript in origin):
        return
    along, direction = next((n, step) for n, step in enumerate(steps) if step)
    rows: dict[tuple[int, ...], dict[int, Load]] = collections.defaultdict(dict)
    for element in elements:
        apart = [own - other for own, other in zip(element.indices, origin, strict=True)]
        if any(each.terms for each in apart):
            return
        offsets = [each.constant for each in apart]
        place = direction * offsets.pop(along)
        rows[tuple(offsets)][place] = element
    for row in rows.values():
        for _, run in itertools.groupby(enumerate(sorted(row)), lambda pair: pair[1] - pair[0]):
            yield [row[place] for _, place in run]


def _through(scalars: Mapping[Load, Load], block: Block) -> Block:
    def held(value: Expr) -> Expr:
        if isinstance(value, Load) and value in scalars:
            return scalars[value]
        return value.with_operands(tuple(map(held, value.operands)))

    statements: list[Statement] = []
    for statement in block:
        new = statement.with_blocks(_through(scalars, inner) for inner in statement.blocks)
        statements.append(new.with_expressions(held))
        if isinstance(statement, Assign) and statement.target in scalars:
            statements.append(Assign(statement.target, scalars[statement.target]))
    return Block(tuple(statements), block.locals)
