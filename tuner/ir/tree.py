"""The statements of the loop tree. They are immutable, so candidates share what they have alike."""

from __future__ import annotations

import enum
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from dace import SDFG

from tuner.ir import dtypes
from tuner.ir.expressions import ADD, MAX, MULTIPLY, Expr, Index, Literal, Load, number

#: Leads to a statement: its position in the program's body, then for each statement on the way,
#: which of its blocks and the position in that.
Path = tuple[int, ...]

_LONGEST_NAME = 32
_WORDS = (
    "alignas asm auto bool case catch char class const default delete do double enum explicit "
    "export extern float friend goto inline int long mutable namespace new operator private "
    "protected public register requires short signed sizeof static struct switch template this "
    "throw typedef typename union unsigned using virtual void volatile concept errno"
)
#: Those of C++ that Python allows as names.
KEYWORDS = frozenset(_WORDS.split())


@dataclass(frozen=True)
class Array:
    """A scalar has no dimensions. A size of `None` is as large as the accesses need."""

    dtype: str
    shape: tuple[Index | None, ...] = ()
    #: In elements. Only arguments have them: a temporary is laid out in rows.
    strides: tuple[Index, ...] | None = None


class Schedule(enum.Enum):
    SERIAL = "for"
    THREADS = "parallel for"
    SIMD = "simd for"
    #: The loop and the two inside it are a matrix product, computed in packed tiles.
    PRODUCT = "packed for"
    #: In a kernel: each iteration goes to a thread, or to a group of threads.
    GRID = "grid for"
    #: In a kernel: the threads of a group share the iterations.
    LANES = "lane for"


class Statement:
    @property
    def expressions(self) -> tuple[Expr, ...]:
        """Its own, without those of the statements inside."""
        return ()

    def with_expressions(self, change: Callable[[Expr], Expr]) -> Self:
        return self

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    def with_blocks(self, blocks: Iterable[Block]) -> Self:
        return self

    @functools.cached_property
    def writes(self) -> frozenset[str]:
        own = [self.target.array] if isinstance(self, Assign) else []
        return frozenset(own).union(*(block.writes for block in self.blocks))

    @functools.cached_property
    def reads(self) -> frozenset[str]:
        """A reduction does not count as reading its target."""
        own = self.expressions
        if isinstance(self, Assign):
            own = (*self.target.indices, self.value)
        return frozenset().union(*(e.arrays for e in own), *(b.reads for b in self.blocks))

    @functools.cached_property
    def arrays(self) -> frozenset[str]:
        return self.reads | self.writes

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        inner = (statement.variables for block in self.blocks for statement in block)
        return frozenset().union(*(e.variables for e in self.expressions), *inner)

    @functools.cached_property
    def declared(self) -> frozenset[str]:
        """The temporaries of all blocks inside."""
        return frozenset().union(*(block.declared for block in self.blocks))

    @functools.cached_property
    def has_loops(self) -> bool:
        return isinstance(self, Loop | While) or any(block.has_loops for block in self.blocks)

    @functools.cached_property
    def has_calls(self) -> bool:
        return isinstance(self, Call) or any(block.has_calls for block in self.blocks)

    @functools.cached_property
    def has_kernels(self) -> bool:
        return any(isinstance(each, Launch) for each in self.walk())

    def walk(self) -> Iterator[Statement]:
        yield self
        for block in self.blocks:
            for statement in block:
                yield from statement.walk()

    def substitute(self, values: Mapping[str, Index]) -> Self:
        if self.variables.isdisjoint(values):
            return self
        inner = self.with_blocks(block.substitute(values) for block in self.blocks)
        return inner.with_expressions(lambda value: value.substitute(values))

    def replace_loads(self, array: str, new: Callable[[Load], Expr]) -> Self:
        """Targets are replaced too."""
        if array not in self.arrays:
            return self
        inner = self.with_blocks(block.replace_loads(array, new) for block in self.blocks)
        return inner.with_expressions(lambda value: value.replace_loads(array, new))


