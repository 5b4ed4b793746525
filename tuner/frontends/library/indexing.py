"""Reading and writing elements, slices, masks and arrays of subscripts."""

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.frontends import checks, writes
from tuner.frontends.library.integers import check_range
from tuner.frontends.library.operands import (
    ONE,
    as_type,
    axes_of,
    boxed,
    broadcast,
    converted,
    is_plain,
    natural,
    rearranged,
    same_size,
    spread,
    tensor,
    whole,
)
from tuner.frontends.masks import Selected
from tuner.frontends.spelling import literal
from tuner.frontends.trace import current
from tuner.frontends.values import Refusal, Tensor, axes, is_array, translates
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Load, as_index, index
from tuner.ir.subscripts import is_inside, wrapped
from tuner.ir.tree import Assign

_ZERO = index(0)


@dataclass
class _Picked:
    sizes: list[Index]
    #: The array's subscripts, in terms of the result's.
    source: list[Index]
    is_view: bool


def _subscript(raw: Expr, size: Index, over: list[Index]) -> Index:
    """One that lies inside its axis. `over` are the sizes of an array of subscripts."""
    trace = current.get()
    bounds, value = trace.bounds, as_index(ex.cast(raw, "int64"))
    limit = trace.storages[raw.array].limit if isinstance(raw, Load) else None
    if limit is not None and bounds.proves(size - limit):
        return value
    own = [bounds.variable(f"#{axis}") for axis in range(len(over))]
    with bounds.knowing([*own, *(n - i - 1 for n, i in zip(over, own, strict=True))]):
        if is_plain(value):
            is_unchecked = trace.status is None
            for inside in (value, value + size):
                upper = [] if is_unchecked and inside is value else [size - inside - 1]
                lower = [] if is_unchecked and inside is not value else [inside]
                if bounds.proves(*lower, *upper, may_divide=True):
                    return inside
            if bounds.proves(value + size, size - value - 1, may_divide=True):
                return wrapped(value, size)
    if bounds.is_given(value - size) and trace.status is not None and trace.is_outermost:
        raise IndexError(f"index {bounds.hint(value)} is out of bounds")
    is_unsigned = str(raw.dtype).startswith("u")
    value = value if is_unsigned else wrapped(value, size)
    if trace.status is not None:
        checks.check(over, is_inside(value, size), IndexError, "an index is out of bounds")
        value = as_index(ex.select(is_inside(value, size), value, _ZERO))
    return value if over else trace.let(value, (_ZERO, size - 1))


def _limit(given: Any, size: Index, least: int) -> Index:
    """A slice's start or stop, counted from the front and clipped to `least` and `size + least`."""
    trace, value = current.get(), whole(given)
    bounds, low, high = trace.bounds, index(least), size + least
    if bounds.proves(value):
        return value if bounds.proves(high - value) else ex.least(value, high)
    if bounds.proves(value * -1 - 1):
        value += size
        return value if bounds.proves(value - low) else ex.greatest(value, low)
    clipped = ex.least(ex.greatest(wrapped(value, size), low), high)
    return trace.let(clipped, (low, high))


def _slice(part: slice, size: Index) -> tuple[Index, Index, Index]:
    """Its start, step and length."""
    bounds, step = current.get().bounds, ONE if part.step is None else whole(part.step)
    sign = next((sign for sign in (1, -1) if bounds.requires(step * sign - 1)), None)
    if sign is None:
        raise Refusal("the step of a slice may be zero, or change its sign. Write a loop")
    least = min(sign, 0)
    ends = (_ZERO, size) if sign > 0 else (size - 1, index(-1))
    start, stop = (
        end if given is None else _limit(given, size, least)
        for given, end in zip((part.start, part.stop), ends, strict=True)
    )
    span = natural((stop - start) * sign)
    return start, step, ex.quotient(span + step * sign - 1, step * sign)


def _parts(a: Tensor, key: Any) -> list[Any]:
    """With arrays for lists, subscripts for masks, and slices for the axes that are left out."""
    parts = list(key) if isinstance(key, tuple) else [key]
    parts = [p if p is None or p is ... or isinstance(p, slice) else tensor(p) for p in parts]
    masks = [p for p in parts if isinstance(p, Tensor) and p.type == "bool"]
    if not all(map(is_array, masks)):
        raise Refusal("a single truth value is used as a subscript. Write an `if`")
    used = sum(p is not None and p is not ... for p in parts) + sum(m.ndim - 1 for m in masks)
    if used > a.ndim:
        raise IndexError("too many indices for an array")
    if not any(p is ... for p in parts):
        parts.append(...)
    found: list[Any] = []
    for part in parts:
        if part is ...:
            found += [slice(None)] * (a.ndim - used) or [...]
        elif any(part is mask for mask in masks):
            axis = sum(p is not None and p is not ... for p in found)
            for size, own in zip(part.sizes, a.sizes[axis:], strict=False):
                same_size(size, own)
            found += nonzero(part)
        else:
            found.append(part)
    return found


