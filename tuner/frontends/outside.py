"""Stand-ins for a function's arguments and globals.

Each has a path: the Python expression that gives it in a later call. Paths start from `function`,
or from `p0`, `p1` and so on for the parameters.
"""

import enum
import functools
import itertools
import math
import re
import sys
import types
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tuner.cupy_arrays import is_on_device
from tuner.frontends import cupy_names
from tuner.frontends.spelling import as_python
from tuner.frontends.tokens import token
from tuner.frontends.trace import Trace, type_name
from tuner.frontends.values import TRANSLATIONS, Refusal, Storage, Tensor, integer, members
from tuner.global_arrays import PREFIX
from tuner.ir.expressions import Index, index
from tuner.strides import memory_order

#: Their contents are taken as they are, and their functions have no effects but their results.
LIBRARIES = (
    "numpy",
    "math",
    "cmath",
    "builtins",
    "operator",
    "_operator",
    "itertools",
    "functools",
)
#: A longer list is not taken apart.
_MOST_MEMBERS = 256
_PLAIN = (type(None), bool, str, np.bool_, np.dtype, enum.Enum, slice, range, types.EllipsisType)


class SpeaksDace(Refusal):
    def __init__(self) -> None:
        super().__init__("DaCe's own language is used. Give this function to `tune`")


@dataclass(eq=False)
class Foreign:
    """An object from outside, whose attributes are taken when they are read."""

    path: str
    value: Any
    is_argument: bool

    @property
    def outside_type(self) -> type:
        return type(self.value)

    def __bool__(self) -> bool:
        if hasattr(self.value, "__bool__") or hasattr(self.value, "__len__"):
            raise self.refusal()
        return True

    def __len__(self) -> int:
        raise self.refusal()

    def __iter__(self) -> Any:
        raise self.refusal()

    def __eq__(self, other: object) -> bool:
        raise self.refusal()

    def __repr__(self) -> str:
        raise self.refusal()

    def refusal(self) -> Refusal:
        if type(self.value) in (list, dict):
            return Refusal(
                f"a {type(self.value).__name__} is not compiled if its length keeps changing or "
                f"exceeds {_MOST_MEMBERS}, or a key is no string or integer. Pass an array"
            )
        return Refusal(
            f"this use of a {type(self.value).__name__} is not compiled. Pass NumPy's arrays"
        )