@dataclass(frozen=True, eq=False)
class Block:
    statements: tuple[Statement, ...] = ()
    #: Temporaries that nothing outside uses. They hold no value when the block is entered.
    locals: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Statement]:
        return iter(self.statements)

    def __len__(self) -> int:
        return len(self.statements)

    @functools.cached_property
    def writes(self) -> frozenset[str]:
        return frozenset().union(*(statement.writes for statement in self))

    @functools.cached_property
    def reads(self) -> frozenset[str]:
        return frozenset().union(*(statement.reads for statement in self))

    @property
    def declared(self) -> frozenset[str]:
        """Its own temporaries, and those of all blocks inside."""
        return frozenset(self.locals).union(*(statement.declared for statement in self))

    @property
    def has_loops(self) -> bool:
        return any(statement.has_loops for statement in self)

    @property
    def has_calls(self) -> bool:
        return any(statement.has_calls for statement in self)

    @functools.cached_property
    def positions(self) -> Mapping[str, list[int]]:
        """For each array, the positions of the statements that use it."""
        found: dict[str, list[int]] = {}
        for position, statement in enumerate(self):
            for name in statement.arrays:
                found.setdefault(name, []).append(position)
        return found

    def users(self) -> dict[str, list[int]]:
        """For each of its temporaries, the positions of the statements that use it."""
        return {name: list(self.positions.get(name, ())) for name in self.locals}

    def substitute(self, values: Mapping[str, Index]) -> Block:
        return Block(tuple(statement.substitute(values) for statement in self), self.locals)

    def replace_loads(self, array: str, new: Callable[[Load], Expr]) -> Block:
        return Block(tuple(statement.replace_loads(array, new) for statement in self), self.locals)

    def with_value(self, scalar: str, value: Expr) -> Block:
        """The value stands wherever the scalar is read. The block must not write that."""
        return self.replace_loads(scalar, lambda _: value)

    def replace_statements(self, new: Mapping[Statement, list[Statement]]) -> Block:
        """At any depth, each of the keys gives way to its statements."""
        statements = (
            new.get(each) or [each.with_blocks(b.replace_statements(new) for b in each.blocks)]
            for each in self
        )
        return Block(tuple(s for own in statements for s in own), self.locals)


@dataclass(frozen=True, eq=False)
class Assign(Statement):
    """With an operator it is a reduction: its updates of an element may happen in any order."""

    target: Load
    value: Expr
    operator: str | None = None
    #: Whether other threads of a kernel may update the element at the same time.
    is_atomic: bool = False
    #: In a SIMD loop: the element goes past the caches if this sum of the program's symbols is not
    #: below zero.
    streaming_margin: Index | None = None

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.target, self.value)

    def with_expressions(self, change: Callable[[Expr], Expr]) -> Self:
        target = change(self.target)
        assert isinstance(target, Load)
        # The elements of another array may not fill a row.
        margin = self.streaming_margin if target.array == self.target.array else None
        return replace(self, target=target, value=change(self.value), streaming_margin=margin)


@dataclass(frozen=True, eq=False)
class Loop(Statement):
    """Counts up in steps of one. Its body writes nothing that its bounds read."""

    variable: str
    start: Index
    stop: Index
    body: Block
    schedule: Schedule = Schedule.SERIAL

    @functools.cached_property
    def count(self) -> Index:
        return self.stop - self.start

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.start, self.stop)

    def with_expressions(self, change: Callable[[Expr], Expr]) -> Self:
        start, stop = change(self.start), change(self.stop)
        assert isinstance(start, Index)
        assert isinstance(stop, Index)
        return replace(self, start=start, stop=stop)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def with_blocks(self, blocks: Iterable[Block]) -> Self:
        (body,) = blocks
        return replace(self, body=body)

    def around(self, *statements: Statement) -> Loop:
        """The same range with another body."""
        return replace(self, body=Block(statements))

    @property
    def nest(self) -> list[Loop]:
        """This loop and those inside it, as far as each holds nothing but the next."""
        return self.nest_of(Schedule.SERIAL)

    def nest_of(self, schedule: Schedule) -> list[Loop]:
        match self.body:
            case Block((Loop() as inner,), ()) if inner.schedule is schedule:
                return [self, *inner.nest_of(schedule)]
        return [self]


@dataclass(frozen=True, eq=False)
class _Conditional(Statement):
    condition: Expr

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    def with_expressions(self, change: Callable[[Expr], Expr]) -> Self:
        return replace(self, condition=change(self.condition))


@dataclass(frozen=True, eq=False)
class While(_Conditional):
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def with_blocks(self, blocks: Iterable[Block]) -> Self:
        (body,) = blocks
        return replace(self, body=body)


@dataclass(frozen=True, eq=False)
class If(_Conditional):
    then: Block
    otherwise: Block = Block()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.then, self.otherwise)

    def with_blocks(self, blocks: Iterable[Block]) -> Self:
        then, otherwise = blocks
        return replace(self, then=then, otherwise=otherwise)

    @property
    def masked_store(self) -> Assign | None:
        """Its statement, if it only stores one scalar where another one holds."""
        match self:
            case If(Load(_, ()), Block((Assign(_, Load(_, ()), None) as store,)), Block(())):
                return store
        return None


