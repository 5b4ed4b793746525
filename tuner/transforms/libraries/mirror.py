"""Half of a symmetric matrix product, as `syrk` computes it."""

from dataclasses import replace

from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, Load, index
from tuner.ir.products import as_product
from tuner.ir.tree import Array, Assign, Block, If, Loop, Scope, nested
from tuner.transforms.libraries.pack import pack


def mirror(loop: Loop, scope: Scope) -> Block:
    """The sum is the same with row and column exchanged. The target may hold anything.

    for i in 0:N:                               packed for i in 0:N:
        for j in 0:N:                               for j in 0:i + 1:
            for k in 0:K:               ->              for k in 0:K: half[i, j] += ...
                c[i, j] += a[k, i] * a[k, j]    c[i, j] += half[i, j] or half[j, i]
    """
    product = as_product(loop)
    row, column, term, target = product.row, product.column, product.term, product.target
    if row.expressions != column.expressions or any(
        row.variable in bound.variables for bound in term.expressions
    ):
        raise Illegal("the product does not fill a square")
    if not product.is_symmetric or target.array in loop.reads:
        raise Illegal("the product is not symmetric")
    i, j, size = index(row.variable), index(column.variable), row.count
    name = scope.names.declare("half", Array(target.dtype, (size, size)))

    def half(first: Index, second: Index) -> Load:
        return Load(name, (first - row.start, second - row.start), target.dtype)

    (update,) = loop.nest[-1].body
    assert isinstance(update, Assign)
    lower, upper = replace(column, stop=i + 1), replace(column, start=i + 1)
    order = [term, row, lower] if term is loop else [row, lower, term]
    (sums,) = nested(order, Block((replace(update, target=half(i, j)),)))
    assert isinstance(sums, Loop)
    statements = (
        row.around(lower.around(Assign(half(i, j), ex.number(0, target.dtype)))),
        *pack(sums, scope),
        row.around(lower.around(replace(update, value=half(i, j)))),
        row.around(upper.around(replace(update, value=half(j, i)))),
    )
    if not term.count.terms and term.count.constant > 0:
        return Block(statements, (name,))
    return Block((If(ex.predicate(ex.LESS, term.start, term.stop), Block(statements, (name,))),))
