"""How the tree spells a subscript of a Python function, which may be negative or out of bounds."""

from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Cast, Expr, Index, as_index, index

#: For a subscript and a size. Each first tests whether the one is plainly inside the other.
CHECKED = "tuner_runtime::checked({0}, {1})"
IS_VALID = "tuner_runtime::is_valid({0}, {1})"


def wrapped(at: Index, size: Index) -> Index:
    """A negative one counts from the end."""
    return as_index(ex.select(ex.predicate(ex.LESS, at, index(0)), at + size, at))


def is_inside(at: Index, size: Index) -> Expr:
    """Without a sign, a negative number is too large."""
    return ex.predicate(ex.LESS, ex.cast(at, "uint64"), ex.cast(size, "uint64"))


def as_wrap(test: Expr, then: Expr, otherwise: Expr) -> tuple[Index, Index] | None:
    """The subscript and the size, if a choice between these is a wrap."""
    match test:
        case Apply(ex.LESS, (at, zero)) if _are_whole(at, zero, then, otherwise):
            own, size = as_index(at), as_index(then) - as_index(at)
            is_wrap = as_index(zero) == index(0) and as_index(otherwise) == own
            if is_wrap and set(own.operands).isdisjoint(size.operands):
                return own, size
    return None


def as_check(test: Expr) -> tuple[Index, Index] | None:
    """The subscript and the size, if it is a test that the one is inside the other."""
    match test:
        case Apply(ex.LESS, (Cast(at, "uint64"), Cast(size, "uint64"))) if _are_whole(at, size):
            return as_index(at), as_index(size)
    return None


def _are_whole(*values: Expr) -> bool:
    """Whether each means the same as an `Index`."""
    return all(each.dtype in dtypes.SIGNED and not ex.may_wrap(each) for each in values)
