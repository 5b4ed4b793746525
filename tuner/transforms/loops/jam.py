"""Unroll-and-jam: several iterations of an outer loop share one pass through the loops inside."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from tuner.analysis.dependences import require_any_order, reversed_by
from tuner.analysis.polyhedra import Counters
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, Load, index
from tuner.ir.tree import Block, Loop, Scope, Statement
from tuner.transforms.loops.sink import is_uniform, strips
from tuner.transforms.memory.privatise import renamed


def jam(loop: Loop, scope: Scope, rows: int) -> Block:
    """The iterations must be free to run in any order. They then share what they all load.

    for i in 0:N:                       for i in 0:N / 2:
        for j in 0:M:           ->          for j in 0:M:
            y[i] += a[i, j] * x[j]              y[2 * i] += a[2 * i, j] * x[j]
                                                y[2 * i + 1] += a[2 * i + 1, j] * x[j]
    """
    require_any_order(loop, scope)
    if rows < 2 or not any(is_uniform(s, loop) and s.has_loops for s in loop.body):
        raise Illegal(f"no loop inside has a range that is independent of {loop.variable}")
    outer, first, rest = strips(loop, scope, rows, is_full=True)
    copies = [iteration(loop, first + row, scope) for row in range(rows)]
    return Block((replace(outer, body=_zipped(loop.body, copies, loop)), *filter(None, [rest])))


def wavefront(loop: Loop, scope: Scope, rows: int, lag: int) -> Block:
    """Runs several rows of a recurrence at once, each `lag` columns behind the one above.

    The rows then do not wait for each other's results, though each waits for its own.
    """
    if len(loop.nest) < 2 or not is_uniform(inner := loop.nest[1], loop) or rows < 2 or lag < 0:
        raise Illegal("a wavefront needs a rectangular nest of two loops, and several rows")
    i, j = loop.variable, inner.variable

    def overtakes(one: Counters, other: Counters) -> str:
        below = f"({other[i]} - {one[i]})"
        return f"0 < {below} < {rows} and {other[j]} + {lag}*{below} < {one[j]}"

    if array := reversed_by(loop, scope, overtakes):
        raise Illegal(f"a row needs more of {array} than the row above has reached")
    outer, first, rest = strips(loop, scope, rows, is_full=True)
    before, during, after = [], [], []
    for row in range(rows):
        head, middle, tail = (iteration(loop, first + row, scope).statements[0] for _ in range(3))
        turn = inner.start + (rows - 1 - row) * lag
        (early,), (late,) = head.blocks, tail.blocks
        before.append(replace(inner, stop=ex.least(turn, inner.stop), body=early))
        during.append(middle.blocks[0].substitute({j: index(j) - row * lag}))
        after.append(replace(inner, start=ex.greatest(turn, inner.stop - row * lag), body=late))
    body = Block(
        tuple(s for block in during for s in block), tuple(n for b in during for n in b.locals)
    )
    together = replace(inner, start=inner.start + (rows - 1) * lag, body=body)
    return Block((outer.around(*before[:-1], together, *after[1:]), *filter(None, [rest])))


def iteration(loop: Loop, at: Index, scope: Scope) -> Block:
    """The body for one iteration, with temporaries of its own. One may give another's size.

    Each of its statements is a new object, so that it can be told from its copies.
    """
    successors: dict[str, str] = {}

    def with_own_locals(block: Block) -> Block:
        statements = [copy.copy(s).with_blocks(map(with_own_locals, s.blocks)) for s in block]
        new = [scope.names.declare(name, scope.names.arrays[name]) for name in block.locals]
        for old, name in zip(block.locals, new, strict=True):
            successors[old] = name
            statements = [renamed(statement, old, name) for statement in statements]
        return Block(tuple(statements), tuple(new))

    def successor(load: Load) -> Load:
        return replace(load, array=successors[load.array])

    def with_own_sizes(size: Index | None) -> Index | None:
        for old in size.arrays & successors.keys() if size else ():
            size = size and ex.as_index(size.replace_loads(old, successor))
        return size

    body = with_own_locals(loop.body.substitute({loop.variable: at}))
    for name in successors.values():
        array = scope.names.arrays[name]
        scope.names.arrays[name] = replace(array, shape=tuple(map(with_own_sizes, array.shape)))
    return body


def _zipped(block: Block, copies: Sequence[Block], loop: Loop) -> Block:
    statements: list[Statement] = []
    for statement, *versions in zip(block, *copies, strict=True):
        if is_uniform(statement, loop):
            inner = zip(statement.blocks, *(version.blocks for version in versions), strict=True)
            statements.append(statement.with_blocks(_zipped(b, rest, loop) for b, *rest in inner))
        else:
            statements += versions
    return Block(tuple(statements), tuple(name for each in copies for name in each.locals))
