"""Taking slow arithmetic out of a loop that cannot run in SIMD lanes."""

from dataclasses import replace

from tuner.analysis.cost import operations
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Load, index
from tuner.ir.tree import Array, Assign, Block, Loop, Scope
from tuner.transforms.loops.sink import strips

#: A value with fewer operations costs less than storing and loading it.
_WORTH_STORING = 5


def precompute(loop: Loop, scope: Scope, size: int) -> Block:
    """What every iteration computes from data that the loop leaves alone is computed for a block of
    iterations first, in a loop that has no dependences.

        for i in 0:N:                           for each block:
            s[i] = s[i - 1] * exp(a[i])   ->        for i in block: t[i] = exp(a[i])
                                                    for i in block: s[i] = s[i - 1] * t[i]
    """
    if loop.body.has_loops or size < 2:
        raise Illegal("only an innermost loop is split, into blocks of several iterations")
    outer, first, _ = strips(loop, scope, size, is_full=False)
    held: dict[Expr, Load] = {}

    def place_of(value: Expr) -> Load | None:
        is_free = loop.variable in value.variables and value.arrays.isdisjoint(loop.writes)
        if is_free and value.dtype in dtypes.FLOATS and operations(value) >= _WORTH_STORING:
            if value not in held:
                name = scope.names.declare("ahead", Array(value.dtype, (index(size),)))
                held[value] = Load(name, (index(loop.variable) - first,), value.dtype)
            return held[value]
        return None

    rest = (s.with_expressions(lambda e: e.replace_certain_parts(place_of)) for s in loop.body)
    body = replace(loop.body, statements=tuple(rest))
    if not held:
        raise Illegal("the loop has no slow arithmetic that is independent of its results")
    block = replace(loop, start=first, stop=ex.least(first + size, loop.stop), body=body)
    ahead = block.around(*(Assign(place, value) for value, place in held.items()))
    own = tuple(place.array for place in held.values())
    return Block((replace(outer, body=Block((ahead, block), own)),))
