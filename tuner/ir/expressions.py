"""Values in the loop tree. They are immutable, and none has a side effect."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tuner.ir import dtypes

#: An operation is named by its C++ text, with a numbered gap for each operand.
ADD, SUBTRACT, MULTIPLY, DIVIDE = (f"({{0}} {sign} {{1}})" for sign in "+-*/")
LESS, AT_MOST, GREATER, AT_LEAST, EQUAL, UNEQUAL, AND, OR = (
    f"({{0}} {sign} {{1}})" for sign in ("<", "<=", ">", ">=", "==", "!=", "&&", "||")
)
NEGATE, NOT, SELECT = "(- {0})", "(! {0})", "({0} ? {1} : {2})"
#: These evaluate their first operand, and the others only as that decides.
LAZY = (SELECT, AND, OR)
#: A condition that holds in nearly all calls.
LIKELY = "tuner_runtime::likely({0})"
#: An entry of a table. From the subscript in the second operand up to this entry, the table is
#: known not to fall, or to hold no value twice.
RISING, DISTINCT = "tuner_runtime::rising({0}, {1})", "tuner_runtime::distinct({0}, {1})"
COMPARISONS = (LESS, AT_MOST, GREATER, AT_LEAST, EQUAL, UNEQUAL)
MODULO, POWER = "py_mod({0}, {1})", "dace::math::pow({0}, {1})"
FLOOR_DIVIDE = "py_floor({0}, {1})"
#: That of C, which has the sign of the dividend.
REMAINDER = "({0} % {1})"
#: `n * (n - 1) / 2`, which overflows only where the result does.
PAIRS = "(({0} >> 1) * (({0} - 1) | 1))"
MIN, MAX = "min({0}, {1})", "max({0}, {1})"


class Expr:
    dtype: str | None

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return self

    def with_changed_operands(self, change: Callable[[Expr], Expr]) -> Expr:
        """Itself if none changes."""
        operands = tuple(map(change, self.operands))
        return self if operands == self.operands else self.with_operands(operands)

    @functools.cached_property
    def arrays(self) -> frozenset[str]:
        """The arrays and scalars that it reads."""
        own = [self.array] if isinstance(self, Load) else []
        return frozenset(own).union(*(operand.arrays for operand in self.operands))

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        own = [self.name] if isinstance(self, Variable) else []
        return frozenset(own).union(*(operand.variables for operand in self.operands))

    @functools.cached_property
    def operations(self) -> int:
        return isinstance(self, Apply) + sum(operand.operations for operand in self.operands)

    def parts(self) -> Iterator[Expr]:
        yield self
        for operand in self.operands:
            yield from operand.parts()

    def loads(self) -> Iterator[Load]:
        return iter(self._loads)

    @functools.cached_property
    def _loads(self) -> tuple[Load, ...]:
        own = (self,) if isinstance(self, Load) else ()
        return sum((operand._loads for operand in self.operands), own)

    def substitute(self, values: Mapping[str, Index]) -> Expr:
        """With other values for variables."""
        if self.variables.isdisjoint(values):
            return self
        if isinstance(self, Variable):
            return values[self.name]
        return self.with_operands(tuple(operand.substitute(values) for operand in self.operands))

    def replace_loads(self, array: str, new: Callable[[Load], Expr]) -> Expr:
        if array not in self.arrays:
            return self
        inner = self.with_operands(tuple(o.replace_loads(array, new) for o in self.operands))
        return new(inner) if isinstance(inner, Load) and inner.array == array else inner

    def replace_certain_parts(self, new: Callable[[Expr], Expr | None]) -> Expr:
        """The largest that `new` has something for, among those that are always evaluated."""
        if found := new(self):
            return found
        is_lazy = isinstance(self, Apply) and self.operation in LAZY
        eager = 1 if is_lazy else len(self.operands)
        replaced = (each.replace_certain_parts(new) for each in self.operands[:eager])
        return self.with_operands((*replaced, *self.operands[eager:]))


@dataclass(frozen=True)
class Variable(Expr):
    """A loop's counter or an integer symbol of the program. It occurs only within an `Index`."""

    name: str
    dtype: str = dtypes.INDEX


@dataclass(frozen=True)
class Literal(Expr):
    text: str
    dtype: str | None


@dataclass(frozen=True)
class Load(Expr):
    """An element of an array. A scalar has no indices."""

    array: str
    indices: tuple[Index, ...]
    dtype: str

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.indices

    def with_operands(self, operands: tuple[Expr, ...]) -> Load:
        return replace(self, indices=tuple(map(as_index, operands)))


@dataclass(frozen=True)
class Apply(Expr):
    operation: str
    arguments: tuple[Expr, ...]
    dtype: str | None
    #: The user's line that it stands on, if known. It stays with it through inlining and fusion.
    source: str = field(default="", compare=False, repr=False, kw_only=True)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, arguments=operands)


@dataclass(frozen=True)
class Cast(Expr):
    value: Expr
    dtype: str
    #: Whether the value is known to fit, as a loop's counter fits the type that it was given.
    is_exact: bool = False

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, value=operands[0])


