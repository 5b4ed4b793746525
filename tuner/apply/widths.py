"""Keeping 64-bit arithmetic when sizes become constants.

A literal is a 32-bit `int` in the generated code, and so is the counter of a map whose bounds are
literals. That is harmless where no intermediate value can reach 2**31.
"""

import ast
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import dace
import numpy as np
from dace import SDFG, nodes
from dace.properties import CodeBlock
from dace.sdfg.state import LoopRegion

from tuner.cutouts.terms import IDENTIFIER
from tuner.cutouts.usage import control_flow_code

_LIMIT = 2**31
#: What a 32-bit variable is taken to reach in an index or a loop bound.
_INDEX = 2**30
_WIDE_CASTS = ("int64", "uint64", "float16", "float32", "float64", "complex64", "complex128")


def keep_wide(sdfg: SDFG, sizes: Mapping[str, float]) -> bool:
    """Add casts to the tasklets that need them once the `sizes` are literals.

    Returns false if an index, a condition or C++ code might overflow, as no cast can go there.
    """
    bounds = {name: abs(size) for name, size in sizes.items()}
    narrowed = {name for name in sizes if _is_wide(sdfg.symbols.get(name))}
    if narrowed:
        _declare_assigned(sdfg)
    reach = _Reach(sdfg, bounds, narrowed)
    for name, ends in _counters(sdfg):
        bounds[name] = max(bounds.setdefault(name, 0), *map(reach.of_text, ends))
        if any(map(reach.is_affected, ends)):
            narrowed.add(name)
    if narrowed and any(map(reach.overflows, _expressions(sdfg))):
        return False
    for state, node in ((each, node) for each in sdfg.states() for node in each.nodes()):
        if isinstance(node, nodes.Tasklet) and not _widen(state, node, bounds, narrowed):
            return False
        if isinstance(node, nodes.NestedSDFG):
            passed = {
                name: reach.of_text(str(value))
                for name, value in node.symbol_mapping.items()
                if bounds.keys() >= set(IDENTIFIER.findall(str(value)))
            }
            if not keep_wide(node.sdfg, passed):
                return False
    return True


def _is_wide(dtype: Any) -> bool:
    return dtype in (dace.int64, dace.uint64)


def _declare_assigned(sdfg: SDFG) -> None:
    """DaCe takes the type of an undeclared variable from its first value."""
    types = {name: desc.dtype for name, desc in sdfg.arrays.items()} | sdfg.symbols
    for region in sdfg.all_control_flow_regions():
        found = region.new_symbols(types) if isinstance(region, LoopRegion) else {}
        for edge in region.edges():
            if edge.data.assignments.keys() - types.keys():
                found = edge.data.new_symbols(sdfg, types | found) | found
        for name in sorted(found.keys() - types.keys()):
            types[name] = found[name]
            if _is_wide(found[name]):
                sdfg.add_symbol(name, found[name])


def _counters(sdfg: SDFG) -> Iterator[tuple[str, list[str]]]:
    """With the expressions that bound them, outer ones first. A loop may become a map later."""
    for region in sdfg.all_control_flow_regions():
        if isinstance(region, LoopRegion) and region.loop_variable and region.init_statement:
            header = (region.init_statement, region.loop_condition)
            yield region.loop_variable, [code.as_string for code in header]
    for state in sdfg.states():
        children = state.scope_children()
        for node in (pending := list(children[None])):
            if isinstance(node, nodes.MapEntry):
                pending += children[node]
                for name, (first, last, _) in zip(node.map.params, node.map.range, strict=True):
                    yield name, [str(first), str(last)]


def _expressions(sdfg: SDFG) -> Iterable[str]:
    """All integer arithmetic outside tasklets. An offset is less than its array's total size."""
    found = {desc.total_size for desc in sdfg.arrays.values()}
    for state in sdfg.states():
        subsets = [s for e in state.edges() for s in (e.data.subset, e.data.other_subset) if s]
        for node in state.nodes():
            if isinstance(node, nodes.MapEntry):
                subsets.append(node.map.range)
            elif isinstance(node, nodes.NestedSDFG):
                found.update(node.symbol_mapping.values())
        found.update(bound for subset in subsets for each in subset.ndrange() for bound in each)
    exact = (each.expr if isinstance(each, dace.symbolic.SymExpr) else each for each in found)
    return {*map(str, exact), *control_flow_code(sdfg)}