@dataclass
class Outside:
    """`varying` are the paths of global numbers and containers that must not be compiled in."""

    trace: Trace
    #: What some parameters have turned out to equal, in terms of the others.
    solved: Mapping[str, Index]
    #: For each path, its name in the program. Like `solved`, it outlasts one attempt.
    names: dict[str, str]
    varying: Collection[str] = ()
    has_symbolic_sizes: bool = True
    #: For each path whose value was compiled in, the token of that value.
    fixed: dict[str, str] = field(default_factory=dict)
    #: For each whole number, its path and what it must equal.
    integers: list[tuple[str, Index]] = field(default_factory=list)
    #: By name, the example's value for each array, number and parameter.
    examples: dict[str, Any] = field(default_factory=dict)
    #: By identity, the classes and containers that came from outside, each with its path.
    origins: dict[int, tuple[Any, str]] = field(default_factory=dict)
    #: What paths start from, in the example call.
    roots: Mapping[str, Any] = field(default_factory=dict)
    _adopted: dict[str, Any] = field(default_factory=dict)

    def adopt(self, path: str, value: Any, label: str, *, is_argument: bool) -> Any:
        if path not in self._adopted:
            self._adopted[path] = self._stand_in(path, value, label, is_argument)
        return self._adopted[path]

    def computed(self, text: str) -> Any:
        """None if Python fails at it in the example call."""
        try:
            with np.errstate(all="ignore"):
                value = eval(text, {"np": np, "math": math}, self.roots)
        except (ArithmeticError, TypeError, ValueError):
            return None
        return self.adopt(text, value, "number", is_argument=True)

    def in_paths(self, text: str, *, is_weak: bool) -> str:
        """An expression in the names of parameters, as one in their paths."""
        paths = {as_python(value): path for path, value in reversed(self.integers)}
        own = re.sub(
            r"\w+",
            lambda name: (
                f"int({paths[name[0]]})" if name[0] in self.trace.bounds.hints else name[0]
            ),
            text,
        )
        return own if is_weak else f"np.int64({own})"

    def fix(self, path: str, value: Any) -> None:
        self.fixed[path] = token(value)

    def _stand_in(self, path: str, value: Any, label: str, is_argument: bool) -> Any:
        kind = type(value)
        if _package(value) == "dace":
            return self._of_dace(value)
        if _package(value) == "cupy" and (ours := cupy_names.counterpart(value)) is not None:
            self.fix(path, value)
            return ours
        is_number = kind in (int, float, complex) or isinstance(value, np.number)
        is_library = _package(value) in LIBRARIES
        is_library &= kind is types.ModuleType or _is_in_its_module(value)
        is_known = is_number and not is_argument and path not in self.varying
        if isinstance(value, (*_PLAIN, type)) or is_library or is_known or _is_translated(value):
            self.fix(path, value)
            if isinstance(value, type):
                self.origins[id(value)] = value, path
            return value
        self.fix(f"type({path})", kind)
        if kind is np.ndarray and value.ndim and value.dtype.isnative:
            return self.array(path, value, label)
        if is_on_device(value) and value.ndim:
            self._require_first_device(path, value)
            return self.array(path, value, label)
        if is_number:
            return self.number(path, value, self._name(label, path))
        is_container = kind in (tuple, list, dict) or (
            isinstance(value, tuple) and hasattr(value, "_make")
        )
        if is_container and len(value) <= _MOST_MEMBERS and path not in self.varying:
            return self._container(path, value, label, is_argument)
        return Foreign(path, value, is_argument)

    def _require_first_device(self, path: str, array: Any) -> None:
        self.fix(f"{path}.data.device_id", array.data.device_id)
        if array.data.device_id:
            raise Refusal(
                "compiled code runs on the first visible GPU, and an array is on another. "
                "Choose the GPU with CUDA_VISIBLE_DEVICES"
            )

    def _of_dace(self, value: Any) -> Any:
        """A symbol is a size."""
        if type(value).__name__ != "symbol" or self.has_symbolic_sizes:
            raise SpeaksDace
        return integer(self.symbol(value))

    def symbol(self, value: Any) -> Index:
        if value.dtype.as_numpy_dtype().kind not in "iu":
            raise SpeaksDace
        self.trace.taken.add(value.name)
        self.symbols[value.name] = value.dtype
        bounds = self.trace.bounds
        if value.name not in bounds.hints:
            bounds.guessed.add(value.name)
        return bounds.parameter(value.name, bounds.hints.get(value.name, 1000), is_size=False)

    @functools.cached_property
    def symbols(self) -> dict[str, Any]:
        """The types of the symbols of DaCe's that the function names."""
        return {}

    def _name(self, label: str, path: str) -> str:
        """Its underscore keeps it apart from the words of C++ and of SymPy."""
        if not self.has_symbolic_sizes:
            names = (f"{PREFIX}{label}{f'_{n}' if n else ''}" for n in itertools.count())
            return next(name for name in names if name not in self.trace.taken)
        stem, taken = self.trace.stem(label), {*self.names.values(), "bool_"}
        free = (
            name
            for n in itertools.count(1)
            if (name := f"{stem}{n if n > 1 else ''}_") not in taken
        )
        return self.names.setdefault(path, next(free))

    def array(self, path: str, value: np.ndarray, label: str) -> Tensor:
        name, sizes = self._name(label, path), []
        self.fix(f"{path}.dtype", value.dtype)
        self.fix(f"{path}.ndim", value.ndim)
        for axis, size in enumerate(value.shape):
            own = index(size)
            if self.has_symbolic_sizes and size != 1:
                own = self._parameter(f"{name}n{axis}", size, is_size=True)
            self.integers.append((f"{path}.shape[{axis}]", own))
            sizes.append(own)
        order = memory_order(value)
        self.examples[name] = value
        storage = Storage(
            name, type_name(value.dtype), tuple(sizes), order if order == "F" else "C", path
        )
        storage.permutation, storage.is_laid_out = order if order.isdecimal() else None, True
        self.trace.has_other_orders |= order.isdecimal()
        storage.is_on_device = is_on_device(value)
        return self.trace.declare(storage)

    def number(self, path: str, value: Any, name: str) -> Any:
        is_weak = not isinstance(value, np.generic)
        if (dtype := np.asarray(value).dtype) == np.int64:
            own = self._parameter(name, int(value), is_size=False)
            self.integers.append((path, own))
            return integer(own, is_weak=is_weak)
        if is_weak and isinstance(value, int) and not isinstance(value, bool):
            raise Refusal(f"the integer {value} has more than 64 bits. Pass it as a float")
        self.examples[name] = value
        number = self.trace.declare(Storage(name, type_name(dtype), (), path=path))
        number.is_weak, number.text = is_weak, path
        return number

    def _parameter(self, name: str, hint: int, *, is_size: bool) -> Index:
        if name in self.solved:
            return self.solved[name]
        self.trace.taken.add(name)
        self.examples[name] = hint
        return self.trace.bounds.parameter(name, hint, is_size=is_size)

    def _container(self, path: str, value: Any, label: str, is_argument: bool) -> Any:
        inside = members(value) or {}
        if not all(type(key) in (str, int) for key in inside):
            return Foreign(path, value, is_argument)
        self.fix(
            *(
                (f"tuple({path})", tuple(value))
                if type(value) is dict
                else (f"len({path})", len(value))
            )
        )
        new = {
            key: self.adopt(
                f"{path}[{key!r}]",
                each,
                key if isinstance(key, str) else label,
                is_argument=is_argument,
            )
            for key, each in inside.items()
        }
        own = new if type(value) is dict else getattr(value, "_make", type(value))(new.values())
        self.origins.setdefault(id(type(value)), (type(value), f"type({path})"))
        if not isinstance(value, tuple):
            self.origins[id(own)] = own, path
        return own


