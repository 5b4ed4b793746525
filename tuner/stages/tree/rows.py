"""Giving innermost loops a length and subscripts that suit SIMD lanes."""

from collections.abc import Callable

from tuner.ir.tree import Loop, Path
from tuner.stages.tree.plan import Plan, Site

#: A row up to this length, such as a colour or a position, wastes many lanes.
_SHORT = 15
_COMPONENTS = 4


def unroll_components(plan: Plan) -> None:
    """The few components of a position or a force become scalars of the loop around them."""
    unroll_all(plan, "components unrolled", _is_over_components)


def unroll_all(plan: Plan, knob: str, is_wanted: Callable[[Site], bool]) -> None:
    """One knob decides for all such loops. The small arrays that they fill become scalars."""
    if any(map(is_wanted, plan.sites())) and plan.choose(knob, [True, False]):
        for site in filter(is_wanted, plan.sites()):
            plan.attempt("unroll", site.path)
        plan.attempt("scalarise", ())
        plan.attempt("normalise", ())


def _is_over_components(site: Site) -> bool:
    """A short loop in a longer one that has small arrays of its own, and only such loops."""

    def is_short(loop: Loop) -> bool:
        return not loop.count.terms and loop.count.constant <= _COMPONENTS

    if not site.scope.loops or not is_short(site.loop) or is_short(around := site.scope.loops[-1]):
        return False
    inner = (s for each in around.body for s in each.walk() if isinstance(s, Loop))
    has_vectors = any(site.scope.names.arrays[name].shape for name in around.declared)
    return has_vectors and all(is_short(each) and not each.body.has_loops for each in inner)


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
