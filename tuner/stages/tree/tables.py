"""Choosing the loops whose tables are looked at first, so that they can have threads or lanes."""

from tuner.analysis.cost import stride
from tuner.analysis.dependences import carried
from tuner.stages.tree.plan import Plan, Site
from tuner.stages.tree.threads import WORTH_WAKING
from tuner.transforms.loops.ragged import ragged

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


def even_out_columns(plan: Plan) -> None:
    """For columns of different depths that lie side by side in memory."""
    for site in plan.sites():
        if site.count < 32 or not _has_adjacent_columns(site):
            continue
        is_free = not carried(site.loop, site.scope).recurrences
        if is_free and plan.choose("columns of one depth", [True, False], site):
            plan.attempt("even_out", site.path)


def _has_adjacent_columns(site: Site) -> bool:
    steps = [
        stride(element, site.loop.variable, site.scope.names)
        for inner in ragged(site.loop)
        for element, _ in site.sizes.elements(inner)
        if inner.variable in element.variables and element.array not in site.loop.declared
    ]
    return 1 in steps and set(steps) <= {0, 1}
