"""Finding the consecutive statements that one step can take together."""

from collections.abc import Callable, Iterator

from tuner.analysis.cost import Sizes
from tuner.analysis.dependences import carried
from tuner.ir.paths import block_at
from tuner.ir.tree import Block, Loop, Path, Scope, Statement
from tuner.stages.tree.nests import IN_CACHE
from tuner.stages.tree.plan import Plan

#: The operations of a nest that does not stay in the cache.
_LARGE = 10 * IN_CACHE
#: In a longer block, the search for statements that go together would take too long.
_MOST_STATEMENTS = 60
#: With fewer blocks, the threads would not get equal shares.
FEWEST_BLOCKS = 8
#: A run is given up once this many more statements have not made it legal.
_PATIENCE = 4


def furthest_end(least: int, most: int, is_legal: Callable[[int], object]) -> int:
    """Of a run that may end after `least`, and up to `most`. It is `least` if no such end is legal.

    One illegal end does not stop the search: a statement may need later ones to be understood.
    """
    found = least
    for end in range(least + 1, most + 1):
        if end > found + _PATIENCE:
            break
        if is_legal(end):
            found = end
    return found


def open_blocks(plan: Plan) -> Iterator[tuple[Path, Block, Scope, Sizes]]:
    """Those with large nests, and in no parallel loop. Each comes after those inside it, and as
    the rewrites of those have left it."""

    def within(
        path: Path, scope: Scope, sizes: Sizes
    ) -> Iterator[tuple[Path, Block, Scope, Sizes]]:
        if len(block := block_at(plan.program, path)) > _MOST_STATEMENTS:
            return
        for position, each in reversed(list(enumerate(block))):
            is_large = each.has_loops and sizes.work(each) > _LARGE
            if is_large and not (isinstance(each, Loop) and not carried(each, scope).recurrences):
                inner = sizes.inside(each) if isinstance(each, Loop) else sizes
                for number in range(len(each.blocks)):
                    yield from within((*path, position, number), scope.inside(each), inner)
        if any(is_large_nest(each, sizes) for each in block_at(plan.program, path)):
            yield path, block_at(plan.program, path), Scope(plan.program.names, scope.loops), sizes

    return within((), Scope(plan.program.names), Sizes(plan.symbols))


def is_large_nest(statement: Statement, sizes: Sizes) -> bool:
    is_nest = isinstance(statement, Loop) and statement.body.has_loops
    return is_nest and sizes.work(statement) > _LARGE
