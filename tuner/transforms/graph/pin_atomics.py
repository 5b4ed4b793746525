"""Making DaCe's choice of atomics survive saving."""

from dace import nodes
from dace.codegen.targets.cpp import is_write_conflicted

from tuner import dace_quirks
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.transform import Transform


def pin_atomics(region: Region, config: None = None) -> None:
    """Mark the accumulations for which DaCe emits no atomic as needing none.

    The code stays as it is. But in a graph loaded from a file DaCe no longer recognises map
    parameters in indices, and would make all of them atomic.
    """
    sdfg = region.sdfg
    if sdfg.parent is not None or not any(
        getattr(edge.data, "wcr", None) for edge, _ in sdfg.all_edges_recursive()
    ):
        raise Illegal("the program accumulates nothing")
    resolved = dace_quirks.with_schedules(sdfg)
    pairs = zip(sdfg.all_edges_recursive(), resolved.all_edges_recursive(), strict=True)
    free = [
        edge.data
        for (edge, _), (twin, state) in pairs
        if isinstance(edge.src, nodes.Tasklet | nodes.AccessNode)
        and edge.data.wcr
        and not edge.data.wcr_nonatomic
        and not is_write_conflicted(state, twin)
    ]
    if not free:
        raise Illegal("every accumulation is atomic or marked already")
    for memlet in free:
        memlet.wcr_nonatomic = True


PIN_ATOMICS = Transform(
    "pin_atomics",
    pin_atomics,
    summary="Marks the sums that need no atomics, so that saving and loading adds none.",
    kind="program",
    selectable=False,
)
