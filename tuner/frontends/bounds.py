"""What is known about a function's integers at the statement that is being parsed."""

import ast
import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dace
import numpy as np
import sympy
from scipy.optimize import linprog

from tuner.frontends.syntax import stored_names

_OPPOSITE = {ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Eq: ast.NotEq}
_OPPOSITE |= {second: first for first, second in _OPPOSITE.items()}


class Bounds:
    """Integer expressions become polynomials of unknowns, about which facts are collected."""

    def __init__(self) -> None:
        #: The descriptors and symbols by name, as the parser at work has them.
        self.defined: Mapping[str, Any] = {}
        self.values: dict[str, sympy.Expr] = {}
        #: Expressions that are zero or more.
        self.facts: list[sympy.Expr] = []

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        values, facts = dict(self.values), list(self.facts)
        yield
        self.values, self.facts = values, facts

    def size(self, size: Any) -> sympy.Expr:
        """A length from a descriptor."""
        size = sympy.sympify(size)
        known = {each: self._name(each.name) for each in size.free_symbols}
        return size.xreplace({s: sympy.Dummy() if v is None else v for s, v in known.items()})

    def assign(self, name: str, value: sympy.Expr | None) -> None:
        self.values.pop(name, None)
        if value is not None:
            self.values[name] = value

    def forget(self, statement: ast.AST) -> None:
        """The statement ran any number of times. A counter has not moved against its steps."""
        for name, count in stored_names(statement).items():
            before = self.values.pop(name, None)
            steps = [
                ast.literal_eval(node.value) * (1 if isinstance(node.op, ast.Add) else -1)
                for node in ast.walk(statement)
                if isinstance(node, ast.AugAssign)
                and getattr(node.target, "id", None) == name
                and isinstance(node.op, ast.Add | ast.Sub)
                and isinstance(node.value, ast.Constant)
                and type(node.value.value) is int
            ]
            if before is not None and len(steps) == count and min(steps) * max(steps) > 0:
                self.values[name] = before + steps[0] * self._unknown(0)

    def enter(self, loop: ast.For) -> None:
        ranges: list[Sequence[ast.expr | None]] = []
        iterator = loop.iter.left if isinstance(loop.iter, ast.BinOp) else loop.iter
        if isinstance(iterator, ast.Call):
            ranges = [[*([None] * (len(iterator.args) == 1)), *iterator.args, None][:3]]
        elif isinstance(iterator, ast.Subscript):
            dims = getattr(iterator.slice, "elts", [iterator.slice])
            ranges = [(d.lower, d.upper, d.step) for d in dims if isinstance(d, ast.Slice)]
        limits: list[list[Any]] = [
            [
                self.value(part or ast.Constant(usual))
                for part, usual in zip(r, (0, 0, 1), strict=True)
            ]
            for r in ranges
        ]
        self.forget(loop)
        targets = getattr(loop.target, "elts", [loop.target])
        for target, (start, stop, step) in zip(targets, limits, strict=False):
            self.values[target.id] = index = sympy.Dummy()
            sign = 1 if self.proves(step) else -1 if step is not None and self.proves(-step) else 0
            if start is None or stop is None:
                self.facts += [] if start is None else [sign * (index - start)]
                self.facts += [] if stop is None or not sign else [sign * (stop - index) - 1]
            elif sign and all(each.is_Integer for each in (start, stop, step)):
                taken = range(start, stop, step) or range(start, start + 1)
                self.facts += [sign * (index - start), sign * (taken[-1] - index)]
            elif sign:
                self.facts += [sign * (index - start), sign * (stop - index) - 1]

    def assume(self, test: ast.expr, truth: bool) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self.assume(operand, not truth)
            case ast.BoolOp(op, values) if isinstance(op, ast.And) == truth:
                for each in values:
                    self.assume(each, truth)
            case ast.Compare():
                self.facts += self._conditions(test, truth) or []

    def decides(self, test: ast.expr, truth: bool) -> bool:
        """Whether a test always has this outcome."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return self.decides(operand, not truth)
            case ast.BoolOp(op, values):
                needed = all if isinstance(op, ast.And) == truth else any
                return needed(self.decides(each, truth) for each in values)
            case ast.Compare() if (conditions := self._conditions(test, truth)) is not None:
                return all(map(self.proves, conditions))
        return False

    def _conditions(self, test: ast.Compare, truth: bool) -> list[sympy.Expr] | None:
        left, right, op = self.value(test.left), self.value(test.comparators[0]), type(test.ops[0])
        if left is None or right is None or op not in _OPPOSITE or len(test.ops) > 1:
            return None
        more, op = left - right, op if truth else _OPPOSITE[op]
        if op is ast.NotEq:
            return [more - 1] if self.proves(more) else [-more - 1] if self.proves(-more) else None
        table = {ast.Gt: [more - 1], ast.GtE: [more], ast.Lt: [-more - 1], ast.LtE: [-more]}
        return table.get(op, [more, -more])

    def value(self, node: ast.AST) -> sympy.Expr | None:
        """None unless the expression is known to be one integer."""
        match node:
            case ast.Constant(int() | np.integer() as number):
                return sympy.Integer(int(number))
            case ast.Name(name):
                return self._name(name)
            case ast.UnaryOp(ast.USub(), operand):
                return self._combine("Sub", [ast.Constant(0), operand])
            case ast.BinOp(left, op, right):
                return self._combine(type(op).__name__, [left, right])
            case ast.Call(ast.Name("len"), [array]) if shape := self.shape(array):
                return shape[0]
            case ast.Call(ast.Name("int"), [number]):
                known = self.value(number)
                return self._unknown() if known is None else known
            case ast.Call(ast.Name(function), arguments):
                return self._combine(function, arguments)
            case ast.Attribute(array, "size") if shape := self.shape(array):
                return sympy.Mul(*shape)
            case ast.Subscript(ast.Attribute(array, "shape"), index) if shape := self.shape(array):
                dim = self.value(index)
                return shape[dim] if dim is not None and dim.is_Integer else None
            case ast.Subscript(ast.Name(name) as array, index):
                parts = getattr(index, "elts", [index])
                is_element = len(parts) == len(self.shape(array))
                if is_element and all(self.value(part) is not None for part in parts):
                    return self._of_type(self.defined[name])
        return None

    def shape(self, node: ast.AST) -> list[sympy.Expr]:
        desc = self.defined.get(node.id) if isinstance(node, ast.Name) else None
        return list(map(self.size, desc.shape)) if isinstance(desc, dace.data.Array) else []

    def _name(self, name: str) -> sympy.Expr | None:
        known = self.defined.get(name)
        if name not in self.values and isinstance(known, dace.data.Scalar | dace.symbol):
            self.assign(name, self._of_type(known))
            if name in self.values and getattr(known, "is_nonnegative", None):
                self.facts.append(self.values[name] - int(bool(known.is_positive)))
        return self.values.get(name)

    def _of_type(self, known: Any) -> sympy.Expr | None:
        kind = known.dtype.as_numpy_dtype().kind
        return self._unknown(0) if kind == "u" else self._unknown() if kind == "i" else None

    def _unknown(self, lowest: Any = None, highest: Any = None) -> sympy.Expr:
        unknown = sympy.Dummy()
        self.facts += [] if lowest is None else [unknown - lowest]
        self.facts += [] if highest is None else [highest - unknown]
        return unknown

    def _combine(self, op: str, nodes: Sequence[ast.expr]) -> sympy.Expr | None:
        values: list[Any] = [self.value(node) for node in nodes]
        if any(value is None for value in values):
            return None
        match op, values:
            case "Add", [a, b]:
                return a + b
            case "Sub", [a, b]:
                return a - b
            case "Mult", [a, b]:
                if not (a.is_Integer or b.is_Integer) and self.proves(a) and self.proves(b):
                    self.facts.append(a * b)
                    if math.isfinite(most := self._lowest(-a) * self._lowest(-b)):
                        self.facts.append(math.ceil(most) - a * b)
                return a * b
            case "FloorDiv", [a, b] if b.is_Integer and b > 0:
                return a // b if a.is_Integer else self._unknown((a - b + 1) / b, a / b)
            case "FloorDiv" | "RShift", [a, b] if self.proves(a) and self.proves(b):
                return self._unknown(0, a)
            case "Mod" | "PyMod", [_, b] if self.proves(b):
                return self._unknown(0, b - 1)
            case "BitAnd", [_, b] if self.proves(b):
                return self._unknown(0, b)
            case "Pow" | "LShift" | "BitOr" | "BitXor", [a, b] if self.proves(a) and self.proves(b):
                return self._unknown(0)
            case "abs", [_]:
                return self._unknown(0)
            case "min" | "max", [a, b]:
                sign, chosen = 1 if op == "max" else -1, self._unknown()
                self.facts += [sign * (chosen - a), sign * (chosen - b)]
                if op == "min" and self.proves(a) and self.proves(b):
                    self.facts.append(chosen)
                return chosen
            case "FloorDiv" | "Mod" | "PyMod" | "LShift" | "RShift" | "BitAnd" | "BitOr", [_, _]:
                return self._unknown()
        return None

    def proves(self, claim: sympy.Expr | None, *given: sympy.Expr) -> bool:
        """Whether an integer is zero or more."""
        return claim is not None and self._lowest(claim, *given) > -0.999

    def largest(self, node: ast.AST) -> int | None:
        """A limit to the magnitude of an integer."""
        value = self.value(node)
        lowest = -math.inf if value is None else min(self._lowest(value), self._lowest(-value))
        return math.ceil(-lowest) if math.isfinite(lowest) else None

    def _lowest(self, value: sympy.Expr, *given: sympy.Expr) -> float:
        """From a linear program, in which each product of unknowns is a variable of its own."""
        facts, unknowns, relevant = [*self.facts, *given], set(value.free_symbols), []
        while related := [fact for fact in facts if fact.free_symbols & unknowns]:
            facts = [fact for fact in facts if fact not in related]
            relevant += related
            unknowns.update(*(fact.free_symbols for fact in related))
        goal, *rows = (sympy.expand(each).as_coefficients_dict() for each in (value, *relevant))
        one = sympy.Integer(1)
        terms = list({term for row in (goal, *rows) for term in row} - {one})
        if not rows or not terms:
            return -math.inf if terms else float(goal[one])
        best = linprog(
            [float(goal[term]) for term in terms],
            A_ub=[[-float(row[term]) for term in terms] for row in rows],
            b_ub=[float(row[one]) for row in rows],
            bounds=(None, None),
        )
        return best.fun + float(goal[one]) if best.success else -math.inf
