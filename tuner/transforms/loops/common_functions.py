"""Computing once the slow functions that several nests would each compute."""

import collections
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tuner.analysis.accesses import may_trap
from tuner.analysis.cost import calls_functions
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir.expressions import Expr, Index, Load, index
from tuner.ir.paths import rewrite_blocks
from tuner.ir.tree import Array, Assign, Block, Loop, Program, Schedule, Scope, Statement, nested
from tuner.transforms.loops.tabulate import spans_an_array

#: Gives what stands for a value inside a nest of loops, or None.
_Replacement = Callable[[tuple[Loop, ...], Expr], Expr | None]


class _Field(NamedTuple):
    """A value for each point of a box. Two nests that compute equal fields get equal numbers."""

    #: Its counters are named by their depth.
    value: Expr
    ranges: tuple[tuple[Index, Index], ...]
    #: The position of the last statement before it that writes something that it reads.
    since: int


def common_functions(program: Program, least: int) -> Program:
    """For a function that at least so many nests of a block certainly compute, over the same
    ranges and from data that stays as it is between them.

                                                    for i in 0:N: common[i] = exp(t[i])
        for i in 0:N: p[i] *= exp(t[i])     ->      for i in 0:N: p[i] *= common[i]
        for i in 0:N: q[i] *= exp(t[i])             for i in 0:N: q[i] *= common[i]
    """
    shared = functools.partial(_with_tables, least=max(least, 2))
    result = rewrite_blocks(program, shared, inner_first=True)
    if result.names.arrays.keys() == program.names.arrays.keys():
        raise Illegal(f"no function is computed alike by {least} nests")
    return result


def _with_tables(block: Block, scope: Scope, least: int) -> Block:
    users: dict[_Field, set[int]] = collections.defaultdict(set)
    tables: dict[_Field, str] = {}
    fills: dict[int, list[Statement]] = collections.defaultdict(list)

    def count(position: int, field: _Field, nest: tuple[Loop, ...], value: Expr) -> None:
        users[field].add(position)

    def look_up(position: int, field: _Field, nest: tuple[Loop, ...], value: Expr) -> Load | None:
        if len(users[field]) < least or value.dtype is None:
            return None
        if is_new := field not in tables:
            tables[field] = scope.names.declare("common", Array(value.dtype, (None,) * len(nest)))
        element = Load(tables[field], tuple(index(e.variable) - e.start for e in nest), value.dtype)
        fills[position] += nested(nest, Block((Assign(element, value),))) if is_new else ()
        return element

    if sum(isinstance(each, Loop) for each in block) < least:
        return block
    list(_visited(block, count))
    readers = list(_visited(block, look_up))
    statements = (each for n, reader in enumerate(readers) for each in (*fills[n], reader))
    return Block(tuple(statements), (*block.locals, *tables.values())) if tables else block


def _visited(
    block: Block, visit: Callable[[int, _Field, tuple[Loop, ...], Expr], Expr | None]
) -> Iterator[Statement]:
    """Each statement, with its fields replaced by what `visit` gives for them."""
    last_writes: dict[str, int] = {}

    def replacement(position: int, nest: tuple[Loop, ...], value: Expr) -> Expr | None:
        if value.dtype not in dtypes.FLOATS or not calls_functions(value):
            return None
        inputs = value.arrays.union(*(bound.arrays for e in nest for bound in e.expressions))
        if inputs & nest[0].writes or any(e.variable not in value.variables for e in nest):
            return None
        counters = {each.variable: index(f"<{depth}>") for depth, each in enumerate(nest)}
        since = max((last_writes.get(name, -1) for name in inputs), default=-1)
        field = _Field(value.substitute(counters), tuple((e.start, e.stop) for e in nest), since)
        return visit(position, field, nest, value) if spans_an_array(nest, nest[-1]) else None

    for position, statement in enumerate(block):
        yield _replaced(statement, (), functools.partial(replacement, position))
        last_writes |= dict.fromkeys(statement.writes, position)


def _replaced(statement: Statement, nest: tuple[Loop, ...], new: _Replacement) -> Statement:
    """Within boxes of plain loops, and under no branch."""
    if isinstance(statement, Assign) and nest:
        parts = functools.partial(new, nest)
        return replace(statement, value=statement.value.replace_certain_parts(parts))
    if not isinstance(statement, Loop) or statement.schedule is not Schedule.SERIAL:
        return statement
    outer = {each.variable for each in nest}
    if any(may_trap(bound) or outer & bound.variables for bound in statement.expressions):
        return statement
    inside = tuple(_replaced(each, (*nest, statement), new) for each in statement.body)
    return replace(statement, body=Block(inside, statement.body.locals))
