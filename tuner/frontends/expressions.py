"""Staging Python's expressions."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tuner.frontends import checks, syntax
from tuner.frontends.calls import Caller
from tuner.frontends.library.operands import tensor
from tuner.frontends.library.operators import weak
from tuner.frontends.library.python import truth
from tuner.frontends.outside import Foreign, Outside
from tuner.frontends.scopes import Activation, Closure
from tuner.frontends.trace import Trace
from tuner.frontends.values import (
    TRANSLATIONS,
    Counted,
    Refusal,
    Tensor,
    Text,
    is_number,
    tensors_in,
)
from tuner.ir import expressions as ex

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}


class Evaluator(ABC):
    def __init__(self, trace: Trace, outside: Outside) -> None:
        self.trace, self.outside = trace, outside
        self.caller = Caller(trace, outside, self.run)
        self.stack: list[Activation] = []

    @abstractmethod
    def run(self, function: Closure, arguments: dict[str, Any]) -> Any:
        """What the function returns."""

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    @abstractmethod
    def either(self, test: Tensor, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """The value of one of them, by a test that the program makes."""

    @property
    def scope(self) -> Activation:
        return self.stack[-1]

    def value(self, node: ast.expr | None) -> Any:
        result = None if node is None else self._value(node)
        self.caller.note(result)
        return result

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                found = self.scope.look_up(name, self.outside)
                if (flag := self.scope.flags.get(name)) is not None:
                    checks.check((), flag.element, UnboundLocalError, f"'{name}' has no value")
                is_cell = isinstance(found, Tensor) and found.storage and found.storage.is_cell
                return self.trace.copy(found) if is_cell else found
            case ast.Attribute(owner, name):
                return self.caller.attribute(self.value(owner), name)
            case ast.Subscript(owner, key):
                return self.item(self.value(owner), self.value(key))
            case ast.Slice(lower, upper, step):
                return slice(*map(self.value, (lower, upper, step)))
            case ast.BinOp(left, sign, right):
                return self.operate(sign, self.value(left), self.value(right))
            case ast.UnaryOp(ast.Not(), operand):
                return negated(self.test(operand))
            case ast.UnaryOp(sign, operand):
                return self.operate(sign, self.value(operand))
            case ast.Compare(left, signs, others):
                return self._chain(self.value(left), signs, others)
            case ast.BoolOp(sign, operands):
                return self._lazily(isinstance(sign, ast.And), operands, self.value)
            case ast.IfExp(condition, then, otherwise):
                if isinstance(test := self.test(condition), Tensor):
                    return self.either(
                        test, lambda: self.value(then), lambda: self.value(otherwise)
                    )
                return self.value(then if test else otherwise)
            case ast.Call(function, arguments, keywords):
                called, given = self.value(function), self._values(arguments)
                named = self._mapping([(k.arg and ast.Constant(k.arg), k.value) for k in keywords])
                return self.caller.call(called, *given, **named)
            case ast.Tuple(parts):
                return tuple(self._values(parts))
            case ast.List(parts):
                return self._values(parts)
            case ast.Set(parts):
                return set(self._values(parts))
            case ast.Dict(keys, values):
                return self._mapping(list(zip(keys, values, strict=True)))
            case ast.ListComp(element, loops) | ast.GeneratorExp(element, loops):
                return self._comprehension(loops, lambda: self.value(element))
            case ast.DictComp(key, element, loops):
                return dict(
                    self._comprehension(loops, lambda: (self.value(key), self.value(element)))
                )
            case ast.Lambda():
                return self.closure(node)
            case ast.JoinedStr(parts):
                return self._text(parts)
        raise Refusal(f"`{ast.unparse(node):.60}` is not compiled. Write it as plain statements")

    def test(self, node: ast.expr) -> Any:
        """Its truth."""
        if isinstance(node, ast.BoolOp):
            return self._lazily(isinstance(node.op, ast.And), node.values, self.test)
        return truth(self.value(node))

    def operate(self, sign: ast.AST, *operands: Any) -> Any:
        for each in operands:
            if isinstance(each, Foreign):
                raise each.refusal()
        if isinstance(sign, ast.Mod) and isinstance(operands[0], str):
            if next(tensors_in(operands[1]), None) is not None:
                raise Refusal("a number is turned into text. Do that outside the function")
        elif isinstance(sign, ast.In | ast.NotIn) and isinstance(operands[1], Tensor | Counted):
            raise Refusal("`in` searches an array or a range. Compare, and use np.any")
        with np.errstate(all="ignore"):
            result = OPERATORS[type(sign)](*operands)
        return tensor(result) if isinstance(result, np.ndarray) else result

    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Foreign):
            raise owner.refusal()
        if special := TRANSLATIONS.get((operator.getitem, type(owner))):
            return special(key)
        if isinstance(owner, list | tuple) and isinstance(key, Tensor):
            kinds = {type(each) for each in owner}
            if not self.trace.bounds.is_given(key.element) and kinds in ({int}, {float}):
                return weak(tensor(owner)[key])
        if type(owner).__module__.startswith("numpy") and owner is not np.s_:
            raise Refusal(f"a subscript of NumPy's {type(owner).__name__} is not compiled")
        return owner[
            operator.index(key) if isinstance(owner, dict) and isinstance(key, Tensor) else key
        ]

    def closure(self, node: syntax.Definition) -> Closure:
        own, around = node.args, self.scope.function
        positional = [each.arg for each in (*own.posonlyargs, *own.args)]
        given = [*zip(positional[::-1], own.defaults[::-1], strict=False)]
        given += ((a.arg, d) for a, d in zip(own.kwonlyargs, own.kw_defaults, strict=True) if d)
        defaults = {name: self.value(default) for name, default in given}
        self.trace.name(defaults)
        return Closure(node, around.owner, around.path, self.scope, defaults.__getitem__, self.run)

    def _values(self, nodes: list[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            is_spread = isinstance(node, ast.Starred)
            found += list(self.value(node.value)) if is_spread else [self.value(node)]  # type: ignore[attr-defined]
        return found

    def _mapping(self, pairs: list[tuple[Any, ast.expr]]) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        for key, node in pairs:
            found |= {self.value(key): self.value(node)} if key else self.value(node)
        return found

    def _chain(self, left: Any, signs: list[ast.cmpop], others: list[ast.expr]) -> Any:
        right = self.value(others[0])
        if isinstance(signs[0], ast.Is | ast.IsNot):
            result = self._is(left, right) == isinstance(signs[0], ast.Is)
        else:
            result = self.operate(signs[0], left, right)
        if not signs[1:]:
            return result
        return self._short_circuit(True, result, lambda: self._chain(right, signs[1:], others[1:]))

    @staticmethod
    def _is(one: Any, other: Any) -> bool:
        is_staged = [isinstance(each, Tensor | Foreign) for each in (one, other)]
        has_truth = any(isinstance(each, bool) for each in (one, other))
        if one is not other and (all(is_staged) or (any(is_staged) and has_truth)):
            raise Refusal("`is` compares two values of the program. Use `==`, or a flag")
        return one is other

    def _lazily(self, is_and: bool, nodes: list[ast.expr], value: Callable[[ast.expr], Any]) -> Any:
        first = value(nodes[0])
        if not nodes[1:]:
            return first
        return self._short_circuit(is_and, first, lambda: self._lazily(is_and, nodes[1:], value))

    def _short_circuit(self, is_and: bool, first: Any, rest: Callable[[], Any]) -> Any:
        test = truth(first)
        if not isinstance(test, Tensor):
            return rest() if test == is_and else first
        implied, is_truth = list(test.implies[is_and]), first.type == "bool"

        def second() -> Any:
            result = rest()
            implied.extend(getattr(result, "implies", ([], []))[is_and])
            return result

        def own() -> Any:
            return first if not is_truth else not is_and if first.is_weak else np.bool_(not is_and)

        result = self.either(test, second, own) if is_and else self.either(test, own, second)
        if isinstance(result, Tensor) and result.type == "bool":
            result = self.trace.copy(result)
            result.implies = ([], implied) if is_and else (implied, [])
        return result

    def _comprehension(
        self, loops: list[ast.comprehension], element: Callable[[], Any]
    ) -> list[Any]:
        def turns(depth: int) -> Iterator[Any]:
            if depth == len(loops):
                yield (made := element())
                self.trace.name(made)
                return
            for each in first if not depth else self.value(loops[depth].iter):
                self.assign(loops[depth].target, each)
                if all(self.test(condition) for condition in loops[depth].ifs):
                    yield from turns(depth + 1)

        around, first = self.scope, self.value(loops[0].iter)
        self.stack.append(
            Activation(around.function, around, frozenset(), statement=around.statement)
        )
        found = list(turns(0))
        self.stack.pop()
        return found

    def _text(self, nodes: list[ast.expr]) -> Any:
        parts = []
        for node in nodes:
            is_field = isinstance(node, ast.FormattedValue)
            value = self.value(node.value if is_field else node)  # type: ignore[attr-defined]
            spec = self.value(node.format_spec) or "" if is_field else ""  # type: ignore[attr-defined]
            if getattr(node, "conversion", -1) != -1 and not is_number(value):
                value = (str if node.conversion == ord("s") else repr)(value)  # type: ignore[attr-defined]
            parts.append((value, spec))
        if next(tensors_in(parts), None) is None:
            return "".join(format(value, spec) for value, spec in parts)
        return Text(parts)


def negated(test: Any) -> Any:
    if not isinstance(test, Tensor):
        return not test
    result = weak(Tensor((), ex.predicate(ex.NOT, test.element)))
    result.implies = test.implies[::-1]
    return result
