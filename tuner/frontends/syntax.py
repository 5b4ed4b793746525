"""Rewrites of a function's syntax tree that need no types, and questions about its names."""

import ast
import copy
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from dace.frontend.python.astutils import function_to_ast

Node = TypeVar("Node", bound=ast.AST)
#: Stands for a `raise`, which DaCe would remove before its parser sees it.
RAISE = "__raise"
_CPP_KEYWORDS = {
    *("new", "delete", "operator", "template", "this", "default", "case", "switch", "do", "auto"),
    *("signed", "unsigned", "long", "short", "double", "char", "const", "static", "register"),
}


def name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


def call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(name(function), list(arguments), [])


def assignment(target: str, value: ast.expr, place: ast.AST) -> ast.Assign:
    return placed(ast.Assign([ast.Name(target, ast.Store())], value), place)


def placed(node: Node, place: ast.AST) -> Node:
    """New syntax has the line of what it stands for."""
    return ast.fix_missing_locations(ast.copy_location(node, place))


def copied(node: Any) -> Any:
    """A deep copy that shares the objects which DaCe has put in as constants."""
    if isinstance(node, list):
        return [copied(each) for each in node]
    if not isinstance(node, ast.AST):
        return node
    result = copy.copy(node)
    if not isinstance(node, ast.Constant):
        for field, value in ast.iter_fields(node):
            setattr(result, field, copied(value))
    return result


def names_in(*nodes: ast.AST) -> list[ast.Name]:
    return [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)]


def stored_names(*nodes: ast.AST) -> Counter[str]:
    return Counter(n.id for n in names_in(*nodes) if isinstance(getattr(n, "ctx", 0), ast.Store))


def renamed(node: Node, names: Mapping[str, str]) -> Node:
    result: Node = copied(node)
    for each in names_in(result):
        each.id = names.get(each.id, each.id)
    return result


def base_name(node: ast.AST) -> str | None:
    """The `a` of `a[1:].T`."""
    match node:
        case (
            ast.Subscript(inner) | ast.Attribute(inner) | ast.Call(ast.Attribute(inner, "reshape"))
        ):
            return base_name(inner)
    return node.id if isinstance(node, ast.Name) else None


def written_in_place(*nodes: ast.AST) -> set[str]:
    """Names whose arrays may change: by an assignment, as an `out`, or in a helper."""
    written: list[ast.AST] = []
    for node in (each for root in nodes for each in ast.walk(root)):
        match node:
            case ast.Subscript(ctx=ast.Store()):
                written.append(node)
            case ast.AugAssign(target) | ast.keyword("out", target):
                written.append(target)
            case ast.Expr(ast.Call(function, arguments)):
                written += [function, *arguments]
            case ast.Call(ast.Constant(helper), arguments, keywords):
                written += _changed_by(helper, arguments, keywords)
    return {found for each in written if (found := base_name(each))}


def _changed_by(helper: Any, arguments: list[ast.expr], keywords: list[ast.keyword]) -> list[Any]:
    from_call = dict(zip(getattr(helper, "argnames", ()), arguments, strict=False))
    from_call |= {each.arg: each.value for each in keywords}
    if not hasattr(helper, "f"):
        return [*arguments, *from_call.values()]
    tree = function_to_ast(helper.f)[0]
    unsure = written_in_place(tree)
    for node in ast.walk(tree):  # What it names again or hands on may be changed there.
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            unsure.add(base_name(node.value) or "")
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            unsure.update(base_name(each) or "" for each in node.args)
    return [value for parameter, value in from_call.items() if parameter in unsure]


def is_read_later(identifier: str, statement: ast.stmt, enclosing: Iterable[ast.AST]) -> bool:
    """Whether a name's value may be needed after a statement, given what encloses it."""
    for scope in enclosing:
        uses = [each for each in names_in(scope) if each.id == identifier]
        uses.sort(key=lambda each: (each.lineno, isinstance(each.ctx, ast.Store)))
        later = [each for each in uses if each.lineno > (statement.end_lineno or statement.lineno)]
        candidates = later[:1] + (uses[:1] if isinstance(scope, ast.For | ast.While) else [])
        if any(isinstance(each.ctx, ast.Load) for each in candidates):
            return True
    return False


class Prepare(ast.NodeTransformer):
    """Makes `raise` and `assert` visible, and gives loops the meaning that they have in Python."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        arguments = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        reserved = stored_names(node).keys() & _CPP_KEYWORDS - arguments
        node = renamed(node, {each: f"{each}_" for each in reserved})
        counted: list[Any] = [each for each in ast.walk(node) if _is_counted(each)]
        inside = {
            id(each)
            for loop in ast.walk(node)
            if isinstance(loop, ast.For)
            for each in names_in(loop.target, *loop.body)
            if each.id in stored_names(loop.target)
        }
        #: Names that are loop variables, and are also used outside their loops.
        self.outliving = {each.id for each in names_in(*node.body) if id(each) not in inside}
        self.outliving |= arguments
        for loop in counted:
            self.outliving |= stored_names(loop.target).keys() & stored_names(*loop.body).keys()
        self.function = copied(node)
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        """In `total = count = 0` each name has a type of its own."""
        self.generic_visit(node)
        if not isinstance(node.value, ast.Constant):
            return node
        return [placed(ast.Assign([each], copied(node.value)), node) for each in node.targets]

    def visit_Raise(self, node: ast.stmt) -> ast.stmt:
        return placed(ast.Expr(call(RAISE)), node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        failed = ast.UnaryOp(ast.Not(), self.visit(node.test))
        return placed(ast.If(failed, [self.visit_Raise(node)], []), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        sides = [node.left, *node.comparators]
        pairs: list[ast.expr] = [
            ast.Compare(copied(left), [op], [right])
            for left, op, right in zip(sides, node.ops, sides[1:], strict=False)
        ]
        return node if len(pairs) == 1 else placed(ast.BoolOp(ast.And(), pairs), node)

    def visit_For(self, node: Any) -> Any:
        changed, before = stored_names(*node.body), []
        self.generic_visit(node)
        if not _is_counted(node):
            return node
        variable, own = node.target.id, f"{node.target.id}__{node.lineno}"
        # DaCe reads the limits again in each iteration.
        for position, limit in enumerate(node.iter.args):
            if isinstance(limit, ast.Name) and limit.id in changed:
                before.append(assignment(f"{own}_limit{position}", limit, node))
                node.iter.args[position] = placed(name(f"{own}_limit{position}"), node)
        # DaCe's loop variable is a counter: it steers the loop, and ends one step too far.
        if variable in self.outliving:
            node.target.id = own
            if variable not in changed:
                node.body = [renamed(each, {variable: own}) for each in node.body]
            if variable in changed or self._is_read_outside(variable):
                node.body.insert(0, assignment(variable, name(own), node))
        return [*before, node]

    def _is_read_outside(self, variable: str) -> bool:
        pending: list[ast.AST] = [self.function]
        while pending:
            node: Any = pending.pop()
            if isinstance(node, ast.AugAssign) and getattr(node.target, "id", None) == variable:
                return True
            if isinstance(node, ast.Name) and node.id == variable:
                if isinstance(node.ctx, ast.Load):
                    return True
            elif _is_counted(node) and node.target.id == variable not in stored_names(*node.body):
                pending += [node.iter, *node.orelse]
            else:
                pending += ast.iter_child_nodes(node)
        return False


def _is_counted(node: ast.AST) -> bool:
    match node:
        case ast.For(ast.Name(), ast.Call(ast.Name("range"))):
            return True
    return False
