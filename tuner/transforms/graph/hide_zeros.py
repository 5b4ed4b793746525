"""Keeping a NaN or an infinity that meets a stored zero, once fusion has shown it to the compiler.

Under DaCe's flags, GCC's SIMD code takes `x * 0.0` for zero. `ir/zero_factors.py` sees to the loops
that we write ourselves, and this transform to the tasklets of a graph.
"""

import ast
import collections
import copy
import enum
from collections.abc import Mapping
from typing import Any

import networkx
from dace import SDFG, SDFGState, nodes
from dace.properties import CodeBlock

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.ir.functions import ROUNDED, TIMES
from tuner.measure import machine
from tuner.transforms.graph.keep_rounding import DEFINITION, is_python
from tuner.transforms.transform import Transform, any_device


class _Seen(enum.IntEnum):
    """What a compiler may know of a value."""

    NOT_ZERO, MAYBE_ZERO, NOTHING = range(3)


#: What is known of each connector and variable of a tasklet.
_Names = Mapping[str, _Seen]


def hide_zeros(region: Region, config: None = None) -> None:
    """Each factor that comes from constants or truth values, and may be zero, is made opaque.

    w[i] = 0.0                      w[i] = 0.0
    b[i] = w[i] * a[i]      ->      b[i] = tuner_times(w[i], a[i])
    """
    root = region.sdfg
    if root.parent is not None or machine.uses_gpu(root):
        raise Illegal("only a whole program for CPUs has its zeros hidden")
    memory = _Memory(root)
    changed = [
        _hide_in(state, node, memory.inputs(state, node))
        for node, state in root.all_nodes_recursive()
        if is_python(node) and "*" in node.code.as_string
    ]
    if not any(changed):
        raise Illegal("no factor is a stored zero")
    root.append_global_code(DEFINITION)


class _Memory:
    """What a compiler may know of each array, if it sees all writes to it."""

    def __init__(self, root: SDFG) -> None:
        self._same = networkx.utils.UnionFind()
        writes, zeroed = [], []
        for node, state in root.all_nodes_recursive():
            if isinstance(node, nodes.NestedSDFG):
                for edge in (e for e in state.all_edges(node) if e.data.data):
                    inner = edge.dst_conn if edge.dst is node else edge.src_conn
                    self._same.union((state.sdfg, edge.data.data), (node.sdfg, inner))
            elif isinstance(node, nodes.CodeNode | nodes.AccessNode):
                writes += [(state, e) for e in state.out_edges(node) if e.data.data]
                zeroed += [(state.sdfg, node.data)] if getattr(node, "setzero", False) else []
        self._writes = collections.defaultdict(list)
        for state, edge in writes:
            end = state.memlet_path(edge)[-1].dst
            if isinstance(end, nodes.AccessNode):
                self._writes[self._same[state.sdfg, end.data]].append((state, edge))
        self._zeroed = {self._same[each] for each in zeroed}
        self._known = dict.fromkeys(self._zeroed - self._writes.keys(), _Seen.MAYBE_ZERO)
        while found := self._newly_known():
            self._known |= found

    def inputs(self, state: SDFGState, node: nodes.Node) -> dict[str, _Seen]:
        edges = (edge for edge in state.in_edges(node) if edge.data.data)
        return {edge.dst_conn: self._of(state, edge.data.data) for edge in edges}

    def _of(self, state: SDFGState, name: str) -> _Seen:
        return self._known.get(self._same[state.sdfg, name], _Seen.NOTHING)

    def _newly_known(self) -> dict[Any, _Seen]:
        found: dict[Any, _Seen] = {}
        for array in self._writes.keys() - self._known.keys():
            seen = max(self._written(*write) for write in self._writes[array])
            if seen is not _Seen.NOTHING:
                found[array] = _Seen.MAYBE_ZERO if array in self._zeroed else seen
        return found

    def _written(self, state: SDFGState, edge: Any) -> _Seen:
        if edge.data.wcr:
            return _Seen.NOTHING
        if isinstance(edge.src, nodes.AccessNode):
            return self._of(state, edge.src.data)
        names = self.inputs(state, edge.src)
        if isinstance(edge.src, nodes.LibraryNode):
            return max([_Seen.MAYBE_ZERO, *names.values()])
        return _assigned(edge.src, names).get(edge.src_conn, _Seen.NOTHING)


