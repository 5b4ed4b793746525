"""A Python tasklet as statements of the tree."""

import ast
from collections.abc import Sequence

import dace
from dace import Memlet, nodes

from tuner.errors import Illegal
from tuner.ir import library_nodes, python_code
from tuner.ir.expressions import Expr, Index, Load, cast
from tuner.ir.frames import Frame, dtype_of, element
from tuner.ir.tree import Assign, Block, If, Statement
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
    types = tasklet.in_connectors | tasklet.out_connectors
    for name, window, _ in inputs + outputs:
        given = types[name].base_type if isinstance(types[name], dace.pointer) else types[name]
        if given is not None and given.type is not None and dtype_of(given) != window.first.dtype:
            raise Illegal(f"a connector of the tasklet {tasklet.label} has a type of its own")
    if len({name for name, _, _ in inputs + outputs}) < len(inputs + outputs):
        raise Illegal(f"a connector of the tasklet {tasklet.label} has several edges")
    return _Body(frame, inputs, outputs).lift(tasklet.code.code)


class _Body:
    """DaCe reads single elements before the code and writes them after it, unless their memlets
    are dynamic or reduce."""

    def __init__(self, frame: Frame, inputs: Connections, outputs: Connections) -> None:
        self._frame, self._inputs, self._outputs = frame, inputs, outputs
        self._windows = {name: window for name, window, _ in inputs + outputs}
        self._wcr = {name: memlet.wcr for name, _, memlet in outputs}

    def lift(self, code: Sequence[ast.stmt]) -> list[Statement]:
        match code:
            case [ast.Assign([ast.Name(name) | ast.Subscript(ast.Name(name))])] if (
                name in self._wcr and len(self._wcr) == 1
            ):
                return list(self._block(code))
        before = [Assign(held, real) for held, real in self._hold(self._inputs)]
        after = [Assign(real, held) for held, real in self._hold(self._outputs)]
        return [*before, *self._block(code), *after]

    def _hold(self, connections: Connections) -> list[tuple[Load, Load]]:
        pairs = []
        for name, window, memlet in connections:
            if window.is_single and not memlet.dynamic and not memlet.wcr:
                held = self._frame.names.scalar(name, window.first.dtype)
                self._windows[name] = Window.single(held)
                pairs.append((held, window.first))
        return pairs

    def _lookup(self, name: str, indices: Sequence[Index] | None) -> Expr:
        if self._wcr.get(name):
            raise Illegal(f"a tasklet reads `{name}`, to which it reduces")
        if name in self._windows:
            return element(self._windows[name], indices, name)
        return self._frame.lookup(name, indices)

    def _block(self, code: Sequence[ast.stmt]) -> Block:
        return Block(tuple(self._statement(s) for s in code if not isinstance(s, ast.Pass)))

    def _statement(self, code: ast.stmt) -> Statement:
        match code:
            case ast.Assign([target], value):
                return self._assign(target, python_code.value_of(value, self._lookup))
            case ast.AugAssign(target, operator, value):
                return self._statement(ast.Assign([target], ast.BinOp(target, operator, value)))
            case ast.If(condition, then, otherwise):
                test, outside = python_code.value_of(condition, self._lookup), self._windows
                blocks = []
                for branch in (then, otherwise):
                    # As in C++, a variable that a branch introduces ends with it.
                    self._windows = dict(outside)
                    blocks.append(self._block(branch))
                self._windows = outside
                return If(test, *blocks)
        raise Illegal(f"the loop tree has no statement like `{ast.unparse(code).splitlines()[0]}`")

    def _assign(self, target: ast.expr, value: Expr) -> Statement:
        name = ast.unparse(target.value if isinstance(target, ast.Subscript) else target)
        if name not in self._windows:
            if not name.isidentifier() or value.dtype is None or name in self._frame.symbols:
                raise Illegal(f"the type of `{name}` in a tasklet is not known")
            self._windows[name] = Window.single(self._frame.names.scalar(name, value.dtype))

        def lookup(other: str, indices: Sequence[Index] | None) -> Expr:
            is_target = other == name
            return (
                element(self._windows[name], indices, name)
                if is_target
                else self._lookup(other, indices)
            )

        place = python_code.value_of(target, lookup)
        assert isinstance(place, Load)
        operator = library_nodes.operator_of(self._wcr.get(name), place.dtype)
        return Assign(place, cast(value, place.dtype), operator)
