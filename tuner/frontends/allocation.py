"""The sizes with which a trace's arrays are allocated.

DaCe mishandles an array whose size changes from one turn of a loop to the next. It generates no
code for a reduction into it. If an inner loop uses it, DaCe allocates it once and frees it in every
turn. Such an array gets room for the largest turn.
"""

import collections
from collections.abc import Iterator

from tuner.errors import Untunable
from tuner.frontends.trace import Trace
from tuner.ir import expressions as ex
from tuner.ir.expressions import Index, index
from tuner.ir.tree import Assign, Block, Loop, Schedule, Statement, While

_Around = tuple[Statement, ...]


def allocated_sizes(trace: Trace, body: Block) -> dict[str, tuple[Index, ...]]:
    """By the name of each array."""
    places, reduced = collections.defaultdict[str, set[_Around]](set), set[str]()
    for assign, around in _assignments(body, ()):
        reduced |= assign.writes if assign.operator else set()
        for name in assign.arrays:
            places[name].add(around)
    found = {}
    for name, storage in trace.storages.items():
        sizes, around = with_room(trace, storage.sizes), min(places[name], key=len, default=())
        is_nested = len(places[name]) > 1
        if around and (is_nested or name in reduced):
            largest = tuple(_largest(size, around) for size in sizes)
            sizes = with_room(trace, largest)
            if _is_set_inside(sizes, around[0]):
                file, line = trace.places.get(around[-1], trace.place)
                raise Untunable(
                    f"{file}, line {line}: nothing bounds the size that an array has in each turn "
                    "of this loop. Use a slice of an array of fixed size."
                )
        found[name] = sizes
    return found


def with_room(trace: Trace, sizes: tuple[Index, ...]) -> tuple[Index, ...]:
    """For the largest that the data can make them, unless that would be so for several."""
    largest = tuple(_capacity(trace, size) for size in sizes)
    return largest if sum(map(Index.__ne__, largest, sizes)) <= 1 else sizes


def _capacity(trace: Trace, size: Index) -> Index:
    """No less than the size, and as far as possible known before the data is read."""
    parts = [
        _capacity(trace, trace.ranges[term][factor > 0] * factor)
        if term in trace.ranges
        else Index(((term, factor),))
        for term, factor in size.terms
    ]
    return sum(parts, index(size.constant))


def _assignments(block: Block, around: _Around) -> Iterator[tuple[Assign, _Around]]:
    """Each with the sequential loops around it."""
    for statement in block:
        if isinstance(statement, Assign):
            yield statement, around
        is_serial = isinstance(statement, Loop) and statement.schedule is Schedule.SERIAL
        own = (*around, statement) if is_serial or isinstance(statement, While) else around
        for inner in statement.blocks:
            yield from _assignments(inner, own)


def _largest(size: Index, around: _Around) -> Index:
    largest = size
    for loop in (each for each in reversed(around) if isinstance(each, Loop)):
        if factor := largest.factor(loop.variable):
            largest = largest.substitute(
                {loop.variable: loop.stop - 1 if factor > 0 else loop.start}
            )
    return size if largest == size else ex.greatest(largest, index(1))


def _is_set_inside(sizes: tuple[Index, ...], loop: Statement) -> bool:
    """Whether one of them has a counter of that nest, or a variable that it defines."""
    own = {getattr(each, "variable", None) for each in loop.walk()}
    return any(size.variables & own for size in sizes)
