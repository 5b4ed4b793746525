"""Running statements for one block of independent columns after another."""

import collections
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tuner.analysis.accesses import accesses, may_trap
from tuner.analysis.dependences import links_columns
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, Load, index
from tuner.ir.tree import Array, Assign, Block, If, Loop, Schedule, Scope, Statement
from tuner.transforms.loops.sink import strips

#: Rows of a multiple of this length would all compete for the same few sets of the cache.
_CONFLICTING, _PADDING = 256, 8


def columns(run: Block, scope: Scope, size: int) -> Block:
    """All that the statements do to arrays is in loops over columns, and no column needs another.
    A block of columns then stays in the cache throughout, with temporaries of its own width, and
    blocks can run in parallel. With a size of 1 the loops over columns become one, outermost.

        for k in 1:K:                           for each block of 0:M:
            for j in 0:M:                           for k in 1:K:
                t[j] = a[k, j] - a[k - 1, j]  ->        for j in block:
            if k > top:                                     t[j - first] = a[k, j] - a[k - 1, j]
                for j in 0:M:                           if k > top:
                    a[k, j] += t[j]                         for j in block: ...

    What stands outside those loops is repeated for each block, and may only write temporaries.
    """
    rows = column_loops(run)
    if size < 1 or not rows or (len(run) == 1 and run.statements[0] in rows):
        raise Illegal("there are no loops over columns to take out")
    fills = _fills(run, rows)
    others = list(_with_other_ranges(run, rows, fills))
    rows += fills + others
    return _in_blocks(run, scope, rows, _hull(rows) if others else rows[0], size)


def fuse_ranges(run: Block, scope: Scope) -> Block:
    """Joins outermost loops, whatever their ranges, if no iteration needs one with another counter.
    Their temporaries lose that dimension.

        for k in 0:60:                          for k in 0:60:
            for i in 0:N: t[k, i] = ...             for i in 0:N: t[i] = ...
        for k in 5:60:                  ->          if k >= 5:
            for j in 0:M:                               for j in 0:M:
                b[k, j] = t[k, table[j]]                    b[k, j] = t[table[j]]
    """
    loops = list(_outermost(run))
    if len(loops) < 2 or any(each.schedule is not Schedule.SERIAL for each in _loops(run)):
        raise Illegal("there are no two plain loops to join")
    return _in_blocks(run, scope, loops, _hull(loops), 1)


def fuse_blocks(run: Block, scope: Scope, size: int) -> Block:
    """Loops over the first one's range take turns, a block at a time, so that their temporaries
    stay in the cache. They may be packed products. What two of them share, they use row by row.

        for i in 0:N: t[i] = ...                s = 0
        s = 0                           ->      for each block of 0:N:
        for i in 0:N: s += t[i]                     for i in block: t[i - first] = ...
                                                    for i in block: s += t[i - first]

    The other statements go first, so they must not depend on the loops before them.
    """
    first = run.statements[0]
    if size < 2 or not isinstance(first, Loop) or run.has_calls:
        raise Illegal("there is no plain loop to cut into blocks")
    if any(each.schedule not in (Schedule.SERIAL, Schedule.PRODUCT) for each in _loops(run)):
        raise Illegal("a loop inside has a schedule already")
    joined, ahead = Block(), Block()
    for each in run:
        if isinstance(each, Loop) and each.expressions == first.expressions:
            joined = Block((*joined, each))
        elif clashes := each.writes & joined.reads | each.arrays & joined.writes:
            raise Illegal(f"a statement between the loops shares {min(clashes)} with them")
        else:
            ahead = Block((*ahead, each))
    unshared = frozenset(name for name, users in joined.positions.items() if len(users) == 1)
    joined = replace(joined, locals=tuple(n for n in run.locals if n not in ahead.positions))
    whole = replace(first, schedule=Schedule.SERIAL)
    blocks = _in_blocks(joined, scope, list(_outermost(joined)), whole, size, unshared)
    kept = (name for name in run.locals if name in ahead.positions)
    return Block((*ahead, *blocks), (*kept, *blocks.locals))


