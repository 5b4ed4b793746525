"""Choosing how loops get rid of their branches and boundary cases, which SIMD lanes cannot take."""

from collections.abc import Iterator, Sequence

from tuner.analysis import cost
from tuner.analysis.dependences import carried
from tuner.ir import dtypes
from tuner.ir.expressions import LAZY, Apply, Expr, Load
from tuner.ir.tree import Assign, If, Loop, Statement
from tuner.stages.tree.plan import Plan, Site
from tuner.transforms.loops.invariants import SafeLoads
from tuner.transforms.loops.peel import WIDEST


def peel_boundaries(plan: Plan) -> None:
    """A wrap or a clamp in the subscripts of a loop for lanes would make a gather of its loads."""
    steps = len(plan.steps)
    for site in plan.sites():
        if site.count < 16 or not _holds_only_windows(site.loop, site.sizes):
            continue
        if plan.trial("peel", site.path) and plan.choose("boundaries apart", [True, False], site):
            plan.attempt("peel", site.path)
    if len(plan.steps) > steps:
        plan.attempt("normalise", ())


def _holds_only_windows(statement: Statement, sizes: cost.Sizes) -> bool:
    """Whether all loops inside are short, and no sides of a triangle."""
    if isinstance(statement, Loop):
        inner = (each for each in statement.walk() if isinstance(each, Loop))
        if any(each.count.factor(statement.variable) for each in inner):
            return False
        sizes = sizes.inside(statement)
    return all(
        (not isinstance(each, Loop) or sizes.count(each) <= 2 * WIDEST + 1)
        and _holds_only_windows(each, sizes)
        for block in statement.blocks
        for each in block
    )


def speculate_branches(plan: Plan) -> None:
    """For a loop that `selects` would leave with branches or masked accesses.

    It is expected to gain unless a branch of the program spares a slow function.
    """
    for site in plan.sites():
        if site.loop.body.has_loops or site.count < 16 or not site.is_reached:
            continue
        branches = (each for each in site.loop.body if isinstance(each, If))
        guarded = [
            each for branch in branches for each in branch.walk() if isinstance(each, Assign)
        ]
        has_functions = any(cost.calls_functions(each.value) for each in guarded)
        is_masked = _has_lane_masks(site) or (has_functions and _has_column_masks(site))
        if not is_masked and not _defeats_selects(site, guarded):
            continue
        if carried(site.loop, site.scope).is_none and plan.trial("speculate", site.path):
            is_expected = is_masked or not has_functions
            if plan.choose("all sides of the branches", [is_expected, not is_expected], site):
                plan.attempt("speculate", site.path)


def _defeats_selects(site: Site, guarded: list[Assign]) -> bool:
    """Under conditions: several stores, or along plain rows an update or many loads. One load
    under two conditions is enough."""
    stores = [each for each in guarded if each.target.indices]
    readers = [each for each in guarded if any(load.indices for load in each.value.loads())]
    is_slow = any(each.operator for each in stores) or len(readers) > 2
    is_slow = (is_slow and _diverges(site.loop)) or _has_nested_loads(site)
    return len(stores) > 1 or (is_slow and _strides(site) <= {0, 1})


def _has_nested_loads(site: Site) -> bool:
    """Of elements that move with the loop, and that not every iteration uses."""
    loop = site.loop

    def within(node: Statement | Expr, depth: int) -> Iterator[Load]:
        parts: Sequence[Statement | Expr]
        if isinstance(node, Statement):
            parts = [*node.expressions, *(each for block in node.blocks for each in block)]
        else:
            parts = node.operands
        if depth > 1 and isinstance(node, Load) and loop.variable in node.variables:
            yield node
        is_lazy = isinstance(node, If) or (isinstance(node, Apply) and node.operation in LAZY)
        is_lazy = is_lazy and not parts[0].arrays.isdisjoint(moving)
        for number, part in enumerate(parts):
            yield from within(part, depth + bool(is_lazy and number))

    moving = loop.writes | {
        e.array for e, _ in site.sizes.elements(loop) if loop.variable in e.variables
    }
    nested = {load for each in loop.body for load in within(each, 0)}
    return bool(nested and nested - SafeLoads(loop, site.scope).certain)


def _diverges(loop: Loop) -> bool:
    """Otherwise the compiler takes the branches out of the loop."""
    tests = (each.condition for each in loop.walk() if isinstance(each, If))
    return any(loop.variable in test.variables or test.arrays & loop.writes for test in tests)


def _strides(site: Site) -> set[int | None]:
    elements = (each for each, _ in site.sizes.elements(site.loop))
    return {cost.stride(each, site.loop.variable, site.scope.names) for each in elements}


def _has_lane_masks(site: Site) -> bool:
    """As `lockstep` leaves them: a whole number for each iteration, which is mostly set."""
    tests = (each.condition for each in site.loop.body if isinstance(each, If))
    arrays = (site.scope.names.arrays[name] for test in tests for name in test.arrays)
    return any(
        a.shape == (site.loop.count,) and a.dtype in dtypes.SIGNED and not a.strides for a in arrays
    )


def _has_column_masks(site: Site) -> bool:
    """Tests that belong to a column, and so are about the same on all its levels."""
    levels = {each.variable for each in site.scope.loops[-1:]}
    tests = (each.condition for each in site.loop.body if isinstance(each, If))
    read = [load for test in tests for load in test.loads() if load.indices]
    is_by_column = all(
        site.loop.variable in load.variables and levels.isdisjoint(load.variables) for load in read
    )
    return bool(levels and read) and is_by_column and _strides(site) <= {0, 1}


def blend_selects(plan: Plan) -> None:
    """Ahead of the sweeps, as nothing proves that an element of a ring buffer exists."""
    for site in plan.sites():
        if site.loop.body.has_loops or _has_branches(site.loop):
            continue
        if plan.trial("selects", site.path) and plan.choose("selects", [True, False], site):
            plan.attempt("selects", site.path)


def remove_branches(plan: Plan) -> None:
    """Expected to gain where the loop then runs in lanes."""
    for site in plan.sites():
        if site.loop.body.has_loops or not _has_branches(site.loop):
            continue
        if plan.trial("selects", site.path):
            is_expected = bool(plan.trial("vectorise", site.path))
            if plan.choose("selects", [is_expected, not is_expected], site):
                plan.attempt("selects", site.path)


def _has_branches(loop: Loop) -> bool:
    return any(isinstance(statement, If) for statement in loop.body)
