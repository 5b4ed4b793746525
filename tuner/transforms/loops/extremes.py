"""Running minima and maxima, and the places where they were found, as reductions."""

from collections.abc import Iterator
from dataclasses import replace

from tuner.analysis.dependences import is_only_reduced, require_any_order
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Load, as_index, index
from tuner.ir.tree import Array, Assign, Block, If, Loop, Names, Scope, Statement, identity
from tuner.transforms.loops.invariants import is_invariant
from tuner.transforms.loops.jam import iteration
from tuner.transforms.loops.sink import strips

#: What `a if a < b else b` and its like pick.
_PICKS = {ex.LESS: ex.MIN, ex.AT_MOST: ex.MIN, ex.GREATER: ex.MAX, ex.AT_LEAST: ex.MAX}
_OPPOSITE = {ex.MIN: ex.MAX, ex.MAX: ex.MIN}
_BEATS = {ex.MIN: ex.LESS, ex.MAX: ex.GREATER}
_NO, _YES = (ex.number(each, dtypes.INDEX) for each in (0, 1))


def extremes(loop: Loop, scope: Scope, size: int) -> Block:
    """Each block of iterations finds its own extreme by a reduction, and the program's statement
    then runs once with that. Nothing else in the loop may use the result, or need an earlier
    iteration. Ties and NaN come out as before, but a result of zero may have either sign.

        for i in 0:N:                       for each block:
            if a[i] < least:                    for i in block: own min= a[i]
                least = a[i]        ->          for i in block: at min= a[i] == own ? i : N
                place = i                       if own < least:
                                                    least = own
                                                    place = at
    """
    if loop.body.has_loops or size < 2:
        raise Illegal("only an innermost loop is split, into blocks of several iterations")
    loop = replace(loop, body=iteration(loop, index(loop.variable), scope))
    outer, first, _ = strips(loop, scope, size, is_full=False)
    block = replace(loop, start=first, stop=ex.least(first + size, loop.stop))
    found = {each.statement: each for each in _found(loop.body, block, size, scope.names)}
    if not found:
        raise Illegal("the loop keeps no running minimum or maximum")
    _require_alone(loop, scope, found)

    parts = found.values()
    body = loop.body.replace_statements({each.statement: each.in_place() for each in parts})
    body = Block(
        (*(s for e in parts for s in e.defaults()), *body, *(s for e in parts for s in e.reduce())),
        (*body.locals, *(name for each in parts for name in each.of_an_iteration)),
    )
    statements = (
        *(s for each in parts for s in each.start()),
        replace(block, body=body),
        *(s for each in parts for s in each.finish()),
        *(s for each in parts for s in each.hand_in()),
    )
    own = tuple(name for each in parts for name in each.of_a_block)
    return Block((replace(outer, body=Block(statements, own)),))


class _Extreme:
    """A statement that lets `candidate` compete with `best`, and what a block runs for it."""

    def __init__(
        self, statement: Statement, best: Load, candidate: Expr, operator: str, block: Loop
    ) -> None:
        self.statement, self.targets = statement, [best]
        self._best, self._candidate, self._operator, self._block = best, candidate, operator, block
        self._worst = ex.cast(identity(operator, best.dtype), best.dtype)
        self.of_an_iteration: list[str] = []
        self.of_a_block: list[str] = []

    def declare(self, names: Names, size: int) -> None:
        self._names, self._size = names, size
        self._value = self._scalar("candidate", self._best.dtype, self.of_an_iteration)
        self._own = self._scalar("extreme", self._best.dtype, self.of_a_block)

    def _scalar(self, like: str, dtype: str, owner: list[str]) -> Load:
        owner.append((scalar := self._names.scalar(like, dtype)).array)
        return scalar

    def _row(self, like: str, dtype: str) -> Load:
        self.of_a_block.append(
            name := self._names.declare(like, Array(dtype, (index(self._size),)))
        )
        return Load(name, (index(self._block.variable) - self._block.start,), dtype)

    def start(self) -> Iterator[Statement]:
        """Before the block."""
        yield Assign(self._own, self._worst)

    def defaults(self) -> Iterator[Statement]:
        """At the start of an iteration, which may not reach the statement."""
        yield Assign(self._value, self._worst)

    def in_place(self) -> list[Statement]:
        return [Assign(self._value, self._candidate)]

    def reduce(self) -> Iterator[Statement]:
        """At the end of an iteration."""
        yield Assign(self._own, self._value, self._operator)

    def finish(self) -> Iterator[Statement]:
        """After the block."""
        yield from ()

    def hand_in(self) -> Iterator[Statement]:
        """All that must keep the order of the blocks."""
        yield from ()


