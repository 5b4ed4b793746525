"""Passing over the start of a search in blocks, which SIMD lanes can test."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tuner.analysis.accesses import may_trap_in_arithmetic
from tuner.analysis.ranges import HIGH, LOW, Ranges, require_natural
from tuner.analysis.scalars import KnownScalars
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Literal, Load, as_index, index
from tuner.ir.paths import rewrite_blocks
from tuner.ir.tree import Assign, Block, If, Loop, Names, Program, Scope, Statement, While

_FALSE, _TRUE = Literal("false", "bool"), Literal("true", "bool")
#: A turn with more tests is not examined.
_MOST_TESTS = 4


def skip_ahead(program: Program, size: int) -> Program:
    """In a loop with a `break`, a turn that finds nothing may do nothing but count. Whole blocks of
    such turns are passed over first, and the loop starts at the block that has a hit.

        while i < N:                        while i + size < N and no a[i:i + size] > limit:
            if a[i] > limit: break    ->        i += size
            i += 1                          while i < N: ...

    A test before them makes sure that the elements behind a hit exist.
    """
    has_changed = False

    def within(block: Block, scope: Scope) -> Block:
        nonlocal has_changed
        statements: list[Statement] = []
        for statement in block:
            if search := as_search(statement, scope.names):
                statements.append(search.skipping(size, scope.names))
                has_changed = True
            statements.append(statement)
        return replace(block, statements=tuple(statements))

    if size < 2:
        raise Illegal("a block has several turns")
    result = rewrite_blocks(program, within, inner_first=True)
    if not has_changed:
        raise Illegal("no loop searches through data that it leaves alone")
    return result


@dataclass(frozen=True)
class Search:
    counter: Load
    #: The turns that are left, without a body.
    turns: Loop
    #: That a turn only counts, if the `conditions` hold at the start.
    is_idle: Expr
    conditions: tuple[Expr, ...]

    def skipping(self, size: int, names: Names) -> Statement:
        turns, hits = self.turns, names.scalar("hits", dtypes.INDEX)
        none, one = (ex.number(each, dtypes.INDEX) for each in (0, 1))
        count = Assign(hits, ex.select(self.is_idle, none, one), ex.ADD)
        block = replace(turns, stop=turns.start + size).around(count)
        is_empty = ex.predicate(ex.EQUAL, hits, none)
        advance = If(is_empty, Block((Assign(self.counter, index(size), ex.ADD),)))
        goes_on = ex.all_of([is_empty, ex.predicate(ex.LESS, block.stop, turns.stop)])
        skipping = (Assign(hits, none), While(goes_on, Block((block, advance))))
        return If(ex.all_of(self.conditions), Block(skipping, (hits.array,)))


def as_search(loop: Statement, names: Names) -> Search | None:
    if not isinstance(loop, While) or loop.body.has_loops or loop.has_calls:
        return None
    match loop.condition:
        case Apply(
            ex.AND,
            (
                Apply(ex.NOT, (Load(_, (), "bool") as left,)),
                Apply(ex.LESS, (Load(_, ()) as at, end)),
            ),
        ) if at.dtype == dtypes.INDEX and end.dtype in dtypes.SIGNED:
            turns = Loop(names.fresh("ahead"), as_index(at), as_index(end), Block())
        case _:
            return None
    flags = [Load(n, (), "bool") for n in sorted((loop.reads & loop.writes) - loop.declared)]
    flags = [each for each in flags if names.arrays[each.array] == names.arrays[left.array]]
    start = {at.array: index(turns.variable), **{each.array: _FALSE for each in flags}}
    if left not in flags or not end.arrays.isdisjoint(loop.writes):
        return None
    walk = _Turn(loop, {**start, at.array: index(turns.variable) + 1})
    tests = next(walk.idle_ways(list(loop.body), KnownScalars(loop.writes, start), ()), None)
    if not tests or any(map(may_trap_in_arithmetic, tests)):
        return None
    try:
        exist = _existence([load for test in tests for load in test.loads()], turns, names)
    except Illegal:
        return None
    conditions = (*(ex.predicate(ex.NOT, each) for each in flags), *exist)
    return Search(at, turns, ex.all_of(tests), conditions)


def _existence(elements: list[Load], turns: Loop, names: Names) -> list[Expr]:
    """The tests that the elements exist in all the turns."""
    ranges = Ranges(names, frozenset(), turns.expressions, may_scan=False)
    tests = [ex.predicate(ex.LESS, turns.start, turns.stop)]
    for element in elements:
        for at, size in zip(element.indices, names.arrays[element.array].shape, strict=True):
            if size is None:
                raise Illegal(f"the size of {element.array} is not known")
            require_natural(ranges.end(at, [turns], LOW, tests), tests)
            require_natural(size - 1 - ranges.end(at, [turns], HIGH, tests), tests)
    return ranges.prepared(tests)[1]


@dataclass(frozen=True)
class _Turn:
    loop: While
    #: The values that an idle turn leaves in the counter and the flags.
    ends: dict[str, Expr]

    def idle_ways(
        self, rest: Sequence[Statement], known: KnownScalars, tests: tuple[Expr, ...]
    ) -> Iterator[tuple[Expr, ...]]:
        """For each way through the statements that changes nothing else, the tests that pick it."""
        for position, statement in enumerate(rest):
            if isinstance(statement, If):
                test = known.filled_in(statement.condition)
                for truth, side in zip((True, False), statement.blocks, strict=True):
                    if (more := self._given(tests, test, truth)) is not None:
                        yield from self.idle_ways([*side, *rest[position + 1 :]], known, more)
                return
            if not statement.writes <= self.ends.keys() | self.loop.declared:
                return
            known = known.after(statement)
        for name, end in self.ends.items():
            value = known.values.get(name)
            if value is None or (isinstance(end, Index) and as_index(value) != end):
                return
            more = tests if isinstance(end, Index) else self._given(tests, value, False)
            if more is None:
                return
            tests = more
        yield tests

    def _given(self, tests: tuple[Expr, ...], test: Expr, truth: bool) -> tuple[Expr, ...] | None:
        """With one more test. `None` if that cannot come out so, or cannot be made ahead."""
        match test:
            case Apply(ex.NOT, (inner,)):
                return self._given(tests, inner, not truth)
            case Apply(ex.SELECT, (inner, then, otherwise)) if (then, otherwise) == (_TRUE, _FALSE):
                return self._given(tests, inner, truth)
            case _ if test in (_TRUE, _FALSE):
                return tests if (test == _TRUE) == truth else None
        if len(tests) == _MOST_TESTS or not test.arrays.isdisjoint(self.loop.writes):
            return None
        return (*tests, ex.cast(test, "bool") if truth else ex.predicate(ex.NOT, test))
