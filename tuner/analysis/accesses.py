"""Where a part of the tree reads and writes an array."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Load, as_index
from tuner.ir.tree import Assign, Block, Call, Loop, Statement, While

_TOTAL = (ex.ADD, ex.SUBTRACT, ex.MULTIPLY, ex.MIN, ex.MAX, ex.SELECT)


@dataclass(frozen=True)
class Access:
    #: Without subscripts, it is a scalar or any element of an array.
    element: Load
    is_write: bool
    #: The operator, if it is the target of a reduction. Such a write reads too.
    operator: str | None
    #: The statements around it, the outermost first, each with the number of its block.
    around: tuple[tuple[Statement, int], ...]
    #: Its statement's position in each block on the way.
    position: tuple[int, ...]

    @property
    def loops(self) -> list[Loop]:
        return [statement for statement, _ in self.around if isinstance(statement, Loop)]

    @property
    def is_read(self) -> bool:
        return not self.is_write or self.operator is not None

    def shared(self, other: "Access") -> int:
        """How many of the statements around it are around the other too."""
        pairs = zip(self.around, other.around, self.position, other.position, strict=False)
        depth = 0
        for (_, block), (_, others), here, there in pairs:
            if (block, here) != (others, there):
                break
            depth += 1
        return depth


def may_trap(value: Expr) -> bool:
    """Whether it may be out of bounds or divide by zero where the program does not evaluate it."""
    match value:
        case Load(_, indices) if indices:
            return True
        case Apply(operation, (_, *_, last), dtype) if operation not in _TOTAL:
            divisor = as_index(last)
            if dtype not in ("bool", *dtypes.FLOATS) and (divisor.terms or divisor.constant <= 0):
                return True
    return any(map(may_trap, value.operands))


def may_trap_in_arithmetic(value: Expr) -> bool:
    """Likewise, if all the elements that it reads exist."""
    for array in value.arrays:
        value = value.replace_loads(array, lambda load: replace(load, indices=()))
    return may_trap(value)


def accesses(block: Block, array: str) -> list[Access]:
    return list(_within(block, array, (), ()))


def _within(
    block: Block, array: str, around: tuple[tuple[Statement, int], ...], position: tuple[int, ...]
) -> Iterator[Access]:
    for number, statement in enumerate(block):
        if array not in statement.arrays:
            continue
        here, read = (*position, number), statement.expressions
        if isinstance(statement, Call):
            whole = Load(array, (), "")
            yield Access(whole, False, None, around, here)
            yield from [Access(whole, True, None, around, here)] * (array in statement.writes)
        if isinstance(statement, Assign):
            read = (*statement.target.indices, statement.value)
        loads = (load for value in read if array in value.arrays for load in value.loads())
        # The condition of a `while` is the first thing in each of its iterations.
        is_repeated = isinstance(statement, While)
        place = ((*around, (statement, 0)), (*here, -1)) if is_repeated else (around, here)
        for load in dict.fromkeys(load for load in loads if load.array == array):
            yield Access(load, False, None, *place)
        if isinstance(statement, Assign) and statement.target.array == array:
            yield Access(statement.target, True, statement.operator, around, here)
        for which, inner in enumerate(statement.blocks):
            yield from _within(inner, array, (*around, (statement, which)), here)
