"""The order of a map's dimensions."""

import itertools

from tuner.cutouts.cut import Cutout
from tuner.transforms.gpu import kernels
from tuner.transforms.graph.permute import PERMUTE
from tuner.tuners.base import CutoutTuner


class MapPermutationTuner(CutoutTuner):
    """Reorders each map. A configuration lists the old dimensions from outermost to innermost."""

    rewrite = staticmethod(PERMUTE)

    def space(self, cutout: Cutout) -> list[list[int]]:
        """Every order up to four dimensions; beyond, every choice of outermost and innermost."""
        state, entry = cutout.region.state, cutout.region.map_entry
        assert entry is not None
        if kernels.is_kernel(state, entry) and not kernels.is_plain(state, entry):
            return []
        dims = list(range(len(entry.map.params)))
        if len(dims) <= 4:
            orders = [list(order) for order in itertools.permutations(dims)]
        else:
            orders = [
                [outer, *(dim for dim in dims if dim not in (outer, inner)), inner]
                for outer, inner in itertools.permutations(dims, 2)
            ]
        return [order for order in orders if order != dims]

    def _has_options(self, cutout: Cutout) -> bool:
        return bool(self.space(cutout))
