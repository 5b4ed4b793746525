"""Giving innermost loops a length and subscripts that suit SIMD lanes."""

from collections.abc import Callable

from tuner.analysis.dependences import carried
from tuner.ir.expressions import Index
from tuner.ir.tree import Assign, If, Loop, Path, Scope
from tuner.stages.tree.plan import Plan, Site
from tuner.transforms.loops.unroll import LONGEST

#: A row up to this length, such as a colour or a position, wastes many lanes.
_SHORT = 15
_COMPONENTS = 4
_LONG = 64
#: The most statements that a window is written out to.
_UNROLLED = 64


def unroll_components(plan: Plan) -> None:
    """The few components of a position or a force become scalars of the loop around them."""
    unroll_all(plan, "components unrolled", _is_over_components)


def unroll_in_sums(plan: Plan) -> None:
    """A long sum over particles has its partial sums in lanes only if it holds no other loop."""
    unroll_all(plan, "short loops in sums unrolled", _is_in_long_sum)


def unroll_windows(plan: Plan) -> None:
    """The loop that a small window slides along then keeps its sums in registers."""
    unroll_all(plan, "windows unrolled", _is_window, depth=3)


def unroll_all(plan: Plan, knob: str, is_wanted: Callable[[Site], bool], depth: int = 1) -> None:
    """One knob decides for all such loops. The small arrays that they fill become scalars."""
    if any(map(is_wanted, plan.sites())) and plan.choose(knob, [True, False]):
        for _ in range(depth):
            for site in filter(is_wanted, plan.sites()):
                plan.attempt("unroll", site.path)
        plan.attempt("scalarise", ())
        plan.attempt("normalise", ())


def _is_over_components(site: Site) -> bool:
    around = _around_short_loops(site, _COMPONENTS)
    return around is not None and any(site.scope.names.arrays[n].shape for n in around.declared)


def _is_in_long_sum(site: Site) -> bool:
    around = _around_short_loops(site, 2 * _COMPONENTS - 1)
    if around is None or site.sizes.count(around) < _LONG:
        return False
    order = carried(around, Scope(site.scope.names, site.scope.loops[:-1]))
    targets = (each.target for each in around.walk() if isinstance(each, Assign))
    is_scatter = any(t.array in order.reductions and len(t.arrays) > 1 for t in targets)
    return bool(order.reductions) and not order.recurrences and not is_scatter


def _is_window(site: Site) -> bool:
    """A short loop over the elements around a long loop's own, or around one that the data picks.

    It holds no branch on counters alone, which `sink` may keep out of the lanes.
    """
    loop, around = site.loop, [e for e in site.scope.loops if site.sizes.count(e) >= _LONG]
    if loop.count.terms or not around or loop.body.has_loops:
        return False
    if any(isinstance(each, If) and not each.condition.arrays for each in loop.body):
        return False

    def slides(subscript: Index) -> bool:
        if any(loop.variable in each.variables for each in subscript.loads()):
            return False
        is_moved = bool(subscript.arrays) or any(subscript.factor(e.variable) for e in around)
        return is_moved and loop.variable in subscript.variables

    loads = (load for each in loop.walk() for value in each.expressions for load in value.loads())
    subscripts = (each for element in loads for each in element.indices)
    statements = sum(isinstance(each, Assign) for each in loop.walk())
    is_small = site.count <= LONGEST and site.count * statements <= _UNROLLED
    return is_small and any(map(slides, subscripts))


def _around_short_loops(site: Site, longest: int) -> Loop | None:
    """The longer loop around this one, if all that it holds are innermost and so short."""

    def is_short(loop: Loop) -> bool:
        return not loop.count.terms and loop.count.constant <= longest

    if not site.scope.loops or not is_short(site.loop) or is_short(around := site.scope.loops[-1]):
        return None
    inner = (s for each in around.body for s in each.walk() if isinstance(s, Loop))
    return around if all(is_short(each) and not each.body.has_loops for each in inner) else None


def unravel_loops(plan: Plan) -> None:
    """A quotient in a subscript makes a gather of a load. Each pass uncovers one dimension."""
    steps = len(plan.steps)
    while True:
        before = plan.program
        for site in plan.sites():
            if plan.trial("unravel", site.path) and plan.choose("unravel", [True, False], site):
                plan.attempt("unravel", site.path)
        if plan.program is before:
            break
    if len(plan.steps) > steps:
        plan.attempt("normalise", ())


def collapse_short_rows(plan: Plan) -> None:
    for site in plan.sites():
        nest, path = site.loop.nest, site.path
        if nest[1:] and not nest[-1].body.has_loops:
            for depth in reversed(range(len(nest) - 1)):
                if not _collapse(plan, (*path, *[0, 0] * depth)):
                    break


def _collapse(plan: Plan, path: Path) -> bool:
    site = plan.site(path)
    row = site.loop.nest[1]
    if row.count.terms or row.count.constant > _SHORT or site.count * row.count.constant < 32:
        return False
    loads = (load for s in row.walk() for value in s.expressions for load in value.loads())
    arrays = {
        load.array
        for load in loads
        if load.indices[1:] and site.loop.variable in load.indices[-2].variables
    }
    steps = [("flatten", (), sorted(arrays))] * bool(arrays) + [("collapse", path)]
    trial = plan.fork()
    if all(trial.attempt(*step) for step in steps) and plan.choose("one row", [True, False], site):
        return all(plan.attempt(*step) for step in steps)
    return False
