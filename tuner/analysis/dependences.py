"""Which iterations of a loop must keep their order."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tuner.analysis.accesses import Access, accesses
from tuner.analysis.polyhedra import Counters, Question, QuestionOnTables, runs_before
from tuner.errors import Illegal
from tuner.ir.expressions import Load
from tuner.ir.tree import Block, Loop, Scope, Statement

#: Says in isl's words which pairs of instances are meant.
Order = Callable[[Counters, Counters], str]


@dataclass
class Carried:
    """The arrays through which one iteration of a loop affects another."""

    #: Those that the loop only adds to, with the operator.
    reductions: dict[str, str] = field(default_factory=dict)
    recurrences: list[str] = field(default_factory=list)

    @property
    def is_none(self) -> bool:
        return not self.reductions and not self.recurrences


def carried(loop: Loop, scope: Scope, among: frozenset[str] | None = None) -> Carried:
    """The answer is shared between callers, and must not be changed."""
    answers = _answers(loop, scope.loops)
    if among not in answers:
        name = loop.variable
        answers[among] = carried_between(loop, scope, lambda a, b: f"{a[name]} != {b[name]}", among)
    return answers[among]


@functools.lru_cache(2048)
def _answers(loop: Loop, around: tuple[Loop, ...]) -> dict[frozenset[str] | None, Carried]:
    """Many steps and candidates ask about the same loop, which never changes."""
    return {}


def carried_between(
    loop: Loop, scope: Scope, order: Order, among: frozenset[str] | None = None
) -> Carried:
    """For the pairs that `order` names. It is symmetric, and never names one iteration twice."""
    found = Carried()
    for array in sorted((loop.writes if among is None else loop.writes & among) - loop.declared):
        for one, other in _pairs(Block((loop,)), array):
            if one.element == other.element and _is_own_element(one, loop):
                continue
            if may_meet(one, other, scope, loop.writes, order):
                operator = one.operator if one.operator == other.operator else None
                if operator is None or found.reductions.setdefault(array, operator) != operator:
                    found.reductions.pop(array, None)
                    found.recurrences.append(array)
                    break
    return found


def independent(loop: Loop, scope: Scope, *, may_reduce: bool = False) -> list[Loop]:
    """The first loops of a nest, as far as their iterations share nothing."""
    found = []
    for each in loop.nest:
        order = carried(each, scope)
        if order.recurrences or (order.reductions and not may_reduce):
            break
        found.append(each)
        scope = scope.inside(each)
    return found


def require_any_order(loop: Loop, scope: Scope) -> Carried:
    found = carried(loop, scope)
    if found.recurrences:
        names = ", ".join(found.recurrences)
        raise Illegal(f"an iteration over {loop.variable} may need an earlier one's {names}")
    return found


def is_only_reduced(loop: Loop, element: Load, operator: str, scope: Scope) -> bool:
    """Whether the loop does nothing else to the element, not even within one iteration."""
    found = accesses(Block((loop,)), element.array)
    return not any(
        may_meet(one, other, scope, loop.writes, lambda a, b: "true")
        for one in found
        if (one.element, one.operator) == (element, operator)
        for other in found
        if other.operator != operator
    )


def reversed_by(region: Statement, scope: Scope, order: Order) -> str | None:
    """An array with a dependence between two instances that `order` names, if there may be one."""
    for array in sorted(region.writes - region.declared):
        for one, other in _pairs(Block((region,)), array):
            if one.operator is not None and one.operator == other.operator:
                continue
            for pair in ((one, other), (other, one)):
                if may_meet(*pair, scope, region.writes, order):
                    return array
    return None


def blocks_fusion(first: Loop, second: Loop, scope: Scope) -> str | None:
    """An array that an iteration of `second` shares with a later one of `first`.

    The two loops have one variable and one range.
    """
    both, name = Block((first, second)), first.variable
    shared = (first.writes & second.arrays) | (first.arrays & second.writes)
    for array in sorted(shared - first.declared - second.declared):
        for one, other in _pairs(both, array):
            one, other = sorted((one, other), key=lambda access: access.position)
            if one.position[0] == other.position[0]:
                continue
            if one.operator is not None and one.operator == other.operator:
                continue
            if not (one.loops and other.loops):
                return array
            if one.element == other.element and _is_own_element(one, first, both.writes):
                continue
            if may_meet(one, other, scope, both.writes, lambda a, b: f"{a[name]} > {b[name]}"):
                return array
    return None


def may_conflict(one: Statement, other: Statement, scope: Scope) -> bool:
    """Whether one of two statements of a block may write an element that the other uses."""
    both = Block((one, other))
    return any(
        may_meet(first, second, scope, both.writes, lambda a, b: "true")
        for array in (one.writes & other.arrays) | (one.arrays & other.writes)
        for first, second in _pairs(both, array)
        if first.position[0] != second.position[0]
        and (first.operator is None or first.operator != second.operator)
    )


def links_columns(
    run: Block, rows: Sequence[Loop], among: frozenset[str], scope: Scope
) -> str | None:
    """An array that two different iterations of the loops `rows` may share, in any of them."""
    for array in sorted(among):
        for pair in _pairs(run, array):
            first, second = (next(e.variable for e in each.loops if e in rows) for each in pair)
            if may_meet(*pair, scope, run.writes, functools.partial(_differ, first, second)):
                return array
    return None


def _differ(first: str, second: str, ones: Counters, others: Counters) -> str:
    return f"{ones[first]} != {others[second]}"


def may_be_overwritten(
    reads: Sequence[Access], writes: Sequence[Access], scope: Scope, varying: frozenset[str]
) -> bool:
    """Whether one of the writes may come before one of the reads of the same element."""
    return any(
        may_meet(write, read, scope, varying, functools.partial(_before, write, read))
        for write in writes
        for read in reads
    )


def _before(one: Access, other: Access, ones: Counters, others: Counters) -> str:
    return runs_before(one, ones, other, others)


def _pairs(block: Block, array: str) -> Iterator[tuple[Access, Access]]:
    """Each pair of accesses with a write, once."""
    found = accesses(block, array)
    distinct = {(a.element, a.is_write, a.operator, a.around, a.position[0]): a for a in found}
    writes = [access for access in distinct.values() if access.is_write]
    reads = [access for access in distinct.values() if not access.is_write]
    for number, write in enumerate(writes):
        yield from ((write, other) for other in (*reads, *writes[number:]))


def _is_own_element(access: Access, loop: Loop, varying: frozenset[str] = frozenset()) -> bool:
    """The common case, which needs no isl: a subscript that differs in each iteration."""
    inner = {each.variable for each in access.loops[1:]}
    return any(
        i.factor(loop.variable)
        and inner.isdisjoint(i.variables)
        and i.arrays.isdisjoint(loop.writes | varying)
        for i in access.element.indices
    )


def may_meet(
    one: Access, other: Access, scope: Scope, varying: frozenset[str], order: Order
) -> bool:
    # Most pairs are told apart by their subscripts alone, and isl's time goes into the bounds.
    question = Question(Scope(scope.names), varying)
    ones, others = question.counters(one, "a"), question.counters(other, "b")
    constraints = [*question.same_element(one, ones, other, others), order(ones, others)]
    if not question.has_point([ones, others], constraints):
        return False
    question = QuestionOnTables(scope, varying)
    constraints = [*question.domain(one, ones), *question.domain(other, others)]
    constraints += [*question.possibly_same_element(one, ones, other, others), order(ones, others)]
    return question.has_point([ones, others], constraints)
