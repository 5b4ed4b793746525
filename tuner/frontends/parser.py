"""DaCe's parser, with Python's meaning where the two differ.

Whatever DaCe translates rightly is left to it, so a function that needs no mend gets DaCe's SDFG.
"""

import ast
import contextvars
import copy
from typing import Any

import dace
from dace.frontend.python.newast import augassign_ops
from dace.utils import find_new_name

from tuner.frontends import (
    arithmetic,
    assignments,
    checks,
    helpers,
    indices,
    loops,
    rebinding,
    syntax,
)
from tuner.frontends import operands as ops
from tuner.frontends.expressions import ExpressionParser
from tuner.frontends.findings import ParseAttempt
from tuner.frontends.operands import Operand

current_function: contextvars.ContextVar[ParseAttempt] = contextvars.ContextVar("current_function")
_OPERATOR_NAMES = {sign: name for name, sign in augassign_ops.items()}


class PythonParser(ExpressionParser):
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
        helpers.NameHandedBack(findings.handed_back).visit(tree)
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
            step: Any = self.function.bounds.value(node.iter.args[2])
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

    def _add_loop_region(self, condition_expr: str, label: str, *args: Any, **kwargs: Any) -> Any:
        """One line gives several loops if it is unrolled or written out for several cases."""
        taken = {block.label for block in self.sdfg.all_control_flow_blocks()}
        return super()._add_loop_region(
            condition_expr, find_new_name(label, taken), *args, **kwargs
        )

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

    def _is_test_simple(self, node: Any) -> bool:
        """SymPy would settle `x != x` and `x < np.inf`."""
        sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
        names = [each.id for each in sides if isinstance(each, ast.Name)]
        is_finite = not any(arithmetic.is_infinite(getattr(each, "value", 0)) for each in sides)
        return is_finite and len(set(names)) == len(names) and super()._is_test_simple(node)

    def _visit_test(self, node: Any) -> Any:
        """DaCe copies a simple test as text, though a name's data may be called otherwise."""
        if self._is_test_simple(node):
            node = syntax.renamed(node, self.variables)
        return super()._visit_test(node)

    def _visit_assign(
        self, node: Any, target: Any, op: str | None, dtype: Any = None, is_return: bool = False
    ) -> Any:
        if dtype is not None:
            self.function.bounds.forget(node)
            return super()._visit_assign(node, target, op, dtype)
        targets = list(getattr(target, "elts", [target]))
        sources = list(getattr(node.value, "elts", [node.value]))
        names = [each.id for each in targets if isinstance(each, ast.Name)]
        if is_return:
            values = self._values(sources)
            if len(values) == len(names):
                values = assignments.returned(self, names, values)
            return super()._visit_assign(_with_value(node, values), target, op, is_return=True)
        helpers.note_handed_back(self, node)
        for name in set(names) & self.function.findings.numbers.keys() - self.bound.keys():
            assignments.declare_number(self, name, self.function.findings.numbers[name])
        unbound = {name for name in names if name not in self.variables | self.scope_vars}
        known = [self.function.bounds.value(each) for each in sources]
        if op is not None:
            whole = ast.BinOp(target, getattr(ast, _OPERATOR_NAMES[op])(), node.value)
            known = [self.function.bounds.value(whole)]
        values = self._values(sources)
        if len(values) != len(targets) or any(hasattr(each, "elts") for each in targets):
            self.function.bounds.forget(node)
            return super()._visit_assign(_with_value(node, values), target, op)
        if len(known) != len(values):
            known = [None if isinstance(v, str) else self.function.bounds.size(v) for v in values]
        for at, value in enumerate(values[1:], 1):  # As in `a, b = b, a`.
            if set(self.names_of(value)) & set(names) and ops.is_number(self.sdfg.arrays[value]):
                values[at] = ops.copy(self, value)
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

    def _values(self, sources: list[ast.expr]) -> list[Operand]:
        values = []
        for position, source in enumerate(sources):
            self.default_output_index = position
            values += [value for value, _ in self._gettype(source)]
        self.default_output_index = 0
        return values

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
                if name in self.function.findings.numbers and ops.is_constant(value):
                    value = ops.dace_call(self, "numpy.full_like", own, value)
                assignments.check_rebinding(self, node, name, value)
        is_scattered = isinstance(target, ast.Subscript) and self._has_index_array(target)
        is_masked = isinstance(target, ast.Subscript) and self._has_index_array(target, "b")
        needs_plain = operator and assignments.needs_plain_operator(self, operator, target, value)
        is_variable = isinstance(target, ast.Name) and not self.map_symbols
        if (
            operator
            and is_variable
            and self._may_overflow(operator, target, node.value, [own, value])
        ):
            op, value = None, arithmetic.in_64_bits(self, operator, [own, value])
        elif operator and (is_scattered or needs_plain):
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
            value = value if op else ops.fitted(self, value, own)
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

    def _stored(self, target: Any, value: Operand) -> tuple[ast.Subscript, Operand]:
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


def _with_value(node: Any, values: list[Operand]) -> Any:
    """An assignment whose right side has been computed."""
    result = copy.copy(node)
    result.value = values
    return result
