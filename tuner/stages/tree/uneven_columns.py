"""Choosing lanes for columns that lie side by side in memory, but each take their own course."""

from collections.abc import Sequence

from tuner.analysis.cost import stride
from tuner.analysis.dependences import carried
from tuner.ir.expressions import Index, Load, index
from tuner.ir.tree import Loop, Statement
from tuner.stages.tree.plan import Plan, Site
from tuner.transforms.loops.lockstep import computed_loops, masked_nests
from tuner.transforms.loops.ragged import ragged

#: The columns that take their steps together. More fill whole cache lines, and wait for longer.
_LANES = (32, 16, 64)


def align_columns(plan: Plan) -> None:
    """For a mask such as land and sea, depths from a table, and steps that each column counts."""
    for site in plan.sites():
        is_ragged = _suits(site, ragged(site.loop))
        if is_ragged and plan.choose("columns of one depth", [True, False], site):
            plan.attempt("even_out", site.path)
    for site in plan.sites():
        if _suits(site, masked_nests(site.loop)) and plan.trial("mask_inside", site.path):
            if plan.choose("columns under a mask", [True, False], site):
                plan.attempt("mask_inside", site.path)
        elif _suits(site, computed_loops(site.loop)) and site.count >= 2 * max(_LANES):
            options = [_LANES[0], 0, *_LANES[1:]]
            if size := plan.choose("lockstep", options, site):
                plan.attempt("lockstep", site.path, size)


def _suits(site: Site, nests: Sequence[Statement]) -> bool:
    """Whether the iterations are free, and their loops jump through rows that they share."""
    if not nests or site.count < 32:
        return False
    loop, names = site.loop, site.scope.names
    if any(None in names.arrays[name].shape for name in loop.declared):
        return False  # Its size would follow from bounds that are then gone.
    counters = {each.variable for nest in nests for each in nest.walk() if isinstance(each, Loop)}
    walked = [
        element
        for nest in nests
        for element, _ in site.sizes.elements(nest)
        if counters & element.variables and element.array not in loop.declared
    ]
    steps = {stride(_once_aligned(each, counters), loop.variable, names) for each in walked}
    return 1 in steps and steps <= {0, 1} and not carried(loop, site.scope).recurrences


def _once_aligned(element: Load, counters: set[str]) -> Load:
    """A level such as `depth[c] - k` will be the same in all columns."""

    def aligned(subscript: Index) -> Index:
        return index(0) if any(map(subscript.factor, counters)) else subscript

    return element.with_operands(tuple(map(aligned, element.indices)))
