"""Choosing the shape of the nests: the order of their loops, their tiles and their panels."""

import math

from tuner.analysis import cost
from tuner.analysis.dependences import carried
from tuner.ir.expressions import Load
from tuner.ir.paths import statement_at
from tuner.ir.tree import Assign, Block, Loop, Scope
from tuner.stages.tree.plan import Plan, Site
from tuner.transforms.loops.columns import column_loops

#: About as many elements as a core's own cache holds.
IN_CACHE = 60_000
#: The processor follows this many streams through memory at once.
_FEW_TERMS = 32
#: A row up to this length fits a line of the cache.
_COMPONENTS = 8
#: An array that is read this often is worth keeping in the cache.
_REREAD = 8


def order_by_stride(plan: Plan) -> None:
    """The loops of a nest follow the memory of what it writes. The innermost suits most arrays."""
    for site in plan.sites():
        nest = site.loop.nest
        if len(nest) < 2:
            continue
        outer = _by_target(site)
        best = min(reversed(range(len(nest))), key=lambda depth: _memory_cost(site, nest[depth]))
        if nest[-1].body.has_loops:
            # Only a loop that can then sink is worth moving.
            scope = Scope(site.scope.names, (*site.scope.loops, *nest[:best]))
            if not _is_contiguous(site, nest[best]) or carried(nest[best], scope).recurrences:
                continue
        for order in (outer, list(range(len(nest)))):
            order = [*(depth for depth in order if depth != best), best]
            if order == sorted(order) or plan.attempt("interchange", site.path, order):
                break


def restore_rows(plan: Plan) -> None:
    """A block of columns is sunk for their recurrences. Its other nests follow the memory again."""
    for site in plan.sites():
        nest = site.loop.nest
        if len(nest) != 2 or nest[1].body.has_loops or not any(site.scope.loops):
            continue
        is_block = site.sizes.inside(site.loop).count(nest[1]) <= _FEW_TERMS <= 2 * site.count
        is_across = _memory_cost(site, site.loop) < _memory_cost(site, nest[1])
        if is_block and is_across and carried(site.loop, site.scope).is_none:
            plan.attempt("interchange", site.path, [1, 0])


def hoist_parallel_loops(plan: Plan) -> None:
    """A parallel loop goes outside the sequential ones around it, so that its data stays in cache
    from one of their iterations to the next, and the threads meet only once."""
    for site in plan.sites():
        nest, scope, is_parallel = site.loop.nest, site.scope, []
        for loop in nest if len(nest) > 1 else ():
            is_parallel.append(carried(loop, scope).is_none)
            scope = scope.inside(loop)
        order = sorted(range(len(is_parallel)), key=lambda depth: not is_parallel[depth])
        if not any(is_parallel) or is_parallel[0]:
            continue
        if (changed := plan.trial("interchange", site.path, order)) is None:
            continue
        # A dependence along a diagonal is carried by whichever loop is outside.
        outermost = statement_at(changed, site.path)
        if (
            isinstance(outermost, Loop)
            and carried(outermost, Scope(changed.names, site.scope.loops)).recurrences
        ):
            continue
        # A sum over rows into a short row streams through memory as it is.
        row = site.sizes.inside(site.loop).work(nest[1])
        is_sum = not carried(site.loop, site.scope).recurrences and (
            row < IN_CACHE or site.count > _FEW_TERMS
        )
        if plan.choose("parallel loop outermost", [not is_sum, is_sum], site):
            plan.attempt("interchange", site.path, order)


def block_columns(plan: Plan) -> None:
    """For a nest whose innermost loops are independent throughout, if it is sequential or passes
    over a large array many times."""
    for site in plan.sites():
        if not site.loop.body.has_loops or site.is_in_parallel_loop:
            continue
        if not plan.trial("columns", site.path, 1, 64):
            continue
        width = site.sizes.count(column_loops(Block((site.loop,)))[0])
        if width >= 64 and (carried(site.loop, site.scope).recurrences or _rereads(site, width)):
            sizes = [size for size in (64, 256, 32, 1024) if size <= width / 2]
            sizes.sort(key=lambda size: size < width / 64)
            is_large = site.work > 10 * IN_CACHE
            if size := plan.choose("columns", [*sizes, 0] if is_large else [0, sizes[0]], site):
                plan.attempt("columns", site.path, 1, size)


def _rereads(site: Site, width: float) -> bool:
    """An array that outgrows the cache, while 64 of its columns would stay there."""
    uses: dict[str, float] = {}
    for element, times in site.sizes.elements(site.loop):
        uses[element.array] = max(times, uses.get(element.array, 0))
    for name, times in uses.items():
        shape = site.scope.names.arrays[name].shape
        size = math.prod(site.sizes.value(each) if each else 0 for each in shape)
        fits_in_blocks = size / width * 64 <= 2 * IN_CACHE
        if size > 8 * IN_CACHE and times >= _REREAD * size and fits_in_blocks:
            return True
    return False


