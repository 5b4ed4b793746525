"""Which functions and methods of Python and NumPy get a translation of ours."""

import ast
import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import dace
import numpy as np
from dace.frontend.common.op_repository import Replacements
from dace.frontend.python.newast import ProgramVisitor

from tuner.frontends import arithmetic, reductions
from tuner.frontends import operands as ops
from tuner.frontends.operands import Operand

#: Takes the parser and a call's arguments, and gives the result, or None to leave it to DaCe.
Mend = Callable[..., Operand | None]
_REDUCING_UFUNCS = {"add": "sum", "multiply": "prod", "minimum": "min", "maximum": "max"}
_DACE_UFUNC = Replacements._ufunc_rep["ufunc"]


def _named(function: Mend, name: str) -> Mend:
    return lambda parser, *args, **kwargs: function(parser, name, *args, **kwargs)


def _reduction(parser: ProgramVisitor, name: str, a: Operand, *args: Any, **kwargs: Any) -> Operand:
    is_known = name != "prod" and kwargs.keys() <= {"axis"}
    if is_known and reductions.is_right_in_dace(parser, name, a, *args[:1], **kwargs):
        return None
    return reductions.reduction(parser, name, a, *args, **kwargs)


def _method(parser: ProgramVisitor, name: str, a: Operand, *args: Any, **kwargs: Any) -> Operand:
    """DaCe's methods take no axis."""
    if not args and not kwargs and reductions.is_right_in_dace(parser, name, a):
        return None
    return reductions.reduction(parser, name, a, *args, **kwargs)


def _builtin_sum(parser: ProgramVisitor, a: Operand) -> Operand | None:
    """It adds NumPy's scalars to the integer 0, which widens booleans only."""
    is_boolean = ops.dtype_of(parser, a).kind == "b"
    return reductions.reduction(parser, "sum", a, 0) if is_boolean else None


def _dot(parser: ProgramVisitor, a: Operand, b: Operand, *out: Operand) -> Operand:
    factors = reductions.factors(parser, a, b)
    return None if factors == [a, b] else ops.dace_call(parser, "numpy.dot", *factors, *out)


def _copy(parser: ProgramVisitor, a: Operand) -> Operand | None:
    return ops.copy(parser, a) if a in parser.views else None


def _reshape(
    parser: ProgramVisitor, a: Operand, shape: Any, *more: Any, order: Any = "C"
) -> Operand:
    """DaCe's reinterprets the memory, whatever its order and gaps."""
    desc = ops.descriptor(parser, a)
    sizes = list(shape) if isinstance(shape, tuple | list) else [shape, *more]
    if -1 in sizes:
        sizes[sizes.index(-1)] = math.prod(desc.shape) // -math.prod(sizes)
    dims = zip(desc.shape, desc.strides, strict=True)
    step = 1 if str(order) == "F" else -1
    expected, is_dense = 1, True
    for size, stride in list(dims)[::step]:
        is_dense &= size == 1 or not dace.symbolic.inequal_symbols(stride, expected)
        expected *= size
    if not is_dense:
        if step == 1:
            raise parser.refusal("only an array in Fortran order can be reshaped in that order")
        a, parser.last_copied_view = ops.copy(parser, a), parser.current_ast_stack[-1]
    return ops.dace_call(parser, "numpy.reshape", a, sizes, order)


def _array(parser: ProgramVisitor, a: Operand, dtype: Any = None, **kwargs: Any) -> Operand | None:
    if dtype is None or kwargs or not isinstance(a, str) or not ops.shape(parser, a):
        return None
    dtype = dtype.as_numpy_dtype() if isinstance(dtype, dace.typeclass) else dtype
    return ops.elementwise(parser, "{0}", [a], dtype, dtype)


def _flatten(parser: ProgramVisitor, a: Operand, order: Any = "C") -> Operand | None:
    """DaCe's gives a view."""
    return _reshape(parser, ops.copy(parser, a), -1) if str(order) == "C" else None


