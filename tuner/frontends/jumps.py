"""Rewrites `return`, `break` and `continue` as flags, which leaves only loops and branches.

A `while` loop then tests a single name. A `for` loop that can be left has the name of its flag in
the attribute `stop`. Neither has an `else`. A `while` loop that only counts has its form as a `for`
loop in the attribute `counting`.
"""

import ast
import copy
import functools
import itertools
from collections.abc import Sequence

from tuner.frontends import syntax
from tuner.frontends.counting import counting
from tuner.frontends.syntax import statements_like

RESULT, _RETURNED = "result__", "returned__"
_numbers = itertools.count()


def hidden_name(stem: str) -> str:
    return f"{stem}__{next(_numbers)}"


@functools.lru_cache(512)
def structured(node: syntax.Definition) -> list[ast.stmt]:
    """The function's body, which leaves what it returns in `RESULT`."""
    body = [*syntax.body_of(node), *statements_like(node, "return None")]
    return statements_like(node, f"{_RETURNED} = False") + _block(body, ())


def _block(statements: Sequence[ast.stmt], loops: tuple[tuple[str, str], ...]) -> list[ast.stmt]:
    """Each loop around them has a flag for leaving it, and one for skipping the rest of a turn."""
    done: list[ast.stmt] = []
    for position, node in enumerate(statements):
        rest, kinds = statements[position + 1 :], syntax.jumps(node)
        match node:
            case ast.Return(value):
                flags = " = ".join([_RETURNED, *(stop for stop, _ in loops)])
                text = f"{RESULT} = value\n{flags} = True"
                return done + statements_like(node, text, value=value or ast.Constant(None))
            case ast.Break() | ast.Continue():
                flag = loops[-1][isinstance(node, ast.Continue)]
                return done + statements_like(node, f"{flag} = True")
            case ast.Raise():
                return [*done, node]
            case ast.If(_, body, orelse) if kinds and (_leaves(body) or _leaves(orelse)):
                new = copy.copy(node)
                new.body, new.orelse = (_block([*each, *rest], loops) for each in (body, orelse))
                return [*done, new]
            case ast.With(_, body) if kinds:
                new_with = copy.copy(node)
                new_with.body = _block([*body, *rest], loops)
                return [*done, new_with]
            case ast.For() | ast.While():
                done += _loop(node, loops)
                if _leaves([node]):
                    return done
            case _:
                done.append(other := copy.copy(node))
                for name, block in zip(("body", "orelse"), syntax.blocks_of(node), strict=False):
                    setattr(other, name, _block(block, loops))
        if kinds and rest:
            flags = " or ".join(loops[-1]) if loops else _RETURNED
            return done + statements_like(
                rest[0], f"if not ({flags}): rest", rest=_block(rest, loops)
            )
    return done


def _leaves(statements: Sequence[ast.stmt]) -> bool:
    match statements[-1:]:
        case [ast.Return() | ast.Break() | ast.Continue() | ast.Raise()]:
            return True
        case [ast.If(_, body, orelse)]:
            return _leaves(body) and _leaves(orelse)
        case [ast.While(ast.Constant(value), body)]:
            return bool(value) and not any(ast.Break in syntax.jumps(each) for each in body)
    return False


def _loop(node: ast.For | ast.While, loops: tuple[tuple[str, str], ...]) -> list[ast.stmt]:
    stop, skip, going = map(hidden_name, ("stop", "skip", "going"))
    kinds = frozenset[type]().union(*map(syntax.jumps, node.body))
    body = _block(node.body, (*loops, (stop, skip)))
    parts: dict[str, ast.AST | list[ast.stmt]] = {
        "body": body,
        "otherwise": _block(node.orelse, loops),
    }
    if isinstance(node, ast.While):
        parts["test"] = node.test
        header = f"{going} = not not test\nwhile {going}:"
        footer = f"    {going} = not {stop} and not not test"
    else:
        parts |= {"target": node.target, "iterable": node.iter}
        header, footer = "for target in iterable:", ""
    is_left = bool(kinds - {ast.Continue})
    reset = f"{stop} = {skip} = False"
    last = f"if not {stop}: otherwise" if node.orelse else ""
    lines = [f"{stop} = False", header, f"    {reset}", "    body", footer, last]
    found = statements_like(node, "\n".join(lines), **parts)
    if is_left and isinstance(node, ast.For):
        found[1].stop = stop  # type: ignore[attr-defined]
    if isinstance(node, ast.While):
        found[2].counting = counting(node, body, hidden_name("steps"))  # type: ignore[attr-defined]
    return found
