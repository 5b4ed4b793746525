"""Other views of an array: its axes reordered, reshaped, broadcast or split."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tuner.frontends.library.operands import (
    ONE,
    axes_of,
    boxed,
    broadcast,
    common_type,
    rearranged,
    same_size,
    sizes_of,
    spread,
    tensor,
    whole,
)
from tuner.frontends.trace import current
from tuner.frontends.values import TRANSLATIONS, Refusal, Tensor, is_number, translates
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, Load, index

_ZERO = index(0)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """A subscript that applies to one axis."""
    return (*[slice(None)] * axis, part)


@translates(np.transpose, ".T")
def transpose(a: Any, axes: Any = None) -> Tensor:
    a = tensor(a)
    if a.is_boxed:
        return a
    order = axes_of(axes, a.ndim)[:: -1 if axes is None else 1]
    sizes = [a.sizes[axis] for axis in order]
    current.get().has_other_orders |= list(order) != sorted(order)
    return rearranged(a, sizes, lambda at: [at[order.index(axis)] for axis in range(a.ndim)])


@translates("transpose")
def _transposed(a: Tensor, *order: Any) -> Tensor:
    return transpose(a, order[0] if order and not is_number(order[0]) else order or None)


@translates(np.swapaxes, "swapaxes")
def swap_axes(a: Tensor, axis1: Any, axis2: Any) -> Tensor:
    one, other = axes_of((axis1, axis2), a.ndim)
    return transpose(a, [{one: other, other: one}.get(axis, axis) for axis in range(a.ndim)])


@translates(np.moveaxis)
def move_axis(a: Tensor, source: Any, destination: Any) -> Tensor:
    moved, places = axes_of(source, a.ndim), axes_of(destination, a.ndim)
    order = [axis for axis in range(a.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return transpose(a, order)


@translates(np.expand_dims)
def expand(a: Any, axis: Any) -> Tensor:
    a = tensor(a)
    rank = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new = axes_of(axis, rank)
    result: Tensor = a[tuple(None if each in new else slice(None) for each in range(rank))]
    return result


@translates(np.squeeze, "squeeze")
def _squeeze(a: Tensor, axis: Any = None) -> Any:
    gone = [n for n in axes_of(axis, a.ndim) if axis is not None or a.shape[n] == 1]
    for each in gone:
        same_size(a.sizes[each], ONE)
    return a[(*(0 if each in gone else slice(None) for each in range(a.ndim)), ...)]


def at_least(rank: int, a: Any) -> Tensor:
    a = tensor(a)
    return expand(a, tuple(range(rank - a.ndim))) if a.ndim < rank else a


@translates(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    m = tensor(m)
    flipped = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if each in flipped else 1) for each in range(m.ndim))]


@translates(np.rot90)
def _turn(m: Tensor, k: Any = 1, axes: Any = (0, 1)) -> Tensor:
    for _ in range(operator.index(k) % 4):
        m = swap_axes(_flip(m, axes[1]), *axes)
    return m


@translates(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Tensor:
    sizes = sizes_of(shape)
    result = current.get().lazy(sizes, spread(tensor(array), sizes).element)
    result.views = tensor(array).storage if tensor(array).sizes else tensor(array).views
    return result


@translates(np.broadcast_arrays)
def _broadcast_all(*arrays: Any) -> tuple[Tensor, ...]:
    shape = Tensor(broadcast(tensor(each).sizes for each in arrays), _ZERO).shape
    return tuple(_broadcast_to(each, shape) for each in arrays)


@translates(np.diagonal, "diagonal")
def diagonal(a: Tensor, offset: Any = 0) -> Tensor:
    offset = operator.index(offset)
    part = a[:, offset:] if offset >= 0 else a[-offset:]
    rows, columns = part.sizes
    length = rows if current.get().bounds.proves(columns - rows) else ex.least(rows, columns)
    return rearranged(part, [length], lambda at: at * 2)


def _product(sizes: Sequence[Index]) -> Index:
    """Equal factors in any order give the same product."""
    return math.prod(sorted(sizes, key=lambda size: (not size.terms, repr(size))), start=ONE)


def _groups(old: Sequence[Index], new: Sequence[Index]) -> list[tuple[list[int], list[int]]]:
    """The runs of old and new axes that hold the same elements, without axes of length one."""
    bounds = current.get().bounds
    left, right = ([n for n, size in enumerate(sizes) if size != ONE] for sizes in (old, new))
    groups = []
    while left and right:
        counts = sorted(itertools.product(range(len(left)), range(len(right))), key=sum)
        for a, b in counts:
            one = _product([old[n] for n in left[: a + 1]])
            other = _product([new[n] for n in right[: b + 1]])
            is_last = (a + 1, b + 1) == (len(left), len(right))
            is_inner = a + 1 < len(left) and b + 1 < len(right)
            if is_last or (is_inner and (one == other or bounds.hint(one - other) == 0)):
                same_size(one, other)
                break
        groups.append((left[: a + 1], right[: b + 1]))
        left, right = left[a + 1 :], right[b + 1 :]
    for size in [*(old[n] for n in left), *(new[n] for n in right)]:
        same_size(size, ONE)
    return groups


def _is_one_row(a: Tensor, run: list[int]) -> bool:
    """Whether these axes are surely equally spaced in memory, as NumPy needs for a view."""
    storage, element = a.storage, a.element
    if storage is None or not isinstance(element, Load) or len(run) == 1:
        return True
    trace = current.get()
    is_unsure = trace.has_other_orders or any(s.order == "F" for s in trace.storages.values())
    if storage.order != "C" or storage.permutation or (is_unsure and not storage.is_laid_out):
        return False
    own = [n for axis in run for n, i in enumerate(element.indices) if i.factor(f"#{axis}") == 1]
    if len(own) != len(run) or own != list(range(own[0], own[0] + len(run))):
        return False
    storage.must_be_dense = True
    pairs = zip(run[1:], own[1:], strict=True)
    return all(a.sizes[axis] == storage.sizes[n] for axis, n in pairs)


def _missing(old: Sequence[Index], known: Sequence[Index]) -> Index:
    """The size that a -1 stands for."""
    rest, divisors = list(old), []
    for size in known:
        rest.remove(size) if size in rest else divisors.append(size)
    return ex.quotient(_product(rest), _product(divisors))


@translates(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C") -> Tensor:
    a, trace = tensor(a), current.get()
    given = list(shape) if isinstance(shape, tuple | list) else [shape]
    if order == "F":
        return transpose(reshape(transpose(a), given[::-1]))
    if order != "C":
        raise Refusal(f"order={order!r} depends on the layout of an array. Use 'C' or 'F'")
    sizes = [whole(each) for each in given]
    if index(-1) in sizes:
        sizes[sizes.index(index(-1))] = _missing(a.sizes, [n for n in sizes if n != index(-1)])
    elif not trace.bounds.requires(*sizes):
        raise Refusal("a size in a new shape may be negative. Write -1 as a constant")
    groups = _groups(a.sizes, sizes)
    if a.is_named and a.sizes:
        trace.stored(a)
    if not all(_is_one_row(a, old) for old, _ in groups):
        a, behind = trace.copy(a), a.storage
        a.views = behind

    def source(at: list[Index]) -> list[Index]:
        found = [_ZERO] * a.ndim
        for old, new in groups:
            flat = functools.reduce(lambda sum_, n: sum_ * sizes[n] + at[n], new, _ZERO)
            for axis in old[:0:-1]:
                above = ex.quotient(flat, a.sizes[axis])
                found[axis], flat = flat - above * a.sizes[axis], above
            found[old[0]] = flat
        return found

    return rearranged(a, sizes, source) if sizes else boxed(a, source([]))


@translates("reshape")
def _reshaped(a: Tensor, *shape: Any, order: str = "C") -> Tensor:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


@translates(np.ravel, "ravel")
def ravel(a: Any, order: str = "C") -> Tensor:
    return reshape(a, -1, order)


@translates("flatten")
def _flatten(a: Tensor, order: str = "C") -> Tensor:
    return ravel(current.get().copy(a), order)


@translates(np.split)
def _split(ary: Tensor, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    (axis,), cuts = axes_of(axis, ary.ndim), indices_or_sections
    if is_number(cuts):
        count, length = operator.index(cuts), ary.shape[axis] // cuts
        same_size(whole(length) * count, ary.sizes[axis])
        cuts = [length * each for each in range(1, count)]
    return [ary[along(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]


@translates(np.lib.stride_tricks.sliding_window_view)
def _windows(x: Tensor, window_shape: Any, axis: Any = None) -> Tensor:
    lengths, sizes = sizes_of(window_shape), list(x.sizes)
    slid = list(zip(axes_of(axis, x.ndim), lengths, strict=True))
    for each, length in slid:
        sizes[each] -= length - 1
    if not current.get().bounds.requires(*(size - 1 for size in sizes)):
        raise ValueError("a window is larger than its array")

    def source(at: list[Index]) -> list[Index]:
        for (each, _), within in zip(slid, at[x.ndim :], strict=True):
            at[each] += within
        return at[: x.ndim]

    return rearranged(current.get().reusable(x), [*sizes, *lengths], source)


TRANSLATIONS.update(
    {
        np.atleast_1d: functools.partial(at_least, 1),
        np.atleast_2d: functools.partial(at_least, 2),
        np.fliplr: functools.partial(_flip, axis=1),
        np.flipud: functools.partial(_flip, axis=0),
        np.shape: lambda a: tensor(a).shape,
        np.ndim: lambda a: tensor(a).ndim,
        np.size: lambda a, axis=None: tensor(a).size if axis is None else tensor(a).shape[axis],
        np.result_type: lambda *given: np.result_type(
            *(common_type(each) if isinstance(each, Tensor) else each for each in given)
        ),
        np.iscomplexobj: lambda x: tensor(x).dtype.kind == "c",
        np.isscalar: is_number,
        ".mT": lambda a: swap_axes(a, -1, -2),
        ".itemsize": lambda a: a.dtype.itemsize,
    }
)
