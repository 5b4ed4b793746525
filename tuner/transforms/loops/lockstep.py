"""Running the inner loops of several iterations side by side, under a mask for each."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tuner.analysis.accesses import may_trap
from tuner.analysis.dependences import require_any_order
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Load, as_index, index
from tuner.ir.tree import Assign, Block, If, Loop, Names, Scope, Statement, While
from tuner.transforms.loops.jam import iteration
from tuner.transforms.loops.sink import Sinker, is_uniform, strips


def lockstep(loop: Loop, scope: Scope, size: int) -> Block:
    """The iterations must be free to run in any order. A block of them takes its turns through a
    `while` together, and a mask leaves out those that are done. Where there is no `while`, the
    loops whose length each iteration computes for itself are taken for one.

        for i in 0:N:                       for each block:
            local x                             for i in block: x[i] = 1; is_on[i] = f(x[i], a[i])
            x = 1                   ->          while any of is_on:
            while f(x, a[i]):                       for i in block:
                x = g(x)                                if is_on[i]:
                                                            x[i] = g(x[i]); is_on[i] = f(x[i], a[i])
    """
    require_any_order(loop, scope)
    if not holds_while(loop):
        loop = loop.with_blocks([_with_whiles(loop, scope.names)])
    if size < 2 or not holds_while(loop):
        raise Illegal("the loop holds no `while`, or a block has one iteration")
    outer, first, rest = strips(loop, scope, size, is_full=True)
    masking = _Masking(replace(loop, body=iteration(loop, index(loop.variable), scope)), scope)
    masked = masking.masked_loop()
    body = _InLanes(masked, scope, first, index(size), size, turns=masking.turns).block(masked.body)
    return Block((replace(outer, body=body), *filter(None, [rest])))


def mask_inside(loop: Loop, scope: Scope) -> Block:
    """A branch of the iteration's own moves into the loops that it holds, as a mask. The outer
    loop can then `sink` into them.

        for c in 0:N:                           for c in 0:N:
            if wet[c]:                              is_on = wet[c]
                for k in 1:K:           ->          for k in 1:K:
                    t[k, c] += t[k - 1, c]              if is_on: t[k, c] += t[k - 1, c]
    """
    if holds_while(loop) or not masked_nests(loop):
        raise Illegal("no branch of an iteration's own holds a counted loop")
    own = replace(loop, body=iteration(loop, index(loop.variable), scope))
    return Block((_Masking(own, scope).masked_loop(),))


def masked_nests(loop: Loop) -> list[If]:
    """The branches right inside it that hold loops, and go their own way in each iteration."""
    branches = (each for each in loop.body if isinstance(each, If) and each.has_loops)
    return [each for each in branches if not is_uniform(each, loop)]


def computed_loops(loop: Loop) -> list[Loop]:
    """The loops right inside it whose bounds come from an iteration's own scalars."""
    inner = (each for each in loop.body if isinstance(each, Loop))
    return [each for each in inner if any(b.arrays & loop.declared for b in each.expressions)]


def _with_whiles(loop: Loop, names: Names) -> Block:
    whiles: dict[Statement, list[Statement]] = {}
    own = list(loop.body.locals)
    for inner in computed_loops(loop):
        counter = names.scalar(inner.variable, dtypes.INDEX)
        body = inner.body.substitute({inner.variable: as_index(counter)})
        body = replace(body, statements=(*body, Assign(counter, index(1), ex.ADD)))
        goes_on = ex.predicate(ex.LESS, counter, inner.stop)
        whiles[inner] = [Assign(counter, inner.start), While(goes_on, body)]
        own.append(counter.array)
    return replace(loop.body.replace_statements(whiles), locals=tuple(own))


def holds_while(statement: Statement) -> bool:
    return any(isinstance(each, While) for each in statement.walk())


def _is_set(mask: Load) -> Expr:
    return ex.predicate(ex.UNEQUAL, mask, ex.number(0, mask.dtype))


