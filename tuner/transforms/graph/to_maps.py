"""Writing reductions and copies as maps, and removing maps that are none."""

from dataclasses import replace

import dace
from dace import nodes
from dace.libraries.standard import Reduce

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.affine import Bounds
from tuner.transforms.graph.nests.dependence import conflict, require_reorderable, same_iteration
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import (
    BoxAccess,
    Copy,
    Item,
    LiftedState,
    Nest,
    Op,
    fresh,
    ops_in,
    substituted,
)
from tuner.transforms.graph.nests.reshape import in_sequence, taken_names
from tuner.transforms.graph.nests.views import without_views
from tuner.transforms.transform import Transform, any_device


def to_maps(region: Region, config: None = None) -> None:
    """Replace a state's `Reduce` nodes and array copies by maps, which other rewrites can reach.

    Dimensions with one iteration are removed, and so are maps that have no other. Maps bypass
    views that are plain slices. A copy that may overlap itself, or changes shape, stays.
    What ran in order inside a removed dimension runs in parallel only if that is proven safe.
    """
    plan = lift(region.state)
    items = as_maps(plan)
    if items == plan.items:
        raise Illegal("the state has no reduction, copy or one-iteration map")
    lower(replace(plan, items=items))


def as_maps(plan: LiftedState) -> list[Item]:
    result: list[Item] = []
    for item in plan.items:
        if isinstance(item, Copy):
            items = _copy(plan, item)
        elif isinstance(item, Op) and isinstance(item.node, Reduce):
            items = _reduction(plan, item)
        else:
            items = [item]
        for each in items:
            result += _without_single_iterations(without_views(plan, each))
    return result


def _long(access: BoxAccess) -> list[int]:
    return [dim for dim, bounds in enumerate(access.ranges) if affine.iterations(bounds) != 1]


def _same_shape(one: BoxAccess, dims: list[int], two: BoxAccess) -> bool:
    return len(dims) == len(_long(two)) and all(
        affine.equal(affine.iterations(one.ranges[a]), affine.iterations(two.ranges[b]))
        for a, b in zip(dims, _long(two), strict=True)
    )


def _space(plan: LiftedState, item: Item, access: BoxAccess) -> dict[int, tuple[str, Bounds]]:
    taken = taken_names(plan, item)
    return {
        dim: (fresh(f"__e{dim}", taken), (affine.ZERO, affine.iterations(bounds) - 1, affine.ONE))
        for dim, bounds in enumerate(access.ranges)
        if dim in _long(access)
    }


def _element(access: BoxAccess, params: list[str]) -> BoxAccess:
    index = list(access.index)
    for dim, param in zip(_long(access), params, strict=True):
        index[dim] += affine.parse(param) * access.ranges[dim][2]
    ranges = tuple((e, e, affine.ONE) for e in index)
    return replace(access, ranges=ranges, volume=affine.ONE, dynamic=False)


def _map(ranges: dict[str, Bounds], op: Op, origin: dace.dtypes.DebugInfo | None) -> Item:
    op.node.debuginfo = origin
    if not ranges:
        return op
    nest = Nest.sequential(ranges, [op])
    nest.entry.map.schedule, nest.entry.map.label = dace.ScheduleType.Default, op.node.label
    return nest


def _on_host(plan: LiftedState, item: Item) -> bool:
    storages = {plan.state.sdfg.arrays[access.data].storage for access in item.accesses}
    return dace.StorageType.GPU_Global not in storages


def _copy(plan: LiftedState, copy: Copy) -> list[Item]:
    source, target = copy.source, copy.target
    arrays = plan.state.sdfg.arrays
    if (
        conflict(source, target)
        or arrays[source.data].dtype != arrays[target.data].dtype
        or not (_long(source) and _same_shape(source, _long(source), target))
        or not _on_host(plan, copy)
    ):
        return [copy]
    ranges = dict(_space(plan, copy, source).values())
    op = Op.assignment(_element(target, list(ranges)), _element(source, list(ranges)))
    return [_map(ranges, op, None)]


def _reduction(plan: LiftedState, op: Op) -> list[Item]:
    node, (source, target) = op.node, op.accesses
    space = _space(plan, op, source)
    axes = range(len(source.ranges)) if node.axes is None else node.axes
    kept = [dim for dim in space if dim not in axes]
    if target.wcr or source.root == target.root or not _on_host(plan, op):
        return [op]
    if not _same_shape(source, kept, target) or not all(0 <= a < len(source.ranges) for a in axes):
        return [op]
    outer, everything = dict(space[dim] for dim in kept), dict(space.values())
    result = _element(target, list(outer))
    add = Op.assignment(replace(result, wcr=node.wcr), _element(source, list(everything)))
    items = [_map(everything, add, node.debuginfo)]
    if node.identity is not None:
        start = nodes.Tasklet("identity", {}, {"__dst": None}, f"__dst = {node.identity}")
        items.insert(0, _map(outer, Op(start, (("__dst", result),)), node.debuginfo))
    return items


def _without_single_iterations(item: Item) -> list[Item]:
    if not isinstance(item, Nest) or item.limits or not item.is_rectangular:
        return [item]
    ranges = {p: b for p, b in item.dimensions.items() if not affine.equal(b[0], b[1])}
    if len(ranges) == len(item.params) or item.entry.map.schedule in dace.dtypes.GPU_SCHEDULES:
        return [item]
    values = {p: bounds[0] for p, bounds in item.dimensions.items() if p not in ranges}
    body = substituted(item.body, values, {})
    rest = item.with_body(body, params=tuple(ranges), ranges=tuple(ranges.values()))
    if values.keys().isdisjoint(item.params[: item.entry.map.collapse]):
        return [rest]
    parts = [rest] if ranges else list(body)
    # DaCe would run the maps of a nested SDFG in parallel once no parallel map is around them.
    if any(_holds_maps(op) for part in parts if not _is_parallel(part) for op in ops_in(part)):
        return [item]
    return [part if _is_parallel(part) else in_sequence(part) for part in parts]


def _is_parallel(item: Item) -> bool:
    if not isinstance(item := in_sequence(item), Nest):
        return False
    try:
        require_reorderable(item)
    except Illegal:
        return False
    return all(same_iteration([access], item) for access in item.iteration if access.wcr)


def _holds_maps(op: Op) -> bool:
    inside = op.node.sdfg.all_nodes_recursive() if isinstance(op.node, nodes.NestedSDFG) else ()
    maps = (node for node, _ in inside if isinstance(node, nodes.MapEntry))
    return any(node.schedule == dace.ScheduleType.Default for node in maps)


TO_MAPS = Transform(
    "to_maps",
    to_maps,
    summary="Writes reductions and copies as maps, and removes maps of one iteration.",
    kind="state",
    options=[None],
    devices=any_device,
    within_a_state=True,
)
