"""Finding out at run time how far a loop reaches into an array of unknown size."""

from dataclasses import replace

from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, Load
from tuner.ir.tree import Assign, Block, Loop, Scope, Statement
from tuner.transforms.loops.tidy import tidy


def inspector(loop: Loop, scope: Scope, array: str, dimension: int, highest: Load) -> Loop:
    """The loop without its results, which only raises `highest` to each subscript that it writes.

    for n in 0:N:               ->      for n in 0:N:
        bins[at[n]] += w[n]                 highest max= at[n]
    """

    def sliced(block: Block) -> Block:
        statements: list[Statement] = []
        for statement in block:
            if not isinstance(statement, Assign) or statement.target.array in loop.declared:
                statements.append(statement.with_blocks(map(sliced, statement.blocks)))
            elif statement.target.array == array:
                subscript = statement.target.indices[dimension]
                match statements:
                    case [*_, Assign(target, Index() as earlier)] if target == highest:
                        subscript = ex.greatest(earlier, subscript)
                        statements.pop()
                statements.append(Assign(highest, subscript, ex.MAX))
        return tidy(replace(block, statements=tuple(statements)), scope)

    found = replace(loop, body=sliced(loop.body))
    if found.reads & (loop.writes - loop.declared):
        raise Illegal(f"the size of {array} is not known, and its subscripts depend on the results")
    return found
