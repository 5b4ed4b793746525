"""The body of an innermost loop as straight code, without branches."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from tuner.analysis.cost import calls_functions, stride
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Literal, Load
from tuner.ir.tree import Assign, Block, If, Loop, Names, Schedule, Scope, Statement, identity
from tuner.transforms.loops.invariants import SafeLoads, is_invariant

#: A select that evaluates both sides, and that the compiler cannot turn back into a branch.
BLEND = "tuner_runtime::blend({0}, {1}, {2})"
#: Likewise for truth values.
EAGER = {
    ex.AND: "bool({0} & {1})",
    ex.OR: "bool({0} | {1})",
    ex.SELECT: "bool(({0} & {1}) | (! {0} & {2}))",
}
_FALSE = Literal("false", "bool")


def selects(loop: Loop, scope: Scope) -> Block:
    """A select evaluates one side only, so nothing new can trap or be read out of bounds. A store
    stays under its condition, unless every iteration uses that element anyway, or it is a total or
    in a row of scratch.

        if a[i] > 0:            ->      is_taken = a[i] > 0
            a[i] = 1                    a[i] = is_taken ? 1 : a[i]

    In a recurrence on whole numbers, both sides are evaluated where that is proven safe, which
    spares it a branch that cannot be predicted. So they are in a loop with a reduction or strides,
    and for `and` and `or`, where the compiler would make branches and not vectorise the loop.
    """
    if loop.body.has_loops or any(scope.names.arrays[name].shape for name in loop.declared):
        raise Illegal("the loop holds loops or arrays")
    flat = _Flattener(loop, scope)
    statements = [flat.without_jumps(each) for each in flat.block(loop.body, None)]
    if not flat.has_changed:
        raise Illegal("the loop has no branch")
    zeroes = [Assign(scalar, ex.number(0, scalar.dtype)) for scalar in flat.kept]
    return Block((replace(loop, body=Block((*zeroes, *statements), tuple(flat.locals))),))


def _is_masked_store(branch: If, names: Names) -> bool:
    """To an argument, as `speculate` leaves it. The load before it is not the program's own."""
    return (store := branch.masked_store) is not None and names.is_passed(store.target.array)


