"""What a search may try, where, and for how long."""

import contextlib
import itertools
import json
import numbers
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dace import SDFG

from tuner.cutouts.cut import evaluate
from tuner.cutouts.footprint import local_symbols
from tuner.cutouts.regions import Region, top_level_maps
from tuner.errors import Illegal, TunerError
from tuner.space import parameters
from tuner.space.constraints import Constraint
from tuner.space.document import suggestion
from tuner.space.parameters import PARAMETERS
from tuner.space.parts import Part, parts_in
from tuner.space.pictures import pictures
from tuner.space.selectors import Selector, SelectorMatches
from tuner.transforms import TRANSFORMS
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.lift import box
from tuner.transforms.transform import Parameter


class Trespass(Illegal):
    """A rewrite has changed a part that is left out, so its graph must be thrown away."""


@dataclass(frozen=True)
class Pin:
    """One transform with one value for each of its listed parameters, on the selected maps."""

    selector: Selector
    transform: str
    values: Mapping[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Rules:
    """None leaves a setting to the caller or to its default.

    What concerns regions and sizes takes effect with `bound_to`.
    """

    budget: float | None = None
    strategy: str | None = None
    seed: int | None = None
    exact: bool | None = None
    #: The most MiB that a result may take beyond the original's.
    extra_memory: float | None = None
    #: By the bytes of a floating-point number.
    tolerances: Mapping[int, float] = field(default_factory=dict)
    forbidden: frozenset[str] = frozenset()
    values: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    #: By the transform that they are about.
    constraints: Mapping[str, tuple[Constraint, ...]] = field(default_factory=dict)
    include: tuple[Selector, ...] = ()
    #: It also holds the selectors of the pins, as no search may change what is pinned.
    exclude: tuple[Selector, ...] = ()
    pins: tuple[Pin, ...] = ()
    #: The program's sizes, and the keys of its parts that must stay as they are.
    sizes: Mapping[str, Any] | None = None
    left_out: frozenset[Hashable] = frozenset()

    @property
    def is_open(self) -> bool:
        """Whether every transform may be tried everywhere, with its own values."""
        return not any([self.forbidden, self.values, self.constraints, self.include, self.exclude])

    def bound_to(self, sdfg: SDFG, symbols: Mapping[str, Any]) -> "Rules":
        """The rules for a program, its copies and its cutouts. Binding them again does nothing.

        An entry that names what the program does not have is an error.
        """
        if self.sizes is not None or self.is_open:
            return self
        self.check_names(sdfg)
        matches = SelectorMatches(self.include, self.exclude)
        matches.see(sdfg)
        if complaints := matches.complaints(sdfg):
            raise TunerError(complaints[0])
        return self.after(matches).with_sizes(sdfg.constants | dict(symbols))

    def after(self, matches: SelectorMatches) -> "Rules":
        """Vector math acts on the whole program, in whichever part of it it is switched on."""
        forbidden = self.forbidden | ({"vector_math"} if matches.leaves_out_math else set())
        return replace(self, left_out=matches.left_out, forbidden=forbidden)

    def within(self, sdfg: SDFG) -> "Rules":
        """For a piece of the program. If it has nothing that is left out, all of it may change."""
        return replace(self, left_out=frozenset(part.key for part in self.kept(Region(sdfg))))

    def with_sizes(self, symbols: Mapping[str, Any]) -> "Rules":
        """The same, knowing further sizes, such as those that only a cutout has."""
        sizes = {n: int(v) for n, v in symbols.items() if isinstance(v, numbers.Integral)}
        return replace(self, sizes=sizes | dict(self.sizes or {}))

    def check_names(self, sdfg: SDFG) -> None:
        if not self.constraints:
            return
        known = {*sdfg.symbols, *sdfg.constants, *map(str, sdfg.free_symbols)}
        for constraint in itertools.chain(*self.constraints.values()):
            for name in sorted(constraint.names - known):
                if parameters.find(name) is None:
                    raise constraint.fault(
                        f"uses '{name}', which is neither a parameter nor a size of {sdfg.name}. "
                        + suggestion(name, [*known, *PARAMETERS])
                    )

    def kept(self, region: Region) -> list[Part]:
        """The parts of a region that must stay as they are."""
        return [p for p in parts_in(region) if p.key in self.left_out] if self.left_out else []

    def kept_maps(self, region: Region) -> set[int]:
        """Those of a state's maps, by their numbers in configurations."""
        entries = top_level_maps(region.state) if self.left_out else []
        return {n for n, entry in enumerate(entries) if self.kept(Region(region.state, entry))}

    def kept_arrays(self, region: Region) -> set[str]:
        """The arrays that they use, whose layout must stay too."""
        own = [part for part in self.kept(region) if part.state.sdfg is region.sdfg]
        return {name for part in own for name in part.reads | part.writes}

    def allows(self, transform: str, region: Region | None = None) -> bool:
        """Whether it is worth attempting. In a state or a program, `guarding` has the last word."""
        if parameters.choice_of(transform) in self.forbidden:
            return False
        record = TRANSFORMS.get(transform)
        if transform == "specialize" or (record and record.changes_everything):
            return not self.left_out
        if region is None or not (kept := self.kept(region)):
            return True
        return region.kind in ("state", "program") and len(kept) < len(list(parts_in(region)))

    @contextlib.contextmanager
    def guarding(self, region: Region) -> Iterator[None]:
        """Around a rewrite of the region: raises `Trespass` if it changed what is left out."""
        around = Region(region.state if region.kind in ("map", "state") else region.sdfg)
        before = pictures(self.kept(around))
        yield
        if before and before != pictures(self.kept(around)):
            raise Trespass("it would change a region that the space leaves out")

    def configs(self, transform: str, own: Iterable[Any], region: Region) -> list[Any]:
        """A tuner's own JSON configurations with the space's values, less those that break a
        constraint. Those of its own that the space also has stay in front."""
        own, rank = list(own), _rank(region)
        if listed := self._listed(transform):
            found = {json.dumps(config): config for config in own}
            starts = own or parameters.starting_points(transform, list(listed), rank)
            varied = {json.dumps(c): c for c in _varied(starts, listed, rank)}
            ordered = {text: None for text in found if text in varied} | varied
            own = [c for c in ordered.values() if parameters.is_possible(transform, c, rank)]
        return self.admitted(transform, own, region)

    def admitted(self, transform: str, configs: Iterable[Any], region: Region) -> list[Any]:
        """The configurations that have only listed values, and meet the constraints."""
        listed, rank = self._listed(transform), _rank(region)
        constraints = self.constraints.get(parameters.choice_of(transform), ())
        named = {n: p for c in constraints for n in c.names if (p := parameters.find(n))}
        extents = _extents(region, self.sizes or {}) if constraints and transform == "tile" else []

        def meets(config: Any, constraint: Constraint) -> bool:
            values = {name: parameters.read(parameter, config) for name, parameter in named.items()}
            if any(values[name] is None for name in constraint.names & values.keys()):
                return True
            for name in [name for name, size in values.items() if extents and size == 0]:
                # A tile size of 0 is the whole dimension.
                values[name] = extents[int(named[name].path[0])]
            known = {name: value for name, value in values.items() if value is not None}
            return constraint.holds({**(self.sizes or {}), **known})

        return [
            config
            for config in configs
            if all(meets(config, constraint) for constraint in constraints)
            and all(
                parameters.read(parameter, config) in values
                for parameter, values in listed.items()
                if parameters.is_settable(parameter, config, rank)
            )
        ]

    def _listed(self, transform: str) -> dict[Parameter, tuple[Any, ...]]:
        choice = parameters.choice_of(transform)
        found = ((parameters.find(name), values) for name, values in self.values.items())
        return {p: values for p, values in found if p is not None and p.transform == choice}


def _varied(
    starts: list[Any], listed: Mapping[Parameter, tuple[Any, ...]], rank: int
) -> Iterator[Any]:
    seen = set()
    for start in starts:
        free = {p: values for p, values in listed.items() if parameters.is_settable(p, start, rank)}
        first = json.dumps(parameters.written(start, {p: each[0] for p, each in free.items()}))
        if first not in seen:
            seen.add(first)
            for combination in itertools.product(*free.values()):
                yield parameters.written(start, dict(zip(free, combination, strict=True)))


def _rank(region: Region) -> int:
    return 0 if region.map_entry is None else len(region.map_entry.map.params)


def _extents(region: Region, symbols: Mapping[str, Any]) -> list[int | None]:
    assert region.map_entry is not None
    known = region.sdfg.constants | local_symbols(region.sdfg, dict(symbols))
    return [evaluate(affine.iterations(b), known) for b in box(region.map_entry.map.range)]
