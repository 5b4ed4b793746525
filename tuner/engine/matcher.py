"""What a tuner learnt on one program, as candidates for the regions of another."""

import json
import math
from collections.abc import Hashable, Iterable
from typing import Any

from tuner.apply.guard import size_symbols
from tuner.cutouts.cut import Cutout
from tuner.cutouts.likeness import likeness
from tuner.cutouts.regions import Region, check_of
from tuner.engine.region_tuner import RegionTuner
from tuner.patterns.pattern import Pattern, VerbatimStep
from tuner.patterns.setting import Proportions


class Matcher:
    """Stands in for a tuner: its space holds only the `k` best patterns that match a region."""

    def __init__(self, tuner: RegionTuner, patterns: Iterable[Pattern], k: int) -> None:
        self._tuner, self._k, self._transform = tuner, k, tuner._transform
        self._spaces: dict[tuple[Cutout, Proportions], list[Any]] = {}
        self._seen: set[str] = set()
        self._earlier: set[str] = set()
        #: For each kind of cutout and its proportions, the patterns that gave a configuration.
        self._useful: dict[tuple[Hashable, Proportions], list[Hashable]] = {}
        self._patterns = [each for each in patterns if each.rank < k]

    def begin_round(self) -> None:
        self._earlier = set(self._seen)

    def is_new(self, cutout: Cutout) -> bool:
        """Whether no earlier round had this code."""
        try:
            key = cutout.identity.fingerprint
        except Exception:  # The recorder reports why it cannot be cut out.
            key = cutout.label
        self._seen.add(key)
        return key not in self._earlier

    def space(self, cutout: Cutout) -> list[Any]:
        if self._transform == "specialize":  # The sizes in a pattern are the other program's.
            return list(self._tuner.space(cutout))
        sizes = cutout.dataset.scalars if cutout.dataset else {}
        return self._configs(cutout, Proportions.of(cutout.sdfg, sizes))

    def _configs(self, cutout: Cutout, proportions: Proportions) -> list[Any]:
        if (cutout, proportions) not in self._spaces:
            _, region = cutout.fresh_copy()
            key, useful = (self._kind_of(cutout), proportions), dict[Hashable, None]()
            configs: dict[str, Any] = {}
            for pattern in self._useful[key] if key in self._useful else self._ranked(proportions):
                for config in self._match(region, pattern) if len(configs) < self._k else ():
                    if json.dumps(config) not in configs:
                        configs[json.dumps(config)], useful[pattern] = config, None
            self._useful.setdefault(key, list(useful))
            self._spaces[cutout, proportions] = list(configs.values())[: self._k]
        return self._spaces[cutout, proportions]

    def _ranked(self, proportions: Proportions) -> list[Hashable]:
        """A gain promises less, the further the proportions are from those that it was seen on."""

        def expected(each: Pattern) -> float:
            return math.log(each.ratio) / (1 + each.setting.proportions.distance(proportions))

        return list(dict.fromkeys(each.pattern for each in sorted(self._patterns, key=expected)))

    def _kind_of(self, cutout: Cutout) -> Hashable:
        """Equal cutouts match alike, unless the space leaves out a part of one."""
        return cutout if self._tuner._left_out else likeness(cutout).fingerprint

    def _match(self, region: Region, pattern: Hashable) -> list[Any]:
        if isinstance(pattern, VerbatimStep):
            return [json.loads(pattern.config)] if check_of(region) == pattern.check else []
        return self._tuner._match(region, pattern)

    def rewrite(self, region: Region, config: Any) -> None:
        self._tuner.rewrite(region, config)

    def _has_options(self, cutout: Cutout) -> bool:
        if self._transform == "specialize":
            is_original = not cutout.path and not self._earlier
            return bool(self._patterns and is_original and size_symbols(cutout.sdfg))
        # The sizes are not recorded yet, and change only the order.
        key = self._kind_of(cutout), Proportions()
        return bool(self._useful[key] if key in self._useful else self._configs(cutout, key[1]))

    def _combinations(self, cutout: Cutout, ranked: list[tuple[Any, float]]) -> list[Any]:
        return []
