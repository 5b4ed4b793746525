"""The Python and SymPy expressions of an SDFG as values of the tree, with the meaning that DaCe's
generated C++ gives them."""

import ast
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from dace import symbolic
from dace.codegen import cppunparse

from tuner.errors import Illegal
from tuner.ir import dtypes, functions
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Literal, as_index

#: Gives the value of a name, or of one of its elements.
Lookup = Callable[[str, Sequence[Index] | None], Expr]

#: Those left out give their results through their arguments, or are part of a loop.
_CALLED = functions.PURE_FUNCTIONS - {"py_divmod", "np_modf", "np_frexp", "range"}
_MODULES = ("dace", "math", "cmath")
_SPECIAL = {"inf": Literal("INFINITY", "float32"), "nan": Literal("NAN", "float32")}
#: It takes the type of the floating-point number that it meets.
_PI = Literal("dace::math::pi", None)
#: Stands for C's `/` in code that may go through SymPy again, which would make a fraction of it.
_C_DIVIDE = "c_divide_"


def parse(code: str) -> list[ast.stmt]:
    try:
        return ast.parse(code.strip()).body
    except SyntaxError:
        raise Illegal(f"`{code.strip()}` is not Python") from None


def expression(code: str) -> ast.expr:
    match parse(code):
        case [ast.Expr(value)]:
            return value
    raise Illegal(f"`{code.strip()}` is not an expression")


def value_of(node: ast.AST, lookup: Lookup) -> Expr:
    def inner(*operands: ast.AST) -> list[Expr]:
        return [value_of(operand, lookup) for operand in operands]

    match node:
        case ast.Constant(bool() | int() | float() | complex() as value):
            return literal(value)
        case ast.Name(name):
            return _SPECIAL.get(name) or lookup(name, None)
        case ast.Subscript(ast.Name(name), within):
            parts = within.elts if isinstance(within, ast.Tuple) else [within]
            return lookup(name, [_subscript(part, lookup) for part in parts])
        case ast.Attribute(ast.Name("math"), "pi"):
            return _PI
        case ast.Attribute(ast.Name("math"), "nan"):
            return _SPECIAL["nan"]  # It cannot become a whole number, and suits any other type.
        case ast.IfExp(condition, then, otherwise):
            return select(*inner(condition, then, otherwise))
        case ast.BoolOp(operator, parts):
            sign = ex.AND if isinstance(operator, ast.And) else ex.OR
            return functools.reduce(functools.partial(ex.predicate, sign), inner(*parts))
        case ast.Compare(left, [operator], [right]) if type(operator) not in (ast.In, ast.NotIn):
            gaps = ast.Compare(_gap(0), [operator], [_gap(1)])
            return ex.predicate(_template(ast.unparse(gaps)), *inner(left, right))
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as size)):
            return literal(-size)
        case ast.UnaryOp(ast.Not(), operand):
            return ex.predicate(ex.NOT, *inner(operand))
        case ast.UnaryOp(operator, operand):
            spelt = _template(ast.unparse(ast.UnaryOp(operator, _gap(0))))
            return ex.arithmetic(spelt, *inner(operand))
        case ast.BinOp(left, ast.Pow(), right):
            return _power(value_of(left, lookup), right, lookup)
        case ast.BinOp(left, operator, right) if not isinstance(operator, ast.MatMult):
            return _binary(operator, *inner(left, right))
        case ast.Call(ast.Name(name), [left, right], []) if name == _C_DIVIDE:
            return _binary(ast.Div(), *inner(left, right))
        case ast.Call(ast.Call(ast.Name("decltype"), [ast.Name(name)], []), [operand], []):
            if dtype := lookup(name, None).dtype:
                return ex.cast(value_of(operand, lookup), dtype)
        case ast.Call(ast.Name(name), arguments, []) if name in _CALLED:
            return _call(name, inner(*arguments))
        case ast.Call(ast.Attribute(ast.Name(module), name), arguments, []):
            if name in _CALLED and module in _MODULES:
                return _call(f"{module}.{name}", inner(*arguments))
    raise Illegal(f"`{ast.unparse(node)}` is not arithmetic that the loop tree knows")


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    dtype = dtypes.common(then.dtype, otherwise.dtype)
    return Apply(ex.SELECT, (condition, then, otherwise), dtype)


def symbolic_value(value: Any, lookup: Lookup) -> Expr:
    """Of a SymPy expression. Unlike in a tasklet, `//` rounds towards zero there."""
    return value_of(_AsPrinted().visit(expression(symbolic.symstr(value))), lookup)


