"""What the conditions around a subscript tell of it, even where arithmetic wraps around."""

from collections.abc import Iterator
from dataclasses import dataclass

from tuner.analysis.scalars import KnownScalars
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, as_index

#: For each comparison: whether its left side is the lower, and by how much at least.
_ORDERS = {
    ex.LESS: (True, 1),
    ex.AT_MOST: (True, 0),
    ex.GREATER: (False, 1),
    ex.AT_LEAST: (False, 0),
}


@dataclass(frozen=True)
class Guards:
    #: Each has a lower value, a higher one, and the least gap between them.
    orders: tuple[tuple[Index, Index, int], ...] = ()

    def given(self, condition: Expr, truth: bool, known: KnownScalars) -> "Guards":
        found = (
            (as_index(known.filled_in(low)), as_index(known.filled_in(high)), gap)
            for low, high, gap in _orders(condition, truth)
        )
        steady = (o for o in found if known.varying.isdisjoint(o[0].arrays | o[1].arrays))
        return Guards((*self.orders, *steady))

    def show_natural(self, at: Index) -> bool:
        """Whether this very value was found not to be negative."""
        return any(high == at and _is_natural(low + gap) for low, high, gap in self.orders)

    def show_below(self, at: Index, size: Index) -> bool:
        """Whether this very value was found to be less than the size."""
        return any(
            low == at and _is_natural(size - high + gap - 1) for low, high, gap in self.orders
        )

    def show_ordered(self, difference: Index) -> bool:
        """Whether it is not negative, unless it overflows."""
        return any(
            _is_plain(low) and _is_plain(high) and _is_natural(difference - high + low + gap)
            for low, high, gap in self.orders
        )


def _orders(condition: Expr, truth: bool) -> Iterator[tuple[Expr, Expr, int]]:
    match condition:
        case Apply(ex.NOT, (inner,)):
            yield from _orders(inner, not truth)
        case Apply(ex.AND | ex.OR as operation, parts) if (operation == ex.AND) == truth:
            yield from (order for part in parts for order in _orders(part, truth))
        case Apply(operation, (left, right)) if operation in _ORDERS and not ex.may_wrap(condition):
            if left.dtype in dtypes.SIGNED and right.dtype in dtypes.SIGNED:
                is_rising, gap = _ORDERS[operation]
                low, high = (left, right) if is_rising == truth else (right, left)
                yield low, high, gap if truth else 1 - gap


def _is_natural(value: Index) -> bool:
    return not value.terms and value.constant >= 0


def _is_plain(value: Index) -> bool:
    return not value.terms or (not value.constant and [f for _, f in value.terms] == [1])
