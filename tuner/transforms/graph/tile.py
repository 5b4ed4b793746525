"""Tiling."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import grid, kernels
from tuner.transforms.gpu.threads import without_needless_atomics
from tuner.transforms.graph.nests import affine, reshape
from tuner.transforms.graph.nests.dependence import require_reorderable
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import Nest
from tuner.transforms.transform import LARGEST, Parameter, Transform, any_device, exact_without_sums


def tile(region: Region, sizes: Sequence[int]) -> None:
    """Walk a map tile by tile.

    With sizes `[32, 16]`, `for i, j` becomes `for ti, tj: for i in ti:ti+32, j in tj:tj+16`.
    A size of 1 leaves a dimension in the outer map, and 0 moves all of it to the inner map. The
    outer map keeps the schedule and the inner one is sequential. Tiles at the edge are cut short,
    so the result holds for every extent. In a kernel, a tile is the work of one thread.
    """
    plan = lift(region.state)
    nest = plan.nest(region.map_entry)
    if len(sizes) != len(nest.params) or not all(type(s) is int and s >= 0 for s in sizes):
        raise Illegal(f"{sizes} is not one tile size for each of {len(nest.params)} dimensions")
    if not any(sizes) or set(sizes) == {1}:
        raise Illegal(f"{sizes} leaves one of the two maps without a dimension")
    require_reorderable(nest)
    kernels.require_plain(region.state, nest.entry)
    if kernels.is_kernel(region.state, nest.entry):
        plan.swap(nest, nest := without_needless_atomics(nest))

    outer: dict[str, affine.Bounds] = {}
    inner: dict[str, affine.Bounds] = {}
    for (param, bounds), size in zip(nest.dimensions.items(), sizes, strict=True):
        if size <= 1:
            (outer if size else inner)[param] = bounds
        else:
            name, starts, inner[param] = reshape.strip(plan, nest, param, size, outer)
            outer[name] = starts
    points = Nest.sequential(inner, nest.body, nest.locals)
    tiles = nest.with_body(
        [points], params=tuple(outer), ranges=tuple(outer.values()), locals=frozenset()
    )
    plan.swap(nest, replace(tiles, summary=nest.crossing))
    with grid.launchable(region):
        lower(plan)


TILE = Transform(
    "tile",
    tile,
    summary="Walks a map tile by tile.",
    kind="map",
    exact=exact_without_sums,
    devices=any_device,
    within_a_state=True,
    safe_with_overlap=True,
    parameters={
        "tile_i": Parameter("tile", (0,), range(LARGEST), 1),
        "tile_j": Parameter("tile", (1,), range(LARGEST), 1),
        "tile_k": Parameter("tile", (2,), range(LARGEST), 1),
    },
)
