"""Several steps of an outer loop in one pass over the rows, as blocked factorisations do."""

from dataclasses import replace

from tuner.analysis.dependences import reversed_by
from tuner.analysis.polyhedra import Counters
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.tree import Block, Loop, Scope, nested
from tuner.transforms.loops.sink import strips


def panels(loop: Loop, scope: Scope, size: int) -> Block:
    """The first row may move down with the steps, and no step may need a later row of an earlier
    step. The rows below a panel then take all its steps while they are in the cache.

        for k in 0:N:                       for each panel k0:k1:
            for i in k + 1:N:       ->          for k in k0:k1:
                ...                                 for i in k + 1:k1: ...
                                                for i in k1:N:
                                                    for k in k0:k1: ...
    """
    if len(loop.nest) < 2 or size < 2:
        raise Illegal("panels need two loops that hold only each other, and several steps")
    rows, k = loop.nest[1], loop.variable
    if rows.start.factor(k) not in (0, 1) or k in rows.stop.variables:
        raise Illegal(f"the rows do not start one further down, or at one place, for each {k}")

    def is_turned(one: Counters, other: Counters) -> str:
        return f"{one[k]} < {other[k]} and {one[rows.variable]} > {other[rows.variable]}"

    if array := reversed_by(loop, scope, is_turned):
        raise Illegal(f"a step needs a later row of {array} from the step before")
    outer, first, rest = strips(loop, scope, size, is_full=True)
    steps = replace(loop, start=first, stop=first + size)
    edge = rows.start.substitute({k: steps.stop - 1})
    corner = [steps.around(replace(rows, stop=ex.least(edge, rows.stop)))] * (edge != rows.start)
    below = nested([replace(rows, start=edge), steps], rows.body)
    return Block((outer.around(*corner, *below), *filter(None, [rest])))
