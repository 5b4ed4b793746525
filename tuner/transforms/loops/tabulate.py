"""Computing once the slow functions that every iteration of a loop would compute again."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from tuner.analysis.accesses import may_trap
from tuner.analysis.cost import calls_functions
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Load, index
from tuner.ir.extents import longest
from tuner.ir.tree import Array, Assign, Block, If, Loop, Schedule, Scope, Statement, nested


def tabulate(loop: Loop, scope: Scope) -> Block:
    """For values that change with the loops inside, but not with this one. Only what the program
    certainly computes goes into a table, so nothing new can trap or be read out of bounds. No table
    has more elements than an array of the loop.

                                                if 0 < K:
        for k in 0:K:                               for j in 0:N: table[j] = cos(lat[j])
            for j in 0:N:               ->      for k in 0:K:
                u[k, j] *= cos(lat[j])              for j in 0:N: u[k, j] *= table[j]
    """
    tables = _Tables(loop, scope)
    new = tables.within(loop, ())
    if not tables.fills:
        raise Illegal(f"no function inside fits a table that all {loop.variable} could share")
    return Block((*tables.fills.values(), new), tuple(tables.fills))


class _Tables:
    def __init__(self, loop: Loop, scope: Scope) -> None:
        self._loop, self._scope = loop, scope
        inside = [each for each in loop.walk() if isinstance(each, Loop)]
        self._counters = {each.variable for each in inside}
        #: Whether the last iteration has the widest ranges inside. Otherwise the first must.
        self._grows = any((each.count.factor(loop.variable) or 0) > 0 for each in inside)
        #: By the table's name.
        self.fills: dict[str, Statement] = {}

    def within(self, inner: Loop, around: tuple[Loop, ...]) -> Loop:
        if inner.schedule is not Schedule.SERIAL or (widest := self._widest(inner)) is None:
            return inner
        nest = (*around, widest)
        look_up = functools.cache(functools.partial(self._element, nest, inner))
        statements = (
            self.within(each, nest)
            if isinstance(each, Loop)
            else each.with_expressions(lambda value: value.replace_certain_parts(look_up))
            for each in inner.body
        )
        return replace(inner, body=Block(tuple(statements), inner.body.locals))

    def _widest(self, inner: Loop) -> Loop | None:
        """Its range in the iteration that holds all the others' ranges, if one does."""
        loop, sign = self._loop, 1 if self._grows else -1
        for bound in (inner.start * -1, inner.stop):
            slope = bound.factor(loop.variable)
            if slope is None or sign * slope < 0 or may_trap(bound) or bound.arrays & loop.writes:
                return None
            if bound.variables & self._counters - {loop.variable}:
                return None
        iteration = loop.stop - 1 if self._grows else loop.start
        return inner.around().substitute({loop.variable: iteration})

    def _element(self, nest: tuple[Loop, ...], innermost: Loop, value: Expr) -> Load | None:
        """The compiler itself takes a value out of the innermost loop."""
        moving = [each for each in nest if each.variable in value.variables]
        if nest[-1] not in moving or nest[0] in moving or value.arrays & self._loop.writes:
            return None
        if value.dtype not in dtypes.FLOATS or not calls_functions(value):
            return None
        shape = tuple(longest(each.count, self._scope.loops) for each in moving)
        if None in shape or not spans_an_array(moving, innermost):
            return None
        name = self._scope.names.declare("table", Array(value.dtype, shape))
        element = Load(name, tuple(index(e.variable) - e.start for e in moving), value.dtype)
        runs = (ex.predicate(ex.LESS, e.start, e.stop) for e in nest if e not in moving)
        self.fills[name] = If(ex.all_of(runs), nested(moving, Block((Assign(element, value),))))
        return element


def spans_an_array(loops: Sequence[Loop], innermost: Loop) -> bool:
    """Whether each of the loops runs along a dimension of its own, in one of the arrays."""
    values = (value for each in innermost.body for value in each.expressions)
    return any(
        all(i.factor(loop.variable) for i, loop in zip(subscripts, loops, strict=True))
        for value in values
        for load in value.loads()
        for subscripts in itertools.permutations(load.indices, len(loops))
    )