class _AsPrinted(ast.NodeTransformer):
    """What DaCe prints differently when it makes C++ of a SymPy expression."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.FloorDiv):
            return ast.Call(ast.Name(_C_DIVIDE), [node.left, node.right], [])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name):
            node.func.id = {"int_floor": _C_DIVIDE, "ceiling": "ceil"}.get(
                node.func.id, node.func.id
            )
        return self.generic_visit(node)


def _subscript(node: ast.expr, lookup: Lookup) -> Index:
    """DaCe passes a subscript through SymPy, which changes only divisions and powers."""
    if not any(isinstance(n, ast.Div | ast.FloorDiv | ast.Mod | ast.Pow) for n in ast.walk(node)):
        return as_index(value_of(node, lookup))
    try:
        value = symbolic.pystr_to_symbolic(ast.unparse(node))
    except (TypeError, AttributeError, sympy.SympifyError):
        raise Illegal(f"SymPy cannot read the subscript `{ast.unparse(node)}`") from None
    return index_of(value, lookup)


def index_of(value: Any, lookup: Lookup) -> Index:
    """A size or a subscript."""
    value = value.expr if isinstance(value, symbolic.SymExpr) else value
    return _opened(value, lookup) or as_index(symbolic_value(value, lookup))


def _opened(value: Any, lookup: Lookup) -> Index | None:
    """Arithmetic on whole numbers, or `None` if some part may be a fraction."""
    if isinstance(value, int | sympy.Integer):
        return ex.index(int(value))
    combine = _ON_SYMPY.get(type(value).__name__)
    if combine:
        parts = [_opened(part, lookup) for part in value.args]
        return functools.reduce(combine, filter(None, parts)) if all(parts) else None
    if not isinstance(value, sympy.Expr) or value.is_Number:
        return None
    if value.is_Pow and value.exp.is_negative:
        return None
    found = lookup(value.name, None) if value.is_Symbol else symbolic_value(value, lookup)
    is_whole = value.is_Pow and all(_opened(part, lookup) for part in value.args)
    return as_index(found) if is_whole or found.dtype in dtypes.INTEGERS else None


_ON_SYMPY: dict[str, Callable[[Index, Index], Index]] = {
    "Add": Index.__add__,
    "Mul": Index.__mul__,
    "Min": ex.least,
    "Max": ex.greatest,
    "int_floor": ex.quotient,
    "__int_floor": ex.quotient,
}


def literal(value: complex) -> Expr:
    if isinstance(value, bool):
        return Literal(str(value).lower(), "bool")
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise Illegal(f"{value} has more than 64 bits")
        if value > 0 and value.bit_length() in (32, 64):
            return Literal(f"{value}{'U' if value < 2**32 else 'ULL'}", f"uint{value.bit_length()}")
        if value == -(2**63):
            return Literal("INT64_MIN", "int64")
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
    spelt = re.sub(r"\b(c?math)\.", r"dace::\1::", spelt)
    return re.sub(r"gap(\d+)_", r"{\1}", spelt.replace("{", "{{").replace("}", "}}"))


def _binary(operator: ast.operator, *values: Expr) -> Expr:
    spelt = _template(ast.unparse(ast.BinOp(_gap(0), operator, _gap(1))))
    types = [value.dtype for value in values if not _is_multiple_of_pi(value)]
    if len(types) < len(values):
        return Apply(spelt, values, types[0] if types and types[0] in dtypes.FLOATS else None)
    if isinstance(operator, ast.LShift | ast.RShift):
        return Apply(spelt, values, dtypes.promoted(types[0]))
    rule = dtypes.common if isinstance(operator, ast.FloorDiv) else dtypes.promoted
    return Apply(spelt, values, rule(*types))


def _is_multiple_of_pi(value: Expr) -> bool:
    if isinstance(value, Apply) and value.dtype is None and value.operation == ex.MULTIPLY:
        rest = [factor for factor in value.operands if factor.dtype != "int32"]
        return len(rest) == 1 and _is_multiple_of_pi(rest[0])
    return value is _PI


def _power(base: Expr, written: ast.expr, lookup: Lookup) -> Expr:
    """DaCe has cheaper forms for some literal exponents. They keep the type of the base."""
    match written:
        case ast.Constant(int() | float() as size) | ast.UnaryOp(
            ast.USub(), ast.Constant(int() | float() as size)
        ) if math.isfinite(size) and (size == int(size) or abs(size) == 0.5):
            spelt = _template(f"gap0_ ** {ast.unparse(written)}")
            return Apply(spelt, (base,), base.dtype) if size else literal(1)
    exponent = value_of(written, lookup)
    dtype = functions.power_type(base.dtype, exponent.dtype)
    return Apply(_template("gap0_ ** gap1_"), (base, exponent), dtype)


def _call(called: str, arguments: list[Expr]) -> Expr:
    if called in functions.CASTS and len(arguments) == 1:
        return ex.cast(arguments[0], functions.CASTS[called])
    if not arguments:
        raise Illegal(f"`{called}` is called without arguments")
    spelt = _template(f"{called}({', '.join(_gap(n).id for n in range(len(arguments)))})")
    types = [argument.dtype for argument in arguments]
    dtype = functions.result_type(called, types)
    is_bound = set(types) <= set(dtypes.SIGNED) and not any(each.arrays for each in arguments)
    if called in ("Min", "Max") and is_bound:
        # DaCe's C++ would narrow `Max(0, i)` to the 32 bits of its literal. No bound means that.
        dtype = dtypes.common(*types)
    if dtype in dtypes.SIGNED and dtype == dtypes.common(*types):
        if called in ("Min", "Max"):
            spelt = spelt.lower()
        elif called == "int_floor" and dtype == dtypes.promoted(dtype):
            spelt = ex.DIVIDE
        elif called in ("FtnMod", "FtnModulo") and dtype == dtypes.promoted(dtype):
            spelt = ex.REMAINDER if called == "FtnMod" else ex.MODULO
    return Apply(spelt, tuple(arguments), dtype)
