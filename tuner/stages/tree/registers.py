"""Choosing how many rows of a nest share the registers."""

from tuner.analysis import cost
from tuner.analysis.dependences import carried
from tuner.ir.expressions import Load
from tuner.ir.tree import Assign, Block, Loop
from tuner.stages.tree.lanes import LONG_ROW, is_over_blocks
from tuner.stages.tree.plan import Plan, Site
from tuner.stages.tree.threads import WORTH_WAKING
from tuner.transforms.loops.lockstep import holds_while
from tuner.transforms.loops.sink import is_uniform

#: More operations than this in one jammed loop do not fit the registers.
_JAMMED_OPERATIONS = 100
#: Nor do more rows than this share the first-level cache well.
_STREAMS = 16


def jam_loops(plan: Plan) -> None:
    for site in plan.sites():
        loop = site.loop
        inner = [s for s in loop.body if isinstance(s, Loop) and is_uniform(s, loop)]
        if site.count < 4 or not inner or holds_while(loop):
            continue
        if not all(_is_kernel(each, site) and is_uniform(_kernel(each), loop) for each in inner):
            continue
        inside = site.scope.inside(loop)
        body = sum(site.sizes.work(s) for each in inner for s in _kernel(each).body)
        most = min(site.count, _JAMMED_OPERATIONS / body * len(inner))
        if site.count < 32 and site.work > WORTH_WAKING and not site.is_in_parallel_loop:
            most = min(most, site.count / 4)  # The threads need some iterations too.
        is_chain = any(carried(each, inside).recurrences for each in inner)
        if not is_chain:
            most = min(most, max(2, _STREAMS / _streams(site, inner)))
        is_small = not loop.count.terms and site.count <= 12
        counts = [n for n in range(8, 1, -1) if site.count % n == 0] if is_small else (4, 8, 2)
        rows = [each for each in counts if each <= most]
        if not rows:
            continue
        if not carried(loop, site.scope).recurrences:
            if site.is_on_threads:
                continue
            # What the rows of a block share is in the cache anyway. A sum saves its stores too.
            is_cached = any(map(is_over_blocks, site.scope.loops)) and not _is_sum_of_rows(site)
            is_expected = is_chain or (_has_reuse(site, inner) and not is_cached)
            is_nested = any(each.body.has_loops for each in inner)
            if not is_expected and (is_nested or _is_tile(site, inner)):
                continue
            options = [rows[0], 0, *rows[1:]] if is_expected else [0, rows[0]]
            if count := plan.choose("rows at once", options, site):
                step = ("wavefront", count, 1) if _slides(loop) else ("jam", count)
                plan.attempt(step[0], site.path, *step[1:])
        elif is_chain and not inner[0].body.has_loops:
            lags = [lag for lag in (1, 2) if plan.trial("wavefront", site.path, max(rows), lag)]
            if lags and (count := plan.choose("rows at once", [*rows, 0], site)):
                plan.attempt("wavefront", site.path, count, lags[0])


def _is_sum_of_rows(site: Site) -> bool:
    """Whether each iteration only adds to the same rows, as a term of a product does."""
    return bool(site.loop.nest[2:]) and bool(carried(site.loop, site.scope).reductions)


def _slides(loop: Loop) -> bool:
    """Whether it adds to `c[i + j]`. Rows that run side by side would overlap in a vector, while
    rows that are each a column behind add to the same element."""
    match loop.body:
        case Block((Loop(inner, body=Block((Assign(target, _, str()),))),)):
            return any(i.factor(loop.variable) == i.factor(inner) == 1 for i in target.indices)
    return False


def _streams(site: Site, inner: list[Loop]) -> int:
    """The most arrays of which an iteration walks a long row of its own, in one inner loop."""

    def arrays(loop: Loop) -> set[str]:
        both = {site.loop.variable, _kernel(loop).variable}
        return {e.array for e, _ in site.sizes.elements(loop) if both <= e.variables}

    return max([1, *(len(arrays(e)) for e in inner if site.sizes.count(_kernel(e)) >= LONG_ROW)])


def _is_tile(site: Site, inner: list[Loop]) -> bool:
    """Jammed, its strided loads would all be written out, which takes the compiler a minute."""
    return site.count <= 64 and any(
        (cost.stride(element, each.variable, site.scope.names) or 0) > 1
        for each in inner
        for element, _ in site.sizes.elements(each)
    )


def _kernel(loop: Loop) -> Loop:
    return loop.nest[-1]


def _is_kernel(loop: Loop, site: Site) -> bool:
    """An innermost loop, a nest that the site sums into, or sums into a row that fits registers."""
    if not loop.body.has_loops:
        return True
    row = _kernel(loop)
    targets = [each.target for each in row.walk() if isinstance(each, Assign)]
    if not row.body.has_loops and all(site.loop.variable not in t.variables for t in targets):
        return True
    sums = {each.variable for each in loop.nest[:-1]}
    is_short = not row.body.has_loops and not row.count.terms and row.count.constant <= 32
    return is_short and all(sums.isdisjoint(target.variables) for target in targets)


def _has_reuse(site: Site, inner: list[Loop]) -> bool:
    """Whether the iterations load the same elements."""

    def is_shared(element: Load, kernel: Loop) -> bool:
        is_moving = kernel.variable in element.variables and len(element.arrays) == 1
        is_own = element.array in site.loop.declared or site.loop.variable in element.variables
        return is_moving and not is_own

    return any(is_shared(e, _kernel(each)) for each in inner for e, _ in site.sizes.elements(each))
