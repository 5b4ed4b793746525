"""Several stencils, and several steps of a loop around them, in one sweep through memory."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from tuner.analysis.passes import Chain
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.cpp import shape_of
from tuner.ir.expressions import Apply, Index, as_index, index
from tuner.ir.tree import Assign, Block, If, Loop, Names, Schedule, Scope, Statement
from tuner.transforms.loops.parallelise import team_size, work_of
from tuner.transforms.loops.sink import strips
from tuner.transforms.memory.rings import Chunk, Ring

#: A sweep with this many operations gains from threads, whether or not they are at hand.
WORTH_THREADS = 40_000


def sweep(passes: Block, scope: Scope, rows: int, least_work: int) -> Block:
    """Each thread takes a chunk of the rows, and moves all passes through it together, `rows` at a
    time. A pass stays as far behind those before it as it must, and for the same reason stops short
    of the chunk's ends. The rows at the cuts between chunks follow afterwards.

        for i in 0:N:                           for i in 0:N:
            t[i] = f(a[i])              ->          t[i % 3] = f(a[i])
        for i in 1:N - 1:                           if i > 1:
            a[i] = t[i - 1] + t[i + 1]                  a[i - 1] = t[(i - 2) % 3] + t[i % 3]

    Every element is computed once and by the same operations. The block's temporaries become rings.
    """
    chain = Chain(passes.statements, scope.names)
    if len(chain.passes) < 2:
        raise Illegal("there is only one pass over the rows")
    swept = _Sweep(chain, passes, scope.names, rows).block(least_work)
    return Block((*chain.scalars, *swept), (*_scalars_of(chain, passes), *swept.locals))


def skew(loop: Loop, scope: Scope, steps: int, rows: int, least_work: int) -> Block:
    """A `sweep` of `steps` iterations at once, each behind the one before."""
    chain = Chain(loop.body.statements, scope.names)
    if steps < 1:
        raise Illegal("a sweep has at least one step")
    if any(loop.variable in bound.variables for each in chain.passes for bound in each.expressions):
        raise Illegal(f"the rows of a pass change with {loop.variable}")
    if any(not each.writes.issubset(loop.body.locals) for each in chain.scalars):
        raise Illegal(f"a scalar goes from one iteration over {loop.variable} to the next")
    outer, first, _ = strips(loop, scope, steps, is_full=False)
    time = Loop(
        scope.names.fresh("step"), index(0), ex.least(index(steps), loop.stop - first), Block()
    )
    now = {loop.variable: first + index(time.variable)}
    swept = _Sweep(chain, loop.body, scope.names, rows, time, steps, now)
    return Block((replace(outer, body=swept.block(least_work)),))


def _scalars_of(chain: Chain, body: Block) -> tuple[str, ...]:
    computed = Block(tuple(chain.scalars)).writes
    return tuple(name for name in body.locals if name in computed)


class _Sweep:
    """`time` counts up to `steps` iterations of a loop, whose variable is then as `now` says."""

    def __init__(
        self,
        chain: Chain,
        body: Block,
        names: Names,
        rows: int,
        time: Loop | None = None,
        steps: int = 1,
        now: Mapping[str, Index] | None = None,
    ) -> None:
        if rows < 1:
            raise Illegal("a sweep takes at least one row at a time")
        self._chain, self._body, self._names, self._rows = chain, body, names, rows
        self._time, self._steps, self._now = time, steps, now or {}
        self._slope, self._parts = chain.slope, names.scalar("parts", "int64")
        self._rings: list[Ring] = []
        self._arrays = [self._declare(name) for name in body.locals if name in chain.uses]
        unwritten = body.reads - chain.writes
        self._arrays += [name for name in body.locals if name in unwritten]
        pairs = list(zip(chain.passes, chain.margins, strict=True))
        first = _extreme(ex.least, (each.start - own.front for each, own in pairs))
        last = _extreme(ex.greatest, (each.stop + own.back for each, own in pairs))
        # So wide that the margins at both ends hold no row.
        self._first = first - (steps - 1) * self._slope.front
        self._count = ex.greatest(last + (steps - 1) * self._slope.back - self._first, index(0))

    def _declare(self, name: str) -> str:
        """Rows that are single elements stay in a whole array, as a ring would cost their SIMD."""
        shape = shape_of(self._body, name, self._names)
        if any(
            size.variables & self._now.keys() or size.arrays & self._chain.writes for size in shape
        ):
            raise Illegal(f"the size of {name} changes within the sweep")
        if self._chain.dimensions[name] < len(shape) - 1:
            self._rings.append(Ring(self._chain, name, self._steps, self._rows))
            return self._rings[-1].declare(self._names, shape, as_index(self._parts))
        self._names.arrays[name] = replace(self._names.arrays[name], shape=tuple(shape))
        return name

    def block(self, least_work: int) -> Block:
        parts, chain = as_index(self._parts), self._chain
        work = sum((work_of(each) for each in chain.passes), index(0)) * self._steps
        first_step = {} if self._time is None else {self._time.variable: index(0)}
        team = team_size(work.substitute(self._now).substitute(first_step), least_work)
        most = ex.greatest(ex.quotient(self._count, index(chain.seam(self._steps))), index(1))
        chunks = self._on_threads(parts, self._through_chunk)
        cuts = self._on_threads(parts - 1, self._at_cut)
        statements = (
            Assign(self._parts, Apply(ex.MIN, (team, most), "int64")),
            chunks,
            If(ex.predicate(ex.GREATER, parts, index(1)), Block((cuts,))),
        )
        return Block(statements, (self._parts.array, *self._arrays))

    def _on_threads(self, count: Index, work: Callable[[Chunk], Block]) -> Loop:
        part, parts = index(variable := self._names.fresh("part")), as_index(self._parts)
        start, stop = (self._names.scalar(name, "int64") for name in ("first", "cut"))
        ends = [
            Assign(scalar, self._first + ex.quotient(self._count * number, parts))
            for scalar, number in ((start, part), (stop, part + 1))
        ]
        inside = work(Chunk(part, as_index(start), as_index(stop)))
        used = [each for each in ends if each.target.array in inside.reads]
        body = Block((*used, *inside), tuple(each.target.array for each in used))
        return Loop(variable, index(0), count, body, Schedule.THREADS)

    def _through_chunk(self, chunk: Chunk) -> Block:
        whole = Loop("rows", chunk.start, chunk.stop, Block())
        wave, start, _ = strips(whole, Scope(self._names), self._rows, is_full=False)
        stop = start + 1 if self._rows == 1 else ex.least(start + self._rows, chunk.stop)

        def rows(front: Index, back: Index) -> tuple[Index, Index]:
            return ex.greatest(chunk.start + front, start - back), stop - back

        return Block((replace(wave, body=self._passes(chunk, rows, is_at_cut=False)),))

    def _at_cut(self, chunk: Chunk) -> Block:
        cut = chunk.stop
        return self._passes(chunk, lambda front, back: (cut - back, cut + front), is_at_cut=True)

    def _passes(
        self, chunk: Chunk, rows: Callable[[Index, Index], tuple[Index, Index]], *, is_at_cut: bool
    ) -> Block:
        """`rows` gives the range of a pass from its margins."""
        step = index(0 if self._time is None else self._time.variable)
        statements: list[Statement] = []
        for each, own in zip(self._chain.passes, self._chain.margins, strict=True):
            front, back = step * self._slope.front + own.front, step * self._slope.back + own.back
            start, stop = rows(front, back)
            for ring in (ring for ring in self._rings if ring.array in each.arrays):
                each = ring.rewritten(each, self._names, chunk, is_at_cut=is_at_cut)
            start, stop = ex.greatest(each.start, start), ex.least(each.stop, stop)
            statements.append(replace(each, start=start, stop=stop))
        if self._time is None:
            return Block(tuple(statements))
        body = Block((*self._chain.scalars, *statements), _scalars_of(self._chain, self._body))
        return Block((replace(self._time, body=body.substitute(self._now)),))


def _extreme(pick: Callable[[Index, Index], Index], values: Iterable[Index]) -> Index:
    """Those that differ by a constant are compared first, which leaves a short expression."""
    best: dict[object, Index] = {}
    for value in values:
        best[value.terms] = pick(best.get(value.terms, value), value)
    return functools.reduce(pick, best.values())
