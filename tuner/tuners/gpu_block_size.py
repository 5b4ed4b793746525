"""Block shapes and register limits of kernels."""

import json
import math
from typing import Any

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Kind, Region
from tuner.errors import TunerError
from tuner.measure import device
from tuner.stages import kernel_shapes
from tuner.transforms.gpu import kernels
from tuner.transforms.gpu.launch import LAUNCH, threads_of
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.lift import box
from tuner.tuners.base import CutoutTuner

Launch = dict[str, Any]


class GPUBlockSizeTuner(CutoutTuner):
    """Chooses how each kernel is launched.

    A configuration has a `block`, as `[x, y, z]`, and may have `maxnreg` or the `min_blocks` of the
    launch bounds. A kernel that arranges its own threads keeps its block.
    """

    rewrite = staticmethod(LAUNCH)

    def cutouts(self, kind: Kind | None = None) -> list[Cutout]:
        """The kernels."""
        if not kernels.kernels_in(Region(self.sdfg)):
            raise TunerError(
                f"{self.sdfg.name} has no GPU kernel. Call its apply_gpu_transformations() first, "
                'or use tune(..., device="gpu").'
            )
        return [cutout for cutout in super().cutouts(kind) if kernels.kernels_in(cutout.region)]

    def space(self, cutout: Cutout) -> list[Launch]:
        """Shapes for the map's rank and extents, and register limits for the likeliest of them."""
        state, entry = cutout.region.state, cutout.region.map_entry
        assert entry is not None
        limits = device.limits()
        if not kernels.is_plain(state, entry):
            return kernel_shapes.register_limits(threads_of(state, entry), limits)
        extents = [cutout.value(affine.iterations(bounds)) for bounds in box(entry.map.range)]
        shapes: list[Launch] = [{"block": list(b)} for b in kernel_shapes.blocks(extents, limits)]
        return shapes + _limited(shapes[0])

    def _combinations(self, cutout: Cutout, ranked: list[tuple[Any, float]]) -> list[Launch]:
        """The register limits for the fastest shape too."""
        best = ranked[0][0]
        return _limited({"block": best["block"]}) if "block" in best else []

    def _match(self, region: Region, pattern: Any) -> list[Any]:
        assert region.map_entry is not None
        is_alike = ("block" in json.loads(pattern[1])) == kernels.is_plain(
            region.state, region.map_entry
        )
        return super()._match(region, pattern) if is_alike else []


def _limited(shape: Launch) -> list[Launch]:
    options = kernel_shapes.register_limits(math.prod(shape["block"]), device.limits())
    return [shape | option for option in options]
