"""Making a GPU kernel of a nest of loops."""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from tuner.analysis import cost
from tuner.analysis.accesses import may_trap
from tuner.analysis.dependences import carried, is_only_reduced, require_any_order
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.cuda_kernel import largest_shape
from tuner.ir.expressions import Expr, Load, index
from tuner.ir.extents import highest
from tuner.ir.tree import (
    Assign,
    Block,
    If,
    Launch,
    Loop,
    Schedule,
    Scope,
    Statement,
    Team,
    identity,
    nested,
)
from tuner.transforms.memory.thread_copies import add_unless_empty

WARP, MOST_THREADS, _MOST_ITEMS = 32, 1024, 64

#: Arrays that several threads reduce into, each with the operator.
_Contested = Set[tuple[str, str]]


def kernel(
    run: Block, scope: Scope, tile: Sequence[int], items: Sequence[int], lanes: int, unroll: int
) -> Block:
    """The outer loops of a nest, one for each entry of `tile`, become the grid. Their iterations
    must be free to run in any order. Each goes to a thread, or to a group of `lanes` threads that
    share the loops inside. Without a tile, one group runs all the statements.

        for i in 0:N:                       grid for i in 0:N:
            for j in 0:M:           ->          local sum
                y[i] += a[i, j]                 sum = 0
                                                lane for j in 0:M:
                                                    sum += a[i, j]
                                                y[i] += sum

    A sum into one element stays in registers. What threads still update together becomes atomic.
    """
    launch = Launch(Block(), tuple(tile), tuple(items), lanes, unroll)
    _check(launch, run)
    grid, body, contested = list[Loop](), run, set[tuple[str, str]]()
    if tile:
        (first, *others) = run
        if others or not isinstance(first, Loop) or len(first.nest) < len(tile):
            raise Illegal(f"these are not {len(tile)} loops that hold only each other")
        nest = first.nest[: len(tile)]
        for loop in nest:
            contested |= require_any_order(loop, scope).reductions.items()
            scope = scope.inside(loop)
        grid, body = _as_box(nest)
    body = _Threads(lanes).block(body, scope, contested)
    launch = replace(launch, body=nested(grid, body))
    _require_known_sizes(launch.body, Scope(scope.names), launch.writes)
    return Block((launch,), run.locals if tile else ())


def _check(launch: Launch, run: Block) -> None:
    numbers = (*launch.tile, *launch.items, launch.lanes, launch.unroll + 1)
    if len(launch.tile) != len(launch.items) or min(numbers) < 1 or launch.lanes.bit_count() > 1:
        raise Illegal("a kernel needs a tile and items for each loop, and lanes in a power of two")
    if launch.threads > MOST_THREADS or math.prod(launch.items) > _MOST_ITEMS:
        raise Illegal(f"a block has {MOST_THREADS} threads at most, and each {_MOST_ITEMS} items")
    if launch.lanes > WARP and launch.threads > launch.lanes:
        raise Illegal("a group of more than a warp needs a block to itself")
    if launch.lanes > 1 and math.prod(launch.items) > 1:
        raise Illegal("a group takes one item")
    for each in (inner for statement in run for inner in statement.walk()):
        is_scheduled = isinstance(each, Loop) and each.schedule is not Schedule.SERIAL
        if is_scheduled or each.has_calls or isinstance(each, Launch | Team):
            raise Illegal("a kernel holds only plain loops, and no call")


def _as_box(nest: Sequence[Loop]) -> tuple[list[Loop], Block]:
    """A triangle becomes the box around it, with a test inside."""
    grid, tests = [replace(nest[0], schedule=Schedule.GRID)], list[Expr]()
    for depth, loop in enumerate(nest[1:], 1):
        below, stop = (highest(bound, nest[:depth]) for bound in (loop.start * -1, loop.stop))
        if below is None or stop is None or any(map(may_trap, loop.expressions)):
            raise Illegal(f"the range of {loop.variable} is not known before the kernel starts")
        grid.append(replace(loop, start=below * -1, stop=stop, schedule=Schedule.GRID))
        own = index(loop.variable)
        tests += [ex.predicate(ex.AT_LEAST, own, loop.start)] * (grid[-1].start != loop.start)
        tests += [ex.predicate(ex.LESS, own, loop.stop)] * (stop != loop.stop)
    body = nest[-1].body
    for test in reversed(tests):
        body = Block((If(test, body),))
    return grid, body


def _require_known_sizes(block: Block, scope: Scope, written: frozenset[str]) -> None:
    for name in block.positions.keys() & block.locals:
        largest_shape(block, name, scope, written)
    for statement in block:
        for inner in statement.blocks:
            _require_known_sizes(inner, scope.inside(statement), written)


