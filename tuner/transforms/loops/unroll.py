"""Writing a short loop out."""

from tuner.errors import Illegal
from tuner.ir.tree import Block, Loop, Scope
from tuner.transforms.loops.jam import iteration

LONGEST = 16


def unroll(loop: Loop, scope: Scope) -> Block:
    """Its length is a small constant. The loop around it may then be innermost, and run in lanes.

    for n in 0:2:                   ->      s += a[table[i, 0]]
        s += a[table[i, n]]                 s += a[table[i, 1]]
    """
    if loop.count.terms or loop.count.constant > LONGEST:
        raise Illegal(f"the length of the loop is no constant of at most {LONGEST}")
    copies = [iteration(loop, loop.start + turn, scope) for turn in range(loop.count.constant)]
    return Block(
        tuple(each for copy in copies for each in copy),
        tuple(name for copy in copies for name in copy.locals),
    )
