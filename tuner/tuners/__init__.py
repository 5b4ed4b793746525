"""`CutoutTuner` and the concrete tuners: which regions to tune, and which candidates to try."""

import functools

from tuner.apply.guard import ALL_TRANSFORMS
from tuner.tuners.data_layout import DataLayoutTuner
from tuner.tuners.gpu_block_size import GPUBlockSizeTuner
from tuner.tuners.map_fusion import MapFusionTuner
from tuner.tuners.map_permutation import MapPermutationTuner
from tuner.tuners.map_tiling import MapTilingTuner
from tuner.tuners.registry import BUILT_IN
from tuner.tuners.single_transform import TransformTuner
from tuner.tuners.subgraph_fusion import SubgraphFusionTuner

BUILT_IN.update(
    {
        name: functools.partial(TransformTuner, transform=name)
        for name, transform in ALL_TRANSFORMS.items()
        if transform.options is not None
    },
    tile=MapTilingTuner,
    permute=MapPermutationTuner,
    lay_out=DataLayoutTuner,
    fuse_on_the_fly=MapFusionTuner,
    fuse_subgraph=SubgraphFusionTuner,
    launch=GPUBlockSizeTuner,
)
