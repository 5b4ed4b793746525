"""Moving a parallel loop inside the loops that it holds, a block of iterations at a time."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tuner.analysis.accesses import may_trap
from tuner.analysis.dependences import require_any_order
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, Load, index
from tuner.ir.tree import Array, Assign, Block, If, Loop, Schedule, Scope, Statement

#: Up to this size every block is full, so that the compiler can keep it in registers.
_IN_REGISTERS = 32


def sink(loop: Loop, scope: Scope, size: int | None) -> Block:
    """The iterations must be free to run in any order. A temporary of the loop gets an element for
    each iteration of a block, unless it is a scalar that takes the same course in all of them, such
    as the time of a time loop. With no `size`, the whole range is one block.

        for j in 0:M:                       for j in 0:M:
            local s                             s[j] = 0
            s = 0                   ->      for k in 0:N:
            for k in 0:N:                       for j in 0:M:
                s += a[k, j]                        s[j] += a[k, j]
    """
    require_any_order(loop, scope)
    if not any(is_uniform(statement, loop) for statement in loop.body):
        raise Illegal(f"no loop inside has a range that is independent of {loop.variable}")
    sinker = functools.partial(Sinker, loop, scope, common=_common_scalars(loop, scope))
    if size is None:
        everything = sinker(loop.start, loop.count, None)
        whole = everything.block(loop.body)
        hoisted = (v for s in loop.walk() if everything.is_entered(s) for v in s.expressions)
        if any(map(may_trap, hoisted)):
            return Block((If(ex.predicate(ex.LESS, loop.start, loop.stop), whole),))
        return whole
    if size < 2:
        raise Illegal("a block has at least two iterations")
    is_full = size <= _IN_REGISTERS
    outer, first, rest = strips(loop, scope, size, is_full=is_full)
    count = index(size) if is_full else ex.least(index(size), loop.stop - first)
    main = replace(outer, body=sinker(first, count, size).block(loop.body))
    if rest is None:
        return Block((main,))
    last = sinker(rest.start, rest.count, size).block(loop.body)
    return Block((main, If(ex.predicate(ex.LESS, rest.start, rest.stop), last)))


def strips(
    loop: Loop, scope: Scope, size: int, *, is_full: bool
) -> tuple[Loop, Index, Loop | None]:
    """An empty loop over blocks, where its block starts, and a loop for what no block holds."""
    count = ex.greatest(loop.count, index(0))
    blocks = ex.quotient(count + (0 if is_full else size - 1), index(size))
    outer = Loop(scope.names.fresh(f"{loop.variable}_block"), index(0), blocks, Block())
    rest = replace(loop, start=loop.start + blocks * size)
    has_rest = is_full and rest.count != index(0)
    return outer, loop.start + index(outer.variable) * size, rest if has_rest else None


def is_uniform(statement: Statement, loop: Loop) -> bool:
    """Whether it leads to an inner loop, and takes the same course in all iterations of `loop`."""
    is_plain = isinstance(statement, If) or (
        isinstance(statement, Loop) and statement.schedule is Schedule.SERIAL
    )
    return is_plain and not any(
        loop.variable in value.variables or value.arrays & loop.writes
        for value in statement.expressions
    )


def _common_scalars(loop: Loop, scope: Scope) -> frozenset[str]:
    """Those that an inner loop carries from turn to turn, alike in all iterations of `loop`."""
    reached = list(_on_uniform_paths(loop.body, loop))
    inner = (each for each in reached if isinstance(each, Loop))
    carried = {name for each in inner for name in each.writes - each.declared}
    common = {name for name in carried & loop.declared if not scope.names.arrays[name].shape}

    def may_vary(statement: Statement) -> bool:
        if not isinstance(statement, Assign):
            return not is_uniform(statement, loop)
        return loop.variable in statement.variables or not statement.reads & loop.writes <= common

    while varying := common & {name for each in filter(may_vary, reached) for name in each.writes}:
        common -= varying
    return frozenset(common)


def _on_uniform_paths(block: Block, loop: Loop) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in statement.blocks if is_uniform(statement, loop) else ():
            yield from _on_uniform_paths(inner, loop)


@dataclass(frozen=True)
class Sinker:
    """Runs each piece of a body for `count` iterations from `first`, before the next piece."""

    loop: Loop
    scope: Scope
    first: Index
    count: Index
    size: int | None
    #: The scalars that are computed once for all iterations.
    common: frozenset[str] = frozenset()

    def block(self, block: Block) -> Block:
        pieces: list[list[Statement]] = []
        for statement in block:
            is_open = bool(pieces) and not self.is_entered(pieces[-1][0])
            if is_open and not self.is_entered(statement):
                pieces[-1].append(statement)
            elif is_open and self._may_overtake(statement, pieces[-1]):
                pieces.insert(-1, [statement])
            else:
                pieces.append([statement])
        own: list[list[str]] = [[] for _ in pieces]
        expanded = [name for name in block.locals if name in self.common]
        for name in (name for name in block.locals if name not in self.common):
            users = [n for n, piece in enumerate(pieces) if any(name in s.arrays for s in piece)]
            if len(users) == 1 and not self.is_entered(pieces[users[0]][0]):
                own[users[0]].append(name)
            elif users:
                expanded.append(new := self.expanded(name))
                lane = functools.partial(self._lane, new)
                pieces = [[s.replace_loads(name, lane) for s in piece] for piece in pieces]
        parts = [
            self.entered(piece[0])
            if self.is_entered(piece[0])
            else Block((self.in_lanes(Block(tuple(piece), tuple(names))),))
            for piece, names in zip(pieces, own, strict=True)
        ]
        statements = tuple(statement for part in parts for statement in part)
        return Block(statements, (*expanded, *(name for part in parts for name in part.locals)))

    def is_entered(self, statement: Statement) -> bool:
        is_common = isinstance(statement, Assign) and statement.target.array in self.common
        return is_common or is_uniform(statement, self.loop)

    def _may_overtake(self, statement: Statement, piece: list[Statement]) -> bool:
        """A common scalar then does not cut the piece in two."""
        is_unused = all(statement.writes.isdisjoint(each.arrays) for each in piece)
        return isinstance(statement, Assign) and is_unused

    def expanded(self, name: str) -> str:
        array = self.scope.names.arrays[name]
        counters = {each.variable for each in self.scope.loops}
        is_steady = not self.count.arrays and counters.isdisjoint(self.count.variables)
        lanes = index(self.size) if self.size else self.count if is_steady else None
        return self.scope.names.declare(name, Array(array.dtype, (*array.shape, lanes)))

    def _lane(self, name: str, load: Load) -> Load:
        return Load(name, (*load.indices, index(self.loop.variable) - self.first), load.dtype)

    def entered(self, statement: Statement) -> Block:
        return Block((statement.with_blocks(map(self.block, statement.blocks)),))

    def in_lanes(self, body: Block) -> Loop:
        name = self.loop.variable
        return Loop(name, index(0), self.count, body.substitute({name: index(name) + self.first}))
