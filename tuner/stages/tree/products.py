"""Choosing the nests that are packed as matrix products, and what shares their blocks of rows."""

from collections.abc import Iterable, Iterator

from tuner.ir import expressions as ex
from tuner.ir.products import as_product
from tuner.ir.tree import Assign, Block, Loop, Path, Schedule, Statement
from tuner.stages.tree.nests import IN_CACHE
from tuner.stages.tree.plan import Plan, Site
from tuner.stages.tree.runs import FEWEST_BLOCKS, furthest_end, open_blocks

#: Packing needs this many rows, columns and terms to be tried, and is expected to win with more.
_MAY_PACK, _SHOULD_PACK = 8, 32
#: A block has one of these numbers of rows. Each block packs the other factor again.
_ROWS = (256, 128, 64, 32)


def pack_products(plan: Plan) -> None:
    # The halves of a cut triangle have their innermost loop in common.
    seen: set[tuple[Loop, ...]] = set()
    while site := next((s for s in plan.sites() if _is_sum(s) and _last_two(s) not in seen), None):
        seen.add(_last_two(site))
        least = min(site.sizes.count(loop) for loop in (*site.scope.loops[-2:], site.loop))
        program, steps = plan.program, list(plan.steps)
        is_large = least >= _SHOULD_PACK
        if not (
            least >= _MAY_PACK
            and _pack(plan, site, is_large)
            and plan.choose("packed product", [is_large, not is_large], site)
        ):
            plan.program, plan.steps = program, steps


def _last_two(site: Site) -> tuple[Loop, ...]:
    return (*site.scope.loops[-1:], site.loop)


def _pack(plan: Plan, site: Site, is_large: bool) -> bool:
    if not (path := _isolate(plan, site)):
        return False
    is_halved = is_large and plan.fork().trial("mirror", path)
    is_halved = is_halved and plan.choose("half of a product", [True, False], site)
    return plan.attempt("mirror" if is_halved else "pack", path)


def _is_sum(site: Site) -> bool:
    """Whether it is one sum, right inside two other loops."""
    match site.loop.body, site.scope.loops:
        case Block((Assign(operator=ex.ADD),), ()), (*_, outer, middle):
            return middle in outer.body and site.loop in middle.body
    return False


def _isolate(plan: Plan, site: Site) -> Path:
    """Cuts all else out of the two loops around the site. Returns the path of the outer one."""
    path = site.path
    extra = 0
    for loop in reversed(site.scope.loops[-2:]):
        position, length = path[-1], len(loop.body) + extra
        cuts = [cut for cut in (position, position + 1) if 0 < cut < length]
        if cuts and not plan.attempt("distribute", path[:-2], cuts):
            return ()
        path, extra = (*path[:-3], path[-3] + (position > 0)), len(cuts)
    return path


def block_products(plan: Plan) -> None:
    """A tall product and the loops before and after it take one block of rows at a time. Its
    operands and its result then never go through memory, and the threads meet only once."""
    for path, block, scope, sizes in open_blocks(plan):
        for span in reversed(list(_runs_of_rows(plan.fork(), path, block))):
            first, *others = block.statements[span.start : span.stop]
            assert isinstance(first, Loop)
            run = Block((first, *(each for each in others if _are_alike(first, each))))
            heaviest = max(_products(run), key=sizes.work)
            site = Site((*path, span.start), heaviest, scope, sizes, plan.repeats(path))
            if count := plan.choose("rows of a product", _rows(run, site), site):
                plan.attempt("fuse_blocks", site.path, len(span), count)


def _rows(run: Block, site: Site) -> list[int]:
    """A product that sums over the rows needs no more packing in blocks, but a copy of its result
    for each thread. One with few terms is bound by the memory that blocks save."""
    products = [(loop, as_product(loop)) for loop in _products(run)]
    sums = {each.target.array for loop, each in products if each.term is loop}
    terms = [site.sizes.count(each.term) for loop, each in products if each.term is not loop]
    written = site.size_of(run.writes - run.declared - sums)
    counts = [each for each in _ROWS if each <= site.count / FEWEST_BLOCKS]
    is_worth = sums or (len(run) > 1 and written > IN_CACHE)
    if not (counts and is_worth) or site.size_of(sums) > 4 * IN_CACHE:
        return [0]
    counts.sort(key=lambda each: abs(each * written / site.count - IN_CACHE))
    is_expected = max(terms, default=0) <= 4 * counts[0] and site.size_of(sums) < IN_CACHE
    return [counts[0], 0, *counts[1:2]] if is_expected else [0, counts[0]]


def _products(statements: Iterable[Statement]) -> list[Loop]:
    return [s for s in statements if isinstance(s, Loop) and s.schedule is Schedule.PRODUCT]


def _are_alike(one: Statement, other: Statement) -> bool:
    return isinstance(other, Loop) and one.expressions == other.expressions


def _runs_of_rows(trial: Plan, path: Path, block: Block) -> Iterator[range]:
    """The longest runs of loops over one range that can go by blocks, if they hold a product."""

    def can_end(end: int) -> bool:
        is_alike = _are_alike(statements[first], statements[end - 1])
        return is_alike and bool(trial.trial("fuse_blocks", (*path, first), end - first, 2))

    first, statements = 0, block.statements
    while _products(statements[first:]):
        end = furthest_end(first, len(block), can_end)
        if any(_are_alike(statements[first], each) for each in _products(statements[first:end])):
            yield range(first, end)
            first = end
        else:
            first += 1
