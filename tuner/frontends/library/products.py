"""Products of vectors, matrices and tensors."""

import math
import operator
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from tuner.frontends.library.arithmetic import ufunc
from tuner.frontends.library.assembly import stack
from tuner.frontends.library.operands import (
    ONE,
    as_type,
    axes_of,
    broadcast,
    into,
    same_size,
    tensor,
)
from tuner.frontends.library.reductions import fold, reduce
from tuner.frontends.library.shapes import diagonal, move_axis, ravel
from tuner.frontends.trace import current
from tuner.frontends.trace_statements import LibraryCall
from tuner.frontends.values import Refusal, Tensor, translates
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, index

#: A product with fewer terms than this is left as loops.
_FOR_THE_BLAS = 32**3


def _contract(operands: Sequence[tuple[Tensor, str]], kept: str) -> Tensor:
    """The sum over all letters that are not kept. Each operand has a letter for each axis."""
    trace, sizes = current.get(), dict[str, Index]()
    for each, letters in operands:
        for letter, size in zip(letters, each.sizes, strict=True):
            (sizes[letter],) = broadcast([[sizes.get(letter, size)], [size]])
    order = [*kept, *(letter for letter in sizes if letter not in kept)]
    whole = [sizes[letter] for letter in order]
    dtype = np.result_type(*(each.dtype for each, _ in operands))
    factors = []
    for each, letters in operands:
        own = trace.reusable(each) if set(letters) != set(order) else each
        pairs = zip(letters, own.sizes, strict=True)
        at = [index(0) if n == ONE else index(f"#{order.index(letter)}") for letter, n in pairs]
        factors.append(as_type(Tensor(whole, own.at(at)), dtype))
    with trace.lazily():
        terms = math.prod(factors[1:], start=factors[0])
    if len(order) == len(kept):
        return terms
    return fold(ex.MAX if dtype.kind == "b" else ex.ADD, terms, range(len(kept), len(order)))


def _whole(a: Tensor, dtype: Any) -> str:
    own = a if a.is_whole and a.dtype == dtype else current.get().stored(as_type(a, dtype))
    assert own.storage is not None
    return own.storage.name


def library_call(
    kind: str, operands: Sequence[Tensor], sizes: Sequence[Index], dtype: Any
) -> Tensor:
    trace = current.get()
    inputs, result = tuple(_whole(each, dtype) for each in operands), trace.allocate(sizes, dtype)
    trace.emit(LibraryCall(kind, inputs, _whole(result, dtype)))
    return result


@translates(np.matmul, operator.matmul)
def matmul(x1: Any, x2: Any, out: Any = None) -> Tensor:
    a, b, bounds = tensor(x1), tensor(x2), current.get().bounds
    if not a.ndim or not b.ndim:
        raise ValueError("a number is a factor of a matrix product")
    same_size(a.sizes[-1], b.sizes[max(0, b.ndim - 2)])
    dtype, sizes = np.result_type(a.dtype, b.dtype), [*a.sizes, b.sizes[-1]]
    is_large = (bounds.hint(math.prod(sizes, start=ONE)) or 0) >= _FOR_THE_BLAS and ONE not in sizes
    if (a.ndim, b.ndim) == (2, 2) and is_large and dtype.kind in "fc" and a.sizes[1] == b.sizes[0]:
        return into(out, library_call("MatMul", [a, b], sizes[::2], dtype))
    batch = string.ascii_uppercase[: max(a.ndim, b.ndim, 2) - 2]
    left, right = (batch + "ik")[-a.ndim :], "k" if b.ndim == 1 else (batch + "kj")[-b.ndim :]
    kept = batch + "i" * (a.ndim > 1) + "j" * (b.ndim > 1)
    return into(out, _contract([(a, left), (b, right)], kept))


