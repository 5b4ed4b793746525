"""A loop tree as code that reads like its user's: Python's operators, plain names, source lines."""

import ast
import collections
import re
from collections.abc import Set
from dataclasses import replace

from tuner.ir import dtypes, printing
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Literal, Load, index
from tuner.ir.functions import ROUNDED
from tuner.ir.tree import Assign, Block, Loop, Program, Schedule, Statement

_PYTHON = {
    ex.SELECT: "({1} if {0} else {2})",
    ex.AND: "({0} and {1})",
    ex.OR: "({0} or {1})",
    ex.NOT: "(not {0})",
    ex.MODULO: "({0} % {1})",
    ex.POWER: "({0} ** {1})",
    f"{ROUNDED}({{0}})": "{0}",
}
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_NAMESPACE = re.compile(r"(\w*::)+")
_NUMBER = re.compile(r"_\d+(?=_|$)")
_COUNTERS = "ijklmn"
#: Index arithmetic with more characters is left out.
_LONG = 45
_LEFT_OUT = Index(((Literal("...", dtypes.INDEX), 1),))


def readable(program: Program) -> str:
    """It leaves out the temporaries' declarations, and how threads divide a range."""
    body = _plain(program.body)
    arrays = {name for statement in body for name in statement.arrays}
    given = {name for name in arrays if name not in program.body.declared}
    stems = collections.Counter(map(_stem, arrays))
    plain = {name: _stem(name) for name in arrays - given if stems[_stem(name)] == 1}
    counters = {s.variable for outer in body for s in outer.walk() if isinstance(s, Loop)}
    symbols = {name for statement in body for name in statement.variables} - counters
    plain = {name: stem for name, stem in plain.items() if stem not in symbols | counters}
    plain |= {n: n.replace("__return", "result") for n in given if "result" not in arrays | symbols}
    lines: dict[Statement, str] = {}
    body = _with_plain_counters(body, {*arrays, *plain.values(), *symbols}, program, lines)

    def spell(value: Expr) -> str:
        text = _NAMESPACE.sub("", printing.text(_in_python(value)))
        text = _NAME.sub(lambda name: plain.get(name[0], name[0]), text)
        try:
            return ast.unparse(ast.parse(text, mode="eval")).replace("...", "⋯")
        except (SyntaxError, RecursionError):
            return text

    return printing.show(body, spell, lines)


def _stem(name: str) -> str:
    return _NUMBER.sub("", name)


def _plain(block: Block) -> Block:
    whole = map(_undivided, block)
    statements = [_brief(each.with_blocks(map(_plain, each.blocks))) for each in whole]
    unused = set(block.locals) - Block(tuple(statements)).reads
    kept = (s for s in statements if not (isinstance(s, Assign) and s.target.array in unused))
    return Block(tuple(kept))


def _brief(statement: Statement) -> Statement:
    """Without long bounds, and without long choices between subscripts, such as a sweep has."""
    match statement:
        case Loop(start=start, stop=stop):
            start, stop = (_LEFT_OUT if _is_long(bound) else bound for bound in (start, stop))
            return replace(statement, start=start, stop=stop)
        case Assign(Load(_, (), dtypes.INDEX), value, None) if _is_long(value):
            if not any(load.indices for load in value.loads()):
                return replace(statement, value=_LEFT_OUT)
    return statement


def _is_long(value: Expr) -> bool:
    return len(printing.text(value)) > _LONG


def _undivided(statement: Statement) -> Statement:
    """A loop over the threads' parts, around a loop over one part, as one parallel loop."""
    if not isinstance(statement, Loop) or statement.schedule is not Schedule.THREADS:
        return statement
    match inner := statement.body.statements:
        case (Loop(variable, body=pieces),) if _stem(variable) == "turn":
            inner = pieces.statements
    match inner:
        case (Loop(start=Index(((Apply(ex.MAX, (Index() as start, _)), 1),), 0)) as loop,):
            match loop.stop:
                case Index(((Apply(ex.MIN, (Index() as stop, _)), 1),), 0):
                    whole = replace(loop, start=start, stop=stop, schedule=Schedule.THREADS)
                    return statement if statement.variable in whole.variables else whole
    return statement


def _with_plain_counters(
    block: Block, taken: Set[str], program: Program, lines: dict[Statement, str], line: str = ""
) -> Block:
    """Also notes in `lines` where each new assignment to an array comes from."""
    statements = []
    for statement in block:
        names, own = taken, line
        if isinstance(statement, Loop):
            old, own = statement.variable, program.sources.get(statement.variable, line)
            inside = {s.variable for s in statement.walk() if isinstance(s, Loop)} - {old}
            stem = _stem(old)
            options = [c + stem[1:] for c in _COUNTERS] if stem.split("_")[0] == "i" else [stem]
            new = next((n for n in options if n not in taken and n not in inside), old)
            body = statement.body.substitute({old: index(new)})
            statement, names = replace(statement, variable=new, body=body), taken | {new}
        inner = [_with_plain_counters(b, names, program, lines, own) for b in statement.blocks]
        statements.append(statement.with_blocks(inner))
        if isinstance(statement, Assign) and (note := _lines_of(statement, own, program)):
            lines[statements[-1]] = note
    return Block(tuple(statements))


def _lines_of(assign: Assign, line: str, program: Program) -> str:
    sources = {each.source for each in assign.value.parts() if isinstance(each, Apply)}
    sources |= {line} if assign.target.indices else set()
    if len({each.rpartition(":")[0] for each in (*program.sources.values(), *sources) if each}) > 1:
        return ", ".join(sorted(filter(None, sources)))
    numbers = sorted({int(source.rpartition(":")[2]) for source in sources if source})
    return f"line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}" if numbers else ""


def _in_python(value: Expr) -> Expr:
    inner = tuple(map(_in_python, value.operands))
    if isinstance(value, Index):
        factors = (factor for _, factor in value.terms)
        return replace(value, terms=tuple(zip(inner, factors, strict=True)))
    if isinstance(value, Load):
        return replace(value, indices=tuple(each for each in inner if isinstance(each, Index)))
    if isinstance(value, Apply):
        is_whole = value.operation == ex.DIVIDE and value.dtype in dtypes.INTEGERS
        operation = "({0} // {1})" if is_whole else _PYTHON.get(value.operation, value.operation)
        return Apply(operation, inner, value.dtype)
    return value.with_operands(inner)
