"""Tests under which some arithmetic on whole numbers cannot overflow."""

from collections.abc import Sequence

from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Cast, Expr, Index, Literal, index

#: Whether a number lies within plus and minus a power of two, given as its exponent.
FITS = "tuner_runtime::fits({0}, {1})"


def without_overflow(values: Sequence[Expr]) -> list[Expr]:
    """They hold each number that goes into the values to as many bits as the arithmetic allows."""
    for bits in range(62, 0, -2):
        inputs: dict[Expr, None] = {}
        if all(_largest(value, 2**bits, inputs) < 2**63 for value in values):
            return [ex.predicate(FITS, each, index(bits)) for each in inputs]
    return [Literal("false", "bool")]


def _largest(value: Expr, limit: int, inputs: dict[Expr, None]) -> int:
    """A bound on its size and on those of its parts. It adds the `inputs` that need the limit."""

    def size(part: Expr) -> int:
        return _largest(part, limit, inputs)

    match value:
        case Index(terms, constant):
            return abs(constant) + sum(abs(factor) * size(term) for term, factor in terms)
        case Apply(ex.MULTIPLY, (Index() as one, Index() as other)):
            return size(one) * size(other)
        case Apply(ex.PAIRS, (count,)):
            return size(count) ** 2
        case Cast(Index() as inner, "uint64"):
            return size(inner)
        case Apply(operation, operands) if operation in (
            *ex.COMPARISONS,
            ex.MIN,
            ex.MAX,
            ex.DIVIDE,
        ):
            if all(isinstance(each, Index) or each.dtype == "uint64" for each in operands):
                return max(map(size, operands))
    assert value.dtype is not None
    if (own := 1 << 8 * dtypes.bytes_of(value.dtype)) > limit:
        inputs[value] = None
    return min(own, limit)