def _assigned(tasklet: nodes.Tasklet, inputs: _Names) -> dict[str, _Seen]:
    """The inputs, and what the tasklet assigns. One branch that gives a zero is enough."""
    values: dict[str, list[_Seen]] = {}
    names = dict(inputs)
    for statement in tasklet.code.code if is_python(tasklet) else ():
        for part in ast.walk(statement):
            match part:
                case ast.Assign([ast.Name(name) | ast.Subscript(ast.Name(name))], value):
                    values.setdefault(name, []).append(_seen(value, names))
                    names[name] = _either(values[name])
    return names


def _either(ways: list[_Seen]) -> _Seen:
    return _Seen.MAYBE_ZERO if _Seen.MAYBE_ZERO in ways else max(ways)


def _seen(value: ast.expr, names: _Names) -> _Seen:
    def of(*operands: ast.expr) -> list[_Seen]:
        return [_seen(each, names) for each in operands]

    match value:
        case ast.Constant(number):
            return _Seen.NOT_ZERO if number else _Seen.MAYBE_ZERO
        case ast.Name(name) | ast.Subscript(ast.Name(name)):
            return names.get(name, _Seen.NOTHING)
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
            return _Seen.MAYBE_ZERO
        case ast.IfExp(_, then, otherwise):
            return _either(of(then, otherwise))
        case ast.UnaryOp(_, operand):
            return _seen(operand, names)
        case ast.BinOp(left, ast.Mult() | ast.Div(), right):
            return max(of(left, right))
        case ast.BinOp(left, _, right):
            return max(_Seen.MAYBE_ZERO, *of(left, right))
        case ast.Call(function, [_, *_] as operands) if (name := ast.unparse(function)) != ROUNDED:
            if name in ("min", "max", "Min", "Max") or name.startswith("dace.float"):
                return _either(of(*operands))
            return max(_Seen.MAYBE_ZERO, *of(*operands))
    return _Seen.NOTHING


def _hide_in(state: SDFGState, tasklet: nodes.Tasklet, inputs: _Names) -> bool:
    arrays = (state.sdfg.arrays[e.data.data] for e in state.all_edges(tasklet) if e.data.data)
    has_floats = any(each.dtype.as_numpy_dtype().kind in "fc" for each in arrays)
    if not has_floats or all(each is _Seen.NOTHING for each in inputs.values()):
        return False
    code = copy.deepcopy(ast.Module(tasklet.code.code, []))
    before = ast.unparse(code)
    after = ast.unparse(_Hiding(_assigned(tasklet, inputs)).visit(code))
    if after != before:
        tasklet.code = CodeBlock(after)
    return after != before


class _Hiding(ast.NodeTransformer):
    def __init__(self, names: _Names) -> None:
        self._names = names

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        seen = _seen(node.left, self._names), _seen(node.right, self._names)
        self.generic_visit(node)
        if not isinstance(node.op, ast.Mult) or set(seen) != {_Seen.MAYBE_ZERO, _Seen.NOTHING}:
            return node
        operands = [node.left, node.right]
        is_first = seen[0] is _Seen.MAYBE_ZERO
        return ast.Call(ast.Name(TIMES), operands if is_first else operands[::-1], [])


HIDE_ZEROS = Transform(
    "hide_zeros",
    hide_zeros,
    summary="Keeps the compiler from taking a NaN times a stored zero for zero.",
    kind="program",
    devices=any_device,
    safe_with_overlap=True,
    selectable=False,
)
