"""Changing how iterations are counted: two loops as one, or one as two. Their order stays."""

from collections.abc import Iterator
from dataclasses import replace

from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Variable, index
from tuner.ir.tree import Block, Loop, Scope
from tuner.transforms.loops.sink import strips


def collapse(loop: Loop, scope: Scope) -> Block:
    """The inner loop has a constant range, and the body sees only how far both have come.

    for i in 0:N:                       for j in 0:3 * N:
        for j in 0:3:           ->          b[j] = a[j + 3]
            b[3 * i + j] = a[3 * i + j + 3]
    """
    inner = loop.nest[1] if loop.nest[1:] else None
    if inner is None or inner.start.terms or inner.stop.terms or inner.count.constant < 1:
        raise Illegal("the loop does not hold just one loop with a constant range")
    length, counters = inner.count.constant, (Variable(loop.variable), Variable(inner.variable))
    for each in _parts(inner):
        outer, own = (
            dict(each.terms).get(v, 0) if isinstance(each, Index) else 0 for v in counters
        )
        if outer != length * own:
            raise Illegal(f"the loop over {inner.variable} does not go on where it left off")
    start, stop = (bound * length + inner.start for bound in (loop.start, loop.stop))
    body = inner.body.substitute({loop.variable: index(0)})
    return Block((replace(inner, start=start, stop=stop, body=body),))


def unravel(loop: Loop, scope: Scope) -> Block:
    """Removes the divisions of the counter by a constant, as a reshape or a repeat has them.

    for i in 0:4 * N:                   for row in 0:N:
        b[i] = a[i / 4]         ->          for i in 0:4:
                                                b[4 * row + i] = a[row]
    """
    lengths = [found[0] for each in _parts(loop) if (found := _row_of(each, loop))]
    if not lengths:
        raise Illegal(f"nothing divides {loop.variable} by a constant")
    length = min(lengths)
    if not loop.count.terms and loop.count.constant <= length:
        raise Illegal("the loop has only one row")
    rows, first, rest = strips(loop, scope, length, is_full=True)

    def rewritten(value: Expr) -> Expr:
        if loop.variable not in value.variables:
            return value
        if (found := _row_of(value, loop)) and found[0] % length == 0:
            return ex.quotient(index(rows.variable) + found[1] // length, index(found[0] // length))
        if isinstance(value, Variable):
            return first + index(loop.variable)
        return value.with_operands(tuple(map(rewritten, value.operands)))

    def within(block: Block) -> Block:
        changed = (s.with_expressions(rewritten).with_blocks(map(within, s.blocks)) for s in block)
        return replace(block, statements=tuple(changed))

    row = replace(loop, start=index(0), stop=index(length), body=within(loop.body))
    return Block((rows.around(row), *filter(None, [rest])))


def _parts(loop: Loop) -> Iterator[Expr]:
    inside = (each for statement in loop.body for each in statement.walk())
    return (part for each in inside for value in each.expressions for part in value.parts())


def _row_of(value: Expr, loop: Loop) -> tuple[int, int] | None:
    """The divisor and the first dividend, of a quotient whose rows start with the loop."""
    match value:
        case Apply(ex.DIVIDE, (Index() as dividend, Index((), length)), "int64") if length > 1:
            first = dividend - index(loop.variable) + loop.start
            if not first.terms and first.constant >= 0 and first.constant % length == 0:
                return length, first.constant
    return None
