"""Several items per thread."""

from collections.abc import Sequence
from dataclasses import replace

import dace
import sympy

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import kernels
from tuner.transforms.gpu.threads import without_needless_atomics
from tuner.transforms.graph.nests import affine, buffers, reshape
from tuner.transforms.graph.nests.affine import ONE, ZERO
from tuner.transforms.graph.nests.dependence import require_reorderable
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import Item, Nest, fresh, locals_in, substituted
from tuner.transforms.transform import Parameter, Transform, any_device, exact_without_sums


def coarsen(region: Region, config: Sequence[int]) -> None:
    """Give each iteration of a map several items of one dimension, in an unrolled loop.

    With `[0, 4]`, `map i, j: f(i, j)` becomes `map t, j: for u in 0:4: f(4 * t + u, j)`, so that
    the compiler can share loads and results between neighbouring rows. In the last dimension the
    items lie a warp apart instead, which keeps accesses coalesced. Iterations at the edge run an
    ordinary loop over the items that are left.
    """
    kernels.require_plain(region.state, region.map_entry)
    plan = lift(region.state)
    nest = plan.nest(region.map_entry)
    dim, items = config
    if dim not in range(len(nest.params)) or type(items) is not int or items < 2:
        raise Illegal(f"{config} is not a dimension and a number of items")
    require_reorderable(nest)
    param, (first, last, step) = nest.params[dim], nest.ranges[dim]
    if step != 1 or nest.limits:
        raise Illegal("the dimension has a step, or the map has data-dependent bounds")
    plan.swap(nest, nest := without_needless_atomics(nest))
    taken = reshape.taken_names(plan, nest)
    thread, item, once = (fresh(f"{w}_{param.strip('_')}", taken) for w in ("at", "item", "once"))
    gap = kernels.WARP if dim == len(nest.params) - 1 else 1
    count, position, reach = last - first + 1, affine.parse(thread), (items - 1) * gap
    start = first + position * items
    if gap > 1:
        start = first + position + dace.symbolic.int_floor(position, gap) * reach

    arrays = buffers.copy_locals(plan, locals_in(nest))
    unrolled = Nest.sequential(
        {item: (ZERO, affine.parse(items - 1), ONE)},
        substituted(nest.body, {param: start + affine.parse(item) * gap}, arrays),
        (arrays[name] for name in nest.locals),
    )
    unrolled.entry.map.unroll = True
    body: list[Item] = [unrolled]
    if not (count.is_Integer and count % (items * gap) == 0):
        # A plan has no branches. Exactly one of these two maps has an iteration.
        end = start + reach
        rest = Nest.sequential({param: (start, last, affine.parse(gap))}, nest.body, nest.locals)
        body = [
            Nest.sequential({once: (low, sympy.Min(low, high, evaluate=False), ONE)}, [case])
            for low, high, case in ((end, last, unrolled), (last + 1, end, rest))
        ]
        for loop in (rest, *body):
            assert isinstance(loop, Nest)
            loop.entry.map.unroll, loop.entry.map.unroll_factor = True, 1
    threads = (ZERO, dace.symbolic.int_ceil(count, items * gap) * gap - 1, ONE)
    ranges = dict((thread, threads) if p == param else (p, b) for p, b in nest.dimensions.items())
    coarse = nest.with_body(
        body, params=tuple(ranges), ranges=tuple(ranges.values()), locals=frozenset()
    )
    plan.swap(nest, replace(coarse, summary=nest.crossing))
    lower(plan)


def _items(cutout: Cutout) -> list[list[int]]:
    assert cutout.region.map_entry is not None
    dims = range(len(cutout.region.map_entry.map.params))
    return [[dim, items] for dim in dims[-3:] for items in (2, 4, 8)]


COARSEN = Transform(
    "coarsen",
    coarsen,
    summary="Gives each thread several items, in an unrolled loop.",
    kind="map",
    options=_items,
    exact=exact_without_sums,
    devices=any_device,
    within_a_state=True,
    parameters={"items": Parameter("coarsen", (1,), range(2, 65))},
)
