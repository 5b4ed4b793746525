"""Running a nest in square tiles."""

from dataclasses import replace

from tuner.analysis.accesses import may_trap
from tuner.analysis.dependences import reversed_by
from tuner.analysis.polyhedra import Counters
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import index
from tuner.ir.tree import Block, Loop, Scope, nested
from tuner.transforms.loops.interchange import earlier
from tuner.transforms.loops.sink import strips


def tile(loop: Loop, scope: Scope, size: int) -> Block:
    """Cuts this loop and the innermost of its nest into blocks, so that an array that is walked
    across its rows has each cache line used up. No column may need a later one of an earlier row.

        for i in 0:N:                       for each block of 0:N:
            for j in 0:M:           ->          for each block of 0:M:
                b[i, j] = a[j, i]                   for i in block:
                                                        for j in block: ...
    """
    *rows, columns = loop.nest
    if size < 2 or not rows:
        raise Illegal("a tile has at least two rows, and needs a nest")
    counters = {each.variable for each in rows}
    if any(counters & bound.variables or may_trap(bound) for bound in columns.expressions):
        raise Illegal(f"the range of {columns.variable} depends on the loops around it")

    def overtakes(one: Counters, other: Counters) -> str:
        name = columns.variable
        return f"{earlier(rows, one, other)} and {one[name]} > {other[name]}"

    if array := reversed_by(loop, scope, overtakes):
        raise Illegal(f"a column may need a later column's {array}")
    blocks, inside, shifts = [], [], {}
    for each in (loop, columns):
        outer, first, _ = strips(each, scope, size, is_full=False)
        blocks.append(outer)
        is_full = not each.count.terms and each.count.constant % size == 0
        count = index(size) if is_full else ex.least(index(size), each.stop - first)
        inside.append(replace(each, start=index(0), stop=count))
        shifts[each.variable] = first + index(each.variable)
    body = nested([*rows[1:], inside[1]], columns.body).substitute(shifts)
    return nested([*blocks, inside[0]], body)
