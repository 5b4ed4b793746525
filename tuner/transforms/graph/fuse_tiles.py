"""Fusion of stencils through a few rows of each intermediate."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import sympy

from tuner.cutouts.regions import Region, top_level_maps
from tuner.cutouts.usage import Liveness
from tuner.errors import Illegal
from tuner.transforms.graph.nests import affine, buffers, dependence, rows
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import BoxAccess, Item, LiftedState, Nest
from tuner.transforms.graph.nests.rows import Pass
from tuner.transforms.transform import Transform

#: Bounds the time to find groups in a long state, and the buffers of one thread.
_MOST_PASSES = 32


def fuse_tiles(region: Region, config: object = None) -> None:
    """Let a chain of stencils move through the rows together.

    `T[i, :] = f(A[i])` and `B[i, :] = T[i-1, :] + T[i+1, :]` become one loop over `i` for each
    thread, and `T` becomes three rows that the thread uses in turn. Only the rows around
    a chunk's ends are computed twice. Maps that do so may change nothing but such intermediates,
    and other arrays that change may only be used in the row where they do.
    """
    plan, groups = _analyse(region)
    if not groups:
        raise Illegal("no map reads neighbouring rows of an intermediate")
    for group in groups:
        position = plan.items.index(group.items[0])
        plan.items[position : position + len(group.items)] = _sweep(plan, group)
    lower(plan)


@dataclass(frozen=True)
class _Group:
    items: list[Item]
    passes: list[Pass]
    intermediates: set[str]
    #: The rows that each pass computes before and after its chunk.
    halos: list[tuple[int, int]]


def widest_halo(region: Region) -> int:
    """The most rows that a map would compute beyond its chunk; 0 if nothing fuses."""
    with contextlib.suppress(Illegal):
        groups = _analyse(region)[1] if len(top_level_maps(region.state)) > 1 else []
        return max((sum(halo) for group in groups for halo in group.halos), default=0)
    return 0


def _analyse(region: Region) -> tuple[LiftedState, list[_Group]]:
    plan = lift(region.state, loops=True)
    private = Liveness(region.sdfg).private(region)
    return plan, [group for run in _runs(plan) for group in _groups(plan, run, private)]


def _runs(plan: LiftedState) -> list[dict[Item, Pass]]:
    """The maps that follow each other, once other items have moved before them where they may."""
    runs: list[dict[Item, Pass]] = [{}]
    items: list[Item] = []
    for item in plan.items:
        found = None
        with contextlib.suppress(Illegal):
            found = rows.as_pass(plan, item) if isinstance(item, Nest) else None
        if found is not None:
            runs[-1][item] = found
        elif any(dependence.ordered(item, earlier) for earlier in runs[-1]):
            items += [*runs[-1], item]
            runs.append({})
        else:
            items.append(item)
    plan.items = [*items, *runs[-1]]
    return runs


def _groups(plan: LiftedState, run: dict[Item, Pass], private: set[str]) -> list[_Group]:
    """From the front, the longest stretches that fuse."""
    items, start, groups = list(run), 0, []
    while start < len(items):
        length = 1
        for stop in range(min(len(items), start + _MOST_PASSES), start + 1, -1):
            with contextlib.suppress(Illegal):
                members = items[start:stop]
                groups.append(_group(plan, members, [run[item] for item in members], private))
                length = len(members)
                break
        start += length
    return groups


def _group(plan: LiftedState, items: list[Item], passes: list[Pass], private: set[str]) -> _Group:
    outside = {a.root for item in plan.items if item not in items for a in item.accesses}
    intermediates = {
        name
        for name in set().union(*(p.writes for p in passes)) & private - outside
        if _can_wrap(plan, name, passes)
    }
    halos = dict.fromkeys(passes, (0, 0))
    fixed = {p for p in passes if p.writes - intermediates}
    for later, earlier in itertools.combinations(reversed(passes), 2):
        for name, behind, ahead in rows.distances(earlier, later):
            if name not in intermediates:
                if behind or ahead:
                    raise Illegal(f"'{name}' passes between rows")
                fixed |= {earlier, later}
            elif name in earlier.writes:
                (left, right), (own_left, own_right) = halos[later], halos[earlier]
                halos[earlier] = max(own_left, left + behind), max(own_right, right + ahead)
    if any(any(halos[p]) for p in fixed) or not any(map(any, halos.values())):
        raise Illegal("no row needs computing twice, or one may not be")
    return _Group(items, passes, intermediates, list(halos.values()))


def _can_wrap(plan: LiftedState, name: str, passes: Sequence[Pass]) -> bool:
    desc = plan.state.sdfg.arrays[name]
    users = [p for p in passes if name in p.reaches]
    return (
        len(desc.shape) > 1
        and all(offset == 0 for offset in desc.offset)
        and all(None not in p.reaches[name] for p in users)
        and all(buffers.accessed_by_element(p.nest, name) for p in users)
    )


def _sweep(plan: LiftedState, group: _Group) -> list[Item]:
    lags = [right for _, right in rows.lags(group.passes)]
    rings = {name: _ring(plan, name, group.passes, lags) for name in sorted(group.intermediates)}

    def wrapped(access: BoxAccess) -> BoxAccess:
        if access.data not in rings:
            return access
        ring, arrays = rings[access.data], plan.state.sdfg.arrays
        index, dim = list(access.index), rows.row_dimension(arrays[access.data])
        index[dim] = sympy.Mod(index[dim], arrays[ring].shape[dim])
        return buffers.element(plan, ring, index, access)

    chunks = rows.Chunks.of(plan, group.passes, 1, 1)
    start, size, at = chunks.start, chunks.size, chunks.front
    body, begins, ends = [], [], []
    for each, lag, (left, right) in zip(group.passes, lags, group.halos, strict=True):
        nest = buffers.rewrite_accesses(each.nest, wrapped)
        assert isinstance(nest, Nest)
        lows, highs = [at - lag, start - left], [at - lag, start + size - 1 + right]
        body.append(replace(each, nest=nest).between(plan, lows, highs))
        begins.append(lag - left)
        ends.append(lag + right)
    loop = chunks.sweep(body, min(begins), max(ends))
    return [chunks.count_threads, chunks.in_parallel(loop, list(rings.values()))]


def _ring(plan: LiftedState, name: str, passes: Sequence[Pass], lags: Sequence[int]) -> str:
    """A buffer for as many rows as lie between the newest and the oldest one in use."""
    used = [
        offset - lag
        for each, lag in zip(passes, lags, strict=True)
        for reach in each.known(name)
        for offset in (reach.low, reach.high)
    ]
    desc = plan.state.sdfg.arrays[name]
    shape, dim = list(map(affine.parse, desc.shape)), rows.row_dimension(desc)
    shape[dim] = affine.parse(max(used) - min(used) + 1)
    order = list(range(len(shape)))
    return buffers.new_buffer(plan, name, shape, order[::-1] if dim else order)


FUSE_TILES = Transform(
    "fuse_tiles",
    fuse_tiles,
    summary="Moves a chain of stencils through the rows together.",
    kind="state",
    version=2,
    options=[None],
    within_a_state=True,
)