def tile_transposes(plan: Plan) -> None:
    """For a nest that walks one large array along its rows, and another across them."""
    for site in plan.sites():
        loop, last = site.loop, site.loop.nest[-1]
        if last is loop or last.body.has_loops or site.work < 4 * IN_CACHE:
            continue
        is_across = any(
            cost.stride(element, loop.variable, site.scope.names) == 1
            and (cost.stride(element, last.variable, site.scope.names) or 0) > 1
            for element, _ in site.sizes.elements(loop)
        )
        shortest = min(site.count, site.sizes.inside(loop).count(last))
        if not is_across or shortest < 64 or not plan.trial("tile", site.path, 16):
            continue
        is_staged = shortest >= 256 and plan.trial("tile", site.path, 64, True)
        if is_staged and plan.choose("copied tiles", [True, False], site):
            plan.attempt("tile", site.path, plan.choose("tiles", [64, 32], site), True)
        elif size := plan.choose("tiles", [16, 0, 8, 64] if shortest >= 256 else [0, 16], site):
            plan.attempt("tile", site.path, size)


def make_panels(plan: Plan) -> None:
    """For a factorisation or a substitution, whose every step passes over a large matrix."""
    for site in plan.sites():
        step = site.work / max(1, site.count)
        if site.count < 64 or step < IN_CACHE / 10 or not _holds_nests(site.loop):
            continue
        if carried(site.loop, site.scope).recurrences and plan.trial("panels", site.path, 32):
            options = [32, 16, 64, 0] if step > IN_CACHE / 2 else [0, 32]
            if size := plan.choose("panels", options, site):
                plan.attempt("panels", site.path, size)


def _holds_nests(loop: Loop) -> bool:
    return any(isinstance(each, Loop) and each.body.has_loops for each in loop.body)


def _by_target(site: Site) -> list[int]:
    """By the order of what is written, unless another array is far larger and is best read once."""
    nest = site.loop.nest
    targets = [each.target for each in site.loop.walk() if isinstance(each, Assign)]
    target = max(targets, key=lambda each: len(each.indices))

    def footprint(element: Load) -> float:
        sizes = site.sizes.inside(*nest)
        return math.prod(sizes.count(loop) for loop in nest if loop.variable in element.variables)

    largest = max(
        (each for each, _ in site.sizes.elements(site.loop)), key=footprint, default=target
    )
    guide = largest if footprint(largest) > max(IN_CACHE, 8 * footprint(target)) else target
    steps = [cost.stride(guide, loop.variable, site.scope.names) or 0 for loop in nest]
    if guide is target and 1 in steps and not steps[0]:
        # A loop that repeats the whole nest is a time loop or a sum over rows, and stays outside.
        steps[0] = max(steps) + 1
    return sorted(range(len(nest)), key=lambda depth: -steps[depth])


def _memory_cost(site: Site, innermost: Loop) -> float:
    weights = {0: 0.5, 1: 1, None: 5}
    total = 0.0
    for element, times in site.sizes.elements(site.loop):
        step = _stride(site, element, innermost)
        total += times * weights.get(step, 5 + (step or 0))
    is_repeating = not _is_contiguous(site, innermost)
    return total * (4 if is_repeating else 1)


def _is_contiguous(site: Site, loop: Loop) -> bool:
    elements = site.sizes.elements(site.loop)
    return any(_stride(site, each, loop) == 1 for each, _ in elements)


def _stride(site: Site, element: Load, loop: Loop) -> int | None:
    """One component of each short row, as in `a[i, j, 0]`, is as good as adjacent."""
    step = cost.stride(element, loop.variable, site.scope.names)
    length = site.scope.names.arrays[element.array].shape[-1]
    is_short = length is not None and not length.terms and length.constant <= _COMPONENTS
    is_next = element.indices[1:] and element.indices[-2].factor(loop.variable) in (1, -1)
    return 1 if step == 2 and is_short and is_next and not element.indices[-1].terms else step


def cut_triangles(plan: Plan) -> None:
    """A recurrence over a triangle is mostly rectangles, which are parallel or even products."""
    for site in plan.sites():
        if site.count < 8 or not plan.trial("cut_triangle", site.path, 8):
            continue
        if not carried(site.loop, site.scope).recurrences:
            continue
        inside = site.sizes.inside(site.loop)
        longest = max(inside.count(each) for each in site.loop.body if isinstance(each, Loop))
        if longest > 2 * site.count:
            options = [round(site.count), 0]
        elif site.count > 200:
            options = [64, 32, 128, 8, 0]
        else:
            options = [0, 8, 4] if site.count > 24 else [0]
        if size := plan.choose("triangle", options, site):
            plan.attempt("cut_triangle", site.path, size)