def _pick(a: Tensor, key: Any) -> _Picked:
    parts = _parts(a, key)
    subscripts = [at for at, part in enumerate(parts) if isinstance(part, Tensor)]
    if any(parts[at].dtype.kind not in "iu" for at in subscripts):
        raise IndexError("a subscript is no integer")
    over = broadcast(parts[at].sizes for at in subscripts)
    is_together = not over or subscripts[-1] - subscripts[0] < len(subscripts)
    before = parts[: subscripts[0]] if over and is_together else []
    first = sum(part is not ... for part in before)
    moved = {f"#{axis}": index(f"#{first + axis}") for axis in range(len(over))}
    sizes: list[Index] = []
    source: list[Index] = []
    for part in parts:
        own = index(f"#{len(sizes) + len(over) * (len(sizes) >= first)}")
        if part is None:
            sizes.append(ONE)
        elif isinstance(part, slice):
            start, step, length = _slice(part, a.sizes[len(source)])
            sizes.append(length)
            source.append(start + own * step)
        elif part is not ...:
            wanted = over if part.sizes else []
            inside = _subscript(spread(part, wanted).element, a.sizes[len(source)], wanted)
            source.append(inside.substitute(moved))
    return _Picked([*sizes[:first], *over, *sizes[first:]], source, not over)


@translates(operator.getitem)
def get(a: Tensor, key: Any) -> Tensor:
    trace, picked = current.get(), _pick(a, key)
    if not picked.sizes and any(p is ... for p in (key if isinstance(key, tuple) else [key])):
        return boxed(a, picked.source)
    if picked.is_view:
        return rearranged(a, picked.sizes, lambda _: picked.source)
    trace.has_other_orders |= len(picked.sizes) > 1
    is_selected = not trace.selections.keys().isdisjoint(picked.sizes)
    return trace.lazy(picked.sizes, (a if is_selected else trace.reusable(a)).at(picked.source))


def target(a: Tensor, key: Any) -> Tensor:
    """The elements that a write goes to."""
    if not a.sizes:
        raise TypeError("a number cannot be changed in place")
    trace = current.get()
    trace.stored(a)
    picked = _pick(a, key)
    return Tensor(picked.sizes, a.at(picked.source), a.storage if picked.is_view else None)


@translates(operator.setitem)
def put(a: Tensor, key: Any, value: Any, where: Any = True) -> None:
    place, value = target(a, key), tensor(value)
    check_range(value, a.type)
    if not place.is_same(value):
        value = Tensor(place.sizes, converted(spread(value, place.sizes), a.type))
        mask = None if where is True else as_type(spread(tensor(where), place.sizes), bool)
        writes.update(place, value, where=mask)


@translates(np.nonzero, "nonzero")
def nonzero(a: Any) -> tuple[Tensor, ...]:
    trace, mask = current.get(), as_type(a, bool)
    key = Apply("nonzero", (mask.element, *mask.sizes), None)
    return tuple(map(trace.copy, trace.remembered(key, lambda: _selected(mask)).positions))


def _selected(mask: Tensor) -> Selected:
    trace = current.get()
    trace.stored(mask)
    total, cursor = (trace.allocate((), "int64", name).place() for name in ("count", "next"))
    for each in (total, cursor):
        trace.emit(Assign(each, literal(0, "int64")))

    def one(at: list[Index]) -> Expr:
        return ex.cast(mask.at(at), "int64")

    trace.for_each(mask.sizes, lambda at: Assign(total, one(at), ex.ADD), reduced=mask.ndim)
    count = trace.let(total, (_ZERO, math.prod(mask.sizes, start=ONE)))
    # Every element is written down, and only a true one moves the cursor on.
    lists = [trace.allocate([count + 1], "int64", "where") for _ in mask.sizes]
    storages = [each.storage for each in lists if each.storage]

    def note(at: list[Index]) -> list[Assign]:
        places = (Load(each.name, (as_index(cursor),), "int64") for each in storages)
        return [*map(Assign, places, at), Assign(cursor, ex.arithmetic(ex.ADD, cursor, one(at)))]

    trace.for_each(mask.sizes, note, is_ordered=True)
    for storage, size in zip(storages, mask.sizes, strict=True):
        storage.limit = size
    positions = tuple(Tensor([count], each.element) for each in lists)
    trace.selections[count] = Selected(mask, positions)
    return trace.selections[count]


@translates(np.flatnonzero)
def _flat_nonzero(a: Any) -> Tensor:
    return nonzero(tensor(a).ravel())[0]


@translates(np.take, "take")
def _take(a: Any, indices: Any, axis: Any = None) -> Tensor:
    a = tensor(a).ravel() if axis is None else tensor(a)
    (axis,) = axes_of(0 if axis is None else axis, a.ndim)
    return current.get().copy(a[(*[slice(None)] * axis, indices)])


@translates(np.take_along_axis)
def _take_along(arr: Tensor, indices: Tensor, axis: Any = -1) -> Tensor:
    (axis,), trace = axes_of(axis, arr.ndim), current.get()
    key = [
        trace.lazy([n if other == own else ONE for other in range(arr.ndim)], at)
        for own, (n, at) in enumerate(zip(arr.sizes, axes(arr.ndim), strict=True))
    ]
    return get(arr, (*key[:axis], indices, *key[axis + 1 :]))


@translates(np.ix_)
def _crossed(*given: Any) -> tuple[Tensor, ...]:
    lists = [nonzero(each)[0] if each.type == "bool" else each for each in map(tensor, given)]
    return tuple(
        get(each, tuple(slice(None) if at == own else None for at in range(len(lists))))
        for own, each in enumerate(lists)
    )


@translates("fill")
def _fill(a: Tensor, value: Any) -> None:
    put(a, ..., value)


@translates(np.copyto)
def _copy_to(dst: Tensor, src: Any, *, where: Any = True) -> None:
    put(dst, ..., src, where)


@translates(np.fill_diagonal)
def _fill_diagonal(a: Tensor, val: Any) -> None:
    rows, columns = a.sizes
    if is_array(tensor(val)):
        same_size(tensor(val).sizes[0], ex.least(rows, columns))
    put(rearranged(current.get().stored(a), [ex.least(rows, columns)], lambda at: at * 2), ..., val)
