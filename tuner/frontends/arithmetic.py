"""Operators and elementwise functions, where DaCe's differ from NumPy's.

Each function gives None if DaCe's own translation is right.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy
from dace.frontend.python.newast import ProgramVisitor
from dace.frontend.python.replacements.operators import result_type
from dace.frontend.python.replacements.ufunc import ufuncs
from dace.symbolic import MODULO_FUNCTIONS, int_floor

from tuner.frontends import operands as ops
from tuner.frontends.operands import Operand

#: By the name of the syntax node: the operator, its ufunc, and its formula.
OPERATORS: dict[str, tuple[Callable[..., Any], str, str]] = {
    "Add": (operator.add, "add", "{0} + {1}"),
    "Sub": (operator.sub, "subtract", "{0} - {1}"),
    "Mult": (operator.mul, "multiply", "{0} * {1}"),
    "Div": (operator.truediv, "divide", "{0} / {1}"),
    "FloorDiv": (operator.floordiv, "floor_divide", "py_floor({0}, {1})"),
    "Mod": (operator.mod, "remainder", "PyMod({0}, {1})"),
    "Pow": (operator.pow, "power", "{0} ** {1}"),
    "LShift": (operator.lshift, "left_shift", "{0} << {1}"),
    "RShift": (operator.rshift, "right_shift", "{0} >> {1}"),
    "BitAnd": (operator.and_, "bitwise_and", "{0} & {1}"),
    "BitOr": (operator.or_, "bitwise_or", "{0} | {1}"),
    "BitXor": (operator.xor, "bitwise_xor", "{0} ^ {1}"),
    "USub": (operator.neg, "negative", "-{0}"),
    "Invert": (operator.invert, "invert", "~{0}"),
    "Eq": (operator.eq, "equal", "{0} == {1}"),
    "NotEq": (operator.ne, "not_equal", "{0} != {1}"),
    "Lt": (operator.lt, "less", "{0} < {1}"),
    "LtE": (operator.le, "less_equal", "{0} <= {1}"),
    "Gt": (operator.gt, "greater", "{0} > {1}"),
    "GtE": (operator.ge, "greater_equal", "{0} >= {1}"),
}
COMPARISONS = ("Eq", "NotEq", "Lt", "LtE", "Gt", "GtE")
_BY_UFUNC = {ufunc: name for name, (_, ufunc, _) in OPERATORS.items()}

_SIGNS_DIFFER = "fmod({0}, {1}) != 0 and (fmod({0}, {1}) < 0) != ({1} < 0)"
#: Formulas for floating-point operands. The quotient is exact, so that 1.0 // 0.1 is 9.
_FLOATING = {
    "remainder": f"fmod({{0}}, {{1}}) + {{1}} if {_SIGNS_DIFFER} else fmod({{0}}, {{1}})",
    "floor_divide": "{0} / {1} if {1} == 0 else "
    f"rint(({{0}} - fmod({{0}}, {{1}})) / {{1}}) - (1 if {_SIGNS_DIFFER} else 0)",
    "rint": "rint({0})",
    "sign": "{0} if {0} != {0} else sign_numpy_2({0})",
    "heaviside": "{0} if {0} != {0} else heaviside({0}, {1})",
    "logaddexp": "{0} + 0.6931471805599453 if {0} == {1} else "
    "max({0}, {1}) + log1p(exp(-fabs({0} - {1})))",
}


def result_sample(parser: ProgramVisitor, name: str, operands: Sequence[Operand]) -> Any:
    """A value of the type that an operator gives, or None if its operands are no numbers."""
    samples = [ops.sample(parser, each) for each in operands]
    if name not in OPERATORS or any(each is None for each in samples):
        return None
    with np.errstate(all="ignore"):
        return OPERATORS[name][0](*samples)


def operation(parser: ProgramVisitor, name: str, operands: Sequence[Operand]) -> Operand | None:
    operands = [ops.plain(parser, each) for each in operands]
    if name == "MatMult" or (expected := result_sample(parser, name, operands)) is None:
        return None
    if all(map(ops.is_constant, operands)):
        return expected
    dtype, kinds = np.asarray(expected).dtype, _kinds(parser, operands)
    if not any(isinstance(each, str) for each in operands):
        if name in COMPARISONS and any(sympy.sympify(v).has(int_floor) for v in operands):
            return ops.elementwise(parser, OPERATORS[name][2], operands, dtype)
        # SymPy rearranges quotients and roots, and C++ computes its fractions in integers.
        is_quotient = name == "Div" and not ops.is_constant(operands[0])
        is_root = name == "Pow" and (kinds[1] == "f" or str(operands[1]).startswith("-"))
        if is_quotient or is_root:
            dtype = np.promote_types(dtype, np.float64)
            return ops.elementwise(parser, OPERATORS[name][2], operands, dtype, dtype)
        if name in ("LShift", "RShift", "BitAnd", "BitOr", "BitXor") and kinds == "ii":
            return ops.elementwise(parser, OPERATORS[name][2], operands, dtype, dtype)
        if name not in ("FloorDiv", "Mod") or kinds == "ii":
            return None
    if name in COMPARISONS:
        return _comparison(parser, name, operands)
    _, ufunc, formula = OPERATORS[name]
    # DaCe merges the steps of a number's computation, and C++ then does them all in `int`.
    is_narrow = dtype.kind in "iub" and dtype.itemsize < 4 and np.ndim(expected) == 0
    if dtype.kind == "f" and ufunc in _FLOATING:
        formula = _FLOATING[ufunc]
    elif name in ("FloorDiv", "Mod") and dtype.kind in "iu":
        if not ops.is_constant(operands[1]) and not ops.is_python_number(expected):
            formula = f"0 if {{1}} == 0 else {formula}"
        elif (
            name == "Mod"
            and not _has_function(operands)
            and _dace_type(parser, name, operands) == dtype
        ):
            return None
    elif name == "Pow" and dtype.kind in "iu":
        if ops.is_python_number(expected) and not ops.is_constant(operands[1]):
            return None  # A negative exponent gives a fraction, for which DaCe's float has room.
        formula = "{0} ** dace.uint64({1})"
    elif name == "Invert" and dtype.kind == "b":
        formula = "not {0}"
    elif name == "Mult" and dtype.kind == "f" and any(map(is_zero, operands)):
        # GCC's vector code gives 0 for NaN * 0 under DaCe's flags.
        formula = "{1} - {1}" if is_zero(operands[0]) else "{0} - {0}"
    elif name in ("Sub", "Div") and dtype.kind == "f" and _is_one_number(parser, operands):
        formula = ops.converted(formula, dtype)
    elif not (is_narrow or _has_function(operands)) and _dace_type(parser, name, operands) == dtype:
        return None
    formula = ops.converted(formula, dtype) if is_narrow else formula
    return ops.elementwise(parser, formula, operands, dtype, dtype)


def is_zero(operand: Operand) -> bool:
    return ops.is_constant(operand) and bool(operand == 0)


def is_infinite(operand: Operand) -> bool:
    """For SymPy every number is less than infinity."""
    return isinstance(operand, float) and bool(np.isinf(operand))


def in_64_bits(parser: ProgramVisitor, name: str, operands: Sequence[Operand]) -> Operand:
    """The outer conversion keeps DaCe from dropping the inner ones."""
    formula = OPERATORS[name][2].replace("** {1}", "** dace.uint64({1})")
    formula = f"dace.int64({formula.replace('{0}', 'dace.int64({0})')})"
    return ops.elementwise(parser, formula, operands, np.int64, np.int64)


def floor_quotient(numerator: sympy.Expr, denominator: sympy.Expr) -> sympy.Expr:
    """DaCe's `int_floor` rounds towards zero, so it gets a quotient that needs no rounding."""
    return int_floor(numerator - MODULO_FUNCTIONS["PyMod"](numerator, denominator), denominator)


