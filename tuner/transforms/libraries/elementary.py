"""Cheaper forms of elementary functions."""

import functools
from dataclasses import replace

from tuner.analysis.polyhedra import Question
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Cast, Expr, Index, Literal
from tuner.ir.paths import rewrite_blocks
from tuner.ir.tree import Block, Program, Scope

_FUNCTIONS = {
    "({0})": "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh erf erfc sqrt cbrt",
    "({0}, {1})": "atan2 hypot pow",
}
_IN_SINGLE_PRECISION = {
    f"{prefix}{name}{operands}": f"::{name}f{operands}"
    for operands, names in _FUNCTIONS.items()
    for name in names.split()
    for prefix in ("", "dace::math::")
}
#: By the exponent, twice that.
_HALVES = {str(halves / 2): halves for halves in (-5, -3, 3, 5)}
_SMALL = 32


def cheapen(program: Program) -> Program:
    """These changes may move the last digit of a result, and keep infinities and NaN.

    A function of a float32 that is at once stored as one is computed in single precision, where
    DaCe computes it as a double. The magnitude of a complex number is a root of squares, which are
    scaled to stay in range. A power such as `x ** 1.5` is made of a square root, and `2 ** x` is an
    exponential. A remainder of floats is found by a division, where that is exact. A power whose
    exponent is a small counter, as in a polynomial, is a product of squares.
    """

    def within(block: Block, scope: Scope) -> Block:
        cheaper = functools.partial(_cheaper, scope=scope)
        return replace(block, statements=tuple(s.with_expressions(cheaper) for s in block))

    return rewrite_blocks(program, within, inner_first=True)


def _cheaper(value: Expr, scope: Scope) -> Expr:
    value = value.with_changed_operands(lambda each: _cheaper(each, scope))
    match value:
        case Cast(Apply(operation, arguments), "float32") if operation in _IN_SINGLE_PRECISION:
            if all(each.dtype == "float32" for each in arguments):
                return Apply(_IN_SINGLE_PRECISION[operation], arguments, "float32")
        case Apply(ex.POWER, (base, exponent), str(dtype)) if dtype in dtypes.FLOATS:
            # `exp10` would not be exact at whole exponents.
            if exponent.dtype in dtypes.FLOATS and _spelt(base) in ("2", "2.0"):
                power = "::exp2f({0})" if dtype == "float32" else "::exp2({0})"
                return Apply(power, (ex.cast(exponent, dtype),), dtype)
            if halves := _HALVES.get(_spelt(exponent)):
                power = f"tuner_runtime::half_power<{halves}>({{0}})"
                return Apply(power, (ex.cast(base, dtype),), dtype)
            if count := _small_counter(exponent, scope):
                power = "tuner_runtime::small_power({0}, {1})"
                return Apply(power, (ex.cast(base, dtype), count), dtype)
        case Apply("fmod({0}, {1})", arguments, "float64"):
            return Apply("tuner_runtime::rest_of({0}, {1})", arguments, "float64")
        case Apply("abs({0})", (z,), str(part)) if z.dtype in dtypes.COMPLEX:
            parts = ex.complex_parts(z)
            return ex.cast(Apply("tuner_runtime::magnitude({0}, {1})", parts, "float64"), part)
    return value


def _small_counter(exponent: Expr, scope: Scope) -> Index | None:
    """The exponent as a whole number, if the loops around keep it in the range of `small_power`."""
    while isinstance(exponent, Cast) and exponent.dtype in dtypes.FLOATS:
        exponent = exponent.value
    if exponent.dtype not in dtypes.SIGNED or exponent.arrays or not exponent.variables:
        return None
    question, count = Question(scope, frozenset()), ex.as_index(exponent)
    is_small = question.implies([], [], f"0 <= {question.affine(count, {})} < {_SMALL}")
    return count if is_small else None


def _spelt(constant: Expr) -> str:
    """Empty unless it is a number, in any type of floats."""
    match constant:
        case Cast(inner, "float32" | "float64"):
            return _spelt(inner)
        case Apply(ex.NEGATE, (inner,)):
            return f"-{_spelt(inner)}"
    return constant.text.strip("()f") if isinstance(constant, Literal) else ""
