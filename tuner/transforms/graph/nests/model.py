"""The items of a plan: operations, copies and nests, with the accesses they make."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import dace
import sympy
from dace import Memlet, SDFGState, nodes

from tuner.errors import Illegal
from tuner.transforms.graph.nests import affine, code
from tuner.transforms.graph.nests.affine import ONE, ZERO, Bounds, Expr


@dataclass(frozen=True)
class BoxAccess:
    """A read or write of a box of one array."""

    data: str
    ranges: tuple[Bounds, ...]
    write: bool
    #: The whole array, and the array that holds the memory: another one if `data` is a view.
    whole: tuple[Bounds, ...]
    root: str
    volume: Expr = ONE
    wcr: str | None = None
    nonatomic: bool = False
    #: The access may touch less than its box.
    dynamic: bool = False

    @staticmethod
    def scalar(name: str, *, write: bool) -> "BoxAccess":
        only = ((ZERO, ZERO, ONE),)
        return BoxAccess(name, only, write, only, name)

    @property
    def is_point(self) -> bool:
        return all(affine.equal(first, last) for first, last, _ in self.ranges)

    @property
    def is_plain(self) -> bool:
        """One element, certainly accessed, directly and without accumulation."""
        return self.is_point and not self.dynamic and self.wcr is None and self.data == self.root

    @property
    def certain(self) -> "BoxAccess":
        """As a part of a copy of one element, which always happens whatever its memlet says."""
        return replace(self, dynamic=False, volume=ONE)

    @property
    def index(self) -> tuple[Expr, ...]:
        return tuple(first for first, _, _ in self.ranges)

    @property
    def symbols(self) -> set[str]:
        return affine.names_in(self.ranges)

    def substituted(self, values: Mapping[str, Expr], arrays: Mapping[str, str]) -> "BoxAccess":
        return replace(
            self,
            data=arrays.get(self.data, self.data),
            root=arrays.get(self.root, self.root),
            ranges=tuple(_substitute_bounds(bounds, values) for bounds in self.ranges),
            volume=affine.substitute(self.volume, values),
        )

    @functools.lru_cache(maxsize=65536)  # noqa: B019 - small values, shared between plans
    def over(self, param: str, bounds: Bounds) -> "BoxAccess":
        """A box around all that this access touches as `param` runs through its bounds."""
        ranges, uses, exact = [], 0, bounds[2] == 1
        for (first, last, step), whole in zip(self.ranges, self.whole, strict=True):
            if param not in affine.names(first) | affine.names(last):
                ranges.append(whole if param in affine.names(step) else (first, last, step))
                continue
            low = affine.extreme(first, param, bounds, highest=False)
            high = affine.extreme(last, param, bounds, highest=True)
            ranges.append(whole if low is None or high is None else (low, high, ONE))
            uses += 1
            exact &= affine.slope(first, param) in (1, -1) and affine.equal(first, last)
        counted = param not in affine.names(self.volume)
        return replace(
            self,
            ranges=tuple(ranges),
            volume=self.volume * affine.iterations(bounds) if counted else ZERO,
            dynamic=self.dynamic or not counted or uses > 1 or (uses == 1 and not exact),
        )

    def without(self, symbols: set[str]) -> "BoxAccess":
        """This access seen from where the given symbols have no value."""
        if not symbols:
            return self
        ranges = tuple(
            whole if any(affine.names(e) & symbols for e in bounds) else bounds
            for bounds, whole in zip(self.ranges, self.whole, strict=True)
        )
        if ranges == self.ranges and not affine.names(self.volume) & symbols:
            return self
        return replace(self, ranges=ranges, volume=ZERO, dynamic=True)


Form = Literal["map", "up", "down", "call"]

#: A connector and the access made through it.
Port = tuple[str, BoxAccess]


@dataclass(frozen=True, eq=False)
class Op:
    """A tasklet, library node or nested SDFG; or a scope that is carried along unopened."""

    node: nodes.Node
    ports: tuple[Port, ...]
    #: What each symbol in the node's code stands for now.
    symbols: Mapping[str, Expr] = field(default_factory=dict)
    #: For an unopened scope: its exit, its nodes and its edges.
    scope: tuple[nodes.Node, list[nodes.Node], list[Any]] | None = None
    #: The scope's iterations may pass values to each other through an array that no port shows.
    shares_scratch: bool = False

    @staticmethod
    def assignment(target: BoxAccess, source: BoxAccess) -> "Op":
        tasklet = nodes.Tasklet("assign", {"__src": None}, {"__dst": None}, "__dst = __src")
        return Op(tasklet, (("__src", source), ("__dst", target)))

    @property
    def accesses(self) -> tuple[BoxAccess, ...]:
        return tuple(access for _, access in self.ports)

    @property
    def is_python(self) -> bool:
        return isinstance(self.node, nodes.Tasklet) and self.node.language == dace.Language.Python

    def surely_writes(self, connector: str, access: BoxAccess) -> bool:
        is_possible = access.write and access.is_plain and self.is_python
        return is_possible and code.always_assigns(self.node.code.code, connector)

    @property
    def certain_writes(self) -> list[BoxAccess]:
        return [access for connector, access in self.ports if self.surely_writes(connector, access)]

    @functools.cached_property
    def is_pure(self) -> bool:
        """Whether it certainly has no effect but its writes."""
        inside = [self.node] if self.scope is None else self.scope[1]
        return not self.shares_scratch and all(map(code.is_pure, inside))

    def substituted(self, values: Mapping[str, Expr], arrays: Mapping[str, str]) -> "Op":
        symbols = {name: affine.substitute(value, values) for name, value in self.symbols.items()}
        changed = [value for name, value in symbols.items() if value != self.symbols[name]]
        if changed and not isinstance(self.node, nodes.NestedSDFG):
            if not self.is_python:
                raise Illegal(f"'{self.node.label}' uses a map parameter in non-Python code")
            if any(affine.names(value) & code.variables(self.node) for value in changed):
                raise Illegal(f"'{self.node.label}' has a variable named like a map parameter")
        ports = tuple((c, access.substituted(values, arrays)) for c, access in self.ports)
        return replace(self, ports=ports, symbols=symbols)


@dataclass(frozen=True, eq=False)
class Copy:
    """A copy between two arrays, outside every map."""

    source: BoxAccess
    target: BoxAccess
    memlet: Memlet
    is_pure = True

    @property
    def accesses(self) -> tuple[BoxAccess, ...]:
        return self.source, self.target


@dataclass(frozen=True, eq=False)
class Nest:
    """A map or a loop, and its body."""

    #: Supplies the label, the schedule and every other setting.
    entry: nodes.MapEntry
    params: tuple[str, ...]
    ranges: tuple[Bounds, ...]
    body: tuple["Item", ...]
    #: Transients of which each iteration has its own.
    locals: frozenset[str] = frozenset()
    #: Values read from arrays for use in `ranges`.
    limits: tuple[Port, ...] = ()
    #: A tighter description of `accesses` than the body gives, where one is known.
    summary: tuple[BoxAccess, ...] | None = None
    #: Only a map's iterations are independent. A loop runs "up" or "down" its one range, and a
    #: "call" has no range and runs its body once, as a function.
    form: Form = "map"

    @staticmethod
    def sequential(
        ranges: Mapping[str, Bounds],
        body: "Sequence[Item]",
        own: Iterable[str] = (),
        form: Form = "map",
    ) -> "Nest":
        entry = nodes.MapEntry(nodes.Map("inner", [], [], dace.ScheduleType.Sequential))
        bounds = tuple(ranges.values())
        return Nest(entry, tuple(ranges), bounds, tuple(body), frozenset(own), form=form)

    @property
    def dimensions(self) -> dict[str, Bounds]:
        return dict(zip(self.params, self.ranges, strict=True))

    @functools.cached_property
    def iteration(self) -> tuple[BoxAccess, ...]:
        """What one iteration does to arrays outside the nest."""
        return tuple(a for item in self.body for a in item.accesses if a.data not in self.locals)

    @functools.cached_property
    def crossing(self) -> tuple[BoxAccess, ...]:
        """What all iterations together do to them."""
        if self.summary is not None:
            return self.summary
        found = []
        for access in self.iteration:
            for param, bounds in zip(self.params[::-1], self.ranges[::-1], strict=True):
                access = access.over(param, bounds)
            found.append(access.without({name for name, _ in self.limits}))
        if self.form != "map":
            # These become nested SDFGs, which have one connector for all writes to an array.
            kinds = {(access.data, access.wcr) for access in found if access.write}
            mixed = {
                data for data, wcr in kinds for other in kinds - {(data, wcr)} if data in other
            }
            found += [replace(a, write=False, wcr=None) for a in found if a.data in mixed and a.wcr]
            found = [replace(a, wcr=None) if a.data in mixed else a for a in found]
        return tuple(found)

    @property
    def accesses(self) -> tuple[BoxAccess, ...]:
        return self.crossing + tuple(access for _, access in self.limits)

    @functools.cached_property
    def is_pure(self) -> bool:
        return all(item.is_pure for item in self.body)

    @property
    def is_rectangular(self) -> bool:
        used = affine.names_in(self.ranges)
        return used.isdisjoint(self.params)

    def with_body(self, body: "Sequence[Item]", **changes: Any) -> "Nest":
        return replace(self, body=tuple(body), summary=None, **changes)

    def substituted(self, values: Mapping[str, Expr], arrays: Mapping[str, str]) -> "Nest":
        """Parameters that would capture a substituted symbol are renamed."""
        incoming = {name for value in values.values() for name in affine.names(value)}
        if any(name in incoming for name, _ in self.limits):
            raise Illegal("a map's data-dependent bound is named like a map parameter")
        taken = incoming | symbols_in(self)
        params = tuple(fresh(p, taken) if p in incoming else p for p in self.params)
        inner = {name: value for name, value in values.items() if name not in self.params}
        inner |= {p: affine.parse(q) for p, q in zip(self.params, params, strict=True) if p != q}
        return self.with_body(
            substituted(self.body, inner, arrays),
            params=params,
            ranges=tuple(_substitute_bounds(bounds, inner) for bounds in self.ranges),
            locals=frozenset(arrays.get(name, name) for name in self.locals),
            limits=tuple((c, access.substituted(values, arrays)) for c, access in self.limits),
        )


Item = Op | Copy | Nest


@dataclass
class LiftedState:
    """One state's items in an order in which they may run."""

    state: SDFGState
    items: list[Item]
    #: For each view, the array and the part of it that it looks at.
    views: dict[str, Memlet]
    #: Access nodes with settings of their own (zeroing, instrumentation), by array.
    marked: dict[str, nodes.AccessNode]

    def nest(self, entry: nodes.MapEntry) -> Nest:
        for item in self.items:
            if isinstance(item, Nest) and item.entry is entry:
                return item
        raise Illegal(
            f"map '{entry.label}' holds views, streams, array copies or arrays of varying size"
        )

    def swap(self, old: Item, new: Item) -> None:
        self.items[self.items.index(old)] = new

    def new_scalar(self, like: str, dtype: dace.typeclass | None = None) -> str:
        sdfg = self.state.sdfg
        name, _ = sdfg.add_scalar(
            f"{like.strip('_')[:24]}_v",
            dtype or sdfg.arrays[like].dtype,
            dace.StorageType.Register,
            transient=True,
            find_new_name=True,
        )
        return str(name)


