"""Running a loop on a transposed copy of the part of an array that it uses."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

from tuner.analysis.accesses import Access, accesses, may_trap
from tuner.analysis.polyhedra import Question, greater, lesser
from tuner.errors import Illegal
from tuner.ir import copies
from tuner.ir.expressions import Index, Load, index
from tuner.ir.extents import highest, longest
from tuner.ir.tree import Array, Assign, Block, Loop, Schedule, Scope, Statement

#: The first subscript in a dimension, and the one after the last.
Range = tuple[Index, Index]


def relayout(loop: Loop, scope: Scope, last: Mapping[str, int]) -> Block:
    """`last` gives, for some arrays, the dimension that is to be adjacent in memory. The copy holds
    the box around the loop's subscripts, and goes back afterwards if the loop writes to it.

                                                for k in 0:N: for c in 0:3: t[c, k] = x[k, c]
        for i in 0:N:                           for i in 0:N:
            for j in 0:N:               ->          for j in 0:N:
                d[i] += x[j, 0] * x[i, 2]               d[i] += t[0, j] * t[2, i]
    """
    if any(each.schedule is not Schedule.SERIAL for each in scope.loops):
        raise Illegal("other threads or lanes may use the elements around those of the loop")
    before: list[Statement] = []
    after: list[Statement] = []
    own = []
    for name, dimension in last.items():
        ranges = box(loop, scope, name)
        if dimension not in range(len(ranges)):
            raise Illegal(f"{name} has no dimension {dimension}")
        order = [*(each for each in range(len(ranges)) if each != dimension), dimension]
        array, counts = scope.names.arrays[name], [stop - start for start, stop in ranges]
        shape = tuple(longest(counts[d], scope.loops) or array.shape[d] for d in order)
        own.append(copy := scope.names.declare(name, Array(array.dtype, shape)))
        in_copy = functools.partial(_in_copy, copy, {d: ranges[d][0] for d in order})
        before += _transfer(name, ranges, in_copy, scope, is_back=False)
        if name in loop.writes:
            after += _transfer(name, ranges, in_copy, scope, is_back=True)
        loop = loop.replace_loads(name, in_copy)
    return Block((*before, loop, *after), tuple(own))


def box(loop: Loop, scope: Scope, name: str) -> list[Range]:
    """It lies within the array. A subscript that is not affine may be anywhere in its dimension."""
    if name not in loop.arrays - loop.declared or loop.has_calls:
        raise Illegal(f"the loop does not use elements of an array {name} from outside")
    found, ranges = accesses(Block((loop,)), name), []
    for dimension, size in enumerate(scope.names.arrays[name].shape):
        if size is None or not _is_known(size):
            raise Illegal(f"the size of {name} is not known")
        start, stop = index(0), size
        if used := _used(found, dimension, scope):
            start, stop = greater(start, used[0], scope), lesser(stop, used[1], scope)
        ranges.append((start, stop))
    if name in loop.writes and not _fills(found, ranges, Question(scope, loop.writes)):
        raise Illegal(f"the loop skips elements of {name}, which another caller may be writing")
    return ranges


def _used(found: list[Access], dimension: int, scope: Scope) -> Range | None:
    starts, stops = [], []
    for access in found:
        subscript = access.element.indices[dimension]
        negated, high = (highest(each, access.loops) for each in (subscript * -1, subscript))
        if negated is None or high is None or not (_is_known(negated) and _is_known(high)):
            return None
        starts.append(negated * -1)
        stops.append(high + 1)
    return (
        functools.reduce(lambda one, other: lesser(one, other, scope), dict.fromkeys(starts)),
        functools.reduce(lambda one, other: greater(one, other, scope), dict.fromkeys(stops)),
    )


def _fills(found: list[Access], ranges: list[Range], question: Question) -> bool:
    """Whether a loop that has any work reaches the whole box, whatever its data."""
    point = {f"any {dimension}": f"u{dimension}" for dimension in range(len(ranges))}
    element = found[0].element.with_operands(tuple(map(index, point)))
    anywhere, some = replace(found[0], element=element), question.counters(found[0], "s")
    known = question.domain(found[0], some)
    for name, bounds in zip(point, ranges, strict=True):
        known += question.constraints(Loop(name, *bounds, Block()), 0, point)
    ways = ["false"]
    for access in found:
        own = question.counters(access, "a")
        needed = question.same_element(access, own, anywhere, point)
        needed += question.domain(access, own)
        if None not in needed:
            ways.append(f"(exists ({', '.join(own.values())} : {' and '.join(map(str, needed))}))")
    return question.implies([point, some], known, " or ".join(dict.fromkeys(ways)))


def _is_known(bound: Index) -> bool:
    """Whether it has one value, which is safe to compute, all through the loop and before it."""
    return not bound.arrays and not may_trap(bound)


def _transfer(
    name: str, ranges: list[Range], in_copy: Callable[[Load], Load], scope: Scope, *, is_back: bool
) -> list[Statement]:
    def assign(offsets: list[Index]) -> Assign:
        at = (start + offset for (start, _), offset in zip(ranges, offsets, strict=True))
        element = Load(name, tuple(at), scope.names.arrays[name].dtype)
        return Assign(element, in_copy(element)) if is_back else Assign(in_copy(element), element)

    return copies.each(scope.names, [stop - start for start, stop in ranges], assign)


def _in_copy(copy: str, starts: Mapping[int, Index], element: Load) -> Load:
    """`starts` is in the order of the copy's dimensions."""
    subscripts = (element.indices[dimension] - start for dimension, start in starts.items())
    return Load(copy, tuple(subscripts), element.dtype)
