"""What stands for an array or a number while a function is staged.

Staging runs the function on these stand-ins. What is known then is computed at once, and all else
becomes statements of the compiled program.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tuner.errors import TunerError
from tuner.ir.expressions import Expr, Index, Load, index

Function = TypeVar("Function", bound=Callable[..., Any])

#: For a function of Python or NumPy, or the name of an array's method, what does it on stand-ins.
TRANSLATIONS: dict[Any, Callable[..., Any]] = {}


def translates(*originals: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        TRANSLATIONS.update(dict.fromkeys(originals, function))
        return function

    return register


class Refusal(TunerError):
    """Code that cannot be compiled. The reason names the construct, and what to write instead."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        #: The statements that were being staged, the innermost first, with file and function.
        self.trail: list[tuple[str, ast.stmt, ast.AST]] = []

    def __str__(self) -> str:
        place = "".join(f"{file}, line {node.lineno}: " for file, node, _ in self.trail[:1])
        return f"{place}{self.reason}."


class PythonError(Refusal):
    """Python may well raise an exception here too, as the example call may be at fault."""


class NeedsConstant(Refusal):
    """Unrolling a loop around it may help."""


class SizeMismatch(Refusal):
    """Bolder assumptions about the sizes may help."""


class Aliased(Refusal):
    """A write to an array that a loop or a branch has copied, while two names may share it."""

    def __init__(self, cause: ast.stmt) -> None:
        super().__init__(
            f"after line {cause.lineno}, two names may or may not share their memory, and one is "
            "changed in place. Make a copy there, or assign values as in `a[:] = b`"
        )
        self.cause = cause


@dataclass(eq=False)
class Storage:
    """The memory of an array, or with no sizes of a number."""

    name: str
    dtype: str
    sizes: tuple[Index, ...]
    order: str = "C"
    #: For an argument or a global, the Python expression that gives it.
    path: str | None = None
    #: The first name that the function gave it.
    label: str | None = None
    #: Whether it is a number that is assigned several times.
    is_cell: bool = False
    #: The statement since which a write might be missed by another name for the same array.
    frozen_by: ast.stmt | None = None
    #: All its elements are at least zero and below this.
    limit: Index | None = None
    #: For an argument: whether the function would do otherwise if it had gaps.
    must_be_dense: bool = False
    #: For an argument or a result: whether it is an array of CuPy's.
    is_on_device: bool = False
    #: For an argument in neither C nor Fortran order: its `memory_order`.
    permutation: str | None = None
    #: Whether the caller or the function chose its order. Otherwise NumPy follows the operands.
    is_laid_out: bool = False
    #: Whether it is written once, under a mask, and only those elements are read.
    is_masked: bool = False


def axes(rank: int) -> list[Index]:
    """What a formula for an element has in place of the subscripts."""
    return [index(f"#{axis}") for axis in range(rank)]


