"""How a map's iterations are spread over threads."""

import dace
from dace import ScheduleType, nodes

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.graph.allocation import make_scoped
from tuner.transforms.graph.nests import reshape
from tuner.transforms.graph.nests.dependence import require_reorderable
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import Nest, Op, locals_in
from tuner.transforms.transform import Parameter, Transform, has_sums

SCHEDULES = ("sequential", "parallel", "collapse", "dynamic", "guided", "inner")
_ON_HOST = (ScheduleType.Default, ScheduleType.CPU_Multicore, ScheduleType.Sequential)


def schedule(region: Region, kind: str) -> None:
    """Run a map in one thread, or in parallel in one of several ways.

    `collapse` shares out the first two dimensions together, `dynamic` and `guided` hand out
    iterations as threads become free, and `inner` makes the second dimension the parallel one.
    """
    state, entry = region.state, region.map_entry
    assert entry is not None
    if kind not in SCHEDULES or entry.map.schedule not in _ON_HOST:
        raise Illegal(f"'{kind}' is not a schedule for this map")
    if any(d.storage == dace.StorageType.GPU_Global for d in region.sdfg.arrays.values()):
        raise Illegal("the program runs on a GPU")
    if kind == "sequential":
        _make_sequential(state, state.scope_subgraph(entry).nodes())
        return
    plan = lift(state)
    nest = plan.nest(entry)
    require_reorderable(nest)
    if kind in ("collapse", "inner") and len(nest.params) < 2:
        raise Illegal("the map has one dimension")
    if kind != "parallel" and any(access.wcr for access in nest.iteration):
        raise Illegal("the map accumulates")
    make_scoped(region.sdfg, locals_in(nest))
    scope = entry.map
    scope.schedule, scope.unroll = ScheduleType.CPU_Multicore, False
    scope.collapse = 2 if kind == "collapse" else 1
    scope.omp_schedule = dace.OMPScheduleType.Default
    if kind in ("dynamic", "guided"):
        scope.omp_schedule = dace.OMPScheduleType[kind.capitalize()]
    if kind == "inner":
        outer = reshape.split(nest, nest.params[:1])
        assert isinstance(outer.body[0], Nest)
        scope.schedule = ScheduleType.Sequential
        outer.body[0].entry.map.schedule = ScheduleType.CPU_Multicore
        plan.swap(nest, outer)
        lower(plan)


def _make_sequential(state: dace.SDFGState, members: list[nodes.Node]) -> None:
    """Under a sequential top-level map, DaCe would run inner maps in parallel and put every
    small array on the heap, once per iteration."""
    for node in members:
        if isinstance(node, nodes.MapEntry | nodes.LibraryNode):
            node.schedule = ScheduleType.Sequential
        elif isinstance(node, nodes.NestedSDFG):
            for inner in node.sdfg.states():
                _make_sequential(inner, inner.nodes())
        elif isinstance(node, nodes.AccessNode):
            desc = node.desc(state.sdfg)
            if (
                desc.transient
                and desc.storage == dace.StorageType.Default
                and not desc.free_symbols
            ):
                is_plain = type(desc) in (dace.data.Array, dace.data.Scalar)
                if is_plain and desc.lifetime == dace.AllocationLifetime.Scope:
                    desc.storage = dace.StorageType.Register


def outline(region: Region, config: None = None) -> None:
    """Make all but a map's first dimension a function of its own.

    OpenMP hides from the compiler that arrays do not overlap, and it then gives up vectorising
    loops over many of them. A function's `__restrict__` parameters tell it again.
    """
    plan = lift(region.state)
    nest = plan.nest(region.map_entry)
    is_simple = all(isinstance(i, Op) and isinstance(i.node, nodes.Tasklet) for i in nest.body)
    if len(nest.body) == 1 and not is_simple and isinstance(nest.body[0], Op):
        raise Illegal("the map's body is a function already")
    if nest.limits or not nest.is_rectangular or nest.entry.map.collapse > 1:
        raise Illegal("the map has irregular bounds, or is collapsed")
    if nest.entry.map.schedule not in _ON_HOST[:2]:
        raise Illegal("the map is not run by OpenMP")
    if any(access.data != access.root for access in nest.iteration):
        raise Illegal("the map uses a view")
    if len(nest.params) == 1 and is_simple:
        require_reorderable(nest)
        outer = reshape.two_levels(plan, nest, 1024)
    else:
        outer = reshape.split(nest, nest.params[:1])
    body = [reshape.in_sequence(item) for item in outer.body]
    call = Nest.sequential({}, body, outer.locals, "call")
    plan.swap(nest, outer.with_body([call], locals=frozenset()))
    lower(plan)


def _exact(cutout: Cutout, kinds: list[str]) -> list[str]:
    return [kind for kind in kinds if kind != "parallel"] if has_sums(cutout) else kinds


SCHEDULE = Transform(
    "schedule",
    schedule,
    summary="Chooses how a map's iterations are spread over threads.",
    kind="map",
    options=SCHEDULES,
    exact=_exact,
    within_a_state=True,
    parameters={"schedule": Parameter("schedule", (), SCHEDULES)},
)


OUTLINE = Transform(
    "outline",
    outline,
    summary="Makes a map's body a function, whose arrays the compiler knows not to overlap.",
    kind="map",
    options=[None],
    within_a_state=True,
)
