"""Arranging data that a nest reads many times, so that it comes from the cache and in rows."""

import collections
import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

from tuner.analysis import cost
from tuner.analysis.dependences import carried, independent
from tuner.errors import Illegal
from tuner.ir.expressions import Load
from tuner.ir.tree import Loop, Path, Schedule, Scope, Statement
from tuner.stages.tree.nests import IN_CACHE
from tuner.stages.tree.plan import Plan, Site
from tuner.transforms.memory.relayout import box

#: How often an element must be used for a copy or a table to be tried, and for a copy to gain.
_MAY_PAY, _PAYS = 3, 6
#: A shorter loop does not fill the lanes.
_LANES = 8
#: Jumping from one row to a distant one costs too much if they are shorter.
_ROW = 64


class _Copy(NamedTuple):
    array: str
    #: The one to put last.
    dimension: int
    #: How many more of each element's uses would then be along a row.
    uses: float
    size: float


def go_row_by_row(plan: Plan) -> None:
    """For nests over times, members or tracers that sum into a plane, or all read one,
    and for those that they pass their arrays to.

    With the plane's rows outermost they can fuse, and a row of all members stays in the cache
    between them. One knob decides for all, as they gain only together.
    """
    orders = {site.path: _rows_first(plan, site) for site in plan.sites()}
    sites = [site for site in plan.sites() if orders[site.path]]
    shared = {name for site in sites if _has_plane(site) for name in _volumes(site)}
    chosen: set[Path] = set()
    while more := [s for s in sites if s.path not in chosen and shared & _volumes(s)]:
        chosen.update(site.path for site in more)
        shared.update(*map(_volumes, more))
    if len(chosen) > 1 and plan.choose("row by row", [True, False]):
        for site in plan.sites():
            if site.path in chosen:
                plan.attempt("interchange", site.path, orders[site.path])


def _rows_first(plan: Plan, site: Site) -> list[int] | None:
    """The order that puts the loop around single rows, if no row of the nest uses another."""
    nest = site.loop.nest
    if len(nest) < 3 or site.sizes.iterations(nest) < 4 * IN_CACHE or site.is_in_parallel_loop:
        return None
    lengths = [site.sizes.inside(*nest[:n]).iterations(nest[n:]) for n in range(2, len(nest))]
    depth = sum(length >= _ROW for length in lengths)
    if not depth or len(independent(nest[1], site.scope.inside(site.loop))) < depth:
        return None
    rows = {each.variable for each in nest[1 : depth + 1]}
    places = collections.defaultdict(set)
    for element, _ in site.sizes.elements(site.loop):
        places[element.array].add(tuple(i for i in element.indices if i.variables & rows))
    is_stencil = any(len(own) > 1 for own in places.values())
    if is_stencil or site.sizes.inside(site.loop).count(nest[1]) < _LANES:
        return None
    order = [*range(1, depth + 1), 0]
    return order if plan.trial("interchange", site.path, order) else None


def _has_plane(site: Site) -> bool:
    counters = {each.variable for each in site.loop.nest}
    elements = site.sizes.elements(site.loop)
    return any(counters - element.variables == {site.loop.variable} for element, _ in elements)


def _volumes(site: Site) -> set[str]:
    """The arrays that move with every loop of the nest."""
    counters = {each.variable for each in site.loop.nest}
    return {e.array for e, _ in site.sizes.elements(site.loop) if counters <= e.variables}


def tabulate_functions(plan: Plan) -> None:
    for site in plan.sites():
        loop = site.loop
        if not loop.body.has_loops or site.count < _MAY_PAY or not site.is_reached:
            continue
        is_slow = any(cost.calls_functions(e) for each in loop.walk() for e in each.expressions)
        is_possible = is_slow and plan.trial("tabulate", site.path)
        if is_possible and plan.choose("tables", [True, False], site):
            plan.attempt("tabulate", site.path)


def copy_strided_arrays(plan: Plan) -> None:
    """For an array that lanes would walk across its rows many times, such as a list of positions.

    The outermost loop gets the copy. One that outgrows the cache is left to an inner loop that
    gains from it too.
    """
    for site in plan.sites():
        if site.loop.schedule is not Schedule.SERIAL or not site.is_reached:
            continue
        last, most = {}, 0.0
        for copy in _copies(site):
            inner = (each for inside in _inner_sites(plan, site) for each in _copies(inside))
            is_left = (each.array == copy.array and each.uses >= _PAYS for each in inner)
            if copy.size <= IN_CACHE or not any(is_left):
                last[copy.array], most = copy.dimension, max(most, copy.uses)
        if last and plan.trial("relayout", site.path, last):
            is_expected = most >= _PAYS
            if plan.choose("transposed copies", [is_expected, not is_expected], site):
                plan.attempt("relayout", site.path, last)


def _inner_sites(plan: Plan, site: Site) -> Iterator[Site]:
    inner = (n for n, each in enumerate(site.loop.body) if isinstance(each, Loop))
    return (plan.site((*site.path, 0, position)) for position in inner)


def _copies(site: Site) -> Iterator[_Copy]:
    """Those worth trying. A use that the copy would take out of its row counts twice against it."""
    votes: dict[str, collections.Counter[int | None]] = collections.defaultdict(collections.Counter)
    for element, dimension, times in _walks(site.loop, site.scope, site.sizes, 1):
        votes[element.array][dimension] += round(times)
    for name, own in sorted(votes.items()):
        ((dimension, times),) = own.most_common(1)
        if dimension is not None:
            with contextlib.suppress(Illegal):
                ranges = box(site.loop, site.scope, name)
                size = math.prod(max(1, site.sizes.value(stop - start)) for start, stop in ranges)
                if (uses := (times - 2 * (own.total() - times)) / size) >= _MAY_PAY:
                    yield _Copy(name, dimension, uses, size)


def _walks(
    statement: Statement, scope: Scope, sizes: cost.Sizes, times: float
) -> Iterator[tuple[Load, int | None, float]]:
    """The elements that move with innermost loops, and how often each is used. One that lanes
    would take from different rows comes with the dimension along which it moves."""
    if isinstance(statement, Loop) and not statement.body.has_loops:
        for element, count in sizes.elements(statement, times):
            if element.indices[1:] and statement.variable in element.variables:
                yield element, _across(element, statement, scope, sizes), count
    elif isinstance(statement, Loop):
        if statement.schedule is Schedule.SERIAL:
            inside = scope.inside(statement), sizes.inside(statement)
            for each in statement.body:
                yield from _walks(each, *inside, times * sizes.count(statement))
    else:
        for each in (each for block in statement.blocks for each in block):
            yield from _walks(each, scope, sizes, times * cost.turns(statement))


def _across(element: Load, loop: Loop, scope: Scope, sizes: cost.Sizes) -> int | None:
    factors = [subscript.factor(loop.variable) for subscript in element.indices]
    is_strided = cost.stride(element, loop.variable, scope.names) != 1
    if not is_strided or [each for each in factors if each != 0] != [1]:
        return None
    has_lanes = sizes.count(loop) >= _LANES and not carried(loop, scope).recurrences
    return factors.index(1) if has_lanes else None