class _Masking:
    """Leaves each `while` under no branch of the iteration's own, with a mask as its condition."""

    def __init__(self, loop: Loop, scope: Scope) -> None:
        self._loop, self._names = loop, scope.names
        types = {scope.names.arrays[name].dtype for name in loop.arrays}
        #: Masks as wide as the numbers fill a vector as those do.
        self._dtype = "int32" if "float32" in types and "float64" not in types else "int64"
        #: For the mask of each `while`, the number of turns that the block has taken through it.
        self.turns: dict[str, Load] = {}

    def masked_loop(self) -> Loop:
        body = self._with_wide_flags(self._loop.body)
        self._loop = replace(self._loop, body=body)
        return replace(self._loop, body=self._block(body, None))

    def _with_wide_flags(self, block: Block) -> Block:
        """For the flags that will have an element for each iteration."""
        block = replace(block, statements=tuple(map(self._with_wide_flags_inside, block)))
        arrays = self._names.arrays
        for name in block.locals if any(map(holds_while, block)) else ():
            if arrays[name].dtype == "bool" and not arrays[name].shape:
                wide = self._names.scalar(name, self._dtype)
                block = _widened(block, name, wide)
                block = replace(
                    block, locals=tuple(wide.array if n == name else n for n in block.locals)
                )
        return block

    def _with_wide_flags_inside(self, statement: Statement) -> Statement:
        return statement.with_blocks(map(self._with_wide_flags, statement.blocks))

    def _block(self, block: Block, mask: Load | None) -> Block:
        """Its scalars start at zero, so that no lane computes with what was left in memory."""
        if mask and not any(self._is_opened(each, mask) for each in block):
            return Block((If(_is_set(mask), block),))
        scalars = (name for name in block.locals if not self._names.arrays[name].shape)
        zeroes = [Load(name, (), self._names.arrays[name].dtype) for name in scalars]
        statements: list[Statement] = [Assign(each, ex.number(0, each.dtype)) for each in zeroes]
        own = list(block.locals)
        for is_opened, group in itertools.groupby(block, lambda s: self._is_opened(s, mask)):
            if not is_opened:
                run = tuple(group)
                statements += [If(_is_set(mask), Block(run))] if mask else run
                continue
            for each in group:
                opened = self._opened(each, block, mask)
                statements += opened
                own += opened.locals
        return Block(tuple(statements), tuple(own))

    def _is_opened(self, statement: Statement, mask: Load | None) -> bool:
        if isinstance(statement, Loop):
            is_safe = mask is None or not any(map(may_trap, statement.expressions))
            return is_safe and is_uniform(statement, self._loop)
        return statement.has_loops

    def _opened(self, statement: Statement, around: Block, mask: Load | None) -> Block:
        if isinstance(statement, Loop) or (mask is None and is_uniform(statement, self._loop)):
            return Block((statement.with_blocks(self._block(b, mask) for b in statement.blocks),))
        if isinstance(statement, While):
            return self._while(statement, around, mask)
        assert isinstance(statement, If)
        then, otherwise = (self._names.scalar("is_on", self._dtype) for _ in range(2))
        statements = self._set(then, statement.condition, mask)
        parts = [self._block(statement.then, then)]
        if statement.otherwise:
            statements += self._set(otherwise, ex.predicate(ex.NOT, _is_set(then)), mask)
            parts.append(self._block(statement.otherwise, otherwise))
        own = (then.array, otherwise.array, *(name for part in parts for name in part.locals))
        return Block((*statements, *(each for part in parts for each in part)), own)

    def _set(self, new: Load, condition: Expr, mask: Load | None) -> list[Statement]:
        holds = Assign(new, ex.cast(ex.cast(condition, "bool"), new.dtype))
        if mask is None:
            return [holds]
        return [Assign(new, ex.number(0, new.dtype)), If(_is_set(mask), Block((holds,)))]

    def _while(self, loop: While, around: Block, mask: Load | None) -> Block:
        is_on = self._names.scalar("is_on", self._dtype)
        self.turns[is_on.array] = turns = self._names.scalar("turns", dtypes.INDEX)
        body = _with_shared_counters(loop, around, self._loop, as_index(turns))
        body = replace(body, statements=(*body, *self._set(is_on, loop.condition, None)))
        rounds = While(is_on, self._block(body, is_on))
        return Block((*self._set(is_on, loop.condition, mask), rounds), (is_on.array,))