@dataclass(frozen=True, eq=False)
class Call(Statement):
    """A part of the SDFG that stays closed. It may touch any element of the arrays that it names.

    Those arrays are no block's temporaries, and the loops around it are all `While`. So no step
    moves it into another loop, or changes the layout of its data.
    """

    label: str
    sdfg: SDFG
    inputs: frozenset[str]
    outputs: frozenset[str]
    #: For some of its symbols, the scalar that holds the value.
    symbols: Mapping[str, str]

    @functools.cached_property
    def reads(self) -> frozenset[str]:
        return self.inputs.union(self.symbols.values())

    @functools.cached_property
    def writes(self) -> frozenset[str]:
        """All calls write one pretend array, and so keep their order."""
        return self.outputs | {"<calls>"}


@dataclass(frozen=True, eq=False)
class Verbatim(Statement):
    """C++ that touches none of the program's data. It is put in after the last step."""

    code: str


@dataclass(frozen=True, eq=False)
class _Enclosure(Statement):
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def with_blocks(self, blocks: Iterable[Block]) -> Self:
        (body,) = blocks
        return replace(self, body=body)


@dataclass(frozen=True, eq=False)
class Team(_Enclosure):
    """One thread runs the body. The others stay at hand for all the parallel loops in it."""


@dataclass(frozen=True, eq=False)
class Launch(_Enclosure):
    """A GPU kernel. Its body is a box of grid loops, or else is run by a single group."""

    #: For each grid loop: the groups that a block has along it, and the iterations of each group.
    tile: tuple[int, ...] = ()
    items: tuple[int, ...] = ()
    #: The threads in a group: a power of two. A group of more than a warp has a block to itself.
    lanes: int = 1
    #: How far long innermost loops are unrolled. 0 leaves that to the compiler.
    unroll: int = 0

    @property
    def grid(self) -> list[Loop]:
        first = self.body.statements[0] if self.tile else None
        return first.nest_of(Schedule.GRID) if isinstance(first, Loop) else []

    @property
    def threads(self) -> int:
        """In a block."""
        return self.lanes * math.prod(self.tile)


def nested(loops: Iterable[Loop], body: Block) -> Block:
    """The loops' ranges around a body, the first one outermost."""
    for loop in reversed(list(loops)):
        body = Block((replace(loop, body=body),))
    return body


def identity(operator: str, dtype: str) -> Expr:
    """The value that a reduction starts from."""
    if operator in (ADD, MULTIPLY):
        return number(int(operator == MULTIPLY), dtype)
    limits = f"std::numeric_limits<{dtypes.ctype(dtype)}>"
    if dtype in dtypes.FLOATS:
        return Literal(f"({'-' if operator == MAX else ''}{limits}::infinity())", dtype)
    return Literal(f"{limits}::{'min' if operator == MAX else 'max'}()", dtype)


@dataclass
class Names:
    """The arrays of a program, and every name that is taken."""

    arrays: dict[str, Array] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    _next: dict[str, int] = field(default_factory=dict)

    def copy(self) -> Names:
        return Names(dict(self.arrays), set(self.taken), dict(self._next))

    def fresh(self, like: str) -> str:
        """A name that was changed always gets a number, as it may have become a word of C++."""
        stem = like.rstrip("_0123456789")[-_LONGEST_NAME:].lstrip("_0123456789") or "t"
        for count in itertools.count(self._next.get(stem, int(stem != like or stem in KEYWORDS))):
            if (name := f"{stem}_{count}" if count else stem) not in self.taken:
                break
        self._next[stem] = count + 1
        self.taken.add(name)
        return name

    def declare(self, like: str, array: Array) -> str:
        name = self.fresh(like)
        self.arrays[name] = array
        return name

    def is_passed(self, name: str) -> bool:
        """Whether the caller has the array during the call: it is no temporary and no result."""
        return self.arrays[name].strides is not None and not name.startswith("__return")

    def scalar(self, like: str, dtype: str) -> Load:
        return Load(self.declare(like, Array(dtype)), (), dtype)


@dataclass(frozen=True)
class Scope:
    """What a rewrite knows of its place: the loops around it, and where it gets new names."""

    names: Names
    loops: tuple[Loop, ...] = ()

    def inside(self, statement: Statement) -> Scope:
        return Scope(self.names, (*self.loops, statement)) if isinstance(statement, Loop) else self


@dataclass(frozen=True, eq=False)
class Program:
    body: Block
    names: Names
    #: The SDFG's transients that keep their names and layouts, as its arguments do.
    pinned: frozenset[str] = frozenset()
    #: For a loop's variable, the line of the user's source that the loop comes from.
    sources: Mapping[str, str] = field(default_factory=dict)
    #: Whether sums and products of floating-point numbers must keep their order.
    is_exact: bool = False
    #: Whether all its arrays are in a GPU's memory. Only kernels then write them.
    is_on_gpu: bool = False
