"""A matrix product in cache and register tiles."""

from dataclasses import replace

from tuner.analysis.accesses import accesses, may_trap
from tuner.analysis.dependences import may_meet
from tuner.analysis.polyhedra import Counters
from tuner.errors import Illegal
from tuner.ir.products import as_product
from tuner.ir.tree import Block, Loop, Schedule, Scope


def pack(loop: Loop, scope: Scope) -> Block:
    """The nest is `c[i, j] += left(i, k) * right(k, j)`, where `j` or `k` may run over a triangle.

    The factors are evaluated while they are copied into tiles, so a transpose, a scaling or a
    gather in them costs nothing more. No BLAS is needed, and the threads are OpenMP's own.
    """
    product = as_product(loop)
    if any(may_trap(bound) for inner in loop.nest[1:] for bound in inner.expressions):
        raise Illegal("the range of an inner loop may not exist if the loops around are empty")
    if any(may_trap(each) for each in product.target.indices):
        raise Illegal("the target's subscript may not exist outside the product's range")
    name, i, j = product.target.array, product.row.variable, product.column.variable
    write, *reads = sorted(accesses(Block((loop,)), name), key=lambda access: not access.is_write)
    if any(may_meet(write, read, scope, loop.writes, lambda *_: "true") for read in reads):
        raise Illegal(f"the factors may read what the product writes to {name}")

    def is_apart(one: Counters, other: Counters) -> str:
        return f"({one[i]} != {other[i]} or {one[j]} != {other[j]})"

    if may_meet(write, write, scope, loop.writes, is_apart):
        raise Illegal(f"two rows or columns may share an element of {name}")
    return Block((replace(loop, schedule=Schedule.PRODUCT),))
