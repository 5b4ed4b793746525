"""Copy the rows and columns that a map reads, so that their array can be updated in place."""

import copy
from dataclasses import replace

import sympy
from dace import nodes

from tuner.cutouts.regions import Region
from tuner.cutouts.usage import assigned_symbols
from tuner.errors import Illegal
from tuner.transforms.graph.nests import affine, buffers
from tuner.transforms.graph.nests.affine import Bounds
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import BoxAccess, Item, LiftedState, Nest, Op
from tuner.transforms.transform import Transform


def snapshot_slices(region: Region, config: None = None) -> None:
    """Let maps read a copy of each row, column or element that the state overwrites later.

    `T[i, j] = A[i, j] - A[0, j]` and `A[i, j] = T[i, j]` cannot fuse, since row 0 would change
    while it is still needed. They can once the first is `R[j] = A[0, j]` followed by
    `T[i, j] = A[i, j] - R[j]`.

    The copy runs directly before the map and reads exactly the elements that the map would. The
    map has no side effects and does not write the array, so it sees the same values.
    """
    plan = lift(region.state)
    if not take_snapshots(plan):
        raise Illegal("no map reads a slice of an array that the state writes later")
    lower(plan)


def take_snapshots(plan: LiftedState) -> bool:
    """Add the copies to a plan, in which maps keep their entries. Returns whether it needed any."""
    sdfg, items = plan.state.sdfg, plan.items
    changing = assigned_symbols(sdfg)
    plan.items = []
    for position, item in enumerate(items):
        arrays = {
            name
            for name in set().union(*map(_written, items[position + 1 :])) - _written(item)
            if changing.isdisjoint(map(str, sdfg.arrays[name].free_symbols))
        }
        if arrays and isinstance(item, Nest) and _is_regular(item):
            plan.items += _with_snapshots(plan, item, arrays)
        else:
            plan.items.append(item)
    return len(plan.items) > len(items)


def _written(item: Item) -> set[str]:
    return {access.root for access in item.accesses if access.write}


def _is_regular(nest: Nest) -> bool:
    ascends = all(affine.at_most(affine.ONE, step) for _, _, step in nest.ranges)
    return ascends and nest.is_rectangular and nest.is_pure and not nest.limits


def _with_snapshots(plan: LiftedState, nest: Nest, arrays: set[str]) -> list[Item]:
    """The copies of the slices that a map reads from `arrays`, and the map reading those."""
    copies: list[Item] = []
    snapshots: dict[BoxAccess, BoxAccess] = {}
    # Only the tasklets of the body itself are certain to read in every iteration.
    readers = [op for op in nest.body if isinstance(op, Op) and op.is_python]
    for read in dict.fromkeys(access for op in readers for access in op.accesses):
        if read.root not in arrays or not read.is_plain:
            continue
        if (dims := _slice_dimensions(plan, nest, read)) is not None:
            snapshots[read] = _new_snapshot(plan, read, sorted(dims.values()))
            store = Op.assignment(replace(snapshots[read], write=True), read)
            copies.append(_copy(nest, store, list(dims)))
    body = [
        buffers.rewrite_accesses(item, lambda a: snapshots.get(a, a)) if item in readers else item
        for item in nest.body
    ]
    return [*copies, nest.with_body(body)] if copies else [nest]


def _slice_dimensions(plan: LiftedState, nest: Nest, read: BoxAccess) -> dict[str, int] | None:
    """For a read of a slice of lower rank than the map: the dimension along each parameter."""
    used = [param for param in nest.params if param in read.symbols]
    found = ((param, buffers.indexed_dimension([read], param, nest.params)) for param in used)
    dims = {param: dim for param, dim in found if dim is not None}
    rank = sum(size != 1 for size in plan.state.sdfg.arrays[read.data].shape)
    return dims if len(dims) == len(used) < min(len(nest.params), rank) else None


def _new_snapshot(plan: LiftedState, read: BoxAccess, dims: list[int]) -> BoxAccess:
    """It is as long as the array, not as the map's range, which may vary or be negative."""
    if not dims:
        return BoxAccess.scalar(plan.new_scalar(read.data), write=False)
    name = buffers.new_buffer(plan, read.data, [affine.iterations(read.whole[d]) for d in dims])
    offset = plan.state.sdfg.arrays[read.data].offset
    return buffers.element(plan, name, [read.index[d] + offset[d] for d in dims], read)


def _copy(nest: Nest, store: Op, params: list[str]) -> Item:
    """A map that runs `store` once for each value of `params`, and never if the nest is empty:
    the slice may then lie outside the array."""
    ranges: dict[str, Bounds] = {param: nest.dimensions[param] for param in params}
    spans = [affine.ZERO, *(last - first for first, last, _ in ranges.values())]
    for param, (first, last, step) in nest.dimensions.items():
        if not any(affine.at_most(span, last - first) for span in spans):
            spans.append(last - first)
            ranges[param] = (first, sympy.Min(first, last, evaluate=False), step)
    store.node.debuginfo = nest.entry.debuginfo
    if not ranges:
        return store
    entry = nodes.MapEntry(copy.deepcopy(nest.entry.map))
    entry.map.label = "snapshot"
    return Nest(entry, tuple(ranges), tuple(ranges.values()), (store,))


SNAPSHOT_SLICES = Transform(
    "snapshot_slices",
    snapshot_slices,
    summary="Copies the rows and columns that an update in place reads from its own array.",
    kind="state",
    options=[None],
)
