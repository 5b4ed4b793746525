"""Sharing a loop's iterations among threads."""

import functools
from dataclasses import replace

from tuner.analysis import cost
from tuner.analysis.accesses import may_trap
from tuner.analysis.dependences import require_any_order
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, as_index, index
from tuner.ir.extents import highest
from tuner.ir.tree import (
    Assign,
    Block,
    If,
    Loop,
    Schedule,
    Scope,
    Statement,
)
from tuner.transforms.memory.thread_copies import ThreadCopies

THREADS = Apply("tuner_runtime::threads()", (), "int64")
#: Where iterations differ in length, each thread takes this many pieces, from all over the range.
_PIECES = 8
_LARGE = 512
#: About how many operations each element of a thread's copy costs.
_COPYING, _COPYING_IN_PLACE = 8, 2


def parallelise(loop: Loop, scope: Scope, least_work: int, is_in_place: bool = False) -> Block:
    """The iterations must be free to run in any order. The loop takes as many threads as the
    program is run with, and one if it has fewer than `least_work` operations at that moment.

    For a reduction, each thread adds to a copy of the target, and the copies are added in the order
    of the threads. So no atomics are needed, and a result does not change from run to run.
    `is_in_place` suits large targets: the first thread needs no copy of an array, and all threads
    share the adding. The loop's code is then there twice.
    """
    reductions = require_any_order(loop, scope).reductions
    require_no_threads(loop)
    names = scope.names
    parts = names.scalar("parts", "int64")
    team = Loop(names.fresh("part"), index(0), as_index(parts), Block())
    copies = [ThreadCopies(loop, scope, team, *each) for each in reductions.items()]
    count = team_size(_spare(loop, copies, is_in_place), least_work)
    large = [copy for copy in copies if is_in_place and _may_be_large(copy.size)]
    small = [copy for copy in copies if copy not in large]
    for copy in small:
        loop = loop.replace_loads(copy.target, copy.own_element)
    share = _share(loop, team, scope)
    threads = on_threads(team, _first_in_place(team, share, large) if large else share, small)
    statements: list[Statement] = []
    own = [parts.array, *(copy.all for copy in copies)]
    for reach, search in (each for copy in copies for each in copy.inspectors):
        found = parallelise(search, scope, least_work)
        statements += [Assign(reach, index(-1)), *found]
        own += [reach.array, *found.locals]
    statements += [Assign(parts, count), threads, *(copy.combine for copy in small)]
    statements += [_added_on_threads(team, copy, scope) for copy in large]
    return Block(tuple(statements), tuple(own))


def _may_be_large(size: Index) -> bool:
    """Small copies that lie side by side would share cache lines between threads."""
    return bool(size.terms) or size.constant >= _LARGE


def _first_in_place(team: Loop, share: Loop, copies: list[ThreadCopies]) -> If:
    """Every other thread works in its row of the copies."""
    part, other = index(team.variable), share
    for copy in copies:
        other = other.replace_loads(copy.target, functools.partial(copy.in_row, part - 1))
    cleared = (statement for copy in copies for statement in copy.cleared(part - 1))
    return If(ex.predicate(ex.EQUAL, part, index(0)), Block((share,)), Block((*cleared, other)))


def _added_on_threads(team: Loop, copy: ThreadCopies, scope: Scope) -> Loop:
    """Each thread adds one slice of all the copies."""
    rows = Loop(scope.names.fresh("copy"), index(0), team.stop - 1, Block())
    (elements,) = copy.added(index(rows.variable))
    assert isinstance(elements, Loop)
    return on_threads(team, rows.around(_share(elements, team, scope)), [])


def require_no_threads(loop: Loop) -> None:
    if any(isinstance(s, Loop) and s.schedule is Schedule.THREADS for s in loop.walk()):
        raise Illegal("a loop inside is parallel already")


def on_threads(team: Loop, share: Statement, copies: list[ThreadCopies]) -> Loop:
    """Each iteration of `team` is a thread, which runs `share` on its own copies."""
    statements = (*(s for c in copies for s in c.start), share)
    statements += tuple(statement for copy in copies for statement in copy.hand_in)
    body = Block(statements, tuple(copy.own for copy in copies))
    return replace(team, body=body, schedule=Schedule.THREADS)


def clipped(loop: Loop, start: Index, stop: Index) -> Loop:
    """The old bounds stay in sight, so that later steps still know them."""
    return replace(loop, start=ex.greatest(loop.start, start), stop=ex.least(loop.stop, stop))


def team_size(work: Index, least_work: int) -> Expr:
    is_worth = ex.predicate(ex.GREATER, work, index(least_work))
    return Apply(ex.SELECT, (is_worth, THREADS, index(1)), "int64")


def spare_work(loop: Loop, scope: Scope, is_in_place: bool = False) -> Index:
    """About how many operations the loop has, beyond those that its reductions' copies cost."""
    scope = Scope(scope.names.copy(), scope.loops)
    reductions = require_any_order(loop, scope).reductions.items()
    copies = [ThreadCopies(loop, scope, loop, *each) for each in reductions]
    return _spare(loop, copies, is_in_place)


def _spare(loop: Loop, copies: list[ThreadCopies], is_in_place: bool) -> Index:
    size = sum((copy.size for copy in copies), index(0))
    return work_of(loop) - size * (_COPYING_IN_PLACE if is_in_place else _COPYING)


def _share(loop: Loop, team: Loop, scope: Scope) -> Loop:
    is_even = not any(
        _varies(value, loop)
        for statement in loop.body
        for inner in statement.walk()
        if inner.has_loops and _block_length(inner) is None
        for value in inner.expressions
    )
    turns = Loop(scope.names.fresh("turn"), index(0), index(_PIECES), Block())
    part, count = index(team.variable), ex.greatest(loop.count, index(0))
    if is_even:
        start, stop = (loop.start + ex.quotient(count * (part + end), team.stop) for end in (0, 1))
    else:
        # Of one length, as otherwise the longer ones may all fall to one thread.
        piece, pieces = part + index(turns.variable) * team.stop, team.stop * _PIECES
        length = ex.quotient(count + pieces - 1, pieces)
        start, stop = (loop.start + length * (piece + end) for end in (0, 1))
    own = clipped(loop, start, stop)
    return own if is_even else turns.around(own)


def _block_length(inner: Statement) -> int | None:
    """Of a loop over one block of a range. Only the last block is shorter than the others."""
    match inner:
        case Loop(start=start, stop=Index(((Apply(ex.MIN, ends), 1),), offset)):
            lengths = (as_index(end) + offset - start for end in ends)
            return next((each.constant for each in lengths if not each.terms), None)
    return None


def _varies(value: Expr, loop: Loop) -> bool:
    return loop.variable in value.variables or bool(value.arrays & loop.writes)


def work_of(statement: Statement, inner: tuple[Loop, ...] = ()) -> Index:
    """An estimate in terms of what is known before the loops `inner` start."""
    own = index(1 + sum(map(cost.operations, statement.expressions)))
    if not isinstance(statement, Loop):
        own = sum((work_of(s, inner) for block in statement.blocks for s in block), own)
        return own * cost.turns(statement)
    count = highest(statement.count, inner)
    if inner and count is not None and (count.arrays or may_trap(count)):
        count = None
    if inner and (length := _block_length(statement)) is not None:
        count = index(length) if count is None else ex.least(count, index(length))
    body = sum((work_of(s, (*inner, statement)) for s in statement.body), index(0))
    return body * (index(cost.UNKNOWN_COUNT) if count is None else count)
