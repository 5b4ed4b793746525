"""Merging states, so that maps on both sides can be fused."""

from typing import Any

from dace import SDFGState

from tuner.cutouts.canonical import ordered_blocks
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.nests.functions import is_plain
from tuner.transforms.nests.lift import lift
from tuner.transforms.nests.lower import lower


def merge_states(region: Region, config: None = None) -> None:
    """Make one state of each run of states that always follow each other.

    Every hazard between them becomes an ordering edge, so this is legal wherever the transitions
    have no condition and no assignment.
    """
    merged = [
        _absorb_successors(graph, block)
        for graph in list(region.block.all_control_flow_regions())
        for block in (ordered_blocks(graph) if graph.edges() else [])
        if isinstance(block, SDFGState) and block in graph.nodes()
    ]
    if not any(merged):
        raise Illegal("no two states can be merged")


def _absorb_successors(graph: Any, state: SDFGState) -> bool:
    plan, start = None, graph.start_block
    while graph.out_degree(state) == 1:
        (edge,) = graph.out_edges(state)
        other = edge.dst
        if not isinstance(other, SDFGState) or other is state or other is start:
            break
        if not is_plain(edge) or graph.in_degree(other) != 1:
            break
        try:
            first, second = plan or lift(state), lift(other)
        except Illegal:
            break
        views = first.views | second.views
        if any(str(views[name]) != str(memlet) for name, memlet in first.views.items()):
            break
        plan = first
        plan.items += second.items
        plan.views, plan.marked = views, first.marked | second.marked
        for leaving in graph.out_edges(other):
            graph.add_edge(state, leaving.dst, leaving.data)
        graph.remove_node(other)
        graph.start_block = graph.node_id(start)
    if plan is not None:
        lower(plan)
    return plan is not None
