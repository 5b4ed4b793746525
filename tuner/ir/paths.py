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


def blocks(program: Program) -> Iterator[tuple[Path, Block, Scope]]:
    """The last comes first, and each after those inside it."""

    def within(block: Block, path: Path, scope: Scope) -> Iterator[tuple[Path, Block, Scope]]:
        for position, statement in reversed(list(enumerate(block))):
            for number, inner in enumerate(statement.blocks):
                yield from within(inner, (*path, position, number), scope.inside(statement))
        yield path, block, scope

    return within(program.body, (), Scope(program.names))


def statement_at(program: Program, path: Path) -> Statement:
    statement = program.body.statements[path[0]]
    for block, position in zip(path[1::2], path[2::2], strict=True):
        statement = statement.blocks[block].statements[position]
    return statement


def block_at(program: Program, path: Path) -> Block:
    """`path` is that of any of its statements, without the last number."""
    return statement_at(program, path[:-1]).blocks[path[-1]] if path else program.body


def rewrite_loop(program: Program, path: Path, rewrite: LoopRewrite) -> Program:
    def in_place(block: Block, position: int, scope: Scope) -> Block:
        match block.statements[position:]:
            case (Loop(schedule=Schedule.SERIAL) as loop, *after):
                new = rewrite(loop, scope)
                return Block(
                    (*block.statements[:position], *new, *after), block.locals + new.locals
                )
        raise Illegal("the program has no plain loop at this place")

    return _rewrite_at(program, path, in_place)


def rewrite_run(program: Program, path: Path, count: int, rewrite: BlockRewrite) -> Program:
    """Of `count` statements, as a block with the temporaries that nothing else uses."""

    def in_place(block: Block, position: int, scope: Scope) -> Block:
        inside = range(position, position + count)
        if not inside or inside.stop > len(block):
            raise Illegal("the program has too few statements at this place")
        own = [n for n, users in block.users().items() if users and all(u in inside for u in users)]
        new = rewrite(Block(block.statements[position : inside.stop], tuple(own)), scope)
        statements = (*block.statements[:position], *new, *block.statements[inside.stop :])
        return Block(statements, (*(n for n in block.locals if n not in own), *new.locals))

    return _rewrite_at(program, path, in_place)


def _rewrite_at(
    program: Program, path: Path, rewrite: Callable[[Block, int, Scope], Block]
) -> Program:
    def within(block: Block, path: Path, scope: Scope) -> Block:
        position, *rest = path
        if not rest:
            return rewrite(block, position, scope)
        statements = list(block)
        if position >= len(block) or not rest[1:] or rest[0] >= len(statements[position].blocks):
            raise Illegal("the program has no plain loop at this place")
        statement, inner = statements[position], list(statements[position].blocks)
        inner[rest[0]] = within(inner[rest[0]], tuple(rest[1:]), scope.inside(statement))
        statements[position] = statement.with_blocks(inner)
        return replace(block, statements=tuple(statements))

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
