"""The Python and SymPy expressions of an SDFG as values of the tree, with the meaning that DaCe's
generated C++ gives them."""

import ast
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import dace
import numpy as np
import sympy
from dace import symbolic
from dace.codegen import cppunparse
from dace.frontend.python import astutils

from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Literal, as_index

#: Gives the value of a name, or of one of its elements.
Lookup = Callable[[str, Sequence[Index] | None], Expr]

_REAL = (
    "sqrt cbrt pow ipow exp exp2 expm1 log log2 log10 log1p erf erfc tgamma lgamma fma fabs fmin "
    "fmax sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh hypot reciprocal"
)
_OTHERS = (
    "abs Abs min max Min Max sign sgn copysign floor ceil ceiling round rint trunc fmod Mod py_mod "
    "py_floor int_floor int_ceil heaviside PyMod CMod sign_numpy_2 nextafter ldexp np_float_pow "
    "deg2rad rad2deg conj real imag gcd lcm IfExpr bool_ int float double complex float16 "
    "py_divmod np_modf np_frexp range"
)
_REAL_FUNCTIONS = _REAL.split()
_TESTS = ("isnan", "isinf", "isfinite", "signbit", "Eq", "Ne", "Lt", "Le", "Gt", "Ge", "And", "Or")
#: A Python tasklet can call any C function by name, `rand` for one, so purity needs a list.
PURE_FUNCTIONS = frozenset(
    [*_REAL_FUNCTIONS, *(f"{name}f" for name in _REAL_FUNCTIONS), *_OTHERS.split(), *_TESTS]
).union(dtypes.ALL)
#: These give their results through their arguments, or are part of a loop.
_NOT_VALUES = {"py_divmod", "np_modf", "np_frexp", "range"}
_MODULES = ("dace", "math")


def value_of(node: ast.AST, lookup: Lookup) -> Expr:
    def inner(*operands: ast.AST) -> list[Expr]:
        return [value_of(operand, lookup) for operand in operands]

    match node:
        case ast.Expr(value):
            return value_of(value, lookup)
        case ast.Constant(bool() | int() | float() | complex() as value):
            return literal(value)
        case ast.Name(name):
            return lookup(name, None)
        case ast.Subscript(ast.Name(name), ast.Tuple(parts)):
            return lookup(name, [as_index(part) for part in inner(*parts)])
        case ast.Subscript(ast.Name(name), part):
            return lookup(name, [as_index(value_of(part, lookup))])
        case ast.Attribute(ast.Name("math"), "pi"):
            return Literal(_template("math.pi"), None)
        case ast.IfExp(condition, then, otherwise):
            values = inner(condition, then, otherwise)
            return Apply(ex.SELECT, tuple(values), _common(values[1:]))
        case ast.BoolOp(operator, parts):
            sign = ex.AND if isinstance(operator, ast.And) else ex.OR
            return functools.reduce(functools.partial(ex.predicate, sign), inner(*parts))
        case ast.Compare(left, [operator], [right]):
            gaps = ast.Compare(_gap(0), [operator], [_gap(1)])
            return ex.predicate(_template(ast.unparse(gaps)), *inner(left, right))
        case ast.UnaryOp(ast.Not(), operand):
            return ex.predicate(ex.NOT, *inner(operand))
        case ast.UnaryOp(operator, operand):
            spelt = _template(ast.unparse(ast.UnaryOp(operator, _gap(0))))
            return ex.arithmetic(spelt, *inner(operand))
        case ast.BinOp(left, ast.Pow(), right):
            return _power(value_of(left, lookup), value_of(right, lookup), right)
        case ast.BinOp(left, operator, right):
            values = inner(left, right)
            spelt = _template(ast.unparse(ast.BinOp(_gap(0), operator, _gap(1))))
            is_shift = isinstance(operator, ast.LShift | ast.RShift)
            dtype = dtypes.promoted(*(value.dtype for value in values[: 2 - is_shift]))
            is_usual = spelt.startswith("(") or {v.dtype for v in values} <= {"int32", "int64"}
            return Apply(spelt, tuple(values), dtype if is_usual else _alike(values))
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name(), name) as called, arguments, []):
            if name in PURE_FUNCTIONS - _NOT_VALUES and ast.unparse(called).split(".")[0] in (
                name,
                *_MODULES,
            ):
                return _call(ast.unparse(called), name, inner(*arguments))
    raise Illegal(f"`{ast.unparse(node)}` is not arithmetic that the loop tree knows")


