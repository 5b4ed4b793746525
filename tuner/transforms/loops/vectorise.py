"""Running an innermost loop in SIMD lanes."""

import functools
from dataclasses import replace

from tuner.analysis.accesses import accesses
from tuner.analysis.dependences import is_only_reduced, require_any_order
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Load, index
from tuner.ir.tree import Array, Assign, Block, If, Loop, Schedule, Scope, Statement, identity
from tuner.transforms.loops.invariants import is_invariant, with_invariants_hoisted
from tuner.transforms.loops.sink import strips
from tuner.transforms.memory.thread_copies import add_unless_empty


def vectorise(loop: Loop, scope: Scope, lanes: int = 8) -> Block:
    """The iterations must be free to run in any order. A reduction must have a target that does not
    move with the loop, and keeps `lanes` partial results, which are combined at the end.

        for j in 0:M:                       for block in 0:M / 8:
            y[i] += a[i, j]         ->          simd for j in 0:8:
                                                    sums[j] += a[i, 8 * block + j]
    """
    if loop.body.has_loops or any(scope.names.arrays[name].shape for name in loop.declared):
        raise Illegal("the loop holds loops or arrays")
    moving = (name for name in loop.arrays if scope.names.arrays[name].shape or name in loop.writes)
    if any(scope.names.arrays[name].dtype in dtypes.COMPLEX for name in moving):
        raise Illegal("the compiler does not put complex numbers into lanes")
    if lanes < 2 or lanes & (lanes - 1):
        raise Illegal("the number of lanes is a power of two")
    totals: dict[Load, str] = {}
    after: list[Statement] = []
    for array in require_any_order(loop, scope).reductions:
        found = accesses(loop.body, array)
        for target, operator in dict.fromkeys((each.element, each.operator) for each in found):
            if operator is None or (target.indices and not is_invariant(target, loop)):
                if any(each.operator and is_invariant(each.element, loop) for each in found):
                    continue
                raise Illegal(f"two lanes may add to one element of {array}")
            if not is_only_reduced(loop, target, operator, scope):
                raise Illegal(f"the loop does more to an element of {array} than reduce into it")
            total = scope.names.scalar("sum", target.dtype)
            totals[total] = operator
            is_certain = not target.indices or any(
                each.element == target and not each.around for each in found
            )
            add = Assign if is_certain else add_unless_empty
            after.append(add(target, total, operator))
            loop = replace(loop, body=_redirected(loop.body, target, total))
    if require_any_order(loop, scope).reductions.keys() - {total.array for total in totals}:
        raise Illegal("two lanes may add to one element")
    before, loop = with_invariants_hoisted(loop, scope)
    main = _in_lanes(loop, scope, totals, lanes)
    own = (*(each.array for each in totals), *(each.target.array for each in before), *main.locals)
    whole = Block((*before, *main, *after), own)
    if not (before or after) or (not loop.count.terms and loop.count.constant > 0):
        return whole
    return Block((If(ex.predicate(ex.LESS, loop.start, loop.stop), whole),))


def _redirected(block: Block, old: Load, new: Load) -> Block:
    """With another target for the reductions into `old`."""
    statements = (
        replace(s, target=new)
        if isinstance(s, Assign) and s.operator and s.target == old
        else s.with_blocks(_redirected(inner, old, new) for inner in s.blocks)
        for s in block
    )
    return Block(tuple(statements), block.locals)


def _in_lanes(loop: Loop, scope: Scope, totals: dict[Load, str], lanes: int) -> Block:
    """Leaves each reduction's result in its total."""
    if not totals:
        return Block((replace(loop, schedule=Schedule.SIMD),))
    outer, first, rest = strips(loop, scope, lanes, is_full=True)
    lane = index(loop.variable)
    across = Loop(loop.variable, index(0), index(lanes), Block(), Schedule.SIMD)
    body, own = loop.body.substitute({loop.variable: first + lane}), []
    starts: list[Statement] = []
    ends: list[Statement] = []
    for total, operator in totals.items():
        own.append(name := scope.names.declare("sums", Array(total.dtype, (index(lanes),))))
        part = Load(name, (lane,), total.dtype)
        body = _redirected(body, total, part)
        starts.append(across.around(Assign(part, identity(operator, total.dtype))))
        width = lanes
        while width > 4:
            width //= 2
            upper = part.substitute({loop.variable: lane + width})
            ends.append(replace(across, stop=index(width)).around(Assign(part, upper, operator)))
        values = [part.substitute({loop.variable: index(n)}) for n in range(width)]
        ends.append(Assign(total, _combined(values, operator)))
    main = outer.around(replace(across, body=body))
    return Block((*starts, main, *ends, *filter(None, [rest])), tuple(own))


def _combined(values: list[Expr], operator: str) -> Expr:
    def pair(one: Expr, other: Expr) -> Expr:
        return Apply(operator, (one, other), one.dtype)

    return pair(*(functools.reduce(pair, values[start::2]) for start in (0, 1)))
