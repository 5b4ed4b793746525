"""DaCe's parser, with Python's meaning where the two differ.

Whatever DaCe translates rightly is left to it, so a function that needs no mend gets DaCe's SDFG.
"""

import ast
import contextvars
import copy
from typing import Any

import dace
import numpy as np
import sympy
from dace.frontend.python.newast import ProgramVisitor, augassign_ops

from tuner.errors import TunerError
from tuner.frontends import (
    arithmetic,
    assignments,
    checks,
    indices,
    loops,
    rebinding,
    reductions,
    syntax,
)
from tuner.frontends import operands as ops
from tuner.frontends.findings import Function
from tuner.frontends.operands import Operand

current_function: contextvars.ContextVar[Function] = contextvars.ContextVar("current_function")
_OPERATOR_NAMES = {sign: name for name, sign in augassign_ops.items()}
_INTRINSICS: dict[str, Any] = {
    **indices.INTRINSICS,
    rebinding.COPY: lambda parser, a: ops.elementwise(parser, "{0}", [a], ops.dtype_of(parser, a)),
    rebinding.EMPTY_LIKE: lambda parser, a: ops.dace_call(parser, "numpy.empty_like", a),
}
_GIVE_PYTHON_NUMBERS = ("int", "float", "bool", "complex", "round", "math")
_KEEP_PYTHON_NUMBERS = ("min", "max", "abs", "PyMod")


class Refusal(TunerError):
    """DaCe would take any other error in a helper as a reason to call back into Python."""

    __noskipcall__ = True


