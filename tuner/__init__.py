"""An empirical autotuner for DaCe programs."""

from tuner.errors import Illegal, TunerError
from tuner.patterns.library import export_patterns, import_patterns
from tuner.pipeline.transfer import transfer
from tuner.pipeline.tune import tune
from tuner.reporting.report import Report
from tuner.tuners.base import CutoutTuner
from tuner.tuners.data_layout import DataLayoutTuner
from tuner.tuners.distributed import DistributedCutoutTuner, DistributedSpaceTuner
from tuner.tuners.gpu_block_size import GPUBlockSizeTuner
from tuner.tuners.map_fusion import MapFusionTuner
from tuner.tuners.map_permutation import MapPermutationTuner
from tuner.tuners.map_tiling import MapTilingTuner
from tuner.tuners.replay import apply_report
from tuner.tuners.single_transform import TransformTuner
from tuner.tuners.subgraph_fusion import SubgraphFusionTuner

OnTheFlyMapFusionTuner = MapFusionTuner

__all__ = [
    "CutoutTuner",
    "DataLayoutTuner",
    "DistributedCutoutTuner",
    "DistributedSpaceTuner",
    "GPUBlockSizeTuner",
    "Illegal",
    "MapFusionTuner",
    "MapPermutationTuner",
    "MapTilingTuner",
    "OnTheFlyMapFusionTuner",
    "Report",
    "SubgraphFusionTuner",
    "TransformTuner",
    "TunerError",
    "apply_report",
    "export_patterns",
    "import_patterns",
    "transfer",
    "tune",
]
