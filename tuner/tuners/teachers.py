"""The tuner that a saved report came from, made anew for another program."""

from collections.abc import Iterable

from dace import SDFG

from tuner.engine import carried
from tuner.engine.carried import PatternRecord
from tuner.errors import TunerError
from tuner.reporting.report import Report
from tuner.tuners.base import CutoutTuner, transform_name
from tuner.tuners.data_layout import DataLayoutTuner
from tuner.tuners.gpu_block_size import GPUBlockSizeTuner
from tuner.tuners.map_fusion import MapFusionTuner
from tuner.tuners.map_permutation import MapPermutationTuner
from tuner.tuners.map_tiling import MapTilingTuner
from tuner.tuners.single_transform import TransformTuner
from tuner.tuners.subgraph_fusion import SubgraphFusionTuner

Own = type[CutoutTuner] | CutoutTuner

_BUILT_IN: dict[str, type[CutoutTuner]] = {
    "tile": MapTilingTuner,
    "permute": MapPermutationTuner,
    "lay_out": DataLayoutTuner,
    "fuse_on_the_fly": MapFusionTuner,
    "fuse_subgraph": SubgraphFusionTuner,
    "launch": GPUBlockSizeTuner,
}


def teacher(
    sdfg: SDFG, report: Report, tuners: Iterable[Own]
) -> tuple[CutoutTuner, list[PatternRecord]]:
    """A tuner that can apply a report's records. A name in the report is never imported."""
    try:
        origins, records = carried.read(report.data)
    except ValueError as error:
        raise TunerError(f"{report.path} is damaged: {error}.") from None
    if not records:
        why = "tune kept no pattern" if "baselines" in report.data else "no candidate was timed"
        raise TunerError(f"{report.path} has nothing to transfer: {why} in it.")
    if len(origins) > 1:
        raise TunerError(f"{report.path} is not the report of one tuner. Run that tuner again.")
    ((name, transform),) = origins
    return _tuner(sdfg, name or transform.removeprefix("custom:"), transform, tuners), records


def _tuner(sdfg: SDFG, name: str, transform: str, tuners: Iterable[Own]) -> CutoutTuner:
    for given in tuners:
        if (given if isinstance(given, type) else type(given)).__name__ == name:
            tuner = given(sdfg) if isinstance(given, type) else given
            if transform_name(tuner) == transform:
                return tuner
    if transform.startswith("custom:"):
        raise TunerError(f"The report uses your own tuner: in Python, pass tuners=[{name:.80}].")
    if transform in _BUILT_IN:
        return _BUILT_IN[transform](sdfg)
    try:
        return TransformTuner(sdfg, transform=transform)
    except TunerError:
        raise TunerError(
            f"The report uses the transform {transform!r:.80}, which no tuner here has. Upgrade "
            "dace-tuner, or pass its tuner in tuners=."
        ) from None


def check_own(tuners: Iterable[Own]) -> list[Own]:
    listed = list(tuners) if isinstance(tuners, Iterable) else None
    if listed is None or not all(
        issubclass(each if isinstance(each, type) else type(each), CutoutTuner) for each in listed
    ):
        raise TunerError(f"tuners must list CutoutTuner classes or objects, not {tuners!r:.80}.")
    return listed
