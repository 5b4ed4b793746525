"""A function around a statement that stays in Python, with the code before and after it as parts.

    def step(u, k):                         def step(u, k):
        v = u * u + 1.0                         v, = part_0(u)
        w = np.fft.rfft(v)          ->          w = np.fft.rfft(v)
        return abs(w) * k                       return part_1(k, w)

Each part is a function of its own, which is compiled or split in its turn.
"""

import ast
import copy
import re
import types
from collections.abc import Callable, Collection, Sequence
from typing import Any

from tuner.frontends import syntax
from tuner.frontends.syntax import statements_like

_PARTS, _HELPER, _UNBOUND, _LOCALS = "parts__", "helper__", "unbound__", "locals__"
#: With these a function cannot be taken apart, as its variables are more than its own.
_WHOLE = (ast.Global, ast.Nonlocal, ast.Yield, ast.YieldFrom, ast.Await)
_QUIET = re.compile(r"[\w.]*errstate\((\w+=.ignore.,? ?)*\)")
_INTROSPECTION = frozenset({"locals", "vars", "eval", "exec", "super", "dir"})
_NEVER_COMPILED = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Delete, ast.Try)


class Unassigned:
    """Stands for a variable without a value, so that it can be passed to a part."""


_UNASSIGNED = Unassigned()


def position_of(statement: ast.stmt, definition: syntax.Definition) -> int | None:
    """Of the function's own statement that a staged one came from. None if it cannot be split."""
    nodes = list(ast.walk(definition))
    is_whole = isinstance(definition, ast.Lambda) or any(isinstance(n, _WHOLE) for n in nodes)
    is_whole |= any(getattr(n, "attr", "").startswith("__") for n in nodes)
    if is_whole or syntax.loaded(definition) & _INTROSPECTION:
        return None
    place = statement.lineno, statement.col_offset
    found = (
        position
        for position, node in enumerate(nodes)
        if position and isinstance(node, ast.stmt) and (node.lineno, node.col_offset) == place
        if not hasattr(node, "is_glue")
    )
    return next(found, None)


def _without_glue(node: ast.stmt) -> ast.stmt:
    """A part that is split in its turn hands back the names that have no value, too."""
    if not hasattr(node, "is_glue"):
        return node
    names = "".join(
        f"{_LOCALS}().get({name!r}, {_UNBOUND}), " for name in sorted(syntax.loaded(node))
    )
    return statements_like(node, f"return ({names})")[0]


def _unassigning(names: Sequence[str]) -> str:
    return "".join(f"\nif {name} is {_UNBOUND}: del {name}" for name in names)


