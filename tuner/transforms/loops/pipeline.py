"""Threads for a recurrence along both rows and columns."""

from dataclasses import replace

from tuner.analysis.accesses import may_trap
from tuner.analysis.dependences import carried_between
from tuner.analysis.polyhedra import Counters
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import as_index, index
from tuner.ir.tree import Assign, Block, Loop, Scope
from tuner.transforms.loops.parallelise import (
    THREADS,
    clipped,
    on_threads,
    require_no_threads,
    work_of,
)
from tuner.transforms.loops.sink import is_uniform, strips
from tuner.transforms.memory.thread_copies import ThreadCopies


def pipeline(loop: Loop, scope: Scope, rows: int, least_work: int) -> Block:
    """Each thread has a strip of the columns, and runs a block of rows behind the thread before it.

    An iteration may share no written element with one in an earlier row and a later column. There
    are as many strips as threads, or fewer if a block would have under `least_work` operations.

        for i in 0:N:                       for turn in 0:blocks + parts - 1:
            for j in 0:M:           ->          parallel for part in 0:parts:
                h[i, j] = ...                       for i in block turn - part:
                                                        for j in strip part: h[i, j] = ...
    """
    columns = loop.nest[1] if loop.nest[1:] else None
    if columns is None or not is_uniform(columns, loop) or any(map(may_trap, columns.expressions)):
        raise Illegal("a pipeline needs a rectangular nest of two loops")
    if rows < 1 or least_work < 1:
        raise Illegal("a block of a pipeline has at least one row and one operation")
    require_no_threads(loop)
    parts = scope.names.scalar("parts", "int64")
    team = Loop(scope.names.fresh("part"), index(0), as_index(parts), Block())
    copies = _copies(loop, columns, scope, team)
    for copy in copies:
        columns = columns.replace_loads(copy.target, copy.own_element)
    blocks, first, _ = strips(loop, scope, rows, is_full=False)
    part, width = index(team.variable), ex.greatest(columns.count, index(0))
    left, right = (columns.start + ex.quotient(width * (part + end), team.stop) for end in (0, 1))
    strip = clipped(columns, left, right)
    block = clipped(loop.around(strip), first - part * rows, first - part * rows + rows)
    turn = Block(
        (on_threads(team, block, copies), *(copy.combine for copy in copies)),
        tuple(copy.all for copy in copies),
    )
    worthwhile = ex.quotient(work_of(columns, (loop,)) * rows, index(least_work))
    count = Assign(parts, ex.greatest(index(1), ex.least(as_index(THREADS), worthwhile)))
    turns = replace(blocks, stop=blocks.stop + team.stop - 1, body=turn)
    return Block((count, turns), (parts.array,))


def _copies(loop: Loop, columns: Loop, scope: Scope, team: Loop) -> list[ThreadCopies]:
    """For the reductions of blocks that run at once. Those must share nothing else."""
    i, j = loop.variable, columns.variable

    def may_run_at_once(one: Counters, other: Counters) -> str:
        orders = (f"({a[i]} < {b[i]} and {a[j]} > {b[j]})" for a, b in ((one, other), (other, one)))
        return f"({' or '.join(orders)})"

    shared = carried_between(loop, scope, may_run_at_once)
    if shared.recurrences:
        raise Illegal(f"a row shares {shared.recurrences[0]} with later columns of an earlier row")
    copies = [ThreadCopies(loop, scope, team, *each) for each in shared.reductions.items()]
    if large := [copy.target for copy in copies if copy.size != index(1)]:
        raise Illegal(f"each block would need a copy of {large[0]}")
    return copies
