"""Cutting a long loop into strips, so that each group of threads gets a part of a reduction."""

from dataclasses import replace

from tuner.analysis.accesses import accesses
from tuner.analysis.dependences import require_any_order
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Load, index
from tuner.ir.tree import Array, Assign, Block, If, Loop, Scope, Statement, identity
from tuner.transforms.loops.sink import strips
from tuner.transforms.memory.thread_copies import add_unless_empty


def strip(loop: Loop, scope: Scope, size: int, copied: int) -> Block:
    """Each strip gets its own copy of the first `copied` elements of every row that all iterations
    reduce into. For that, they must be free to run in any order.

        for n in 0:N:                       for b in 0:(N + 255) / 256:
            h[bin[n]] += 1          ->          local own
                                                own[0:64] = 0
                                                for n in 256 * b:min(N, 256 * b + 256):
                                                    if bin[n] < 64: own[bin[n]] += 1
                                                    else: h[bin[n]] += 1
                                                h[0:64] += own[0:64], where that is not 0
    """
    if size < 1 or copied < 0:
        raise Illegal("a strip has at least one iteration")
    outer, first, _ = strips(loop, scope, size, is_full=False)
    inner: Statement = replace(loop, start=first, stop=ex.least(loop.stop, first + size))
    before, after, own = list[Statement](), list[Statement](), []
    for target, operator in shared_rows(loop, scope).items() if copied else ():
        dtype = scope.names.arrays[target].dtype
        own.append(scope.names.declare(f"own_{target}", Array(dtype, (index(copied),))))
        row = Loop(scope.names.fresh("i"), index(0), index(copied), Block())
        part, whole = (Load(name, (index(row.variable),), dtype) for name in (own[-1], target))
        before.append(row.around(Assign(part, identity(operator, dtype))))
        after.append(row.around(add_unless_empty(whole, part, operator)))
        inner = _diverted(inner, target, own[-1], copied)
    if copied and not own:
        raise Illegal("the iterations reduce into no row together")
    return Block((replace(outer, body=Block((*before, inner, *after), tuple(own))),))


def shared_rows(loop: Loop, scope: Scope) -> dict[str, str]:
    """The arrays of one dimension that the loop only reduces into, each with the operator."""
    return {
        name: operator
        for name, operator in require_any_order(loop, scope).reductions.items()
        if len(scope.names.arrays[name].shape) == 1
        and all(access.operator == operator for access in accesses(Block((loop,)), name))
    }


def _diverted(statement: Statement, target: str, own: str, copied: int) -> Statement:
    if isinstance(statement, Assign) and statement.target.array == target:
        (at,) = statement.target.indices
        tests = ex.predicate(ex.AT_LEAST, at, index(0)), ex.predicate(ex.LESS, at, index(copied))
        private = replace(statement, target=replace(statement.target, array=own))
        return If(ex.predicate(ex.AND, *tests), Block((private,)), Block((statement,)))
    return statement.with_blocks(
        Block(tuple(_diverted(each, target, own, copied) for each in block), block.locals)
        for block in statement.blocks
    )
