"""Running the first and last iterations of a loop apart, so that the rest has no boundary cases."""

import copy
from dataclasses import replace

from tuner.analysis.polyhedra import Question
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Literal, as_index, cast
from tuner.ir.frames import counter
from tuner.ir.tree import Block, If, Loop, Scope, Statement
from tuner.transforms.loops.jam import iteration

#: At most this many iterations are split off each end.
WIDEST = 7
_TRUTH = {True: Literal("true", "bool"), False: Literal("false", "bool")}
_REMAINDERS = (ex.MODULO, "Mod({0}, {1})", "({0} % {1})")
_BOUNDARY_CASES = (ex.MIN, ex.MAX, *_REMAINDERS, *ex.COMPARISONS)


def peel(loop: Loop, scope: Scope) -> Block:
    """Splits off as few iterations as decide the tests, wraps and clamps of the loop's counter.

        for j in 0:N:                       for j in 0:1: b[j] = a[(j - 1) % N]
            b[j] = a[(j - 1) % N]   ->      for j in 1:N: b[j] = a[j - 1]

    Nothing changes its order.
    """

    def decided(head: int, tail: int) -> int:
        return _Interior(loop, scope, head, tail).count_decided(loop.body)

    if not (most := decided(WIDEST, WIDEST)):
        raise Illegal(f"nothing is the same in all but the first and last turns of {loop.variable}")
    head = next(n for n in range(WIDEST + 1) if decided(n, WIDEST) == most)
    tail = next(n for n in range(WIDEST + 1) if decided(head, n) == most)
    interior, own = _Interior(loop, scope, head, tail), ex.index(loop.variable)
    middle = replace(interior.loop, body=interior.block(loop.body))
    first = replace(loop, stop=ex.least(middle.start, loop.stop), body=iteration(loop, own, scope))
    last = replace(
        loop, start=ex.greatest(middle.stop, middle.start), body=iteration(loop, own, scope)
    )
    return Block((*[first] * bool(head), middle, *[last] * bool(tail)))


def _is_boundary_case(value: Expr, loop: Loop) -> bool:
    return (
        isinstance(value, Apply)
        and value.operation in _BOUNDARY_CASES
        and loop.variable in value.variables
        and all(operand.dtype in dtypes.SIGNED for operand in value.operands)
    )


class _Interior:
    """Simplifies for the iterations that are left between a head and a tail."""

    def __init__(self, loop: Loop, scope: Scope, head: int, tail: int) -> None:
        self.loop = replace(loop, start=loop.start + head, stop=loop.stop - tail)
        self._question, self._counters = Question(scope, loop.writes), {loop.variable: "v"}
        self._known = self._question.constraints(self.loop, 0, self._counters)

    def _inside(self, statement: Statement) -> "_Interior":
        """With the range of an inner loop, such as one over a window."""
        if not isinstance(statement, Loop):
            return self
        inner = copy.copy(self)
        inner._counters = {**self._counters, statement.variable: f"v{len(self._counters)}"}
        inner._known = self._known + self._question.constraints(statement, 0, inner._counters)
        return inner

    def count_decided(self, block: Block) -> int:
        parts = (part for each in block for value in each.expressions for part in value.parts())
        cases = dict.fromkeys(part for part in parts if _is_boundary_case(part, self.loop))
        inner = (self._inside(s).count_decided(each) for s in block for each in s.blocks)
        return sum(self.decided(case) is not case for case in cases) + sum(inner)

    def block(self, block: Block) -> Block:
        statements: list[Statement] = []
        own = list(block.locals)
        for old in block:
            blocks = map(self._inside(old).block, old.blocks)
            new = old.with_expressions(self._value).with_blocks(blocks)
            if isinstance(new, If) and new.condition in _TRUTH.values():
                taken = new.then if new.condition == _TRUTH[True] else new.otherwise
                statements += taken
                own += taken.locals
            else:
                statements.append(new)
        return Block(tuple(statements), tuple(own))

    def _value(self, value: Expr) -> Expr:
        if self.loop.variable not in value.variables:
            return value
        value = value.with_operands(tuple(map(self._value, value.operands)))
        return self.decided(value) if _is_boundary_case(value, self.loop) else _folded(value)

    def decided(self, case: Expr) -> Expr:
        """The case itself, if it differs between the iterations."""
        assert isinstance(case, Apply)
        assert case.dtype is not None
        one, other = map(as_index, case.operands)
        if case.operation in ex.COMPARISONS:
            found = (t for t in _TRUTH if self._holds(case.operation, one, other, is_true=t))
            return next((_TRUTH[truth] for truth in found), case)
        if case.operation in _REMAINDERS:
            # Only Python's remainder of a negative number is not negative.
            for turns in (0, 1, -1)[: 2 + (case.operation == ex.MODULO)]:
                rest = one - other * turns
                if self._holds(ex.AT_LEAST, rest, ex.index(0)) and self._holds(
                    ex.LESS, rest, other
                ):
                    return counter(rest, case.dtype)
            return case
        sign = ex.AT_MOST if case.operation == ex.MIN else ex.AT_LEAST
        winners = (a for a, b in ((one, other), (other, one)) if self._holds(sign, a, b))
        return next((counter(each, case.dtype) for each in winners), case)

    def _holds(self, comparison: str, one: Expr, other: Expr, *, is_true: bool = True) -> bool:
        claim = self._question.condition(ex.predicate(comparison, one, other), self._counters)
        return claim is not None and self._question.implies(
            [self._counters], self._known, claim if is_true else f"not {claim}"
        )


def _folded(value: Expr) -> Expr:
    """Without what a known truth decides."""
    match value:
        case Apply(ex.SELECT, (test, then, otherwise), str(dtype)) if test in _TRUTH.values():
            return cast(then if test == _TRUTH[True] else otherwise, dtype)
        case Apply(ex.NOT, (test,)) if test in _TRUTH.values():
            return _TRUTH[test == _TRUTH[False]]
        case Apply(ex.AND | ex.OR as operation, operands):
            if (decisive := _TRUTH[operation == ex.OR]) in operands:
                return decisive
            rest = [each for each in operands if each not in _TRUTH.values()]
            return value if rest[1:] else cast(rest[0], "bool") if rest else operands[0]
    return value