def substituted(
    body: tuple[Item, ...], values: Mapping[str, Expr], arrays: Mapping[str, str]
) -> tuple[Item, ...]:
    """The body of a nest with symbols replaced by expressions and arrays renamed."""
    assert not any(isinstance(item, Copy) for item in body)
    return tuple(item.substituted(values, arrays) for item in body if not isinstance(item, Copy))


def descend(item: Item) -> Iterator[Item]:
    """An item and everything inside it."""
    yield item
    if isinstance(item, Nest):
        for inner in item.body:
            yield from descend(inner)


def ops_in(item: Item) -> list[Op]:
    return [inner for inner in descend(item) if isinstance(inner, Op)]


def locals_in(item: Item) -> set[str]:
    return {name for inner in descend(item) if isinstance(inner, Nest) for name in inner.locals}


def params_in(item: Item) -> set[str]:
    nests = [inner for inner in descend(item) if isinstance(inner, Nest)]
    return {name for nest in nests for name in (*nest.params, *dict(nest.limits))}


def symbols_in(item: Item) -> set[str]:
    """Every symbol that an item binds or mentions."""
    expressions: list[Expr] = []
    for inner in descend(item):
        if isinstance(inner, Nest):
            expressions += [e for bounds in inner.ranges for e in bounds]
            accesses = [access for _, access in inner.limits]
        else:
            accesses = list(inner.accesses)
            expressions += inner.symbols.values() if isinstance(inner, Op) else []
        expressions += [e for a in accesses for bounds in a.ranges + a.whole for e in bounds]
    return params_in(item).union(*map(affine.names, expressions))


def fresh(name: str, taken: set[str]) -> str:
    """A name like the given one that is not yet taken; it is taken from now on."""
    result, number = name, 0
    while result in taken:
        number += 1
        result = f"{name}_{number}"
    taken.add(result)
    return result


def _substitute_bounds(bounds: Bounds, values: Mapping[str, Expr]) -> Bounds:
    first, last, step = (affine.substitute(sympy.sympify(e), values) for e in bounds)
    return first, last, step
