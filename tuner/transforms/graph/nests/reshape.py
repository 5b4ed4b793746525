"""Split, strip and collapse the dimensions of nests."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace

import dace
import sympy
from dace import nodes

from tuner.transforms.graph.nests import affine, dependence
from tuner.transforms.graph.nests.affine import Bounds
from tuner.transforms.graph.nests.model import Item, LiftedState, Nest, fresh, symbols_in


def split(nest: Nest, outer: Sequence[str]) -> Nest:
    """The same iterations, with all other parameters in a sequential map inside."""
    ranges = nest.dimensions
    inner = {param: bounds for param, bounds in ranges.items() if param not in outer}
    body, own = nest.body, nest.locals
    if inner:
        body, own = (Nest.sequential(inner, nest.body, nest.locals),), frozenset()
    return nest.with_body(
        body, params=tuple(outer), ranges=tuple(map(ranges.get, outer)), locals=own
    )


def collapse(nest: Nest) -> Nest:
    """Join a map with the one map that is its body, where that one's iterations share nothing."""
    body = [collapse(item) if isinstance(item, Nest) else item for item in nest.body]
    nest = nest.with_body(body)
    if len(body) != 1 or not isinstance(inner := body[0], Nest) or nest.locals or inner.limits:
        return nest
    joined = nest.with_body(
        inner.body,
        params=nest.params + inner.params,
        ranges=nest.ranges + inner.ranges,
        locals=inner.locals,
    )
    is_safe = nest.entry.map.schedule == dace.ScheduleType.Sequential or not any(
        access.wcr and not dependence.same_iteration([access], joined)
        for access in joined.iteration
    )
    is_distinct = len(set(joined.params)) == len(joined.params)
    fits = nest.form == inner.form == "map" and joined.is_rectangular
    return joined if fits and is_safe and is_distinct else nest


def strip(
    plan: LiftedState, nest: Nest, param: str, size: int, others: Iterable[str] = ()
) -> tuple[str, Bounds, Bounds]:
    """Cut a dimension into strips: the name and bounds of their starts, and one strip's bounds."""
    first, last, step = nest.dimensions[param]
    name = fresh(f"tile_{param.strip('_')}", taken_names(plan, nest).union(others))
    start, count = affine.parse(name), affine.iterations((first, last, step))
    end = start + (size - 1) * step
    if not (count.is_Integer and count % size == 0):
        end = sympy.Min(end, last, evaluate=False)
    return name, (first, last, step * size), (start, end, step)


def two_levels(plan: LiftedState, nest: Nest, size: int) -> Nest:
    """A map over the first dimension, with the rest inside; or over strips of the only one."""
    if len(nest.params) > 1:
        return split(nest, nest.params[:1])
    name, starts, within = strip(plan, nest, nest.params[0], size)
    inner = Nest.sequential({nest.params[0]: within}, nest.body, nest.locals)
    return nest.with_body([inner], params=(name,), ranges=(starts,), locals=frozenset())


def taken_names(plan: LiftedState, item: Item) -> set[str]:
    sdfg = plan.state.sdfg
    return symbols_in(item) | plan.state.defined_symbols().keys() | sdfg.arrays.keys()


def in_sequence(item: Item) -> Item:
    """An item with all its maps made sequential."""
    if not isinstance(item, Nest):
        return item
    entry = nodes.MapEntry(copy.deepcopy(item.entry.map))
    entry.in_connectors = dict(item.entry.in_connectors)
    entry.map.schedule = dace.ScheduleType.Sequential
    return replace(item, entry=entry, body=tuple(map(in_sequence, item.body)))
