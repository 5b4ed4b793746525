"""Tiling."""

from collections.abc import Sequence
from dataclasses import replace

import dace
import sympy
from dace import nodes

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.nests import affine
from tuner.transforms.nests.dependence import require_reorderable
from tuner.transforms.nests.lift import lift
from tuner.transforms.nests.lower import lower
from tuner.transforms.nests.model import Nest, fresh, symbols_in


def tile(region: Region, sizes: Sequence[int]) -> None:
    """Walk a map tile by tile.

    With sizes `[32, 16]`, `for i, j` becomes `for ti, tj: for i in ti:ti+32, j in tj:tj+16`.
    A size of 1 leaves a dimension in the outer map, and 0 moves all of it to the inner map. The
    outer map keeps the schedule and the inner one is sequential. Tiles at the edge are cut short,
    so the result holds for every extent.
    """
    plan = lift(region.state)
    nest = plan.nest(region.map_entry)
    if len(sizes) != len(nest.params) or not all(type(s) is int and s >= 0 for s in sizes):
        raise Illegal(f"{sizes} is not one tile size for each of {len(nest.params)} dimensions")
    if not any(sizes) or set(sizes) == {1}:
        raise Illegal(f"{sizes} leaves one of the two maps without a dimension")
    require_reorderable(nest)
    if nest.entry.map.gpu_block_size is not None and 0 in sizes:
        raise Illegal("the map's block size needs all of its dimensions")

    taken = symbols_in(nest) | region.sdfg.symbols.keys() | region.sdfg.arrays.keys()
    outer: dict[str, affine.Bounds] = {}
    inner: dict[str, affine.Bounds] = {}
    for param, (first, last, step), size in zip(nest.params, nest.ranges, sizes, strict=True):
        if size <= 1:
            (outer if size else inner)[param] = (first, last, step)
            continue
        name = fresh(f"tile_{param.strip('_')}", taken)
        start = affine.parse(name)
        outer[name] = (first, last, step * size)
        inner[param] = (start, sympy.Min(start + (size - 1) * step, last, evaluate=False), step)

    within = nodes.Map(f"{nest.entry.label}_tile", [], [], dace.ScheduleType.Sequential)
    within.debuginfo = nest.entry.map.debuginfo
    points = Nest(
        nodes.MapEntry(within), tuple(inner), tuple(inner.values()), nest.body, nest.locals
    )
    tiles = nest.with_body(
        [points], params=tuple(outer), ranges=tuple(outer.values()), locals=frozenset()
    )
    plan.swap(nest, replace(tiles, summary=nest.crossing))
    lower(plan)
