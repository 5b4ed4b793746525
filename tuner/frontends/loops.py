"""Loops that stand for statements which DaCe would run in another order, or not at all."""

import ast
from typing import Any

from dace.frontend.python.newast import ProgramVisitor

from tuner.frontends import operands as ops
from tuner.frontends import syntax


def counted_upwards(loop: Any) -> list[ast.stmt]:
    """A loop whose step may be negative, as one that counts its iterations."""
    start, _, step = names = [f"{part}__{loop.lineno}" for part in ("start", "stop", "step")]
    variable, count = loop.target.id, f"count__{loop.lineno}"
    limits = zip(names, loop.iter.args, strict=True)
    before = [syntax.assignment(name, value, loop) for name, value in limits]
    counted = _parsed(f"for {count} in range(-(({start} - {names[1]}) // {step})): pass", loop)
    own = f"{variable}__{loop.lineno}_value"
    first = _parsed(f"{own} = {start} + {count} * {step}", loop)
    counted.body = [first, *(syntax.renamed(each, {variable: own}) for each in loop.body)]
    counted.orelse = loop.orelse
    return [*before, counted]


def scatter(parser: ProgramVisitor, target: Any, value: str) -> ast.stmt | None:
    """`a[rows] = value` in order, as the last of repeated indices wins in NumPy."""
    parts = getattr(target.slice, "elts", [target.slice])
    shapes = [parser.function.bounds.shape(part) for part in parts]
    count = sum(map(bool, shapes))
    others = parts[count:]
    if not all(len(shape) == 1 for shape in shapes[:count]):
        return None
    rank = len(parser.function.bounds.shape(target.value))
    scalars = sum(not isinstance(each, ast.Slice) for each in others)
    has_rows = len(ops.shape(parser, value)) == rank - count - scalars + 1
    if not has_rows or ops.shape(parser, value)[0] == 1:
        return None
    k = f"place__{target.lineno}_{target.col_offset}"
    source = parser.spelt(value, target).id
    loop = _parsed(f"for {k} in range(len({parts[0].id})): _[0] = {source}[{k}]", target)
    rows = [ast.Subscript(part, syntax.name(k), ast.Load()) for part in parts[:count]]
    element = ast.Subscript(target.value, ast.Tuple([*rows, *others], ast.Load()), ast.Store())
    loop.body[0].targets = [syntax.placed(element, target)]
    return loop


def _parsed(code: str, place: ast.AST) -> Any:
    statement = ast.parse(code).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement
