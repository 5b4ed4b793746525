"""Computing once the slow functions that every iteration of a loop would compute again."""

import functools
from dataclasses import dataclass, replace

from tuner.analysis.accesses import may_trap
from tuner.analysis.cost import calls_functions
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Load, index
from tuner.ir.tree import Array, Assign, Block, If, Loop, Schedule, Scope, Statement, nested
from tuner.transforms.loops.precompute import with_parts_replaced


def tabulate(loop: Loop, scope: Scope) -> Block:
    """For values that change with the loops inside, but not with this one. Only what the program
    certainly computes goes into a table, so nothing new can trap or be read out of bounds.

                                                if 0 < K:
        for k in 0:K:                               for j in 0:N: table[j] = cos(lat[j])
            for j in 0:N:               ->      for k in 0:K:
                u[k, j] *= cos(lat[j])              for j in 0:N: u[k, j] *= table[j]
    """
    inner = (each for each in loop.walk() if isinstance(each, Loop))
    grows = any((each.count.factor(loop.variable) or 0) > 0 for each in inner)
    tables = _Tables(loop, scope, grows, {})
    new = tables.within(loop, ())
    if not tables.fills:
        raise Illegal(f"the inner loops call no function that is the same for all {loop.variable}")
    return Block((*tables.fills.values(), new), tuple(tables.fills))


@dataclass(frozen=True)
class _Tables:
    loop: Loop
    scope: Scope
    #: Whether the last iteration has the widest ranges inside. Otherwise the first must have them.
    grows: bool
    #: By the table's name.
    fills: dict[str, Statement]

    def within(self, inner: Loop, around: tuple[Loop, ...]) -> Loop:
        if inner.schedule is not Schedule.SERIAL or (widest := self._widest(inner)) is None:
            return inner
        nest = (*around, widest)
        look_up = functools.cache(functools.partial(self._element, nest))
        statements = (
            self.within(each, nest)
            if isinstance(each, Loop)
            else each.with_expressions(lambda value: with_parts_replaced(value, look_up))
            for each in inner.body
        )
        return replace(inner, body=Block(tuple(statements), inner.body.locals))

    def _widest(self, inner: Loop) -> Loop | None:
        """Its range in the iteration that holds all the others' ranges, if one does."""
        loop, sign = self.loop, 1 if self.grows else -1
        counters = {each.variable for each in loop.walk() if isinstance(each, Loop)}
        for bound in (inner.start * -1, inner.stop):
            slope = bound.factor(loop.variable)
            is_steady = bound.variables & counters <= {loop.variable} and slope is not None
            if not is_steady or sign * (slope or 0) < 0:
                return None
            if bound.arrays & loop.writes or may_trap(bound):
                return None
        return inner.around().substitute(
            {loop.variable: loop.stop - 1 if self.grows else loop.start}
        )

    def _element(self, nest: tuple[Loop, ...], value: Expr) -> Load | None:
        """The compiler itself takes a value out of the innermost loop."""
        moving = [each for each in nest if each.variable in value.variables]
        if nest[-1] not in moving or nest[0] in moving or value.arrays & self.loop.writes:
            return None
        if value.dtype not in dtypes.FLOATS or not calls_functions(value):
            return None
        names = self.scope.names
        name = names.declare("table", Array(value.dtype, tuple(each.count for each in moving)))
        element = Load(name, tuple(index(e.variable) - e.start for e in moving), value.dtype)
        runs = (ex.predicate(ex.LESS, e.start, e.stop) for e in nest if e not in moving)
        self.fills[name] = If(ex.all_of(runs), nested(moving, Block((Assign(element, value),))))
        return element
