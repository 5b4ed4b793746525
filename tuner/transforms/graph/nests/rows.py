"""Maps seen as passes over the rows of arrays, so that several can advance together.

A row is one index of an array's slowest dimension: a plane, a line or a single element.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

import dace
import sympy
from dace import nodes
from dace.properties import CodeBlock

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.graph.nests import affine, reshape
from tuner.transforms.graph.nests.affine import ONE, ZERO, Expr
from tuner.transforms.graph.nests.dependence import require_reorderable
from tuner.transforms.graph.nests.functions import is_sealed
from tuner.transforms.graph.nests.model import (
    BoxAccess,
    Item,
    LiftedState,
    Nest,
    Op,
    fresh,
    symbols_in,
)

_DECLARATION = 'extern "C" int omp_get_max_threads() noexcept;'
_THREADS = """#ifdef _OPENMP
__count = omp_get_max_threads();
#else
__count = 1;
#endif"""


@dataclass(frozen=True)
class Reach:
    """The rows of an array that a pass touches, relative to the row that it works on."""

    low: int
    high: int
    write: bool


@dataclass(frozen=True, eq=False)
class Pass:
    """A nest with one parameter `p`, whose iteration works on row `p + origin`."""

    nest: Nest
    origin: Expr
    #: By array. None stands for an access at no fixed distance.
    reaches: dict[str, list[Reach | None]]

    @property
    def writes(self) -> set[str]:
        return {access.root for access in self.nest.iteration if access.write}

    def known(self, name: str) -> list[Reach]:
        reaches = self.reaches.get(name, [])
        if None in reaches:
            raise Illegal(f"'{name}' is not used at a fixed distance from the current row")
        return [reach for reach in reaches if reach is not None]

    @property
    def ends(self) -> tuple[Expr, Expr]:
        """Its first and its last row."""
        ((first, last, _),) = self.nest.ranges
        return first + self.origin, last + self.origin

    def between(self, plan: LiftedState, lows: Sequence[Expr], highs: Sequence[Expr]) -> Nest:
        """The iterations whose row is at least all of `lows` and at most all of `highs`."""
        first, last = self.ends
        values = _max(first, *lows) - self.origin, _min(last, *highs) - self.origin
        summary = tuple(replace(a, volume=ZERO, dynamic=True) for a in self.nest.crossing)
        nest = reshape.in_sequence(replace(self.nest, summary=summary))
        assert isinstance(nest, Nest)
        return _with_range(plan, nest, *values)


def _with_range(plan: LiftedState, nest: Nest, first: Expr, last: Expr) -> Nest:
    """A map of one dimension, after a tasklet that computes its bounds.

    In a map's own range, DaCe is slow on long expressions and fails on some.
    """
    values = {"__first": first, "__last": last}
    scalars = {end: plan.new_scalar(end, dace.int64) for end in values}
    symbols = {
        name: affine.parse(name) for name in sorted(affine.names(first) | affine.names(last))
    }
    code = "\n".join(f"{end} = {value}" for end, value in values.items())
    tasklet = nodes.Tasklet("bounds", {}, dict.fromkeys(values), code)
    ports = tuple((end, BoxAccess.scalar(name, write=True)) for end, name in scalars.items())
    limits = tuple((f"__{name}", BoxAccess.scalar(name, write=False)) for name in scalars.values())
    low, high = (affine.parse(name) for name, _ in limits)
    bounded = replace(nest, ranges=((low, high, ONE),), limits=limits)
    once = {fresh("once", reshape.taken_names(plan, nest) | set(symbols)): (ZERO, ZERO, ONE)}
    return Nest.sequential(once, [Op(tasklet, ports, symbols), bounded], scalars.values())


def _extreme(name: str, sign: int, *values: Expr) -> Expr:
    """For tasklets: DaCe's `Min` and `Max` return the type of their first argument, and its `min`
    and `max` take exponential time in the number of arguments."""
    kept: list[Expr] = []
    for value in map(affine.parse, values):
        if not any(affine.at_most(sign * other, sign * value) for other in kept):
            kept = [k for k in kept if not affine.at_most(sign * value, sign * k)] + [value]
    return functools.reduce(sympy.Function(name), kept)


_min, _max = functools.partial(_extreme, "min", 1), functools.partial(_extreme, "max", -1)


def row_dimension(desc: dace.data.Data) -> int:
    is_fortran = desc.strides[0] == 1 and desc.strides[-1] != 1
    return len(desc.shape) - 1 if is_fortran else 0


def require_signed(plan: LiftedState, symbols: Set[str]) -> None:
    types = plan.state.defined_symbols()
    if any(types[name].to_string().startswith("uint") for name in types.keys() & symbols):
        raise Illegal("rows before the first cannot be counted with unsigned numbers")