def chosen(parser: ProgramVisitor, name: str, a: Operand, b: Operand) -> Operand | None:
    """`and` and `or` give one of their operands, where DaCe's give a boolean."""
    if set(_kinds(parser, [a, b])) == {"b"}:
        return None
    dtype = np.result_type(ops.dtype_of(parser, a), ops.dtype_of(parser, b))
    formula = "{1} if {0} else {0}" if name == "And" else "{0} if {0} else {1}"
    return ops.elementwise(parser, formula, [a, b], dtype, dtype)


def _comparison(parser: ProgramVisitor, name: str, operands: Sequence[Operand]) -> Operand | None:
    """C++ compares a float32 with a double, and takes a negative number for an unsigned one."""
    dtypes, formula = [ops.dtype_of(parser, each) for each in operands], OPERATORS[name][2]
    is_number = not any(ops.shape(parser, each) for each in operands)
    if (dtypes[0].kind in "fc" and _is_one_number(parser, operands)) or (
        is_number and any(map(is_infinite, operands))
    ):
        return ops.elementwise(parser, ops.converted(formula, np.dtype(bool)), operands, np.bool_)
    if {each.kind for each in dtypes} == {"i", "u"}:
        signed = operands[dtypes[0].kind == "u"]
        if dtypes[dtypes[0].kind != "u"].itemsize < 4 or (ops.is_constant(signed) and signed >= 0):
            return None
        return ops.elementwise(parser, formula, operands, np.bool_, np.int64)
    common = np.result_type(*(ops.sample(parser, each) for each in operands))
    if common == np.float32 and any(
        dtype == np.float64 and not (ops.is_constant(each) and float(np.float32(each)) == each)
        for each, dtype in zip(operands, dtypes, strict=True)
    ):
        return ops.elementwise(parser, formula, operands, np.bool_, common)
    return None


