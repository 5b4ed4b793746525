"""Giving a name one meaning where the paths through a branch or a loop meet.

A number goes into a scalar. An array is copied into a slot, unless it is the same on all paths.
Such a copy would show if something else still means the original, and one of the two is then
changed in place. So both are frozen, and a change makes staging try another way.
"""

import ast
import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tuner.frontends import writes
from tuner.frontends.element_views import require_no_view
from tuner.frontends.library.integers import check_range
from tuner.frontends.library.operands import converted, may_adopt, sample, tensor
from tuner.frontends.trace import Trace, current
from tuner.frontends.values import (
    Instance,
    Refusal,
    Storage,
    Tensor,
    is_array,
    is_number,
    members,
    tensors_in,
    with_members,
)
from tuner.ir.tree import Statement

#: Leads to a value inside the containers that a name holds.
Key = tuple[Any, ...]


class Mismatch(Refusal):
    def __init__(self, key: Key) -> None:
        name = "a result" if "__" in key[0] else f"'{key[0]}'"
        super().__init__(
            f"{name} has another type or shape on each path through a loop or a branch. Give it "
            "one type and shape, or use a name for each"
        )


def leaves(key: Key, value: Any) -> Iterator[tuple[Key, Any]]:
    if (inside := members(value)) is None:
        yield key, value
    for name, each in (inside or {}).items():
        yield from leaves((*key, name), each)


def mapped(key: Key, change: Callable[..., Any], value: Any, *others: Any) -> Any:
    """`change` gets the key, and the leaf of each value. They must have one structure."""
    inside, theirs = members(value), [members(each) for each in others]
    if inside is None and theirs.count(None) == len(theirs):
        return change(key, value, *others)
    kinds = {each.kind if isinstance(each, Instance) else type(each) for each in (value, *others)}
    if inside is None or len(kinds) > 1 or any(list(each or ()) != list(inside) for each in theirs):
        raise Mismatch(key)
    new = {
        n: mapped((*key, n), change, v, *((o or {})[n] for o in theirs)) for n, v in inside.items()
    }
    is_kept = all(new[name] is each for name, each in inside.items())
    result = value if is_kept else with_members(value, new)
    if not is_kept or any(each is not value for each in others):
        current.get().sealed |= {id(each): each for each in (result, value, *others)}
    return result


def is_same(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor):
        return one.is_same(other)
    is_plain = is_number(one) or isinstance(one, str)
    return one is other or (is_plain and type(one) is type(other) and repr(one) == repr(other))


def joined(*samples: Any) -> Any:
    """A number of the type that holds them all."""
    one = np.result_type(*samples).type(1)
    return one if any(isinstance(each, np.generic) for each in samples) else one.item()


def kind_of(number: Any) -> Any:
    return sample(tensor(number))


def new_scalar(trace: Trace, like: Any, label: str) -> Tensor:
    scalar = trace.allocate((), np.asarray(like).dtype, label)
    scalar.is_weak = not isinstance(like, np.generic)
    return scalar


def fits(number: Any, scalar: Tensor) -> bool:
    return is_number(number) and type(joined(kind_of(number), sample(scalar))) is type(
        sample(scalar)
    )


def check_number(key: Key, number: Any, scalar: Tensor) -> None:
    """For one that is to go into the scalar."""
    require_no_view(number)
    if not may_adopt(tensor(number), scalar.dtype):
        raise Mismatch(key)


def copy_all(trace: Trace, pairs: Iterable[tuple[Tensor, Any]]) -> None:
    """Into each slot its value, as if all at once."""
    pairs = list(pairs)
    for slot, value in pairs:
        check_range(tensor(value), slot.type)
    due = [
        (slot, trace.lazy(slot.sizes, converted(tensor(value), slot.type)))
        for slot, value in pairs
        if not slot.is_same(value)
    ]
    while due:
        writes.assign(*due.pop(0))


def is_alike(trace: Trace, one: Any, other: Any) -> bool:
    """Whether both are arrays that one slot can hold."""
    if not (is_array(one) and is_array(other) and (one.type, one.ndim) == (other.type, other.ndim)):
        return False
    return all(
        trace.bounds.requires_equal(a, b) for a, b in zip(one.sizes, other.sizes, strict=True)
    )


