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
    found = [n for n, statement in enumerate(loop.body) if _is_triangle(statement, loop)]
    if not found or size < 2:
        raise Illegal(f"no loop inside moves with {loop.variable}")
    if not loop.count.terms and loop.count.constant <= size:
        return _cut(loop, scope, found)
    outer, first, _ = strips(loop, scope, size, is_full=False)
    block = replace(loop, start=first, stop=ex.least(first + size, loop.stop))
    return Block((replace(outer, body=_cut(block, scope.inside(outer), found)),))


def _is_triangle(inner: Statement, loop: Loop) -> bool:
    if not isinstance(inner, Loop) or any(b.arrays & loop.writes for b in inner.expressions):
        return False
    return _slopes(inner, loop) in (_GROWS_AT_END, _GROWS_AT_START, _SHRINKS_AT_START)


def _slopes(inner: Statement, loop: Loop) -> tuple[int | None, ...]:
    assert isinstance(inner, Loop)
    return inner.start.factor(loop.variable), inner.stop.factor(loop.variable)


def _cut(block: Loop, scope: Scope, triangles: list[int]) -> Block:
    """The first triangle if it grows, or else the last."""
    name, body = block.variable, block.body.statements
    grows = _slopes(body[triangles[0]], block) != _SHRINKS_AT_START
    position = triangles[0 if grows else -1]
    inner = body[position]
    assert isinstance(inner, Loop)
    if _slopes(inner, block) == _GROWS_AT_START and grows:
        # As in a back substitution. The rectangle is the end of the range, and comes first.
        require_any_order(inner, scope.inside(block))
        edge = inner.start.substitute({name: block.start})
        halves = replace(inner, start=edge), replace(inner, stop=ex.least(inner.stop, edge))
    elif grows:
        edge = inner.stop.substitute({name: block.start})
        halves = replace(inner, stop=edge), replace(inner, start=ex.greatest(inner.start, edge))
    elif _slopes(inner, block) == _SHRINKS_AT_START:
        edge = inner.start.substitute({name: block.stop - 1})
        halves = replace(inner, stop=ex.least(inner.stop, edge)), replace(inner, start=edge)
    else:
        raise Illegal("the loops inside move in different ways")
    cut = replace(block.body, statements=(*body[:position], *halves, *body[position + 1 :]))
    return distribute(replace(block, body=cut), scope, [position + 1])
