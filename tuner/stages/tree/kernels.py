"""Choosing which loops become kernels, and which stay on the host."""

import math

from tuner.analysis import cost
from tuner.analysis.dependences import carried, independent
from tuner.ir import dtypes, paths
from tuner.ir.cuda_kernel import SHARED_BYTES
from tuner.ir.tree import Assign, Launch, Loop, Path, Statement
from tuner.stages.tree import blocks
from tuner.stages.tree.plan import Plan, Site
from tuner.transforms.kernels.strip import shared_rows
from tuner.transforms.memory.carry import windows

#: One block runs about this many operations in the time that a launch takes.
_AS_LONG_AS_A_LAUNCH = 150_000
#: About this many strips fill a large card, each with a group of threads.
_STRIPS = 1024


def double_buffer_steps(plan: Plan) -> None:
    """For a time loop whose passes are too large for one block, and are several."""
    for site in plan.sites():
        passes = sum(each.has_loops for each in site.loop.body)
        step = site.work / max(1, site.count)
        if passes < 2 or site.count < 2 or step < passes * _AS_LONG_AS_A_LAUNCH:
            continue
        if not carried(site.loop, site.scope).recurrences:
            continue
        if program := plan.trial("double_buffer", site.path):
            new = paths.statement_at(program, site.path)
            is_cheap = site.sizes.work(new) < 12 * site.work
            if plan.choose("double buffer", [is_cheap, not is_cheap], site):
                plan.attempt("double_buffer", site.path)


def order_for_threads(plan: Plan) -> None:
    """Independent loops go outermost, and the last of them follows the memory."""
    for site in plan.sites():
        nest, scope, kinds = site.loop.nest, site.scope, []
        for loop in nest if nest[1:] else ():
            found = carried(loop, scope)
            kinds.append(2 if found.recurrences else int(bool(found.reductions)))
            scope = scope.inside(loop)
        if not kinds:
            continue
        scores = [cost.coalescing(loop, scope.names) for loop in nest]
        order = sorted(range(len(nest)), key=lambda depth: (kinds[depth] > 0, depth))
        for kind in (0, 1):
            alike = [depth for depth in order if kinds[depth] == kind]
            if alike and (kind == 0 or 2 not in kinds):
                best = max(reversed(alike), key=scores.__getitem__)
                place = order.index(alike[-1])
                order.insert(place, order.pop(order.index(best)))
        if order != sorted(order) and (program := plan.trial("interchange", site.path, order)):
            moved = paths.statement_at(program, site.path)
            assert isinstance(moved, Loop)
            if len(independent(moved, site.scope)) >= kinds.count(0):
                plan.attempt("interchange", site.path, order)


def make_kernels(plan: Plan) -> None:
    for position in reversed(range(len(plan.program.body))):
        _place(plan, (position,))
    carry_in_registers(plan)


def carry_in_registers(plan: Plan) -> None:
    """At symbolic sizes nvcc would load again what the level before has just stored."""

    def is_carrying(site: Site) -> bool:
        ends = range(1, len(site.path), 2)
        around = (paths.statement_at(plan.program, site.path[:end]) for end in ends)
        is_a_threads_own = any(isinstance(each, Launch) and each.lanes == 1 for each in around)
        return is_a_threads_own and bool(windows(site.loop, site.scope))

    if any(map(is_carrying, plan.sites())) and plan.choose("carried in registers", [True, False]):
        for site in filter(is_carrying, plan.sites()):
            plan.attempt("carry", site.path)


def _place(plan: Plan, path: Path) -> None:
    statement = paths.statement_at(plan.program, path)
    if isinstance(statement, Loop):
        site = plan.site(path)
        if own := independent(statement, site.scope):
            if _share_long_sum(plan, site, own):
                return
            if not _stays_on_host(plan, site, own) and blocks.make_kernel(plan, site, own):
                return
        elif (_reduce if independent(statement, site.scope, may_reduce=True) else _recur)(
            plan, site
        ):
            return
    _place_inside(plan, path, paths.statement_at(plan.program, path))


