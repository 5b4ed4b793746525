"""The data that decides which addresses a program touches and which branches it takes."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any

import dace
import networkx
from dace import SDFG, SDFGState, nodes
from dace.libraries.standard import Reduce

from tuner.cutouts.terms import IDENTIFIER

#: Values flow between `(sdfg, name)` pairs and code nodes, and from some of them to this end.
_STEERS = "steers"
Flow = tuple[Any, Any]


def steering_arguments(sdfg: SDFG, *, tasklet_branches: bool = True) -> set[str]:
    """Arguments whose values can flow into an index, a range or a condition."""
    flows = networkx.DiGraph()
    flows.add_node(_STEERS)
    for owner in sdfg.all_sdfgs_recursive():
        flows.add_edges_from(_control_flow(owner))
        for state in owner.states():
            for node in state.nodes():
                flows.add_edges_from(_node(state, node, tasklet_branches))
            for edge in state.edges():
                flows.add_edges_from(_edge(owner, edge))
    sources = networkx.ancestors(flows, _STEERS)
    return {n for n, desc in sdfg.arrays.items() if not desc.transient and (sdfg, n) in sources}


def _from(owner: SDFG, text: str, target: Any) -> list[Flow]:
    return [((owner, word), target) for word in IDENTIFIER.findall(text)]


def _control_flow(owner: SDFG) -> Iterator[Flow]:
    for region in owner.all_control_flow_regions():
        for code in region.get_meta_codeblocks():
            yield from _from(owner, code.as_string, _STEERS)
        for edge in region.edges():
            yield from _from(owner, edge.data.condition.as_string, _STEERS)
            for symbol, value in edge.data.assignments.items():
                yield from _from(owner, value, (owner, symbol))
                yield from _from(owner, " ".join(re.findall(r"\[(.*)\]", value)), _STEERS)
    for desc in owner.arrays.values():
        yield from (((owner, symbol.name), _STEERS) for symbol in desc.free_symbols)


def _edge(owner: SDFG, edge: Any) -> Iterator[Flow]:
    if edge.data.is_empty():
        return
    array = (owner, edge.data.data)
    yield from (((owner, symbol), _STEERS) for symbol in edge.data.free_symbols)
    for node, connector in ((edge.src, edge.src_conn), (edge.dst, edge.dst_conn)):
        if isinstance(node, nodes.AccessNode):
            end: Any = (owner, node.data)
        elif isinstance(node, nodes.NestedSDFG):
            end = (node.sdfg, connector)
        elif isinstance(node, nodes.CodeNode):
            end = node
        else:
            continue
        yield (end, array) if node is edge.src else (array, end)


def _node(state: SDFGState, node: nodes.Node, branches: bool) -> Iterator[Flow]:
    owner = state.sdfg
    inputs = {e.dst_conn: e.data.data for e in state.in_edges(node) if e.dst_conn and e.data.data}
    steering: Iterable[str] = ()
    if isinstance(node, nodes.EntryNode):
        steering = [*node.free_symbols, *(c for c in inputs if not c.startswith("IN_"))]
    elif isinstance(node, nodes.NestedSDFG):
        for symbol, value in node.symbol_mapping.items():
            yield from _from(owner, str(value), (node.sdfg, symbol))
    elif isinstance(node, nodes.Tasklet) and node.language == dace.Language.Python:
        words = set(IDENTIFIER.findall(node.code.as_string)) - inputs.keys()
        yield from (((owner, word), node) for word in words & owner.symbols.keys())
        steering = _steering_variables(node, branches)
    elif isinstance(node, nodes.CodeNode) and not isinstance(node, Reduce):
        integers = dace.dtypes.INTEGER_TYPES
        steering = [c for c, name in inputs.items() if owner.arrays[name].dtype in integers]
    yield from (((owner, inputs.get(name, name)), _STEERS) for name in steering)


def _steering_variables(node: nodes.Tasklet, branches: bool) -> set[str]:
    tree = ast.Module(body=list(node.code.code), type_ignores=[])
    steering: set[str] = set()
    assignments = []
    for part in ast.walk(tree):
        if isinstance(part, ast.Subscript):
            steering |= _names([part.slice])
        elif isinstance(part, ast.For):
            steering |= _names([part.iter])
        elif isinstance(part, ast.While) or (branches and isinstance(part, ast.If | ast.IfExp)):
            steering |= _names([part.test])
        elif isinstance(part, ast.Assign):
            assignments.append((_names(part.targets), _names([part.value])))
        elif isinstance(part, ast.AugAssign | ast.AnnAssign) and part.value is not None:
            assignments.append((_names([part.target]), _names([part.value])))
    for _ in assignments:
        for targets, values in assignments:
            if targets & steering:
                steering |= values
    return steering


def _names(trees: Iterable[ast.AST]) -> set[str]:
    return {n.id for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Name)}
