"""Loops as passes over the rows of arrays, and how far each must stay behind those before it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tuner.analysis.accesses import accesses
from tuner.errors import Illegal
from tuner.ir.expressions import Index, Load, index
from tuner.ir.tree import Assign, Block, Call, Loop, Names, Schedule, Statement, Team

#: A pass that reaches more rows away than this, as across a periodic boundary, is no stencil.
_FARTHEST = 16


@dataclass(frozen=True)
class Margins:
    """The rows that a pass must leave out at each end of a range, if all earlier passes do too."""

    front: int
    back: int


@dataclass(frozen=True)
class Use:
    """A pass's access to the row at `offset` from its own."""

    number: int
    offset: int
    is_write: bool


class Chain:
    """Consecutive statements, each a loop over rows or the work on one row.

    Every array that they write has a dimension in which each access is a fixed distance from the
    row. So any two instances that share an element are a known number of rows apart.
    """

    def __init__(self, statements: Sequence[Statement], names: Names) -> None:
        #: Scalars that depend on no pass, and so can be computed first.
        self.scalars = [each for each in statements if _is_scalar(each)]
        rest = [each for each in statements if not _is_scalar(each)]
        if not rest or any(_is_scheduled(each) for outer in rest for each in outer.walk()):
            raise Illegal("there is no loop, or a call, or a loop that has a schedule already")
        _require_free_scalars(statements, Block(tuple(rest)).writes)
        self.passes = _as_passes(rest, names)
        self.writes = Block(tuple(statements)).writes
        if any(bound.arrays & self.writes for each in self.passes for bound in each.expressions):
            raise Illegal("the range of a pass depends on an earlier statement")
        #: For each array that the passes write, its dimension of rows and its uses.
        self.dimensions: dict[str, int] = {}
        self.uses: dict[str, list[Use]] = {}
        for array in sorted({name for each in self.passes for name in each.writes - each.declared}):
            self.dimensions[array], self.uses[array] = _rows_of(array, self.passes, names)
        self.margins = self._margins()

    def _conflicts(self) -> Iterator[tuple[Use, Use]]:
        for uses in self.uses.values():
            pairs = itertools.product(uses, uses)
            yield from ((one, other) for one, other in pairs if one.is_write or other.is_write)

    def _margins(self) -> list[Margins]:
        needs: list[list[tuple[int, int]]] = [[] for _ in self.passes]
        for one, other in self._conflicts():
            is_one_row = self.passes[one.number].count == index(1)
            if one.number < other.number:
                needs[other.number].append((one.number, one.offset - other.offset))
            elif one.number == other.number and one.offset != other.offset and not is_one_row:
                raise Illegal("a row of a pass may need another row of the same pass")
        found: list[Margins] = []
        for own in needs:
            fronts = (found[number].front + distance for number, distance in own)
            backs = (found[number].back - distance for number, distance in own)
            found.append(Margins(max(fronts, default=0), max(backs, default=0)))
        return found

    @property
    def slope(self) -> Margins:
        """How much all margins grow each time that the whole chain is repeated."""
        front = back = 0
        for one, other in self._conflicts():
            first, second = self.margins[one.number], self.margins[other.number]
            distance = one.offset - other.offset
            front = max(front, first.front + distance - second.front)
            back = max(back, first.back - distance - second.back)
        return Margins(front, back)

    def reach(self, array: str, repeats: int) -> Margins:
        """The rows of an array after and before a cut that the rows left out there can touch."""
        uses, slope = [(self.margins[u.number], u.offset) for u in self.uses[array]], self.slope
        return Margins(
            max(own.front + offset for own, offset in uses) + (repeats - 1) * slope.front,
            max(own.back - offset for own, offset in uses) + (repeats - 1) * slope.back,
        )

    def seam(self, repeats: int) -> int:
        """Two cuts that are this many rows apart share no element."""
        reaches = (self.reach(array, repeats) for array in self.uses)
        return max([1, *(each.front + each.back for each in reaches)])


def _is_scalar(statement: Statement) -> bool:
    return isinstance(statement, Assign) and not statement.target.indices


def _is_scheduled(statement: Statement) -> bool:
    if isinstance(statement, Loop):
        return statement.schedule is not Schedule.SERIAL
    return isinstance(statement, Call | Team)


def _require_free_scalars(statements: Sequence[Statement], written: frozenset[str]) -> None:
    used: set[str] = set()
    for statement in statements:
        if not _is_scalar(statement):
            used |= statement.arrays
        elif statement.arrays & written or statement.writes & used:
            raise Illegal(f"{min(statement.writes)} must be computed between two passes")


def _depth(statement: Statement) -> int:
    inner = (_depth(each) for block in statement.blocks for each in block)
    return isinstance(statement, Loop) + max(inner, default=0)


def _as_passes(statements: Sequence[Statement], names: Names) -> list[Loop]:
    """The deepest nests show which dimensions are rows."""
    deepest = max(map(_depth, statements))
    dimensions = {
        element.array: dimension
        for each in statements
        if isinstance(each, Loop) and _depth(each) == deepest
        for element in _elements(each)
        for dimension, subscript in enumerate(element.indices)
        if each.variable in subscript.variables
    }
    passes = [_as_pass(each, dimensions, names) for each in statements]
    # A sweep goes through all rows between its passes, even if one of them would do nothing.
    loops = [each for each in passes if each in statements]
    starts, stops = {each.start.terms for each in loops}, {each.stop.terms for each in loops}
    is_together = len(starts) == 1 or len(stops) == 1
    if not is_together or any(each.start.terms not in starts | stops for each in passes):
        raise Illegal("the rows of two passes may be far apart")
    return passes


def _elements(statement: Statement) -> Iterator[Load]:
    values = (value for each in statement.walk() for value in each.expressions)
    return (load for value in values for load in value.loads())


def _as_pass(statement: Statement, dimensions: Mapping[str, int], names: Names) -> Loop:
    """What works on one row, such as a boundary condition, becomes a loop over that row."""
    rows = [e.indices[dimensions[e.array]] for e in _elements(statement) if e.array in dimensions]
    if isinstance(statement, Loop) and (
        not rows or any(statement.variable in row.variables for row in rows)
    ):
        return statement
    inner = {each.variable for each in statement.walk() if isinstance(each, Loop)}
    if not rows or rows[0].arrays or inner & rows[0].variables:
        raise Illegal("a statement is neither a loop over rows nor about one row")
    return Loop(names.fresh("row"), rows[0], rows[0] + 1, Block((statement,)))


def offset_of(subscript: Index, rows: Loop) -> int | None:
    """How far a subscript is from the pass's row, if that is fixed."""
    gaps = [subscript - index(rows.variable)]
    gaps += [subscript - rows.start] if rows.count == index(1) else []
    return next((g.constant for g in gaps if not g.terms and abs(g.constant) <= _FARTHEST), None)


def _rows_of(array: str, passes: Sequence[Loop], names: Names) -> tuple[int, list[Use]]:
    found = [
        (number, each, access)
        for number, each in enumerate(passes)
        if array not in each.declared
        for access in accesses(each.body, array)
    ]
    for dimension in range(len(names.arrays[array].shape)):
        offsets = [offset_of(a.element.indices[dimension], each) for _, each, a in found]
        if None not in offsets:
            uses = (
                Use(number, offset or 0, access.is_write)
                for (number, _, access), offset in zip(found, offsets, strict=True)
            )
            return dimension, list(dict.fromkeys(uses))
    raise Illegal(f"{array} is not used at a fixed distance from the row")
