"""The control flow of a program as runs of blocks, for programs too large to take whole."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import dace
from dace import SDFG, SDFGState, nodes
from dace.sdfg.state import AbstractControlFlowRegion, ConditionalBlock

from tuner.cutouts.canonical import Dataflow, ordered_blocks
from tuner.cutouts.regions import Path


def children(block: Any) -> list[tuple[int, Any]]:
    """The blocks and nested SDFGs right inside a block, each with its position in an address."""
    if isinstance(block, AbstractControlFlowRegion):
        return list(enumerate(ordered_blocks(block)))
    top = set(block.scope_children()[None]) if isinstance(block, SDFGState) else set()
    if not any(isinstance(node, nodes.NestedSDFG) for node in top):
        return []
    kinds = (nodes.MapEntry, nodes.NestedSDFG)
    order = [node for node in Dataflow(block).order() if node in top and isinstance(node, kinds)]
    return [(i, node.sdfg) for i, node in enumerate(order) if isinstance(node, nodes.NestedSDFG)]


def walk(block: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """All blocks outside maps, at the paths that `regions.walk` gives them."""
    yield path, block
    for index, child in children(block):
        yield from walk(child, (*path, index))


def within(run: Sequence[Any]) -> list[Any]:
    """The blocks of a run, and all blocks inside them."""
    regions = [block for block in run if isinstance(block, AbstractControlFlowRegion)]
    return [*run, *(inner for block in regions for inner in block.all_control_flow_blocks())]


def states_in(run: Sequence[Any]) -> list[SDFGState]:
    return [block for block in within(run) if isinstance(block, SDFGState)]


def weight(element: Any) -> int:
    """The maps, library nodes and array copies outside all maps, in a block or a nested SDFG."""
    if isinstance(element, nodes.NestedSDFG):
        return weight(element.sdfg)
    if isinstance(element, AbstractControlFlowRegion):
        return sum(map(weight, element.states()))
    if not isinstance(element, SDFGState):
        return int(isinstance(element, nodes.EntryNode | nodes.LibraryNode))
    top = element.scope_children()[None]
    copies = [
        edge
        for node in top
        if _is_array(element.sdfg, node)
        for edge in element.out_edges(node)
        if _is_array(element.sdfg, edge.dst) and not edge.data.is_empty()
    ]
    return len(copies) + sum(map(weight, top))


def _is_array(sdfg: SDFG, node: nodes.Node) -> bool:
    return isinstance(node, nodes.AccessNode) and type(node.desc(sdfg)) is dace.data.Array


def successor(block: Any, *, may_assign: bool = False) -> Any:
    """The block that always comes right after this one, and after no other; None if none does."""
    graph = block.parent_graph
    if isinstance(graph, ConditionalBlock) or graph.out_degree(block) != 1:
        return None
    (edge,) = graph.out_edges(block)
    is_plain = edge.data.is_unconditional() and (may_assign or not edge.data.assignments)
    is_only_way = graph.in_degree(edge.dst) == 1 and edge.dst is not graph.start_block
    return edge.dst if is_plain and is_only_way else None


def replace(graph: Any, old: Sequence[Any], new: Sequence[Any], start: Any) -> None:
    """Let blocks that were added to a graph run in place of a run of others.

    `start` is the block at which the graph began before they were added.
    """
    for first, second in itertools.pairwise(new):
        graph.add_edge(first, second, dace.InterstateEdge())
    for edge in graph.in_edges(old[0]):
        graph.add_edge(new[-1] if edge.src is old[-1] else edge.src, new[0], edge.data)
    for edge in graph.out_edges(old[-1]):
        if edge.dst is not old[0]:
            graph.add_edge(new[-1], edge.dst, edge.data)
    for block in old:
        graph.remove_node(block)
    graph.start_block = graph.node_id(new[0] if start is old[0] else start)


def runs(graph: Any, *, may_assign: bool = False) -> list[list[Any]]:
    """A graph's blocks, in the longest lines that always run from the first to the last.

    With `may_assign`, the edges within a line may assign symbols.
    """
    found: list[list[Any]] = []
    for block in ordered_blocks(graph):
        if found and successor(found[-1][-1], may_assign=may_assign) is block:
            found[-1].append(block)
        else:
            found.append([block])
    return found
