"""A Python tasklet as statements of the tree."""

import ast
import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import dace
from dace import Memlet, nodes
from dace.codegen.targets.cpp import DaCeKeywordRemover

from tuner.errors import Illegal
from tuner.ir import copies, functions, python_code
from tuner.ir.expressions import Expr, Index, Load, as_index, cast, index
from tuner.ir.frames import Frame, counted, counter, dtype_of, element
from tuner.ir.tree import Assign, Block, If, Statement, While
from tuner.ir.windows import Window

Connections = list[tuple[str, Window, Memlet]]


def lift_tasklet(
    frame: Frame, tasklet: nodes.Tasklet, inputs: Connections, outputs: Connections
) -> list[Statement]:
    if tasklet.language != dace.Language.Python or tasklet.side_effects:
        raise Illegal(f"the tasklet {tasklet.label} is not plain Python")
    extra = (tasklet.code_global, tasklet.code_init, tasklet.code_exit)
    if any(code.as_string for code in extra) or tasklet.state_fields:
        raise Illegal(f"the tasklet {tasklet.label} has code outside its body")
    types, by_value = tasklet.in_connectors | tasklet.out_connectors, set()
    for name, window, memlet in inputs + outputs:
        require_same_type(tasklet, types[name], window)
        if not isinstance(types[name], dace.pointer) and not memlet.dynamic:
            if _is_one_element(memlet):
                by_value.add(name)
            elif types[name] is not None and types[name].type is not None:
                raise Illegal(f"the tasklet {tasklet.label} takes an array as one number")
    if len({name for name, _, _ in inputs + outputs}) < len(inputs + outputs):
        raise Illegal(f"a connector of the tasklet {tasklet.label} has several edges")
    code = tasklet.code.code
    if any(isinstance(part, ast.Pow) for statement in code for part in ast.walk(statement)):
        folding = _FoldedExponents(frame.sdfg.constants)
        code = [folding.visit(copy.deepcopy(statement)) for statement in code]
    return _Body(frame, inputs, outputs, by_value).lift(code)


def require_same_type(node: nodes.Node, connector: Any, window: Window) -> None:
    given = connector.base_type if isinstance(connector, dace.pointer) else connector
    if given is not None and given.type is not None and dtype_of(given) != window.first.dtype:
        raise Illegal(f"a connector of {node.label} has a type of its own")


def _is_one_element(memlet: Memlet) -> bool:
    subset = memlet.subset
    return all(first == last for first, last, _ in subset.ranges) or subset.num_elements() == 1


class _FoldedExponents(ast.NodeTransformer):
    """In a tasklet, and nowhere else, DaCe computes a constant exponent with Python's rules."""

    def __init__(self, constants: dict[str, Any]) -> None:
        self._constants = constants

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.Pow) and not isinstance(node.right, ast.Constant):
            folding = DaCeKeywordRemover(None, {}, self._constants, None)
            folding.generic_visit = lambda inner: inner
            folding.visit_BinOp(node)
        return self.generic_visit(node)