class Sharing:
    """Which arrays something else can reach, besides the name that is merged."""

    def __init__(self, others: Iterable[Any], merged: Iterable[Any]) -> None:
        self._held = {each.storage for each in tensors_in(list(others))}
        self._counts = collections.Counter(each.storage for each in tensors_in(list(merged)))

    def is_held(self, storage: Storage | None) -> bool:
        return storage is not None and bool(
            storage.path or storage.frozen_by or storage in self._held
        )

    def is_shared(self, array: Tensor) -> bool:
        return array.storage is not None and (
            self.is_held(array.storage) or self._counts[array.storage] > 1
        )

    def is_free(self, array: Tensor) -> bool:
        """Whether it can serve as its own slot."""
        return array.is_whole and not self.is_shared(array)


def freeze(cause: ast.stmt, *arrays: Tensor) -> list[Storage]:
    """Returns those that were not frozen before."""
    fresh = [a.storage for a in arrays if a.storage is not None and a.storage.frozen_by is None]
    for storage in fresh:
        storage.frozen_by = cause
    return fresh


def detached(trace: Trace, key: Key, value: Any, outer: set[str], cause: ast.stmt) -> Any:
    """The value, such that it needs no variable but the `outer` ones."""
    if not isinstance(value, Tensor):
        return value
    require_no_view(value)
    known = outer | trace.bounds.hints.keys() | {f"#{axis}" for axis in range(value.ndim)}
    if not all(size.variables <= known for size in value.sizes):
        raise Refusal(
            f"the size of '{key[0]}' varies, and it is used afterwards. Fill an array of fixed size"
        )
    if value.element.variables <= known and (value.sizes or not value.element.arrays):
        return value
    own = trace.stored(trace.copy(value), key[0])
    if value.sizes:
        freeze(cause, value, own)
    return own


class BranchMerge:
    """Adds to the end of each side of a branch. `others` are the values that are not merged."""

    def __init__(
        self,
        trace: Trace,
        cause: ast.stmt,
        blocks: Sequence[list[Statement]],
        others: list[Any],
        cells: dict[str, Tensor],
    ) -> None:
        self._trace, self._cause, self._blocks = trace, cause, blocks
        self._others, self._cells = others, cells

    def merged(self, sides: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Each side gives its values by name. A name that only one has keeps that value."""
        trace, found = self._trace, {}
        both = [name for name in sides[0] if name in sides[1]]
        for side, block in zip(sides, self._blocks, strict=True):
            with trace.continuing(block):
                for name in [name for name in side if name not in both]:
                    found[name] = mapped((name,), self._alone, side[name])
        others = [*self._others, *found.values()]
        self._sharing = [Sharing(others, side.values()) for side in sides]
        self._copies: list[tuple[Tensor, tuple[Any, Any]]] = []
        self._kept = {
            each.storage
            for name in both
            for (_, each), (_, other) in zip(
                *(leaves((name,), side[name]) for side in sides), strict=False
            )
            if is_array(each) and each.is_same(other)
        }
        found |= {
            name: mapped((name,), self._leaf, *(side[name] for side in sides)) for name in both
        }
        for number, block in enumerate(self._blocks):
            with trace.continuing(block):
                copy_all(trace, [(slot, values[number]) for slot, values in self._copies])
        return found

    def _alone(self, key: Key, value: Any) -> Any:
        return detached(self._trace, key, value, self._trace.variables, self._cause)

    def _leaf(self, key: Key, *values: Any) -> Any:
        trace, (one, other) = self._trace, values
        if is_same(one, other):
            return one
        if is_number(one) and is_number(other):
            like, cell = joined(kind_of(one), kind_of(other)), self._cells.get(key[0])
            is_cell = cell is not None and not key[1:] and type(sample(cell)) is type(like)
            slot = cell if is_cell and cell is not None else new_scalar(trace, like, key[0])
            for each in values:
                check_number(key, each, slot)
        elif is_alike(trace, one, other):
            slot = self._slot(key, values)
        else:
            raise Mismatch(key)
        self._copies.append((slot, (one, other)))
        return slot

    def _slot(self, key: Key, values: Sequence[Tensor]) -> Tensor:
        trace, known = self._trace, self._trace.variables | self._trace.bounds.hints.keys()
        usable = [v for v in values if all(size.variables <= known for size in v.sizes)]
        if not usable:
            raise Mismatch(key)
        taken = self._kept | {slot.storage for slot, _ in self._copies}
        pairs = list(zip(self._sharing, values, strict=True))
        free = [
            v
            for s, v in pairs
            if s.is_free(v) and v.storage not in taken and any(v is u for u in usable)
        ]
        slot = free[-1] if free else trace.allocate(usable[0].sizes, usable[0].type, key[0])
        for sharing, value in pairs:
            if sharing.is_shared(value):
                freeze(self._cause, slot, value)
        return slot
