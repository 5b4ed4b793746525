"""What one attempt at staging a function has learnt for the next."""

import ast
import functools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.frontends.jumps import hidden_name
from tuner.frontends.library.python import counted
from tuner.frontends.syntax import statements_like
from tuner.frontends.trace import current
from tuner.frontends.values import Counted, Refusal
from tuner.ir.expressions import index

#: The most first turns of a loop that are staged apart, and the longest period that is unrolled.
_MOST_PEELED, _LONGEST_PERIOD = 2, 6


class StageAgain(Exception):
    """The plans have changed."""


@dataclass
class Plans:
    """Each rewrite keeps the meaning of its statement, wherever that is staged."""

    rewritten: dict[ast.stmt, list[ast.stmt]] = field(default_factory=dict)
    #: The loops that are written out, each with what refused to be in a compiled one.
    unrolled: dict[ast.stmt, Refusal] = field(default_factory=dict)
    #: The branches that take the rest of their block into both of their sides.
    widened: set[ast.stmt] = field(default_factory=set)
    #: The branches that are decided as in the example call.
    settled: set[ast.stmt] = field(default_factory=set)
    #: The `while` loops that stay such, although they only count.
    uncounted: set[ast.stmt] = field(default_factory=set)
    #: For a number that a loop carries, a sample of the type that holds all its values.
    types: dict[Hashable, Any] = field(default_factory=dict)
    #: The arrays that a loop carries from one turn to the next under one name.
    moving: set[Hashable] = field(default_factory=set)

    #: For each function, the names that may be read while they have no value.
    flagged: dict[ast.AST, set[str]] = field(default_factory=dict)

    def widen(self, branch: ast.stmt) -> bool:
        return _add(self.widened, branch)

    def settle(self, branch: ast.stmt) -> bool:
        return _add(self.settled, branch)

    def peel(self, loop: ast.stmt) -> bool:
        """Stage its first turn apart, which settles types and leaves the caller's arrays behind."""
        count = getattr(loop, "peeled", 0)
        if count == _MOST_PEELED or loop in self.rewritten:
            return False
        if isinstance(loop, ast.While):
            text = "if going:\n    body\n    while going: body"
            found = statements_like(loop, text, going=loop.test, body=loop.body)
        else:
            assert isinstance(loop, ast.For)
            steps = hidden_name("steps")
            text = (
                f"{steps} = of(iterable)\nif has_any({steps}):\n    target = item({steps}, 0)\n"
                f"    body\n    for target in rest({steps}): body"
            )
            if hasattr(loop, "stop"):
                text = text.replace("if has_any", f"if not {loop.stop} and has_any")
            found = statements_like(loop, text, **_parts(loop))
        inner = found[-1].body[-1]  # type: ignore[attr-defined]
        vars(inner).update(_marks(loop), peeled=count + 1)
        self.rewritten[loop] = found
        return True

    def unroll_period(self, loop: ast.stmt, sources: Mapping[str, str]) -> bool:
        """For a loop whose turns pass arrays round between names, as `a, b = b, a` does.

        After a whole period each name has its own array again, so nothing needs copying.
        """
        period = math.lcm(*(_cycle(name, sources) for name in sources))
        if period > _LONGEST_PERIOD or _marks(loop).keys() - {"peeled"}:
            return False
        names, others = ", ".join(sources), ", ".join(sources.values())
        if isinstance(loop, ast.For):
            steps, count, turn = map(hidden_name, ("steps", "count", "turn"))
            lines = [f"{steps} = of(iterable)", f"{count} = length({steps})"]
            lines.append(f"for {turn} in upto({count} // {period}):")
            for n in range(period):
                lines += [f"    target = item({steps}, {turn} * {period} + {n})", "    body"]
            for n in range(period - 1):
                last = f"target = item({steps}, {count} // {period} * {period} + {n})"
                own = [
                    f"if {count} - {count} // {period} * {period} > {n}:",
                    f"    {last}",
                    "    body",
                ]
                lines += ["    " * n + line for line in own]
            found = statements_like(loop, "\n".join(lines), **_parts(loop))
        else:
            assert isinstance(loop, ast.While)
            phase = hidden_name("phase")
            lines = [f"{phase} = 0", "pass", "while going:", "    body", f"    {phase} = 1"]
            for n in range(2, period + 1):
                lines += ["    if going:", "        body", f"        {others} = {names}"]
                lines += [f"        {phase} = {n % period}", f"    {names} = {others}"]
            for n in range(period - 1):
                lines += [
                    "    " * n + f"if {phase} > {n}:",
                    "    " * (n + 1) + f"{names} = {others}",
                ]
            found = statements_like(loop, "\n".join(lines), going=loop.test, body=loop.body)
        found[2].is_period = True  # type: ignore[attr-defined]
        self.rewritten[loop] = found
        return True


@functools.lru_cache(512)
def one_turn(loop: ast.For) -> tuple[str, list[ast.stmt]]:
    """For a loop that is written out: a name for its item, and what it does with one."""
    item = hidden_name("item")
    text = f"if not {getattr(loop, 'stop', False)}:\n    target = {item}\n    body"
    return item, statements_like(loop, text, target=loop.target, body=loop.body)


def _add(marked: set[ast.stmt], node: ast.stmt) -> bool:
    is_new = node not in marked
    marked.add(node)
    return is_new


def _marks(loop: ast.stmt) -> dict[str, Any]:
    return {
        name: getattr(loop, name) for name in ("stop", "peeled", "is_period") if hasattr(loop, name)
    }


def _cycle(name: str, sources: Mapping[str, str]) -> int:
    length, other = 1, sources[name]
    while other != name:
        length, other = length + 1, sources[other]
    return length


def _parts(loop: ast.For) -> dict[str, Any]:
    from_here = {"of": _of, "has_any": _has_any, "item": _item, "rest": _rest}
    functions = from_here | {"length": len, "upto": range}
    parts = {name: ast.Constant(function) for name, function in functions.items()}  # type: ignore[arg-type]
    return parts | {"target": loop.target, "iterable": loop.iter, "body": loop.body}


def _of(iterable: Any) -> Any:
    return counted(iterable) or list(iterable)


def _has_any(steps: Any) -> Any:
    if isinstance(steps, Counted) and current.get().bounds.proves(steps.count - 1, may_divide=True):
        return True
    return steps


def _item(steps: Any, position: Any) -> Any:
    if not isinstance(steps, Counted):
        return steps[position]
    return steps.item(index(position) if isinstance(position, int) else position.element)


def _rest(steps: Any) -> Any:
    if not isinstance(steps, Counted):
        return steps[1:]
    return Counted(steps.count - 1, lambda at: steps.item(at + 1), steps.sources)
