"""The types of values, by their NumPy names, and C's rules for mixing them."""

import dace
import numpy as np

INDEX = "int64"
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = ("bool", *SIGNED, *UNSIGNED)
FLOATS = ("float32", "float64")
COMPLEX = ("complex64", "complex128")
ALL = (*INTEGERS, *FLOATS, *COMPLEX)


def typeclass(dtype: str) -> dace.typeclass:
    return getattr(dace, dtype)


def ctype(dtype: str) -> str:
    return typeclass(dtype).ctype


def bytes_of(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def part(dtype: str) -> str:
    """Of a complex type, the type of its real and its imaginary part."""
    return FLOATS[COMPLEX.index(dtype)]


def promoted(*operands: str | None) -> str | None:
    """The type of arithmetic on the operands. `None` stands for a type that is not known."""
    known = [dtype for dtype in operands if dtype is not None]
    if len(known) < len(operands):
        return None
    for whole, part in zip(COMPLEX, FLOATS, strict=True):
        if whole in known:
            return whole if {whole, part}.issuperset(known) else None
    order = ("float64", "float32", "uint64", "int64", "uint32")
    return next((dtype for dtype in order if dtype in known), "int32")


def alike(*operands: str | None) -> str | None:
    """The one type that they all have."""
    return operands[0] if len(set(operands)) == 1 else None


def common(*operands: str | None) -> str | None:
    """The type of a choice between the operands."""
    return alike(*operands) or promoted(*operands)
