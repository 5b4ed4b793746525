"""Turning what a function passes to NumPy into arrays, sizes and axes."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tuner.frontends import checks, writes
from tuner.frontends.spelling import literal
from tuner.frontends.trace import current, type_name
from tuner.frontends.values import (
    TRANSLATIONS,
    Counted,
    Refusal,
    SizeMismatch,
    Tensor,
    axes,
    is_array,
    is_number,
)
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Index, as_index, index
from tuner.ir.tree import Block, If

ONE = index(1)
#: Each element of an array that is written out becomes a statement.
_MOST_ELEMENTS = 512


class Constant(Tensor):
    """A number that is known, and so can become a literal of any type."""

    def __init__(self, value: Any) -> None:
        is_weak = not isinstance(value, np.generic)
        if is_weak and isinstance(value, int) and not -(2**63) <= value < 2**64:
            raise Refusal(f"the integer {value} has more than 64 bits. Write it as a float")
        super().__init__((), literal(value, type_name(np.asarray(value).dtype)))
        self.value, self.is_weak = value, is_weak


def tensor(value: Any, dtype: Any = None) -> Tensor:
    """As `np.asarray` takes it. `dtype` is only for what is new."""
    if isinstance(value, Tensor):
        return value
    if is_number(value):
        return Constant(value)
    if isinstance(value, Counted):
        first = value.item(index(0))
        if is_number(first) and not value.sources:
            return current.get().lazy([natural(value.count)], tensor(value.item(*axes(1))).element)
        value = list(value)
    if isinstance(value, np.ndarray):
        value, dtype = value.tolist(), dtype or value.dtype
    if not isinstance(value, list | tuple) or not value:
        raise Refusal(f"this {type(value).__name__} cannot become an array of numbers")
    return _written_out(value, dtype)


def _written_out(nested: Any, dtype: Any) -> Tensor:
    shape, leaves = [], [nested]
    while all(isinstance(each, list | tuple) for each in leaves):
        (length,) = {len(each) for each in leaves}
        shape.append(length)
        leaves = [inner for each in leaves for inner in each]
    if len(leaves) > _MOST_ELEMENTS:
        raise Refusal(f"an array of {len(leaves)} elements is written out. Pass it as an argument")
    parts, trace = [tensor(each) for each in leaves], current.get()
    result = trace.allocate(
        [*map(index, shape), *equal_sizes(parts)],
        np.result_type(*(each.dtype for each in parts)) if dtype is None else dtype,
    )
    for at, part in zip(np.ndindex(*shape), parts, strict=True):
        place = result.at([*map(index, at), *axes(part.ndim)])
        value = Tensor(part.sizes, converted(part, result.type))
        writes.assign(Tensor(part.sizes, place, result.storage), value)
    return result


def converted(value: Tensor, dtype: str) -> Expr:
    """Its element."""
    if value.type == dtype:
        return value.element
    if isinstance(value, Constant):
        return literal(value.value, dtype)
    if dtype == "bool":
        return ex.predicate(ex.UNEQUAL, value.element, literal(0, value.type))
    if value.dtype.kind == "c" and np.dtype(dtype).kind != "c":
        raise Refusal("a complex number is stored as a real one. Take its `.real`")
    if np.dtype(dtype).kind == "c" and value.dtype.kind != "c":
        return ex.cast(ex.cast(value.element, np.finfo(dtype).dtype.name), dtype)
    return ex.cast(value.element, dtype)


def as_type(value: Any, dtype: Any) -> Tensor:
    """A new array or number."""
    value = tensor(value, dtype)
    return current.get().lazy(value.sizes, converted(value, type_name(dtype)))


def sample(value: Tensor) -> Any:
    """A number of its type, for NumPy to say what follows."""
    one = value.dtype.type(1)
    return one.item() if value.is_weak else one


def common_type(*values: Tensor) -> str:
    return type_name(np.result_type(*map(sample, values)))


def may_adopt(number: Tensor, dtype: np.dtype) -> bool:
    """Whether one of Python's numbers does the same in a type that it shares a variable with.

    In a small integer it would wrap around, and in a `float32` it might overflow.
    """
    known = abs(getattr(number, "value", 0))
    if not number.is_weak or number.type == "bool":
        return True
    if dtype.kind in "fc":
        return not np.finfo(dtype).max < np.float64(known) < np.inf
    return dtype == np.int64 or (dtype == np.int32 and known < 2**31)


def whole(value: Any) -> Index:
    """A size, a limit or a subscript."""
    if not isinstance(value, Tensor):
        return index(operator.index(value))
    if value.sizes or value.dtype.kind not in "iub":
        raise TypeError(f"{'an array' if value.sizes else 'a float'} is used as an integer")
    number = as_index(ex.cast(value.element, "int64"))
    if is_plain(number):
        return number
    element = current.get().steady(value).element
    if value.dtype == "uint64":  # The largest would turn negative. None of them fits any array.
        limit = ex.cast(ex.Literal(str(2**62), "int64"), "uint64")
        element = ex.select(ex.predicate(ex.LESS, element, limit), element, limit)
    return current.get().let(element)


def is_plain(value: Index) -> bool:
    """Whether it can stand in a shape or a range."""
    simple = (ex.MIN, ex.MAX, ex.MULTIPLY, ex.DIVIDE, ex.MODULO)
    return all(
        isinstance(part, Index | ex.Variable)
        or (isinstance(part, ex.Apply) and part.operation in simple and part.dtype == "int64")
        for part in value.parts()
    )


def natural(value: Index) -> Index:
    """Zero in place of a negative number."""
    return value if current.get().bounds.proves(value) else ex.greatest(value, index(0))


def sizes_of(shape: Any) -> list[Index]:
    is_several = isinstance(shape, tuple | list) or is_array(shape)
    sizes, trace = [whole(each) for each in (shape if is_several else [shape])], current.get()
    for axis, size in enumerate(sizes):
        if not trace.bounds.requires(size):
            if trace.bounds.is_given(size):
                raise ValueError("negative dimensions are not allowed")
            checks.check((), ex.predicate(ex.AT_LEAST, size, index(0)), ValueError, "negative size")
            sizes[axis] = ex.greatest(size, index(0))
    return sizes


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    if not rank and axis in (0, -1):  # NumPy lets these pass for a number.
        return ()
    given = range(rank) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    return tuple(range(rank)[operator.index(each)] for each in given)


def same_size(one: Index, other: Index) -> Index:
    trace = current.get()
    bounds = trace.bounds
    if not bounds.requires_equal(one, other):
        if bounds.is_given(one - other):
            raise ValueError(f"the sizes {bounds.hint(one)} and {bounds.hint(other)} differ")
        if not trace.compares_sizes:
            raise SizeMismatch(
                "two sizes that are computed here may differ. Give both slices the same limits"
            )
        with trace.block([]) as block:
            trace.limits.append(checks.error(ValueError, "the sizes of two arrays differ"))
            checks.fail(trace.limits[-1])
        trace.emit(If(ex.predicate(ex.UNEQUAL, one, other), Block(tuple(block))))
        bounds.know(one - other, other - one)
    return min(one, other, key=lambda size: (not bounds.is_given(size), size.operations))


def equal_sizes(values: Sequence[Tensor]) -> list[Index]:
    sizes = list(values[0].sizes)
    for each in values[1:]:
        sizes = [same_size(a, b) for a, b in zip(sizes, each.sizes, strict=True)]
    return sizes


def _is_one(size: Index, beside: Index) -> bool:
    bounds = current.get().bounds
    return size == ONE or (
        bounds.hint(size) == 1 != bounds.hint(beside) and bounds.fixed(size) == 1
    )


def broadcast(shapes: Iterable[Sequence[Index]]) -> list[Index]:
    sizes: list[Index] = []
    for shape in shapes:
        sizes[:0] = [ONE] * (len(shape) - len(sizes))
        for back, size in enumerate(reversed(shape), 1):
            if _is_one(sizes[-back], size):
                sizes[-back] = size
            elif not _is_one(size, sizes[-back]):
                sizes[-back] = same_size(sizes[-back], size)
    return sizes


def spread(value: Tensor, sizes: Sequence[Index]) -> Tensor:
    """Broadcast to these sizes, for reading. What would be computed repeatedly is stored first."""
    if isinstance(value, Constant):
        return value
    extra = value.ndim - len(sizes)
    wanted, own = [ONE] * extra + list(sizes), [index(0)] * extra + axes(len(sizes))
    at, repeats = [], any(size != ONE for size in wanted[: len(wanted) - value.ndim])
    for back, size in enumerate(reversed(value.sizes), 1):
        if _is_one(size, wanted[-back]):
            repeats |= wanted[-back] != ONE
            at.append(index(0))
        else:
            same_size(size, wanted[-back])
            at.append(own[-back])
    if repeats and (value.element.arrays or value.sizes):
        value = current.get().reusable(value) if value.sizes else current.get().stored(value)
    result = Tensor(sizes, value.at(at[::-1]))
    result.is_weak = value.is_weak
    return result


def rearranged(
    value: Tensor, sizes: Sequence[Index], source: Callable[[list[Index]], Sequence[Index]]
) -> Tensor:
    """A view. `source` gives the subscripts in the value for those in the view."""
    trace = current.get()
    if value.is_named and sizes:
        trace.stored(value)
    element = value.at(source(axes(len(sizes))))
    if value.storage and sizes:
        view = Tensor(sizes, element, value.storage)
        view.is_view = True
        return view
    result = trace.lazy(sizes, element)
    result.views = value.views if sizes else None
    return result


def boxed(value: Tensor, at: Sequence[Index]) -> Tensor:
    """A view without dimensions."""
    trace = current.get()
    if value.is_named and value.sizes:
        trace.stored(value)
    view = trace.lazy((), value.at(at))
    view.is_boxed, view.views = True, value.views or (value.storage if value.sizes else None)
    trace.element_views.add(view, trace.loops)
    return view


def into(out: Any, result: Tensor, where: Any = True) -> Tensor:
    """For a function's `out` and `where`."""
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return result
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"a result of the type {result.type} cannot be stored as {out.type}")
    TRANSLATIONS[np.copyto](out, result, where=where)
    assert isinstance(out, Tensor)
    return out