class _Search(_Extreme):
    """`if guard and candidate < best: best = candidate`, perhaps with further assignments.

    A NaN never wins, and of equal candidates the first does.
    """

    def __init__(
        self, branch: If, update: Assign, operator: str, guard: Expr | None, block: Loop
    ) -> None:
        super().__init__(branch, update.target, update.value, operator, block)
        self._guard = guard
        self._notes = [s for s in branch.then if isinstance(s, Assign) and s is not update]
        self.targets += [each.target for each in self._notes]

    def declare(self, names: Names, size: int) -> None:
        super().declare(names, size)
        if self._notes:
            self._values = self._row("candidates", self._best.dtype)
            self._at = self._scalar("at", dtypes.INDEX, self.of_a_block)

    def in_place(self) -> list[Statement]:
        own = super().in_place()
        return own if self._guard is None else [If(self._guard, Block(tuple(own)))]

    def reduce(self) -> Iterator[Statement]:
        if self._best.dtype in dtypes.FLOATS:
            is_number = ex.predicate(_BEATS[self._operator], self._value, self._worst)
            yield Assign(self._value, ex.select(is_number, self._value, self._worst))
        if self._notes:
            yield Assign(self._values, self._value)
        yield from super().reduce()

    def finish(self) -> Iterator[Statement]:
        if self._notes:
            block, is_best = self._block, ex.predicate(ex.EQUAL, self._values, self._own)
            yield Assign(self._at, block.stop)
            place = ex.select(is_best, index(block.variable), block.stop)
            yield block.around(Assign(self._at, place, ex.MIN))

    def hand_in(self) -> Iterator[Statement]:
        notes = (s.substitute({self._block.variable: as_index(self._at)}) for s in self._notes)
        # If no iteration got to the statement, the element may not even exist.
        rivals = self._worst, self._best
        wins = ex.all_of(ex.predicate(_BEATS[self._operator], self._own, each) for each in rivals)
        yield If(wins, Block((Assign(self._best, self._own), *notes)))


class _Running(_Extreme):
    """`best = max(best, candidate)` on floats, in any of its spellings.

    Some ignore a NaN, some keep it, and some start anew after it. So a block that has one runs the
    statement itself on all its candidates, and hands in a NaN before its result.
    """

    def __init__(
        self, update: Assign, candidate: Expr, operator: str, block: Loop, is_guarded: bool
    ) -> None:
        super().__init__(update, update.target, candidate, operator, block)
        self._update, self._is_guarded = update, is_guarded

    def declare(self, names: Names, size: int) -> None:
        super().declare(names, size)
        self._values = self._row("candidates", self._best.dtype)
        self._nan = self._scalar("nan_or_zero", self._best.dtype, self.of_a_block)
        if self._is_guarded:
            self._is_met = self._scalar("is_met", dtypes.INDEX, self.of_an_iteration)
            self._are_met = self._row("are_met", dtypes.INDEX)
            self._count = self._scalar("count", dtypes.INDEX, self.of_a_block)

    def _applied(self, best: Load, candidate: Expr) -> Assign:
        values = {self._best: best, self._candidate: candidate}
        return Assign(best, _with_values(self._update.value, values))

    def start(self) -> Iterator[Statement]:
        yield from super().start()
        yield Assign(self._nan, ex.number(0, self._nan.dtype))
        yield from [Assign(self._count, _NO)] if self._is_guarded else ()

    def defaults(self) -> Iterator[Statement]:
        yield from [*super().defaults(), Assign(self._is_met, _NO)] if self._is_guarded else ()

    def in_place(self) -> list[Statement]:
        return super().in_place() + ([Assign(self._is_met, _YES)] if self._is_guarded else [])

    def reduce(self) -> Iterator[Statement]:
        yield Assign(self._values, self._value)
        yield from super().reduce()
        nan = ex.select(_is_nan(self._value), self._value, ex.number(0, self._nan.dtype))
        yield Assign(self._nan, nan, ex.ADD)
        if self._is_guarded:
            yield from (
                Assign(self._are_met, self._is_met),
                Assign(self._count, self._is_met, ex.ADD),
            )

    def finish(self) -> Iterator[Statement]:
        again: Statement = self._applied(self._own, self._values)
        again = _unless_zero(self._are_met, again) if self._is_guarded else again
        yield If(_is_nan(self._nan), Block((*super().start(), self._block.around(again))))

    def hand_in(self) -> Iterator[Statement]:
        yield If(_is_nan(self._nan), Block((self._applied(self._best, self._nan),)))
        update = self._applied(self._best, self._own)
        yield _unless_zero(self._count, update) if self._is_guarded else update


