"""Staging Python's statements, but for loops. A branch is compiled unless its course is known."""

import ast
import contextlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tuner.frontends import checks, jumps, syntax, writes
from tuner.frontends.assignments import Assigner
from tuner.frontends.expressions import negated
from tuner.frontends.library.operands import is_plain, tensor
from tuner.frontends.merging import BranchMerge, Mismatch
from tuner.frontends.outside import Outside
from tuner.frontends.plans import Plans, StageAgain
from tuner.frontends.scopes import Activation, Closure
from tuner.frontends.spelling import literal
from tuner.frontends.trace import Trace
from tuner.frontends.values import (
    Aliased,
    Instance,
    PythonError,
    Refusal,
    Tensor,
    is_number,
)
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index
from tuner.ir.tree import Block, If, Statement

Names = frozenset[str]
_DEEPEST_CALL = 24


class Raised(PythonError):
    """The function raises an exception whenever it gets here."""

    def __init__(self, exception: Instance) -> None:
        super().__init__(f"it raises {exception.kind.__name__} for these arguments")
        self.exception = exception


class Unbound(Refusal):
    """A name has no value yet, though an earlier turn of a loop may have given it one."""


class StatementStager(Assigner):
    def __init__(self, trace: Trace, outside: Outside, plans: Plans) -> None:
        super().__init__(trace, outside)
        self._plans = plans
        #: What the loops that are written out go through, and how far each has come.
        self._unrolling: list[list[Any]] = []

    def run(self, function: Closure, arguments: dict[str, Any]) -> Any:
        if len(self.stack) > _DEEPEST_CALL:
            raise Refusal("a function calls itself. Write a loop")
        body = jumps.structured(function.node)
        names = frozenset(arguments).union(*map(syntax.assigned, body))
        self.stack.append(Activation(function, function.parent, names))
        place = self.trace.place, self.trace.statement
        try:
            for name in sorted(self._plans.flagged.get(function.node, ())):
                self.scope.flags[name] = flag = self.trace.allocate((), "bool", f"has_{name}")
                flag.storage.is_cell = True  # type: ignore[union-attr]
                writes.assign(flag, tensor(False))
            for name, value in arguments.items():
                self._bind(name, value)
            self._block(body, frozenset([jumps.RESULT]))
            return self.scope.variables.get(jumps.RESULT)
        finally:
            self.stack.pop().has_returned = True
            self.trace.place, self.trace.statement = place

    def _block(self, statements: Sequence[ast.stmt], after: Names) -> None:
        rest, lasting = list(statements), syntax.captured(self.scope.function.node)
        while rest:
            node = rest.pop(0)
            if node in self._plans.rewritten:
                rest[:0] = self._plans.rewritten[node]
                continue
            with self._at(node):
                if isinstance(node, ast.If):
                    inside, rest = (rest, []) if node in self._plans.widened else ([], rest)
                    self._if(node, inside, syntax.live_before(rest, after) | lasting)
                elif isinstance(node, ast.For | ast.While):
                    self._loop(node, syntax.live_before(rest, after) | lasting)
                elif isinstance(node, ast.With):
                    if not all(
                        isinstance(self.value(e.context_expr), np.errstate) for e in node.items
                    ):
                        raise Refusal("`with` is not compiled. Put it around the call")
                    rest[:0] = node.body
                else:
                    self._simple(node)

    @contextlib.contextmanager
    def _at(self, node: ast.stmt) -> Iterator[None]:
        """What Python or NumPy would raise there becomes a refusal with the place."""
        scope = self.scope
        scope.statement = self.trace.statement = node
        self.trace.place = scope.file, node.lineno
        try:
            try:
                yield
            except (Refusal, StageAgain):
                raise
            except UnboundLocalError as error:
                raise Unbound(f"{error}. Give it one before") from None
            except Exception as error:
                raise PythonError(f"{type(error).__name__}: {error}".rstrip(".")) from error
        except Refusal as refusal:
            refusal.trail.append((scope.file, node, scope.function.node))
            raise

    def _simple(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name()], ast.GeneratorExp()):
                raise Refusal("a generator is kept for later. Make it a list")
            case ast.Assign(targets, source):
                value = self.value(source)
                if targets[1:]:
                    self.trace.name(value)
                for target in targets:
                    self.assign(target, value)
            case ast.AnnAssign(target, _, source):
                if source is not None:
                    self.assign(target, self.value(source))
            case ast.AugAssign(target, sign, source):
                self._update(target, sign, source)
            case ast.Expr(source):
                self.value(source)
            case ast.FunctionDef(name, decorator_list=[]):
                self._bind(name, self.closure(node))
            case ast.Raise(ast.expr() as source, None):
                raise Raised(self._exception(self.value(source)))
            case ast.Assert(test, message):
                self._assert(node, test, message)
            case ast.Delete(targets) if all(isinstance(each, ast.Name) for each in targets):
                for name in syntax.assigned(node):
                    del self.scope.variables[name]
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.Pass():
                pass
            case _:
                word = ast.unparse(node).split()[0].rstrip(":")
                raise Refusal(f"`{word}` is not compiled. Move it outside the function")

    def _exception(self, value: Any) -> Instance:
        made = self.caller.call(value) if isinstance(value, type) else value
        if not isinstance(made, Instance):
            raise Refusal("an exception from outside is raised. Make it in the `raise`")
        return made

    def _assert(self, node: ast.stmt, test: ast.expr, message: ast.expr | None) -> None:
        text = f"if not test: raise error({'message' * bool(message)})"
        parts = {"test": test, "error": ast.Constant(AssertionError), "message": message or test}  # type: ignore[arg-type]
        self._plans.rewritten[node] = (
            syntax.statements_like(node, text, **parts) if __debug__ else []
        )
        self._block([node], frozenset())

    def _may_lack(self, names: list[str]) -> None:
        """These have no value on some paths, so each gets a flag that its readers check."""
        new = {name for name in names if "__" not in name} - self.scope.flags.keys()
        if new and self.trace.status is not None:
            self._plans.flagged.setdefault(self.scope.function.node, set()).update(new)
            raise StageAgain

    def _others(self, merged: Sequence[str], live: Names) -> list[Any]:
        """The values that can still be used, but for those of the merged names."""
        own = [v for name, v in self.scope.variables.items() if name in live and name not in merged]
        outer = [each.variables for each in self.stack[:-1]]
        return [*own, *outer, *self._unrolling]

    def _if(self, node: ast.If, rest: list[ast.stmt], after: Names) -> None:
        trace = self.trace
        is_check = any(isinstance(each, ast.Raise) for each in (*node.body, *node.orelse))
        was_settling, trace.is_settling = trace.is_settling, is_check or node in self._plans.settled
        try:
            test = self.test(node.test)
        finally:
            trace.is_settling = was_settling
        sides = [[*node.body, *rest], [*node.orelse, *rest]]
        if not isinstance(test, Tensor):
            self._block(sides[not test], after)
            return
        names = sorted(
            after.intersection(frozenset[str]().union(*map(syntax.assigned, sides[0] + sides[1])))
        )
        is_given = trace.bounds.is_given(test.element)
        try:
            self._branch(
                test, [lambda side=side: self._block(side, after) for side in sides], names, after
            )
        except Refusal as refusal:
            if isinstance(refusal, Mismatch) and not refusal.trail and self._plans.widen(node):
                raise StageAgain from None
            if is_given and not isinstance(refusal, Aliased | Raised) and self._plans.settle(node):
                raise StageAgain from None
            raise

    def either(self, test: Tensor, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        name, scope = jumps.hidden_name("either"), self.scope
        live = frozenset(scope.variables) | {name}
        self._branch(
            test,
            [lambda side=side: self._bind(name, side()) for side in (then, otherwise)],
            [name],
            live,
        )
        return scope.variables.pop(name)

    def _branch(
        self, test: Tensor, sides: Sequence[Callable[[], None]], names: list[str], live: Names
    ) -> None:
        trace, scope, cause, place = self.trace, self.scope, self.scope.statement, self.trace.place
        facts, before, blocks = test.implies, scope.variables, list[list[Statement]]()
        ends: list[tuple[dict[str, Any], set[str]]] = []
        if not _compares_sizes(test.element):
            test = trace.stored(trace.copy(test))
        for number, side in enumerate(sides):
            scope.variables = dict(before)
            with trace.block(facts[not number]) as block:
                has_ended = self._ends_in_exception(side)
                defined = trace.variables
            trace.place, scope.statement = place, cause
            if has_ended:
                trace.emit(If((negated(test) if number else test).element, Block(tuple(block))))
                trace.bounds.know(*facts[number])
                scope.variables = ends[0][0] if number else before
                if number:
                    trace.statements += blocks[0]
                    trace.variables |= ends[0][1]
                else:
                    sides[1]()
                return
            blocks.append(block)
            ends.append((scope.variables, defined))
        values = [{name: own[name] for name in names if name in own} for own, _ in ends]
        changed = {
            n
            for own, _ in ends
            for n in {*own, *before}
            if own.get(n, own) is not before.get(n, own)
        }
        scope.variables = {name: value for name, value in before.items() if name not in changed}
        if not any(blocks) and (chosen := _selected(test, values)) is not None:
            scope.variables |= chosen
            return
        self._may_lack([name for name in names if (name in values[0]) != (name in values[1])])
        merge = BranchMerge(trace, cause, blocks, self._others(names, live), scope.cells)
        scope.variables |= merge.merged(values)
        trace.emit(If(test.element, *(Block(tuple(block)) for block in blocks)))

    def _ends_in_exception(self, work: Callable[[], None]) -> bool:
        depth = len(self.stack)
        try:
            work()
        except Raised as raised:
            del self.stack[depth:]
            try:
                checks.fail(raised.exception)
            except Refusal as refusal:
                refusal.trail = raised.trail
                raise
            return True
        return False

    @abstractmethod
    def _loop(self, node: ast.For | ast.While, after: Names) -> None: ...


def _compares_sizes(test: Expr) -> bool:
    """Whether it can be the condition of a branch as it is."""
    if isinstance(test, Apply) and test.operation in (*ex.COMPARISONS, ex.AND, ex.OR, ex.NOT):
        return all(map(_compares_sizes, test.operands))
    return isinstance(test, Index) and is_plain(test)


def _selected(test: Tensor, sides: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """A branch that only picks among truth values of sizes is such a value itself."""
    found = {}
    for name in sides[0].keys() | sides[1].keys():
        one, other = (side.get(name) for side in sides)
        if not (is_number(one) and is_number(other)) or test.element.arrays:
            return None
        one, other = tensor(one), tensor(other)
        if {one.type, other.type} != {"bool"} or one.element.arrays or other.element.arrays:
            return None
        if other.element == literal(False, "bool"):
            element = ex.predicate(ex.AND, test.element, one.element)
        elif one.element == literal(True, "bool"):
            element = ex.predicate(ex.OR, test.element, other.element)
        else:
            element = ex.select(test.element, one.element, other.element)
        found[name] = Tensor((), element)
        found[name].is_weak = one.is_weak and other.is_weak
    return found
