"""What the scalars hold at each place in a part of the tree."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Load, as_index
from tuner.ir.tree import Assign, Block, If, Statement

#: A value with more operations counts as unknown.
LARGEST = 60


@dataclass(frozen=True)
class KnownScalars:
    """Their values are in terms of counters, and of the arrays that are not `varying`."""

    varying: frozenset[str]
    values: Mapping[str, Expr] = field(default_factory=dict)

    def filled_in(self, value: Expr) -> Expr:
        for name in sorted(value.arrays & self.values.keys()):
            value = value.replace_loads(name, self._value_of)
        return value

    def _value_of(self, scalar: Load) -> Expr:
        return self.values[scalar.array]

    def within(self, statement: Statement) -> "KnownScalars":
        """For its own expressions, and for the start of its blocks."""
        return self if isinstance(statement, Assign | If) else self.without(statement.writes)

    def after(self, statement: Statement) -> "KnownScalars":
        new: dict[str, Expr] = {}
        match statement:
            case Assign(Load(name, (), dtype) as target, value, operator):
                value = Apply(operator, (target, value), dtype) if operator else value
                value = self.filled_in(ex.cast(value, dtype))
                is_plain = value.operations <= LARGEST and not ex.may_wrap(value)
                if is_plain and value.arrays.isdisjoint(self.varying):
                    new[name] = value
            case If(_, then, otherwise):
                one, other = self.at_end(then).values, self.at_end(otherwise).values
                new = {n: v for n, v in one.items() if n in other and _is_same(v, other[n])}
        return replace(self, values={**self.without(statement.writes).values, **new})

    def at_end(self, block: Block) -> "KnownScalars":
        return functools.reduce(KnownScalars.after, block, self)

    def along(self, block: Block) -> Iterator[tuple[Statement, "KnownScalars"]]:
        """Each statement of the block, with what is known within it."""
        known = self
        for statement in block:
            yield statement, known.within(statement)
            known = known.after(statement)

    def without(self, names: frozenset[str]) -> "KnownScalars":
        return replace(self, values={n: v for n, v in self.values.items() if n not in names})


def _is_same(one: Expr, other: Expr) -> bool:
    return as_index(one) == as_index(other) if one.dtype in dtypes.SIGNED else one == other
