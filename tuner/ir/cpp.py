"""A loop tree as C++, as far as that is the same on every device."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field

from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Cast, Expr, Index, Literal, Load, Variable, index
from tuner.ir.extents import extent
from tuner.ir.printing import spell_sum
from tuner.ir.tree import (
    Array,
    Assign,
    Block,
    If,
    Launch,
    Loop,
    Names,
    Schedule,
    Statement,
    Team,
    Verbatim,
    While,
)

_ONE = index(1)


def shape_of(block: Block, name: str, names: Names) -> list[Index]:
    """Of one of the block's temporaries, as it can be computed before the first use."""
    users = block.positions[name]
    used, shape = Block(block.statements[users[0] : users[-1] + 1]), []
    for dimension, size in enumerate(names.arrays[name].shape):
        if size is None:
            size = extent(used, name, dimension) if name in used.writes else None
            # Inside a loop that turns out empty, the program may divide by zero unharmed.
            if size and _divisors(size) - _divisors(*used.statements[0].expressions):
                size = None
        if size is None or size.arrays & used.writes:
            raise Illegal(f"the size of {name} is not known before it is used")
        shape.append(size)
    return shape


def _divisors(*values: Expr) -> set[Expr]:
    """Those that depend on a symbol or a counter."""
    parts = (part for value in values for part in value.parts() if isinstance(part, Apply))
    divisors = (part.arguments[1] for part in parts if part.operation in (ex.DIVIDE, ex.MODULO))
    return {each for each in divisors if each.variables}


def row_strides(shape: Iterable[Index]) -> tuple[Index, ...]:
    strides = [_ONE]
    for size in reversed(list(shape)[1:]):
        strides.insert(0, strides[0] * size)
    return tuple(strides)


@dataclass
class Function:
    """Writes one C++ function. A subclass adds what its device has."""

    names: Names
    #: Of every array that is defined at this point.
    strides: dict[str, tuple[Index, ...]]
    _buffers: list[str] = field(default_factory=list)
    _stack: int = 0

    def parameter(self, name: str, written: Container[str]) -> str:
        """The declaration of an array, a scalar or a variable that a function is given."""
        array = self.names.arrays.get(name, Array(dtypes.INDEX))
        constant = "" if name in written else "const "
        pointer = "*__restrict__ " if array.shape else "" if constant else "&"
        return f"{constant}{dtypes.ctype(array.dtype)} {pointer}{name}"

    def value(self, value: Expr) -> str:
        match value:
            case Variable(name) | Literal(name) | Load(name, ()):
                return name
            case Load():
                return self._element(value)
            case Cast(inner, dtype) if inner.dtype == "bool" and dtype in dtypes.FLOATS:
                return self.value(Cast(Cast(inner, "int32"), dtype))  # Or GCC makes a branch.
            case Cast(inner, dtype):  # GCC may read `double(int(a[i]))` as a type.
                return f"static_cast<{dtypes.ctype(dtype)}>({self.value(inner)})"
            case Index((), constant):
                return f"int64_t({constant})"
            case Index():
                return spell_sum(value, self._term)
        assert isinstance(value, Apply)
        return value.operation.format(*map(self.value, value.arguments))

    def _target(self, target: Load) -> str:
        return self.value(target)

    def _element(self, element: Load) -> str:
        return f"{element.array}[{self._place(element)}]"

    def _place(self, element: Load) -> str:
        terms = [
            self.index(i * stride)
            if not stride.terms
            else f"{self.index(i)} * {self.value(stride)}"
            for i, stride in zip(element.indices, self.strides[element.array], strict=True)
            if i != index(0)
        ]
        return " + ".join(terms) or "0"

    def index(self, value: Index) -> str:
        """For a place where the type of a constant does not matter."""
        return spell_sum(value, self._term)

    def _term(self, term: Expr) -> str:
        spelt = self.value(term)
        return spelt if term.dtype == dtypes.INDEX else f"int64_t({spelt})"

    def _block(self, block: Block) -> Iterator[str]:
        waiting = set(block.locals)
        for statement in block:
            for name in sorted(waiting & statement.arrays):
                yield from self._declare(block, name)
            waiting -= statement.arrays
            yield from self._statement(statement)

    def _declare(self, block: Block, name: str) -> Iterator[str]:
        array = self.names.arrays[name]
        if not array.shape:
            yield f"{dtypes.ctype(array.dtype)} {name};"
            return
        shape = shape_of(block, name, self.names)
        for dimension, size in enumerate(shape):
            if size.terms:
                shape[dimension] = index(held := self.names.fresh("size"))
                yield f"const int64_t {held} = {self.value(ex.greatest(size, _ONE))};"
            else:
                shape[dimension] = ex.greatest(size, _ONE)
        self.strides[name] = row_strides(shape)
        yield self._allocate(name, math.prod(shape, start=_ONE))

    def _allocate(self, name: str, total: Index) -> str:
        raise NotImplementedError

    def _statement(self, statement: Statement) -> Iterator[str]:
        match statement:
            case Assign(target, value, operator):
                new = Apply(operator, (target, value), target.dtype) if operator else value
                yield f"{self._target(target)} = {self.value(new)};"
            case If(condition, then, otherwise):
                yield from self._braced(f"if ({self.value(condition)})", then)
                yield from self._braced("else", otherwise) if otherwise else ()
            case While(condition, body):
                yield from self._braced(f"while ({self.value(condition)})", body)
            case Loop(body=body, schedule=Schedule.SERIAL):
                yield from self._braced(self.loop_header(statement), body)
            case Verbatim(code):
                yield code
            case Launch() | Team() | Loop():
                raise Illegal("a part of the tree is made for another device")

    def loop_header(self, loop: Loop) -> str:
        name, start, stop = loop.variable, self.index(loop.start), self.index(loop.stop)
        return f"for (int64_t {name} = {start}; {name} < {stop}; ++{name})"

    def _braced(self, header: str, block: Block) -> Iterator[str]:
        yield f"{header} {{"
        yield from indented(self._block(block))
        yield "}"


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)
