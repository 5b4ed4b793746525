"""Tests in a function: which of them guard a `raise`, and which are settled before it runs."""

import ast
from typing import Any

import dace
import numpy as np
from dace.frontend.python.astutils import evalnode
from dace.frontend.python.newast import ProgramVisitor

from tuner.frontends import operands as ops
from tuner.frontends import syntax
from tuner.frontends.bounds import Bounds


def raises(node: ast.AST) -> bool:
    return any(each.id == syntax.RAISE for each in syntax.names_in(node))


def leaves(body: list[ast.stmt]) -> bool:
    return bool(body) and isinstance(body[-1], ast.Continue | ast.Break | ast.Return)


def is_test(stack: list[ast.AST]) -> bool:
    """Whether only the truth of the innermost expression matters."""
    for node in reversed(stack):
        if not isinstance(node, ast.BoolOp):
            is_negation = isinstance(getattr(node, "op", None), ast.Not)
            return is_negation or isinstance(node, ast.If | ast.While)
    return False


def outcome(parser: ProgramVisitor, test: ast.expr) -> bool | None:
    """The value of a test that depends only on shapes, types and the ranges of loops."""
    bounds: Bounds = parser.function.bounds
    for truth in (True, False):
        if bounds.decides(test, truth):
            return truth
    known: dict[str, Any] = {**parser.globals, "isinstance": _is_instance}
    for name in {each.id for each in syntax.names_in(test)}:
        value, defined = bounds.value(syntax.name(name)), parser.defined.get(name)
        if value is not None and value.is_Integer:
            known[name] = int(value)
        elif isinstance(defined, dace.data.Data):
            known[name] = _Outline(defined)
        elif isinstance(defined, dace.symbol):
            known[name] = _Unknown(name)
    try:
        return bool(evalnode(test, known))
    except (SyntaxError, TypeError):
        return None


class _Unknown:
    """A value that is only known to equal itself."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name

    def __eq__(self, other: object) -> bool:
        if self.name is None or getattr(other, "name", None) != self.name:
            raise TypeError
        return True

    def __bool__(self) -> bool:
        raise TypeError


class _Outline(_Unknown):
    """An array or a number without its content."""

    def __init__(self, desc: Any) -> None:
        super().__init__()
        sizes = desc.shape if isinstance(desc, dace.data.Array) else ()
        self.shape = tuple(
            _Unknown(str(n)) if dace.symbolic.issymbolic(n) else int(n) for n in sizes
        )
        self.ndim, self.dtype = len(sizes), desc.dtype.as_numpy_dtype()
        one = np.ones(1, self.dtype)
        self.example = one if sizes else one.item() if ops.is_weak(desc) else one[0]

    def __len__(self) -> Any:
        return self.shape[0]


def _is_instance(value: Any, kinds: Any) -> bool:
    return isinstance(value.example if isinstance(value, _Outline) else value, kinds)
