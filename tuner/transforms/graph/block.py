"""Loop blocking."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import dace
import sympy

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu.adapt import also_on_kernels
from tuner.transforms.gpu.kernels import is_kernel
from tuner.transforms.graph.nests import affine, buffers, reshape
from tuner.transforms.graph.nests.affine import ONE, Bounds, Expr
from tuner.transforms.graph.nests.dependence import require_reorderable
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import (
    BoxAccess,
    Item,
    LiftedState,
    Nest,
    Op,
    fresh,
    locals_in,
    ops_in,
    params_in,
    symbols_in,
)
from tuner.transforms.graph.nests.strides import Strides
from tuner.transforms.transform import Parameter, Transform, exact_without_sums

#: A block up to this size can stay in registers, if the compiler knows its length.
_REGISTER_BLOCK = 32
#: Longer bodies are not written twice.
_MOST_PEELED = 24


def block(region: Region, config: Sequence[int]) -> None:
    """Work on several iterations of one dimension at once, inside the map's inner loops.

    With `[0, 8]`, `map i: for k: f(i, k)` becomes `map t: for k: for i in t:t+8: f(i, k)`.
    The eight are independent, so they hide each other's latency or fill a SIMD register. What does
    not depend on `i` is computed once for the block, and values that live across loops get one
    copy per `i`.
    """
    plan = lift(region.state, loops=True)
    nest = plan.nest(region.map_entry)
    dim, size = config
    if dim not in range(len(nest.params)) or type(size) is not int or size < 2:
        raise Illegal(f"{config} is not a dimension and a block size")
    plan.swap(nest, _blocked(plan, nest, nest, dim, size))
    lower(plan)


def block_inner(region: Region, size: int) -> None:
    """`block` the maps inside a map that run along memory while their own inner loops jump."""
    if type(size) is not int or size < 2:
        raise Illegal(f"{size} is not a block size")
    plan = lift(region.state, loops=True)
    top = plan.nest(region.map_entry)
    chosen = inside_out_maps(region.sdfg, top)
    if not chosen:
        raise Illegal("no inner map would gain contiguous accesses")

    def rewrite(item: Item) -> Item:
        if not isinstance(item, Nest):
            return item
        if item in chosen:
            return _blocked(plan, top, item, Strides(region.sdfg, item).best_dimension, size)
        return replace(item, body=tuple(map(rewrite, item.body)))

    plan.swap(top, rewrite(top))
    lower(plan)


def inside_out_maps(sdfg: dace.SDFG, nest: Nest) -> list[Nest]:
    found = []
    for item in (item for item in nest.body if isinstance(item, Nest)):
        if item.form == "map" and item.params and Strides(sdfg, item).crosses_inner_loops:
            found.append(item)
        else:
            found += inside_out_maps(sdfg, item)
    return found


def _blocked(plan: LiftedState, top: Nest, nest: Nest, dim: int, size: int) -> Nest:
    require_reorderable(nest)
    param = nest.params[dim]
    if nest.ranges[dim][2] != 1 or any(param in params_in(item) for item in nest.body):
        raise Illegal("the dimension has a step, or an inner loop hides its name")
    taken = reshape.taken_names(plan, top)
    name, starts, within = reshape.strip(plan, nest, param, size, taken)
    jammed = _Blocker(plan, param, within, size).sink(nest)
    start, is_ragged = within[0], not affine.equal(within[1], within[0] + size - 1)
    if is_ragged and size <= _REGISTER_BLOCK and len(ops_in(nest)) <= _MOST_PEELED:
        # Whole blocks get code of their own. Each of the two maps runs once or not at all.
        twin = nest.substituted({}, buffers.copy_locals(plan, locals_in(nest)))
        whole = _Blocker(plan, param, (start, start + size - 1, ONE), size).sink(twin)
        end, beyond, once = start + size - 1, starts[1] + 1, fresh(f"{name}_once", taken)
        spans = [(end, within[1], ONE), (beyond, sympy.Min(beyond, end, evaluate=False), ONE)]
        cases = [
            Nest.sequential({once: span}, case.body, case.locals)
            for case, span in zip((whole, jammed), spans, strict=True)
        ]
        body = [replace(case, summary=_maybe(jammed.iteration)) for case in cases]
        jammed = jammed.with_body(body, locals=frozenset())
    ranges = [(name, starts) if p == param else (p, b) for p, b in nest.dimensions.items()]
    params, bounds = zip(*ranges, strict=True)
    return Nest(nest.entry, params, bounds, jammed.body, jammed.locals, nest.limits, nest.crossing)


def _maybe(accesses: Sequence[BoxAccess]) -> tuple[BoxAccess, ...]:
    return tuple(replace(access, dynamic=True) for access in accesses)


class _Blocker:
    def __init__(self, plan: LiftedState, param: str, within: Bounds, size: int) -> None:
        self.plan, self.param, self.within, self.size = plan, param, within, affine.parse(size)

    def sink(self, nest: Nest) -> Nest:
        """Run each part of a body for the whole block before the next part."""
        hoisted, body = self._invariant(nest)
        shared = {a.data for op in hoisted for a in op.accesses if a.write}
        parts: list[list[Item]] = []
        for enters, group in itertools.groupby(body, self._can_enter):
            run = list(group)
            parts += [[item] for item in run] if enters else [run]
        users = {
            name: [p for p in parts if any(a.data == name for item in p for a in item.accesses)]
            for name in nest.locals - shared
        }
        wide = {
            name: self._widened(nest, name)
            for name, using in sorted(users.items())
            if len(using) > 1 or any(self._can_enter(part[0]) for part in using)
        }

        def change(access: BoxAccess) -> BoxAccess:
            if access.data not in wide:
                return access
            position: Expr = affine.parse(self.param) - self.within[0]
            return buffers.element(self.plan, wide[access.data], [*access.index, position], access)

        result: list[Item] = list(hoisted)
        for part in parts:
            items = [buffers.rewrite_accesses(item, change) for item in part]
            if isinstance(items[0], Nest) and self._can_enter(part[0]):
                result.append(self.sink(items[0]))
            else:
                own = {name for name, using in users.items() if part in using} - wide.keys()
                result.append(Nest.sequential({self.param: self.within}, items, own))
        return nest.with_body(result, locals=frozenset(shared | set(wide.values())))

    def _can_enter(self, item: Item) -> bool:
        return (
            isinstance(item, Nest)
            and not item.limits
            and self.param not in affine.names_in(item.ranges)
        )

    def _invariant(self, nest: Nest) -> tuple[list[Op], list[Item]]:
        """The tasklets that give every iteration of the block the same local value; the rest."""
        writes = [a.root for item in nest.body for a in item.accesses if a.write]
        hoisted: list[Op] = []
        known: set[str] = set()
        for op in nest.body:
            if isinstance(op, Op) and op.is_python and self.param not in symbols_in(op):
                fits = (
                    a.is_plain and a.data in nest.locals and writes.count(a.root) == 1
                    if a.write
                    else a.root in known or (a.root not in writes and a.root in self._constant)
                    for a in op.accesses
                )
                if all(fits):
                    hoisted.append(op)
                    known.update(a.root for a in op.accesses if a.write)
        return hoisted, [item for item in nest.body if item not in hoisted]

    @property
    def _constant(self) -> set[str]:
        """Arrays that no item of the state writes."""
        accesses = [access for item in self.plan.items for access in item.accesses]
        return {a.root for a in accesses} - {a.root for a in accesses if a.write}

    def _widened(self, nest: Nest, name: str) -> str:
        desc = self.plan.state.sdfg.arrays[name]
        if not buffers.accessed_by_element(nest, name) or any(o != 0 for o in desc.offset):
            raise Illegal(f"'{name}' is not used one element at a time")
        if isinstance(desc, dace.data.Array) and self.param in map(str, desc.free_symbols):
            raise Illegal(f"the size of '{name}' depends on the blocked dimension")
        return buffers.new_buffer(self.plan, name, [*map(affine.parse, desc.shape), self.size])


def _blocks(cutout: Cutout) -> list[list[int]]:
    assert cutout.region.map_entry is not None
    dims = range(len(cutout.region.map_entry.map.params))
    on_gpu = is_kernel(cutout.region.state, cutout.region.map_entry)
    return [[dim, size] for dim in dims[-2:] for size in ((2, 4, 8) if on_gpu else (4, 8, 32, 256))]


BLOCK = Transform(
    "block",
    block,
    summary="Runs a block of a map's iterations together inside its inner loops.",
    kind="map",
    options=_blocks,
    exact=exact_without_sums,
    devices=also_on_kernels,
    within_a_state=True,
    parameters={"block_size": Parameter("block", (1,), range(2, 2**16))},
)


BLOCK_INNER = Transform(
    "block_inner",
    block_inner,
    summary="Blocks a map inside a map, where that makes the innermost accesses contiguous.",
    kind="map",
    options=[16, 32, 256],
    exact=exact_without_sums,
    within_a_state=True,
    parameters={"inner_block_size": Parameter("block_inner", (), range(2, 2**16))},
)
