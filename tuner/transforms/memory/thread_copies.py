"""A copy of a reduction's target for each thread."""

import math
from dataclasses import replace

from tuner.analysis.accesses import accesses, may_trap
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, Load, as_index, index
from tuner.ir.extents import extent
from tuner.ir.tree import Array, Assign, Block, If, Loop, Scope, Statement, identity, nested
from tuner.transforms.memory.inspector import inspector


class ThreadCopies:
    """Each iteration of `team` adds to its `own` array, and hands that in to a row of `all`."""

    def __init__(self, loop: Loop, scope: Scope, team: Loop, target: str, operator: str) -> None:
        names, array = scope.names, scope.names.arrays[target]
        found = accesses(Block((loop,)), target)
        if any(access.operator != operator for access in found):
            raise Illegal(f"the loop does more to {target} than reduce into it")
        #: Loops to run first, each with the scalar that it leaves the highest subscript in.
        self.inspectors: list[tuple[Load, Loop]] = []
        #: Over the elements of a copy.
        self.loops: list[Loop] = []
        inner = {each.variable for access in found for each in access.loops}
        element, self._kept = list(found[0].element.indices), []
        for dimension, size in enumerate(array.shape):
            subscript, *others = {access.element.indices[dimension] for access in found}
            if others or inner & subscript.variables or subscript.arrays:
                size = size or self._reach(loop, scope, target, dimension)
                self.loops.append(Loop(names.fresh("i"), index(0), size, Block()))
                element[dimension] = index(self.loops[-1].variable)
                self._kept.append(dimension)
        shape = tuple(each.stop for each in self.loops)
        self.target, self.size = target, math.prod(shape, start=index(1))
        self.own = names.declare(f"own_{target}", Array(array.dtype, shape))
        self.all = names.declare(f"all_{target}", Array(array.dtype, (None, *shape)))
        self._element, self._operator = Load(target, tuple(element), array.dtype), operator
        own, part = self.own_element(self._element), index(team.variable)
        self.start = self._each(Assign(own, identity(operator, array.dtype)))
        self.hand_in = self._each(Assign(self.in_row(part, self._element), own))
        self.combine = replace(team, body=self.added(part))

    def _reach(self, loop: Loop, scope: Scope, target: str, dimension: int) -> Index:
        size = extent(Block((loop,)), target, dimension)
        if size is not None and not size.arrays and not may_trap(size):
            return size
        reach = scope.names.scalar("highest", "int64")
        self.inspectors.append((reach, inspector(loop, scope, target, dimension, reach)))
        return as_index(reach) + 1

    def _each(self, statement: Statement) -> Block:
        return nested(self.loops, Block((statement,)))

    def own_element(self, load: Load) -> Load:
        return Load(self.own, tuple(load.indices[d] for d in self._kept), load.dtype)

    def in_row(self, row: Index, load: Load) -> Load:
        return Load(self.all, (row, *self.own_element(load).indices), load.dtype)

    def cleared(self, row: Index) -> Block:
        nothing = identity(self._operator, self._element.dtype)
        return self._each(Assign(self.in_row(row, self._element), nothing))

    def added(self, row: Index) -> Block:
        """Adds a row of `all` to the target."""
        part = self.in_row(row, self._element)
        return self._each(add_unless_empty(self._element, part, self._operator))


def add_unless_empty(target: Load, part: Load, operator: str) -> Statement:
    """A part that nothing was added to leaves the target alone, which may then not even exist."""
    is_used = ex.predicate(ex.UNEQUAL, part, identity(operator, part.dtype))
    return If(is_used, Block((Assign(target, part, operator),)))
