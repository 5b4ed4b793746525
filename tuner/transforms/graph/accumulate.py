"""Reductions without atomics."""

from dataclasses import replace

import dace
import numpy as np
from dace import nodes
from dace.frontend.operations import detect_reduction_type

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu.adapt import also_on_kernels
from tuner.transforms.graph.atomics import drop_atomics
from tuner.transforms.graph.nests import affine, buffers, dependence, reshape
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import (
    BoxAccess,
    Item,
    LiftedState,
    Nest,
    Op,
    fresh,
    substituted,
)
from tuner.transforms.transform import Parameter, Transform, never_exact

_NEUTRAL = {dace.dtypes.ReductionType.Sum: "0", dace.dtypes.ReductionType.Product: "1"}
_EXTREMES = (dace.dtypes.ReductionType.Min, dace.dtypes.ReductionType.Max)
_PARTIAL_SUM = 4096


def accumulate(region: Region, reorder: bool) -> None:
    """Let each thread own the elements that a map accumulates into, and keep them in registers.

    `for i, k: s[i] += f(i, k)` becomes `for i: a = s[i]; for k: a += f(i, k); s[i] = a`, with only
    `i` parallel; terms are added in the order of `k`. Where all iterations add into one element,
    each block of them makes a partial sum and adds that atomically, which needs `reorder`.
    """
    plan = lift(region.state, loops=True)
    nest = plan.nest(region.map_entry)
    dependence.require_reorderable(nest)
    sums = [access for access in nest.iteration if access.wcr]
    if not sums or nest.limits:
        raise Illegal("the map accumulates nothing")
    owned = dependence.owning_params({total.root for total in sums}, nest, {})
    if owned:
        outer = reshape.split(nest, owned)
        result = _in_registers(plan, outer.with_body(list(map(reshape.in_sequence, outer.body))))
    elif reorder:
        result = _partial_sums(plan, nest)
    else:
        raise Illegal("no thread owns an element, and sums may not be reordered")
    plan.swap(nest, result)
    lower(plan)
    if owned:
        scope = region.state.scope_subgraph(nest.entry)
        drop_atomics(scope.edges(), {total.root for total in sums})


def _invariant_sums(inner: Nest) -> list[BoxAccess]:
    """The accumulations of a nest that all its iterations make into one element."""
    found = {}
    for total in inner.iteration:
        uses = [a for a in inner.iteration if a.root == total.root]
        if (
            total.wcr
            and total.is_point
            and all((a.wcr, a.ranges) == (total.wcr, total.ranges) for a in uses)
            and not any(affine.names(e) & set(inner.params) for e in total.index)
            and buffers.accessed_by_element(inner, total.root)
        ):
            found[total.root] = replace(total, volume=affine.ONE, dynamic=False)
    return list(found.values())


def _redirect(item: Item, total: BoxAccess, target: BoxAccess) -> Item:
    summed = replace(target, write=True, wcr=total.wcr, nonatomic=True)
    return buffers.rewrite_accesses(item, lambda a: summed if a.root == total.root else a)


def _plain(access: BoxAccess, *, write: bool) -> BoxAccess:
    return replace(access, write=write, wcr=None, nonatomic=False)


def _in_registers(plan: LiftedState, nest: Nest) -> Nest:
    body: list[Item] = []
    own = set(nest.locals)
    for item in nest.body:
        after = []
        for total in _invariant_sums(item) if isinstance(item, Nest) else []:
            register = BoxAccess.scalar(plan.new_scalar(total.data), write=True)
            own.add(register.data)
            body.append(Op.assignment(register, _plain(total, write=False)))
            after.append(Op.assignment(_plain(total, write=True), _plain(register, write=False)))
            item = _redirect(item, total, register)
        body += [item, *after]
    return nest.with_body(body, locals=frozenset(own))


def _neutral(plan: LiftedState, total: BoxAccess) -> str | None:
    """Code for a value that does not change the total."""
    kind, dtype = detect_reduction_type(total.wcr), plan.state.sdfg.arrays[total.data].dtype
    if kind in _EXTREMES and dtype in (dace.float32, dace.float64):
        return "inf" if kind == dace.dtypes.ReductionType.Min else "-inf"
    if kind in _EXTREMES and np.issubdtype(dtype.type, np.signedinteger):
        highest = np.iinfo(dtype.type).max
        return f"{highest}" if kind == dace.dtypes.ReductionType.Min else f"-{highest} - 1"
    return _NEUTRAL.get(kind)


def _start(plan: LiftedState, total: BoxAccess, target: BoxAccess) -> Op:
    """Set a partial result to a value that does not change the total."""
    neutral = _neutral(plan, total)
    if neutral is None:
        raise Illegal("the reduction is not a sum, product, minimum or maximum of signed numbers")
    tasklet = nodes.Tasklet("neutral", {}, {"__dst": None}, f"__dst = {neutral}")
    return Op(tasklet, (("__dst", _plain(target, write=True)),))


