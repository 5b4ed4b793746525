"""The instances of accesses as sets of integer points, and the questions that isl answers on them.

What is not affine is left out of a set, which makes it larger. A value that is not affine but
never changes within the region, such as `rows[i]` inside the loop over `i`, is an unknown constant.
"""

import functools
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import islpy

from tuner.analysis.accesses import Access
from tuner.analysis.delinearisation import ONE, Polynomial, added, may_be_zero, multiplied
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.differences import forward_difference
from tuner.ir.expressions import Apply, Expr, Index, Load, Variable, as_index
from tuner.ir.tree import If, Loop, Scope, Statement

#: Past this many steps of isl, the answer is the one that forbids the rewrite.
MAX_OPERATIONS = 200_000
#: A remainder by at most this many is said exactly, as it picks colours or buffers in turn.
_FEW = 8

_COMPARISONS = {ex.LESS: "<", ex.AT_MOST: "<=", ex.GREATER: ">", ex.AT_LEAST: ">=", ex.EQUAL: "="}
_COMPARISONS[ex.UNEQUAL] = "!="

#: The name in isl of each loop variable of one instance.
Counters = Mapping[str, str]


class Question:
    """About a region within `scope` that writes the arrays `varying`."""

    def __init__(self, scope: Scope, varying: frozenset[str]) -> None:
        self._scope, self._varying = scope, varying
        self._constants: dict[Hashable, str] = {}

    def counters(self, access: Access, prefix: str) -> dict[str, str]:
        return {loop.variable: f"{prefix}{n}" for n, loop in enumerate(access.loops)}

    def affine(self, value: Index, counters: Counters) -> str | None:
        terms = [(self._term(term, counters), factor) for term, factor in value.terms]
        if any(spelt is None for spelt, _ in terms):
            return None
        return f"({' + '.join([*(f'{f}*{spelt}' for spelt, f in terms), str(value.constant)])})"

    def _term(self, term: Expr, counters: Counters) -> str | None:
        if isinstance(term, Variable) and term.name in counters:
            return counters[term.name]
        if isinstance(term, Apply) and term.operation in (ex.MIN, ex.MAX, ex.DIVIDE):
            operands = [o for o in term.arguments if isinstance(o, Index)]
            spelt = [self.affine(operand, counters) for operand in operands]
            if len(spelt) == 2 and None not in spelt:
                if term.operation != ex.DIVIDE:
                    return term.operation.format(*spelt)
                if not operands[1].terms and (divisor := operands[1].constant) > 0:
                    ratio = f"{spelt[0]}/{divisor}"
                    if _is_natural(operands[0]):
                        return f"floor({ratio})"
                    return f"max(floor({ratio}), min(ceil({ratio}), 0))"
        match term:
            case Apply(ex.MODULO | ex.REMAINDER as kind, (dividend, modulus), "int32" | "int64"):
                left, right = self.affine(as_index(dividend), counters), as_index(modulus)
                is_signed = dividend.dtype in dtypes.SIGNED and modulus.dtype in dtypes.SIGNED
                if is_signed and left and not right.terms and 0 < right.constant <= _FEW:
                    if kind == ex.MODULO:
                        return f"({left} mod {right.constant})"
                    whole = ex.quotient(as_index(dividend), right)
                    return self.affine(as_index(dividend) - whole * right, counters)
        if not self._is_steady(term, counters):
            return None
        return self._constants.setdefault(term, f"p{len(self._constants)}")

    def _is_steady(self, value: Expr, counters: Counters) -> bool:
        return value.arrays.isdisjoint(self._varying) and value.variables.isdisjoint(counters)

    def _polynomial(self, value: Index, counters: Counters) -> Polynomial | None:
        total: Polynomial = {((), ONE): value.constant}
        for term, factor in value.terms:
            found: Polynomial | None
            match term:
                case Apply(ex.MULTIPLY, (Index() as left, Index() as right)):
                    one, other = self._factor(left, counters), self._factor(right, counters)
                    found = None if one is None or other is None else multiplied(one, other)
                case _ if spelt := self._term(term, counters):
                    is_steady = self._is_steady(term, counters)
                    found = {((spelt,), ONE) if is_steady else ((), spelt): 1}
                case _:
                    found = None
            if found is None:
                return None
            total = added(total, found, factor)
        return total

    def _factor(self, value: Index, counters: Counters) -> Polynomial | None:
        """A row's length such as `M + 2` stays in one piece."""
        is_sum = len(value.terms) + bool(value.constant) > 1
        if is_sum and self._is_steady(value, counters) and (spelt := self.affine(value, counters)):
            return {((spelt,), ONE): 1}
        return self._polynomial(value, counters)

    def constraints(self, statement: Statement, block: int, counters: Counters) -> list[str | None]:
        """What holds inside a block of a statement. `None` stands for what cannot be said."""
        if isinstance(statement, Loop):
            own = self.affine(ex.index(statement.variable), counters)
            starts = (self.affine(each, counters) for each in _operands(statement.start, ex.MAX))
            stops = (self.affine(each, counters) for each in _operands(statement.stop, ex.MIN))
            lower = [start and f"{start} <= {own}" for start in starts]
            return [*lower, *(stop and f"{own} < {stop}" for stop in stops)]
        if isinstance(statement, If):
            holds = self.condition(statement.condition, counters)
            return [holds and (f"(not {holds})" if block else holds)]
        return [None]

    def condition(self, condition: Expr, counters: Counters) -> str | None:
        if not isinstance(condition, Apply):
            return None
        operation, operands = condition.operation, condition.arguments
        if operation in _COMPARISONS and all(o.dtype in dtypes.SIGNED for o in operands):
            left, right = (self.affine(as_index(operand), counters) for operand in operands)
            return left and right and f"({left} {_COMPARISONS[operation]} {right})"
        if operation in (ex.AND, ex.OR):
            left, right = (self.condition(operand, counters) for operand in operands)
            return left and right and f"({left} {'and' if operation == ex.AND else 'or'} {right})"
        return None

    def domain(self, access: Access, counters: Counters) -> list[str | None]:
        return [c for each in access.around for c in self.constraints(*each, counters)]

    def same_element(
        self, one: Access, ones: Counters, other: Access, others: Counters
    ) -> list[str | None]:
        pairs = zip(one.element.indices, other.element.indices, strict=False)
        spelt = [(self.affine(a, ones), self.affine(b, others)) for a, b in pairs]
        return [a and b and f"{a} = {b}" for a, b in spelt]

    def possibly_same_element(
        self, one: Access, ones: Counters, other: Access, others: Counters
    ) -> list[str | None]:
        """What follows if they are the same, also for flattened subscripts. It does not suffice."""
        found = self.same_element(one, ones, other, others)
        for a, b in zip(one.element.indices, other.element.indices, strict=False):
            if any(
                isinstance(t, Apply) and t.operation == ex.MULTIPLY for t in a.operands + b.operands
            ):
                first, second = self._polynomial(a, ones), self._polynomial(b, others)
                if first is not None and second is not None:
                    found.append(may_be_zero(added(first, second, -1)))
            found.append(self._same_if_packed(a, ones, b, others))
        return found

    def _same_if_packed(self, a: Index, ones: Counters, b: Index, others: Counters) -> str | None:
        """What follows from `a = b`, if both are one quadratic of a counter plus an affine rest.

        Where the quadratic rises, it does so between two iterations by at least its first step.
        """
        curved = Index(tuple(pair for pair in a.terms if self._term(pair[0], ones) is None))
        names = curved.variables & {*ones, *others}
        if len(names) != 1 or not curved.arrays.isdisjoint(self._varying):
            return None
        (name,) = names
        curved += ex.index(name) * ((a - curved).factor(name) or 0)
        step = forward_difference(curved, name)
        if step is None or name not in step.variables or name not in ones.keys() & others.keys():
            return None
        rests = self.affine(a - curved, ones), self.affine(b - curved, others)
        last = step.substitute({name: ex.index(name) - 1})
        steps = [(self.affine(step, each), self.affine(last, each)) for each in (ones, others)]
        if None in (*rests, *steps[0]):
            return None
        at = ones[name], others[name]
        cases = [f"{at[0]} = {at[1]} and {rests[0]} = {rests[1]}"]
        for early, late in ((0, 1), (1, 0)):
            first, final = steps[early][0], steps[late][1]
            ways = f"{first} < 0 or {final} < 0 or {rests[early]} - {rests[late]} >= {first}"
            cases.append(f"{at[early]} < {at[late]} and ({ways})")
        return f"({' or '.join(f'({case})' for case in cases)})"

    def within(self, element: Load, counters: Counters) -> list[str | None]:
        """For each dimension, that the subscript is within the array's size."""
        shape = self._scope.names.arrays[element.array].shape
        pairs = [
            (self.affine(i, counters), None if size is None else self.affine(size, {}))
            for i, size in zip(element.indices, shape, strict=True)
        ]
        return [at and size and f"0 <= {at} < {size}" for at, size in pairs]

    def has_point(self, counters: Sequence[Counters], constraints: Iterable[str | None]) -> bool:
        return not self.implies(counters, constraints, "false")

    def implies(
        self, counters: Sequence[Counters], premises: Iterable[str | None], conclusion: str
    ) -> bool:
        known = [c for loop in self._scope.loops for c in self.constraints(loop, 0, {})]
        given = " and ".join(["true", *filter(None, [*premises, *known])])
        names = [*(name for each in counters for name in each.values()), *self._constants.values()]
        return _is_subset(", ".join(names), given, conclusion)


