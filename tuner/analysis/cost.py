"""Rough figures that order the options. Measurement, and not these, makes the choice."""

import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from tuner.analysis.dependences import carried
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Cast, Expr, Index, Literal, Load, Variable
from tuner.ir.extents import widened
from tuner.ir.tree import Assign, Loop, Names, Schedule, Scope, Statement, While

#: Stands for a trip count that only the data tells.
UNKNOWN_COUNT = 16
CALL, DIVISION, _COMPLEX, _LANES = 20, 4, 4, 8
_SLOW_FUNCTION = re.compile(
    r"\b(exp|log|a?sin|a?cos|a?tan|pow|erf|sqrt|cbrt|hypot|fmod|rest_of|half_power)[\w<>-]*\("
)
_ESTIMATES: dict[str, Callable[[float, float], float]] = {
    ex.MULTIPLY: lambda a, b: a * b,
    ex.DIVIDE: lambda a, b: a // b if b else a,
    ex.POWER: lambda a, b: min(max(a, 1), 1e6) ** min(b, 40),
    ex.ADD: lambda a, b: a + b,
    ex.SUBTRACT: lambda a, b: a - b,
    ex.MIN: min,
    ex.MAX: max,
}


def operations(value: Expr) -> int:
    """Weighted by how long each takes. Subscripts are free."""
    if isinstance(value, Load | Index):
        return 0
    own = own_operations(value) if isinstance(value, Apply) else 0
    return own + sum(map(operations, value.operands))


def own_operations(value: Apply) -> int:
    """Without those of its operands."""
    is_call = _SLOW_FUNCTION.search(value.operation)
    own = CALL if is_call else DIVISION if value.operation == ex.DIVIDE else 1
    return own * (_COMPLEX if value.dtype in dtypes.COMPLEX else 1)


def turns(statement: Statement) -> int:
    """How often a statement that is no counted loop is expected to run what it holds."""
    return UNKNOWN_COUNT if isinstance(statement, While) else 1


def calls_functions(value: Expr) -> bool:
    return any(isinstance(e, Apply) and _SLOW_FUNCTION.search(e.operation) for e in value.parts())


class Sizes:
    """Estimates at the recorded sizes, on one thread, and in the middle of each loop around."""

    def __init__(self, symbols: Mapping[str, float], unknown: float = UNKNOWN_COUNT) -> None:
        """`unknown` stands for the data's trip counts here, but not inside further loops."""
        self._values, self._unknown = symbols, unknown
        self._is_outermost = False

    @staticmethod
    def of_program(symbols: Mapping[str, float]) -> "Sizes":
        """For its outermost block."""
        sizes = Sizes(symbols)
        sizes._is_outermost = True
        return sizes

    def expecting(self, unknown: float) -> "Sizes":
        return Sizes(self._values, unknown)

    def holds(self, condition: Expr) -> bool | None:
        """`None` unless it is likely, or compares what is known here."""
        if isinstance(condition, Apply) and condition.operation == ex.LIKELY:
            return True
        if not isinstance(condition, Apply) or not self.knows(condition):
            return None
        if condition.operation == ex.AND:
            parts = [self.holds(each) for each in condition.arguments]
            return None if None in parts else all(parts)
        is_plain = all(isinstance(e, Index | Load) for e in condition.arguments)
        if not is_plain or not condition.variables <= self._values.keys():
            return None
        test = {ex.EQUAL: operator.eq, ex.AT_MOST: operator.le}.get(condition.operation)
        return test(*map(self.value, condition.arguments)) if test else None

    def inside(self, *loops: Loop) -> "Sizes":
        sizes = self
        for loop in loops:
            own = {loop.variable: sizes.value(loop.start) + max(0, sizes.count(loop) - 1) / 2}
            if loop.schedule is Schedule.THREADS:
                own = {loop.variable: 0, **dict.fromkeys(loop.stop.arrays, 1)}
            sizes = Sizes({**sizes._values, **own})
            for each in loop.body if loop.schedule is Schedule.THREADS else ():
                if isinstance(each, Assign) and isinstance(each.value, Index):
                    sizes = Sizes({**sizes._values, each.target.array: sizes.value(each.value)})
        return sizes

    def value(self, value: Expr) -> float:
        match value:
            case Index(terms, constant):
                return constant + sum(self.value(term) * factor for term, factor in terms)
            case Variable(name) | Load(name, ()) if name in self._values:
                return self._values[name]
            case Cast(inner):
                return self.value(inner)
            case Literal(text) if text.isdecimal():
                return int(text)
            case Apply(operation, arguments) if operation in _ESTIMATES:
                return _ESTIMATES[operation](*map(self.value, arguments))
        return UNKNOWN_COUNT

    def knows(self, value: Expr) -> bool:
        return value.arrays <= self._values.keys()

    def can_tell(self, value: Expr) -> bool:
        """Whether `value` works it out without a stand-in for anything."""
        match value:
            case Variable(name) | Load(name, ()):
                return name in self._values
            case Literal(text):
                return text.isdecimal()
            case Apply(operation) if operation not in _ESTIMATES:
                return False
        return not isinstance(value, Load) and all(map(self.can_tell, value.operands))

    def count(self, loop: Loop) -> float:
        if loop.schedule is Schedule.THREADS:
            return 1
        if self._is_outermost:  # What the data clips there is taken to be all that it can be.
            loop = widened(loop, loop.count.arrays - self._values.keys())
        return max(self.value(loop.count), 0) if self.knows(loop.count) else self._unknown

    def iterations(self, nest: Sequence[Loop]) -> float:
        return math.prod(self.inside(*nest[:depth]).count(each) for depth, each in enumerate(nest))

    def work(self, statement: Statement) -> float:
        own = 1 + sum(map(operations, statement.expressions))
        if isinstance(statement, Loop):
            return self.count(statement) * sum(map(self.inside(statement).work, statement.body))
        inside = sum(self.work(each) for block in statement.blocks for each in block)
        return (own + inside) * turns(statement)

    def elements(self, statement: Statement, times: float = 1) -> Iterator[tuple[Load, float]]:
        """The array elements that it uses, each with how often."""
        if isinstance(statement, Assign):
            loads = [*statement.target.loads(), *statement.value.loads()]
            yield from ((load, times) for load in dict.fromkeys(loads) if load.indices)
        sizes = self.inside(statement) if isinstance(statement, Loop) else self
        times *= self.count(statement) if isinstance(statement, Loop) else 1
        for block in statement.blocks:
            for inner in block:
                yield from sizes.elements(inner, times)