class Split:
    """`compiled` makes a part callable. With `helper`, the culprit's calls go through that."""

    def __init__(
        self,
        function: types.FunctionType,
        culprit: int,
        compiled: Callable[[types.FunctionType], Any],
        helper: Callable[[Any], Any] | None,
    ) -> None:
        node = syntax.definition(function)
        assert isinstance(node, ast.FunctionDef)
        self._function, self._node, self._compiled, self._helper = function, node, compiled, helper
        self._culprit = list(ast.walk(node))[culprit]
        self._changed = frozenset[str]().union(*map(syntax.assigned, node.body))
        self._own = self._changed.union(syntax.parameters(node))
        self._captured = syntax.captured(node)
        #: By the first statement of each.
        self.parts: dict[ast.stmt, Any] = {}

    def function(self, inlined: Collection[ast.stmt] = ()) -> Callable[..., Any]:
        """It takes all arguments by position. The `inlined` parts stay where they were."""
        original, node = self._function, self._node
        self._inlined, self._called = inlined, list[Any]()
        names = syntax.parameters(node)

        cells = {
            _PARTS: self._called,
            _HELPER: self._helper,
            _UNBOUND: _UNASSIGNED,
            _LOCALS: locals,
        }
        body = statements_like(node, _unassigning(names)) + self._block(node.body, frozenset())
        free = [*original.__code__.co_freevars, *cells]
        closure = [*(original.__closure__ or ()), *map(types.CellType, cells.values())]
        return self._defined(node, names, body, dict(zip(free, closure, strict=True)))

    def _defined(
        self, place: ast.stmt, names: Sequence[str], body: list[ast.stmt], cells: dict[str, Any]
    ) -> types.FunctionType:
        original = self._function
        text = f"def around({', '.join(cells)}):\n    def inner__({', '.join(names)}): body"
        (around,) = statements_like(place, text, body=body)
        code = compile(ast.Module([around], []), original.__code__.co_filename, "exec")
        for _ in range(2):
            code = next(each for each in code.co_consts if isinstance(each, types.CodeType))
        code = code.replace(co_name=original.__name__, co_qualname=original.__qualname__)
        closure = tuple(cells[name] for name in code.co_freevars)
        made = types.FunctionType(code, original.__globals__, None, None, closure)
        made.__dict__[syntax.DEFINITION] = around.body[0]  # type: ignore[attr-defined]
        return made

    def _block(self, statements: Sequence[ast.stmt], after: frozenset[str]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        run: list[ast.stmt] = []
        for position, node in enumerate(statements):
            if not self._stays(node):
                run.append(node)
                continue
            done += self._part(run, syntax.live_before(statements[position:], after))
            done.append(
                self._kept(node, syntax.live_before(statements[position + 1 :], after) | after)
            )
            run = []
        return done + self._part(run, after)

    def _stays(self, node: ast.stmt) -> bool:
        inside = list(ast.walk(node))
        is_jump = bool(syntax.jumps(node)) and not isinstance(node, ast.Return)
        is_foreign = self._culprit in inside or any(isinstance(n, _NEVER_COMPILED) for n in inside)
        is_seen = bool(syntax.assigned(node) & self._captured)
        return is_jump or is_foreign or is_seen or bool(syntax.read_later(node) & self._changed)

    def _kept(self, node: ast.stmt, after: frozenset[str]) -> ast.stmt:
        if isinstance(node, ast.With) and not _QUIET.fullmatch(ast.unparse(node.items[0])):
            return node  # It may swallow an exception, or change what NumPy does.
        if hasattr(node, "is_glue"):
            return _without_glue(node)
        if not syntax.blocks_of(node):
            return self._through_helper(node) if node is self._culprit and self._helper else node
        new, live = copy.copy(node), after | syntax.flow([node])[0]
        for name, block in zip(("body", "orelse"), syntax.blocks_of(node), strict=False):
            setattr(new, name, self._block(block, live))
        return new

    @staticmethod
    def _through_helper(node: ast.stmt) -> ast.stmt:
        node = copy.deepcopy(node)
        for call in [each for each in ast.walk(node) if isinstance(each, ast.Call)]:
            (wrapped,) = statements_like(call, f"{_HELPER}(called)", called=call.func)
            call.func = wrapped.value  # type: ignore[attr-defined]
        return node

    def _part(self, run: list[ast.stmt], after: frozenset[str]) -> list[ast.stmt]:
        kinds = (ast.BinOp, ast.AugAssign, ast.Call, ast.For, ast.While)
        has_work = any(isinstance(each, kinds) for node in run for each in ast.walk(node))
        if not has_work or run[0] in self._inlined:
            return [_without_glue(each) for each in run]
        returns = [at for at, node in enumerate(run) if isinstance(node, ast.Return)]
        run = run[: returns[0] + 1] if returns else run
        assigned = frozenset[str]().union(*map(syntax.assigned, run))
        results = frozenset[str]() if returns else assigned & after
        known = self._own.union(self._function.__code__.co_freevars)
        given = sorted(syntax.live_before(run, results) & known)
        listed = "".join(f"{name}, " for name in sorted(results))
        if run[0] not in self.parts:
            (glue,) = statements_like(run[-1], f"return ({listed})")
            glue.is_glue = True  # type: ignore[attr-defined]
            self.parts[run[0]] = self._compiled(self._defined(run[0], given, [*run, glue], {}))
        self._called.append(self.parts[run[0]])
        passed = (f"{_LOCALS}().get({n!r}, {_UNBOUND})" if n in self._own else n for n in given)
        call = f"{_PARTS}[{len(self._called) - 1}]({', '.join(passed)})"
        unset = _unassigning(sorted(results))
        return statements_like(
            run[0], f"return {call}" if returns else f"({listed}) = {call}{unset}"
        )
