"""Choosing the shape of nests over the levels and cells of a mesh, with tables of neighbours."""

import itertools
from collections.abc import Iterator

from tuner.analysis.cost import Sizes, stride
from tuner.ir.expressions import SELECT, Apply, Load
from tuner.ir.paths import statement_at
from tuner.ir.tree import Block, If, Loop, Path, Scope, Statement
from tuner.stages.tree.nests import IN_CACHE
from tuner.stages.tree.plan import Plan, Site
from tuner.stages.tree.rows import unroll_all
from tuner.stages.tree.runs import FEWEST_BLOCKS, furthest_end, is_large_nest, open_blocks
from tuner.transforms.loops.columns import column_loops
from tuner.transforms.loops.unroll import LONGEST

#: Wide blocks are fetched ahead best. With more than a few temporaries, narrow ones fit the cache.
_WIDTHS, _FEW_FIELDS, _NARROWEST = ((1024, 2048, 256), (256, 512, 1024)), 4, 256


def unroll_neighbours(plan: Plan) -> None:
    """The loop over cells or levels then runs in lanes, and sees which table reads it can hoist."""
    unroll_all(plan, "neighbours unrolled", _is_over_neighbours)


def _is_over_neighbours(site: Site) -> bool:
    """A short innermost loop, in a long one that reads a table of a few columns or offsets."""
    loop, around = site.loop, site.scope.loops
    if loop.body.has_loops or not _is_short(loop) or not around or _is_short(around[-1]):
        return False
    if _is_conditional(loop) and any(
        stride(each, around[-1].variable, site.scope.names) == 1 for each in _gathers(loop)
    ):
        return False  # With adjacent levels inside it, each neighbour is tested only once.
    inner = (each for statement in around[-1].body for each in statement.walk())
    short = {each.variable for each in inner if isinstance(each, Loop) and _is_short(each)}
    tables = (table for each in _gathers(around[-1]) for table in _tables(each))
    return any(
        any(i.variables <= short and (i.variables or t.indices[1:]) for i in t.indices)
        for t in tables
    )


def _is_conditional(loop: Loop) -> bool:
    parts = (part for each in loop.walk() for value in each.expressions for part in value.parts())
    has_select = any(isinstance(part, Apply) and part.operation == SELECT for part in parts)
    return has_select or any(isinstance(each, If) for each in loop.walk())


def _is_short(loop: Loop) -> bool:
    return not loop.count.terms and loop.count.constant <= LONGEST


def _gathers(statement: Statement) -> Iterator[Load]:
    values = (value for each in statement.walk() for value in each.expressions)
    return (load for value in values for load in value.loads() if any(_tables(load)))


def _tables(element: Load) -> Iterator[Load]:
    return (load for subscript in element.indices for load in subscript.loads() if load.indices)


def fuse_by_levels(plan: Plan) -> None:
    """A temporary that is read through a table needs all cells, but only one level at a time."""
    for path, block, _, _ in open_blocks(plan):
        gathered = {each.array for statement in block for each in _gathers(statement)}
        lives = [range(u[0], u[-1] + 1) for name, u in block.users().items() if name in gathered]
        for span in reversed(_merged(lives)):
            step = "fuse_ranges", (*path, span.start), len(span)
            if span[1:] and plan.trial(*step) and plan.choose("level by level", [True, False]):
                plan.attempt(*step)


def _merged(spans: list[range]) -> list[range]:
    """In order, with those that overlap as one."""
    found: list[range] = []
    for span in sorted(spans, key=lambda each: each.start):
        if found and span.start < found[-1].stop:
            found[-1] = range(found[-1].start, max(found[-1].stop, span.stop))
        else:
            found.append(span)
    return found


def block_runs(plan: Plan) -> None:
    """Nests that fusion has left apart, since they need each other's levels, share a block of
    columns in the cache. So do the levels of one nest, if they all read the same large tables."""
    for path, block, scope, sizes in open_blocks(plan):
        if not _has_long_rows(block, sizes):
            continue
        for span in reversed(list(_runs(plan, path, block, sizes))):
            run = Block(block.statements[span.start : span.stop])
            nests = {n: s for n, s in zip(span, run, strict=True) if is_large_nest(s, sizes)}
            is_expected = _share_fields(nests, scope) or any(map(_gathers_levels, nests.values()))
            if not (is_expected or _reread_tables(nests, sizes)):
                continue
            width = sizes.count(column_loops(run)[0])
            position = max(nests, key=lambda each: sizes.work(nests[each]))
            heaviest = nests[position]
            assert isinstance(heaviest, Loop)
            site = Site((*path, position), heaviest, scope, sizes, plan.repeats(path))
            fields = len(run.writes & {*block.locals})
            widths = [
                each for each in _WIDTHS[fields > _FEW_FIELDS] if each <= width / FEWEST_BLOCKS
            ]
            options = [*widths[:1], 0, *widths[1:]] if is_expected else [0, *widths[:2]]
            if size := plan.choose("columns", options, site):
                plan.attempt("columns", (*path, span.start), len(span), size)


def _runs(plan: Plan, path: Path, block: Block, sizes: Sizes) -> Iterator[range]:
    """The longest ones that can go column by column, without much work repeated for each block."""

    def can_block(first: int, end: int) -> bool:
        if not (blocked := trial.trial("columns", (*path, first), end - first, _NARROWEST)):
            return False
        before = sum(map(sizes.work, block.statements[first:end]))
        return sizes.work(statement_at(blocked, (*path, first))) < 1.5 * before

    def longest_from(first: int) -> range:
        if can_block(first, len(block)):
            return range(first, len(block))
        return range(first, furthest_end(first, len(block) - 1, lambda end: can_block(first, end)))

    trial, position = plan.fork(), 0
    while position < len(block):
        if run := longest_from(position):
            yield run
        position += max(1, len(run))


def _has_long_rows(block: Block, sizes: Sizes) -> bool:
    loops = (each for statement in block for each in statement.walk() if isinstance(each, Loop))
    return any(sizes.count(each) >= FEWEST_BLOCKS * _NARROWEST for each in loops)


def _share_fields(nests: dict[int, Statement], scope: Scope) -> bool:
    pairs = itertools.combinations(nests.values(), 2)
    shared = (name for one, other in pairs for name in one.arrays & other.reads)
    return any(scope.names.arrays[name].shape[1:] for name in shared)


def _gathers_levels(nest: Statement) -> bool:
    """Whether tables pick both a column and a level, so that any level of a column may be read."""
    return any(sum(bool(i.arrays) for i in each.indices) > 1 for each in _gathers(nest))


def _reread_tables(nests: dict[int, Statement], sizes: Sizes) -> bool:
    for nest in nests.values():
        assert isinstance(nest, Loop)
        fixed = {e for e, _ in sizes.elements(nest) if nest.variable not in e.variables}
        width = sizes.inside(nest).count(nest.nest[-1])
        if any(_gathers(nest)) and width * len(fixed) > IN_CACHE:
            return True
    return False
