"""How the tree spells a subscript of a Python function, which may be negative or out of bounds."""

from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Cast, Expr, Index, Literal, as_index, index

#: What a check that passes raises the program's status to. No status is below it.
PASSED = -(2**31)


def wrapped(at: Index, size: Index) -> Index:
    """A negative one counts from the end."""
    return as_index(ex.select(ex.predicate(ex.LESS, at, index(0)), at + size, at))


def is_inside(at: Index, size: Index) -> Expr:
    """Without a sign, a negative number is too large, and so is a sum that has overflowed."""
    return ex.predicate(ex.LESS, ex.cast(at, "uint64"), ex.cast(size, "uint64"))


def has_passed(code: Expr) -> bool:
    match code:
        case Cast(Literal(text), "int32") | Literal(text, "int32"):
            return text == str(PASSED)
    return False


def as_wrap(test: Expr, then: Expr, otherwise: Expr) -> tuple[Index, Index] | None:
    """The subscript and the size, if a choice between these is a wrap."""
    match test:
        case Apply(ex.LESS, (at, zero)) if {e.dtype for e in (at, zero, then, otherwise)} <= {
            *dtypes.SIGNED
        }:
            own, size = as_index(at), as_index(then) - as_index(at)
            is_wrap = as_index(zero) == index(0) and as_index(otherwise) == own
            if is_wrap and set(own.operands).isdisjoint(size.operands):
                return own, size
    return None


def as_check(test: Expr) -> tuple[Index, Index] | None:
    """The subscript and the size, if it is a test that the one is inside the other."""
    match test:
        case Apply(ex.LESS, (Cast(at, "uint64"), Cast(size, "uint64"))):
            if at.dtype in dtypes.SIGNED and size.dtype in dtypes.SIGNED:
                return as_index(at), as_index(size)
    return None