def _in_blocks(
    run: Block,
    scope: Scope,
    rows: list[Loop],
    whole: Loop,
    size: int,
    in_order: frozenset[str] = frozenset(),
) -> Block:
    """`whole` has the range that is cut into blocks. The uses of `in_order` keep their order."""
    own = {each.variable for each in _loops(run)}
    bounds = {bound for each in rows for bound in each.expressions}
    if any(own & bound.variables or bound.arrays & run.writes for bound in bounds):
        raise Illegal("the range of the columns changes within the statements")
    if any(map(may_trap, bounds)):
        raise Illegal("the range of the columns may not exist if the loops around are empty")
    written = frozenset().union(*(each.writes - each.declared for each in rows))
    for statement in _outside(run, rows):
        is_shared = (
            isinstance(statement, Assign) and statement.target.array not in run.declared - written
        )
        if (
            is_shared
            or statement.has_calls
            or any(e.arrays & written for e in statement.expressions)
        ):
            raise Illegal("a statement outside the loops over columns cannot be repeated")
    places = {name: place for name in sorted(written) if (place := _place(run, name, rows))}
    if array := links_columns(run, rows, written - places.keys() - in_order, scope):
        raise Illegal(f"one column may need another's {array}")
    outer, first, _ = strips(whole, scope, size, is_full=False)
    if size == 1:
        outer = replace(whole, variable=scope.names.fresh(whole.variable))
        first = index(outer.variable)
    block = _Block(rows, whole, first, size)
    narrow = {name: place for name, place in places.items() if name in run.declared}
    body = block.with_own(block.narrowed(run), narrow, scope)
    kept = tuple(name for name in run.locals if name in written - narrow.keys())
    body = replace(body, locals=tuple(name for name in body.locals if name not in kept))
    return Block((replace(outer, body=body),), kept)


def column_loops(run: Block) -> list[Loop]:
    """The innermost of the loops that have the range of most innermost loops."""
    found = _loops(run)
    if any(each.schedule is not Schedule.SERIAL for each in found):
        raise Illegal("a loop inside has a schedule already")
    votes = collections.Counter(each.expressions for each in found if not each.body.has_loops)
    usual = max(votes, key=votes.__getitem__, default=None)
    alike = [each for each in found if each.expressions == usual]
    return [each for each in alike if not any(s in alike for s in list(each.walk())[1:])]


def _loops(run: Block) -> list[Loop]:
    return [each for statement in run for each in statement.walk() if isinstance(each, Loop)]


def _outermost(block: Block) -> Iterator[Loop]:
    for statement in block:
        if isinstance(statement, Loop):
            yield statement
        elif isinstance(statement, If):
            yield from (each for branch in statement.blocks for each in _outermost(branch))


def _hull(loops: list[Loop]) -> Loop:
    start = functools.reduce(ex.least, dict.fromkeys(each.start for each in loops))
    stop = functools.reduce(ex.greatest, dict.fromkeys(each.stop for each in loops))
    return replace(loops[0], start=start, stop=stop)


def _with_other_ranges(run: Block, rows: list[Loop], fills: list[Loop]) -> Iterator[Loop]:
    """Loops over only some columns, such as a mesh's boundary. They are known by what they walk."""
    walked = {dimension for each in rows for dimension in _dimensions(each)}
    taken = [*rows, *fills]

    def within(block: Block) -> Iterator[Loop]:
        for each in (statement for statement in block if statement not in taken):
            is_open = each.has_loops and not any(inner in taken for inner in each.walk())
            if is_open and isinstance(each, Loop) and not walked.isdisjoint(_dimensions(each)):
                yield each
            else:
                yield from (found for inner in each.blocks for found in within(inner))

    return within(run)


