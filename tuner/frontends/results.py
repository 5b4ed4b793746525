"""What a function returns or raises: arrays that the program fills, and text around them."""

import enum
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tuner.frontends.library.operands import Constant, as_type, tensor
from tuner.frontends.outside import Foreign, Outside
from tuner.frontends.spelling import as_python, number_text
from tuner.frontends.values import (
    Instance,
    Refusal,
    Storage,
    Tensor,
    Text,
    is_number,
    members,
    tensors_in,
)
from tuner.ir.expressions import Index, Load, index


class Unreturnable(Refusal):
    """`value` would have to leave the compiled program."""

    def __init__(self, reason: str, value: Any) -> None:
        super().__init__(reason)
        self.value = value


@dataclass
class Results:
    """In the text, an output has its storage's name, and a whole number its parameters' names."""

    outside: Outside
    #: Whether Python goes on with the results, and so would notice a copy in an original's place.
    keeps_identity: bool = False
    #: In the order of their names in the SDFG, each with its place in what the function returns.
    outputs: dict[Storage, str | None] = field(default_factory=dict)
    _users: list[Storage | None] = field(default_factory=list)
    _containers: set[int] = field(default_factory=set)
    _views: dict[Storage, Tensor] = field(default_factory=dict)

    def text(self, value: Any, place: str | None) -> str:
        """`place` is the Python expression for the value, in terms of `result`."""
        if id(value) in self.outside.origins:
            return self.outside.origins[id(value)][1]
        is_boxed = self.keeps_identity and isinstance(value, Tensor) and value.is_boxed
        if is_boxed or (self.keeps_identity and isinstance(value, list | dict | Instance)):
            if id(value) in self._containers or id(value) in self.outside.trace.sealed:
                raise Unreturnable("a container with two names cannot leave compiled code", value)
            self._containers.add(id(value))
        match value:
            case Tensor() if is_boxed and value.views is not None:
                raise Unreturnable("a view without dimensions cannot leave compiled code", value)
            case Tensor() if is_boxed:
                return f"np.array({self._number(value, place)})"
            case Tensor():
                return self._array(value, place) if value.sizes else self._number(value, place)
            case Foreign(path):
                return path
            case Text(parts):
                fields = (f"format({self.text(each, None)}, {spec!r})" for each, spec in parts)
                return f"''.join([{', '.join(fields)}])"
            case Instance(kind, arguments, named):
                given = [self.text(each, None) for each in arguments]
                given += (f"{n}={self.text(v, place and f'{place}.{n}')}" for n, v in named.items())
                return f"{self.text(kind, None)}({', '.join(given)})"
            case BaseException():
                return f"{type(value).__name__}({str(value)!r})"
            case type() if value.__module__ == "builtins":
                return value.__name__
            case np.generic() | float() | complex():
                return number_text(value)
            case None | bool() | int() | str() if not isinstance(value, enum.Enum):
                return repr(value)
        if (inside := members(value)) is None:
            raise Unreturnable(
                "only arrays, numbers and containers of them can leave compiled code", value
            )

        texts = {
            key: self.text(each, place and f"{place}[{key!r}]") for key, each in inside.items()
        }
        if isinstance(value, dict):
            return (
                f"{{{', '.join(f'{self.text(key, None)}: {text}' for key, text in texts.items())}}}"
            )
        listed = "".join(f"{text}, " for text in texts.values())
        if type(value) in (tuple, list):
            return f"({listed})" if isinstance(value, tuple) else f"[{listed}]"
        return f"{self.text(type(value), None)}({listed})"

    def _number(self, value: Tensor, place: str | None) -> str:
        trace = self.outside.trace
        if isinstance(value, Constant):
            return self.text(value.value, None)
        if isinstance(value.element, Index) and trace.bounds.is_given(value.element):
            return f"{'' if value.is_weak else 'np.int64'}({as_python(value.element)})"
        assert isinstance(value.element, Load) or place is not None
        is_own = place is None and value.storage is not None and value.storage.path is None
        if place is None and value.storage and value.storage.path:
            return value.storage.path
        storage = (value if is_own else trace.stored(trace.copy(value))).storage
        assert storage is not None
        self.outputs[storage] = place
        return f"{storage.name}{'.item()' if value.is_weak else '[0]'}"

    def _array(self, value: Tensor, place: str | None) -> str:
        """A view stays one where it shares its memory with an argument or another result."""
        trace = self.outside.trace
        storage = trace.stored(value).storage
        assert storage is not None
        if storage.frozen_by is not None and self.keeps_identity and not storage.path:
            raise Unreturnable(
                "an array that may also have another name cannot leave compiled code", value
            )
        if place is None or not all(map(trace.bounds.is_given, value.sizes)):
            raise Unreturnable(
                "an array whose size depends on the data cannot leave compiled code. Use np.where",
                value,
            )
        if value.is_whole:
            if storage.path is None:
                self.outputs[storage] = self.outputs.get(storage) or place
                matrices = [s.order for s in trace.storages.values() if s.path and s.sizes[1:]]
                storage.order = "F" if set(matrices) == {"F"} else storage.order
            return f"{storage.path or storage.name}{'.view()' * value.is_view}"
        if storage.path is None and self._users.count(storage) == 1:
            return self._array(as_type(value, value.dtype), place)
        assert isinstance(value.element, Load)
        zeros = dict.fromkeys((f"#{axis}" for axis in range(value.ndim)), index(0))
        starts = [each.substitute(zeros) for each in value.element.indices]
        steps = [[each.factor(name) for each in value.element.indices] for name in zeros]
        known = [*starts, *storage.sizes]
        if any(None in row for row in steps) or not all(map(trace.bounds.is_given, known)):
            raise Unreturnable("a view that the program computes is returned. Return a copy", value)
        if storage.path is None:
            self.outputs.setdefault(storage, None)
            self._views[storage] = value
        listed = (f"[{', '.join(map(as_python, each))}]" for each in (starts, value.sizes))
        return f"view({storage.path or storage.name}, {', '.join(listed)}, {steps})"

    def check_whole(self) -> None:
        """Python shows no more of an array than its views, which leaves nothing to compare."""
        for storage, place in self.outputs.items():
            if self._users and storage.sizes and place is None:
                raise Unreturnable(
                    "views of one array are returned. Return copies", self._views[storage]
                )

    def of_return(self, value: Any) -> str:
        self._users = [each.storage for each in tensors_in(value)]
        return self.text(value, "result")

    def plain(self, value: Any) -> None:
        """For an SDFG, which returns new arrays alone."""
        trace = self.outside.trace
        for each in () if value is None else value if isinstance(value, tuple | list) else [value]:
            if not isinstance(each, Tensor) and not is_number(each):
                raise Unreturnable(
                    "an SDFG returns only arrays and numbers, or one tuple of them", each
                )
            own = tensor(each)
            if not all(map(trace.bounds.is_given, own.sizes)):
                raise Unreturnable("an array whose size depends on the data is returned", own)
            storage = own.storage if own.sizes and own.is_whole else None
            if storage is None or storage.path or storage in self.outputs:
                storage = trace.stored(trace.copy(own)).storage
            assert storage is not None
            self.outputs[storage] = None
