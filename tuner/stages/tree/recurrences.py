"""Threads and registers for loops whose iterations need earlier ones."""

from tuner.analysis.dependences import carried
from tuner.ir.tree import Schedule
from tuner.stages.tree.plan import Plan, Site
from tuner.stages.tree.threads import WORTH_WAKING
from tuner.transforms.memory.carry import windows

#: A block of a pipeline with this many operations takes far longer than waiting for the others.
_WORTH_A_BLOCK = 20_000


def pipeline_rows(plan: Plan) -> None:
    """For the nests in which neither of the two outer loops can be shared among threads."""
    for site in plan.sites():
        loop, scope = site.loop, site.scope
        if site.work < 5 * WORTH_WAKING or not loop.nest[1:]:
            continue
        if loop.schedule is not Schedule.SERIAL or site.is_on_threads or site.is_in_parallel_loop:
            continue
        pairs = (loop, scope), (loop.nest[1], scope.inside(loop))
        if not all(carried(*pair).recurrences for pair in pairs):
            continue
        # The first and the last turns leave threads idle, so there must be many.
        rows = [
            count
            for count in (32, 8, 4)
            if site.count >= 16 * count and site.work / site.count * count >= 2 * _WORTH_A_BLOCK
        ][:2]
        if not rows or not plan.trial("pipeline", site.path, rows[0], _WORTH_A_BLOCK):
            continue
        if count := plan.choose("rows in a pipeline", [rows[0], 0, *rows[1:]], site):
            plan.attempt("pipeline", site.path, count, _WORTH_A_BLOCK)


def carry_in_registers(plan: Plan) -> None:
    """One knob decides for all loops that run several rows of a recurrence at once."""
    if any(map(_has_several_rows, plan.sites())) and plan.choose(
        "rows in registers", [True, False]
    ):
        for site in filter(_has_several_rows, plan.sites()):
            plan.attempt("carry", site.path)


def _has_several_rows(site: Site) -> bool:
    arrays = [window[0].array for window in windows(site.loop, site.scope)]
    return len(set(arrays)) < len(arrays)
