"""Which items, and which iterations of a nest, must stay in order."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import dace

from tuner.errors import Illegal
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.affine import Bounds
from tuner.transforms.graph.nests.as_tree import may_meet
from tuner.transforms.graph.nests.model import BoxAccess, Item, Nest


def conflict(one: BoxAccess, two: BoxAccess) -> bool:
    """Whether two accesses may touch one element, at least one of them writing."""
    return _are_related(one, two) and may_meet(one, two, {})


def _are_related(one: BoxAccess, two: BoxAccess) -> bool:
    return one.root == two.root and (one.write or two.write)


def ordered(one: Item, two: Item) -> bool:
    """Whether swapping two items might change the result."""
    if not one.is_pure and not two.is_pure:
        return True
    return any(conflict(a, b) for a in one.accesses for b in two.accesses)


def same_iteration(accesses: Sequence[BoxAccess], nest: Nest) -> bool:
    """Whether accesses to one array in a nest's body can meet only within one iteration."""
    return meet_only_within(accesses, nest.dimensions, nest.params)


def owning_params(arrays: Iterable[str], nest: Nest, around: Mapping[str, Bounds]) -> list[str]:
    """Those of the nest's parameters of which each value has its own part of these arrays.

    `around` has the loops outside the nest in all of whose iterations that must hold.
    """
    uses = [[access for access in nest.iteration if access.root == name] for name in arrays]
    return [
        param
        for param in nest.params
        if all(param in access.symbols for each in uses for access in each)
        and all(meet_only_within(each, {**around, **nest.dimensions}, [param]) for each in uses)
    ]


def meet_only_within(
    accesses: Sequence[BoxAccess], dimensions: Mapping[str, Bounds], params: Sequence[str]
) -> bool:
    """Whether iterations that differ in one of the `params` never share an element."""
    distinct = {(access.data, access.ranges): access for access in accesses}.values()
    pairs = itertools.combinations_with_replacement(distinct, 2)
    return not any(may_meet(one, two, dimensions, params) for one, two in pairs)


def crossing_conflict(
    first: Iterable[BoxAccess], second: Iterable[BoxAccess], nest: Nest
) -> str | None:
    """An array through which one group's iterations may meet other iterations of the second."""
    for one, two in itertools.product(first, second):
        if _are_related(one, two) and may_meet(one, two, nest.dimensions, nest.params):
            return one.root
    return None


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
            if other.root != write.root or (write.wcr and other.wcr):
                continue
            doubted = nest.dimensions if is_sequential else _doubted(write, other, nest)
            if doubted and may_meet(write, other, doubted, doubted):
                return write.root
    return None


def _doubted(write: BoxAccess, other: BoxAccess, nest: Nest) -> dict[str, Bounds]:
    """The dimensions along which a parallel map is not taken at its word.

    In `a[M * j + k]` and `a[table[j]]` it is believed that each `j` has elements of its own.
    """
    if not (write.is_point and other.is_point):
        return {} if other.write or len(nest.params) == 1 else nest.dimensions
    if other.ranges != write.ranges or not write.symbols >= set(nest.params):
        return nest.dimensions
    return {
        param: bounds
        for param, bounds in nest.dimensions.items()
        if any(affine.slope(subscript, param) for subscript in write.index)
    }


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