def _method(function: Any, *, is_reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: TRANSLATIONS[function](*operands[:: -1 if is_reflected else 1])


def _methods(function: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _method(function), _method(function, is_reflected=True)


class Tensor:
    """An array, or with no sizes a number. It is a view, or a formula yet to be stored."""

    __array_ufunc__ = None
    __add__, __radd__ = _methods(operator.add)
    __sub__, __rsub__ = _methods(operator.sub)
    __mul__, __rmul__ = _methods(operator.mul)
    __truediv__, __rtruediv__ = _methods(operator.truediv)
    __floordiv__, __rfloordiv__ = _methods(operator.floordiv)
    __mod__, __rmod__ = _methods(operator.mod)
    __pow__, __rpow__ = _methods(operator.pow)
    __matmul__, __rmatmul__ = _methods(operator.matmul)
    __and__, __rand__ = _methods(operator.and_)
    __or__, __ror__ = _methods(operator.or_)
    __xor__, __rxor__ = _methods(operator.xor)
    __lshift__, __rlshift__ = _methods(operator.lshift)
    __rshift__, __rrshift__ = _methods(operator.rshift)
    __neg__, __pos__ = _method(operator.neg), _method(operator.pos)
    __abs__, __invert__ = _method(operator.abs), _method(operator.invert)
    __lt__, __le__ = _method(operator.lt), _method(operator.le)
    __gt__, __ge__ = _method(operator.gt), _method(operator.ge)
    __eq__, __ne__ = _method(operator.eq), _method(operator.ne)

    def __init__(
        self, sizes: Sequence[Index], element: Expr, storage: Storage | None = None
    ) -> None:
        self.sizes, self.element, self.storage = tuple(sizes), element, storage
        #: Whether it is one of Python's numbers, which adopt the precision of an array.
        self.is_weak = False
        #: Whether the function can use it again.
        self.is_named = False
        #: For a formula that NumPy would give as a view, such as `.real`: the array behind it.
        self.views: Storage | None = None
        #: Whether NumPy would make a new object of it, even where it shows a whole array.
        self.is_view = False
        #: For a formula: what its storage will say of this.
        self.is_laid_out = False
        #: For a number: whether NumPy has it as an array without dimensions.
        self.is_boxed = False
        #: For a number that follows from the arguments alone: the Python expression for it.
        self.text: str | None = None
        #: For a truth value: what is at least zero if it is false, and if it is true.
        self.implies: tuple[list[Index], list[Index]] = ([], [])

    @staticmethod
    def of(storage: Storage) -> Tensor:
        element = Load(storage.name, tuple(axes(len(storage.sizes))), storage.dtype)
        return Tensor(storage.sizes, element, storage)

    def at(self, indices: Sequence[Index]) -> Expr:
        return self.element.substitute({f"#{axis}": i for axis, i in enumerate(indices)})

    def place(self, indices: Sequence[Index] = ()) -> Load:
        """As `at`, for what picks elements of an array and computes nothing."""
        load = self.at(indices)
        assert isinstance(load, Load)
        return load

    def is_same(self, other: Any) -> bool:
        """Whether both are the same view, or the same number."""
        is_alike = isinstance(other, Tensor) and self.is_weak == other.is_weak
        is_alike = is_alike and (self.storage, self.sizes) == (other.storage, other.sizes)
        has_identity = bool(self.storage or not self.sizes)
        return self is other or (is_alike and has_identity and self.element == other.element)

    @property
    def is_whole(self) -> bool:
        whole = Tensor.of(self.storage) if self.storage else None
        return whole is not None and (whole.sizes, whole.element) == (self.sizes, self.element)

    @property
    def type(self) -> str:
        return str(self.element.dtype)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.type)

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(integer, self.sizes))

    @property
    def size(self) -> Any:
        return integer(math.prod(self.sizes, start=index(1)))

    def __getattr__(self, name: str) -> Any:
        if f".{name}" in TRANSLATIONS:
            return TRANSLATIONS[f".{name}"](self)
        if name in TRANSLATIONS:
            return functools.partial(TRANSLATIONS[name], self)
        raise AttributeError(name)

    def __getitem__(self, key: Any) -> Any:
        return TRANSLATIONS[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        TRANSLATIONS[operator.setitem](self, key, value)

    def __iter__(self) -> Iterator[Any]:
        return iter(TRANSLATIONS[iter](self))

    def __bool__(self) -> bool:
        return bool(TRANSLATIONS[operator.truth](self))

    def __index__(self) -> int:
        return int(TRANSLATIONS[operator.index](self))

    def __repr__(self) -> str:
        raise Refusal("a number or an array is turned into text. Do that outside the function")


def integer(value: Index, *, is_weak: bool = True) -> Any:
    """As the function sees it."""
    if not value.terms:
        return value.constant if is_weak else np.int64(value.constant)
    number = Tensor((), value)
    number.is_weak = is_weak
    return number


def is_number(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not value.sizes
    return isinstance(value, int | float | complex | np.number | np.bool_)


def is_array(value: Any) -> bool:
    return isinstance(value, Tensor) and bool(value.sizes)


@dataclass(eq=False)
class Instance:
    """An object that the function makes: a dataclass, or an exception."""

    kind: type
    arguments: list[Any]
    fields: dict[str, Any]

    def __bool__(self) -> bool:
        if hasattr(self.kind, "__bool__") or hasattr(self.kind, "__len__"):
            raise Refusal(f"the truth of a {self.kind.__name__} is not compiled. Test a field")
        return True

    def __eq__(self, other: object) -> bool:
        raise Refusal(f"a {self.kind.__name__} is compared as a whole. Compare its fields")


@dataclass(eq=False)
class Text:
    """A formatted string with numbers of the running program. Each part has its format."""

    parts: list[tuple[Any, str]]


def members(value: Any) -> dict[Any, Any] | None:
    """What a container holds, by key."""
    match value:
        case tuple() | list():
            return dict(enumerate(value))
        case dict():
            return value
        case Instance():
            return dict(enumerate(value.arguments)) | value.fields
    return None


def with_members(value: Any, new: dict[Any, Any]) -> Any:
    match value:
        case tuple() | list():
            return getattr(value, "_make", type(value))(new.values())
        case Instance():
            given = [new[position] for position in range(len(value.arguments))]
            return Instance(value.kind, given, {name: new[name] for name in value.fields})
    return new


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, slice):
        yield from tensors_in((value.start, value.stop, value.step))
    elif isinstance(value, Text):
        yield from tensors_in(value.parts)
    elif isinstance(value, Counted):
        yield from tensors_in(value.sources)
    elif isinstance(value, functools.partial):
        yield from tensors_in((value.func, value.args, value.keywords))
    elif isinstance(value, types.BuiltinMethodType):
        yield from tensors_in(value.__self__)
    elif hasattr(type(value), "held_values"):
        yield from tensors_in(value.held_values())
    for each in (members(value) or {}).values():
        yield from tensors_in(each)


@dataclass(eq=False)
class Counted:
    """What a compiled loop can go through: a range, an array, or several of them side by side."""

    #: It may be below zero.
    count: Index
    item: Callable[[Index], Any]
    #: What the items are made from.
    sources: tuple[Any, ...] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(TRANSLATIONS[iter](self))
