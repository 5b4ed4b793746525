"""Seconds per CUDA candidate: a whole `optimize(build_only=True)`, against `sdfg.compile()`.

It needs nvcc, but no device. The store and the build cache are cold, and DaCe's own caches are
warm for both. `sdfg.compile()` takes equally long for each candidate, so it gets only a few.
"""

import itertools
import statistics
import time
import warnings

import dace
import numpy as np
from harness import cold_store, compiled, save
from workloads import WORKLOADS

from tuner import CutoutTuner

ARCH = "90"
COUNTS = (16, 64)
PLAIN_BUILDS = 3
LAUNCHES = [
    [[x, y, 1], registers]
    for registers in (0, 64, 48, 32)
    for x, y in itertools.product((16, 32, 64, 128), (1, 2, 4, 8))
]


class Launches(CutoutTuner):
    """Block shapes and register limits for the program's largest kernel."""

    count = COUNTS[0]

    def cutouts(self):
        return [max(super().cutouts(), key=lambda cutout: len(cutout.region.nodes()))]

    def space(self, cutout):
        return LAUNCHES[: self.count]

    def rewrite(self, region, config):
        region.map_entry.map.gpu_block_size, region.map_entry.map.gpu_maxnreg = config


def plain_seconds(tuner):
    (cutout,), seconds = tuner.cutouts(), []
    for config in LAUNCHES[: 1 + PLAIN_BUILDS]:
        sdfg, region = cutout.fresh_copy()
        tuner.rewrite(region, config)
        start = time.perf_counter()
        compiled(sdfg)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def batch_seconds(tuner, count):
    """Per candidate. The baseline is built too, but not counted."""
    tuner.count = count
    with cold_store():
        start = time.perf_counter()
        report = tuner.optimize(build_only=True, arch=f"sm_{ARCH}")
        seconds = time.perf_counter() - start
    (cutout,) = report.data["cutouts"]
    assert [c["status"] for c in cutout["candidates"]] == ["built"] * (count + 1)
    assert report.data["summary"]["built"] >= count
    return seconds / count


def main():
    warnings.simplefilter("ignore")
    dace.Config.set("compiler", "cuda", "cuda_arch", value=ARCH)
    program, make_inputs = WORKLOADS["symmetrise"]
    sdfg, inputs = program.to_sdfg(), make_inputs(np.random.default_rng(0))
    sdfg.apply_gpu_transformations()
    tuner = Launches(sdfg, {name: value for name, value in inputs.items() if np.isscalar(value)})
    batch_seconds(tuner, 1)
    with cold_store():
        plain = plain_seconds(tuner)
    results = {"sdfg.compile(), seconds each": round(plain, 2)}
    for count in COUNTS:
        seconds = batch_seconds(tuner, count)
        results[f"{count} candidates"] = {
            "seconds each": round(seconds, 2),
            "ratio": round(plain / seconds, 1),
        }
    print(results)
    save("cuda_builds", results)


if __name__ == "__main__":
    main()
