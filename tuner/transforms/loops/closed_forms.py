"""Computing from a loop's counter the scalars that one iteration hands to the next."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from tuner.analysis.accesses import may_trap
from tuner.analysis.dependences import carried
from tuner.analysis.polyhedra import greater
from tuner.analysis.privacy import is_written_first
from tuner.analysis.scalars import LARGEST, KnownScalars
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Index, Load, as_index, index
from tuner.ir.paths import rewrite_blocks
from tuner.ir.tree import Assign, Block, If, Loop, Program, Schedule, Scope, Statement
from tuner.transforms.loops.jam import iteration


def closed_forms(program: Program) -> Program:
    """For a whole number that grows by a known step in each iteration (an induction variable), and
    for a scalar that each iteration computes anew from data that the loop leaves alone.

        for i in 0:N:                       the first iteration as it was
            b[k] = a[i] - last      ->      for i in 1:N:
            k += 2                              b[k + 2 * (i - 1)] = a[i] - a[i - 1]
            last = a[i]

    The second kind is computed twice. Unless it is a whole number that needs no load, it is
    replaced only if that frees the iterations of each other. A sum of floats stays, as a product
    would round differently.
    """
    has_changed = False

    def within(block: Block, scope: Scope) -> Block:
        nonlocal has_changed
        statements: list[Statement] = []
        dead = set(block.locals)
        for statement in reversed(block.statements):
            found = _rewritten(statement, scope, dead)
            has_changed |= bool(found)
            statements[:0] = found or [statement]
            dead -= statement.arrays
        return replace(block, statements=tuple(statements))

    result = rewrite_blocks(program, within, inner_first=True)
    if not has_changed:
        raise Illegal("no loop hands on a scalar that follows from its counter")
    return result


def _rewritten(loop: Statement, scope: Scope, dead: set[str]) -> list[Statement]:
    """Nothing uses the scalars `dead` after the loop."""
    if not isinstance(loop, Loop) or loop.schedule is not Schedule.SERIAL:
        return []
    whole = _Forms(loop, scope)
    inductions = whole.inductions()
    depths = whole.depths(inductions)
    rest = _Forms(replace(loop, start=loop.start + max(depths.values())), scope) if depths else None
    if rest and (starts := rest.recomputed(rest.inductions(), depths)):
        new = rest.without(starts)
        is_cheap = all(e.dtype == dtypes.INDEX and not may_trap(e) for e in starts.values())
        if is_cheap or not carried(new, scope).recurrences:
            body = iteration(loop, index(loop.variable), scope)
            head = replace(loop, stop=ex.least(new.start, loop.stop), body=body)
            return [*[head] * (new.start != loop.start), new, *rest.last_values(starts, dead)]
    return [whole.without(inductions), *whole.last_values(inductions, dead)] if inductions else []


class _Forms:
    """`starts` has, for some scalars, their values at the start of an iteration."""

    def __init__(self, loop: Loop, scope: Scope) -> None:
        self._loop, self._scope = loop, scope
        arrays = scope.names.arrays
        #: As a body reads them while it no longer writes them, they have their first values.
        self._scalars = {
            name: Load(name, (), arrays[name].dtype)
            for name in sorted(loop.writes - loop.declared)
            if not arrays[name].shape
        }
        self._known = KnownScalars(loop.writes, {n: _marked(s) for n, s in self._scalars.items()})
        ends = self._known.at_end(loop.body).values if self._scalars else {}
        unknown = set(_read_while_unknown(loop.body, self._known)) if ends else set()
        self._ends = {n: ends[n] for n in self._scalars if n in ends and n not in unknown}

    def inductions(self) -> dict[str, Expr]:
        turns = index(self._loop.variable) - self._loop.start
        return {
            name: as_index(scalar) + self._total(step, turns)
            for name, scalar in self._scalars.items()
            if (step := self._step(name)) is not None
        }

    def _step(self, name: str) -> Index | None:
        """None for a narrower type, which may wrap around where the closed form would not."""
        scalar = self._scalars[name]
        if name not in self._ends or scalar.dtype != dtypes.INDEX:
            return None
        step = as_index(self._ends[name]) - as_index(_marked(scalar))
        is_known = not self._marks(step) and step.factor(self._loop.variable) is not None
        return step if is_known else None

    def _total(self, step: Index, turns: Index) -> Index:
        """Of the steps in so many iterations."""
        loop = self._loop
        first = step.substitute({loop.variable: loop.start})
        slope = step.factor(loop.variable) or 0
        return first * turns + ex.pairs(turns) * slope

    def _marks(self, value: Expr) -> set[str]:
        """The scalars whose values at the start of the iteration it needs."""
        return {n for n, scalar in self._scalars.items() if _marked(scalar).array in value.arrays}

    def depths(self, inductions: Mapping[str, Expr]) -> dict[str, int]:
        """How many earlier iterations each other scalar needs. It comes after those it needs."""
        found: dict[str, int] = {}
        while ready := [
            name
            for name, end in self._ends.items()
            if name not in {*inductions, *found} and self._marks(end) <= {*inductions, *found}
        ]:
            for name in ready:
                earlier = (found.get(each, 0) for each in self._marks(self._ends[name]))
                is_own = is_written_first(self._loop.body, name, self._scope)
                found[name] = 0 if is_own else 1 + max(earlier, default=0)
        return found

    def recomputed(self, inductions: Mapping[str, Expr], names: Iterable[str]) -> dict[str, Expr]:
        """Empty if a value would take too many operations."""
        starts = dict(inductions)
        for name in names:
            starts[name] = self._resolved(self._ends[name], starts, index(self._loop.variable) - 1)
            if starts[name].operations > LARGEST:
                return {}
        return starts

    def _resolved(self, value: Expr, starts: Mapping[str, Expr], at: Index) -> Expr:
        marks = {_marked(self._scalars[name]).array: start for name, start in starts.items()}
        value = KnownScalars(frozenset(), marks).filled_in(value)
        return value.substitute({self._loop.variable: at})

    def without(self, starts: Mapping[str, Expr]) -> Loop:
        """The loop, which then writes none of these scalars."""

        def rewritten(block: Block, before: KnownScalars) -> Block:
            statements = []
            for old, known in before.along(block):
                if not (isinstance(old, Assign) and old.target.array in starts):
                    values = {n: known.values[n] for n in starts.keys() & _own_reads(old)}
                    new = old.with_expressions(functools.partial(spelt, values))
                    statements.append(new.with_blocks(rewritten(b, known) for b in old.blocks))
            return replace(block, statements=tuple(statements))

        def spelt(values: Mapping[str, Expr], value: Expr) -> Expr:
            value = KnownScalars(frozenset(), values).filled_in(value)
            return self._resolved(value, starts, index(self._loop.variable))

        return replace(self._loop, body=rewritten(self._loop.body, self._known))

    def last_values(self, starts: Mapping[str, Expr], dead: set[str]) -> Iterator[Statement]:
        loop = self._loop
        has_run = ex.predicate(ex.LESS, loop.start, loop.stop)
        for name in reversed([each for each in starts if each not in dead]):
            scalar, step = self._scalars[name], self._step(name)
            if step is None:
                last = self._resolved(self._ends[name], starts, loop.stop - 1)
                yield If(has_run, Block((Assign(scalar, last),)))
            else:
                total = self._total(step, greater(loop.count, index(0), self._scope))
                update = Assign(scalar, total, ex.ADD)
                yield If(has_run, Block((update,))) if may_trap(step) else update


def _marked(scalar: Load) -> Load:
    """Stands for its value at the start of an iteration."""
    return replace(scalar, array=f"{scalar.array}'")


def _own_reads(statement: Statement) -> frozenset[str]:
    if isinstance(statement, Assign):
        return statement.reads
    return frozenset().union(*(value.arrays for value in statement.expressions))


def _read_while_unknown(block: Block, before: KnownScalars) -> Iterator[str]:
    for statement, known in before.along(block):
        yield from _own_reads(statement) - known.values.keys()
        for inner in statement.blocks:
            yield from _read_while_unknown(inner, known)
