"""Choosing the shape of nests over the levels and cells of a mesh, with tables of neighbours."""

from collections.abc import Iterator

from tuner.analysis.cost import Sizes
from tuner.analysis.dependences import carried
from tuner.ir.expressions import Load
from tuner.ir.paths import statement_at
from tuner.ir.tree import Block, Loop, Path, Scope, Statement
from tuner.stages.tree.nests import IN_CACHE
from tuner.stages.tree.plan import Plan, Site
from tuner.transforms.loops.columns import column_loops
from tuner.transforms.loops.unroll import LONGEST

#: In a longer block, the search for statements that go together would take too long.
_MOST_STATEMENTS = 60
#: A run of statements is given up once this many more have not made it legal.
_PATIENCE = 4
#: With fewer blocks, the threads would not get equal shares.
_BLOCKS = 8
#: Wide blocks are fetched ahead best. With more than a few temporaries, narrow ones fit the cache.
_WIDTHS, _FEW_FIELDS, _NARROWEST = ((1024, 2048, 256), (256, 512, 1024)), 4, 256


def unroll_neighbours(plan: Plan) -> None:
    """The loop over cells or levels then runs in lanes, and sees which table reads it can hoist."""

    def sites() -> Iterator[Site]:
        return (site for site in plan.sites() if _is_over_neighbours(site))

    if any(sites()) and plan.choose("neighbours unrolled", [True, False]):
        for site in sites():
            plan.attempt("unroll", site.path)
        plan.attempt("scalarise", ())
        plan.attempt("normalise", ())


def _is_over_neighbours(site: Site) -> bool:
    """A short innermost loop, in a long one that reads a table of a few columns."""
    loop, around = site.loop, site.scope.loops
    if loop.body.has_loops or not _is_short(loop) or not around or _is_short(around[-1]):
        return False
    inner = (each for statement in around[-1].body for each in statement.walk())
    short = {each.variable for each in inner if isinstance(each, Loop) and _is_short(each)}
    tables = (table for each in _gathers(around[-1]) for table in _tables(each))
    return any(t.indices[1:] and any(i.variables <= short for i in t.indices) for t in tables)


def _is_short(loop: Loop) -> bool:
    return not loop.count.terms and loop.count.constant <= LONGEST


def _gathers(statement: Statement) -> Iterator[Load]:
    values = (value for each in statement.walk() for value in each.expressions)
    return (load for value in values for load in value.loads() if any(_tables(load)))


def _tables(element: Load) -> Iterator[Load]:
    return (load for subscript in element.indices for load in subscript.loads() if load.indices)


def fuse_by_levels(plan: Plan) -> None:
    """A temporary that is read through a table needs all cells, but only one level at a time."""
    for path, block, _, _ in _open_blocks(plan):
        gathered = {each.array for statement in block for each in _gathers(statement)}
        spans: list[range] = []
        for first, *rest in sorted(u for name, u in block.users().items() if name in gathered):
            start = spans.pop() if spans and first < spans[-1].stop else range(first, first)
            spans.append(range(start.start, max(start.stop, max([first, *rest]) + 1)))
        for span in reversed(spans):
            step = "fuse_ranges", (*path, span.start), len(span)
            if span[1:] and plan.trial(*step) and plan.choose("level by level", [True, False]):
                plan.attempt(*step)


def block_runs(plan: Plan) -> None:
    """Nests that fusion has left apart, since they need each other's levels, share a block of
    columns in the cache. So do the levels of one nest, if they all read the same large tables."""
    for path, block, scope, sizes in _open_blocks(plan):
        if not _has_long_rows(block, sizes):
            continue
        for span in reversed(list(_runs(plan, path, block, sizes))):
            run = Block(block.statements[span.start : span.stop])
            nests = {n: s for n, s in zip(span, run, strict=True) if _is_large_nest(s, sizes)}
            if not nests or not (_share_fields(nests) or _reread_tables(nests, sizes)):
                continue
            width = sizes.count(column_loops(run)[0])
            position = max(nests, key=lambda each: sizes.work(nests[each]))
            heaviest = nests[position]
            assert isinstance(heaviest, Loop)
            site = Site((*path, position), heaviest, scope, sizes, plan.is_reached(path))
            fields = len(run.writes & {*block.locals})
            widths = [each for each in _WIDTHS[fields > _FEW_FIELDS] if each <= width / _BLOCKS]
            options = [*widths[:1], 0, *widths[1:]] if _share_fields(nests) else [0, *widths[:2]]
            if size := plan.choose("columns", options, site):
                plan.attempt("columns", (*path, span.start), len(span), size)


def _open_blocks(plan: Plan) -> Iterator[tuple[Path, Block, Scope, Sizes]]:
    """Those with nests, and in no parallel loop. Each is as the blocks inside it were left."""
    for path in [path for path, block, _, _ in plan.blocks() if block.has_loops]:
        _, block, scope, sizes = next(each for each in plan.blocks() if each[0] == path)
        loops = enumerate(scope.loops)
        if (
            len(block) <= _MOST_STATEMENTS
            and any(_is_large_nest(statement, sizes) for statement in block)
            and all(carried(e, Scope(scope.names, scope.loops[:n])).recurrences for n, e in loops)
        ):
            yield path, block, scope, sizes


def _runs(plan: Plan, path: Path, block: Block, sizes: Sizes) -> Iterator[range]:
    """The longest ones that can go column by column, without much work repeated for each block."""

    def can_block(first: int, end: int) -> bool:
        if not (blocked := trial.trial("columns", (*path, first), end - first, _NARROWEST)):
            return False
        before = sum(map(sizes.work, block.statements[first:end]))
        return sizes.work(statement_at(blocked, (*path, first))) < 1.5 * before

    trial, first = plan.fork(), 0
    while first < len(block):
        stop = first
        for end in (len(block), *range(first + 1, len(block))):
            if stop == len(block) or len(block) > end > stop + _PATIENCE:
                break
            stop = end if can_block(first, end) else stop
        if stop > first:
            yield range(first, stop)
        first = max(stop, first + 1)


def _has_long_rows(block: Block, sizes: Sizes) -> bool:
    loops = (each for statement in block for each in statement.walk() if isinstance(each, Loop))
    return any(sizes.count(each) >= _BLOCKS * _NARROWEST for each in loops)


def _is_large_nest(statement: Statement, sizes: Sizes) -> bool:
    is_nest = isinstance(statement, Loop) and statement.body.has_loops
    return is_nest and sizes.work(statement) > 10 * IN_CACHE


def _share_fields(nests: dict[int, Statement]) -> bool:
    every = list(nests.values())
    return any(one.writes & other.reads for n, one in enumerate(every) for other in every[n + 1 :])


def _reread_tables(nests: dict[int, Statement], sizes: Sizes) -> bool:
    for nest in nests.values():
        assert isinstance(nest, Loop)
        fixed = {e for e, _ in sizes.elements(nest) if nest.variable not in e.variables}
        width = sizes.inside(nest).count(nest.nest[-1])
        if any(_gathers(nest)) and width * len(fixed) > IN_CACHE:
            return True
    return False
