"""Another order for the loops of a nest."""

from collections.abc import Sequence

from tuner.analysis.dependences import reversed_by
from tuner.analysis.polyhedra import Counters
from tuner.errors import Illegal
from tuner.ir.tree import Block, Loop, Scope, nested


def interchange(loop: Loop, scope: Scope, order: Sequence[int]) -> Block:
    """`order` gives the depths of the nest's loops, from the new outermost to the new innermost.

    for j in 0:M:                       for i in 0:N:
        for i in 0:N:           ->          for j in 0:M:
            b[i, j] = a[i, j]                   b[i, j] = a[i, j]
    """
    old = loop.nest[: len(order)]
    if sorted(order) != list(range(len(old))):
        raise Illegal(f"{list(order)} is no order of {len(old)} loops that hold only each other")
    new = [old[depth] for depth in order]
    for depth, each in enumerate(new):
        passed = {other.variable for other in new[depth + 1 :] if old.index(other) < order[depth]}
        for bound in each.expressions if passed else ():
            if passed & bound.variables or any(load.indices for load in bound.loads()):
                raise Illegal(f"the range of {each.variable} depends on a loop around it")

    def is_turned(one: Counters, other: Counters) -> str:
        return f"{_earlier(old, one, other)} and {_earlier(new, other, one)}"

    if array := reversed_by(loop, scope, is_turned):
        raise Illegal(f"two uses of an element of {array} would change places")
    return nested(new, old[-1].body)


def _earlier(loops: Sequence[Loop], one: Counters, other: Counters) -> str:
    ones, others = (", ".join(each[loop.variable] for loop in loops) for each in (one, other))
    return f"({ones} << {others})"
