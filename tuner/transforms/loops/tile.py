"""Running a nest in square tiles."""

from dataclasses import replace

from tuner.analysis.accesses import may_trap
from tuner.analysis.cost import stride
from tuner.analysis.dependences import reversed_by
from tuner.analysis.polyhedra import Counters
from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Load, index
from tuner.ir.tree import Array, Assign, Block, Loop, Scope, nested
from tuner.transforms.loops.interchange import earlier
from tuner.transforms.loops.sink import strips

_PADDING = 8


def tile(loop: Loop, scope: Scope, size: int, is_staged: bool = False) -> Block:
    """Cuts this loop and the innermost of its nest into blocks, so that an array that is walked
    across its rows has each cache line used up. No column may need a later one of an earlier row.

        for i in 0:N:                       for each block of 0:N:
            for j in 0:M:           ->          for each block of 0:M:
                b[i, j] = a[j, i]                   for i in block:
                                                        for j in block: ...

    With `is_staged`, a tile of such an array is first copied along its rows. The processor fetches
    those ahead, and the copy's rows do not compete for one set of the cache.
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
    (one,) = nested([inside[0]], body)
    assert isinstance(one, Loop)
    return nested(blocks, _staged(one, scope, size) if is_staged else Block((one,)))


def _staged(rows: Loop, scope: Scope, size: int) -> Block:
    if len(rows.nest) != 2:
        raise Illegal("only a tile of two loops is copied")
    columns, names = rows.nest[1], scope.names
    i, j = index(rows.variable), index(columns.variable)
    copies: dict[Load, Load] = {}

    def copy_of(value: Expr) -> Expr | None:
        if not isinstance(value, Load) or value.arrays & rows.writes or len(value.arrays) > 1:
            return None
        steps = [stride(value, each.variable, names) or 0 for each in (rows, columns)]
        if value not in copies and steps[0] == 1 and steps[1] > 1:
            array = Array(value.dtype, (index(size), index(size + _PADDING)))
            copies[value] = Load(names.declare("tile", array), (j, i), value.dtype)
        return copies.get(value)

    statements = (
        replace(s, value=s.value.replace_certain_parts(copy_of)) if isinstance(s, Assign) else s
        for s in columns.body
    )
    main = rows.around(replace(columns, body=Block(tuple(statements), columns.body.locals)))
    if not copies:
        raise Illegal("no array is always read across its rows")
    own = [replace(each, variable=names.fresh(each.variable)) for each in (columns, rows)]
    fill = Block(tuple(Assign(copy, element) for element, copy in copies.items())).substitute(
        {columns.variable: index(own[0].variable), rows.variable: index(own[1].variable)}
    )
    return Block((*nested(own, fill), main), tuple(copy.array for copy in copies.values()))
