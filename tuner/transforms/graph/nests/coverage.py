"""Whether items write each element of an array before they read it."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.affine import ONE, ZERO, Bounds
from tuner.transforms.graph.nests.buffers import is_certain_write
from tuner.transforms.graph.nests.model import BoxAccess, Item, Nest, Op

#: Boxes around the reads of older values, and boxes that are certainly written in full.
_Summary = tuple[list[BoxAccess], list[BoxAccess]]


def is_written_first(items: Sequence[Item], name: str) -> bool:
    """True only where the items certainly see nothing that the array held before them.

    `T[0] = ...` and `for k in 1:N: T[k] = f(T[k - 1])` pass, and may be followed by any read.
    """
    if any(a.root == name != a.data for item in items for a in item.accesses):
        return False
    return not _in_order(items, name)[0]


def _in_order(items: Sequence[Item], name: str) -> _Summary:
    exposed: list[BoxAccess] = []
    written: list[BoxAccess] = []
    for item in items:
        if any(access.data == name for access in item.accesses):
            reads, writes = _nest(item, name) if isinstance(item, Nest) else _single(item, name)
            exposed += [r for r in reads if not any(_holds(w.ranges, r.ranges) for w in written)]
            for write in writes:
                written = _joined(written, write)
    return exposed, written


def _single(item: Item, name: str) -> _Summary:
    """Whatever is not a certain write may be a read."""
    ports = item.ports if isinstance(item, Op) else [("", a) for a in item.accesses]
    found: _Summary = [], []
    for connector, access in ports:
        if access.data == name:
            is_certain = isinstance(item, Op) and is_certain_write(item, connector, access)
            ranges = access.ranges if _rises(access.ranges) else access.whole
            found[is_certain and ranges is access.ranges].append(
                replace(access, ranges=ranges, volume=ZERO)
            )
    return found


def _rises(ranges: Sequence[Bounds]) -> bool:
    return all(step == 1 for _, _, step in ranges)


def _nest(nest: Nest, name: str) -> _Summary:
    if nest.limits or not _rises(nest.ranges):
        return [replace(a, ranges=a.whole) for a in nest.accesses if a.data == name], []
    reads, writes = _in_order(nest.body, name)
    for param, bounds in reversed(nest.dimensions.items()):
        reads = [read.over(param, _unfed(read, writes, nest, param)) for read in reads]
        always_runs = affine.at_most(bounds[0], bounds[1])
        writes = [w.over(param, bounds) for w in writes if always_runs or _uses(w.ranges, param)]
        writes = [write for write in writes if not write.dynamic]
    return reads, writes


def _unfed(read: BoxAccess, writes: Sequence[BoxAccess], nest: Nest, param: str) -> Bounds:
    """The iterations in which no earlier one has written what is read."""
    first, last, _ = bounds = nest.dimensions[param]
    for write in writes if nest.form in ("up", "down") else ():
        for dim, (own, other) in enumerate(zip(write.ranges, read.ranges, strict=True)):
            rest = _without(write.ranges, dim)
            lag = affine.difference(own[0], other[0])
            if (
                lag
                and (lag > 0) == (nest.form == "up")
                and all(affine.equal(*each[:2]) for each in (own, other))
                and affine.slope(own[0], param) == 1
                and not _uses(rest, param)
                and _holds(rest, _without(read.ranges, dim))
            ):
                return (first, first + lag - 1, ONE) if lag > 0 else (last + lag + 1, last, ONE)
    return bounds


def _joined(boxes: list[BoxAccess], new: BoxAccess) -> list[BoxAccess]:
    """The boxes and a new one, which grows by those that continue it along one dimension."""
    for old in reversed(boxes):
        for dim, (a, b) in enumerate(zip(old.ranges, new.ranges, strict=True)):
            if _holds(_without(old.ranges, dim), _without(new.ranges, dim)):
                for low, high in ((a, b), (b, a)):
                    if affine.equal(low[1] + 1, high[0]):
                        ranges = (*new.ranges[:dim], (low[0], high[1], ONE), *new.ranges[dim + 1 :])
                        return [*boxes, new, replace(new, ranges=ranges)]
    return [*boxes, new]


def _holds(outer: Sequence[Bounds], inner: Sequence[Bounds]) -> bool:
    return all(
        affine.at_most(a[0], b[0]) and affine.at_most(b[1], a[1])
        for a, b in zip(outer, inner, strict=True)
    )


def _uses(ranges: Sequence[Bounds], param: str) -> bool:
    return any(param in affine.names(e) for bounds in ranges for e in bounds)


def _without(ranges: Sequence[Bounds], dim: int) -> tuple[Bounds, ...]:
    return (*ranges[:dim], *ranges[dim + 1 :])
