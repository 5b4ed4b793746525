"""Any one of the transforms that `tune` combines, as a tuner."""

import json
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import dace
from dace import SDFG

from tuner.apply.guard import ALL_TRANSFORMS
from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region, address_of, at
from tuner.dace_quirks import clone
from tuner.errors import Illegal, TunerError
from tuner.space.loading import SpaceSource
from tuner.tuners.base import CutoutTuner


class TransformTuner(CutoutTuner):
    """Tunes one named transform: `TransformTuner(sdfg, inputs, transform="schedule")`."""

    def __init__(
        self,
        sdfg: SDFG,
        inputs: Mapping[str, Any] | None = None,
        *,
        transform: str,
        measurement: dace.InstrumentationType | None = None,
        space: SpaceSource = None,
        executor: Executor | None = None,
    ) -> None:
        spaces = {name: t.options for name, t in ALL_TRANSFORMS.items() if t.options is not None}
        if transform not in spaces:
            raise TunerError(f"transform must be one of {', '.join(spaces)}; not {transform!r}.")
        super().__init__(sdfg, inputs, measurement=measurement, space=space, executor=executor)
        self._kind, self._space = ALL_TRANSFORMS[transform].kind, spaces[transform]
        self.rewrite = ALL_TRANSFORMS[transform]  # type: ignore[method-assign]

    def space(self, cutout: Cutout) -> list[Any]:
        return self._space(cutout) if callable(self._space) else list(self._space)

    def _has_options(self, cutout: Cutout) -> bool:
        if callable(self._space):
            return True
        # Constraints need the sizes, which are not known yet.
        rules = replace(self._rules, constraints={})
        configs = rules.configs(self._transform, self._space, cutout.region)
        return any(self._applies(cutout.fresh_copy()[1], config) for config in configs)

    def _match(self, region: Region, pattern: Any) -> list[Any]:
        """Beyond single maps, the structure that matters is that the transform is legal."""
        if self._kind == "map":
            return super()._match(region, pattern)
        config, address = json.loads(pattern[1]), address_of(region)
        return [config] if self._applies(at(clone(region.sdfg), address.path), config) else []

    def _applies(self, region: Region, config: Any) -> bool:
        try:
            with self._restrictions.guarding(region):
                self.rewrite(region, config)
        except Illegal:
            return False
        return True
