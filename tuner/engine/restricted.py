"""A tuner held to a search space."""

from collections.abc import Iterable
from typing import Any

from tuner.apply import recipe
from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.engine.tasks.proposed import Proposer
from tuner.errors import Illegal
from tuner.space import parameters
from tuner.space.rules import Rules
from tuner.transforms import TRANSFORMS

LEFT_OUT = "the space leaves it out"


class Restricted:
    """With `adds`, the space's values replace the tuner's own; otherwise they only filter.

    What the user should hear of goes to `doubts`, since warnings are off while a run goes on.
    """

    def __init__(self, tuner: Proposer, rules: Rules, doubts: list[str], *, adds: bool) -> None:
        self._doubts, self._unknown, self._transform = doubts, set[str](), tuner._transform
        self._tuner, self._rules, self._adds = tuner, rules, adds

    def space(self, cutout: Cutout) -> list[Any]:
        own = [recipe.as_json(config) for config in self._tuner.space(cutout)]
        if own and parameters.choice_of(self._transform) == parameters.CUSTOM:
            self._check_keys(own)
        return self._within(cutout, own, adds=self._adds)

    def _check_keys(self, own: list[Any]) -> None:
        """Only now can a misspelt key show. It may also be meant for another tuner or region."""
        constraints = self._rules.constraints.get(parameters.CUSTOM, ())
        names = set(self._rules.values).union(*(c.names for c in constraints))
        for name in sorted(names - self._unknown):
            parameter = parameters.find(name)
            is_custom = parameter is not None and parameter.transform == parameters.CUSTOM
            if parameter and is_custom and all(parameters.read(parameter, c) is None for c in own):
                self._unknown.add(name)
                self._doubts.append(
                    f"The space names {name}, but the configurations of {self._transform} have no "
                    f"such key. One of them is {own[0]!r:.80}."
                )

    def _has_options(self, cutout: Cutout) -> bool:
        if not self._rules.allows(self._transform, cutout.region):
            raise Illegal(LEFT_OUT)
        return self._tuner._has_options(cutout)

    def _combinations(self, cutout: Cutout, ranked: list[tuple[Any, float]]) -> list[Any]:
        return self._within(cutout, self._tuner._combinations(cutout, ranked), adds=False)

    def rewrite(self, region: Region, config: Any) -> None:
        with self._rules.guarding(region):
            self._tuner.rewrite(region, config)

    def _within(self, cutout: Cutout, own: Iterable[Any], *, adds: bool) -> list[Any]:
        rules = self._rules.with_sizes(cutout.dataset.scalars if cutout.dataset else {})
        narrow = rules.configs if adds else rules.admitted
        configs = narrow(self._transform, map(recipe.as_json, own), cutout.region)
        record = TRANSFORMS.get(self._transform)
        return record.exact(cutout, configs) if rules.exact and record else configs
