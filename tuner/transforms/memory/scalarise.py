"""Replacing a small temporary by one scalar for each of its elements."""

from tuner.analysis.accesses import accesses
from tuner.ir.paths import rewrite_blocks
from tuner.ir.tree import Block, Program, Scope


def scalarise(program: Program) -> Program:
    """For each temporary whose subscripts are all constants, as they are after `unroll`.

    t[0] = a[i]                     t_1 = a[i]
    t[1] = b[i]             ->      t_2 = b[i]
    c[i] = t[0] * t[1]              c[i] = t_1 * t_2
    """
    return rewrite_blocks(program, _scalarised, inner_first=False)


def _scalarised(block: Block, scope: Scope) -> Block:
    own: list[str] = []
    for name in block.locals:
        found = accesses(block, name) if scope.names.arrays[name].shape else []
        elements = dict.fromkeys(access.element for access in found)
        if not elements or any(i.terms for element in elements for i in element.indices):
            own.append(name)
            continue
        scalars = {element: scope.names.scalar(name, element.dtype) for element in elements}
        block = block.replace_loads(name, scalars.__getitem__)
        own += (scalar.array for scalar in scalars.values())
    return Block(block.statements, tuple(own))
