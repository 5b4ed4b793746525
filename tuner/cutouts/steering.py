"""The data that decides which addresses a program touches and which branches it takes."""

import ast
from collections.abc import Iterable

import dace
import networkx
from dace import SDFG, nodes
from dace.libraries.standard import Reduce

from tuner.cutouts.usage import read_by_control_flow


def steering_arguments(sdfg: SDFG, *, tasklet_branches: bool = True) -> set[str]:
    """Arguments whose values can flow into an index, a range or a condition."""
    flows = networkx.DiGraph()
    flows.add_node("steers")
    for owner in sdfg.all_sdfgs_recursive():
        flows.add_edges_from(((owner, name), "steers") for name in read_by_control_flow(owner))
        for state in owner.states():
            for edge in state.edges():
                if edge.data.is_empty():
                    continue
                array = (owner, edge.data.data)
                if isinstance(edge.src, nodes.AccessNode):
                    flows.add_edge((owner, edge.src.data), array)
                if isinstance(edge.dst, nodes.AccessNode):
                    flows.add_edge(array, (owner, edge.dst.data))
                if isinstance(edge.src, nodes.NestedSDFG):
                    flows.add_edge((edge.src.sdfg, edge.src_conn), array)
                elif isinstance(edge.src, nodes.CodeNode):
                    flows.add_edge(edge.src, array)
                if isinstance(edge.dst, nodes.NestedSDFG):
                    flows.add_edge(array, (edge.dst.sdfg, edge.dst_conn))
                elif isinstance(edge.dst, nodes.CodeNode):
                    flows.add_edge(array, edge.dst)
                if _steers(edge.dst, edge.dst_conn, owner.arrays[array[1]], tasklet_branches):
                    flows.add_edge(array, "steers")
    sources = networkx.ancestors(flows, "steers")
    return {n for n, desc in sdfg.arrays.items() if not desc.transient and (sdfg, n) in sources}


def _steers(node: nodes.Node, connector: str | None, desc: dace.data.Data, branches: bool) -> bool:
    if isinstance(node, nodes.EntryNode):
        return connector is not None and not connector.startswith("IN_")
    is_integer = desc.dtype in dace.dtypes.INTEGER_TYPES
    if isinstance(node, nodes.LibraryNode):
        return is_integer and not isinstance(node, Reduce)
    if not isinstance(node, nodes.Tasklet):
        return False
    if node.language != dace.Language.Python:
        return is_integer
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
    return connector in steering


def _names(trees: Iterable[ast.AST]) -> set[str]:
    return {n.id for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Name)}
