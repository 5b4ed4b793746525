"""Reductions with NumPy's types and NaNs, made of the plain reductions that transforms know.

Each function gives None if DaCe's own translation is right.
"""

import math
from typing import Any

import dace
import numpy as np
from dace import Memlet
from dace.frontend.python.newast import ProgramVisitor
from dace.sdfg.state import LoopRegion

from tuner.frontends import operands as ops
from tuner.frontends.operands import Operand

_COMBINE = {
    "sum": "x + y",
    "prod": "x * y",
    "min": "min(x, y)",
    "max": "max(x, y)",
    "any": "x or y",
    "all": "x and y",
}
NAMES = (*_COMBINE, "mean")


def is_right_in_dace(parser: ProgramVisitor, name: str, a: Operand, axis: Any = None) -> bool:
    dtype = ops.dtype_of(parser, a)
    # DaCe starts `all` from false.
    if name == "all" or _is_long_sum(parser, name, a, axis):
        return False
    if name in ("min", "max"):
        return dtype.kind != "f"
    if name == "mean":
        return dtype.kind == "f"
    return bool(getattr(np, name)(np.ones(1, dtype)).dtype == dtype)


def reduction(
    parser: ProgramVisitor,
    name: str,
    a: Operand,
    axis: Any = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
) -> Operand:
    if dtype is None:
        dtype = getattr(np, name)(np.ones(1, ops.dtype_of(parser, a))).dtype
    dtype = dtype.as_numpy_dtype() if isinstance(dtype, dace.typeclass) else np.dtype(dtype)
    if not (shape := ops.shape(parser, a)):
        return ops.elementwise(parser, "{0}", [a], dtype, dtype)
    axes, a = _axes(axis, len(shape)), ops.cast(parser, a, dtype)
    terms = ops.cast(parser, a, np.float64) if _is_long_sum(parser, name, a, axis) else a
    result = _reduce(parser, "sum" if name == "mean" else name, terms, axes, initial)
    result = ops.cast(parser, result, dtype)
    if name == "mean":
        count = math.prod(shape[dim] for dim in axes)
        result = ops.elementwise(parser, "{0} / {1}", [result, count], dtype, dtype)
    elif name in ("min", "max") and dtype.kind == "f":
        # A sum keeps a NaN in any order of its terms. A minimum in C++ or OpenMP does not.
        zero = ops.converted("0", dtype)
        nans = ops.elementwise(parser, f"{{0}} if {{0}} != {{0}} else {zero}", [a], dtype)
        found = _reduce(parser, "sum", nans, axes)
        result = ops.elementwise(parser, "{1} if {1} != {1} else {0}", [result, found], dtype)
    return _with_axes(parser, result, shape, axes) if keepdims else result


def position(
    parser: ProgramVisitor, name: str, a: Operand, axis: Any = None, *, keepdims: bool = False
) -> Operand:
    """`argmin` or `argmax`: the first NaN, or else the first of the extreme values."""
    shape = ops.shape(parser, a)
    axes = _axes(axis, len(shape))
    extreme = _reduce(parser, name, a, axes)
    if len(axes) < len(shape):
        extreme = _with_axes(parser, extreme, shape, axes)
    index, count = "0", math.prod(shape[dim] for dim in axes)
    for dim in axes:
        index = f"({index}) * ({shape[dim]}) + dace.int64(__i{dim})"
    # Places of NaN are moved below zero, so that they come first.
    formula = f"{index} - {{2}} if {{0}} != {{0}} else {index} if {{0}} == {{1}} else {{2}}"
    places = ops.elementwise(parser, formula, [a, extreme, count], np.int64)
    first = _reduce(parser, "min", places, axes)
    result = ops.elementwise(parser, "{0} + {1} if {0} < 0 else {0}", [first, count], np.int64)
    return _with_axes(parser, result, shape, axes) if keepdims else result


