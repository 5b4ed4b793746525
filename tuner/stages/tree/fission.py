"""Taking the independent part out of a loop whose other statements need earlier iterations."""

from tuner.analysis.cost import CALL, stride
from tuner.analysis.dependences import carried
from tuner.ir import paths
from tuner.ir.tree import Loop, Scope
from tuner.stages.tree.plan import Plan, Site
from tuner.stages.tree.threads import WORTH_WAKING

#: A longer body is not searched for a cut.
_MOST_STATEMENTS = 12


def split_off_recurrences(plan: Plan) -> None:
    """Such as a running total, or the cursor of a filter, behind the work on each element."""
    for site in plan.sites():
        loop = site.loop
        if not 1 < len(loop.body) <= _MOST_STATEMENTS or not loop.body.has_loops:
            continue
        if site.work < WORTH_WAKING or not _walks_an_array(site) or site.is_in_parallel_loop:
            continue
        if not carried(loop, site.scope).recurrences:
            continue
        freed = {cut: _freed_work(plan, site, cut) for cut in range(1, len(loop.body))}
        cut = max(freed, key=freed.__getitem__)
        is_worth = freed[cut] > max(site.work / 3, CALL * site.count)
        if is_worth and plan.choose("independent part apart", [True, False], site):
            plan.attempt("distribute", site.path, [cut])


def _walks_an_array(site: Site) -> bool:
    """Then a scalar that crosses the cut needs no more memory than that array has."""
    elements = (each for each, _ in site.sizes.elements(site.loop))
    return any(stride(each, site.loop.variable, site.scope.names) for each in elements)


def _freed_work(plan: Plan, site: Site, cut: int) -> float:
    """That of the parts whose iterations are independent. No array of scratch may cross the cut."""
    users, arrays = site.loop.body.users(), site.scope.names.arrays
    if any(arrays[name].shape and at[0] < cut <= at[-1] for name, at in users.items() if at):
        return 0
    if (program := plan.fork().trial("distribute", site.path, [cut])) is None:
        return 0
    *parent, first = site.path
    parts = (paths.statement_at(program, (*parent, first + n)) for n in (0, 1))
    scope = Scope(program.names, site.scope.loops)
    free = (p for p in parts if isinstance(p, Loop) and not carried(p, scope).recurrences)
    return sum(map(site.sizes.work, free))
