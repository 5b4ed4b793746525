"""NumPy's functions for linear systems, as DaCe's calls of LAPACK."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tuner.frontends.library.arithmetic import choose, ufunc
from tuner.frontends.library.assembly import concatenate, triangle
from tuner.frontends.library.indexing import get
from tuner.frontends.library.operands import ONE, as_type, same_size, tensor
from tuner.frontends.library.products import library_call
from tuner.frontends.library.reductions import reduce
from tuner.frontends.library.shapes import expand
from tuner.frontends.trace import current
from tuner.frontends.values import Refusal, Tensor, is_array, translates

#: DaCe's nodes do not build for such a matrix.
_OF_ONE_ELEMENT: dict[str, Callable[..., Tensor]] = {
    "Solve": lambda a, b: ufunc(np.divide, b, a),
    "Inv": lambda a: ufunc(np.divide, 1, a),
    "Cholesky": lambda a: ufunc(np.sqrt, a),
}


@translates(np.linalg.solve)
def _solve(a: Any, b: Any) -> Tensor:
    """DaCe's node does not build for a single right-hand side, so such a one is given twice."""
    b = tensor(b)
    if b.ndim == 1:
        return get(_solve(a, expand(b, 1)), (slice(None), 0))
    if b.ndim == 2 and b.sizes[1] == ONE:
        return get(_solve(a, concatenate([b, b], 1)), (slice(None), slice(1)))
    solution = _factorisation("Solve", tensor(a), choose(ufunc(np.isnan, b), 0, b))
    return choose(_has_nan(b, 0), np.nan, solution)


@translates(np.linalg.inv)
def _invert(a: Any) -> Tensor:
    return _factorisation("Inv", tensor(a))


@translates(np.linalg.cholesky)
def _cholesky(a: Any) -> Tensor:
    """NumPy does not look above the diagonal, so a NaN there means nothing."""
    return _factorisation("Cholesky", triangle(True, a))


def _factorisation(kind: str, a: Tensor, *more: Tensor) -> Tensor:
    """LAPACK's failures cannot be raised from there, so `jit` leaves these to NumPy.

    Its C interface returns at once if an operand has a NaN, and would leave an input as the result.
    """
    operands = [a, *more]
    if current.get().status is not None or any(e.ndim != 2 or not is_array(e) for e in operands):
        raise Refusal(f"np.linalg.{kind.lower()} is left to LAPACK")
    for size in (a.sizes[1], operands[-1].sizes[0]):
        same_size(a.sizes[0], size)
    dtype = np.result_type(*(each.dtype if each.dtype.kind in "fc" else float for each in operands))
    if kind == "Cholesky" and dtype.kind == "c":
        raise Refusal("DaCe cannot compile np.linalg.cholesky of a complex matrix")
    wide = np.result_type(dtype, float)  # NumPy computes in double precision, whatever it is given.
    if a.sizes[0] == ONE:
        result = _OF_ONE_ELEMENT[kind](*(as_type(each, wide) for each in operands))
    else:
        result = library_call(kind, operands, operands[-1].sizes, wide)
    return choose(_has_nan(a, None), np.nan, as_type(result, dtype))


def _has_nan(a: Tensor, axis: int | None) -> Tensor:
    return reduce(np.logical_or, ufunc(np.isnan, a), axis)
