"""The order in which DaCe generates the nodes and the copies of a state."""

from collections import defaultdict
from typing import Any

import networkx as nx
from dace import SDFGState, data, nodes
from dace.sdfg import utils


def in_order(state: SDFGState) -> dict[nodes.EntryNode | None, list[Any]]:
    """For each scope, its nodes and the edges that copy.

    DaCe makes a library node of each copy, and an expanded node comes after its siblings.
    """
    copies = {edge: None for edge in state.edges() if _is_copy(state, edge)}
    late = [node for node in state.nodes() if isinstance(node, nodes.LibraryNode)]
    graph = nx.DiGraph()
    graph.add_nodes_from(n for n in state.nodes() if not isinstance(n, nodes.LibraryNode))
    # A copy that reduces stays an edge, and is made as soon as its source is ready.
    for edge in (edge for edge in copies if edge.data.wcr):
        nx.add_path(graph, [edge.src, edge, edge.dst])
    for edge in state.edges():
        is_late = any(isinstance(end, nodes.LibraryNode) for end in (edge.src, edge.dst))
        if not is_late and edge not in copies:
            graph.add_edge(edge.src, edge.dst)
    for node in late:
        graph.add_node(node)
        graph.add_edges_from((edge.src, edge.dst) for edge in state.all_edges(node))
    plain = [edge for edge in copies if not edge.data.wcr]
    for edge in plain:
        nx.add_path(graph, [edge.src, edge, edge.dst])
    for edge in (edge for edge in plain if state.in_degree(edge.dst) > 1):
        _order_among_writers(state, graph, edge)

    scopes, found = state.scope_dict(), defaultdict(list)
    sources = [vertex for vertex in graph if not graph.in_degree(vertex)]
    for vertex in utils.dfs_topological_sort(graph, sources):
        if vertex in copies:
            inner = vertex.src if isinstance(vertex.src, nodes.AccessNode) else vertex.dst
            found[scopes[inner]].append(vertex)
        else:
            found[scopes[vertex]].append(vertex)
    return found


def _order_among_writers(state: SDFGState, graph: nx.DiGraph, copy: Any) -> None:
    """A copy waits for the empty edges into its target, and precedes the target's other writers
    that depend on its source."""
    others = [edge for edge in state.in_edges(copy.dst) if edge is not copy]
    if isinstance(copy.dst, nodes.AccessNode):
        graph.add_edges_from((edge.src, copy) for edge in others if edge.data.is_empty())
    for edge in (edge for edge in others if not edge.data.is_empty()):
        writer = edge if edge in graph else edge.src
        if isinstance(writer, nodes.ExitNode):
            writer = state.entry_node(writer)
        if nx.has_path(graph, copy.src, writer) and not nx.has_path(graph, writer, copy):
            graph.add_edge(copy, writer)


def _is_copy(state: SDFGState, edge: Any) -> bool:
    """Of a path through maps, the innermost edge is the copy."""
    is_inward = isinstance(edge.src, nodes.EntryNode) and isinstance(edge.dst, nodes.AccessNode)
    is_outward = isinstance(edge.src, nodes.AccessNode) and isinstance(
        edge.dst, nodes.AccessNode | nodes.ExitNode
    )
    if not (is_inward or is_outward) or edge.data.is_empty():
        return False
    path = state.memlet_path(edge)
    ends = (path[0].src, path[-1].dst)
    if not all(isinstance(end, nodes.AccessNode) for end in ends):
        return False
    views = [end for end in ends if isinstance(end.desc(state.sdfg), data.View)]
    return not any(utils.get_view_edge(state, view) in path for view in views)