class _Body:
    """DaCe reads the connectors that are passed by value before the code, and writes them after
    it. The others are accessed in place."""

    def __init__(
        self, frame: Frame, inputs: Connections, outputs: Connections, by_value: set[str]
    ) -> None:
        self._frame, self._inputs, self._outputs = frame, inputs, outputs
        self._by_value = by_value
        self._windows = {name: window for name, window, _ in inputs + outputs}
        self._wcr = {name: memlet.wcr for name, _, memlet in outputs}
        self._counters: dict[str, Expr] = {}

    def lift(self, code: Sequence[ast.stmt]) -> list[Statement]:
        match code:
            case [ast.Assign([ast.Name(name) | ast.Subscript(ast.Name(name))])] if (
                name in self._wcr and len(self._wcr) == 1
            ):
                return list(self._block(code))
        before = [Assign(held, real) for held, real, _ in self._hold(self._inputs)]
        after = [
            copies.update(real, held, memlet.wcr)
            for held, real, memlet in self._hold(self._outputs)
        ]
        return [*before, *self._block(code), *after]

    def _hold(self, connections: Connections) -> Iterator[tuple[Load, Load, Memlet]]:
        for name, window, memlet in connections:
            if name in self._by_value:
                held = self._frame.names.scalar(name, window.first.dtype)
                self._windows[name], self._wcr[name] = Window.single(held), None
                yield held, window.first, memlet

    def _lookup(self, name: str, indices: Sequence[Index] | None) -> Expr:
        if self._wcr.get(name):
            raise Illegal(f"a tasklet reads `{name}`, to which it reduces")
        if name in self._counters and indices is None:
            return self._counters[name]
        if name in self._windows:
            return element(self._windows[name], indices, name)
        if indices is not None and name not in self._frame.constants:
            raise Illegal(f"a tasklet reads `{name}` without a connector")
        return self._frame.lookup(name, indices)

    def _value(self, code: ast.expr) -> Expr:
        return python_code.value_of(code, self._lookup)

    def _block(self, code: Sequence[ast.stmt]) -> Block:
        """As in C++, a variable that a block introduces ends with it."""
        outside, self._windows = self._windows, dict(self._windows)
        block = Block(tuple(each for statement in code for each in self._statement(statement)))
        self._windows = outside
        return block

    def _statement(self, code: ast.stmt) -> list[Statement]:
        match code:
            case ast.Pass():
                return []
            case ast.Assign([target], value):
                return [self._assign(target, self._value(value))]
            case ast.AugAssign(target, operator, value) if self._name(target) in self._windows:
                return [self._assign(target, self._value(ast.BinOp(target, operator, value)))]
            case ast.AnnAssign(ast.Name(name) as target, kind, ast.expr() as value) if ast.unparse(
                kind
            ) in functions.CASTS and not self._wcr.get(name):
                dtype = functions.CASTS[ast.unparse(kind)]
                return [self._assign(target, cast(self._value(value), dtype))]
            case ast.If(condition, then, otherwise):
                return [If(self._value(condition), self._block(then), self._block(otherwise))]
            case ast.While(condition, body, []):
                return [While(self._value(condition), self._block(body))]
            case ast.For(
                ast.Name(name), ast.Call(ast.Name("range"), [_, *_] as given, []), body, []
            ):
                return [self._for(name, given, body)]
        shown = ast.unparse(ast.fix_missing_locations(code)).splitlines()[0]
        raise Illegal(f"the loop tree has no statement like `{shown}`")

    def _for(self, name: str, given: list[ast.expr], body: list[ast.stmt]) -> Statement:
        """DaCe's `range` counts in 32 bits. Where it ends at all, it agrees with Python's."""
        bounds = [as_index(self._value(bound)) for bound in given]
        first, stop = bounds[:2] if len(bounds) > 1 else (index(0), bounds[0])
        step = bounds[2] if len(bounds) > 2 else index(1)
        if step.terms or not step.constant or name in self._windows or name in self._counters:
            raise Illegal(f"a tasklet's loop over `{name}` has no fixed step, or reuses a name")
        last = stop - (1 if step.constant > 0 else -1)
        loop, value = counted(self._frame.names.fresh(name), first, last, step)
        self._counters[name] = counter(value, "int32")
        loop = replace(loop, body=self._block(body))
        del self._counters[name]
        if (first.arrays | stop.arrays) & loop.writes:
            raise Illegal(f"a tasklet's loop over `{name}` changes its own range")
        return loop

    @staticmethod
    def _name(target: ast.expr) -> str:
        return ast.unparse(target.value if isinstance(target, ast.Subscript) else target)

    def _assign(self, target: ast.expr, value: Expr) -> Statement:
        name = self._name(target)
        if name not in self._windows:
            is_symbol = name in self._frame.symbols or name in self._frame.sdfg.symbols
            if not isinstance(target, ast.Name) or is_symbol or name in self._counters:
                raise Illegal(f"a tasklet assigns to `{name}`, which is not its own")
            if value.dtype is None:
                raise Illegal(f"the type of `{name}` in a tasklet is not known")
            self._windows[name] = Window.single(self._frame.names.scalar(name, value.dtype))

        def lookup(other: str, indices: Sequence[Index] | None) -> Expr:
            if other == name:
                return element(self._windows[name], indices, name)
            return self._lookup(other, indices)

        place = python_code.value_of(target, lookup)
        assert isinstance(place, Load)
        return copies.update(place, value, self._wcr.get(name))