def _place_inside(plan: Plan, path: Path, statement: Statement) -> None:
    for number, block in enumerate(statement.blocks):
        for position in reversed(range(len(block))):
            _place(plan, (*path, number, position))


def _stays_on_host(plan: Plan, site: Site, own: list[Loop]) -> bool:
    """A few iterations around large nests would leave most of the device idle."""
    results = site.sizes.iterations(own)
    widest = max((each.iterations for each in blocks.shareable(site, own[-1])), default=0)
    is_few = results < 64 and widest > 128 * results
    return is_few and plan.choose(
        "loop on the host", [widest > 4096 * results, widest <= 4096 * results], site
    )


def _recur(plan: Plan, site: Site) -> bool:
    """A sequential loop runs in one block if its steps are too short for a launch each."""
    inner = blocks.shareable(site, site.loop)
    lag = next((n for n in (1, 2) if not inner and plan.trial("diagonals", site.path, n)), 0)
    if lag and plan.choose("diagonals", [True, False], site):
        plan.attempt("diagonals", site.path, lag)
        site = plan.site(site.path)
        inner = blocks.shareable(site, site.loop)
    if not inner:
        return plan.attempt("kernel", site.path, 1, [], [], 1, 0)
    launches = sum(each.has_loops for each in site.loop.body)
    step = site.work / max(1, site.count) / launches / _AS_LONG_AS_A_LAUNCH
    widest = max(each.iterations for each in inner)
    lanes = blocks.power_of_two(widest, 32, 1024)
    own = [lanes, max(32, lanes // 2), max(32, lanes // 4)]
    options = [0] if step > 30 else [0, lanes] if step > 1 else [own[0], 0, *own[1:]]
    lanes = plan.choose("threads of the only block", options, site)
    if not lanes:
        return False
    before, most = plan.program, max(4 * step, 1) * launches * _AS_LONG_AS_A_LAUNCH
    if larger := _in_one_block(plan, site, lanes, int(most), is_per_step=True):
        _place_inside(plan, larger.path, larger.loop)
    return plan.program is not before


def _in_one_block(
    plan: Plan, site: Site, lanes: int, most: int, *, is_per_step: bool
) -> Site | None:
    """Where sizes are symbols, calls with more work get a copy of the loop, which is returned."""
    if not plan.trial("kernel", site.path, 1, [], [], lanes, 0):
        return None
    inner = [each for outer in site.loop.body for each in outer.walk() if isinstance(each, Loop)]
    counts = (each.count for each in (inner if is_per_step else [site.loop, *inner]))
    counters = {each.variable for each in (*site.scope.loops, site.loop, *inner)}
    varies = any(count.variables - counters or count.arrays for count in counts)
    if varies and plan.attempt("by_work", site.path, most, is_per_step):
        plan.attempt("kernel", (*site.path, 0, 0), 1, [], [], lanes, 0)
        return plan.site((*site.path, 1, 0))
    plan.attempt("kernel", site.path, 1, [], [], lanes, 0)
    return None


def _reduce(plan: Plan, site: Site) -> bool:
    """For a nest whose very first loop reduces."""
    loop = site.loop
    shared = carried(loop, site.scope).reductions
    targets = [s.target for s in loop.walk() if isinstance(s, Assign) and s.target.array in shared]
    inside = {each.variable for each in loop.walk() if isinstance(each, Loop)}
    is_total = all(inside.isdisjoint(target.variables) for target in targets)
    each = max((inner.iterations for inner in blocks.shareable(site, loop)), default=1)
    elements = site.count * each
    if is_total and elements <= 8192:
        lanes = blocks.power_of_two(elements / 2, 32, 1024)
        before, most = plan.program, int(max(4 * site.work, _AS_LONG_AS_A_LAUNCH))
        if not (larger := _in_one_block(plan, site, lanes, most, is_per_step=False)):
            return plan.program is not before
        site = larger
    copied = 0 if is_total else _room_for_copies(site)
    if is_total or 0 < 16 * copied < elements:
        # Each copy must be cleared and handed in, so there are fewer of them.
        size = max(site.count / (_STRIPS / 4 if copied else _STRIPS), 1024 / each)
        lengths = [math.ceil(size * factor) for factor in (1, 2, 0.5, 4)]
        if length := plan.choose("strip", [lengths[0], *[0] * bool(copied), *lengths], site):
            plan.attempt("strip", site.path, length, copied)
            site = plan.site(site.path)
            lanes = plan.choose("lanes", [1024, 512, 256] if copied else [256, 512, 128], site)
            unroll = plan.choose("unroll", [4, 8, 0], site)
            return plan.attempt("kernel", site.path, 1, [1], [1], lanes, unroll) or plan.attempt(
                "kernel", site.path, 1, [], [], lanes, unroll
            )
    return blocks.make_kernel(plan, site, independent(loop, site.scope, may_reduce=True))


def _room_for_copies(site: Site) -> int:
    """How many elements of each row that the loop scatters into fit into a block's own memory."""
    rows = [site.scope.names.arrays[name] for name in shared_rows(site.loop, site.scope)]
    if not rows:
        return 0
    room = SHARED_BYTES // sum(dtypes.bytes_of(row.dtype) for row in rows)
    longest = max(site.sizes.value(size) if size else room for row in rows for size in row.shape)
    return 0 if longest > 2 * room else min(room, max(1, int(longest)))


def _share_long_sum(plan: Plan, site: Site, own: list[Loop]) -> bool:
    """Where there are few results of a long sum, several threads take a strip of each."""
    results, names = site.sizes.iterations(own), site.scope.names
    sums = [
        each
        for each in blocks.shareable(site, own[-1])
        if each.nest[0] in own[-1].body and each.is_reduction and each.iterations >= 256
    ]
    if not sums:
        return False
    longest = max(sums, key=lambda each: each.work)
    is_along = cost.coalescing(longest.nest[-1], names) > cost.coalescing(own[-1], names)
    is_starved = (
        results < (64 if is_along else blocks.PLENTY / 4) and longest.iterations > results / 64
    )
    is_starved &= not is_along or longest.iterations > 16_384
    if not is_starved or not plan.choose("split sum", [True, False], site):
        return False
    position, depth = own[-1].body.statements.index(longest.nest[0]), len(own)
    length, path = len(own[-1].body), (*site.path, *[0, 0] * (depth - 1))
    cuts = [cut for cut in (position, position + 1) if 0 < cut < length]
    program, steps = plan.program, list(plan.steps)
    for level in range(depth) if cuts else ():
        at = path[: len(path) - 2 * level]
        if not plan.attempt("distribute", at, cuts if not level else list(range(1, len(cuts) + 1))):
            plan.program, plan.steps = program, steps
            return False
    *parent, first = site.path
    for number in reversed(range(len(cuts) + 1)):
        path = (*parent, first + number)
        if number != (position > 0):
            _place(plan, path)
            continue
        wanted = _STRIPS if is_along else blocks.PLENTY
        rows = site.sizes.inside(*own).count(longest.nest[0])
        size = max(rows * results / wanted, 16 * rows / longest.iterations)
        size = plan.choose("strip", [math.ceil(size * n) for n in (1, 2, 4, 0.5)], plan.site(path))
        plan.attempt("strip", (*path, *[0, 0] * depth), size, 0)
        if not is_along:
            plan.attempt("interchange", path, [depth, *range(depth)])
        new = plan.site(path)
        if not blocks.make_kernel(plan, new, new.loop.nest[: depth + 1]):
            _place_inside(plan, path, new.loop)
    return True
