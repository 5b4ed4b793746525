"""Small rewrites that give the many spellings of a statement one form."""

import collections
import functools
from collections.abc import Iterator
from dataclasses import replace

from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Index, index
from tuner.ir.tree import Assign, Block, If, Loop, Schedule, Scope, Statement, While
from tuner.transforms.loops.counters import as_counted

_ROUNDING = (*dtypes.FLOATS, *dtypes.COMPLEX)


def tidy(block: Block, scope: Scope, *, is_exact: bool = False) -> Block:
    """Drops what is never read or never runs, unrolls loops of one iteration, counts the turns of a
    `while`, makes a select of a branch that only picks a value, and marks sums as reductions.

    With `is_exact`, only sums of whole numbers are such, and so all others keep their order.
    """
    while unread := block.writes.intersection(block.locals) - block.reads:
        block = functools.reduce(_without_writes, unread, block)
    statements: list[Statement] = []
    own = [name for name in block.locals if name in block.reads]
    for statement in block:
        match statement:
            case Loop(body=Block(())) | If(then=Block(()), otherwise=Block(())):
                pass
            case Loop(count=Index((), count), schedule=Schedule.SERIAL) if count <= 1:
                if count == 1:
                    statements += statement.body.substitute({statement.variable: statement.start})
                    own += statement.body.locals
            case While() if counted := as_counted(statement, scope.names):
                statements += counted
                own += counted.locals
            case If(condition, Block((Assign() as a,), ()), Block((Assign() as b,), ())) if (
                a.target == b.target and a.operator == b.operator
            ):
                chosen = Apply(ex.SELECT, (condition, a.value, b.value), a.target.dtype)
                statements.append(replace(a, value=chosen))
            case Assign(target, value, None) if value == target:
                pass
            case Assign(target, value, operator) if is_exact and target.dtype in _ROUNDING:
                whole = Apply(operator, (target, value), target.dtype) if operator else value
                statements.append(Assign(target, whole))
            case Assign(operator=None):
                statements.append(_as_reduction(statement))
            case _:
                statements.append(statement)
    return Block(tuple(statements), tuple(own))


def _without_writes(block: Block, name: str) -> Block:
    if name not in block.writes:
        return block
    rest = (
        s.with_blocks(_without_writes(inner, name) for inner in s.blocks) if name in s.writes else s
        for s in block
        if s.writes != {name} or any(isinstance(each, While) for each in s.walk())
    )
    return Block(tuple(rest), block.locals)


def _as_reduction(assign: Assign) -> Assign:
    """A running minimum of floats is none, as its result depends on where a NaN comes."""
    target, value = assign.target, assign.value
    operators = [
        ex.ADD,
        ex.MULTIPLY,
        *([ex.MIN, ex.MAX] if target.dtype in dtypes.INTEGERS else []),
    ]
    if not isinstance(value, Apply) or value.operands.count(target) != 1:
        return assign
    (other, *_) = [operand for operand in value.operands if operand != target] or [target]
    if target in other.loads() or any(target.array in i.arrays for i in target.indices):
        return assign
    if target.dtype in dtypes.COMPLEX and other.dtype != target.dtype:
        return assign
    if value.operation == ex.SUBTRACT and value.operands[0] == target:
        return Assign(target, ex.arithmetic(ex.NEGATE, ex.cast(other, target.dtype)), ex.ADD)
    if value.operation in operators and target.dtype != "bool":
        return Assign(target, ex.cast(other, target.dtype), value.operation)
    return assign


def align(block: Block, scope: Scope) -> Block:
    """Shifts each loop so that its variable is the subscript itself, for most of its arrays.

    for j in 0:N - i:           ->      for j in i:N:
        a[i, i + j] = 0                     a[i, j] = 0

    The start of a row in a flattened array stays in the subscript, so the nest stays a rectangle.
    For the same reason, a window of constant length that slides with an outer loop starts at 0.
    """
    return replace(block, statements=tuple(_aligned(statement, scope) for statement in block))


def _aligned(loop: Statement, scope: Scope) -> Statement:
    if not isinstance(loop, Loop) or loop.schedule is not Schedule.SERIAL:
        return loop
    votes = collections.Counter({index(0): 1})
    for offset, weight in _offsets(loop, scope):
        votes[offset] += weight
    ((offset, _),) = votes.most_common(1)
    if not loop.count.terms and any(
        (loop.start + offset).factor(o.variable) == 1 for o in scope.loops
    ):
        offset = loop.start * -1
    if offset == index(0):
        return loop
    body = loop.body.substitute({loop.variable: index(loop.variable) - offset})
    return replace(loop, start=loop.start + offset, stop=loop.stop + offset, body=body)


def _offsets(loop: Loop, scope: Scope) -> Iterator[tuple[Index, int]]:
    inner = {each.variable for each in loop.walk() if isinstance(each, Loop)}
    known = {term for bound in loop.expressions for term in bound.operands}
    for assign in (each for each in loop.walk() if isinstance(each, Assign)):
        for load in dict.fromkeys([*assign.target.loads(), *assign.value.loads()]):
            is_sized = None not in scope.names.arrays[load.array].shape
            for subscript in load.indices:
                offset = subscript - index(loop.variable)
                is_known = all(isinstance(t, ex.Variable) or t in known for t in offset.operands)
                is_row = any(offset.factor(o.variable) not in (-1, 0, 1) for o in scope.loops)
                if inner.isdisjoint(offset.variables) and is_known and not is_row:
                    yield offset, (4 if load == assign.target else 3) * (1 + 3 * is_sized)