def ufunc(parser: ProgramVisitor, name: str, operands: Sequence[Operand]) -> Operand | None:
    operands = [ops.plain(parser, each) for each in operands]
    samples = [ops.sample(parser, each) for each in operands]
    function = getattr(np, name)
    if any(each is None for each in samples) or function.nout != 1:
        return None
    name = function.__name__
    if name in _BY_UFUNC:
        if not any(isinstance(each, str) for each in operands):
            return None
        return operation(parser, _BY_UFUNC[name], operands)
    with np.errstate(all="ignore"):
        dtype = function(*samples).dtype
    if name in ("minimum", "maximum"):
        return extreme(parser, name[:3], operands[0], operands[1], always=False)
    if dtype.kind == "f" and name in _FLOATING:
        dtype = np.promote_types(dtype, np.float32)
        return ops.elementwise(parser, _FLOATING[name], operands, dtype, dtype)
    if name == "reciprocal" and dtype.kind == "f":
        return ops.elementwise(parser, "1 / {0}", operands, dtype)
    if dtype == np.float32 and _dace_type(parser, ufuncs[name]["operator"], operands) != dtype:
        formula = ufuncs[name]["code"].removeprefix("__out = ")
        formula = formula.replace("__in1", "{0}").replace("__in2", "{1}")
        return ops.elementwise(parser, formula, operands, dtype, dtype)
    return None


def extreme(
    parser: ProgramVisitor, which: str, a: Operand, b: Operand, always: bool = True
) -> Operand | None:
    """`np.minimum` or `np.maximum`. DaCe's `min` and `max` keep a NaN only in the second place."""
    dtype = np.result_type(ops.sample(parser, a), ops.sample(parser, b))
    formula = f"{which}({{0}}, {{1}})"
    if _may_be_nan(parser, a):
        swapped = f"{which}({{1}}, {{0}})"
        formula = f"{{1}} if {{1}} != {{1}} else {swapped}" if _may_be_nan(parser, b) else swapped
    elif not always and _dace_type(parser, None, [a, b]) == dtype:
        return None
    return ops.elementwise(parser, formula, [a, b], dtype, dtype)


def clip(
    parser: ProgramVisitor, a: Operand, a_min: Operand = None, a_max: Operand = None
) -> Operand | None:
    limits = [each for each in (a_min, a_max) if each is not None]
    if not limits:
        return None
    dtype = np.result_type(*(ops.sample(parser, each) for each in (a, *limits)))
    if len(limits) == 2 and dtype.kind != "f" and dtype == ops.dtype_of(parser, a):
        return None
    if len(limits) == 2 and not any(_may_be_nan(parser, each) for each in limits):
        return ops.elementwise(parser, "min({2}, max({1}, {0}))", [a, *limits], dtype, dtype)
    if a_min is not None:
        a = extreme(parser, "max", a, a_min)
    return a if a_max is None else extreme(parser, "min", a, a_max)


def builtin_extreme(parser: ProgramVisitor, which: str, *values: Operand) -> Operand | None:
    """Python's `min` and `max` keep the earlier value unless a later one beats it."""
    if len(values) == 1 and ops.shape(parser, values[0]):
        raise parser.refusal(f"{which}() of an array treats NaN by its place. Use np.{which}")
    if len(values) < 2:
        return None
    samples = [ops.sample(parser, each) for each in values]
    result = None
    if any(_may_be_nan(parser, each) for each in values):
        dtype = np.result_type(*(np.asarray(each).dtype for each in samples))
        if all(ops.is_constant(v) or ops.dtype_of(parser, v) == np.float32 for v in values):
            dtype = np.result_type(*samples)
        formula = "{0}"
        for position in range(1, len(values)):
            formula = f"{which}({{{position}}}, {formula})"
        # Without the conversion SymPy settles `max(x, 0.0) >= 0`.
        result = ops.elementwise(parser, ops.converted(formula, dtype), values, dtype, dtype)
    return result


