"""Choosing the loops whose tables are looked at first, so that they can have threads."""

from tuner.analysis.dependences import carried
from tuner.stages.tree.plan import Plan
from tuner.stages.tree.threads import WORTH_WAKING

#: With this many operations for each entry of a list, the search for repeats is expected to pay.
_WORTH_TESTING = 40


def tell_rows_apart(plan: Plan) -> None:
    """For a loop that writes through a table, and could have threads if its rows lay apart."""
    for site in plan.sites():
        if site.work < WORTH_WAKING or site.is_in_parallel_loop or not site.is_reached:
            continue
        if (order := carried(site.loop, site.scope)).is_none:
            continue
        if site.loop.body.has_loops and plan.trial("segments", site.path):
            if plan.choose("rows that lie apart", [True, False], site):
                plan.attempt("segments", site.path)
        elif site.work > _WORTH_TESTING * site.count and plan.trial("index_list", site.path):
            # What a loop only adds to is most often added to many times.
            is_expected = bool(order.recurrences)
            if plan.choose("list without repeats", [is_expected, not is_expected], site):
                plan.attempt("index_list", site.path)
