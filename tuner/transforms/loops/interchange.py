"""Another order for the loops of a nest."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.analysis.accesses import may_trap
from tuner.analysis.dependences import reversed_by
from tuner.analysis.polyhedra import Counters, greater, lesser
from tuner.errors import Illegal
from tuner.ir.expressions import index
from tuner.ir.tree import Block, Loop, Scope, nested


def interchange(loop: Loop, scope: Scope, order: Sequence[int]) -> Block:
    """`order` gives the depths of the nest's loops, from the new outermost to the new innermost.

    for j in 0:N:                       for i in 0:N:
        for i in j:N:           ->          for j in 0:i + 1:
            b[i, j] = a[i, j]                   b[i, j] = a[i, j]
    """
    old = loop.nest[: len(order)]
    if sorted(order) != list(range(len(old))):
        raise Illegal(f"{list(order)} is no order of {len(old)} loops that hold only each other")
    new = list(old)
    for place, depth in enumerate(order):
        now = [each.variable for each in new].index(old[depth].variable)
        for at in range(now - 1, place - 1, -1):
            around = Scope(scope.names, (*scope.loops, *new[:at]))
            new[at : at + 2] = _swapped(new[at], new[at + 1], around)

    def is_turned(one: Counters, other: Counters) -> str:
        return f"{earlier(old, one, other)} and {earlier(new, other, one)}"

    if array := reversed_by(loop, scope, is_turned):
        raise Illegal(f"two uses of an element of {array} would change places")
    return nested(new, old[-1].body)


def earlier(loops: Sequence[Loop], one: Counters, other: Counters) -> str:
    ones, others = (", ".join(each[loop.variable] for loop in loops) for each in (one, other))
    return f"({ones} << {others})"


def _swapped(outer: Loop, inner: Loop, scope: Scope) -> tuple[Loop, Loop]:
    """The ranges that give the same pairs of values the other way round."""
    name, i, j = outer.variable, index(outer.variable), index(inner.variable)
    low, high = inner.start.factor(name), inner.stop.factor(name)
    if any(map(may_trap, inner.expressions)) or not {low, high} <= {-1, 0, 1}:
        raise Illegal(f"the range of {inner.variable} depends on {name}, and is not a triangle")
    first, last = {name: outer.start}, {name: outer.stop - 1}
    new = replace(
        inner,
        start=inner.start.substitute(first if low == 1 else last),
        stop=inner.stop.substitute(last if high == 1 else first),
    )
    scope, start, stop = scope.inside(new), outer.start, outer.stop
    if low == 1:
        stop = lesser(stop, j - inner.start + i + 1, scope)
    if high == -1:
        stop = lesser(stop, inner.stop + i - j, scope)
    if low == -1:
        start = greater(start, inner.start + i - j, scope)
    if high == 1:
        start = greater(start, j - inner.stop + i + 1, scope)
    return new, replace(outer, start=start, stop=stop)
