"""Copies and reductions on the device as kernels."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace

import dace
from dace import ScheduleType, nodes

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import grid, kernels
from tuner.transforms.graph.nests.affine import ONE, ZERO
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import Copy, Item, LiftedState, Nest, Op
from tuner.transforms.graph.to_maps import as_maps
from tuner.transforms.transform import Transform, any_device


def to_kernels(region: Region, config: Mapping[str, bool]) -> None:
    """What `to_maps` does on the host: copies between device arrays become kernels.

    DaCe's own strided copy, a `cudaMemcpy2D` or a hidden kernel, cannot be fused or tuned. With
    `reductions`, `Reduce` nodes become kernels too. Kernels lose their one-iteration dimensions
    and bypass views that are plain slices. Without `fit`, `fit_grid` has to follow.
    """
    plan = lift(region.state)
    items = [new for item in plan.items for new in _as_kernels(plan, item, config["reductions"])]
    if items == plan.items:
        raise Illegal("the state has no copy, reduction or one-iteration dimension on the device")
    known = {item.entry for item in plan.items if isinstance(item, Nest)}
    with grid.launchable(region):
        lower(replace(plan, items=items))
    for item in items:
        if isinstance(item, Nest) and item.entry not in known:
            grid.make_kernel(item.entry)
            if config["fit"]:
                grid.fit(region.state, item.entry)


def _as_kernels(plan: LiftedState, item: Item, reductions: bool) -> list[Item]:
    state = plan.state
    descs = [state.sdfg.arrays[access.data] for access in item.accesses]
    if isinstance(item, Nest):
        if not (kernels.is_kernel(state, item.entry) and kernels.is_plain(state, item.entry)):
            return [item]
        entry = nodes.MapEntry(copy.deepcopy(item.entry.map))
        entry.map.schedule = ScheduleType.Default
        twin = replace(item, entry=entry)
        result, *_ = as_maps(replace(plan, items=[twin])) or [twin]
        # A kernel with one iteration stays, as the host cannot run its body.
        if isinstance(result, Nest) and result is not twin and result.entry is entry:
            return [replace(result, entry=item.entry)]
        return [item]
    if not all(map(kernels.is_on_device, descs)) or not (reductions or isinstance(item, Copy)):
        return [item]
    with _as_if_on_host(descs):
        results = as_maps(replace(plan, items=[item]))
    if results == [item]:
        return results
    return [_kernel(result) for result in results]


def _kernel(item: Item) -> Nest:
    """A lone tasklet gets a map of one thread."""
    if isinstance(item, Op):
        item = Nest.sequential({"__only": (ZERO, ZERO, ONE)}, [item])
    assert isinstance(item, Nest)
    return item


@contextlib.contextmanager
def _as_if_on_host(descs: list[dace.data.Data]) -> Iterator[None]:
    """`as_maps` leaves device arrays alone, since its maps are for the host."""
    for desc in descs:
        desc.storage = dace.StorageType.Default
    try:
        yield
    finally:
        for desc in descs:
            desc.storage = dace.StorageType.GPU_Global


TO_KERNELS = Transform(
    "to_kernels",
    to_kernels,
    summary="Writes copies and reductions on the device as kernels.",
    kind="state",
    options=[{"reductions": too, "fit": True} for too in (False, True)],
    devices=any_device,
    within_a_state=True,
)
