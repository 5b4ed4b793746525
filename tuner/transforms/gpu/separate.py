"""One kernel or copy per state."""

from dataclasses import replace

from dace import SDFGState

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.transform import Transform, any_device


def separate_kernels(region: Region, config: None = None) -> None:
    """Give each map, copy and call of a state a state of its own, in the order in which they run.

    DaCe spreads a state over CUDA streams, which costs events and waits on the host. Alone in their
    states, kernels follow each other on one stream.
    """
    plan = lift(region.state)
    if len(plan.items) < 2 or plan.marked:
        raise Illegal("the state has one part, or arrays that it zeroes or records")
    graph = region.state.parent_graph
    start = graph.start_block
    states: list[SDFGState] = [region.state]
    while len(states) < len(plan.items):
        states.append(graph.add_state_after(states[-1], region.state.label))
    # Lowering drops the arrays that no state uses, so a further one holds them until the end.
    holder = graph.add_state_after(states[-1])
    for name in {edge.data.data for edge in region.state.edges()} - {None}:
        holder.add_access(name)
    for node in region.state.data_nodes():
        holder.add_access(node.data)
    for state, item in zip(states[:-1], plan.items, strict=False):
        lower(replace(plan, state=state, items=[item]))
    for edge in graph.out_edges(holder):
        graph.add_edge(states[-1], edge.dst, edge.data)
    graph.remove_node(holder)
    graph.start_block = graph.node_id(start)
    lower(replace(plan, state=states[-1], items=plan.items[-1:]))


SEPARATE_KERNELS = Transform(
    "separate_kernels",
    separate_kernels,
    summary="Gives each kernel, copy and call a state of its own.",
    kind="state",
    devices=any_device,
    selectable=False,
)
