"""Any one of the transforms that `tune` combines, as a tuner."""

import json
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import dace
from dace import SDFG

from tuner.apply.guard import ALL_TRANSFORMS, size_symbols
from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Kind, Region, address_of, at
from tuner.dace_quirks import clone
from tuner.errors import Illegal, TunerError
from tuner.measure import machine
from tuner.space.loading import SpaceSource
from tuner.transforms.gpu.kernels import is_kernel
from tuner.transforms.graph.dace_pipelines import PIPELINES
from tuner.transforms.graph.schedule import SCHEDULES
from tuner.tuners.base import CutoutTuner, transform_name


def _blocks(cutout: Cutout) -> list[list[int]]:
    assert cutout.region.map_entry is not None
    dims = range(len(cutout.region.map_entry.map.params))
    on_gpu = is_kernel(cutout.region.state, cutout.region.map_entry)
    return [[dim, size] for dim in dims[-2:] for size in ((2, 4, 8) if on_gpu else (4, 8, 32, 256))]


def _items(cutout: Cutout) -> list[list[int]]:
    assert cutout.region.map_entry is not None
    dims = range(len(cutout.region.map_entry.map.params))
    return [[dim, items] for dim in dims[-3:] for items in (2, 4, 8)]


def _sweeps(cutout: Cutout) -> list[dict[str, int]]:
    return [
        {"steps": steps, "rows": rows, "chunks": machine.threads()}
        for steps in (2, 8, 32)
        for rows in (1, 1024)
    ]


def _sizes(cutout: Cutout) -> list[dict[str, Any]]:
    return [{"sizes": {name: cutout.value(name) for name in size_symbols(cutout.sdfg)}}]


#: For each transform, its regions and its configurations.
_SPACES: dict[str, tuple[Kind, list[Any] | Callable[[Cutout], list[Any]]]] = {
    "schedule": ("map", list(SCHEDULES)),
    "outline": ("map", [None]),
    "accumulate": ("map", [True]),
    "simd_reductions": ("map", [8, 16, 32]),
    "split_recurrences": ("map", [None]),
    "block": ("map", _blocks),
    "block_inner": ("map", [16, 32, 256]),
    "to_maps": ("state", [None]),
    "snapshot_slices": ("state", [None]),
    "fuse_rows": ("state", [1, 2, 8]),
    "loop_into_maps": ("loop", [1, 8]),
    "skew": ("loop", _sweeps),
    "fuse_tiles": ("state", lambda cutout: [machine.threads()]),
    "merge_states": ("program", [None]),
    "allocate_once": ("program", [None]),
    "vector_math": ("program", [None]),
    "dace_pipeline": ("program", list(PIPELINES)),
    "specialize": ("program", _sizes),
    "coarsen": ("map", _items),
    "to_kernels": ("state", [{"reductions": too, "fit": True} for too in (False, True)]),
    "fuse_kernels": ("state", [64, 256, 1024]),
    "gpu_libraries": ("program", [None]),
}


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
        if transform not in _SPACES:
            raise TunerError(f"transform must be one of {', '.join(_SPACES)}; not {transform!r}.")
        super().__init__(sdfg, inputs, measurement=measurement, space=space, executor=executor)
        self._kind, self._space = _SPACES[transform]
        self.rewrite = ALL_TRANSFORMS[transform]  # type: ignore[method-assign, assignment]

    def space(self, cutout: Cutout) -> list[Any]:
        return self._space(cutout) if callable(self._space) else self._space

    def _has_options(self, cutout: Cutout) -> bool:
        if callable(self._space):
            return True
        # Constraints need the sizes, which are not known yet.
        rules = replace(self._rules, constraints={})
        configs = rules.configs(transform_name(self), self._space, cutout.region)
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
