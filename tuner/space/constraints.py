"""Conditions such as `tile_i * tile_j <= 4096`. They are parsed and walked, never run as code."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

from tuner.errors import TunerError

MOST_CHARACTERS = 400
_MOST_BITS = 256

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "abs": abs}
_SYNTAX = (
    *(ast.BoolOp, ast.And, ast.Or, ast.Not, ast.UnaryOp, ast.BinOp, ast.Compare, ast.Call),
    *(ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.Subscript),
    *_ARITHMETIC,
    *_COMPARISONS,
)


class Constraint:
    """`rename` gives the usual spelling of a name."""

    def __init__(self, text: str, place: str, rename: Callable[[str], str] = str) -> None:
        self.text, self.place = " ".join(text.split()), place
        if len(self.text) > MOST_CHARACTERS:
            raise self.fault(f"is longer than {MOST_CHARACTERS} characters.")
        try:
            self._tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self.fault("is not an expression such as tile_i * tile_j <= 4096.") from None
        members = list(ast.walk(self._tree))
        if not all(map(_is_allowed, members)):
            raise self.fault(
                "may hold only names, numbers, strings, lists, indices, + - * / // % **, "
                "comparisons, in, and, or, not, min, max and abs."
            )
        if not _is_condition(self._tree):
            raise self.fault("compares nothing. Is the file cut off?")
        functions = [node.func for node in members if isinstance(node, ast.Call)]
        variables = [n for n in members if isinstance(n, ast.Name) and n not in functions]
        for variable in variables:
            variable.id = rename(variable.id)
        self.names = frozenset(variable.id for variable in variables)
        constants = [node.value for node in members if isinstance(node, ast.Constant)]
        self.strings = [value for value in constants if isinstance(value, str)]

    def fault(self, problem: str) -> TunerError:
        return TunerError(f"{self.place}: the constraint {self.text!r:.100} {problem}")

    def holds(self, values: Mapping[str, Any]) -> bool:
        """False also where it has no answer: a name without a value, a division by zero."""
        try:
            return bool(_value(self._tree, values))
        except (LookupError, ArithmeticError):
            return False
        except (TypeError, ValueError) as error:
            raise self.fault(f"mixes types: {error}.") from None


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in _FUNCTIONS
    if isinstance(node, ast.Constant):
        return isinstance(node.value, int | float | str)
    return isinstance(node, _SYNTAX)


def _is_condition(node: ast.AST) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(_is_condition, node.values))
    return isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), ast.Not)


def _value(node: Any, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant():
            return node.value
        case ast.Name():
            return values[node.id]
        case ast.List() | ast.Tuple():
            return [_value(item, values) for item in node.elts]
        case ast.Subscript():
            return _value(node.value, values)[_value(node.slice, values)]
        case ast.Call(func=ast.Name(id=name)):
            return _FUNCTIONS[name](*[_value(argument, values) for argument in node.args])
        case ast.BoolOp():
            combine = all if isinstance(node.op, ast.And) else any
            return combine(_value(item, values) for item in node.values)
        case ast.UnaryOp(op=ast.Not()):
            return not _value(node.operand, values)
        case ast.UnaryOp():
            return _calculate(node.op, _value(node.operand, values))
        case ast.BinOp():
            return _calculate(node.op, _value(node.left, values), _value(node.right, values))
    sides = [_value(side, values) for side in (node.left, *node.comparators)]
    steps = zip(node.ops, sides, sides[1:], strict=False)
    return all(_COMPARISONS[type(op)](left, right) for op, left, right in steps)


def _calculate(op: ast.AST, *operands: Any) -> Any:
    """Only numbers, and only small ones, so that no expression takes long or much memory."""
    if not all(isinstance(operand, int | float) for operand in operands):
        raise TypeError("arithmetic needs numbers")
    is_steep = isinstance(op, ast.Pow) and abs(operands[1]) > _MOST_BITS
    if is_steep or any(abs(operand) > 2**_MOST_BITS for operand in operands):
        raise OverflowError
    return _ARITHMETIC[type(op)](*operands)