class _Entry(NamedTuple):
    """Of a table that has passed a test, which began at the subscript `first`."""

    mark: str
    table: str
    at: str
    first: str


class QuestionOnTables(Question):
    """It knows what `RISING` and `DISTINCT` say of a table.

    Each entry is one more unknown of the whole question. That is right for `has_point`, but not
    for a conclusion that has counters of its own, so other questions do without.
    """

    def __init__(self, scope: Scope, varying: frozenset[str]) -> None:
        super().__init__(scope, varying)
        self._entries: dict[_Entry, str] = {}

    def _term(self, term: Expr, counters: Counters) -> str | None:
        match term:
            case Apply(ex.RISING | ex.DISTINCT as mark, (Load(table, (subscript,)), start)):
                at, first = self.affine(subscript, counters), self.affine(as_index(start), counters)
                if at and first and table not in self._varying:
                    entry = _Entry(mark, table, at, first)
                    name = self._constants.setdefault(entry, f"p{len(self._constants)}")
                    return self._entries.setdefault(entry, name)
        return super()._term(term, counters)

    def has_point(self, counters: Sequence[Counters], constraints: Iterable[str | None]) -> bool:
        known = list(constraints)
        for (one, x), (other, y) in itertools.permutations(self._entries.items(), 2):
            if (one.mark, one.table) == (other.mark, other.table):
                is_in_order = f"{one.at} > {other.at} or {x} <= {y}"
                is_unlike = f"{one.at} >= {other.at} or {x} != {y}"
                fact = is_in_order if one.mark == ex.RISING else is_unlike
                known.append(f"({one.first} != {other.first} or {fact})")
        return super().has_point(counters, known)


