"""Staging the statements that give a name, an element or an attribute a value."""

import ast
from typing import Any

import numpy as np

from tuner.frontends import merging, writes
from tuner.frontends.expressions import Evaluator
from tuner.frontends.library.operands import into, sample, tensor
from tuner.frontends.outside import Outside
from tuner.frontends.trace import Trace
from tuner.frontends.values import (
    Instance,
    Refusal,
    Tensor,
    is_array,
)


class Assigner(Evaluator):
    def __init__(self, trace: Trace, outside: Outside) -> None:
        super().__init__(trace, outside)
        self._origins: dict[int, tuple[Any, ast.stmt]] = {}

    def origin_of(self, value: Any) -> ast.stmt | None:
        """The statement of the outermost function that first gave the value a name."""
        _, statement = self._origins.get(id(value), (None, None))
        return statement if hasattr(statement, "lineno") else None

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._bind(name, value)
            case ast.Tuple(parts) | ast.List(parts):
                values = list(value)
                # A view must show what the targets before it write.
                self.trace.name([each for each in values[1:] if getattr(each, "views", None)])
                stars = [at for at, part in enumerate(parts) if isinstance(part, ast.Starred)]
                for at in stars:
                    end = len(values) - len(parts) + at + 1
                    values[at:end] = [values[at:end]]
                if len(values) != len(parts):
                    raise ValueError(f"{len(values)} values are unpacked into {len(parts)} names")
                for part, each in zip(parts, values, strict=True):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, each)
            case ast.Subscript(owner, key):
                self._put(self.value(owner), self.value(key), value)
            case ast.Attribute(owner, name):
                self._put_attribute(self.value(owner), name, value)

    def _put(self, owner: Any, key: Any, value: Any) -> None:
        if not isinstance(owner, Tensor):
            self.caller.check_change(owner)
            self.trace.name(value)
        owner[key] = value

    def _put_attribute(self, owner: Any, name: str, value: Any) -> None:
        if not isinstance(owner, Instance) or name not in owner.fields:
            if not merging.is_same(self.caller.attribute(owner, name), value):
                raise Refusal(
                    f"the attribute '{name}' is assigned. Return the value, or fill an array"
                )
            return
        self.caller.check_change(owner)
        self.trace.name(value)
        owner.fields[name] = value

    def _bind(self, name: str, value: Any) -> None:
        """A number goes straight into its loop's scalar, where the loop tree can see a sum."""
        cell = self.scope.cells.get(name)
        is_computed = isinstance(value, Tensor) and not value.sizes and bool(value.element.arrays)
        is_computed = is_computed and value.views is None
        if cell is not None and is_computed and type(sample(value)) is type(sample(cell)):
            writes.assign(cell, value)
            value = cell
        self.trace.name(value, None if "__" in name else name)
        self.scope.variables[name] = value
        if name in self.scope.flags:
            writes.assign(self.scope.flags[name], tensor(True))
        if len(self.stack) == 1:
            for _, each in merging.leaves((), value):
                self._origins.setdefault(id(each), (each, self.scope.statement))

    def _update(self, target: ast.expr, sign: ast.operator, source: ast.expr) -> None:
        owner = self.value(getattr(target, "value", None))
        key = self.value(getattr(target, "slice", None))
        match target:
            case ast.Subscript():
                old = self.item(owner, key)
            case ast.Attribute(_, name):
                old = self.caller.attribute(owner, name)
            case _:
                old = self.value(target)
        # The right side may give a picked copy memory of its own, which makes no view of it.
        is_in_place = is_array(old) and (
            old.storage or old.is_named or not isinstance(owner, Tensor)
        )
        other = self.value(source)
        if isinstance(old, list) and isinstance(sign, ast.Add) and not is_array(other):
            self.caller.call(old.extend, other)
            return
        if isinstance(old, list | dict | set):
            raise Refusal("a container is changed by an operator. Assign a new one")
        if isinstance(old, Tensor) and old.is_boxed and not isinstance(owner, Tensor):
            raise Refusal("an array without dimensions is changed in place. Assign a new value")
        if is_in_place:
            into(self.trace.stored(old), self.operate(sign, old, other))
            return
        new = self.operate(sign, old, other)
        if is_array(old) and not np.can_cast(new.dtype, old.dtype, "same_kind"):
            raise TypeError(f"a result of the type {new.type} cannot be stored as {old.type}")
        del old, other
        match target:
            case ast.Subscript():
                self._put(owner, key, new)
            case ast.Attribute(_, name):
                self._put_attribute(owner, name, new)
            case _:
                self.assign(target, new)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for each in node.names:
            if isinstance(node, ast.ImportFrom):
                module = self.scope.imported(node.module, (each.name,), node.level, self.outside)
                self._bind(each.asname or each.name, self.caller.attribute(module, each.name))
            else:
                # Asked for no name, Python gives the outermost package.
                module = self.scope.imported(
                    each.name, ("__name__",) * bool(each.asname), 0, self.outside
                )
                self._bind(each.asname or each.name.partition(".")[0], module)
