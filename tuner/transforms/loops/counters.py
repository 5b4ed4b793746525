"""A `while` that only counts, as a counted loop."""

from dataclasses import replace

from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Load, as_index, index
from tuner.ir.frames import counted, counter
from tuner.ir.tree import Assign, Block, Names, While

#: For each test, whether it lets the left side rise, and its distance from the last value.
_TESTS = {ex.LESS: (1, 1), ex.AT_MOST: (1, 0), ex.GREATER: (-1, 1), ex.AT_LEAST: (-1, 0)}
_NEGATED = {ex.LESS: ex.AT_LEAST, ex.AT_MOST: ex.GREATER}
_NEGATED |= {after: before for before, after in _NEGATED.items()}


def as_counted(loop: While, names: Names) -> Block | None:
    """Each turn adds the same constant to a signed counter, once, and leaves the limit alone.

                                        first = k
    while k < n:                        for i in first:n:
        a[k] = 0            ->              a[i] = 0
        k += 1                          k = max(first, n)
    """
    for held, limit, (direction, gap) in _readings(loop.condition):
        writers = [n for n, each in enumerate(loop.body) if held.array in each.writes]
        if len(writers) != 1 or limit.arrays & loop.writes or loop.has_calls:
            continue
        (position,) = writers
        step = _step(loop.body.statements[position], held)
        if step * direction <= 0:
            continue
        first = names.scalar(held.array, held.dtype)
        stop = as_index(limit) + direction * (1 - gap)
        if limit.arrays or step != 1:  # From the greatest number to the least, a count overflows.
            stop = (ex.greatest if step > 0 else ex.least)(as_index(first), stop)
        last = stop - direction
        outer, value = counted(names.fresh(held.array), as_index(first), last, index(step))
        before, after = (
            Block(part).with_value(held.array, counter(at, held.dtype))
            for part, at in (
                (loop.body.statements[:position], value),
                (loop.body.statements[position + 1 :], value + step),
            )
        )
        final = value.substitute({outer.variable: ex.greatest(outer.start, outer.stop)})
        body = Block((*before, *after), loop.body.locals)
        end = Assign(held, ex.cast(final, held.dtype))
        return Block((Assign(first, held), replace(outer, body=body), end), (first.array,))
    return None


def _readings(condition: Expr) -> list[tuple[Load, Expr, tuple[int, int]]]:
    """The scalars that it compares as signed numbers, each with its limit and its test."""
    match condition:
        case Apply(ex.NOT, (Apply(sign, operands),)) if sign in _TESTS:
            return _readings(ex.predicate(_NEGATED[sign], *operands))
        case Apply(sign, (left, right)) if sign in _TESTS:
            if {left.dtype, right.dtype} <= set(dtypes.SIGNED):
                direction, gap = _TESTS[sign]
                ways = (left, right, (direction, gap)), (right, left, (-direction, gap))
                return [
                    (a, b, test) for a, b, test in ways if isinstance(a, Load) and not a.indices
                ]
    return []


def _step(statement: object, held: Load) -> int:
    """0 unless the statement adds a constant. A narrower counter would wrap around."""
    match statement:
        case Assign(Load(dtype="int32" | "int64"), value, None | ex.ADD as operator):
            change = as_index(value) if operator else as_index(value) - as_index(held)
            return 0 if change.terms else change.constant
    return 0
