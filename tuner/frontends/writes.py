"""Assigning to an array as NumPy does, which reads all that it needs before it writes."""

import functools

from tuner.frontends import masks
from tuner.frontends.trace import Trace, current
from tuner.frontends.values import Aliased, Tensor, axes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, Load
from tuner.ir.tree import Assign, Statement


def update(
    target: Tensor, value: Tensor, operator: str | None = None, where: Tensor | None = None
) -> None:
    """A change in place. `target` may also be a formula that picks elements of an array."""
    trace = current.get()
    storage = trace.storages[target.place().array]
    if storage.frozen_by is not None:
        raise Aliased(storage.frozen_by)
    trace.written.append(storage)
    assign(target, value, operator, where)
    scalar = functools.partial(trace.allocate, ())
    trace.element_views.outdate(storage, trace.loops, trace.place[1], scalar)


def assign(
    target: Tensor, value: Tensor, operator: str | None = None, where: Tensor | None = None
) -> None:
    """The value, and the truth values in `where`, have the target's sizes."""
    trace = current.get()
    place, may_repeat = target.place(), _may_repeat(trace, target)
    element = ex.cast(value.element, target.type)
    read = [load for load in element.loads() if load.array == place.array]
    is_clear = all(load == place for load in read) and not (read and may_repeat)
    is_clear = is_clear or all(_is_in_another_row(trace, load, place) for load in read)
    aliases = _aliases(trace, place.array)
    if target.sizes and not (is_clear and aliases.isdisjoint(element.arrays)):
        element = set_aside(trace.lazy(target.sizes, element)).element
    changed = aliases | {place.array}
    if any(changed & each.arrays for each in place.indices):
        steady = (trace.stored(trace.lazy(target.sizes, i)).element for i in place.indices)
        place = place.with_operands(tuple(steady))
    if where is not None and changed & where.element.arrays:
        where = trace.stored(trace.copy(where))
    trace.prepare_to_change(changed)

    def one(at: list[Index]) -> Statement:
        own = Assign(place, element, operator).substitute({f"#{n}": i for n, i in enumerate(at)})
        storage = trace.storages[place.array]
        return own if where is None else masks.guarded(own, where.at(at), storage)

    trace.for_each(target.sizes, one, is_ordered=may_repeat and operator is None)


def set_aside(value: Tensor) -> Tensor:
    """Computes a formula now. What a mask has selected keeps its places, and so needs no list."""
    trace, sizes = current.get(), value.sizes
    room: list[Index] = []
    places: list[Index] = []
    plain = value.element
    listed = {f"#{axis}" for axis, size in enumerate(sizes) if size in trace.selections}
    for axis, (size, own) in enumerate(zip(sizes, axes(len(sizes)), strict=True)):
        if selected := trace.selections.get(size):
            room += selected.mask.sizes
            places += [ex.as_index(each.at([own])) for each in selected.positions]
            plain = selected.unpacked(f"#{axis}", ["#"] * selected.mask.ndim, plain)
        else:
            room.append(size)
            places.append(own)
    if plain == value.element or masks.gathers(plain) or listed & plain.variables:
        return trace.stored(value)
    whole = trace.allocate(room, value.type)
    assert whole.storage is not None
    whole.storage.is_masked = True
    copy = trace.lazy(sizes, whole.at(places))
    trace.for_each(sizes, lambda at: Assign(copy.place(at), value.at(at)))
    return copy


def _aliases(trace: Trace, name: str) -> set[str]:
    """The caller's other arrays, which may overlap this one. `jit` checks that none does."""
    if trace.status is not None or trace.storages[name].path is None:
        return set()
    return {each.name for each in trace.storages.values() if each.path and each.sizes} - {name}


def _may_repeat(trace: Trace, target: Tensor) -> bool:
    """Whether it may pick one element twice. What a mask picks, it picks once."""
    place = target.place()
    own = {load for i in place.indices for load in i.loads()}
    for size, axis in zip(target.sizes, axes(target.ndim), strict=True):
        if selected := trace.selections.get(size):
            picked = {ex.as_index(each.at([axis])) for each in selected.positions}
            if len(own) == len(picked) and picked <= set(place.indices):
                return False
    return target.storage is None and bool(target.sizes)


def _is_in_another_row(trace: Trace, load: Load, place: Load) -> bool:
    own = {f"#{axis}" for axis in range(32)}
    pairs = zip(load.indices, place.indices, strict=True)
    gaps = (a - b for a, b in pairs if own.isdisjoint(a.variables | b.variables))
    return any(trace.bounds.knows(gap * sign - 1) for gap in gaps for sign in (1, -1))
