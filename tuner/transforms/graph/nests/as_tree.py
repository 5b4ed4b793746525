"""Items as statements of the loop tree that touch the same elements, for `analysis` to judge."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import sympy

from tuner.analysis import dependences, privacy
from tuner.analysis.accesses import accesses
from tuner.analysis.polyhedra import Counters
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir.expressions import Expr, Index, Load, as_index, index
from tuner.ir.frames import counted
from tuner.ir.python_code import index_of
from tuner.ir.tree import Array, Assign, Block, If, Loop, Names, Scope, Statement, nested
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.affine import Bounds
from tuner.transforms.graph.nests.model import BoxAccess, Item, Nest, Op

#: Every read assigns to this scalar, so nothing is known of a bound or a condition that uses it.
_UNKNOWN = Load("<unknown>", (), dtypes.INDEX)
_ARRAY = "<array>"


@dataclass(frozen=True)
class _Loops:
    """Those that were opened so far, the outermost first. A loop is named by its depth."""

    loops: tuple[Loop, ...] = ()
    #: The counter that holds each map's parameter.
    values: Mapping[str, Index] = field(default_factory=dict)

    def opened(self, bounds: Bounds, *, is_down: bool = False) -> tuple["_Loops", Index]:
        """With a loop through a range, and the counter that holds the range's value."""
        variable, (first, last, step) = f"<{len(self.loops)}>", map(self._value, bounds)
        if first is None or last is None or step is None or step.terms or step.constant < 1:
            anywhere = as_index(_UNKNOWN)
            loop, value = Loop(variable, anywhere, anywhere, Block()), index(variable)
        elif is_down:
            loop, value = counted(variable, last, first, step * -1)
        else:
            loop, value = counted(variable, first, last, step)
        loops = [*self.loops, loop]
        if value != index(variable):
            loops.append(Loop(f"<{len(loops)}>", value, value + 1, Block()))
        return replace(self, loops=tuple(loops)), index(loops[-1].variable)

    def over(self, dimensions: Mapping[str, Bounds], *, is_down: bool = False) -> "_Loops":
        inner = self
        for param, bounds in dimensions.items():
            inner, value = inner.opened(bounds, is_down=is_down)
            inner = replace(inner, values={**inner.values, param: value})
        return inner

    def touching(self, box: Sequence[Bounds], *, is_write: bool = False) -> Block:
        """A read or a write of each element."""
        inner, indices = self, []
        for bounds in box:
            first, last, step = bounds
            if (at := self._value(first)) is None:
                inner, at = inner.opened(bounds)
            elif not affine.equal(first, last):
                # As an offset from its start, a slice such as `i * M : i * M + M` is understood.
                inner, offset = inner.opened((affine.ZERO, sympy.expand(last - first), step))
                at += offset
            indices.append(at)
        element = Load(_ARRAY, tuple(indices), dtypes.INDEX)
        statement = Assign(element, index(0)) if is_write else Assign(_UNKNOWN, element)
        return nested(inner.loops[len(self.loops) :], Block((statement,)))

    def _value(self, expr: affine.Expr) -> Index | None:
        value = _index(expr)
        return value and value.substitute(self.values)


@functools.lru_cache(maxsize=65536)
def _index(expr: affine.Expr) -> Index | None:
    """None if it reads an array, which the items may change."""

    def lookup(name: str, indices: Sequence[Index] | None) -> Expr:
        if indices is not None:
            raise Illegal(f"{expr} reads {name}")
        return index(name)

    try:
        return index_of(expr, lookup)
    except Illegal:
        return None


def may_meet(
    one: BoxAccess,
    two: BoxAccess,
    dimensions: Mapping[str, Bounds],
    differing: Collection[str] | None = None,
) -> bool:
    """Whether two accesses to one array may touch the same element, in a nest of these dimensions.

    With `differing`, only iterations count that differ in one of those parameters.
    """
    boxes = (one.ranges, two.ranges) if one.data == two.data else ((), ())
    params = None if differing is None else tuple(differing)
    return _may_meet(boxes, tuple(dimensions.items()), params)


@functools.lru_cache(maxsize=65536)
def _may_meet(
    boxes: tuple[tuple[Bounds, ...], ...],
    dimensions: tuple[tuple[str, Bounds], ...],
    differing: tuple[str, ...] | None,
) -> bool:
    around = _Loops().over(dict(dimensions))
    both = Block(tuple(statement for box in boxes for statement in around.touching(box)))
    one, two = accesses(nested(around.loops, both), _ARRAY)

    def order(ones: Counters, others: Counters) -> str:
        if differing is None:
            return "true"
        names = [name for param in differing for name in around.values[param].variables]
        return f"({' or '.join(['false', *(f'{ones[n]} != {others[n]}' for n in names)])})"

    return dependences.may_meet(one, two, Scope(Names()), both.writes, order)


def is_written_first(items: Sequence[Item], name: str) -> bool:
    """True only where the items certainly see nothing that the array held before them."""
    uses = [access for item in items for access in item.accesses if access.root == name]
    if not uses or any(access.data != name for access in uses):
        return not uses
    names = Names({_ARRAY: Array(dtypes.INDEX, (None,) * len(uses[0].ranges))})
    block = Block(tuple(_statements(items, name, _Loops(), has_reads=True)))
    return privacy.is_written_first(block, _ARRAY, Scope(names))


def _statements(
    items: Sequence[Item], name: str, around: _Loops, *, has_reads: bool
) -> Iterator[Statement]:
    """Whatever is not a certain write may be a read."""
    for item in items:
        uses = [access for access in item.accesses if access.data == name]
        if uses and isinstance(item, Nest) and not item.limits:
            yield from _nest(item, name, around, has_reads=has_reads)
            continue
        writes = item.certain_writes if uses and isinstance(item, Op) else ()
        certain = [access for access in writes if access.data == name]
        for access in (each for each in uses if has_reads and each not in certain):
            yield from around.touching(access.ranges)
        for access in certain:
            yield from around.touching(access.ranges, is_write=True)


def _nest(nest: Nest, name: str, around: _Loops, *, has_reads: bool) -> Iterator[Statement]:
    """A map's iterations cannot count on each other. Its writes are certain only after it."""
    inner = around.over(nest.dimensions, is_down=nest.form == "down")
    loops = inner.loops[len(around.loops) :]
    body = Block(tuple(_statements(nest.body, name, inner, has_reads=has_reads)))
    if nest.form == "map" and has_reads:
        yield from nested(loops, Block((If(_UNKNOWN, body),)))
        yield from _nest(nest, name, around, has_reads=False)
    else:
        yield from nested(loops, body)
