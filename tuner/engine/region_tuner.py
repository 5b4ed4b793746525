"""The part of a tuner that the engine works with: its regions, its candidates and its patterns."""

import copy
import json
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

from dace import SDFG, nodes

from tuner.cutouts.cut import Cutout, find_cutouts
from tuner.cutouts.regions import Kind, Region
from tuner.cutouts.signature import map_signature
from tuner.engine.restricted import Restricted
from tuner.engine.tasks.proposed import Proposer
from tuner.errors import TunerError
from tuner.space.parameters import CUSTOM, choice_of
from tuner.space.rules import Rules
from tuner.space.selectors import SelectorMatches
from tuner.transforms.transform import Transform


class RegionTuner:
    """Names that begin with an underscore leave all others free for users' subclasses."""

    #: The regions that `cutouts()` returns.
    _kind: Kind = "map"

    def __init__(self, sdfg: SDFG, rules: Rules) -> None:
        self.sdfg = sdfg
        self._keep_to(rules)

    def cutouts(self, kind: Kind | None = None) -> list[Cutout]:
        """The regions to tune: each top-level `"map"`, `"state"`, `"loop"` or `"program"`.

        Those that the space leaves out are not among them.
        """
        if kind not in (None, "map", "state", "loop", "program"):
            raise TunerError(f"kind must be 'map', 'state', 'loop' or 'program', not {kind!r}.")
        self._selected.see(self.sdfg)
        return list(filter(self._may_change, find_cutouts(self.sdfg, kind or self._kind)))

    def space(self, cutout: Cutout) -> Iterable[Any]:
        """The configurations to try, as JSON values. The unchanged baseline is added for you."""
        raise TunerError(f"{type(self).__name__} must define space(self, cutout).")

    def rewrite(self, region: Region, config: Any) -> None:
        """Change the region, or raise `Illegal`. It must keep the results for every input."""
        raise NotImplementedError

    @property
    def _transform(self) -> str:
        """How recipes refer to its rewrite."""
        rewrite = self.rewrite
        return rewrite.name if isinstance(rewrite, Transform) else f"{CUSTOM}:{type(self).__name__}"

    def _has_options(self, cutout: Cutout) -> bool:
        """False where the space is sure to be empty, which saves recording the cutout."""
        return True

    def _combinations(self, cutout: Cutout, ranked: list[tuple[Any, float]]) -> Iterable[Any]:
        """Further configurations, given those measured and their ratios, fastest first."""
        return []

    def _pattern(self, region: Region, config: Any) -> Hashable:
        """A configuration and the structure that it was measured on, free of names."""
        return _structure(region), json.dumps(config)

    def _match(self, region: Region, pattern: Any) -> list[Any]:
        """The configuration that applies a pattern to a region, if the region has its structure."""
        structure, config = pattern
        return [json.loads(config)] if structure == _structure(region) else []

    def _retargeted(self, sdfg: SDFG, rules: Rules | None = None) -> Self:
        """A copy for another program. `rules` hold for it if it has no space of its own."""
        other = copy.copy(self)
        other.sdfg = sdfg
        if rules is not None and self._rules == Rules():
            other._keep_to(rules)
        return other

    def _keep_to(self, rules: Rules) -> None:
        rules.check_names(self.sdfg)
        self._rules = rules
        #: Copies of the tuner share it.
        self._selected = SelectorMatches(rules.include, rules.exclude)

    @property
    def _left_out(self) -> frozenset[Hashable]:
        return self._selected.left_out

    @property
    def _restrictions(self) -> Rules:
        return self._rules.after(self._selected)

    def _may_change(self, cutout: Cutout) -> bool:
        rules, name = self._restrictions, self._transform
        # A user's rewrite does not know how to work around a part of its region.
        is_custom = choice_of(name) == CUSTOM
        return not rules.kept(cutout.region) if is_custom else rules.allows(name, cutout.region)

    def _passed_over(self) -> list[Cutout]:
        regions = find_cutouts(self.sdfg, self._kind) if self._left_out else []
        return [cutout for cutout in regions if not self._may_change(cutout)]

    def _restricted(
        self, stand_in: Proposer | None, sdfg: SDFG, sizes: Mapping[str, Any], doubts: list[str]
    ) -> Proposer:
        """This tuner within its space; or a stand-in, of whose candidates some are dropped."""
        if self._rules.is_open and not self._rules.exact:
            return stand_in or self
        if stand_in:
            self._check_space(sdfg, applies=True)
        rules = self._restrictions.with_sizes(sdfg.constants | dict(sizes))
        return Restricted(stand_in or self, rules, doubts, adds=stand_in is None)

    def _check_space(self, sdfg: SDFG, *, applies: bool) -> list[str]:
        """Returns notes. An entry that selects nothing may be meant for a target of `transfer`,
        so it is an error only where a program is about to change."""
        if getattr(self.rewrite, "__func__", None) is RegionTuner.rewrite:
            raise TunerError(f"{type(self).__name__} must define rewrite(self, region, config).")
        if (choice := choice_of(self._transform)) in self._rules.forbidden:
            raise TunerError(
                f"The space leaves out '{choice}', so {type(self).__name__} has nothing to try. "
                "Allow it under 'tuners'."
            )
        self._rules.check_names(sdfg)
        self._selected.see(sdfg)
        notes = self._selected.complaints(sdfg)
        if notes and applies:
            raise TunerError(notes[0])
        warn_of(notes)
        return notes


def _structure(region: Region) -> Hashable:
    maps = [(n, state) for n, state in region.nodes() if isinstance(n, nodes.MapEntry)]
    return region.kind, tuple(sorted(map_signature(state, entry) for entry, state in maps))


def warn_of(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)
