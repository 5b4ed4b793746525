"""NumPy's ufuncs and `where`, with the types and the edge cases of NumPy 2."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tuner.frontends import writes
from tuner.frontends.library import in_caller, integers
from tuner.frontends.library.operands import (
    Constant,
    broadcast,
    common_type,
    converted,
    into,
    sample,
    spread,
    tensor,
)
from tuner.frontends.trace import current, type_name
from tuner.frontends.values import TRANSLATIONS, Refusal, Tensor, translates
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Cast, Expr

#: A longer formula is stored.
_MOST_OPERATIONS = 150
_FLIPS = "fmod({0}, {1}) != 0 and (fmod({0}, {1}) < 0) != ({1} < 0)"
_COMPARISONS = dict(
    zip(
        (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
        ex.COMPARISONS,
        strict=True,
    )
)
_ON_COMPLEX = "sqrt exp log log10 sin cos tan sinh cosh tanh"
_ON_REAL = "exp2 expm1 log2 log1p cbrt floor ceil trunc rint fabs"
_IDENTITY = "{0}"
#: For each function, its formula by the kinds of numbers that NumPy computes it in.
_FORMULAS: dict[Any, dict[str, str]] = {
    np.add: {"b": ex.OR, "iufc": ex.ADD},
    np.subtract: {"iufc": ex.SUBTRACT},
    np.multiply: {"b": ex.AND, "iufc": ex.MULTIPLY},
    np.divide: {"fc": ex.DIVIDE},
    # The quotient of floats is exact, so that 1.0 // 0.1 is 9.
    np.floor_divide: {
        "u": f"(0 if {{1}} == 0 else {ex.FLOOR_DIVIDE})",
        "i": f"(0 if {{1}} == 0 else -{{0}} if {{1}} == -1 else {ex.FLOOR_DIVIDE})",
        "f": "({0} / {1} if {1} == 0 else "
        f"rint(({{0}} - fmod({{0}}, {{1}})) / {{1}}) - (1 if {_FLIPS} else 0))",
    },
    np.remainder: {
        "u": "(0 if {1} == 0 else py_mod({0}, {1}))",
        "i": "(0 if {1} == 0 or {1} == -1 else py_mod({0}, {1}))",
        "f": f"(fmod({{0}}, {{1}}) + {{1}} if {_FLIPS} else fmod({{0}}, {{1}}))",
    },
    np.fmod: {"f": "fmod({0}, {1})"},
    np.power: {"iu": "({0} ** dace.uint64({1} if {1} > 0 else 0))", "fc": "({0} ** {1})"},
    np.float_power: {"fc": "({0} ** {1})"},
    np.square: {"iufc": "({0} * {0})"},
    np.reciprocal: {"f": "(1 / {0})"},
    np.negative: {"iufc": ex.NEGATE},
    np.positive: {"iufc": _IDENTITY},
    np.absolute: {"bu": _IDENTITY, "ifc": "abs({0})"},
    np.sign: {"iuf": "(1 if {0} > 0 else -1 if {0} < 0 else {0})"},
    np.conjugate: {"biuf": _IDENTITY, "c": "conj({0})"},
    # DaCe's `min` and `max` keep a NaN only in the second place.
    np.minimum: {"b": ex.AND, "iu": ex.MIN, "f": "({0} if {0} != {0} else min({0}, {1}))"},
    np.maximum: {"b": ex.OR, "iu": ex.MAX, "f": "({0} if {0} != {0} else max({0}, {1}))"},
    np.fmin: {"b": ex.AND, "iu": ex.MIN, "f": "({0} if {1} != {1} else min({0}, {1}))"},
    np.fmax: {"b": ex.OR, "iu": ex.MAX, "f": "({0} if {1} != {1} else max({0}, {1}))"},
    np.bitwise_and: {"b": ex.AND, "iu": "({0} & {1})"},
    np.bitwise_or: {"b": ex.OR, "iu": "({0} | {1})"},
    np.bitwise_xor: {"b": ex.UNEQUAL, "iu": "({0} ^ {1})"},
    np.invert: {"b": ex.NOT, "iu": "(~{0})"},
    np.left_shift: {"iu": "({0} << {1} if dace.uint64({1}) < BITS else 0)"},
    np.right_shift: {"iu": "({0} >> {1} if dace.uint64({1}) < BITS else -1 if {0} < 0 else 0)"},
    np.logical_and: {"b": ex.AND},
    np.logical_or: {"b": ex.OR},
    np.logical_xor: {"b": ex.UNEQUAL},
    np.logical_not: {"b": ex.NOT},
    np.isnan: {"biu": "False", "fc": "({0} != {0})"},
    np.isinf: {"biu": "False", "f": "(fabs({0}) == inf)"},
    np.isfinite: {"biu": "True", "f": "(fabs({0}) < inf)"},
    np.arctan2: {"f": "atan2({0}, {1})"},
    np.hypot: {"f": "hypot({0}, {1})"},
    np.copysign: {"f": "copysign({0}, {1})"},
    np.heaviside: {"f": "(1 if {0} > 0 else 0 if {0} < 0 else {1} if {0} == 0 else {0})"},
    np.logaddexp: {
        "f": f"({{0}} + {math.log(2)} if {{0}} == {{1}} else "
        "max({0}, {1}) + log1p(exp(-fabs({0} - {1}))))"
    },
    **{f: {"f": f"({{0}} * {math.pi / 180})"} for f in (np.deg2rad, np.radians)},
    **{f: {"f": f"({{0}} * {180 / math.pi})"} for f in (np.rad2deg, np.degrees)},
    **{getattr(np, name): {"fc": f"{name}({{0}})"} for name in _ON_COMPLEX.split()},
    **{getattr(np, n): {"f": f"{n}({{0}})", "biu": _IDENTITY} for n in _ON_REAL.split()},
    **{
        getattr(np, f"arc{name}"): {"f": f"a{name}({{0}})"}
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    **{
        function: {"biufc" if sign in (ex.EQUAL, ex.UNEQUAL) else "biuf": sign}
        for function, sign in _COMPARISONS.items()
    },
}
_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)
#: On the negative real axis, the sign of the zero imaginary part decides their result.
_WITH_CUT = ("sqrt({0})", "log({0})", "log10({0})", "({0} ** {1})")
#: Where the second operand is a positive constant below the width of the type.
_WITHOUT_TEST = {
    np.floor_divide: ex.FLOOR_DIVIDE,
    np.remainder: ex.MODULO,
    np.left_shift: "({0} << {1})",
    np.right_shift: "({0} >> {1})",
}
#: C++ computes these in the type of their operands, if that is no smaller than an `int`.
_KEEP_TYPE = (ex.ADD, ex.SUBTRACT, ex.MULTIPLY, ex.DIVIDE, ex.NEGATE, ex.MIN, ex.MAX, "abs({0})")
OPERATORS: dict[Callable[..., Any], Any] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.abs: np.absolute,
    operator.invert: np.invert,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
}


def elementwise(
    element: Callable[..., Expr], operands: Sequence[Any], types: Sequence[str]
) -> Tensor:
    """`element` gets those of the operands, after broadcasting and conversion to their types."""
    values, trace = [tensor(each) for each in operands], current.get()
    sizes = broadcast(each.sizes for each in values)
    values = [spread(each, sizes) for each in values]
    result = trace.lazy(sizes, element(*map(converted, values, types)))
    is_due = trace.is_eager and result.dtype.kind in "fc"
    is_due |= result.element.operations > _MOST_OPERATIONS
    return writes.set_aside(result) if is_due else result


def applied(template: str, dtype: str, *operands: Expr) -> Expr:
    """A formula whose value has that type in C++ too."""
    if template == _IDENTITY:
        return operands[0]
    is_wide = dtypes.promoted(dtype) == dtype == operands[0].dtype
    is_test = dtype == "bool" and template in (*ex.COMPARISONS, ex.AND, ex.OR, ex.NOT)
    if is_test or (is_wide and template in _KEEP_TYPE):
        return Apply(template, operands, dtype)
    return Cast(Apply(template, operands, None), dtype)


def _types(function: Any, values: Sequence[Tensor], dtype: Any) -> list[str]:
    """Those that NumPy converts the operands to, and that of the result."""
    if function in _LOGICAL:
        return ["bool"] * (len(values) + 1)
    if function in _COMPARISONS and all(each.dtype.kind in "iu" for each in values):
        types = {each.type for each in values if not isinstance(each, Constant)}
        if types == {"uint64"} and all(getattr(each, "value", 0) >= 0 for each in values):
            return ["uint64", "uint64", "bool"]
        if "uint64" in types:
            raise Refusal("a uint64 is compared with a signed number. Convert one of them")
        if any(each.is_weak for each in values):
            return ["int64", "int64", "bool"]
    given = [type(sample(v)) if v.is_weak and v.type != "bool" else v.dtype for v in values]
    if all(each.is_weak for each in values):
        given = [each.dtype for each in values]
    wanted = {"signature": (*[None] * len(values), np.dtype(dtype))} if dtype is not None else {}
    return [type_name(each) for each in function.resolve_dtypes((*given, None), **wanted)]


def _template(function: Any, values: list[Tensor], dtype: str) -> str:
    """It may put the operands in another order."""
    kind, last = np.dtype(dtype).kind, getattr(values[-1], "value", None)
    if function is np.power and last is not None and not isinstance(last, complex):
        if kind in "iu" and last < 0:
            raise ValueError("integers to negative integer powers are not allowed")
        if (last == int(last) and 0 < abs(last) <= 32) if math.isfinite(last) else False:
            return "({0} * {0})" if last == 2 else f"({{0}} ** {int(last)})"
        if last == 0.5:
            return "sqrt({0})"
    if function in _WITHOUT_TEST and kind in "iu" and last is not None and last > 0:
        is_shift = function in (np.left_shift, np.right_shift)
        if not is_shift or last < 8 * np.dtype(dtype).itemsize:
            return _WITHOUT_TEST[function]
    known = [getattr(each, "value", None) for each in values]
    if function in (np.minimum, np.maximum) and kind == "f":
        sign = "min" if function is np.minimum else "max"
        for one, other in ((0, 1), (1, 0)):
            if known[one] is not None and known[one] == known[one]:
                return f"{sign}({{{one}}}, {{{other}}})"
    for kinds, template in _FORMULAS[function].items():
        if kind in kinds:
            return template.replace("BITS", str(8 * np.dtype(dtype).itemsize))
    raise Refusal(f"np.{function.__name__} is not compiled for numbers of the type {dtype}")


def ufunc(function: Any, *given: Any, out: Any = None, where: Any = True, dtype: Any = None) -> Any:
    values = [tensor(each) for each in given[: function.nin]]
    out = given[function.nin :] or out
    *types, result_type = _types(function, values, dtype)
    constants = [each for each in values if isinstance(each, Constant)]
    if out is None and len(constants) == len(values):
        with np.errstate(all="ignore"):
            return function(*(each.value for each in constants), dtype=dtype)
    result = integers.operation(function, values) if set(types) == {"int64"} else None
    if result is None:
        template = _template(function, values, types[0])
        current.get().has_branch_cuts |= types[0] in dtypes.COMPLEX and template in _WITH_CUT
        if (
            function is np.power
            and np.dtype(result_type).kind == "i"
            and not all(v.is_weak for v in values)
        ):
            integers.check_natural(values[1], "an integer has a negative power")
        for each, wanted in zip(values, types, strict=True):
            integers.check_range(each, wanted)
        result = elementwise(functools.partial(applied, template, result_type), values, types)
    if dtype is None and function not in OPERATORS.values():
        gaps = ", ".join(f"{{{n}}}" for n in range(len(values)))
        in_caller.noted(result, f"np.{function.__name__}({gaps})", values)
    if where is not True and out is None:
        raise Refusal("`where=` without `out=` leaves elements undefined. Use np.where")
    return into(out, result, where)


@translates(np.where)
def choose(condition: Any, *values: Any) -> Any:
    if not values:
        return TRANSLATIONS[np.nonzero](condition)
    then, otherwise = map(tensor, values)
    dtype = common_type(then, otherwise)
    return elementwise(ex.select, [condition, then, otherwise], ["bool", dtype, dtype])


TRANSLATIONS.update({function: functools.partial(ufunc, function) for function in _FORMULAS})
for _key in ("conj", "conjugate"):
    TRANSLATIONS[_key] = TRANSLATIONS[np.conjugate]
