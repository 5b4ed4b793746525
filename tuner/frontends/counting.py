"""A `while` loop that only counts, as a `for` loop, whose turns can be reordered and shared."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tuner.frontends import syntax
from tuner.frontends.library.operands import tensor, whole
from tuner.frontends.trace import current
from tuner.frontends.values import is_array, is_number

#: For each comparison: the direction of the count, and how far past the bound the range ends.
_ENDS = {ast.Lt: (1, 0), ast.LtE: (1, 1), ast.Gt: (-1, 0), ast.GtE: (-1, -1)}
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv)
_FEW_TURNS = 10**6


@dataclass(frozen=True)
class Counting:
    """`while i + offset < bound`, whose body adds a constant to `i` once, and keeps the bound."""

    counter: ast.Name
    bound: ast.expr
    #: Those whose sizes the bound takes.
    arrays: list[ast.expr]
    #: What takes the loop's place.
    statements: list[ast.stmt]

    def applies(self, value: Callable[[ast.expr], Any]) -> bool:
        """Whether the counter is one of Python's whole numbers, and the bound is whole too."""
        numbers = value(self.counter), value(self.bound)
        if not all(map(is_number, numbers)) or not all(is_array(value(e)) for e in self.arrays):
            return False
        counter, bound = map(tensor, numbers)
        return counter.is_weak and counter.dtype.kind == bound.dtype.kind == "i"

    def is_short(self, value: Callable[[ast.expr], Any]) -> bool:
        """Whether sizes or a small number limit its turns, so that it soon ends after an error."""
        count = whole(value(self.bound)) - whole(value(self.counter))
        is_sized = not count.arrays and count.variables <= current.get().bounds.sizes
        return is_sized and abs(count.constant) <= _FEW_TURNS


def counting(loop: ast.While, body: list[ast.stmt], steps: str) -> Counting | None:
    """`body` is the loop's own without jumps, and `steps` a name that is free."""
    match loop.test:
        case ast.Compare(left, [sign], [bound]) if type(sign) in _ENDS:
            (direction, past), (name, offset) = _ENDS[type(sign)], _as_sum(left)
        case _:
            return None
    changed = frozenset[str]().union(*map(syntax.assigned, loop.body))
    updates = [each for each in loop.body if name in syntax.assigned(each)]
    step = _step(updates[0], name) if len(updates) == 1 else 0
    arrays = _measured(bound)
    if step * direction <= 0 or arrays is None or changed & syntax.loaded(bound):
        return None
    if any(map(syntax.jumps, loop.body)):
        return None
    # Within the branch, nothing has to be assumed about the number of turns.
    text = f"""if test__:
    {steps} = upto__({name}, whole__(bound__) + {past - offset}, {step})
    {steps}_end = {name} + length__({steps}) * {step}
    for {name} in {steps}: body__
    {name} = {steps}_end"""
    functions: dict[str, Any] = {"upto__": range, "whole__": int, "length__": len}
    parts = {key: ast.Constant(function) for key, function in functions.items()}
    found = syntax.statements_like(
        loop, text, test__=loop.test, bound__=bound, body__=body, **parts
    )
    return Counting(ast.copy_location(ast.Name(name, ast.Load()), loop), bound, arrays, found)


def _as_sum(value: ast.expr) -> tuple[str, int]:
    """A name and a constant that is added to it. The name is empty for any other expression."""
    match value:
        case ast.Name(name):
            return name, 0
        case ast.BinOp(ast.Name(name), ast.Add() | ast.Sub() as sign, ast.Constant(int(size))):
            return name, size if isinstance(sign, ast.Add) else -size
    return "", 0


def _step(update: ast.stmt, name: str) -> int:
    """Zero unless the statement adds a constant to the name."""
    match update:
        case ast.AugAssign(ast.Name() as target, sign, size):
            own, step = _as_sum(ast.BinOp(target, sign, size))
        case ast.Assign([ast.Name()], value):
            own, step = _as_sum(value)
        case _:
            return 0
    return step if own == name else 0


def _measured(bound: ast.expr) -> list[ast.expr] | None:
    """The names whose sizes it takes. `None` unless it is arithmetic on those, and on names."""
    match bound:
        case ast.Name() | ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
            return []
        case (
            ast.Call(ast.Name("len"), [ast.Name() as array], [])
            | ast.Attribute(ast.Name() as array, "size")
            | ast.Subscript(ast.Attribute(ast.Name() as array, "shape"), ast.Constant())
        ):
            return [array]
        case ast.BinOp(left, sign, right) if isinstance(sign, _ARITHMETIC):
            one, other = _measured(left), _measured(right)
            return None if one is None or other is None else one + other
    return None
