"""Loading both neighbours where a test picks one of them, as an upwind scheme does."""

import functools
from dataclasses import replace

from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Load
from tuner.ir.paths import rewrite_blocks
from tuner.ir.tree import Assign, Block, If, Program, Scope, Statement
from tuner.transforms.loops.conditions import decided

#: So many tests may pick one element, which makes up to four loads of it.
_MOST_TESTS = 2

#: The value of each scalar that follows from counters and tests alone.
_Values = dict[str, Expr]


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
        picks = _Picks(scope)
        statements = tuple(new for each in block for new in picks.rewritten(each))
        has_changed |= picks.has_changed
        return Block(statements, (*block.locals, *picks.tests)) if picks.has_changed else block

    result = rewrite_blocks(program, within, inner_first=True)
    if not has_changed:
        raise Illegal("no test picks a subscript")
    return result


class _Picks:
    """Goes through a block in order, and follows the values of its whole numbers."""

    def __init__(self, scope: Scope) -> None:
        self._names = scope.names
        self._values: _Values = {}
        #: The new scalars, each of which holds the outcome of a test.
        self.tests: list[str] = []
        self.has_changed = False

    def rewritten(self, statement: Statement) -> list[Statement]:
        before = self._values
        self._values = {name: v for name, v in before.items() if name not in statement.writes}
        new = self._with_plain_loads(statement)
        match statement:
            case Assign(target, Apply(ex.SELECT, (test, then, otherwise)), None):
                sides = [Block((Assign(target, side),)) for side in (then, otherwise)]
            case If(test):
                sides = list(statement.blocks)
            case _:
                self._values = _after(Block((statement,)), before)
                return [new]
        one, other = (_after(side, before) for side in sides)
        if not (picked := sorted(statement.writes & one.keys() & other.keys())):
            return [new]
        held = self._names.scalar("is_taken", "bool")
        self.tests.append(held.array)
        self._values |= {name: ex.select(held, one[name], other[name]) for name in picked}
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
            known = value.with_operands(tuple(_spelt_out(i, self._values) for i in value.indices))
            if len(known.arrays) > 1 and (choice := _choice(known, _MOST_TESTS)):
                self.has_changed = True
                return choice
        return value


def _after(block: Block, before: _Values) -> _Values:
    values = dict(before)
    for statement in block:
        known = {name: value for name, value in values.items() if name not in statement.writes}
        match statement:
            case Assign(Load(name, (), dtype), value, None) if dtype in dtypes.SIGNED:
                if value.arrays <= values.keys():
                    known[name] = ex.cast(_spelt_out(value, values), dtype)
        values = known
    return values


def _spelt_out(value: Expr, values: _Values) -> Expr:
    for name in sorted(value.arrays & values.keys()):
        value = value.replace_loads(name, functools.partial(_value_of, values))
    return value


def _value_of(values: _Values, scalar: Load) -> Expr:
    return values[scalar.array]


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