def lesser(one: Index, other: Index, scope: Scope) -> Index:
    """Their minimum, which is just one of them where the loops around prove that."""
    if _is_at_most(other, one, scope):
        return other
    return one if _is_at_most(one, other, scope) else ex.least(one, other)


def greater(one: Index, other: Index, scope: Scope) -> Index:
    if _is_at_most(one, other, scope):
        return other
    return one if _is_at_most(other, one, scope) else ex.greatest(one, other)


def _is_at_most(one: Index, other: Index, scope: Scope) -> bool:
    question = Question(scope, frozenset())
    return question.implies([], [], f"{question.affine(other - one, {})} >= 0")


def _operands(bound: Index, extreme: str) -> list[Index]:
    """A bound as several that all hold. isl would split a minimum or a maximum into cases."""
    for term, factor in bound.terms:
        is_open = isinstance(term, Apply) and term.operation == extreme and factor > 0
        if is_open and all(isinstance(operand, Index) for operand in term.operands):
            rest = bound - Index(((term, factor),))
            choices = (rest + as_index(operand) * factor for operand in term.operands)
            return [each for choice in choices for each in _operands(choice, extreme)]
    return [bound]


def _is_natural(value: Expr) -> bool:
    """Whether its form shows that it is not below zero."""
    match value:
        case Index(terms, constant):
            return constant >= 0 and all(factor > 0 and _is_natural(t) for t, factor in terms)
        case Apply(ex.MAX, operands):
            return any(map(_is_natural, operands))
        case Apply(ex.MIN | ex.DIVIDE, operands):
            return all(map(_is_natural, operands))
    return False


def runs_before(
    one: Access, ones: Counters, other: Access, others: Counters, start: int = 0
) -> str:
    """That `one` comes earlier, in one pass through the first `start` statements around both."""
    ways, equal = [], ["true"]
    for depth, (statement, _) in enumerate(one.around[: one.shared(other)]):
        if isinstance(statement, Loop):
            first, second = ones[statement.variable], others[statement.variable]
            if depth >= start:
                ways.append(" and ".join([*equal, f"{first} < {second}"]))
            equal.append(f"{first} = {second}")
        elif not isinstance(statement, If) and depth >= start:
            ways.append(" and ".join(equal))
    if (one.position, one.is_write) < (other.position, other.is_write):
        ways.append(" and ".join(equal))
    return f"({' or '.join(f'({way})' for way in ways) or 'false'})"


@functools.cache
def _context() -> islpy.Context:
    return islpy.Context()


@functools.lru_cache(maxsize=100_000)
def _is_subset(names: str, one: str, other: str) -> bool:
    context = _context()
    context.set_max_operations(MAX_OPERATIONS)
    context.reset_operations()
    try:
        sets = [islpy.Set(f"{{ [{names}] : {each} }}", context) for each in (one, other)]
        return bool(sets[0].is_subset(sets[1]))
    except islpy.Error:
        return False
