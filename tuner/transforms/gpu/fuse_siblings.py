"""Fusion of independent kernels whose extents differ a little, as on a staggered grid."""

from collections.abc import Sequence

import sympy
from dace import nodes

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import kernels
from tuner.transforms.gpu.threads import without_needless_atomics
from tuner.transforms.graph.nests import affine, buffers, dependence, reshape
from tuner.transforms.graph.nests.affine import ONE, ZERO, Bounds, Expr
from tuner.transforms.graph.nests.lift import lift, numbered_maps
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import (
    Item,
    LiftedState,
    Nest,
    fresh,
    locals_in,
    substituted,
)
from tuner.transforms.transform import Transform, any_device

#: Extents may differ by a halo of this many points.
_HALO = 8


def fuse_siblings(region: Region, groups: Sequence[Sequence[int]]) -> None:
    """Merge each group of a state's kernels, so that an array which they all read is loaded once.

    `map i in 0:N: f(i)` and `map i in 0:N-1: g(i)` become `map i in 0:N: f(i); if i < N-1: g(i)`.
    No kernel of a group may depend on another, not even by way of one outside it. The grid may
    grow, so `fit_grid` has to follow.
    """
    plan = lift(region.state)
    entries = iter(numbered_maps(region.state, [number for group in groups for number in group]))
    for group in groups:
        join(plan, [next(entries) for _ in group])
    lower(plan)


def check(plan: LiftedState, entries: Sequence[nodes.MapEntry]) -> list[Expr]:
    """The extents of the kernel that these would make."""
    nests = [plan.nest(entry) for entry in entries]
    if len(nests) < 2:
        raise Illegal("a group needs at least two maps")
    for nest in nests:
        if not (
            kernels.is_kernel(plan.state, nest.entry) and kernels.is_plain(plan.state, nest.entry)
        ):
            raise Illegal(f"map '{nest.entry.label}' is not a plain kernel")
        if nest.limits or any(step != 1 for _, _, step in nest.ranges):
            raise Illegal(f"map '{nest.entry.label}' has a step or data-dependent bounds")
        dependence.require_reorderable(nest)
        if set(dependence.with_prerequisites(plan.items, [nest])).intersection(nests) != {nest}:
            raise Illegal("one kernel of the group must run before another")
    if len({len(nest.params) for nest in nests}) > 1:
        raise Illegal("the kernels differ in rank")
    extents = []
    for ranges in zip(*(nest.ranges for nest in nests), strict=True):
        counts = [affine.iterations(bounds) for bounds in ranges]
        gaps = [affine.difference(count, counts[0]) for count in counts]
        if any(gap is None or abs(gap) > _HALO for gap in gaps):
            raise Illegal("the extents differ by more than a halo")
        extents.append(counts[0] + max(gap or 0 for gap in gaps))
    return extents


def join(plan: LiftedState, entries: Sequence[nodes.MapEntry]) -> None:
    extents = check(plan, entries)
    nests = [plan.nest(entry) for entry in entries]
    taken = set().union(*(reshape.taken_names(plan, nest) for nest in nests))
    params = tuple(fresh(f"at_{param.strip('_')}", taken) for param in nests[0].params)
    body: list[Item] = []
    own: set[str] = set()
    for nest in map(without_needless_atomics, nests):
        values: dict[str, Expr] = {}
        short: dict[str, Bounds] = {}
        for (name, (first, last, _)), param, extent in zip(
            nest.dimensions.items(), params, extents, strict=True
        ):
            index = first + affine.parse(param)
            if affine.equal(last - first + 1, extent):
                values[name] = index
            else:
                # One iteration or none. Unlike a branch, this keeps the memlets within bounds.
                short[name] = index, sympy.Min(index, last), ONE
        arrays = buffers.copy_locals(plan, locals_in(nest))
        items, names = substituted(nest.body, values, arrays), {arrays[n] for n in nest.locals}
        body += [Nest.sequential(short, items, names)] if short else items
        own |= set() if short else names
    ranges = tuple((ZERO, extent - 1, ONE) for extent in extents)
    joined = nests[0].with_body(body, params=params, ranges=ranges, locals=frozenset(own))
    needed = dependence.with_prerequisites(plan.items, nests)
    rest = [item for item in plan.items if item not in needed]
    plan.items = [*(item for item in needed if item not in nests), joined, *rest]


FUSE_SIBLINGS = Transform(
    "fuse_siblings",
    fuse_siblings,
    summary="Merges independent kernels whose extents differ a little.",
    kind="state",
    devices=any_device,
)
