"""Computing powers of sizes and counters before the loops that they do not change in."""

from collections.abc import Iterator

from tuner.analysis.accesses import may_trap
from tuner.ir import dtypes
from tuner.ir.expressions import POWER, Apply, Expr, Load
from tuner.ir.paths import rewrite_blocks
from tuner.ir.tree import Assign, Block, Loop, Program, Scope, Statement


def hoist_powers(program: Program) -> Program:
    """DaCe computes a power with a whole exponent in a loop, which the compiler leaves where it is.

    for j in 0:N:                               power = 2 ** level
        b[j] = a[j * 2 ** level]        ->      for j in 0:N:
                                                    b[j] = a[j * power]
    """
    return rewrite_blocks(program, _hoisted, inner_first=False)


def _hoisted(block: Block, scope: Scope) -> Block:
    statements: list[Statement] = []
    own = list(block.locals)
    for statement in block:
        for power in dict.fromkeys(_steady_powers(statement)) if statement.has_loops else ():
            held = scope.names.scalar("power", str(power.dtype))
            statements.append(Assign(held, power))
            own.append(held.array)
            statement = _with(statement, power, held)
        statements.append(statement)
    return Block(tuple(statements), tuple(own))


def _steady_powers(statement: Statement) -> Iterator[Expr]:
    inside = list(statement.walk())
    counters = {each.variable for each in inside if isinstance(each, Loop)}
    for part in (p for each in inside for value in each.expressions for p in value.parts()):
        is_steady = not part.arrays and counters.isdisjoint(part.variables)
        is_power = isinstance(part, Apply) and part.operation == POWER
        if (
            is_power
            and part.dtype
            and part.operands[1].dtype in dtypes.INTEGERS
            and is_steady
            and not may_trap(part)
        ):
            yield part


def _with(statement: Statement, old: Expr, new: Load) -> Statement:
    def swapped(value: Expr) -> Expr:
        return new if value == old else value.with_operands(tuple(map(swapped, value.operands)))

    blocks = (Block(tuple(_with(s, old, new) for s in b), b.locals) for b in statement.blocks)
    return statement.with_blocks(blocks).with_expressions(swapped)
