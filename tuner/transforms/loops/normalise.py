"""The normal form of a tree, in which it no longer matters how the program was spelt."""

import functools

from tuner.ir.paths import rewrite_blocks
from tuner.ir.tree import Block, Program
from tuner.transforms.fusion.inline import inline
from tuner.transforms.loops.conditions import drop_repeated_tests
from tuner.transforms.loops.tidy import align, tidy
from tuner.transforms.memory.privatise import privatise

_MOST_ROUNDS = 8


def normalise(program: Program, recompute: int = 0) -> Program:
    """A cheap temporary with up to `recompute` reads is inlined, and so computed several times."""
    inlined = functools.partial(inline, recompute=recompute)
    tidied = functools.partial(tidy, is_exact=program.is_exact)
    for _ in range(_MOST_ROUNDS):
        before = _outline(program.body)
        program = rewrite_blocks(program, tidied, inner_first=True)
        program = rewrite_blocks(program, privatise, inner_first=False)
        program = rewrite_blocks(
            program, lambda block, scope: tidied(inlined(block, scope), scope), inner_first=True
        )
        if _outline(program.body) == before:
            break
    program = rewrite_blocks(program, drop_repeated_tests, inner_first=True)
    return rewrite_blocks(program, align, inner_first=False)


def _outline(block: Block) -> tuple[object, ...]:
    return (block.locals, *(tuple(map(_outline, statement.blocks)) for statement in block))
