"""One range for inner loops whose ends come from the data, such as the depth of each column."""

from collections.abc import Iterator
from dataclasses import replace

from tuner.analysis.accesses import may_trap
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Index, as_index, index
from tuner.ir.tree import Assign, Block, If, Loop, Names, Scope, Statement

#: Where both ends move, their searches begin here. With no turns at all, that range is empty.
_FAR = 2**40
#: The range of all iterations may then be this many times as long as the longest one's.
_WIDEST = 8


def even_out(loop: Loop, scope: Scope) -> Block:
    """Each such loop gets a range that holds those of all iterations, and tests whether a turn is
    its own. The outer loop can then `sink` into it. If the ranges lie far apart, it runs as it was.

                                                for c in 0:N: end max= depth[c]
        for c in 0:N:                           for c in 0:N:
            for k in 0:depth[c]:        ->          for k in 0:end:
                s[c] += t[k, c]                         if k < depth[c]: s[c] += t[k, c]
    """
    if not (uneven := ragged(loop)):
        raise Illegal("no loop inside has an end from data that stays as it is")
    spans = [_Span(inner, loop.variable, scope.names) for inner in uneven]
    starts = [each for span in spans for each in span.starts]
    search = replace(loop, body=_only(loop.body, {span.inner: span.update for span in spans}))
    body = loop.body.replace_statements({span.inner: [span.evened] for span in spans})
    even: Statement = replace(loop, body=body)
    if tests := [span.is_narrow for span in spans if span.is_narrow]:
        even = If(ex.predicate(ex.LIKELY, ex.all_of(tests)), Block((even,)), Block((loop,)))
    return Block((*starts, search, even), tuple(each.target.array for each in starts))


class _Span:
    """The range from the least start of an inner loop to its greatest stop."""

    def __init__(self, inner: Loop, outer: str, names: Names) -> None:
        self.inner, self._names = inner, names
        #: What comes before the search for the ends, and what each iteration of that does.
        self.starts: list[Assign] = []
        self._updates: list[Assign] = []
        self.is_narrow: Expr | None = None
        self.start, self.stop = inner.start, inner.stop
        if outer not in inner.start.variables:
            self.stop = self._extreme(ex.MAX, inner.stop, inner.start)
        elif outer not in inner.stop.variables:
            self.start = self._extreme(ex.MIN, inner.start, inner.stop)
        else:
            self.start = self._extreme(ex.MIN, inner.start, index(_FAR))
            self.stop = self._extreme(ex.MAX, inner.stop, index(-_FAR))
            longest = self._extreme(ex.MAX, inner.count, index(1))
            self.is_narrow = ex.predicate(ex.AT_MOST, self.stop - longest * _WIDEST, self.start)

    def _extreme(self, operator: str, value: Index, first: Index) -> Index:
        end = self._names.scalar("end", dtypes.INDEX)
        self.starts.append(Assign(end, first))
        self._updates.append(Assign(end, value, operator))
        return as_index(end)

    @property
    def _has_turns(self) -> Expr:
        """An empty range may lie anywhere, as where a fill value marks a column without levels."""
        return ex.predicate(ex.LESS, self.inner.start, self.inner.stop)

    @property
    def update(self) -> Statement:
        return If(self._has_turns, Block(tuple(self._updates)))

    @property
    def evened(self) -> Loop:
        inner, turn = self.inner, index(self.inner.variable)
        if _goes_down(inner):
            # A shorter one waits at first, so that all columns are at the same level in a turn.
            turn -= self.stop - inner.stop
            tests = [self._has_turns, ex.predicate(ex.AT_LEAST, turn, inner.start)]
        else:
            tests = [ex.predicate(ex.AT_LEAST, turn, inner.start)] * (self.start != inner.start)
            tests += [ex.predicate(ex.LESS, turn, inner.stop)] * (self.stop != inner.stop)
        own = If(ex.all_of(tests), inner.body.substitute({inner.variable: turn}))
        return replace(inner, start=self.start, stop=self.stop, body=Block((own,)))


def _goes_down(inner: Loop) -> bool:
    """The tree's loops count up, so such a one has subscripts like `depth[c] - k`."""
    values = (value for each in inner.walk() for value in each.expressions)
    subscripts = (each for value in values for load in value.loads() for each in load.indices)
    moving = (each for each in subscripts if each.factor(inner.variable) and each.arrays)
    from_end = index(inner.variable) - inner.stop
    return not inner.start.terms and any(not (each + from_end).arrays for each in moving)


def _only(block: Block, new: dict[Statement, Statement]) -> Block:
    """The new statements in the places of the old, and the branches that lead to those."""
    kept = (each for each in block if not new.keys().isdisjoint(each.walk()))
    return Block(tuple(new.get(s) or s.with_blocks(_only(b, new) for b in s.blocks) for s in kept))


def ragged(loop: Loop) -> list[Loop]:
    """The loops in its body with an end from the data, also under branches. What leads to them
    reads nothing that the loop writes."""

    def within(block: Block) -> Iterator[Loop]:
        for each in block:
            if any(value.arrays & loop.writes for value in each.expressions):
                continue
            if isinstance(each, If):
                yield from (inner for branch in each.blocks for inner in within(branch))
            elif isinstance(each, Loop):
                moving = [end for end in each.expressions if loop.variable in end.variables]
                fixed = (end for end in each.expressions if end not in moving)
                if any(end.arrays for end in moving) and not any(map(may_trap, fixed)):
                    yield each

    return list(within(loop.body))
