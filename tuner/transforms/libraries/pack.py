"""A matrix product in cache and register tiles."""

from dataclasses import replace

from tuner.analysis.accesses import accesses, may_trap
from tuner.analysis.dependences import carried
from tuner.errors import Illegal
from tuner.ir.products import as_product
from tuner.ir.tree import Block, Loop, Schedule, Scope, nested


def pack(loop: Loop, scope: Scope) -> Block:
    """The nest is `c[i, j] += left(i, k) * right(k, j)`, where `j` may run over a triangle.

    The factors are evaluated while they are copied into tiles, so a transpose, a scaling or a
    gather in them costs nothing more. No BLAS is needed, and the threads are OpenMP's own.
    """
    product = as_product(loop)
    target, body = product.target, loop.nest[-1].body
    if len(accesses(body, target.array)) > 1:
        raise Illegal(f"the factors read {target.array}, which the product writes")
    if any(may_trap(bound) for inner in loop.nest[1:] for bound in inner.expressions):
        raise Illegal("the range of an inner loop may not exist if the loops around are empty")
    if any(may_trap(i) and product.column.variable in i.variables for i in target.indices):
        raise Illegal("the target's subscript may not exist past the last column")
    if product.column.start.factor(product.row.variable) not in (-1, 0, 1):
        raise Illegal("there may be gaps between the columns of one row and the next")
    (cells,) = nested([product.row, product.column], body)
    assert isinstance(cells, Loop)
    inside = Scope(scope.names, (*scope.loops, product.term))
    for each, around in ((cells, inside), (cells.nest[1], inside.inside(cells))):
        if not carried(each, around).is_none:
            raise Illegal(f"two rows or columns may share an element of {target.array}")
    return Block((replace(loop, schedule=Schedule.PRODUCT),))