def running(parser: ProgramVisitor, name: str, a: Operand, axis: int | None = None) -> Operand:
    """`cumsum`, `cumprod`, or a running minimum or maximum."""
    dtype = getattr(np, name)(np.ones(1, ops.dtype_of(parser, a))).dtype
    formula = f"__before {'+' if name == 'sum' else '*'} __own"
    if name in ("min", "max"):
        formula = f"__before if __before != __before else {name}(__before, __own)"
    result = ops.elementwise(parser, "{0}", [a], dtype, dtype)
    if axis is None and len(shape := ops.shape(parser, a)) > 1:
        flat = ops.dace_call(parser, "numpy.reshape", result, [math.prod(shape)])
        result = ops.elementwise(parser, "{0}", [flat], dtype)
    shape = ops.shape(parser, result)
    (dim,) = _axes(axis or 0, len(shape))
    k = parser.sdfg.add_symbol("__step", dace.int64, find_new_name=True)
    loop = LoopRegion(f"running{k}", f"{k} < {shape[dim]}", k, f"{k} = 1", f"{k} = {k} + 1")
    parser.cfg_target.add_node(loop, ensure_unique_name=True)
    parser._on_block_added(loop)
    others = {f"__i{d}": f"0:{size}" for d, size in enumerate(shape) if d != dim}

    def at(step: str) -> Memlet:
        subset = ", ".join(step if d == dim else f"__i{d}" for d in range(len(shape)))
        return Memlet(data=result, subset=subset)

    loop.add_state(f"running{k}_body", is_start_block=True).add_mapped_tasklet(
        "running",
        others or {"__i0": "0:1"},
        {"__before": at(f"{k} - 1"), "__own": at(k)},
        f"__out = {formula}",
        {"__out": at(k)},
        schedule=dace.ScheduleType.Default if others else dace.ScheduleType.Sequential,
        external_edges=True,
    )
    ops.new_state(parser)
    return result


def factors(parser: ProgramVisitor, a: Operand, b: Operand) -> list[Operand]:
    """The operands of a matrix product, in the type of its result."""
    if not ops.shape(parser, a) or not ops.shape(parser, b):
        return [a, b]
    dtype = np.result_type(ops.dtype_of(parser, a), ops.dtype_of(parser, b))
    return [ops.cast(parser, a, dtype), ops.cast(parser, b, dtype)]


def _is_long_sum(parser: ProgramVisitor, name: str, a: Operand, axis: Any) -> bool:
    """NumPy adds in pairs. One after the other, a million float32 terms can be off by a percent."""
    shape = ops.shape(parser, a)
    if name not in ("sum", "mean") or ops.dtype_of(parser, a) != np.float32 or not shape:
        return False
    count = math.prod(shape[dim] for dim in _axes(axis, len(shape)))
    return not dace.symbolic.issymbolic(count) and count >= 100_000


def _axes(axis: Any, rank: int) -> list[int]:
    given = range(rank) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    return sorted(range(rank)[each] for each in given)


def _reduce(
    parser: ProgramVisitor, name: str, a: Operand, axes: list[int], initial: Any = None
) -> Operand:
    dtype = ops.dtype_of(parser, a)
    if initial is None and name in ("min", "max"):
        low, high = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
        if dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        initial = high if name == "min" else low
    elif initial is None:
        initial = int(name in ("prod", "all"))
    axis = None if len(axes) == len(ops.shape(parser, a)) else axes
    combine = f"lambda x, y: {_COMBINE[name]}"
    return ops.dace_call(parser, "dace.reduce", combine, a, axis=axis, identity=initial)


def _with_axes(
    parser: ProgramVisitor, result: Operand, shape: tuple[Any, ...], axes: list[int]
) -> Operand:
    """The reduced axes put back, with a length of one."""
    kept = [1 if dim in axes else size for dim, size in enumerate(shape)]
    dtype = ops.descriptor(parser, result).dtype
    name, _ = parser.sdfg.add_transient("__kept", kept, dtype, find_new_name=True)
    indices = [f"__i{dim}" for dim in range(len(kept))]
    source = [index for dim, index in enumerate(indices) if dim not in axes]
    if not ops.shape(parser, result):
        source = ["0"]
    ops.new_state(parser).add_mapped_tasklet(
        "keepdims",
        {index: f"0:{size}" for index, size in zip(indices, kept, strict=True)},
        {"__in": Memlet(data=result, subset=", ".join(source))},
        "__out = __in",
        {"__out": Memlet(data=name, subset=", ".join(indices))},
        external_edges=True,
    )
    return name
