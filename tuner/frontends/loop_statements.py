"""Staging `for` and `while`. A loop is compiled, or written out if its turns differ in kind."""

import ast
import operator
from typing import Any

from tuner.frontends import syntax
from tuner.frontends.library.python import MOST_UNROLLED, counted
from tuner.frontends.loops import LoopValues
from tuner.frontends.merging import Mismatch
from tuner.frontends.plans import StageAgain, one_turn
from tuner.frontends.spelling import literal
from tuner.frontends.statements import Names, StatementStager, Unbound
from tuner.frontends.trace_statements import Break
from tuner.frontends.values import (
    TRANSLATIONS,
    Counted,
    NeedsConstant,
    Refusal,
    Tensor,
)
from tuner.ir import expressions as ex
from tuner.ir.expressions import index
from tuner.ir.tree import Block, If, Loop, While

#: A loop of no more turns is written out if its turns differ in more than numbers.
_FEW_TURNS = 8


class Interpreter(StatementStager):
    def _loop(self, node: ast.For | ast.While, after: Names) -> None:
        steps = None
        if isinstance(node, ast.For):
            iterable = self.value(node.iter)
            steps = None if node in self._plans.unrolled else counted(iterable)
            if steps is None or (not steps.count.terms and steps.count.constant <= 1):
                self._unroll(node, iterable, after)
                return
        elif (not isinstance(going := self.test(node.test), Tensor) and not going) or self._counts(
            node, after
        ):
            return
        try:
            self._compile_loop(node, steps, after)
        except NeedsConstant as refusal:
            if steps is None or not self.trace.bounds.is_given(steps.count):
                raise
            self._plans.unrolled[node] = refusal
            raise StageAgain from None
        except (Mismatch, Unbound) as refusal:
            is_own = isinstance(refusal, Unbound) or not refusal.trail
            if is_own and self._plans.peel(node):
                raise StageAgain from None
            if steps is not None and not steps.count.terms and steps.count.constant <= _FEW_TURNS:
                self._plans.unrolled[node] = refusal
                raise StageAgain from None
            raise

    def _counts(self, node: ast.While, after: Names) -> bool:
        """Stages it as a `for` loop if it is one. Unlike a `while`, that outlasts an error."""
        counting = getattr(node, "counting", None)
        if not counting or node in self._plans.uncounted or not counting.applies(self.value):
            return False
        is_short, failures = counting.is_short(self.value), len(self.trace.failures)
        self._block(counting.statements, after)
        if len(self.trace.failures) > failures and not is_short:
            self._plans.uncounted.add(node)
            raise StageAgain
        return True

    def _unroll(self, node: ast.For, iterable: Any, after: Names) -> None:
        try:
            items = list(TRANSLATIONS[iter](iterable))
        except NeedsConstant:
            if node not in self._plans.unrolled:
                raise
            raise self._plans.unrolled[node] from None
        if len(items) > MOST_UNROLLED:
            raise Refusal(f"a loop over {len(items)} items is written out. Use `range`")
        self.trace.name(items)
        self._unrolling.append(own := [0, items])
        live, (name, turn) = after | syntax.flow([node])[0], one_turn(node)
        try:
            for own[0], item in enumerate(items):
                self.scope.variables[name] = item
                self._block(turn, live)
                if isinstance(iterable, list) and not all(
                    map(operator.is_, [*iterable, None], [*items, None])
                ):
                    raise Refusal(
                        "a list is changed while a loop goes through it. Loop over a copy"
                    )
        finally:
            self._unrolling.pop()
        self.scope.variables.pop(name, None)

    def _compile_loop(self, node: ast.For | ast.While, steps: Counted | None, after: Names) -> None:
        trace, scope, place = self.trace, self.scope, self.trace.place
        stop = getattr(node, "stop", None)
        target = syntax.assigned(node.target) if isinstance(node, ast.For) else frozenset[str]()
        read, overwritten = syntax.flow(node.body)
        read |= syntax.captured(scope.function.node)
        needed = (read - target) | (
            syntax.loaded(node.test) if isinstance(node, ast.While) else {stop}
        )
        changed = target.union(*map(syntax.assigned, node.body))
        latest = sorted(after & (overwritten | target) - needed)

        def has_run() -> bool:
            if isinstance(node, ast.While):
                return self.test(node.test) is True
            assert steps is not None
            is_going = scope.variables.get(stop or "", False) is False
            return is_going and trace.bounds.proves(steps.count - 1, may_divide=True)

        if latest and not has_run():
            self._may_lack([name for name in latest if name not in scope.variables])
            latest = [name for name in latest if name not in scope.variables]
        live = after | (needed - {None})
        names = sorted(changed & live - set(latest))
        context = (
            node,
            *(each.statement for each in self.stack[:-1]),
            *(own[0] for own in self._unrolling),
        )
        others = [*self._others([*changed], live), steps]  # type: ignore[arg-type]
        self._may_lack([name for name in names if name not in scope.variables])
        carried = LoopValues(trace, self._plans, scope, node, context, names, others)
        is_run = carried.depends_on_a_turn and has_run()
        before = {name: value for name, value in scope.variables.items() if name not in changed}
        last: dict[str, Any] = {}
        counter = trace.fresh(min(target, default="turn"))

        def turn() -> None:
            if stop:
                trace.emit(If(scope.variables[stop].element, Block((Break(),))))
            if isinstance(node, ast.For) and steps is not None:
                self.assign(node.target, steps.item(index(counter)))
            self._block(node.body, live)  # type: ignore[arg-type]
            trace.place = place
            last.update(carried.at_end(latest))

        own = trace.bounds.variable(counter)
        facts = [own, steps.count - own - 1, steps.count - 1] if steps else []
        with trace.block(facts, is_loop=True) as block:
            trace.variables.add(counter)
            scope.variables = before | carried.at_start()
            self._ends_in_exception(turn)
            if steps is None and trace.status is not None and trace.has_checks:
                # After a check has failed, the loop's own test may never do so.
                trace.emit(
                    If(
                        ex.predicate(ex.UNEQUAL, trace.status.element, literal(0, "int32")),
                        Block((Break(),)),
                    )
                )
        scope.variables = before | carried.leave(has_run=is_run) | last
        trace.place, scope.statement = place, node
        if isinstance(node, ast.While):
            assert isinstance(node.test, ast.Name)
            trace.emit(While(scope.variables[node.test.id].element, Block(tuple(block))))
        elif steps is not None:
            trace.emit(Loop(counter, index(0), steps.count, Block(tuple(block))))
