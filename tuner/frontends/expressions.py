"""The part of the parser that translates expressions."""

import ast
import copy
from typing import Any

import dace
import sympy
from dace.frontend.python.newast import ProgramVisitor

from tuner.errors import TunerError
from tuner.frontends import (
    arithmetic,
    checks,
    helpers,
    indices,
    rebinding,
    reductions,
    syntax,
)
from tuner.frontends import operands as ops
from tuner.frontends.findings import ParseAttempt
from tuner.frontends.operands import Operand

_INTRINSICS: dict[str, Any] = {
    **indices.INTRINSICS,
    rebinding.COPY: ops.copy,
    rebinding.EMPTY_LIKE: lambda parser, a: ops.dace_call(parser, "numpy.empty_like", a),
}
_GIVE_PYTHON_NUMBERS = ("int", "float", "bool", "complex", "round", "math")
_KEEP_PYTHON_NUMBERS = ("min", "max", "abs", "PyMod")


class Refusal(TunerError):
    """DaCe would take any other error in a helper as a reason to call back into Python."""

    __noskipcall__ = True


class ExpressionParser(ProgramVisitor):
    function: ParseAttempt
    #: The last expression that is a view in NumPy and became a copy here.
    last_copied_view: ast.AST | None = None

    def refusal(self, reason: str) -> Refusal:
        return Refusal(f"{self.filename}, line {self.function.line}: {reason}.")

    def may_clip(self) -> bool:
        return self.function.line not in self.function.findings.unclipped

    def note_clipped(self) -> None:
        self.function.clipped.add(self.function.line)

    @property
    def bound(self) -> dict[str, str]:
        """The data that each name means, the arguments included."""
        arguments = {n: data for n, data in self.scope_vars.items() if data in self.sdfg.arrays}
        return arguments | self.variables

    def names_of(self, data: Operand) -> list[str]:
        """The function's own names that mean this data."""
        named = self.function.stores.keys() | self.function.arguments
        return [n for n, each in self.bound.items() if n in named and each == data]

    def root(self, data: str) -> str:
        while data in self.views:
            data = self.views[data][0]
        return data

    def apart_from(self, target: str, value: Operand) -> Operand:
        """The value, or a copy if writing the target could change it."""
        if not ops.shape(self, value) or value == target or self.root(value) != self.root(target):
            return value
        if value in self.views and self.views[value] == self.views.get(target):
            return value
        return ops.copy(self, value)

    def spelt(self, value: Operand, place: ast.AST) -> ast.expr:
        """Syntax for a value that has been computed."""
        value = ops.plain(self, value)
        if not isinstance(value, str):
            return syntax.placed(ast.Constant(value), place)
        alias = value
        if self.variables.get(value, value) != value:
            alias = f"{value}__data"
        if value in self.sdfg.arrays:
            self.variables[alias] = value
        return syntax.placed(syntax.name(alias), place)

    def _reversed(self, value: Operand, axes: list[int]) -> Operand:
        rank = len(ops.shape(self, value))
        present = [rank + axis for axis in axes if rank + axis >= 0]
        return ops.reversed_copy(self, value, present) if present else value

    def get_target_name(self, *args: Any, **kwargs: Any) -> str:
        """DaCe calls the result of `a.min()` by the name of a function that C++ still needs."""
        name: str = super().get_target_name(*args, **kwargs)
        return f"{name}_" if name in ("min", "max", "conj") else name

    def visit_Subscript(self, node: ast.Subscript, inference: bool = False) -> Any:
        values = [value for value, _ in self._gettype(node.value)]
        mended: Any = copy.copy(node)
        mended.value = values
        subscript = indices.Subscript(self, self.function.bounds, is_read=True)
        if len(values) == 1 and (shape := ops.shape(self, values[0])):
            mended.slice = subscript.mended(node.slice, shape)
        result = super().visit_Subscript(mended, inference)
        if subscript.reversed_axes:
            self.last_copied_view = node
        return self._reversed(result, subscript.reversed_axes)

    def visit_Call(self, node: Any, create_callbacks: bool = False) -> Any:
        name = getattr(node.func, "id", None)
        if name == syntax.RAISE:
            raise self.refusal(
                "a compiled program cannot raise an exception, and this one depends on more than "
                "shapes and types. Make the check outside the function"
            )
        if name in _INTRINSICS:
            return _INTRINSICS[name](self, *(ops.plain(self, self.visit(a)) for a in node.args))
        if hasattr(getattr(node.func, "value", None), "f"):
            helpers.separate_arguments(self, node)
        known = set(self.sdfg.arrays)
        result = super().visit_Call(node, create_callbacks)
        data = ops.plain(self, result)
        if isinstance(desc := ops.descriptor(self, data), dace.data.Scalar) and data not in known:
            if name in _KEEP_PYTHON_NUMBERS:
                state = self.last_block
                read = [n.data for n in state.source_nodes() if hasattr(n, "data")]
                ops.set_weak(desc, all(ops.is_weak(self.sdfg.arrays[each]) for each in read))
            else:
                ops.set_weak(desc, syntax.base_name(node.func) in _GIVE_PYTHON_NUMBERS)
        return result

    def _visit_op(self, node: Any, op1: Any, op2: Any) -> Any:
        name = type(node.op).__name__
        found = [[v for v, _ in self._gettype(each)] for each in (op1, op2) if each is not None]
        if any(len(each) > 1 for each in found):
            return super()._visit_op(node, *found, *[None] * (2 - len(found)))
        operands = [each for (each,) in found]
        samples = [ops.sample(self, each) for each in operands]
        self.function.has_narrow_types |= any(getattr(s, "itemsize", 8) < 8 for s in samples)
        if name == "MatMult":
            operands = reductions.factors(self, *operands)
        if self._may_overflow(name, op1, op2, operands):
            result = arithmetic.in_64_bits(self, name, operands)
        else:
            result = arithmetic.operation(self, name, operands)
        if name in ("And", "Or") and not checks.is_test(self.current_ast_stack):
            result = arithmetic.chosen(self, name, *operands)
        elif name == "FloorDiv" and result is None and self._may_be_negative(op1, op2, operands):
            result = arithmetic.floor_quotient(*operands)
        if result is None:
            result = super()._visit_op(
                node, *([each] for each in operands), *[None] * (op2 is None)
            )
        if isinstance(desc := ops.descriptor(self, result), dace.data.Scalar):
            ops.set_weak(desc, all(map(ops.is_python_number, samples)))
        return result

    def _may_overflow(self, name: str, op1: Any, op2: Any, operands: list[Operand]) -> bool:
        """Whether a result may need more than the 32 bits of a loop variable or a literal."""
        is_address = any(isinstance(each, ast.Subscript) for each in self.current_ast_stack)
        if name not in ("Add", "Mult", "Pow", "LShift") or is_address:
            return False
        if any(type(ops.sample(self, v)) is not int for v in operands):
            return False
        counters = {s for v in operands for s in getattr(v, "free_symbols", ())}
        counters &= self.symbols.keys()
        # DaCe puts the expression that a variable was given in its place.
        has_variable = any(isinstance(each, str) for each in operands)
        if not has_variable and not any(each.dtype == dace.int32 for each in counters):
            return False
        if name == "Pow" and not self.function.bounds.proves(self.function.bounds.value(op2)):
            return False
        a, b = (self.function.bounds.largest(each) for each in (op1, op2))
        if a is None or b is None or (name in ("Pow", "LShift") and b > 64):
            return name == "Mult" and not has_variable and not any(map(ops.is_constant, operands))
        return bool(arithmetic.OPERATORS[name][0](a, b) >= 2**30)

    def _may_be_negative(self, op1: Any, op2: Any, operands: list[Operand]) -> bool:
        if not any(isinstance(each, sympy.Expr) for each in operands):
            return False
        bounds = self.function.bounds
        return not all(bounds.proves(bounds.value(each)) for each in (op1, op2))
