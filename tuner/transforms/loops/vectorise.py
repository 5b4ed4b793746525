"""Telling the compiler that an innermost loop may run in SIMD lanes."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from tuner.analysis.accesses import accesses
from tuner.analysis.dependences import carried, require_any_order
from tuner.analysis.polyhedra import Question
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Cast, Expr, Load
from tuner.ir.tree import Assign, Block, If, Loop, Schedule, Scope, Statement, identity
from tuner.transforms.loops.parallelise import add_unless_empty

_FUNCTIONS = "exp log sin cos tan asin acos atan sinh cosh tanh sqrt"
_IN_SINGLE_PRECISION = {
    f"{prefix}{name}({{0}})": f"{name}f({{0}})"
    for name in _FUNCTIONS.split()
    for prefix in ("", "dace::math::")
}


def vectorise(loop: Loop, scope: Scope) -> Block:
    """The iterations must be free to run in any order, and a reduction must have one target, which
    is then summed in a register.

        for j in 0:M:                       sum = 0
            y[i] += a[i, j]         ->      simd for j in 0:M:
                                                sum += a[i, j]
                                            y[i] += sum
    """
    if loop.body.has_loops or any(scope.names.arrays[name].shape for name in loop.declared):
        raise Illegal("the loop holds loops or arrays")
    if any(scope.names.arrays[name].dtype in dtypes.COMPLEX for name in loop.arrays):
        raise Illegal("the compiler does not put complex numbers into lanes")
    before: list[Statement] = []
    after: list[Statement] = []
    own: list[str] = []
    for array in sorted(loop.writes - loop.declared):
        targets = dict.fromkeys((a.element, a.operator) for a in accesses(loop.body, array))
        for target, operator in targets if _is_reduced(loop, array, scope) else ():
            if operator is not None and target.indices and _is_invariant(target, loop):
                total = scope.names.scalar("sum", target.dtype)
                before.append(Assign(total, identity(operator, target.dtype)))
                after.append(add_unless_empty(target, total, operator))
                own.append(total.array)
                loop = replace(loop, body=_redirected(loop.body, target, total))
    for array in require_any_order(loop, scope).reductions:
        if scope.names.arrays[array].shape:
            raise Illegal(f"two lanes may add to one element of {array}")
    while element := next(_hoistable(loop, scope), None):
        held = scope.names.scalar(element.array, element.dtype)
        before.append(Assign(held, element))
        own.append(held.array)
        loop = loop.replace_loads(element.array, functools.partial(_swapped, element, held))
    simd = replace(loop, body=_with_single_precision(loop.body), schedule=Schedule.SIMD)
    whole = Block((*before, simd, *after), tuple(own))
    if not before or (not loop.count.terms and loop.count.constant > 0):
        return whole
    return Block((If(ex.predicate(ex.LESS, loop.start, loop.stop), whole),))


def _swapped(old: Load, new: Load, load: Load) -> Load:
    return new if load == old else load


def _is_reduced(loop: Loop, array: str, scope: Scope) -> bool:
    return array in carried(loop, scope, frozenset([array])).reductions


def _is_invariant(value: Load, loop: Loop) -> bool:
    read = frozenset().union(*(i.arrays for i in value.indices))
    return loop.variable not in value.variables and read.isdisjoint(loop.writes)


def _redirected(block: Block, old: Load, new: Load) -> Block:
    """With another target for the reductions into `old`."""
    statements = (
        replace(s, target=new)
        if isinstance(s, Assign) and s.operator and s.target == old
        else s.with_blocks(_redirected(inner, old, new) for inner in s.blocks)
        for s in block
    )
    return Block(tuple(statements), block.locals)


def _hoistable(loop: Loop, scope: Scope) -> Iterator[Load]:
    """The compiler does not move a load out of a branch, since it might be out of bounds. These
    are the same in all iterations, and are within bounds if the loop runs at all."""
    certain = [load for s in loop.body for value in s.expressions for load in _unconditional(value)]
    question, counters = Question(scope, loop.writes), {loop.variable: "v"}
    known = [limit for load in certain for limit in question.within(load, counters)]
    values = (value for outer in loop.body for s in outer.walk() for value in s.expressions)
    for load in dict.fromkeys(load for value in values for load in value.loads()):
        if load.indices and load.array not in loop.writes and _is_invariant(load, loop):
            inner = (each for i in load.indices for each in i.loads() if each.indices)
            limits = question.within(load, counters)
            if load in certain or (
                None not in limits
                and not any(inner)
                and question.implies([counters], known, " and ".join(map(str, limits)))
            ):
                yield load


def _unconditional(value: Expr) -> Iterator[Load]:
    if isinstance(value, Load):
        yield value
    is_lazy = isinstance(value, Apply) and value.operation in (ex.SELECT, ex.AND, ex.OR)
    for operand in value.operands[: 1 if is_lazy else None]:
        yield from _unconditional(operand)


def _with_single_precision(block: Block) -> Block:
    """DaCe computes `exp` of a float32 as a double, which has half the lanes."""

    def narrowed(value: Expr) -> Expr:
        value = value.with_operands(tuple(map(narrowed, value.operands)))
        match value:
            case Cast(Apply(operation, (argument,)), "float32") if argument.dtype == "float32":
                if operation in _IN_SINGLE_PRECISION:
                    return Apply(_IN_SINGLE_PRECISION[operation], (argument,), "float32")
        return value

    statements = (
        s.with_blocks(map(_with_single_precision, s.blocks)).with_expressions(narrowed)
        for s in block
    )
    return Block(tuple(statements), block.locals)
