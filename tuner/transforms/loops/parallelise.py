"""Sharing a loop's iterations among threads."""

import math
from dataclasses import replace

from tuner.analysis import cost
from tuner.analysis.accesses import accesses, may_trap
from tuner.analysis.dependences import require_any_order
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Load, as_index, index
from tuner.ir.extents import extent, highest
from tuner.ir.tree import (
    Array,
    Assign,
    Block,
    If,
    Loop,
    Schedule,
    Scope,
    Statement,
    identity,
    nested,
)
from tuner.transforms.memory.inspector import inspector

THREADS = Apply("tuner_runtime::threads()", (), "int64")
#: Where iterations differ in length, each thread takes this many pieces, from all over the range.
_PIECES = 8


def parallelise(loop: Loop, scope: Scope, least_work: int) -> Block:
    """The iterations must be free to run in any order. The loop takes as many threads as the
    program is run with, and one if it has fewer than `least_work` operations at that moment.

    For a reduction, each thread adds to a copy of the target, and the copies are added in the order
    of the threads. So no atomics are needed, and a result does not change from run to run.
    """
    reductions = require_any_order(loop, scope).reductions
    require_no_threads(loop)
    names = scope.names
    parts = names.scalar("parts", "int64")
    team = Loop(names.fresh("part"), index(0), as_index(parts), Block())
    copies = [ThreadCopies(loop, scope, team, *each) for each in reductions.items()]
    count = team_size(_spare(loop, copies), least_work)
    for copy in copies:
        loop = loop.replace_loads(copy.target, copy.own_element)
    threads = on_threads(team, _share(loop, team, scope), copies)
    statements: list[Statement] = []
    own = [parts.array, *(copy.all for copy in copies)]
    for reach, search in (each for copy in copies for each in copy.inspectors):
        found = parallelise(search, scope, least_work)
        statements += [Assign(reach, index(-1)), *found]
        own += [reach.array, *found.locals]
    statements += [Assign(parts, count), threads, *(copy.combine for copy in copies)]
    return Block(tuple(statements), tuple(own))


def require_no_threads(loop: Loop) -> None:
    if any(isinstance(s, Loop) and s.schedule is Schedule.THREADS for s in loop.walk()):
        raise Illegal("a loop inside is parallel already")


def on_threads(team: Loop, share: Loop, copies: list["ThreadCopies"]) -> Loop:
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


def spare_work(loop: Loop, scope: Scope) -> Index:
    """About how many operations the loop has, beyond those that its reductions' copies cost."""
    scope = Scope(scope.names.copy(), scope.loops)
    reductions = require_any_order(loop, scope).reductions.items()
    return _spare(loop, [ThreadCopies(loop, scope, loop, *each) for each in reductions])


def _spare(loop: Loop, copies: list["ThreadCopies"]) -> Index:
    return work_of(loop) - sum((copy.size for copy in copies), index(0)) * 8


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


class ThreadCopies:
    """One copy of a reduction's target for each thread."""

    def __init__(self, loop: Loop, scope: Scope, team: Loop, target: str, operator: str) -> None:
        names, array = scope.names, scope.names.arrays[target]
        found = accesses(Block((loop,)), target)
        if any(access.operator != operator for access in found):
            raise Illegal(f"the loop does more to {target} than reduce into it")
        #: Loops to run first, each with the scalar that it leaves the highest subscript in.
        self.inspectors: list[tuple[Load, Loop]] = []
        inner = {each.variable for access in found for each in access.loops}
        element, loops, self._kept = list(found[0].element.indices), [], []
        for dimension, size in enumerate(array.shape):
            subscript, *others = {access.element.indices[dimension] for access in found}
            if others or inner & subscript.variables or subscript.arrays:
                size = size or self._reach(loop, scope, target, dimension)
                loops.append(Loop(names.fresh("i"), index(0), size, Block()))
                element[dimension] = index(loops[-1].variable)
                self._kept.append(dimension)
        shape, at = tuple(each.stop for each in loops), tuple(index(e.variable) for e in loops)
        self.target, self.size = target, math.prod(shape, start=index(1))
        self.own = names.declare(f"own_{target}", Array(array.dtype, shape))
        self.all = names.declare(f"all_{target}", Array(array.dtype, (None, *shape)))
        own, nothing = Load(self.own, at, array.dtype), identity(operator, array.dtype)
        handed = Load(self.all, (index(team.variable), *at), array.dtype)
        self.start = nested(loops, Block((Assign(own, nothing),)))
        self.hand_in = nested(loops, Block((Assign(handed, own),)))
        update = add_unless_empty(Load(target, tuple(element), array.dtype), handed, operator)
        self.combine = replace(team, body=nested(loops, Block((update,))))

    def _reach(self, loop: Loop, scope: Scope, target: str, dimension: int) -> Index:
        size = extent(Block((loop,)), target, dimension)
        if size is not None and not size.arrays and not may_trap(size):
            return size
        reach = scope.names.scalar("highest", "int64")
        self.inspectors.append((reach, inspector(loop, scope, target, dimension, reach)))
        return as_index(reach) + 1

    def own_element(self, load: Load) -> Load:
        return Load(self.own, tuple(load.indices[d] for d in self._kept), load.dtype)


def add_unless_empty(target: Load, part: Load, operator: str) -> Statement:
    """A part that nothing was added to leaves the target alone, which may then not even exist."""
    is_used = ex.predicate(ex.UNEQUAL, part, identity(operator, part.dtype))
    return If(is_used, Block((Assign(target, part, operator),)))
