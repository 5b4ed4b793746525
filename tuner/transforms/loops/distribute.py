"""One loop as several, one after the other."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from tuner.analysis.dependences import blocks_fusion
from tuner.errors import Illegal
from tuner.ir.expressions import Index, Load, index
from tuner.ir.tree import Array, Block, Loop, Scope


def distribute(loop: Loop, scope: Scope, cuts: Sequence[int]) -> Block:
    """Cuts the body before each of the positions. No part may need a later part's result from an
    earlier iteration. A temporary that crosses a cut gets an element for each iteration.

        for i in 0:N:                       for i in 0:N:
            local t                             t[i] = a[i] + 1
            t = a[i] + 1            ->      for i in 0:N:
            b[i] = t * t                        b[i] = t[i] * t[i]
    """
    ends = [0, *cuts, len(loop.body)]
    if not cuts or any(start >= stop for start, stop in itertools.pairwise(ends)):
        raise Illegal(f"the body cannot be cut at {list(cuts)}")
    parts = [Block(loop.body.statements[start:stop]) for start, stop in itertools.pairwise(ends)]
    expanded = []
    for name in loop.body.locals:
        users = [n for n, part in enumerate(parts) if name in part.reads | part.writes]
        if len(users) == 1:
            parts[users[0]] = replace(parts[users[0]], locals=(*parts[users[0]].locals, name))
        elif users:
            array = scope.names.arrays[name]
            expanded.append(
                new := scope.names.declare(name, Array(array.dtype, (None, *array.shape)))
            )
            row = functools.partial(_in_row, new, index(loop.variable) - loop.start)
            parts = [part.replace_loads(name, row) for part in parts]
    loops = [replace(loop, body=part) for part in parts]
    for first, second in itertools.combinations(loops, 2):
        if array_name := blocks_fusion(first, second, scope):
            raise Illegal(f"an iteration needs what an earlier one left in {array_name}")
    return Block(tuple(loops), tuple(expanded))


def _in_row(name: str, row: Index, load: Load) -> Load:
    return Load(name, (row, *load.indices), load.dtype)
