"""The functions that code in an SDFG may call, and the types that they have in DaCe's C++."""

from collections.abc import Sequence

from tuner.ir import dtypes

_REAL = (
    "sqrt cbrt pow ipow exp exp2 expm1 log log2 log10 log1p erf erfc tgamma lgamma fma fabs fmin "
    "fmax sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh hypot reciprocal"
)
_OTHERS = (
    "abs Abs min max Min Max sign sgn copysign floor ceil ceiling round rint trunc fmod Mod py_mod "
    "py_floor int_floor int_ceil heaviside PyMod CMod sign_numpy_2 nextafter ldexp np_float_pow "
    "deg2rad rad2deg conj real imag gcd lcm IfExpr bool_ int float double complex float16 "
    "py_divmod np_modf np_frexp range FtnMod FtnModulo"
)
#: One gives its argument back, rounded and hidden from the compiler. The other is a product whose
#: first factor is hidden so. `keep_rounding.py` defines both.
ROUNDED, TIMES = "tuner_rounded", "tuner_times"
_REAL_FUNCTIONS = _REAL.split()
_TESTS = ("isnan", "isinf", "isfinite", "signbit", "Eq", "Ne", "Lt", "Le", "Gt", "Ge", "And", "Or")
#: A Python tasklet can call any C function by name, `rand` for one, so purity needs a list.
PURE_FUNCTIONS = frozenset(
    [*_REAL_FUNCTIONS, *(f"{name}f" for name in _REAL_FUNCTIONS), *_OTHERS.split(), *_TESTS]
).union(dtypes.ALL, [ROUNDED, TIMES])

#: The names of types. Without a module they are those of C++, where `float` has 32 bits.
CASTS = {f"dace.{name}": name for name in dtypes.ALL} | {"dace.bool_": "bool", "bool": "bool"}
CASTS |= {name: name for name in ("int32", "int64", "float32", "float64")}
CASTS |= {"int": "int32", "float": "float32", "double": "float64"}

_OF_C = {*_REAL_FUNCTIONS, "floor", "ceil", "round", "rint", "trunc", "fmod", "copysign"}
_ON_COMPLEX = {"sqrt", "exp", "log", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh", "conj"}
_LIKE_FIRST = {"ipow", "reciprocal", "Min", "Max", "int_floor", "int_ceil", "sign", "sign_numpy_2"}
_LIKE_FIRST |= {"heaviside", "deg2rad", "rad2deg", "gcd", "lcm", ROUNDED}
_LIKE_ALL = {"min", "max", "Mod", "PyMod", "CMod", "FtnMod", "FtnModulo", "py_mod", "py_floor"}
_FIXED = {"sgn": "int32", **dict.fromkeys(_TESTS, "bool")}
_FIXED |= {f"{name}f": "float32" for name in _REAL_FUNCTIONS}


def result_type(called: str, types: Sequence[str | None]) -> str | None:
    """Of a call such as `exp` or `math.exp`. `None` stands for a type that is not known."""
    module, _, name = called.rpartition(".")
    if name in _FIXED or called in CASTS:
        return _FIXED.get(name) or CASTS[called]
    if not types or None in types:
        return None
    first = types[0]
    if called == "math.pow":
        return power_type(first, types[-1])
    if name == TIMES:
        return dtypes.promoted(*types)
    if name in _LIKE_FIRST:
        return first
    if module:
        return dtypes.alike(*types)
    if name in _LIKE_ALL:
        return dtypes.common(*types)
    if name == "IfExpr":
        return dtypes.common(*types[1:])
    if first in dtypes.COMPLEX:
        part = dtypes.part(first)
        return part if name in ("abs", "Abs", "real", "imag") else _if(name in _ON_COMPLEX, first)
    if name in ("abs", "Abs"):
        return first if first in (*dtypes.UNSIGNED, "bool") else dtypes.promoted(first)
    return _if(name in _OF_C and not set(types) & set(dtypes.COMPLEX), "float64")


def power_type(base: str | None, exponent: str | None) -> str | None:
    """Of `dace::math::pow`."""
    if base is None or exponent is None:
        return None
    if exponent in dtypes.INTEGERS:
        return "float64" if base in dtypes.INTEGERS and exponent in dtypes.SIGNED else base
    if base in dtypes.COMPLEX or exponent in dtypes.COMPLEX:
        return dtypes.promoted(base, exponent)
    return base if base == exponent else "float64"


def _if(condition: bool, dtype: str) -> str | None:
    return dtype if condition else None
