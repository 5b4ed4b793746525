"""Choosing the loops that are shared among threads."""

import math
from collections.abc import Iterator

from tuner.analysis.dependences import carried
from tuner.ir.tree import Schedule
from tuner.stages.tree.plan import Plan, Site
from tuner.transforms.loops.parallelise import spare_work, work_of

#: With about this many operations, a loop gains from threads that are at hand. Which it is depends
#: on the machine.
_WORTH_THREADS = (20_000, 200_000, 4_000, 3_000_000)
#: A loop that runs only once may have to wake them first.
WORTH_WAKING = 200_000
#: Beside this many operations, it takes no time to enter a parallel region.
_WORTH_A_REGION = 10_000_000


def share_among_threads(plan: Plan) -> None:
    """The outermost parallel loop of each nest, if it has the work."""
    outer = [site for site in _sites(plan) if _is_open(site) and not site.is_in_parallel_loop]
    limit = plan.choose("work for threads", _limits(outer))
    for site in _sites(plan):
        least = max(limit, 0 if site.path[1:] else WORTH_WAKING)
        is_computed = _has_computed_count(site)
        if not is_computed:
            least = int(min(least, site.work / 4))
            if site.work <= limit or not _is_open(site):
                continue
        if not plan.trial("parallelise", site.path, least):
            continue
        is_in_place = _has_large_copies(site)
        if is_computed or site.sizes.value(spare_work(site.loop, site.scope, is_in_place)) > least:
            is_certain = site.work > max(_WORTH_THREADS) and not (site.scope.loops or is_in_place)
            if plan.choose("threads", [True] if is_certain else [True, False], site):
                options = (least, True) if is_in_place else (least,)
                plan.attempt("parallelise", site.path, *options)


def _has_large_copies(site: Site) -> bool:
    """Whether those of its reductions would take a notable part of its time."""
    copying = site.sizes.value(work_of(site.loop) - spare_work(site.loop, site.scope))
    return copying > max(_WORTH_THREADS[0], site.work / 50)


def _sites(plan: Plan) -> Iterator[Site]:
    """A sweep or a pipeline has its threads already."""
    return (s for s in plan.sites() if not s.is_on_threads and s.loop.schedule is Schedule.SERIAL)


def _is_open(site: Site) -> bool:
    return site.count >= 2 and (len(site.path) > 1 or site.work > WORTH_WAKING)


def _has_computed_count(site: Site) -> bool:
    """A nest whose length the program computes. Only the test at run time can tell its work."""
    loop = site.loop
    return (
        loop.body.has_loops
        and not site.sizes.knows(loop.count)
        and carried(loop, site.scope).is_none
    )


def _limits(sites: list[Site]) -> list[int]:
    """Those that differ in the loops above them, the expected best first."""
    ordered = sorted(_WORTH_THREADS, key=lambda limit: _splits_small_loops(sites, limit))
    found: dict[int, int] = {}
    for limit in ordered:
        found.setdefault(sum(site.work > limit for site in sites), limit)
    return list(found.values())


def _splits_small_loops(sites: list[Site], limit: int) -> bool:
    """Small loops would hand their data from core to core, so they gain together or not at all."""
    above = [site for site in sites if limit < site.work <= WORTH_WAKING]
    below = [site for site in sites if limit / 10 < site.work <= limit and site.loop.body.has_loops]
    return any(
        one.path[:-1] == other.path[:-1] and one.loop.reads & other.loop.writes
        for one in above
        for other in below
    )


def keep_threads_at_hand(plan: Plan) -> None:
    """Entering a parallel region counts only where a loop has little work, and runs often."""
    threads = (s.work for s in plan.sites() if s.loop.schedule is Schedule.THREADS)
    if plan.trial("team_up", ()):
        is_short = min(threads, default=math.inf) < _WORTH_A_REGION
        if is_short and plan.choose("one parallel region", [True, False]):
            plan.attempt("team_up", ())