class _Flattener:
    def __init__(self, loop: Loop, scope: Scope) -> None:
        self._loop, self._names, self._safe = loop, scope.names, SafeLoads(loop, scope)
        self._threads = [each for each in scope.loops if each.schedule is Schedule.THREADS]
        self.locals: dict[str, None] = {}
        #: The loop's own scalars that a select may leave as they were.
        self.kept: dict[Load, None] = {}
        self.has_changed = False

    def block(self, block: Block, taken: Load | None) -> Iterator[Statement]:
        self.locals |= dict.fromkeys(block.locals)
        for statement in block:
            if isinstance(statement, If) and (
                taken or not _is_masked_store(statement, self._names)
            ):
                yield from self._branch(statement, taken)
            elif isinstance(statement, Assign) and taken is not None:
                yield from self._assign(statement, taken)
            else:
                yield statement

    def _scalar(self, like: str, value: Expr, dtype: str) -> Assign:
        held = self._names.scalar(like, dtype)
        self.locals[held.array] = None
        return Assign(held, value)

    def _branch(self, branch: If, taken: Load | None) -> Iterator[Statement]:
        self.has_changed = True
        condition = ex.cast(branch.condition, "bool")
        value = ex.select(taken, condition, _FALSE) if taken else condition
        yield (then := self._scalar("is_taken", value, "bool"))
        yield from self.block(branch.then, then.target)
        if branch.otherwise:
            value = ex.predicate(ex.NOT, then.target)
            value = ex.select(taken, value, _FALSE) if taken else value
            yield (otherwise := self._scalar("is_taken", value, "bool"))
            yield from self.block(branch.otherwise, otherwise.target)

    def _assign(self, assign: Assign, taken: Load) -> Iterator[Statement]:
        target, dtype = assign.target, assign.target.dtype
        is_shared = any(target.array not in loop.declared for loop in self._threads)
        # The least of a NaN and infinity is infinity, so floats may only be added to for nothing.
        has_identity = assign.operator == ex.ADD or (assign.operator and dtype in dtypes.INTEGERS)
        is_total = has_identity and is_invariant(target, self._loop)
        is_row = len(target.indices) == 1 and self._names.arrays[target.array].strides is None
        is_row &= bool(has_identity or not assign.operator) and bool(self._step(target))
        is_own = not is_shared and (
            not target.indices or ((is_total or is_row) and target in self._safe)
        )
        if target not in self._safe.certain and not is_own:
            value = ex.select(taken, assign.value, ex.number(0, dtype))
            yield (held := self._scalar(target.array, value, dtype))
            yield If(taken, Block((replace(assign, value=held.target),)))
            return
        if target.array in self._loop.declared:
            self.kept[target] = None
        kept = identity(assign.operator, dtype) if assign.operator else target
        yield replace(assign, value=ex.select(taken, assign.value, kept))

    def _step(self, element: Load) -> int | None:
        return stride(element, self._loop.variable, self._names)

    def without_jumps(self, statement: Statement) -> Statement:
        statement = statement.with_expressions(self._blended)
        if isinstance(statement, Assign):
            return replace(statement, value=self._eager(statement.value))
        return statement

    @functools.cached_property
    def _needs_blends(self) -> bool:
        """The compiler vectorises no select beside a reduction, and no strided load within one."""
        loop, assigns = self._loop, [s for s in self._loop.walk() if isinstance(s, Assign)]
        updates = (each for each in assigns if each.operator)
        if any(u.operator in (ex.MIN, ex.MAX) or is_invariant(u.target, loop) for u in updates):
            return True
        loads = (load for each in assigns for load in each.value.loads() if load.indices)
        return any((self._step(load) or 0) > 1 for load in loads)

    def _eager(self, value: Expr) -> Expr:
        if isinstance(value, Load | Index):
            return value
        value = value.with_changed_operands(self._eager)
        match value:
            case Apply(operation, (_, *lazy), "bool") if operation in EAGER:
                if not all(map(self._is_cheap, lazy)):
                    return value
                self.has_changed = True
                return ex.predicate(EAGER[operation], *(ex.cast(o, "bool") for o in value.operands))
        return self._blend(value) if self._needs_blends else value

    def _is_cheap(self, test: Expr) -> bool:
        """A flag from outside the loop may never have been set, and so be neither 0 nor 1."""
        flags = {each.array for each in test.loads() if each.dtype == "bool" and not each.indices}
        return self._is_harmless(test) and not calls_functions(test) and flags <= self.locals.keys()

    def _blended(self, value: Expr) -> Expr:
        value = value.with_changed_operands(self._blended)
        is_recurring = any(side.arrays & self._loop.writes for side in value.operands[1:])
        return self._blend(value) if value.dtype in dtypes.SIGNED and is_recurring else value

    def _blend(self, value: Expr) -> Expr:
        match value:
            case Apply(ex.SELECT, (test, *sides), str(dtype)) if dtype not in dtypes.COMPLEX:
                if all(map(self._is_harmless, sides)):
                    self.has_changed = True
                    return Apply(BLEND, (test, *(ex.cast(side, dtype) for side in sides)), dtype)
        return value

    def _is_harmless(self, value: Expr) -> bool:
        """Dividing whole numbers can trap, and so any operation on them must be a known one.

        A scalar that one thread writes under a condition is not for the others to read.
        """
        known = (ex.ADD, ex.SUBTRACT, ex.MULTIPLY, ex.NEGATE, ex.MIN, ex.MAX, ex.SELECT, BLEND)
        if isinstance(value, Load) and not value.indices and value not in self._safe.certain:
            return not any(value.array in each.writes - each.declared for each in self._threads)
        if isinstance(value, Load) and (value in self._safe.certain or value not in self._safe):
            return value in self._safe
        is_real = any(operand.dtype in dtypes.FLOATS for operand in value.operands)
        is_known = not isinstance(value, Apply) or value.operation in known
        if isinstance(value, Apply) and value.operation in (ex.MODULO, ex.FLOOR_DIVIDE):
            divisor = ex.as_index(value.arguments[1])
            is_known = not divisor.terms and divisor.constant > 0
        is_total = is_known or is_real or value.dtype == "bool"
        return is_total and all(map(self._is_harmless, value.operands))
