"""Which loads of an innermost loop may be made earlier, or more often, than the program says."""

import functools
from collections.abc import Iterator

from tuner.analysis.accesses import accesses
from tuner.analysis.dependences import may_be_overwritten
from tuner.analysis.polyhedra import Question
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Load
from tuner.ir.tree import Assign, Block, If, Loop, Scope


class SafeLoads:
    """An element exists if every iteration uses it anyway, or if its subscripts are in range."""

    def __init__(self, loop: Loop, scope: Scope) -> None:
        #: The elements that every iteration reads or writes.
        self.certain = {load for load in _always_used(loop.body) if _is_steady(load, loop)}
        self._question, self._counters = Question(scope, loop.writes), {loop.variable: "v"}
        self._known = self._question.constraints(loop, 0, self._counters)
        for load in sorted(self.certain, key=repr):
            self._known += self._question.within(load, self._counters)

    def __contains__(self, element: Load) -> bool:
        if element in self.certain or not element.indices:
            return True
        limits = self._question.within(element, self._counters)
        return (
            None not in limits
            and all(inner in self for i in element.indices for inner in i.loads())
            and self._question.implies(
                [self._counters], self._known, " and ".join(map(str, limits))
            )
        )


def with_invariants_hoisted(loop: Loop, scope: Scope) -> tuple[list[Assign], Loop]:
    """Loads that are the same in all iterations, as scalars to assign if the loop runs at all.

    The compiler does not move a load out of a branch, or out of a loop that writes its array.
    """
    before = []
    while element := next(_hoistable(loop, scope), None):
        held = scope.names.scalar(element.array, element.dtype)
        before.append(Assign(held, element))
        swapped = functools.partial(_swapped, element, held)
        loop = loop.with_blocks([loop.body.replace_loads(element.array, swapped)])
    return before, loop


def is_invariant(element: Load, loop: Loop) -> bool:
    """Whether all iterations mean the same element."""
    return loop.variable not in element.variables and _is_steady(element, loop)


def _is_steady(element: Load, loop: Loop) -> bool:
    return all(subscript.arrays.isdisjoint(loop.writes) for subscript in element.indices)


def _swapped(old: Load, new: Load, load: Load) -> Load:
    return new if load == old else load


def _hoistable(loop: Loop, scope: Scope) -> Iterator[Load]:
    safe = SafeLoads(loop, scope)
    values = (value for outer in loop.body for s in outer.walk() for value in s.expressions)
    for load in dict.fromkeys(load for value in values for load in value.loads()):
        is_fixed = load.indices and is_invariant(load, loop)
        if is_fixed and load in safe and not _is_written(load, loop, scope):
            yield load


def _is_written(element: Load, loop: Loop, scope: Scope) -> bool:
    found = accesses(Block((loop,)), element.array) if element.array in loop.writes else []
    uses = [each for each in found if each.element == element]
    writes = [each for each in found if each.is_write]
    is_target = any(each.is_write for each in uses)
    return is_target or may_be_overwritten(uses, writes, scope, loop.writes)


def _always_used(block: Block) -> set[Load]:
    def within(value: Expr) -> set[Load]:
        inner = [within(operand) for operand in value.operands]
        if isinstance(value, Apply) and value.operation in (ex.AND, ex.OR):
            return inner[0]
        if isinstance(value, Apply) and value.operation == ex.SELECT:
            return inner[0] | (inner[1] & inner[2])
        return set().union(*inner, [value] if isinstance(value, Load) else [])

    found = {load for each in block for value in each.expressions for load in within(value)}
    for branch in (each for each in block if isinstance(each, If)):
        found |= _always_used(branch.then) & _always_used(branch.otherwise)
    return found