def _of_copy(parser: ProgramVisitor, name: str, a: Operand, *args: Any, **kwargs: Any) -> Operand:
    """These functions of DaCe's lose the elements of a view."""
    if a not in parser.views:
        return None
    return ops.dace_call(parser, f"numpy.{name}", ops.copy(parser, a), *args, **kwargs)


def _join(parser: ProgramVisitor, name: str, arrays: Any, *args: Any, **kwargs: Any) -> Operand:
    dtypes = {ops.dtype_of(parser, each) for each in arrays}
    if len(dtypes) == 1 or isinstance(arrays, str):
        return None
    alike = [ops.cast(parser, ops.plain(parser, each), np.result_type(*dtypes)) for each in arrays]
    return ops.dace_call(parser, f"numpy.{name}", alike, *args, **kwargs)


def _with_out(mend: Mend) -> Mend:
    def mended(parser: ProgramVisitor, *args: Any, out: Operand = None, **kwargs: Any) -> Operand:
        result = mend(parser, *args, **kwargs)
        if result is None or out is None:
            return result
        place = ast.Pass(lineno=parser.function.line, col_offset=0)
        parser._add_assignment(place, ops.plain(parser, out), ops.fitted(parser, result, out))
        return out

    return mended


def _ufunc(parser: ProgramVisitor, _: Any, name: str, args: Any, kwargs: Any) -> Operand | None:
    count = getattr(np, name).nin
    out = args[count] if len(args) == count + 1 else kwargs.get("out")
    if "dtype" in kwargs or len(args) > count + 1:
        return None
    operands = [ops.plain(parser, each) for each in args[:count]]
    if out is not None:
        out = ops.plain(parser, out)
        operands = [parser.apart_from(out, each) for each in operands]
        args[:count] = operands
    result = arithmetic.ufunc(parser, name, operands)
    if result is None and out is not None and _overflows_first(parser, operands, out):
        node, state = ast.Pass(lineno=parser.function.line, col_offset=0), ops.new_state(parser)
        result = ops.plain(
            parser, _DACE_UFUNC(parser, node, parser.sdfg, state, name, operands, {})
        )
    if result is not None and out is not None and "where" in kwargs:
        chosen = [kwargs["where"], result, out]
        result = ops.elementwise(parser, "{1} if {0} else {2}", chosen, ops.dtype_of(parser, out))
    return _with_out(lambda _: result)(parser, out=out)


def _overflows_first(parser: ProgramVisitor, operands: list[Operand], out: Operand) -> bool:
    """NumPy computes in the type of small integers, however wide the `out` is."""
    dtype = np.result_type(*(ops.sample(parser, each) for each in operands))
    return dtype.kind in "iub" and dtype.itemsize < 4 and dtype != ops.dtype_of(parser, out)


def _outer(parser: ProgramVisitor, _: Any, name: str, args: Any, kwargs: Any) -> Operand | None:
    if name not in ("minimum", "maximum") or kwargs:
        return None
    a, b = (ops.plain(parser, each) for each in args)
    column = _reshape(parser, a, [*ops.shape(parser, a), *[1] * len(ops.shape(parser, b))])
    return arithmetic.extreme(parser, name[:3], column, b)


def _ufunc_reduce(parser: ProgramVisitor, _: Any, name: str, args: Any, kwargs: Any) -> Operand:
    if "where" in kwargs:
        raise parser.refusal("DaCe ignores the where= of a reduction. Use np.where on its input")
    a, own = ops.plain(parser, args[0]), _REDUCING_UFUNCS.get(name)
    options = {"axis": args[1] if len(args) > 1 else 0} | kwargs
    if own is None:
        return None
    if "dtype" not in kwargs and reductions.is_right_in_dace(parser, own, a, options["axis"]):
        return None
    return _with_out(_named(reductions.reduction, own))(parser, a, **options)


def _accumulate(parser: ProgramVisitor, _: Any, name: str, args: Any, kwargs: Any) -> Operand:
    if name not in _REDUCING_UFUNCS or not kwargs.keys() <= {"axis"}:
        return None
    axis = args[1] if len(args) > 1 else kwargs.get("axis", 0)
    return reductions.running(parser, _REDUCING_UFUNCS[name], ops.plain(parser, args[0]), axis)


