"""Merging states, so that maps on both sides can be fused."""

from typing import Any

from dace import AllocationLifetime, SDFGState

from tuner.cutouts.analysis_cache import AnalysisCache
from tuner.cutouts.canonical import ordered_blocks
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import accessed, is_exposed, is_short_lived, repeats
from tuner.errors import Illegal
from tuner.transforms.graph.nests.as_tree import is_written_first
from tuner.transforms.graph.nests.functions import is_plain
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import LiftedState
from tuner.transforms.transform import Transform, any_device


def merge_states(region: Region, config: None = None) -> None:
    """Make one state of each run of states that always follow each other.

    Every hazard between them becomes an ordering edge, so this is legal wherever the transitions
    have no condition and no assignment. An array that carries values from one execution of the
    states to the next is still allocated, and zeroed, once.
    """
    analyses = AnalysisCache(region.sdfg)
    merged = [
        _absorb_successors(graph, block, analyses)
        for graph in list(region.block.all_control_flow_regions())
        for block in (ordered_blocks(graph) if graph.edges() else [])
        if isinstance(block, SDFGState) and block in graph.nodes()
    ]
    if not any(merged):
        raise Illegal("no two states can be merged")


def _absorb_successors(graph: Any, state: SDFGState, analyses: AnalysisCache) -> bool:
    plan, start = None, graph.start_block
    seen, shared = accessed(state), set()
    while graph.out_degree(state) == 1:
        (edge,) = graph.out_edges(state)
        other = edge.dst
        if not isinstance(other, SDFGState) or other is state or other is start:
            break
        if not is_plain(edge) or graph.in_degree(other) != 1:
            break
        try:
            first, second = plan or lift(state, analyses=analyses), lift(other, analyses=analyses)
        except Illegal:
            break
        views = first.views | second.views
        if any(str(views[name]) != str(memlet) for name, memlet in first.views.items()):
            break
        plan = first
        plan.items += second.items
        plan.views, plan.marked = views, second.marked | first.marked
        shared |= seen & accessed(other)
        seen |= accessed(other)
        for leaving in graph.out_edges(other):
            graph.add_edge(state, leaving.dst, leaving.data)
        graph.remove_node(other)
        graph.start_block = graph.node_id(start)
    if plan is not None:
        lower(plan)
        if repeats(state):
            _keep_allocated(plan, shared)
    return plan is not None


def _keep_allocated(plan: LiftedState, shared: set[str]) -> None:
    """DaCe allocates what several states use once, but what one state uses in each execution."""
    state = plan.state
    exposed = {node.data for node in state.data_nodes() if is_exposed(state, node)}
    for name in shared & exposed:
        desc = state.sdfg.arrays[name]
        if is_short_lived(desc) and not is_written_first(plan.items, name):
            desc.lifetime = AllocationLifetime.SDFG


MERGE_STATES = Transform(
    "merge_states",
    merge_states,
    summary="Joins states that always follow each other.",
    kind="program",
    version=2,
    options=[None],
    devices=any_device,
)