def _found(
    body: Block, block: Loop, size: int, names: Names, is_guarded: bool = False
) -> Iterator[_Extreme]:
    for statement in body:
        own = _search(statement, block) or _running(statement, block, is_guarded)
        if own and all(
            is_invariant(t, block) and t.array not in block.declared for t in own.targets
        ):
            own.declare(names, size)
            yield own
        else:
            for inner in statement.blocks:
                yield from _found(inner, block, size, names, True)


def _search(branch: Statement, block: Loop) -> _Search | None:
    if not isinstance(branch, If) or branch.otherwise or branch.then.locals:
        return None
    test, guard = branch.condition, None
    if isinstance(test, Apply) and test.operation == ex.AND:
        guard, test = test.arguments
    assigns = [each for each in branch.then if isinstance(each, Assign) and not each.operator]
    if (
        not isinstance(test, Apply)
        or test.operation not in _PICKS
        or len(assigns) < len(branch.then)
    ):
        return None
    if assigns[1:] and test.operation not in _BEATS.values():
        return None  # The last of equal candidates would win.
    for update in assigns:
        if any(each.reads & block.writes for each in assigns if each is not update):
            continue
        if operator := _picked(test, update.value, update.target):
            return _Search(branch, update, operator, guard, block)
    return None


def _running(update: Statement, block: Loop, is_guarded: bool) -> _Running | None:
    if (
        not isinstance(update, Assign)
        or update.operator
        or update.target.dtype not in dtypes.FLOATS
    ):
        return None
    best, value = update.target, update.value
    match value:
        case Apply(ex.SELECT, (test, kept, Apply(ex.MIN | ex.MAX, (first, _)) as inner)) if (
            test == _is_nan(kept) and kept == first
        ):
            value = inner
    match value:
        case Apply(ex.MIN | ex.MAX as picked, (one, other)):
            operator: str | None = picked
        case Apply(ex.SELECT, (Apply() as test, one, other)) if test.operation in _PICKS:
            operator = _picked(test, one, other)
        case _:
            return None
    candidate = other if one == best else one
    if not operator or best not in (one, other) or best in candidate.loads():
        return None
    if dtypes.promoted(candidate.dtype, best.dtype) != best.dtype:
        return None
    return _Running(update, candidate, operator, block, is_guarded)


def _picked(test: Apply, one: Expr, other: Expr) -> str | None:
    """Which extreme `one if test else other` is, if the test compares those two."""
    if one.dtype != other.dtype or one.dtype not in (*dtypes.FLOATS, *dtypes.SIGNED):
        return None
    picked = _PICKS[test.operation]
    if test.arguments == (other, one):
        return _OPPOSITE[picked]
    return picked if test.arguments == (one, other) else None


def _require_alone(loop: Loop, scope: Scope, found: dict[Statement, _Extreme]) -> None:
    """Nothing else may use a target, not even another extreme.

    The analysis can tell that of a reduction. So it is shown a loop in which each target is reduced
    into with a made-up operator of its own.
    """
    marks = {
        statement: [Assign(t, index(0), f"{number} {n}") for n, t in enumerate(each.targets)]
        for number, (statement, each) in enumerate(found.items())
    }
    marked = {s: [*found[s].in_place(), *own] for s, own in marks.items()}
    own = tuple(name for each in found.values() for name in each.of_an_iteration)
    body = loop.body.replace_statements(marked)
    probe = replace(loop, body=replace(body, locals=(*body.locals, *own)))
    require_any_order(probe, scope)
    for mark in (each for own in marks.values() for each in own):
        if not is_only_reduced(probe, mark.target, str(mark.operator), scope):
            raise Illegal(f"the loop also uses {mark.target.array} in another way")


def _with_values(value: Expr, new: dict[Expr, Expr]) -> Expr:
    if value in new or isinstance(value, Load | Index):
        return new.get(value, value)
    return value.with_operands(tuple(_with_values(each, new) for each in value.operands))


def _is_nan(value: Expr) -> Expr:
    return ex.predicate(ex.UNEQUAL, value, value)


def _unless_zero(number: Load, statement: Statement) -> If:
    return If(ex.predicate(ex.UNEQUAL, number, _NO), Block((statement,)))
