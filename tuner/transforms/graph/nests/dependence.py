"""Which items, and which iterations of a nest, must stay in order."""

import itertools
from collections.abc import Iterable, Sequence

import dace

from tuner.errors import Illegal
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.model import BoxAccess, Item, Nest


def conflict(one: BoxAccess, two: BoxAccess) -> bool:
    """Whether two accesses may touch one element, at least one of them writing."""
    if one.root != two.root or not (one.write or two.write):
        return False
    return one.data != two.data or not any(
        affine.at_most(a[1] + 1, b[0]) or affine.at_most(b[1] + 1, a[0])
        for a, b in zip(one.ranges, two.ranges, strict=True)
    )


def ordered(one: Item, two: Item) -> bool:
    """Whether swapping two items might change the result."""
    if not one.is_pure and not two.is_pure:
        return True
    return any(conflict(a, b) for a in one.accesses for b in two.accesses)


def owning_dimension(
    accesses: Sequence[BoxAccess], param: str, params: Iterable[str]
) -> int | None:
    """A dimension in which all accesses use one index that tells `param`'s values apart."""
    first, others = accesses[0], set(params) - {param}
    if any(access.data != first.data for access in accesses):
        return None
    for dim, (index, _, _) in enumerate(first.ranges):
        if (
            affine.slope(index, param)
            and affine.names(index).isdisjoint(others)
            and all(affine.equal(e, index) for a in accesses for e in a.ranges[dim][:2])
        ):
            return dim
    return None


def same_iteration(accesses: Sequence[BoxAccess], nest: Nest) -> bool:
    """Whether accesses in a nest's body can meet only within one iteration."""
    return all(
        affine.equal(bounds[0], bounds[1])
        or owning_dimension(accesses, param, nest.params) is not None
        for param, bounds in zip(nest.params, nest.ranges, strict=True)
    )


def crossing_conflict(
    first: Iterable[BoxAccess], second: Iterable[BoxAccess], nest: Nest
) -> str | None:
    """An array through which one group's iterations may meet other iterations of the second."""
    second = list(second)
    for a in first:
        for b in second:
            related = a.root == b.root and (a.write or b.write)
            if related and not same_iteration((a, b), nest) and _overlap(a, b, nest):
                return a.root
    return None


def _overlap(a: BoxAccess, b: BoxAccess, nest: Nest) -> bool:
    for param, bounds in zip(nest.params[::-1], nest.ranges[::-1], strict=True):
        a, b = a.over(param, bounds), b.over(param, bounds)
    return conflict(a, b)


def require_reorderable(nest: Nest) -> None:
    """Refuse a nest that relies on the order or the placement of its iterations."""
    if not nest.is_rectangular:
        raise Illegal("the range of one dimension depends on another")
    if not nest.is_pure:
        raise Illegal("the map calls code that may have side effects")
    for access in nest.iteration:
        if access.wcr and access.nonatomic and not same_iteration([access], nest):
            raise Illegal(f"the map accumulates into '{access.data}' without atomics")
        # DaCe takes `s[i + j] +=` to need no atomics, so only its first dimension may be parallel.
        if access.wcr and any(len(affine.names(e) & set(nest.params)) > 1 for e in access.index):
            raise Illegal(f"several parameters share an index of the sum '{access.data}'")
    if array := _carried(nest):
        raise Illegal(f"iterations of the map may depend on each other through '{array}'")


def _carried(nest: Nest) -> str | None:
    """An array that shows the iterations not to be independent, as a map declares them to be.

    DaCe runs all but one dimension in order, and programs come to rely on that. A parallel map is
    believed where its accesses are too vague to tell, unless it has several dimensions and reads
    what it writes. A sequential one is not believed.
    """
    is_sequential = nest.entry.map.schedule == dace.ScheduleType.Sequential
    for write in (access for access in nest.iteration if access.write):
        for other in nest.iteration:
            if write.wcr and other.wcr:
                continue
            if write.is_point and other.is_point:
                used = {name for e in write.index for name in affine.names(e)}
                is_own = used >= set(nest.params) and not any(_folds(e, nest) for e in write.index)
                is_believed = is_own and other.ranges == write.ranges
            else:
                is_believed = other.write or len(nest.params) == 1
            if (is_sequential or not is_believed) and crossing_conflict([write], [other], nest):
                return write.root
    return None


def _folds(index: affine.Expr, nest: Nest) -> bool:
    """Whether an index like `j + k` may be equal in two iterations. `M * j + k` is believed."""
    slopes = {p: affine.slope(index, p) for p in nest.params if p in affine.names(index)}
    steps = sorted((abs(slope), param) for param, slope in slopes.items() if slope)
    reach = 0
    for (slope, param), (larger, _) in itertools.pairwise(steps):
        length = affine.difference(*nest.dimensions[param][1::-1])
        if length is None or (reach := reach + slope * length) >= larger:
            return True
    return False


def owned_sums(nest: Nest) -> set[str]:
    """The arrays in which each iteration accumulates into elements of its own."""
    return {
        total.data
        for total in nest.iteration
        if total.wcr and same_iteration([a for a in nest.iteration if a.root == total.root], nest)
    }


def with_prerequisites(items: Sequence[Item], wanted: Iterable[Item]) -> list[Item]:
    """The wanted items, and all of `items` that must run before one of them, in order."""
    wanted = set(wanted)
    found: list[Item] = []
    for item in reversed(items):
        if item in wanted or any(ordered(item, later) for later in found):
            found.append(item)
    return found[::-1]
