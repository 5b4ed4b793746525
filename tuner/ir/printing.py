"""A loop tree as text for people."""

from collections.abc import Callable, Iterator, Mapping

from tuner.ir import dtypes
from tuner.ir.expressions import (
    ADD,
    MULTIPLY,
    Apply,
    Cast,
    Expr,
    Index,
    Literal,
    Load,
    Variable,
)
from tuner.ir.tree import Assign, Block, Call, If, Launch, Loop, Statement, Team, While


def show(
    block: Block,
    spell: Callable[[Expr], str] | None = None,
    comments: Mapping[Statement, str] | None = None,
) -> str:
    """`spell` writes whole expressions in another way, and `comments` are for assignments."""
    return "\n".join(_lines(block, spell or _bare, comments or {}))


def text(value: Expr) -> str:
    match value:
        case Variable(name) | Literal(name) | Load(name, ()):
            return name
        case Load(array, indices):
            return f"{array}[{', '.join(map(_bare, indices))}]"
        case Cast(inner, dtype, is_exact):
            is_plain = is_exact or (isinstance(inner, Literal) and dtype in dtypes.FLOATS)
            return text(inner) if is_plain else f"{dtype}({_bare(inner)})"
        case Index():
            return spell_sum(value, text)
    assert isinstance(value, Apply)
    return value.operation.format(*map(text, value.arguments))


def spell_sum(value: Index, spell: Callable[[Expr], str]) -> str:
    parts = [
        (factor < 0, spell(term) if abs(factor) == 1 else f"{abs(factor)} * {spell(term)}")
        for term, factor in value.terms
    ]
    parts.sort(key=lambda part: part[0])
    if value.constant or not parts:
        parts.append((value.constant < 0, str(abs(value.constant))))
    joined = "".join(f" {'-' if is_negative else '+'} {part}" for is_negative, part in parts)
    joined = joined.removeprefix(" + ").strip()
    return f"({joined})" if " " in joined else joined


def _bare(value: Expr) -> str:
    spelt = text(value)
    return spelt[1:-1] if spelt.startswith("(") and spelt.endswith(")") else spelt


def _arrangement(launch: Launch) -> str:
    tile, items = ("x".join(map(str, each)) or "1" for each in (launch.tile, launch.items))
    parts = [f"{tile} threads" if launch.lanes == 1 else f"{tile} groups of {launch.lanes} lanes"]
    parts += [f"{items} items each"] * (max(launch.items, default=1) > 1)
    parts += [f"unrolled by {launch.unroll}"] * bool(launch.unroll)
    return f"in blocks of {', '.join(parts)}"


def _lines(
    block: Block, spell: Callable[[Expr], str], comments: Mapping[Statement, str]
) -> Iterator[str]:
    if block.locals:
        yield f"local {', '.join(block.locals)}"
    for statement in block:
        match statement:
            case Assign(target, value, operator, is_atomic, margin):
                sign = {None: "", ADD: "+", MULTIPLY: "*"}.get(operator, (operator or "")[:3])
                comment = f"  # {comments[statement]}" if statement in comments else ""
                kind = "atomic " * is_atomic + "stream " * (margin is not None)
                yield f"{kind}{spell(target)} {sign}= {spell(value)}{comment}"
            case Loop(variable, start, stop, _, schedule):
                yield f"{schedule.value} {variable} in {spell(start)}:{spell(stop)}:"
            case While(condition):
                yield f"while {spell(condition)}:"
            case If(condition):
                yield f"if {spell(condition)}:"
            case Call(label, _, inputs, outputs):
                targets = f"{', '.join(sorted(outputs))} = " if outputs else ""
                yield f"{targets}call {label}({', '.join(sorted(inputs - outputs))})"
            case Team():
                yield "in one parallel region:"
            case Launch():
                yield f"kernel {_arrangement(statement)}:"
        for number, inner in enumerate(statement.blocks):
            if number and inner:
                yield "else:"
            yield from (f"    {line}" for line in _lines(inner, spell, comments))