def index_of(value: Any, lookup: Lookup) -> Index:
    """A size or a subscript."""
    value = value.expr if isinstance(value, symbolic.SymExpr) else value
    if isinstance(value, int | sympy.Integer):
        return ex.index(int(value))
    if isinstance(value, sympy.Symbol):
        return as_index(lookup(value.name, None))
    combine = _ON_SYMPY.get(type(value).__name__)
    if combine and not any(_is_fraction(part) for part in sympy.preorder_traversal(value)):
        return functools.reduce(combine, (index_of(part, lookup) for part in value.args))
    return as_index(value_of(ast.parse(symbolic.symstr(value)).body[0], lookup))


_ON_SYMPY: dict[str, Callable[[Index, Index], Index]] = {
    "Add": Index.__add__,
    "Mul": Index.__mul__,
    "Min": ex.least,
    "Max": ex.greatest,
    "int_floor": ex.quotient,
}


def _is_fraction(part: sympy.Basic) -> bool:
    return bool((part.is_Number and not part.is_Integer) or (part.is_Pow and part.exp.is_negative))


def literal(value: complex) -> Expr:
    if isinstance(value, bool):
        return Literal(str(value).lower(), "bool")
    if isinstance(value, int):
        if value >= 2**63:
            return Literal(f"{value}ULL", "uint64")
        return Literal(str(value), "int32" if abs(value) < 2**31 else "int64")
    if isinstance(value, float):
        spelt = repr(value) if math.isfinite(value) else f"double({repr(value).upper()})"
        return Literal(spelt.replace("INF", "INFINITY"), "float64")
    parts = (literal(value.real), literal(value.imag))
    return Apply("dace::complex128({0}, {1})", parts, "complex128")


def _gap(number: int) -> ast.Name:
    return ast.Name(f"gap{number}_")


@functools.cache
def _template(source: str) -> str:
    """What DaCe makes of Python code in a tasklet, where `gap0_` stands for the first operand."""
    spelt = cppunparse.py2cpp(source, expr_semicolon=False).strip()
    spelt = re.sub(r"\bmath\.", "dace::math::", spelt)
    return re.sub(r"gap(\d+)_", r"{\1}", spelt.replace("{", "{{").replace("}", "}}"))


def _alike(values: Sequence[Expr]) -> str | None:
    types = {value.dtype for value in values}
    return types.pop() if len(types) == 1 else None


def _common(values: Sequence[Expr]) -> str | None:
    return _alike(values) or dtypes.promoted(*(value.dtype for value in values))


def _power(base: Expr, exponent: Expr, written: ast.expr) -> Expr:
    """DaCe has cheaper forms for some constant exponents."""
    dtype = "float64" if base.dtype == "float64" and exponent.dtype not in dtypes.COMPLEX else None
    if any(isinstance(part, ast.Name) and part.id != "dace" for part in ast.walk(written)):
        return Apply(_template("gap0_ ** gap1_"), (base, exponent), dtype)
    constant = np.asarray(astutils.evalnode(written, {"dace": dace})).item()
    constant = constant.real if constant.imag == 0 else constant
    return Apply(_template(f"gap0_ ** {constant!r}"), (base,), dtype)


def _call(called: str, name: str, arguments: list[Expr]) -> Expr:
    if called == f"dace.{name}" and name in dtypes.ALL and len(arguments) == 1:
        return ex.cast(arguments[0], name)
    spelt = _template(f"{called}({', '.join(_gap(n).id for n in range(len(arguments)))})")
    dtype = None
    if name in _TESTS:
        dtype = "bool"
    elif called in ("min", "max"):
        dtype = _common(arguments)
    elif called in ("Min", "Max") and arguments:
        dtype = arguments[0].dtype
        if dtype in dtypes.SIGNED and dtype == _common(arguments):
            spelt = spelt.lower()
    elif called == "int_floor" and _common(arguments) == arguments[0].dtype in dtypes.SIGNED[2:]:
        spelt, dtype = ex.DIVIDE, arguments[0].dtype
    elif name in (*_REAL_FUNCTIONS, "abs", "Abs") and _alike(arguments) == "float64":
        dtype = "float64"
    return Apply(spelt, tuple(arguments), dtype)
