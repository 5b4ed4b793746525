"""Writing results past the caches, which spares memory the reading of what is overwritten."""

import math
from collections.abc import Collection
from dataclasses import replace

from tuner.analysis.accesses import may_trap
from tuner.errors import Illegal
from tuner.ir import dtypes, paths
from tuner.ir.expressions import Index, index
from tuner.ir.extents import extent
from tuner.ir.tree import Assign, Block, Loop, Names, Program, Schedule, Scope, Statement


def stream(program: Program, arrays: Collection[str], least_bytes: int = 0) -> Program:
    """Marks the stores of SIMD loops to these arguments, where they fill whole rows. They are
    streamed in each call that writes at least `least_bytes` to the arguments.

    Such a loop runs in pieces that start on cache lines, and so computes some elements twice. It
    must therefore read nothing that it writes.

        simd for i in 0:N:          ->      simd for i in 0:N:
            b[i] = 2 * a[i]                     stream b[i] = 2 * a[i]
    """
    marked: list[Statement] = []
    margin = written_bytes(program, arrays) - least_bytes
    if not margin.terms and margin.constant < 0:
        return program

    def within(loop: Statement, scope: Scope) -> Statement:
        if not isinstance(loop, Loop) or not (own := streamable(loop, scope.names) & {*arrays}):
            return loop
        marked.append(loop)
        body = (
            replace(each, streaming_margin=margin)
            if isinstance(each, Assign) and each.target.array in own
            else each
            for each in loop.body
        )
        return replace(loop, body=Block(tuple(body), loop.body.locals))

    program = paths.rewrite_blocks(
        program,
        lambda block, scope: Block(tuple(within(each, scope) for each in block), block.locals),
        inner_first=True,
    )
    if not marked:
        raise Illegal("no SIMD loop fills rows of these arrays without reading what it writes")
    return program


def written_bytes(program: Program, arrays: Collection[str]) -> Index:
    """Roughly, and in terms of the program's symbols. A size that those do not tell counts as 1."""

    def length(name: str, dimension: int) -> Index:
        sizes = program.names.arrays[name].shape[dimension], extent(program.body, name, dimension)
        return next((s for s in sizes if s and not s.arrays and not may_trap(s)), index(1))

    total = index(0)
    for name in sorted(program.body.writes.intersection(arrays)):
        array = program.names.arrays[name]
        lengths = (length(name, dimension) for dimension in range(len(array.shape)))
        total += math.prod(lengths, start=index(dtypes.bytes_of(array.dtype)))
    return total


def streamable(loop: Loop, names: Names) -> set[str]:
    shared = loop.writes - loop.declared
    if loop.schedule is not Schedule.SIMD or shared & loop.reads:
        return set()
    stores = [s for s in loop.walk() if isinstance(s, Assign) and s.target.array in shared]
    if any(each.operator for each in stores):
        return set()
    others = (each for each in stores if each not in loop.body or not _fills_row(each, loop, names))
    return set(shared) - {each.target.array for each in others}


def _fills_row(store: Assign, loop: Loop, names: Names) -> bool:
    target, strides = store.target, names.arrays[store.target.array].strides
    if strides is None or dtypes.bytes_of(target.dtype) not in (4, 8):
        return False
    steps = [(i.factor(loop.variable), s) for i, s in zip(target.indices, strides, strict=True)]
    is_steady = not any(subscript.arrays for subscript in target.indices)
    return is_steady and [step for step in steps if step[0] != 0] == [(1, index(1))]
