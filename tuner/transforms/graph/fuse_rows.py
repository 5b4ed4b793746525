"""Fusion by rows."""

import contextlib
import itertools
from dataclasses import replace

from dace import AllocationLifetime

from tuner.cutouts.liveness import Liveness
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import is_short_lived, read_by_control_flow
from tuner.errors import Illegal
from tuner.transforms.graph.fuse_subgraph import merge
from tuner.transforms.graph.nests import buffers, dependence, reshape
from tuner.transforms.graph.nests.as_tree import is_written_first
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import LiftedState, Nest
from tuner.transforms.transform import Parameter, Transform

_PERSISTENT = AllocationLifetime.Persistent


def fuse_rows(region: Region, depth: int) -> None:
    """Let maps that share data also share their outermost `depth` dimensions.

    `for i, j: T[i, j] = ...` and `for i, j: ... T[i, N - j]` become
    `for i: (for j ...; for j ...)`, and `T` becomes one row that belongs to the thread. Two maps
    share a dimension if it has the same extent in both, and they meet in an array only within one
    of its iterations. A map over `k, i, j` turns to join one that loops over `k` in each `i, j`.
    """
    if type(depth) is not int or depth < 1:
        raise Illegal(f"{depth} is not a number of dimensions")
    plan = lift(region.state, loops=True)
    if not fuse(plan, _private(region, plan), depth):
        raise Illegal("no two maps can share a dimension")
    lower(plan)


def _private(region: Region, plan: LiftedState) -> set[str]:
    """Also the temporaries that outlive the state, but are filled anew, piece by piece."""
    sdfg, liveness = region.sdfg, Liveness(region.sdfg)
    private = liveness.private(region)
    written = {access.root for item in plan.items for access in item.accesses if access.write}
    return private | {
        name
        for name in (written & liveness.local([plan.state])) - private - read_by_control_flow(sdfg)
        for desc in [sdfg.arrays[name]]
        if (is_short_lived(desc) or (desc.transient and desc.lifetime == _PERSISTENT))
        and is_written_first(plan.items, name)
    }


def fuse(plan: LiftedState, private: set[str], depth: int, *, related_only: bool = True) -> bool:
    """Fuse the items of a plan, which may be the body of a nest. Returns whether any were."""
    originals = {}
    solvers = [item for item in plan.items if isinstance(item, Nest) and _is_solver(item)]
    for item in list(plan.items):
        if (
            isinstance(item, Nest)
            and item.form == "map"
            and item.is_rectangular
            and not item.limits
        ):
            originals[item.entry] = item
            turned = _by_columns(item, solvers)
            plan.swap(item, reshape.split(turned, turned.params[:1]))
    groups, changed = list(originals), set()
    for guest in list(groups):
        for host in reversed(groups[: groups.index(guest)]):
            if related_only and not _arrays(plan.nest(host)) & _arrays(plan.nest(guest)):
                continue
            try:
                merge(plan, host, guest)
            except Illegal:
                continue
            groups.remove(guest)
            changed.add(host)
            guest = host
    for entry in groups:
        nest = plan.nest(entry)
        if entry not in changed:
            plan.swap(nest, originals[entry])
            continue
        inner = replace(plan, items=[reshape.in_sequence(item) for item in nest.body])
        others = {a.root for item in plan.items if item is not nest for a in item.accesses}
        if depth > 1:
            # An array can shrink further inside only if each outer iteration has its own part.
            owned = {n for n in private - others if buffers.is_partitioned(nest, n)}
            fuse(inner, owned | nest.locals, depth - 1, related_only=related_only)
        plan.swap(nest, nest := nest.with_body(inner.items))
        for shrink in (buffers.shrink, buffers.shrink_to_buffers):
            plan.swap(nest, nest := shrink(plan, nest, private))
        used = {access.data for item in nest.body for access in item.accesses}
        trimmed = nest.with_body(nest.body, locals=nest.locals & used)
        plan.swap(nest, reshape.collapse(buffers.forward_stores(plan, trimmed)))
    return bool(changed)


def _is_solver(nest: Nest) -> bool:
    """Whether a map over a plane runs a loop in each column."""
    has_loop = any(isinstance(i, Nest) and i.form in ("up", "down") for i in nest.body)
    return has_loop and len(nest.params) > 1


def _by_columns(nest: Nest, solvers: list[Nest]) -> Nest:
    """A map with the dimensions first that a solver, with which it shares data, has as its own."""
    for solver in (s for s in solvers if len(s.params) < len(nest.params)):
        for ours, theirs in itertools.product(nest.iteration, solver.iteration):
            if ours.data != theirs.data or not (ours.write or theirs.write):
                continue
            dims = [buffers.indexed_dimension([theirs], p, solver.params) for p in solver.params]
            own = {buffers.indexed_dimension([ours], p, nest.params): p for p in nest.params}
            if None not in dims and own.keys() >= set(dims):
                with contextlib.suppress(Illegal):
                    dependence.require_reorderable(nest)
                    params = tuple(dict.fromkeys([*(own[dim] for dim in dims), *nest.params]))
                    ranges = tuple(nest.dimensions[param] for param in params)
                    return nest.with_body(nest.body, params=params, ranges=ranges)
    return nest


def _arrays(nest: Nest) -> set[str]:
    return {a.root for a in nest.accesses if a.write or a.whole != a.ranges or not a.is_point}


FUSE_ROWS = Transform(
    "fuse_rows",
    fuse_rows,
    summary="Lets maps share outer dimensions, and shrinks the arrays between them.",
    kind="state",
    version=3,
    options=[1, 2, 8],
    within_a_state=True,
    parameters={"fuse_depth": Parameter("fuse_rows", (), range(1, 65))},
)
