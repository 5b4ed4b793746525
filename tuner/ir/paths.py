"""Finding the loops of a tree, and making a tree with some part replaced."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tuner.errors import Illegal
from tuner.ir.tree import Block, Loop, Path, Program, Schedule, Scope, Statement

#: Gives what takes a loop's place. The temporaries of the result join the block around it.
LoopRewrite = Callable[[Loop, Scope], Block]
BlockRewrite = Callable[[Block, Scope], Block]


def loops(program: Program) -> Iterator[tuple[Path, Loop, Scope]]:
    """The last loop comes first, so that a rewrite leaves the paths of all but its inner loops."""

    def within(block: Block, path: Path, scope: Scope) -> Iterator[tuple[Path, Loop, Scope]]:
        for position, statement in reversed(list(enumerate(block))):
            if isinstance(statement, Loop):
                if statement.schedule is Schedule.PRODUCT:
                    continue
                yield (*path, position), statement, scope
            for number, inner in enumerate(statement.blocks):
                yield from within(inner, (*path, position, number), scope.inside(statement))

    return within(program.body, (), Scope(program.names))


def statement_at(program: Program, path: Path) -> Statement:
    statement = program.body.statements[path[0]]
    for block, position in zip(path[1::2], path[2::2], strict=True):
        statement = statement.blocks[block].statements[position]
    return statement


def rewrite_loop(program: Program, path: Path, rewrite: LoopRewrite) -> Program:
    def within(block: Block, path: Path, scope: Scope) -> Block:
        position, *rest = path
        statement = block.statements[position] if position < len(block) else None
        if statement and rest and rest[0] < len(statement.blocks):
            inner = list(statement.blocks)
            inner[rest[0]] = within(inner[rest[0]], tuple(rest[1:]), scope.inside(statement))
            new = Block((statement.with_blocks(inner),))
        elif isinstance(statement, Loop) and not rest and statement.schedule is Schedule.SERIAL:
            new = rewrite(statement, scope)
        else:
            raise Illegal("the program has no plain loop at this place")
        before, after = block.statements[:position], block.statements[position + 1 :]
        return Block((*before, *new, *after), block.locals + new.locals)

    names = program.names.copy()
    return replace(program, body=within(program.body, path, Scope(names)), names=names)


def rewrite_blocks(program: Program, rewrite: BlockRewrite, *, inner_first: bool) -> Program:
    """Rewrite every block. Packed products stay as they are."""

    def within(block: Block, scope: Scope) -> Block:
        block = block if inner_first else rewrite(block, scope)
        block = Block(tuple(inside(statement, scope) for statement in block), block.locals)
        return rewrite(block, scope) if inner_first else block

    def inside(statement: Statement, scope: Scope) -> Statement:
        if isinstance(statement, Loop) and statement.schedule is Schedule.PRODUCT:
            return statement
        return statement.with_blocks(within(b, scope.inside(statement)) for b in statement.blocks)

    names = program.names.copy()
    return replace(program, body=within(program.body, Scope(names)), names=names)
