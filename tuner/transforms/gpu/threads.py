"""Which of a map's dimensions may become threads."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from dace import ScheduleType, nodes

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import grid, kernels
from tuner.transforms.graph.nests.affine import ONE, ZERO
from tuner.transforms.graph.nests.buffers import rewrite_accesses
from tuner.transforms.graph.nests.dependence import owned_sums, require_reorderable
from tuner.transforms.graph.nests.lift import nest_or_shell
from tuner.transforms.graph.nests.model import BoxAccess, Nest, fresh


def share_out(region: Region) -> None:
    """Prepare a map on the host for running all its dimensions in parallel.

    The host runs only the first one in parallel, or none, and a program may rely on that. So sums
    get their atomics back unless each iteration owns its element, and where iterations may depend
    on each other, the dimensions that ran in order become a loop inside.
    """
    state, entry = region.state, region.map_entry
    assert entry is not None
    if entry.map.schedule == ScheduleType.GPU_Device:
        return
    nest = nest_or_shell(state, entry)
    sums = {access.data for access in nest.iteration if access.wcr}
    _restore_atomics(state.scope_subgraph(entry).edges(), sums - owned_sums(nest))
    entry.map.unroll = False
    try:
        require_reorderable(nest_or_shell(state, entry))
    except Illegal:
        ranges = list(nest.dimensions.items())
        if entry.map.schedule == ScheduleType.Sequential:
            only = fresh("only", grid.names_in(state, entry))
            grid.loop_inside(state, entry, {only: (ZERO, ZERO, ONE)}, dict(ranges))
        elif len(ranges) > 1:
            grid.loop_inside(state, entry, dict(ranges[:1]), dict(ranges[1:]))
    for node, _ in kernels.inside(state, entry):
        if isinstance(node, nodes.MapEntry | nodes.LibraryNode):
            node.schedule = ScheduleType.Sequential


def without_needless_atomics(nest: Nest) -> Nest:
    """Mark the sums of which each iteration has its own. In a loop DaCe no longer sees that."""
    owned = owned_sums(nest)

    def mark(access: BoxAccess) -> BoxAccess:
        return replace(access, nonatomic=True) if access.wcr and access.data in owned else access

    return nest.with_body([rewrite_accesses(item, mark) for item in nest.body])


def _restore_atomics(edges: Iterable[Any], arrays: set[str]) -> None:
    for edge in (edge for edge in edges if edge.data.data in arrays):
        edge.data.wcr_nonatomic = False
        if isinstance(edge.src, nodes.NestedSDFG):
            inner = [e for state in edge.src.sdfg.states() for e in state.edges()]
            _restore_atomics(inner, {edge.src_conn})