class _Reach:
    """Upper bounds on the absolute values that would be computed in 32 bits.

    `bounds` are those of sizes and counters, of which the `narrowed` ones had 64 bits. Only the
    code of a tasklet has `connectors`.
    """

    def __init__(
        self,
        sdfg: SDFG,
        bounds: Mapping[str, float],
        narrowed: set[str],
        connectors: Mapping[str, Any] | None = None,
    ) -> None:
        self._sdfg, self._bounds, self._narrowed = sdfg, bounds, narrowed
        self._connectors, self._peak = connectors, 0.0

    def is_affected(self, text: str) -> bool:
        return not self._narrowed.isdisjoint(IDENTIFIER.findall(text))

    def of_text(self, text: str) -> float:
        try:
            return self._of(ast.parse(text))
        except (SyntaxError, OverflowError):
            self._peak = math.inf
            return math.inf

    def overflows(self, text: str) -> bool:
        self._peak = 0
        return self.is_affected(text) and max(self.of_text(text), self._peak) >= _LIMIT

    def _of(self, node: ast.AST) -> float:
        value = self._value(node)
        self._peak = max(self._peak, value)
        return value

    def _value(self, node: ast.AST) -> float:
        match node:
            case ast.Constant(value=int(number)):
                return abs(number) if abs(number) < _LIMIT else 1
            case ast.Name(id=name):
                return self._variable(name)
            case ast.Subscript(value=array, slice=index):
                self._of(index)
                return self._of(array)
            case ast.BinOp(left=left, op=op, right=right):
                return _combine(op, self._of(left), self._of(right))
            case ast.AugAssign(target=left, op=op, value=right):
                return _combine(op, self._of(left), self._of(right))
            case ast.Assign(value=value):
                return self._of(value)
            case ast.Call(func=function, args=arguments):
                name, values = ast.unparse(function).rpartition(".")[2], [*map(self._of, arguments)]
                if name in ("pow", "ipow", "left_shift") and len(values) == 2:
                    return _combine(ast.LShift() if "shift" in name else ast.Pow(), *values)
                return 1 if name in _WIDE_CASTS else max(values, default=1)
        return max(map(self._of, ast.iter_child_nodes(node)), default=1)

    def _variable(self, name: str) -> float:
        """One that is wide, or no integer, takes the arithmetic around it out of 32 bits."""
        if name in self._bounds and name not in (self._connectors or {}):
            return self._bounds[name]
        desc = self._sdfg.arrays.get(name)
        dtype = (self._connectors or {}).get(name) or (desc.dtype if desc else None)
        dtype = dtype or self._sdfg.symbols.get(name)
        if dtype is not None and (_is_wide(dtype) or not np.issubdtype(dtype.type, np.integer)):
            return 1
        if self._connectors is None:
            return _INDEX
        return _LIMIT if dtype == dace.uint32 else _LIMIT - 1


def _combine(op: ast.operator, left: float, right: float) -> float:
    match op:
        case ast.Mult():
            return left * right
        case ast.Pow():
            return float(left) ** right
        case ast.LShift():
            return left * 2.0**right
        case ast.Div() | ast.FloorDiv() | ast.RShift():
            return left
        case ast.Mod():
            return right
    return left + right


def _widen(
    state: dace.SDFGState, tasklet: nodes.Tasklet, bounds: Mapping[str, float], narrowed: set[str]
) -> bool:
    arrays, code = state.sdfg.arrays, tasklet.code.as_string or ""
    ends = [(e.dst_conn, e) for e in state.in_edges(tasklet)]
    ends += [(e.src_conn, e) for e in state.out_edges(tasklet)]
    connectors = {name: arrays[e.data.data].dtype for name, e in ends if not e.data.is_empty()}
    visible = narrowed - connectors.keys()
    reach = _Reach(state.sdfg, bounds, visible, connectors)
    if tasklet.language != dace.Language.Python:
        return not reach.is_affected(code)
    if reach.overflows(code):
        tasklet.code = CodeBlock(ast.unparse(_Cast(visible).visit(ast.parse(code))))
    return True


class _Cast(ast.NodeTransformer):
    def __init__(self, names: set[str]) -> None:
        self._names = names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._names and isinstance(node.ctx, ast.Load):
            return ast.parse(f"dace.int64({node.id})", mode="eval").body
        return node
