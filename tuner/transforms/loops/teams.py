"""One parallel region around a loop that runs parallel loops again and again."""

from dataclasses import replace

from tuner.errors import Illegal
from tuner.ir.tree import Block, Loop, Program, Schedule, Statement, Team, While


def team_up(program: Program) -> Program:
    """The threads wait for the next parallel loop, and are not called together anew for each.

        for t in 0:T:                       in one parallel region:
            parallel for i: ...     ->          for t in 0:T:
            parallel for j: ...                     parallel for i: ...

    Nothing changes its order. A call stays outside, as a library has threads of its own.
    """
    body = _teamed(program.body)
    if not any(isinstance(each, Team) for statement in body for each in statement.walk()):
        raise Illegal("no loop holds a parallel loop")
    return replace(program, body=body)


def _teamed(block: Block) -> Block:
    return replace(block, statements=tuple(map(_in_team, block)))


def _in_team(statement: Statement) -> Statement:
    if isinstance(statement, Team) or _is_parallel(statement):
        return statement
    if isinstance(statement, Loop | While) and not statement.has_calls:
        return Team(Block((statement,))) if any(map(_is_parallel, statement.walk())) else statement
    return statement.with_blocks(map(_teamed, statement.blocks))


def _is_parallel(statement: Statement) -> bool:
    return isinstance(statement, Loop) and statement.schedule in (
        Schedule.THREADS,
        Schedule.PRODUCT,
    )