@translates(np.tensordot)
def _tensor_dot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = tensor(a), tensor(b)
    if not isinstance(axes, tuple | list):
        axes = list(range(a.ndim - axes, a.ndim)), list(range(axes))
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for one, other in zip(axes_of(axes[0], a.ndim), axes_of(axes[1], b.ndim), strict=True):
        same_size(a.sizes[one], b.sizes[other])
        right[other] = left[one]
    kept = "".join(each for each in [*left, *right] if (each in left) != (each in right))
    return _contract([(a, left), (b, "".join(right))], kept)


@translates(np.dot, "dot")
def _dot(a: Any, b: Any, out: Any = None) -> Tensor:
    a, b = tensor(a), tensor(b)
    if not a.ndim or not b.ndim:
        return into(out, ufunc(np.multiply, as_type(a, a.dtype), as_type(b, b.dtype)))
    return into(out, matmul(a, b) if b.ndim <= 2 else _tensor_dot(a, b, (-1, -2)))


@translates(np.einsum)
def _einsum(subscripts: str, *given: Any, optimize: Any = False, out: Any = None) -> Tensor:
    """With `optimize`, the operands are contracted in pairs, from the left."""
    if not isinstance(subscripts, str):
        raise Refusal("np.einsum has lists for its subscripts. Write them as one string")
    inputs, arrow, kept = subscripts.replace(" ", "").partition("->")
    pairs = list(zip(map(tensor, given), inputs.split(","), strict=True))
    extra = [a.ndim - len(own) + 3 if "..." in own else 0 for a, own in pairs]
    batch = string.digits[: max(extra)]
    pairs = [
        (a, own.replace("...", batch[len(batch) - n :]))
        for (a, own), n in zip(pairs, extra, strict=True)
    ]
    once = sorted(each for each in inputs if each.isalpha() and inputs.count(each) == 1)
    kept = kept.replace("...", batch) if arrow else batch + "".join(once)
    while optimize and len(pairs) > 2:
        later = kept + "".join(own for _, own in pairs[2:])
        needed = "".join(each for each in dict.fromkeys(pairs[0][1] + pairs[1][1]) if each in later)
        pairs[:2] = [(_contract(pairs[:2], needed), needed)]
    result = _contract(pairs, kept)
    result.views = pairs[0][0].storage if len(pairs) == 1 and result.storage is None else None
    return into(out, result)


@translates(np.outer)
def _outer(a: Any, b: Any) -> Tensor:
    return _contract([(ravel(a), "i"), (ravel(b), "j")], "ij")


@translates(np.vdot)
def _conjugate_dot(a: Any, b: Any) -> Tensor:
    a, b = tensor(a), tensor(b)
    a, b = (a, b) if a.sizes == b.sizes else (ravel(a), ravel(b))
    return _tensor_dot(ufunc(np.conjugate, a) if a.dtype.kind == "c" else a, b, a.ndim)


@translates(np.cross)
def _cross(a: Any, b: Any, axis: Any = -1) -> Tensor:
    (x, y, z), (u, v, w) = (move_axis(current.get().reusable(tensor(n)), axis, 0) for n in (a, b))
    return stack([y * w - z * v, z * u - x * w, x * v - y * u], axis)


@translates(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = tensor(x)
    size = abs(x if x.dtype.kind in "fc" else as_type(x, float))
    is_vector = len(axes_of(axis, x.ndim)) == 1
    if isinstance(ord, Tensor):
        ord = operator.index(ord)
    if ord is None or ord == (2 if is_vector else "fro"):
        return ufunc(np.sqrt, reduce(np.add, size**2, axis, keepdims=keepdims))
    if not is_vector or ord == 0:
        raise Refusal(f"np.linalg.norm with ord={ord!r} is not compiled here. Write its sums out")
    if math.isinf(ord):
        return reduce(np.maximum if ord > 0 else np.minimum, size, axis, keepdims=keepdims)
    return reduce(np.add, size**ord, axis, keepdims=keepdims) ** (1 / ord)


@translates(np.inner)
def _inner(a: Any, b: Any) -> Tensor:
    return _tensor_dot(a, b, (-1, -1))


@translates(np.trace, "trace")
def _trace(a: Any, offset: Any = 0) -> Tensor:
    return reduce(np.add, diagonal(a, offset))
