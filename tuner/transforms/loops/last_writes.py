"""Flags, and other values of which only the last one counts, as reductions."""

from dataclasses import replace

from tuner.analysis.accesses import accesses
from tuner.analysis.dependences import require_any_order
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import as_index, index
from tuner.ir.tree import Assign, Block, If, Loop, Scope, Statement
from tuner.transforms.loops.invariants import is_invariant


def last_writes(loop: Loop, scope: Scope) -> Block:
    """The loop finds the last iteration that would write the element, and the write follows the
    loop. The loop must not read that array, and nothing else may keep its iterations in order.

        for i in 0:N:                       for i in 0:N:
            if a[i] > limit:                    if a[i] > limit:
                is_done = false     ->              last max= i
                                            if last >= 0: is_done = false
    """
    before: list[Assign] = []
    after: list[Statement] = []
    for name in sorted(loop.writes - loop.reads - loop.declared):
        writes = [s for s in loop.walk() if name in s.writes and not s.blocks]
        if _can_follow(writes, loop):
            last = scope.names.scalar("last", dtypes.INDEX)
            note = Assign(last, index(loop.variable), ex.MAX)
            before.append(Assign(last, loop.start - 1))
            final = writes[0].substitute({loop.variable: as_index(last)})
            after.append(If(ex.predicate(ex.AT_LEAST, last, loop.start), Block((final,))))
            loop = replace(loop, body=loop.body.replace_statements({s: [note] for s in writes}))
    if not after:
        raise Illegal("the loop overwrites no element with a value that follows from its counter")
    require_any_order(loop, scope)
    return Block((*before, loop, *after), tuple(each.target.array for each in before))


def _can_follow(writes: list[Statement], loop: Loop) -> bool:
    """Whether the assignments to an array are all alike, and can be made after the loop."""
    first = writes[0]
    if not isinstance(first, Assign):
        return False
    uses = accesses(loop.body, first.target.array)
    inner = {each.variable for access in uses for each in access.loops}
    is_alike = all(
        isinstance(s, Assign) and (s.expressions, s.operator) == (first.expressions, None)
        for s in writes
    )
    is_known = first.reads.isdisjoint(loop.writes) and first.variables.isdisjoint(inner)
    return is_alike and is_known and is_invariant(first.target, loop)