@dataclass(frozen=True)
class Index(Expr):
    """A constant plus multiples of terms. A term is a variable, or any value that is not affine."""

    terms: tuple[tuple[Expr, int], ...] = ()
    constant: int = 0
    dtype: str = dtypes.INDEX

    @property
    def operands(self) -> tuple[Expr, ...]:
        return tuple(term for term, _ in self.terms)

    def with_operands(self, operands: tuple[Expr, ...]) -> Index:
        both = zip(operands, self.terms, strict=True)
        return sum((as_index(new) * factor for new, (_, factor) in both), index(self.constant))

    def substitute(self, values: Mapping[str, Index]) -> Index:
        return as_index(super().substitute(values))

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        factors = dict(self.terms)
        for term, factor in other.terms:
            factors[term] = factors.get(term, 0) + factor
        terms = sorted((pair for pair in factors.items() if pair[1]), key=_term_order)
        return Index(tuple(terms), self.constant + other.constant)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            terms = tuple((term, factor * other) for term, factor in self.terms if other)
            return Index(terms, self.constant * other)
        if not other.terms or not self.terms:
            return other * self.constant if other.terms else self * other.constant
        return _term(Apply(MULTIPLY, (self, other), dtypes.INDEX))

    def factor(self, name: str) -> int | None:
        """How fast it grows with a variable, or `None` if it is not affine in that variable."""
        found = [(term, factor) for term, factor in self.terms if name in term.variables]
        if all(isinstance(term, Variable) for term, _ in found):
            return sum(factor for _, factor in found)
        return None


def _term_order(pair: tuple[Expr, int]) -> tuple[bool, str]:
    return (False, pair[0].name) if isinstance(pair[0], Variable) else (True, repr(pair[0]))


def _term(value: Expr) -> Index:
    return Index(((value, 1),))


def index(value: int | str) -> Index:
    """A constant, or the variable of that name."""
    return Index((), value) if isinstance(value, int) else _term(Variable(value))


def least(one: Index, other: Index) -> Index:
    if not (gap := one - other).terms:
        return one if gap.constant < 0 else other
    return _term(Apply(MIN, (one, other), dtypes.INDEX))


def greatest(one: Index, other: Index) -> Index:
    if not (gap := one - other).terms:
        return one if gap.constant > 0 else other
    return _term(Apply(MAX, (one, other), dtypes.INDEX))


def quotient(dividend: Index, divisor: Index) -> Index:
    """Rounds towards zero, as C does."""
    if divisor == index(1):
        return dividend
    if dividend.terms or divisor.terms or divisor.constant <= 0:
        return _term(Apply(DIVIDE, (dividend, divisor), dtypes.INDEX))
    size = abs(dividend.constant) // divisor.constant
    return index(size if dividend.constant > 0 else -size)


def pairs(count: Index) -> Index:
    if count.terms:
        return _term(Apply(PAIRS, (count,), dtypes.INDEX))
    return index(count.constant * (count.constant - 1) // 2)


_ON_INDICES: dict[str, Callable[..., Index]] = {
    ADD: Index.__add__,
    SUBTRACT: Index.__sub__,
    MULTIPLY: Index.__mul__,
    NEGATE: lambda value: value * -1,
    DIVIDE: quotient,
    PAIRS: pairs,
    MIN: least,
    MAX: greatest,
}


def as_index(value: Expr) -> Index:
    """The same whole number. Signed arithmetic is opened up, since it may not overflow."""
    match value:
        case Index():
            return value
        case Literal(text, "int32" | "int64") if text.lstrip("-").isdecimal():
            return index(int(text))
        case Cast(inner, dtype, is_exact) if is_exact or (
            dtype == dtypes.INDEX and inner.dtype in (*dtypes.SIGNED, "uint32")
        ):
            return as_index(inner)
        case Apply(operation, arguments, "int32" | "int64") if operation in _ON_INDICES:
            return _ON_INDICES[operation](*map(as_index, arguments))
    return _term(cast(value, dtypes.INDEX) if value.dtype not in dtypes.INTEGERS else value)


def may_wrap(value: Expr) -> bool:
    """Whether it has arithmetic in 32 bits, which wraps around in NumPy and not in an `Index`."""
    parts = (part for part in value.parts() if isinstance(part, Apply) and part.dtype == "int32")
    return any(part.operation in (ADD, SUBTRACT, MULTIPLY, NEGATE) for part in parts)


def cast(value: Expr, dtype: str) -> Expr:
    return value if value.dtype == dtype else Cast(value, dtype)


def arithmetic(operation: str, *operands: Expr) -> Expr:
    return Apply(operation, operands, dtypes.promoted(*(operand.dtype for operand in operands)))


def predicate(operation: str, *operands: Expr) -> Expr:
    return Apply(operation, operands, "bool")


def select(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    """Both sides have one type."""
    return Apply(SELECT, (test, then, otherwise), then.dtype)


def complex_parts(z: Expr) -> tuple[Expr, Expr]:
    """The real one and the imaginary one."""
    assert z.dtype is not None
    part = dtypes.part(z.dtype)
    return Apply("std::real({0})", (z,), part), Apply("std::imag({0})", (z,), part)


def c_function(name: str, argument: Expr, dtype: str) -> Expr:
    """One of C's own, such as `fabs`, in the precision of that real type."""
    return Apply(f"::{name}{'f' * (dtype == 'float32')}({{0}})", (argument,), dtype)


def all_of(tests: Iterable[Expr]) -> Expr:
    return functools.reduce(functools.partial(predicate, AND), tests)


def product(factors: Iterable[Expr]) -> Expr:
    return functools.reduce(functools.partial(arithmetic, MULTIPLY), factors)


def is_clear(flag: Load) -> Expr:
    """That a flag for a rare case is zero."""
    return predicate(LIKELY, predicate(EQUAL, flag, number(0, flag.dtype)))


def number(value: int, dtype: str) -> Expr:
    return cast(Literal(str(value), "int32"), dtype)