def _widened(block: Block, flag: str, wide: Load) -> Block:
    def widened(statement: Statement) -> Statement:
        if isinstance(statement, Assign) and statement.target.array == flag:
            value = statement.value.replace_loads(flag, lambda _: _is_set(wide))
            if statement.operator:
                value = Apply(statement.operator, (_is_set(wide), value), "bool")
            return Assign(wide, ex.cast(ex.cast(value, "bool"), wide.dtype))
        inner = statement.with_blocks(_widened(each, flag, wide) for each in statement.blocks)
        return inner.with_expressions(lambda e: e.replace_loads(flag, lambda _: _is_set(wide)))

    return replace(block, statements=tuple(map(widened, block)))


def _with_shared_counters(loop: While, around: Block, lanes: Loop, turns: Index) -> Block:
    """The body, in which a counter that is equal in all iterations is read as a sum of `turns`.

    As a subscript, it then keeps the loads of a block adjacent.
    """
    statements = list(loop.body)
    for position, statement in enumerate(loop.body):
        update = _increment(statement, loop)
        if not update or sum(update.target.array in each.writes for each in loop.body) > 1:
            continue
        counter, step = update.target, as_index(update.value).constant
        if (start := _shared_start(counter, loop, around, lanes)) is not None:
            for other, each in enumerate(statements):
                increments = turns + 1 if other > position else turns
                value = ex.cast(start + increments * step, counter.dtype)
                if other != position:
                    (statements[other],) = Block((each,)).with_value(counter.array, value)
    return replace(loop.body, statements=tuple(statements))


def _increment(statement: Statement, loop: While) -> Assign | None:
    """Of a whole number by a constant, if every iteration that takes another turn has made it."""
    match statement:
        case If(goes_on, Block((update,), ()), Block(())) if statement is loop.body.statements[-1]:
            if goes_on in _conjuncts(loop.condition) and goes_on.arrays.isdisjoint(update.writes):
                statement = update  # As in a `for` with a `break`.
    match statement:
        case Assign(Load(_, (), "int32" | "int64"), value, ex.ADD) if not as_index(value).terms:
            return statement
    return None


def _shared_start(counter: Load, loop: While, around: Block, lanes: Loop) -> Index | None:
    before = around.statements[: around.statements.index(loop)]
    first = next((each for each in reversed(before) if counter.array in each.writes), None)
    if not isinstance(first, Assign) or first.operator or may_trap(first.value):
        return None
    is_shared = lanes.variable not in first.variables and first.reads.isdisjoint(lanes.writes)
    return as_index(first.value) if is_shared and counter.array in lanes.declared else None


def _conjuncts(condition: Expr) -> Iterator[Expr]:
    if isinstance(condition, Apply) and condition.operation == ex.AND:
        for each in condition.arguments:
            yield from _conjuncts(each)
    else:
        yield condition


@dataclass(frozen=True)
class _InLanes(Sinker):
    #: As in `_Masking`. A mask keeps its entry when it becomes an array.
    turns: dict[str, Load] = field(default_factory=dict)

    def is_entered(self, statement: Statement) -> bool:
        is_masked = isinstance(statement, While)
        return is_masked or (statement.has_loops and super().is_entered(statement))

    def expanded(self, name: str) -> str:
        new = super().expanded(name)
        if name in self.turns:
            self.turns[new] = self.turns[name]
        return new

    def entered(self, statement: Statement) -> Block:
        if not isinstance(statement, While):
            return super().entered(statement)
        mask = statement.condition
        assert isinstance(mask, Load)
        turns, left = self.turns[mask.array], self.scope.names.scalar("left", mask.dtype)
        body = self.block(statement.body)
        body = replace(
            body, statements=(*body, Assign(turns, index(1), ex.ADD), *self._count(left, mask))
        )
        statements = (Assign(turns, index(0)), *self._count(left, mask), While(_is_set(left), body))
        return Block(statements, (turns.array, left.array))

    def _count(self, left: Load, mask: Load) -> tuple[Statement, ...]:
        zero = Assign(left, ex.number(0, left.dtype))
        return zero, self.in_lanes(Block((Assign(left, mask, ex.ADD),)))
