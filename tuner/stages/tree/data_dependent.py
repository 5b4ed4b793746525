"""Choosing lanes for loops whose course depends on the data: `while` loops and searches."""

from tuner.analysis.cost import CALL, operations, stride
from tuner.analysis.dependences import carried
from tuner.ir import paths
from tuner.ir.tree import Assign, Loop, Path, While
from tuner.stages.tree.plan import Plan, Site
from tuner.stages.tree.threads import WORTH_WAKING
from tuner.transforms.loops.lockstep import holds_while
from tuner.transforms.loops.searches import as_search
from tuner.transforms.loops.unroll import LONGEST

#: A larger block hides more latency, and waits longer for its slowest iteration.
_LANES = (16, 32, 64)
#: The candidates of one block stay in the first-level cache.
_CANDIDATES = 512
#: The turns that a search tests at once, and the length from which that is expected to gain.
_SEARCHED, _LONG_SEARCH = (128, 32), 1000


def run_in_lockstep(plan: Plan) -> None:
    """For the innermost independent loop around a `while` that has no long loop of its own."""
    for site in plan.sites():
        if _is_around_while(site) and plan.trial("lockstep", site.path, _LANES[0]):
            sizes = [size for size in _LANES if size <= site.count / 2]
            options = [sizes[0], 0, *sizes[1:]] if _computes(site.loop) else [0, sizes[0]]
            if size := plan.choose("lockstep", options, site):
                plan.attempt("lockstep", site.path, size)


def _computes(loop: Loop) -> bool:
    """Whether its `while` does more than step a counter until a test holds."""
    inside = (s for each in loop.walk() if isinstance(each, While) for s in each.walk())
    assigns = (each for each in inside if isinstance(each, Assign) and each.target.dtype != "bool")
    return any(operations(each.value) or (each.operator and each.value.arrays) for each in assigns)


def _is_around_while(site: Site) -> bool:
    if site.count < 2 * _LANES[0] or not holds_while(site.loop):
        return False
    inside = [each for statement in site.loop.body for each in statement.walk()]
    whiles = (each for each in inside if isinstance(each, While))
    loops = [each for each in inside if isinstance(each, Loop) and holds_while(each)]
    short = (s for each in whiles for s in each.walk() if isinstance(s, Loop))
    if any(each.count.terms or each.count.constant > LONGEST for each in short):
        return False
    sizes, scope = site.sizes.inside(site.loop), site.scope.inside(site.loop)
    return not any(
        sizes.count(each) >= 2 * _LANES[0] and not carried(each, scope).recurrences
        for each in loops
    )


def skip_in_searches(plan: Plan) -> None:
    """Expected to gain in a long search. Only the data tells how soon a short one ends."""
    lengths = [
        sizes.value(search.turns.stop)
        for _, block, scope, sizes in plan.blocks()
        for statement in block
        if isinstance(statement, While) and (search := as_search(statement, scope.names.copy()))
    ]
    if (longest := max(lengths, default=0)) > 2 * _SEARCHED[1]:
        options = [*_SEARCHED, 0] if longest > _LONG_SEARCH else [0, _SEARCHED[1]]
        if size := plan.choose("searches in blocks", options):
            plan.attempt("skip_ahead", (), size)


def reduce_flags(plan: Plan) -> None:
    for site in plan.sites():
        may_gain = site.count >= 32 and carried(site.loop, site.scope).recurrences
        if not may_gain or not plan.trial("last_writes", site.path):
            continue
        if plan.choose("flags as reductions", [True, False], site):
            plan.attempt("last_writes", site.path)


def reduce_extremes(plan: Plan) -> None:
    """Expected to gain unless the loop stays on one thread, and waits for scattered loads."""
    for site in plan.sites():
        loop = site.loop
        if loop.body.has_loops or site.count < 32:
            continue
        results = set(carried(loop, site.scope).recurrences)
        if not results or not plan.trial("extremes", site.path, _CANDIDATES):
            continue
        levels = _levels_for_threads(plan, site, results)
        steps = [stride(e, loop.variable, site.scope.names) for e, _ in site.sizes.elements(loop)]
        is_expected = bool(levels) or set(steps) <= {0, 1} or site.work > CALL * site.count
        if plan.choose("extremes", [is_expected, not is_expected], site):
            plan.attempt("extremes", site.path, _CANDIDATES)
            for path in levels:
                (body,) = paths.statement_at(plan.program, path).blocks
                cut = next(n for n, each in enumerate(body) if each.writes & results)
                if not plan.attempt("distribute", path, [cut]):
                    break


def _levels_for_threads(plan: Plan, site: Site, results: set[str]) -> list[Path]:
    """The loop and those around it that only the results keep in order, if they have the work."""
    levels, path = [site], site.path
    while (path := path[:-2]) and isinstance(paths.statement_at(plan.program, path), Loop):
        outer = plan.site(path)
        if set(carried(outer.loop, outer.scope).recurrences) != results:
            break
        levels.append(outer)
    is_worth = levels[-1].work > WORTH_WAKING and not site.is_in_parallel_loop
    return [each.path for each in levels] if is_worth else []