def _partial_sums(plan: LiftedState, nest: Nest) -> Nest:
    nest = reshape.two_levels(plan, nest, _PARTIAL_SUM)
    (inner,) = nest.body
    assert isinstance(inner, Nest)
    totals = [t for t in _invariant_sums(inner) if _neutral(plan, t)]
    if not totals:
        raise Illegal("the map's iterations add into changing elements")
    before, after, item = [], [], reshape.in_sequence(inner)
    for total in totals:
        register = BoxAccess.scalar(plan.new_scalar(total.data), write=True)
        before.append(_start(plan, total, register))
        after.append(Op.assignment(total, _plain(register, write=False)))
        item = _redirect(item, total, register)
    own = frozenset(op.accesses[0].data for op in before)
    return nest.with_body([*before, item, *after], locals=own)


def simd_reductions(region: Region, lanes: int) -> None:
    """Keep several partial results in each innermost reduction, so that it fills SIMD registers.

    `for k: a += f(k)` becomes `for t: for l in lanes: p[l] += f(t + l)`, the remainder, and a sum
    over `p`. This reorders sums. The accumulator must belong to one iteration of the map.
    """
    if type(lanes) is not int or lanes < 2:
        raise Illegal(f"{lanes} is not a number of lanes")
    plan = lift(region.state, loops=True)
    nest = plan.nest(region.map_entry)
    changed: list[Nest] = []
    result = _with_lanes(plan, nest, nest, lanes, frozenset(), changed)
    if not changed:
        raise Illegal("the map has no innermost reduction into a register")
    plan.swap(nest, result)
    lower(plan)


def _with_lanes(
    plan: LiftedState, top: Nest, nest: Nest, lanes: int, outer: frozenset[str], changed: list[Nest]
) -> Nest:
    body: list[Item] = []
    own, visible = set(nest.locals), outer | nest.locals
    for item in nest.body:
        if not isinstance(item, Nest):
            body.append(item)
            continue
        if any(isinstance(inner, Nest) for inner in item.body):
            body.append(_with_lanes(plan, top, item, lanes, visible, changed))
            continue
        totals = [total for total in _invariant_sums(item) if total.data in visible]
        count = affine.iterations(item.ranges[-1]) if item.params else affine.ZERO
        is_short = count.is_Integer and count < 2 * lanes
        is_regular = item.form == "map" and item.is_rectangular and not item.limits
        if not totals or is_short or not is_regular or not item.is_pure or item.ranges[-1][2] != 1:
            body.append(item)
            continue
        changed.append(item)
        body += _spread(plan, top, item, totals, lanes, own)
    return nest.with_body(body, locals=frozenset(own))


def _spread(
    plan: LiftedState, top: Nest, loop: Nest, totals: list[BoxAccess], lanes: int, own: set[str]
) -> list[Item]:
    taken = reshape.taken_names(plan, top)
    param, (first, last, _) = loop.params[-1], loop.ranges[-1]
    lane, block = fresh("lane", taken), fresh("lanes", taken)
    each_lane = {lane: (affine.ZERO, affine.parse(lanes - 1), affine.ONE)}
    position = first + affine.parse(block) * lanes + affine.parse(lane)
    arrays = buffers.copy_locals(plan, loop.locals)
    main = substituted(loop.body, {param: position}, arrays)
    starts, ends = [], []
    for total in totals:
        buffer = buffers.new_buffer(plan, total.data, [affine.parse(lanes)])
        own.add(buffer)
        partial = buffers.element(plan, buffer, [affine.parse(lane)], total)
        starts.append(_start(plan, total, partial))
        ends.append(Op.assignment(total, _plain(partial, write=False)))
        main = tuple(_redirect(item, total, partial) for item in main)
    count = last - first + 1
    blocks = max(count, 0) // lanes if count.is_Integer else affine.blocks(count, lanes)
    full = {block: (affine.ZERO, affine.parse(blocks) - 1, affine.ONE)}
    parts = [Nest.sequential(full, [Nest.sequential(each_lane, main, arrays.values())])]
    if not affine.equal(affine.parse(blocks * lanes), count):
        rest = {param: (first + blocks * lanes, last, affine.ONE)}
        parts.append(Nest.sequential(rest, loop.body, loop.locals))
    outer = {p: bounds for p, bounds in loop.dimensions.items() if p != param}
    middle = [Nest.sequential(outer, parts)] if outer else parts
    return [Nest.sequential(each_lane, starts), *middle, Nest.sequential(each_lane, ends)]


def _in_order(cutout: Cutout, configs: list[bool]) -> list[bool]:
    return [False]


ACCUMULATE = Transform(
    "accumulate",
    accumulate,
    summary="Lets each thread own the elements that it adds to, so that they need no atomics.",
    kind="map",
    version=2,
    options=[True],
    exact=_in_order,
    devices=also_on_kernels,
    within_a_state=True,
)


SIMD_REDUCTIONS = Transform(
    "simd_reductions",
    simd_reductions,
    summary="Keeps several partial results in an innermost reduction.",
    kind="map",
    options=[8, 16, 32],
    exact=never_exact,
    within_a_state=True,
    parameters={"lanes": Parameter("simd_reductions", (), range(2, 1025))},
)