def stride(element: Load, variable: str, names: Names) -> int | None:
    """0 if the variable leaves the element as it is, 1 if it moves to the next in memory, and 2 or
    more for each dimension farther out. `None` if it goes through an index array."""
    factors = [i.factor(variable) for i in element.indices]
    if None in factors:
        return None
    order = _dimensions_by_stride(names.arrays[element.array].strides, len(factors))
    steps = (
        1 + rank + (abs(factor) > 1)
        for rank, dimension in enumerate(order)
        if (factor := factors[dimension])
    )
    return max(steps, default=0)


def coalescing(loop: Loop, names: Names) -> float:
    """How well GPU threads would read memory if each took one iteration of the loop: 1 if they
    always use adjacent elements, -1 if they never do, and 0 if they share theirs."""
    score = total = 0.0
    for element, times in Sizes({}).elements(loop):
        step = stride(element, loop.variable, names)
        if step != 0 and element.array not in loop.declared:
            score, total = score + times * {1: 1, None: 0}.get(step, -1), total + times
    return score / total if total else 0.0


def _dimensions_by_stride(strides: Sequence[Index] | None, rank: int) -> list[int]:
    rows = list(range(rank - 1, -1, -1))
    if strides is None:
        return rows
    if any(each.terms for each in strides):
        return rows[::-1] if strides[0] == ex.index(1) != strides[-1] else rows
    return sorted(rows, key=lambda dimension: abs(strides[dimension].constant))


def cycles(statement: Statement, scope: Scope, sizes: Sizes) -> float:
    """The time on one core, if every innermost loop that can is run in SIMD lanes."""
    if not isinstance(statement, Loop):
        own = sum(operations(e) + len(list(e.loads())) for e in statement.expressions) / 2
        return own + sum(cycles(s, scope, sizes) for block in statement.blocks for s in block)
    count, inner = sizes.count(statement), sizes.inside(statement)
    if statement.body.has_loops:
        return 2 + count * sum(cycles(s, scope.inside(statement), inner) for s in statement.body)
    order = carried(statement, scope)
    steps = [stride(e, statement.variable, scope.names) for e, _ in sizes.elements(statement)]
    scattered = sum(1.5 for step in steps if step not in (0, 1))
    work = sum(map(inner.work, statement.body)) / 2 + steps.count(1)
    if order.recurrences:
        return 2 + count * (2 * work + 4 + scattered)
    passes = count // _LANES + min(count % _LANES, 3)
    return 2 + passes * work + count * scattered + (_LANES + 2 * passes) * bool(order.reductions)