def rounded(parser: ProgramVisitor, a: Operand, decimals: int = 0) -> Operand:
    """`np.round`, which takes a half to the even neighbour."""
    dtype = ops.dtype_of(parser, a)
    if dtype.kind in "iub" and decimals >= 0:
        return ops.elementwise(parser, "{0}", [a], dtype)
    within = dtype if dtype.kind == "f" else np.float64
    formula = "rint({0} * {1}) / {1}" if decimals > 0 else "rint({0} / {1}) * {1}"
    operands = [a, 10.0 ** abs(decimals)] if decimals else [a]
    return ops.elementwise(parser, formula if decimals else "rint({0})", operands, dtype, within)


def builtin_round(parser: ProgramVisitor, number: Operand, ndigits: int | None = None) -> Operand:
    if ndigits is not None:
        return rounded(parser, number, ndigits)
    formula = "rint({0})" if ops.dtype_of(parser, number).kind == "f" else "{0}"
    return ops.elementwise(parser, formula, [number], np.int64)


def widened(parser: ProgramVisitor, x: Operand) -> Operand | None:
    """`int(a[i])`. DaCe drops a single conversion, and C++ then computes in 32 bits."""
    dtype = ops.dtype_of(parser, x)
    if not ops.is_number(ops.descriptor(parser, x)) or dtype.kind != "i" or dtype.itemsize == 8:
        return None
    return ops.elementwise(parser, "dace.int64({0})", [x], np.int64, np.int64)


def builtin_abs(parser: ProgramVisitor, x: Operand) -> Operand | None:
    dtype = ops.dtype_of(parser, x)
    if dtype.kind == "i" and dtype.itemsize < 4:
        return ops.elementwise(parser, ops.converted("abs({0})", dtype), [x], dtype)
    if dtype.kind != "c" and x not in parser.views:
        return None
    return ops.elementwise(parser, "abs({0})", [x], np.abs(ops.sample(parser, x)).dtype)


def math_function(parser: ProgramVisitor, name: str, x: Operand) -> Operand | None:
    """Those of `math` compute in double precision, where DaCe keeps the argument's type."""
    if ops.dtype_of(parser, x) == np.float64 and not isinstance(x, sympy.Basic):
        return None
    return ops.elementwise(parser, f"{name}({{0}})", [x], np.float64, np.float64)


def where(parser: ProgramVisitor, condition: Operand, x: Operand, y: Operand) -> Operand | None:
    dtype = np.result_type(ops.sample(parser, x), ops.sample(parser, y))
    daces = np.result_type(ops.dtype_of(parser, x), ops.dtype_of(parser, y))
    if daces == dtype and any(ops.shape(parser, v) for v in (x, y)):
        return None
    x_, y_ = ops.converted("{1}", dtype), ops.converted("{2}", dtype)
    return ops.elementwise(parser, f"{x_} if {{0}} else {y_}", [condition, x, y], dtype)


def _may_be_nan(parser: ProgramVisitor, operand: Operand) -> bool:
    if ops.is_constant(operand):
        return bool(operand != operand)
    return ops.dtype_of(parser, operand).kind == "f"


def _is_one_number(parser: ProgramVisitor, operands: Sequence[Operand]) -> bool:
    """As in `x != x`, which SymPy settles unless a conversion hides it."""
    a, b = operands
    return isinstance(a, str) and a == b and not ops.shape(parser, a)


def _has_function(operands: Sequence[Operand]) -> bool:
    """DaCe cannot print an expression such as `i // 2` as the operand of data."""
    return any(isinstance(v, sympy.Basic) and v.atoms(sympy.Function) for v in operands)


def _kinds(parser: ProgramVisitor, operands: Sequence[Operand]) -> str:
    return "".join(ops.dtype_of(parser, each).kind for each in operands)


def _dace_type(parser: ProgramVisitor, name: str | None, operands: Sequence[Operand]) -> np.dtype:
    described = [ops.descriptor(parser, each) or ops.plain(parser, each) for each in operands]
    return result_type(described, name)[0].as_numpy_dtype()
