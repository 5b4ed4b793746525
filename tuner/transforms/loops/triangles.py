"""Cutting the rectangles out of a triangular recurrence, as blocked solvers do."""

from dataclasses import replace

from tuner.analysis.dependences import require_any_order
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.tree import Block, Loop, Scope, Statement
from tuner.transforms.loops.distribute import distribute
from tuner.transforms.loops.sink import strips

#: How the start and the stop of the loop inside move with the outer one.
_GROWS_AT_END, _GROWS_AT_START, _SHRINKS_AT_START = (0, 1), (-1, 0), (1, 0)


def cut_triangle(loop: Loop, scope: Scope, size: int) -> Block:
    """One end of a loop inside moves by one in each iteration. What a block of iterations have in
    common of its range runs before, or after, all else of the block, if the dependences allow.

        for i in 0:N:                           for each block i0:i1:
            for k in 0:i:                           for i in i0:i1:
                x[i] -= l[i, k] * x[k]    ->            for k in 0:i0: ...
            x[i] /= l[i, i]                         for i in i0:i1:
                                                        for k in i0:i: ...
                                                        x[i] /= l[i, i]
    """
    slopes = (_GROWS_AT_END, _GROWS_AT_START, _SHRINKS_AT_START)
    found = [n for n, statement in enumerate(loop.body) if _slopes(statement, loop) in slopes]
    if not found or size < 2:
        raise Illegal(f"no loop inside moves with {loop.variable}")
    if not loop.count.terms and loop.count.constant <= size:
        return _cut(loop, scope, found)
    outer, first, _ = strips(loop, scope, size, is_full=False)
    block = replace(loop, start=first, stop=ex.least(first + size, loop.stop))
    return Block((replace(outer, body=_cut(block, scope.inside(outer), found)),))


def grows(inner: Statement, loop: Loop) -> bool:
    return _slopes(inner, loop) in (_GROWS_AT_END, _GROWS_AT_START)


def rectangle_and_triangle(inner: Loop, block: Loop, scope: Scope) -> tuple[Loop, Loop]:
    """Of a range that grows: what the first iteration of the block has, and then the rest."""
    start, stop = (
        each.substitute({block.variable: block.start}) for each in (inner.start, inner.stop)
    )
    if _slopes(inner, block) == _GROWS_AT_END:
        return replace(inner, stop=stop), replace(inner, start=ex.greatest(inner.start, stop))
    require_any_order(inner, scope)  # As in a back substitution, its end now comes first.
    return replace(inner, start=start), replace(inner, stop=ex.least(inner.stop, start))


def _slopes(inner: Statement, loop: Loop) -> tuple[int | None, ...]:
    if not isinstance(inner, Loop) or any(b.arrays & loop.writes for b in inner.expressions):
        return ()
    return inner.start.factor(loop.variable), inner.stop.factor(loop.variable)


def _cut(block: Loop, scope: Scope, triangles: list[int]) -> Block:
    """The first triangle if it grows, or else the last."""
    body = block.body.statements
    position = triangles[0 if grows(body[triangles[0]], block) else -1]
    inner = body[position]
    assert isinstance(inner, Loop)
    if not grows(inner, block):
        edge = inner.start.substitute({block.variable: block.stop - 1})
        halves = replace(inner, stop=ex.least(inner.stop, edge)), replace(inner, start=edge)
    elif position == triangles[0]:
        halves = rectangle_and_triangle(inner, block, scope.inside(block))
    else:
        raise Illegal("the loops inside move in different ways")
    cut = replace(block.body, statements=(*body[:position], *halves, *body[position + 1 :]))
    return distribute(replace(block, body=cut), scope, [position + 1])