def lengths(fixed: Mapping[str, str]) -> set[tuple[str, str]]:
    """The path of each list and dict that was taken apart, with the token of its length or keys."""
    return {
        (path, own)
        for test, own in fixed.items()
        if (found := re.fullmatch(r"(?:len|tuple)\((.*)\)", test))
        and fixed.get(f"type({(path := found[1])})") in (token(list), token(dict))
    }


def without_contents(fixed: Mapping[str, str]) -> dict[str, str]:
    """Without what it says of the contents of lists and dicts, which may grow with every call."""
    texts = [t for p, _ in lengths(fixed) for t in (f"len({p})", f"tuple({p})", f"{p}[")]
    return {test: own for test, own in fixed.items() if not any(t in test for t in texts)}


def _package(value: Any) -> str:
    """Where a module, function or class is defined, or else the class of an object."""
    name = (
        value.__name__
        if isinstance(value, types.ModuleType)
        else getattr(value, "__module__", None)
    )
    if isinstance(value, np.ufunc):
        name = "numpy" if getattr(np, value.__name__, None) is value else "other"
    return (name if isinstance(name, str) else type(value).__module__).partition(".")[0]


def _is_in_its_module(value: Any) -> bool:
    """Unlike an object that merely comes from a library, such as a polynomial."""
    module = sys.modules.get(getattr(value, "__module__", None) or "numpy")
    return getattr(module, getattr(value, "__name__", "?"), None) is value


def _is_translated(value: Any) -> bool:
    return isinstance(value, np.ufunc) and value in TRANSLATIONS
