"""Loading both neighbours where a test picks one of them, as an upwind scheme does."""

from dataclasses import replace

from tuner.analysis.scalars import KnownScalars
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Load
from tuner.ir.paths import rewrite_blocks
from tuner.ir.tree import Assign, Block, If, Program, Scope, Statement
from tuner.transforms.loops.conditions import decided

#: So many tests may pick one element, which makes up to four loads of it.
_MOST_TESTS = 2


def ungather(program: Program) -> Program:
    """A load whose subscripts a test picks becomes a choice between loads. Each of those moves
    along its row, and so suits SIMD lanes. Only the one that was meant is evaluated.

        up = u[i] > 0 ? i - 1 : i       ->      is_taken = u[i] > 0
        f[i] = q[up]                            f[i] = is_taken ? q[i - 1] : q[i]
    """
    has_changed = False

    def within(block: Block, scope: Scope) -> Block:
        nonlocal has_changed
        if not scope.loops or block.has_loops:
            return block
        picks = _Picks(block, scope)
        statements = tuple(new for each in block for new in picks.rewritten(each))
        has_changed |= picks.has_changed
        return Block(statements, (*block.locals, *picks.tests)) if picks.has_changed else block

    result = rewrite_blocks(program, within, inner_first=True)
    if not has_changed:
        raise Illegal("no test picks a subscript")
    return result


class _Picks:
    """Goes through a block in order, and follows the values of its whole numbers."""

    def __init__(self, block: Block, scope: Scope) -> None:
        self._names = scope.names
        #: With every array taken to vary, only what follows from counters and tests is known.
        self._known = KnownScalars(block.reads | block.writes)
        #: The new scalars, each of which holds the outcome of a test.
        self.tests: list[str] = []
        self.has_changed = False

    def rewritten(self, statement: Statement) -> list[Statement]:
        before, self._known = self._known, self._known.without(statement.writes)
        new = self._with_plain_loads(statement)
        match statement:
            case Assign(target, Apply(ex.SELECT, (test, then, otherwise)), None):
                sides = [Block((Assign(target, side),)) for side in (then, otherwise)]
            case If(test):
                sides = list(statement.blocks)
            case _:
                self._known = before.after(statement)
                return [new]
        one, other = (before.at_end(side).values for side in sides)
        both = statement.writes & one.keys() & other.keys()
        if not (picked := sorted(name for name in both if one[name].dtype in dtypes.SIGNED)):
            return [new]
        held = self._names.scalar("is_taken", "bool")
        self.tests.append(held.array)
        values = {name: ex.select(held, one[name], other[name]) for name in picked}
        self._known = replace(self._known, values={**self._known.values, **values})
        return [Assign(held, ex.cast(test, "bool")), new]

    def _with_plain_loads(self, statement: Statement) -> Statement:
        if isinstance(statement, Assign):
            return replace(statement, value=self._value(statement.value))
        blocks = (
            replace(block, statements=tuple(map(self._with_plain_loads, block)))
            for block in statement.blocks
        )
        return statement.with_expressions(self._value).with_blocks(blocks)

    def _value(self, value: Expr) -> Expr:
        if not isinstance(value, Load):
            return value.with_operands(tuple(map(self._value, value.operands)))
        if len(value.arrays) > 1:
            known = value.with_operands(tuple(map(self._known.filled_in, value.indices)))
            if len(known.arrays) > 1 and (choice := _choice(known, _MOST_TESTS)):
                self.has_changed = True
                return choice
        return value


def _choice(element: Expr, tests: int) -> Expr | None:
    """Between elements whose subscripts read nothing, if that takes no more tests."""
    if len(element.arrays) == 1:
        return element
    if not tests or (test := _first_test(element)) is None:
        return None
    one, other = (_choice(decided(element, {test: truth}), tests - 1) for truth in (True, False))
    return one and other and ex.select(test, one, other)


def _first_test(value: Expr) -> Expr | None:
    """Of a select, which reads data and is always evaluated."""
    if isinstance(value, Apply) and value.operation in ex.LAZY:
        test = value.operands[0]
        return _first_test(test) or (test if test.arrays and value.operation == ex.SELECT else None)
    return next(filter(None, map(_first_test, value.operands)), None)