def _dimensions(loop: Loop) -> Iterator[tuple[str, int]]:
    """The arrays and their dimensions along which a loop moves."""
    values = (value for statement in loop.walk() for value in statement.expressions)
    for load in (load for value in values for load in value.loads()):
        moving = (n for n, subscript in enumerate(load.indices) if subscript.factor(loop.variable))
        yield from ((load.array, dimension) for dimension in moving)


def _fills(run: Block, rows: list[Loop]) -> list[Loop]:
    """Loops of another range that only set temporaries of the columns. Nothing reads the rest."""
    of_columns = frozenset().union(*(each.writes for each in rows)) & run.declared
    found = [
        each
        for each in _outside(run, rows)
        if isinstance(each, Loop) and not each.body.has_loops and each.writes <= of_columns
    ]
    if any(_place(run, name, rows + found) is None for each in found for name in each.writes):
        raise Illegal("the innermost loops do not all have one range")
    return found


def _outside(block: Block, rows: list[Loop]) -> Iterator[Statement]:
    for statement in block:
        if statement not in rows:
            yield statement
            for inner in statement.blocks:
                yield from _outside(inner, rows)


def _place(run: Block, array: str, rows: list[Loop]) -> tuple[int, int] | None:
    """The dimension in which every subscript is the column plus one constant, and that constant."""
    found: list[set[tuple[int, int]]] = []
    for access in accesses(run, array):
        column = next((index(each.variable) for each in access.loops if each in rows), None)
        gaps = [subscript - column for subscript in access.element.indices] if column else []
        found.append(
            {(dimension, gap.constant) for dimension, gap in enumerate(gaps) if not gap.terms}
        )
    return max(set.intersection(*found), default=None)


@dataclass(frozen=True)
class _Block:
    rows: list[Loop]
    whole: Loop
    first: Index
    size: int

    def narrowed(self, block: Block) -> Block:
        parts = [self._narrowed(statement) for statement in block]
        own = (name for part in parts for name in part.locals)
        return Block(tuple(each for part in parts for each in part), (*block.locals, *own))

    def _narrowed(self, loop: Statement) -> Block:
        if not (isinstance(loop, Loop) and loop in self.rows):
            return Block((loop.with_blocks(map(self.narrowed, loop.blocks)),))
        is_part = loop.expressions != self.whole.expressions
        if self.size > 1:
            start = ex.greatest(self.first, loop.start) if is_part else self.first
            return Block(
                (replace(loop, start=start, stop=ex.least(self.first + self.size, loop.stop)),)
            )
        body = loop.body.substitute({loop.variable: self.first})
        tests = (
            ex.predicate(ex.AT_LEAST, self.first, loop.start),
            ex.predicate(ex.LESS, self.first, loop.stop),
        )
        # Two loops may each declare a temporary of one name, so each keeps a block of its own.
        test = ex.predicate(ex.AND, *tests) if is_part else ex.Literal("true", "bool")
        return Block((If(test, body),)) if is_part or body.locals else body

    def with_own(self, block: Block, places: Mapping[str, tuple[int, int]], scope: Scope) -> Block:
        """The temporaries of the columns get the width of a block."""
        inner = (
            s.with_blocks(self.with_own(b, places, scope) for b in s.blocks) if s.declared else s
            for s in block
        )
        block = Block(tuple(inner), block.locals)
        for name in [each for each in block.locals if each in places]:
            (dimension, offset), array = places[name], scope.names.arrays[name]
            padding = _PADDING * (self.size % _CONFLICTING == 0)
            width = (index(self.size + padding),) * (self.size > 1)
            shape = (*array.shape[:dimension], *width, *array.shape[dimension + 1 :])
            new = scope.names.declare(name, Array(array.dtype, shape))

            def own(load: Load, new: str = new, at: int = dimension, offset: int = offset) -> Load:
                column = (load.indices[at] - self.first - offset,) * (self.size > 1)
                return Load(new, (*load.indices[:at], *column, *load.indices[at + 1 :]), load.dtype)

            renamed = tuple(new if each == name else each for each in block.locals)
            block = Block(block.replace_loads(name, own).statements, renamed)
        return block
