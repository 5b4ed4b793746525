"""Subscripts with Python's rules: negative indices count from the end, and slices are clipped."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import dace
import numpy as np
import sympy
from dace.frontend.python.newast import ProgramVisitor

from tuner.frontends import operands as ops
from tuner.frontends import syntax
from tuner.frontends.bounds import Bounds
from tuner.frontends.operands import Operand

#: Functions that mended subscripts call. The parser hands them to `INTRINSICS`.
_WRAP, _BOUND, _LARGER = "__wrap", "__bound", "__larger"


@dataclass
class Subscript:
    """Mends one subscript of an array."""

    parser: ProgramVisitor
    bounds: Bounds
    is_read: bool
    #: The axes of the result, counted from its last, that a negative step reverses.
    reversed_axes: list[int] = field(default_factory=list)

    def mended(self, index: ast.expr, shape: Sequence[Any]) -> ast.expr:
        parts: list[Any] = list(index.elts) if isinstance(index, ast.Tuple) else [index]
        taken = sum(not _is_constant(part, None, ...) for part in parts)
        if taken > len(shape):
            return index
        if self.is_read and 1 in shape and len(shape) > 1:
            parts = _written_out(parts, len(shape) - taken)
            taken = len(shape)
        result: list[ast.expr] = []
        dim = axis = 0
        backwards = []
        is_basic = all(
            isinstance(part, ast.Slice | ast.Constant) or self.bounds.value(part) is not None
            for part in parts
        )
        for part in parts:
            if _is_constant(part, None, ...):
                skipped = 0 if part.value is None else len(shape) - taken
                dim, axis = dim + skipped, axis + (1 if part.value is None else skipped)
                result.append(part)
                continue
            if isinstance(part, ast.Slice):
                step = self._value(part.step)
                if step is not None and step.is_Integer and step < 0:
                    part = self._forwards(part, int(step), shape[dim])
                    backwards.append(axis)
                part, axis = self._slice(part, shape[dim]), axis + 1
                slices = sum(isinstance(each, ast.Slice) for each in parts) + len(shape) - taken
                keeps_axis = self.is_read and is_basic and slices > 1
                if keeps_axis and self._length(part, shape[dim]) == 1:
                    result += [part, ast.Constant(None)]  # DaCe drops an axis of length one.
                else:
                    result.append(part)
            else:
                result.append(self._index(part, shape[dim]))
            dim += 1
        if backwards and not is_basic:
            raise self.parser.refusal("a negative step beside an index array is not supported")
        self.reversed_axes = [each - (axis + len(shape) - dim) for each in backwards]
        is_single = len(result) == 1 and not isinstance(index, ast.Tuple)
        return syntax.placed(result[0] if is_single else ast.Tuple(result, ast.Load()), index)

    def _value(self, node: ast.expr | None) -> Any:
        return None if node is None else self.bounds.value(node)

    def _index(self, node: ast.expr, size: Any) -> ast.expr:
        value, length = self._value(node), self.bounds.size(size)
        if isinstance(node, ast.List | ast.Tuple):
            return type(node)([self._listed(each, size) for each in node.elts], ast.Load())
        if isinstance(node, ast.Constant) or _is_literal(node):
            return node
        if self.bounds.proves(value, length - 1):
            return node
        if value is not None and self.bounds.proves(-value - 1):
            return ast.BinOp(node, ast.Add(), _spelt(size))
        return syntax.call(_WRAP, node, _spelt(size))

    def _listed(self, node: ast.expr, size: Any) -> ast.expr:
        value = self._value(node)
        return _spelt(size + value) if value is not None and value.is_negative else node

    def _length(self, part: ast.Slice, size: Any) -> Any:
        length = self.bounds.size(size)
        ends = [self._value(part.lower or ast.Constant(0)), self._value(part.upper)]
        ends[1] = length if part.upper is None else ends[1]
        if any(each is None for each in ends):
            return None
        start, stop = (each + length if each.is_negative else each for each in ends)
        return sympy.expand(stop - start)

    def _forwards(self, part: ast.Slice, step: int, size: Any) -> ast.Slice:
        """The same elements in ascending order."""
        given = [each for each in (part.lower, part.upper) if each is not None]
        values = [self._value(each) for each in given]
        if sympy.sympify(size).is_Integer and all(getattr(v, "is_Integer", 0) for v in values):
            first, end = (self._value(each) for each in (part.lower, part.upper))
            taken = range(int(size))[first:end:step][::-1] or range(0)
            return ast.Slice(*map(_spelt, (taken.start, min(taken.stop, size), taken.step)))
        if step != -1 or not all(map(self.bounds.proves, values)):
            raise self.parser.refusal("this slice with a negative step needs constant bounds")
        start, stop = (
            each and ast.BinOp(each, ast.Add(), ast.Constant(1))
            for each in (part.upper, part.lower)
        )
        return ast.Slice(start, stop, None)

    def _slice(self, part: ast.Slice, size: Any) -> ast.Slice:
        ends = [None if _is_constant(each, None) else each for each in (part.lower, part.upper)]
        values, length = [self._value(each) for each in ends], self.bounds.size(size)
        known = [v for each, v in zip(ends, values, strict=True) if each is not None]
        if length.is_Integer and all(getattr(each, "is_Integer", False) for each in known):
            start, stop = (None if each is None else int(each) for each in values)
            first, last, _ = slice(start, stop).indices(int(length))
            is_plain = all(_is_literal(e) or self._value(e) >= 0 for e in ends if e is not None)
            if is_plain and first < last and all(abs(each) <= length for each in known):
                return part
            return ast.Slice(_spelt(first), _spelt(last), part.step) if first < last else _empty()
        if values[1] == 0:
            return _empty()
        if not self.parser.may_clip():
            return part
        lower, upper = (
            each and self._bound(each, value, size, is_upper)
            for each, value, is_upper in zip(ends, values, (False, True), strict=True)
        )
        if lower is ends[0] and upper is ends[1]:
            return part
        self.parser.note_clipped()
        is_ordered = (
            len(known) == 2 and None not in known and self.bounds.proves(known[1] - known[0])
        )
        if lower and upper and not (is_ordered and self.bounds.proves(known[0])):
            both = [
                syntax.call(_BOUND, each, _spelt(size)) if _is_literal(each) else each
                for each in (upper, syntax.copied(lower))
            ]
            upper = syntax.call(_LARGER, *both)
        return ast.Slice(lower, upper, part.step)

    def _bound(self, node: ast.expr, value: Any, size: Any, is_upper: bool) -> ast.expr:
        length = self.bounds.size(size)
        if _is_literal(node) and not (is_upper and value > 0):
            return node
        if self.bounds.proves(value):
            if self.bounds.proves(length - value):
                return node
            return syntax.call(_BOUND, node, _spelt(size), ast.Constant(True))
        if value is not None and all(map(self.bounds.proves, (-value - 1, value + length))):
            return ast.BinOp(node, ast.Add(), _spelt(size))
        return syntax.call(_BOUND, node, _spelt(size))


def may_wrap(bounds: Bounds, target: ast.expr) -> bool:
    """Whether a chain of subscripts, as in `a[i][j]`, has more than natural numbers in it."""
    while isinstance(target, ast.Subscript):
        if not all(
            bounds.proves(bounds.value(p)) for p in getattr(target.slice, "elts", [target.slice])
        ):
            return True
        target = target.value
    return False


def _empty() -> ast.Slice:
    """DaCe reads a stop of 0 as the end."""
    return ast.Slice(ast.Constant(1), ast.Constant(1))


def _written_out(parts: list[Any], missing: int) -> list[Any]:
    """A `:` for each axis that the subscript leaves out."""
    at = next((at for at, part in enumerate(parts) if _is_constant(part, ...)), len(parts))
    return [*parts[:at], *(ast.Slice() for _ in range(missing)), *parts[at + 1 :]]


def _is_constant(node: ast.AST | None, *values: Any) -> bool:
    return isinstance(node, ast.Constant) and any(node.value is each for each in values)


def _is_literal(node: ast.expr) -> bool:
    """DaCe counts these from the end if they are negative."""
    allowed = ast.Constant | ast.UnaryOp | ast.BinOp | ast.operator | ast.unaryop
    return all(isinstance(each, allowed) for each in ast.walk(node))


def _spelt(size: Any) -> ast.expr:
    size = sympy.sympify(size)
    return ast.Constant(int(size) if size.is_Integer else size)


def _wrap(parser: ProgramVisitor, index: Operand, size: Operand) -> Operand:
    if ops.sample(parser, index) is None or (kind := ops.dtype_of(parser, index).kind) in "ub":
        return index
    if kind != "i":
        raise parser.refusal("an index must be an integer")
    if not isinstance(index, str):
        return dace.symbolic.MODULO_FUNCTIONS["PyMod"](index, size)
    index = ops.as_scalar(parser, index)
    return ops.elementwise(
        parser, "{0} + {1} if {0} < 0 else {0}", [index, size], np.int64, np.int64
    )


def _bound(
    parser: ProgramVisitor, end: Operand, size: Operand, is_natural: bool = False
) -> Operand:
    if ops.dtype_of(parser, end).kind not in "iu":
        raise parser.refusal("the bounds of a slice must be integers")
    if isinstance(end, str):
        formula = "min({0}, {1})"
        formula = (
            formula if is_natural else f"max({{0}} + {{1}}, {{2}}) if {{0}} < 0 else {formula}"
        )
        return ops.elementwise(
            parser, formula, [ops.as_scalar(parser, end), size, 0], np.int64, np.int64
        )
    if is_natural or (ops.is_constant(end) and end >= 0):
        return ops.plain(parser, sympy.Min(end, size))
    is_negative = sympy.Min(1, sympy.Max(0, -end))
    return ops.plain(parser, sympy.Min(sympy.Max(end + is_negative * size, 0), size))


def _larger(parser: ProgramVisitor, a: Operand, b: Operand) -> Operand:
    if isinstance(a, str) or isinstance(b, str):
        return ops.elementwise(parser, "max({0}, {1})", [a, b], np.int64, np.int64)
    return ops.plain(parser, sympy.Max(a, b))


INTRINSICS = {_WRAP: _wrap, _BOUND: _bound, _LARGER: _larger}