class PythonParser(ProgramVisitor):
    #: The last subscript whose negative step made it a copy.
    last_reversed: ast.AST | None = None

    def parse_program(self, program: Any, is_tasklet: bool = False) -> Any:
        self.function = current_function.get()
        bounds = self.function.bounds
        outer, bounds.defined = bounds.defined, self.defined
        with bounds.scope():
            if self.function.tree is None:
                self._prepare(program)
            elif isinstance(program, ast.For):
                bounds.enter(program)
            result = super().parse_program(program, is_tasklet)
        bounds.defined = outer
        return result

    def _prepare(self, tree: ast.FunctionDef) -> None:
        function, findings = self.function, self.function.findings
        function.tree, function.arguments = tree, set(self.scope_arrays)
        for name, desc in self.scope_arrays.items():
            if isinstance(desc, dace.data.Array):
                function.bounds.facts += map(function.bounds.size, desc.shape)
            elif isinstance(desc, dace.data.Scalar):
                ops.set_weak(self.sdfg.arrays[name], name in function.weak_arguments)
                if name in syntax.stored_names(tree):  # The caller's number must not change.
                    tree.body = [syntax.renamed(each, {name: f"{name}_"}) for each in tree.body]
                    tree.body.insert(0, syntax.assignment(f"{name}_", syntax.name(name), tree))
        findings.resolved = {}
        try:
            for name in findings.versioned:
                tree.body = rebinding.with_versions(tree.body, name, function.arguments)
            for name, may_copy in findings.moving.items():
                names, before = rebinding.connected(name, tree), syntax.stored_names(tree)
                tree.body = rebinding.with_fixed_names(
                    tree.body, names, function.arguments, may_copy
                )
                new = syntax.stored_names(tree).keys() - before.keys()
                findings.resolved |= dict.fromkeys(names | new, name)
        except rebinding.TooManyBindings:
            function.line = tree.lineno
            raise self.refusal(f"'{name}' can mean too many different arrays") from None
        function.stores, function.written = syntax.stored_names(tree), syntax.written_in_place(tree)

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
        return _INTRINSICS[rebinding.COPY](self, value)

    # Statements

    def visit_TopLevel(self, node: Any) -> Any:
        self.function.line = node.lineno
        result = super().visit_TopLevel(node)
        if hasattr(node, "body"):
            self.function.bounds.forget(node)
        if isinstance(node, ast.If) and not node.orelse and checks.leaves(node.body):
            self.function.bounds.assume(node.test, False)
        return result

    def _recursive_visit(self, body: list[ast.stmt], *args: Any, **kwargs: Any) -> Any:
        owner, bounds = self.current_ast_stack[-1], self.function.bounds
        with bounds.scope():
            if isinstance(owner, ast.For):
                bounds.enter(owner)
            elif isinstance(owner, ast.If | ast.While):
                bounds.assume(owner.test, body is owner.body)
            return super()._recursive_visit(body, *args, **kwargs)

    def visit_For(self, node: Any) -> Any:
        if isinstance(node.iter, ast.Call) and len(node.iter.args) == 3:
            step = self.function.bounds.value(node.iter.args[2])
            is_rising = step is None or self.function.bounds.proves(step)
            if not is_rising and step.is_Integer:
                node.iter.args[2] = syntax.placed(ast.Constant(int(step)), node)
            elif not is_rising and getattr(node.iter.func, "id", None) == "range":
                for statement in loops.counted_upwards(node):
                    self.visit_TopLevel(statement)
                return None
        return super().visit_For(node)

    def _parse_for_iterator(self, node: Any) -> Any:
        parsed = super()._parse_for_iterator(node)
        for limit in (each for limits in parsed[1] for each in limits):
            if ops.descriptor(self, limit) is not None and ops.dtype_of(self, limit).kind == "f":
                raise self.refusal("the limits of a range must be integers")
        return parsed

    def visit_While(self, node: ast.While) -> Any:
        self.function.bounds.forget(node)
        return super().visit_While(node)

    def visit_If(self, node: ast.If) -> Any:
        outcome = checks.outcome(self, node.test) if checks.raises(node) else None
        if outcome is None:
            return super().visit_If(node)
        for statement in node.body if outcome else node.orelse:
            self.visit_TopLevel(statement)
        return None

    def _visit_test(self, node: Any) -> Any:
        """DaCe copies a simple test as text, though a name's data may be called otherwise."""
        if self._is_test_simple(node):
            node = syntax.renamed(node, self.variables)
        return super()._visit_test(node)

    def _visit_assign(
        self, node: Any, target: Any, op: str | None, dtype: Any = None, is_return: bool = False
    ) -> Any:
        if is_return or dtype is not None:
            self.function.bounds.forget(node)
            return super()._visit_assign(node, target, op, dtype, is_return)
        targets = list(getattr(target, "elts", [target]))
        sources = list(getattr(node.value, "elts", [node.value]))
        names = [each.id for each in targets if isinstance(each, ast.Name)]
        for name in set(names) & self.function.findings.numbers.keys() - self.bound.keys():
            assignments.declare_number(self, name, self.function.findings.numbers[name])
        unbound = {name for name in names if name not in self.variables | self.scope_vars}
        known = [self.function.bounds.value(each) for each in sources]
        if op is not None:
            whole = ast.BinOp(target, getattr(ast, _OPERATOR_NAMES[op])(), node.value)
            known = [self.function.bounds.value(whole)]
        values = []
        for self.default_output_index, source in enumerate(sources):
            values += [value for value, _ in self._gettype(source)]
        self.default_output_index = 0
        if len(values) != len(targets) or any(hasattr(each, "elts") for each in targets):
            self.function.bounds.forget(node)
            return super()._visit_assign(_with_value(node, values), target, op)
        if len(known) != len(values):
            known = [None if isinstance(v, str) else self.function.bounds.size(v) for v in values]
        for at, value in enumerate(values[1:], 1):  # As in `a, b = b, a`.
            if set(self.names_of(value)) & set(names) and ops.is_number(self.sdfg.arrays[value]):
                values[at] = _INTRINSICS[rebinding.COPY](self, value)
                ops.set_weak(self.sdfg.arrays[values[at]], ops.is_weak(self.sdfg.arrays[value]))
        for each, value in zip(targets, values, strict=True):
            if getattr(each, "id", None) in unbound and self.variables.get(each.id) != value:
                self.variables.pop(each.id, None)  # An intermediate result has taken the name.
            self._assign(node, each, op, value, getattr(each, "id", None) in unbound)
        for each, number in zip(targets, known, strict=True):
            if isinstance(each, ast.Name):
                is_integer = ops.dtype_of(self, self.bound.get(each.id)).kind in "iu"
                self.function.bounds.assign(each.id, number if is_integer else None)
        return [(value, None) for value in values]

    def _assign(self, node: Any, target: Any, op: str | None, value: Operand, is_new: bool) -> None:
        operator, name = _OPERATOR_NAMES.get(op), syntax.base_name(target) or ""
        own = self.bound.get(name)
        if is_new:
            assignments.first_binding(self, node, name, value)
        elif isinstance(target, ast.Name) and own is not None:
            desc = self.sdfg.arrays[own]
            if ops.is_number(desc) and (isinstance(desc, dace.data.Scalar) or op is None):
                is_sum = op is not None or name in {n.id for n in syntax.names_in(node.value)}
                assignments.check_number(self, name, operator, value, is_sum)
            elif op is None and isinstance(desc, dace.data.Array):
                assignments.check_rebinding(self, node, name, value)
        is_scattered = isinstance(target, ast.Subscript) and self._has_index_array(target)
        is_masked = isinstance(target, ast.Subscript) and self._has_index_array(target, "b")
        needs_plain = operator and assignments.needs_plain_operator(self, operator, target, value)
        if operator and (is_scattered or needs_plain):
            read = syntax.copied(target.value if is_masked else target)
            read.ctx = ast.Load()
            whole = syntax.placed(ast.BinOp(read, getattr(ast, operator)(), read), node)
            op, value = None, ops.plain(self, self._visit_op(whole, read, value))
            if isinstance(target, ast.Name) and ops.shape(self, own):
                everything = ast.Subscript(syntax.name(name), ast.Slice(), ast.Store())
                target = syntax.placed(everything, node)
        if is_scattered and ops.shape(self, value) and not self.map_symbols:
            loop = loops.scatter(self, target, self.apart_from(own or name, value))
            if loop is not None:
                self.visit_TopLevel(loop)
                return
        if isinstance(target, ast.Subscript):
            target, value = self._stored(target, value)
        is_direct = value in self.views and self.views[value][1].data == own
        if own is not None and not is_new and not is_direct:
            value = self.apart_from(own, value) if op or not isinstance(target, ast.Name) else value
        super()._visit_assign(_with_value(node, [value]), target, op)
        if is_new and isinstance(desc := self.defined.get(name), dace.data.Scalar):
            ops.set_weak(desc, ops.is_python_number(ops.sample(self, value)))
            if ops.is_constant(value):
                self.function.starts[name] = value

    def _has_index_array(self, target: ast.Subscript, kinds: str = "iu") -> bool:
        """Evaluates the indices that may be arrays, and leaves their names in the target."""
        parts = getattr(target.slice, "elts", [target.slice])
        for at, part in enumerate(parts):
            is_plain = isinstance(part, ast.Slice | ast.Constant | ast.Name | ast.List | ast.Tuple)
            if not is_plain and self.function.bounds.value(part) is None:
                parts[at] = self.spelt(self.visit(part), part)
        if not hasattr(target.slice, "elts"):
            target.slice = parts[0]
        found = [self.defined.get(part.id) for part in parts if isinstance(part, ast.Name)]
        return any(
            isinstance(desc, dace.data.Array)
            and not ops.is_number(desc)
            and desc.dtype.as_numpy_dtype().kind in kinds
            for desc in found
        )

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

    def _stored(self, target: ast.Subscript, value: Operand) -> tuple[ast.Subscript, Operand]:
        if getattr(target.value, "attr", None) in assignments.COPIED_VIEWS:
            raise self.refusal(
                f"DaCe would write into a copy here, as its .{target.value.attr} is one"
            )
        target = copy.copy(target)
        if isinstance(target.value, ast.Subscript) and not self.map_symbols:
            view = syntax.copied(target.value)
            view.ctx = ast.Load()
            if indices.may_wrap(self.function.bounds, target):
                target.value = self.spelt(self.visit(view), target)
        desc = self.defined.get(getattr(target.value, "id", ""))
        if isinstance(desc, dace.data.Array):
            subscript = indices.Subscript(self, self.function.bounds, is_read=False)
            target.slice = subscript.mended(target.slice, desc.shape)
            value = self._reversed(value, subscript.reversed_axes)
        return target, value

    def _reversed(self, value: Operand, axes: list[int]) -> Operand:
        rank = len(ops.shape(self, value))
        present = [rank + axis for axis in axes if rank + axis >= 0]
        return ops.reversed_copy(self, value, present) if present else value

    # Expressions

    def visit_Subscript(self, node: ast.Subscript, inference: bool = False) -> Any:
        values = [value for value, _ in self._gettype(node.value)]
        mended = copy.copy(node)
        mended.value = values
        subscript = indices.Subscript(self, self.function.bounds, is_read=True)
        if len(values) == 1 and (shape := ops.shape(self, values[0])):
            mended.slice = subscript.mended(node.slice, shape)
        result = super().visit_Subscript(mended, inference)
        if subscript.reversed_axes:
            self.last_reversed = node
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
        result = arithmetic.operation(self, name, operands)
        if name in ("And", "Or") and not checks.is_test(self.current_ast_stack):
            result = arithmetic.chosen(self, name, *operands)
        elif name == "FloorDiv" and result is None and self._may_be_negative(op1, op2, operands):
            result = arithmetic.floor_quotient(*operands)
        elif result is None and self._may_overflow(name, op1, op2, operands):
            formula = arithmetic.OPERATORS[name][2].replace("** {1}", "** dace.uint64({1})")
            result = ops.elementwise(self, formula, operands, np.int64, np.int64)
        if result is None:
            result = super()._visit_op(
                node, *([each] for each in operands), *[None] * (op2 is None)
            )
        if isinstance(desc := ops.descriptor(self, result), dace.data.Scalar):
            ops.set_weak(desc, all(map(ops.is_python_number, samples)))
        return result

    def _may_overflow(self, name: str, op1: Any, op2: Any, operands: list[Operand]) -> bool:
        """Whether a product of loop variables may need more than the 32 bits that C++ gives it."""
        is_address = any(isinstance(each, ast.Subscript) for each in self.current_ast_stack)
        if name not in ("Mult", "Pow", "LShift") or is_address:
            return False
        if any(isinstance(v, str) or type(ops.sample(self, v)) is not int for v in operands):
            return False
        counters = {s for v in operands for s in getattr(v, "free_symbols", ())}
        counters &= self.symbols.keys()
        if not any(each.dtype == dace.int32 for each in counters):
            return False
        a, b = (self.function.bounds.largest(each) for each in (op1, op2))
        if a is None or b is None or (name != "Mult" and b > 64):
            return name == "Mult" and not any(map(ops.is_constant, operands))
        return bool(arithmetic.OPERATORS[name][0](a, b) >= 2**30)

    def _may_be_negative(self, op1: Any, op2: Any, operands: list[Operand]) -> bool:
        if not any(isinstance(each, sympy.Expr) for each in operands):
            return False
        bounds = self.function.bounds
        return not all(bounds.proves(bounds.value(each)) for each in (op1, op2))


def _with_value(node: Any, values: list[Operand]) -> Any:
    """An assignment whose right side has been computed."""
    result = copy.copy(node)
    result.value = values
    return result