_SHARED: dict[str, Mend] = {
    "argmin": _named(reductions.position, "min"),
    "argmax": _named(reductions.position, "max"),
    "cumsum": _named(reductions.running, "sum"),
    "cumprod": _named(reductions.running, "prod"),
    "round": arithmetic.rounded,
    "copy": _copy,
    "reshape": _reshape,
}
_METHODS: dict[str, Mend] = {
    **_SHARED,
    **{name: _named(_method, name) for name in reductions.NAMES},
    "flatten": _flatten,
    "clip": lambda parser, a, min=None, max=None: (
        arithmetic.clip(parser, a, min, max) or ops.dace_call(parser, "numpy.clip", a, min, max)
    ),
}
_UFUNC_METHODS: dict[str, Mend] = {
    "ufunc": _ufunc,
    "reduce": _ufunc_reduce,
    "accumulate": _accumulate,
    "outer": _outer,
}
_FUNCTIONS: dict[str, Mend] = {
    **{f"numpy.{name}": mend for name, mend in _SHARED.items()},
    **{f"numpy.{name}": _named(_reduction, name) for name in reductions.NAMES},
    **{f"numpy.a{name}": _named(_reduction, name) for name in ("min", "max")},
    **{name: _named(arithmetic.builtin_extreme, name) for name in ("min", "max")},
    **{
        f"math.{name}": _named(arithmetic.math_function, name)
        for name in ("exp", "sin", "cos", "sqrt", "log", "log10")
    },
    **{f"numpy.{n}": _named(_join, n) for n in ("concatenate", "stack", "hstack", "vstack")},
    **{f"numpy.{name}": _named(_of_copy, name) for name in ("flip", "rot90")},
    "numpy.around": arithmetic.rounded,
    "numpy.array": _array,
    "numpy.clip": _with_out(arithmetic.clip),
    "numpy.dot": _dot,
    "numpy.where": arithmetic.where,
    **dict.fromkeys(("int", "numpy.int64"), arithmetic.widened),
    "abs": arithmetic.builtin_abs,
    "round": arithmetic.builtin_round,
    "sum": _builtin_sum,
    "PyMod": lambda parser, a, b: arithmetic.operation(parser, "Mod", [a, b]),
}


def _next_state(parser: ProgramVisitor, state: Any) -> Any:
    """DaCe's translation comes after what a mend has added."""
    return state if parser.last_block is state else ops.new_state(parser)


@contextlib.contextmanager
def translations(parser_class: type) -> Iterator[None]:
    """Put ours in front of DaCe's, for parsers of this class."""

    def in_front(mend: Mend, original: Any) -> Callable[..., Any]:
        def translate(parser: Any, sdfg: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
            result = mend(parser, *args, **kwargs) if isinstance(parser, parser_class) else None
            if result is not None:
                return result
            if original is None:
                raise NotImplementedError("DaCe has no translation of this call")
            return original(parser, sdfg, _next_state(parser, state), *args, **kwargs)

        return translate

    def ufunc(mend: Mend, original: Any, parser: Any, node: Any, sdfg: Any, *call: Any) -> Any:
        result = mend(parser, *call) if isinstance(parser, parser_class) else None
        if result is not None:
            return result
        return original(parser, node, sdfg, _next_state(parser, call[0]), *call[1:])

    functions, methods = Replacements._rep, Replacements._method_rep
    ufuncs = Replacements._ufunc_rep
    with mock.patch.multiple(
        Replacements,
        _rep=functions | {n: in_front(mend, functions.get(n)) for n, mend in _FUNCTIONS.items()},
        _method_rep=methods
        | {
            (kind, name): in_front(mend, methods.get((kind, name)))
            for kind in ("Array", "View", "Scalar")
            for name, mend in _METHODS.items()
        },
        _ufunc_rep=ufuncs
        | {
            name: functools.partial(ufunc, mend, ufuncs[name])
            for name, mend in _UFUNC_METHODS.items()
        },
    ):
        yield
