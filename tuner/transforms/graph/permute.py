"""Reordering a map's dimensions."""

from collections.abc import Sequence

import dace

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import grid, kernels
from tuner.transforms.graph.nests.dependence import require_reorderable
from tuner.transforms.graph.nests.lift import shell
from tuner.transforms.transform import Parameter, Transform, any_device, exact_without_sums


def permute(region: Region, order: Sequence[int]) -> None:
    """Reorder a map's dimensions: with order `[1, 0]`, `for i, j` becomes `for j, i`.

    A map's iterations are independent, so any order is legal unless one range depends on another
    or the map counts on which dimension runs in parallel. In a kernel, the last one becomes x.
    """
    nest = shell(region.state, region.map_entry)
    if sorted(order) != list(range(len(nest.params))):
        raise Illegal(f"{order} is not an order of {len(nest.params)} dimensions")
    require_reorderable(nest)
    kernels.require_plain(region.state, nest.entry)
    scope = nest.entry.map
    with grid.launchable(region):
        scope.params = [scope.params[dim] for dim in order]
        scope.range = dace.subsets.Range([scope.range[dim] for dim in order])


PERMUTE = Transform(
    "permute",
    permute,
    summary="Reorders a map's dimensions.",
    kind="map",
    exact=exact_without_sums,
    devices=any_device,
    within_a_state=True,
    safe_with_overlap=True,
    parameters={"loop_order": Parameter("permute")},
)