@dataclass(frozen=True)
class _Threads:
    """Rewrites what a group of this many threads runs."""

    lanes: int

    def block(self, block: Block, scope: Scope, contested: _Contested) -> Block:
        parts = [self._statement(statement, scope, contested) for statement in block]
        own = (name for part in parts for name in part.locals)
        return Block(tuple(each for part in parts for each in part), (*block.locals, *own))

    def _statement(self, statement: Statement, scope: Scope, contested: _Contested) -> Block:
        if isinstance(statement, Assign):
            is_shared = (statement.target.array, statement.operator) in contested
            return Block((_atomic(statement) if is_shared else statement,))
        if not isinstance(statement, Loop):
            inner = (self.block(each, scope, contested) for each in statement.blocks)
            return Block((statement.with_blocks(inner),))
        nest = lane_nest(statement, scope, self.lanes)
        sums = _sums(statement, scope, None if nest else contested)
        partial = {each: scope.names.scalar("part", each[0].dtype) for each in sums}
        (loop,) = _redirected(Block((statement,)), partial)
        assert isinstance(loop, Loop)
        if nest:
            loop = _on_lanes(loop.nest[: len(nest)], scope, contested)
        else:
            loop = replace(loop, body=self.block(loop.body, scope.inside(loop), contested))
        starts = (Assign(part, identity(each[1], part.dtype)) for each, part in partial.items())
        ends = Block(
            tuple(add_unless_empty(each[0], part, each[1]) for each, part in partial.items())
        )
        own = tuple(part.array for part in partial.values())
        return Block((*starts, loop, *self.block(ends, scope, contested)), own)


def _on_lanes(nest: Sequence[Loop], scope: Scope, contested: _Contested) -> Loop:
    shared = set(contested)
    for loop in nest:
        found = require_any_order(loop, scope).reductions.items()
        shared |= {(name, operator) for name, operator in found if scope.names.arrays[name].shape}
        scope = scope.inside(loop)
    body = _Threads(1).block(nest[-1].body, scope, shared)
    (first,) = nested((replace(loop, schedule=Schedule.LANES) for loop in nest), body)
    assert isinstance(first, Loop)
    return first


def lane_nest(loop: Loop, scope: Scope, lanes: int) -> list[Loop]:
    """The loops, from this one inwards, whose iterations a group would share.

    There are none if a long loop further inside follows the memory better.
    """
    if lanes == 1 or (outer := carried(loop, scope)).recurrences:
        return []
    scalars = {name for name in loop.writes - loop.declared if not scope.names.arrays[name].shape}
    if scalars - {element.array for element, _ in _sums(loop, scope, None)}:
        return []
    nest, scope = [loop], scope.inside(loop)
    for inner in loop.nest[1:]:
        around = {each.variable for each in nest}
        is_box = all(around.isdisjoint(b.variables) and not may_trap(b) for b in inner.expressions)
        found = carried(inner, scope)
        if not is_box or found.recurrences or found.reductions.keys() - outer.reductions:
            break
        nest, scope = [*nest, inner], scope.inside(inner)
    own = cost.coalescing(nest[-1], scope.names)
    is_outdone = any(
        (inner.count.terms or 2 * inner.count.constant >= lanes)
        and cost.coalescing(inner, scope.names) > own
        and not carried(inner, scope).recurrences
        for inner in nest[-1].body
        if isinstance(inner, Loop)
    )
    return [] if is_outdone else nest


def _sums(loop: Loop, scope: Scope, among: _Contested | None) -> list[tuple[Load, str]]:
    """The elements, the same in all iterations, that the loop does nothing but reduce into."""
    inner = {each.variable for each in loop.walk() if isinstance(each, Loop)}
    found = dict.fromkeys(
        (each.target, each.operator)
        for each in loop.walk()
        if isinstance(each, Assign) and each.operator and each.target.array not in loop.declared
    )
    return [
        (element, operator)
        for element, operator in found
        if (among is None or (element.array, operator) in among)
        and inner.isdisjoint(element.variables)
        and all(subscript.arrays.isdisjoint(loop.writes) for subscript in element.indices)
        and is_only_reduced(loop, element, operator, scope)
    ]


def _redirected(block: Block, partial: dict[tuple[Load, str], Load]) -> Block:
    statements = (
        replace(each, target=partial.get((each.target, each.operator or ""), each.target))
        if isinstance(each, Assign)
        else each.with_blocks(_redirected(inner, partial) for inner in each.blocks)
        for each in block
    )
    return Block(tuple(statements), block.locals)


def _atomic(assign: Assign) -> Assign:
    if assign.target.dtype in dtypes.COMPLEX and assign.operator != ex.ADD:
        raise Illegal(f"threads would multiply into the complex {assign.target.array} together")
    return replace(assign, is_atomic=True)
