"""Fusion without recomputation: several maps become one."""

from collections.abc import Sequence

from dace import nodes

from tuner.cutouts.liveness import Liveness
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import kernels
from tuner.transforms.graph.nests import affine, buffers, dependence
from tuner.transforms.graph.nests.lift import lift, numbered_maps
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import (
    LiftedState,
    Nest,
    locals_in,
    params_in,
    substituted,
    symbols_in,
)
from tuner.transforms.transform import Transform, any_device


def fuse_subgraph(region: Region, groups: Sequence[Sequence[int]]) -> None:
    """Merge each group of a state's maps into one map.

    `T[i] = f(A[i])` and `B[i] = g(T[i])` become `t = f(A[i]); B[i] = g(t)` (vertical), and maps
    that do not depend on each other share one loop (horizontal). Intermediates that nothing else
    needs become scalars. The maps must have equal extents and schedules, must meet in an array
    only within one iteration, and nothing outside the group may have to run between them.
    """
    plan = lift(region.state)
    private = Liveness(region.sdfg).private(region)
    entries = iter(numbered_maps(region.state, [number for group in groups for number in group]))
    fused = []
    for group in groups:
        if len(group) < 2:
            raise Illegal("a group needs at least two maps")
        first, *others = (next(entries) for _ in group)
        for other in others:
            merge(plan, first, other)
        fused.append(first)
    for entry in fused:
        plan.swap(plan.nest(entry), buffers.shrink(plan, plan.nest(entry), private))
        plan.swap(plan.nest(entry), buffers.forward_stores(plan, plan.nest(entry)))
    lower(plan)


def merge(plan: LiftedState, kept: nodes.MapEntry, absorbed: nodes.MapEntry) -> None:
    """Merge two nests under the first one's entry, or leave the plan's items as they are."""
    host, guest = plan.nest(kept), plan.nest(absorbed)
    aligned = _align(plan, host, guest)
    start, stop = sorted((plan.items.index(host), plan.items.index(guest)))
    first, second = (host, aligned) if plan.items[start] is host else (aligned, host)
    array = dependence.crossing_conflict(first.iteration, second.iteration, host)
    if array:
        raise Illegal(f"one map uses elements of '{array}' that belong to another iteration")
    between = plan.items[start + 1 : stop]
    before = dependence.with_prerequisites([*between, plan.items[stop]], [plan.items[stop]])[:-1]
    if any(dependence.ordered(plan.items[start], item) for item in before):
        raise Illegal("something outside the group must run between its maps")
    merged = host.with_body(first.body + second.body, locals=host.locals | aligned.locals)
    plan.items[start : stop + 1] = [*before, merged, *(i for i in between if i not in before)]


def _align(plan: LiftedState, host: Nest, guest: Nest) -> Nest:
    """The guest, written in the host's parameters."""
    if host.entry.map.schedule != guest.entry.map.schedule:
        raise Illegal("the maps have different schedules")
    kernels.require_alike(plan.state, host.entry, guest.entry)
    if len(host.params) != len(guest.params) or not all(
        affine.equal(a[1] - a[0], b[1] - b[0]) and affine.equal(a[2], b[2])
        for a, b in zip(host.ranges, guest.ranges, strict=True)
    ):
        raise Illegal("the maps have different extents")
    if host.limits or guest.limits or not (host.is_rectangular and guest.is_rectangular):
        raise Illegal("a map has irregular bounds")
    if not host.is_pure and not guest.is_pure:
        raise Illegal("both maps call code that may have side effects")
    if (symbols_in(guest) - params_in(guest)) & set(host.params):
        raise Illegal("a parameter of one map hides a symbol that the other uses")
    values = {
        own: affine.parse(param) + own_range[0] - bounds[0]
        for own, own_range, param, bounds in zip(
            guest.params, guest.ranges, host.params, host.ranges, strict=True
        )
    }
    arrays = buffers.copy_locals(plan, locals_in(host) & locals_in(guest))
    own = frozenset(arrays.get(name, name) for name in guest.locals)
    return host.with_body(substituted(guest.body, values, arrays), locals=own)


FUSE_SUBGRAPH = Transform(
    "fuse_subgraph",
    fuse_subgraph,
    summary="Merges maps of equal extents into one.",
    kind="state",
    version=3,
    devices=any_device,
    within_a_state=True,
)