def as_pass(plan: LiftedState, item: Item) -> Pass:
    """A map along the rows that it writes, or a map or tasklet that writes only one row."""
    sdfg = plan.state.sdfg
    if isinstance(item, Op) and isinstance(item.node, nodes.Tasklet):
        item = Nest.sequential({}, [item])
    if not isinstance(item, Nest) or item.form != "map" or item.limits:
        raise Illegal("only regular maps and tasklets can advance by rows")
    require_reorderable(item)
    used = {access.data for access in item.iteration}
    if not used.isdisjoint(plan.views.keys() | plan.marked.keys()):
        raise Illegal("the map uses a view or a zeroed array")
    if any(sdfg.arrays[name].storage == dace.StorageType.GPU_Global for name in used):
        raise Illegal("the map runs on a GPU")
    require_signed(plan, symbols_in(item))
    if not reshape.taken_names(plan, item).isdisjoint(("min", "max")):
        raise Illegal("an array or a symbol hides the function min or max")
    store = next((access for access in item.iteration if access.write), None)
    if store is None or any(access.wcr for access in item.iteration):
        raise Illegal("the map writes nothing, or accumulates")

    row = store.index[row_dimension(sdfg.arrays[store.data])]
    params = [param for param in item.params if param in affine.names(row)]
    if not params:
        once = {fresh("once", reshape.taken_names(plan, item)): (ZERO, ZERO, ONE)}
        body = [item] if item.params else item.body
        nest, origin = Nest.sequential(once, body), row
    elif len(params) == 1 and affine.slope(row, params[0]) == item.dimensions[params[0]][2] == 1:
        nest, origin = reshape.split(item, params), affine.substitute(row, {params[0]: ZERO})
    else:
        raise Illegal(f"the map does not write '{store.data}' row by row")

    def reach(access: BoxAccess) -> Reach | None:
        first, last, _ = access.ranges[row_dimension(sdfg.arrays[access.data])]
        low, high = affine.difference(first, row), affine.difference(last, row)
        return None if low is None or high is None else Reach(low, high, access.write)

    reaches: dict[str, list[Reach | None]] = {}
    for access in nest.iteration:
        reaches.setdefault(access.data, []).append(reach(access))
    return Pass(nest, origin, reaches)


def distances(earlier: Pass, later: Pass) -> Iterator[tuple[str, int, int]]:
    """For each conflict: its array, and how far behind and ahead of a row of `later` the rows of
    `earlier` lie that must run first."""
    for name in sorted(earlier.reaches.keys() & later.reaches.keys()):
        if name in earlier.writes | later.writes:
            for a, b in itertools.product(earlier.known(name), later.known(name)):
                if a.write or b.write:
                    yield name, a.high - b.low, b.high - a.low


def lags(passes: Sequence[Pass]) -> list[tuple[int, int]]:
    """How many rows each pass must stay clear of the first one's two ends."""
    found: list[tuple[int, int]] = []
    for later in passes:
        needs = [
            (left + behind, right + ahead)
            for earlier, (left, right) in zip(passes, found, strict=False)
            for _, behind, ahead in distances(earlier, later)
        ]
        lefts, rights = zip((0, 0), *needs, strict=True)
        found.append((max(lefts), max(rights)))
    return found


@dataclass(frozen=True)
class Chunks:
    """The rows of some passes, cut into equal chunks of whole strips, one for each thread."""

    plan: LiftedState
    first: Expr
    strips: Expr
    height: int
    #: Names for a chunk's number, its count of strips, the current strip, and the count of chunks.
    names: tuple[str, ...]
    #: Finds the number of threads, and so must run first.
    count_threads: Op

    @staticmethod
    def of(plan: LiftedState, passes: Sequence[Pass], height: int, least: int) -> "Chunks":
        """Chunks of at least `least` rows."""
        taken = set().union(*(reshape.taken_names(plan, item) for item in plan.items))
        names = tuple(fresh(name, taken) for name in ("chunk", "strips", "strip", "__chunks"))
        firsts, lasts = zip(*(each.ends for each in passes), strict=True)
        rows, each = _max(*lasts) - _min(*firsts) + 1, affine.parse(names[3]) * height
        strips = _max(dace.symbolic.int_ceil(rows, each), -(-max(least, 1) // height))
        ask = nodes.Tasklet("threads", {}, {"__count": None}, _THREADS, dace.Language.CPP)
        ask.side_effects, ask.code_global = False, CodeBlock(_DECLARATION, dace.Language.CPP)
        count = BoxAccess.scalar(plan.new_scalar("threads", dace.int64), write=True)
        return Chunks(plan, _min(*firsts), strips, height, names, Op(ask, (("__count", count),)))

    @property
    def size(self) -> Expr:
        return affine.parse(self.names[1]) * self.height

    @property
    def start(self) -> Expr:
        return self.first + affine.parse(self.names[0]) * self.size

    @property
    def front(self) -> Expr:
        """The first row of the current strip."""
        return self.start + affine.parse(self.names[2]) * self.height

    def sweep(self, body: Sequence[Item], first: int = 0, extra: int = 0) -> Nest:
        """A loop from strip `first` to `extra` strips beyond the chunk."""
        last = affine.parse(self.names[1]) - 1 + extra
        return Nest.sequential({self.names[2]: (affine.parse(first), last, ONE)}, body, form="up")

    def in_parallel(self, loop: Nest, own: Sequence[str] = (), extra: int = 0) -> Nest:
        """Run a loop for each chunk, and for `extra` beyond the last.

        The map is final: other transforms leave it as it is.
        """
        sized = Nest.sequential({self.names[1]: (ONE, ONE, ONE)}, [replace(loop, sealed=True)], own)
        every = {self.names[0]: (ZERO, affine.parse(self.names[3]) + extra - 1, ONE)}
        nest = Nest.sequential(every, [_with_range(self.plan, sized, self.strips, self.strips)])
        nest.entry.map.schedule, nest.entry.map.label = dace.ScheduleType.CPU_Multicore, "sweep"
        (count,) = self.count_threads.accesses
        return replace(nest, limits=((self.names[3], replace(count, write=False)),))


def is_final(region: Region) -> bool:
    """Whether a map is of the kind that `Chunks` makes."""
    entry = region.map_entry
    assert entry is not None
    return entry.map.schedule == dace.ScheduleType.CPU_Multicore and any(
        is_sealed(node) for node, _ in region.nodes()
    )
