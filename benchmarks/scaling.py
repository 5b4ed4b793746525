"""The coordinator's serial share and the bytes sent per batch, and a projection from those.

Each case runs on a cold store with one worker process that has its own temporary folder and cache,
so all recordings travel. It takes turns with the coordinator, so their times add up to the whole.

The projection is Amdahl's law against that one worker. Serial are the coordinator's own time, the
batches that ran alone outside a race (such as finals), and all bytes at `LINK_BYTES_PER_SECOND`. It
assumes a program with batches for every node, and gives no credit for packing batches while workers
run.

`--smoke` runs tiny cases and saves nothing.
"""

import collections
import logging.handlers
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import dace
import numpy as np
from harness import cold_store, save
from workloads import WORKLOADS

from tuner import MapTilingTuner, tune
from tuner.measure.toolchain import Toolchain

NODES = (8, 64, 512)
#: An assumption: 10 Gbit/s Ethernet at the coordinator.
LINK_BYTES_PER_SECOND = 1e9

N = dace.symbol("N", dace.int64)


@dace.program
def six_maps(a: dace.float64[N, N], b: dace.float64[N, N], c: dace.float64[N, N]):
    for i, j in dace.map[0:N, 0:N]:
        c[i, j] = a[i, j] + b[j, i]
    for i, j in dace.map[1 : N - 1, 1 : N - 1]:
        a[i, j] = 0.25 * (c[i - 1, j] + c[i + 1, j] + c[i, j - 1] + c[i, j + 1])
    for i, j in dace.map[0:N, 0:N]:
        b[i, j] = a[j, i] * c[i, j]
    for i, j in dace.map[0:N, 0:N]:
        c[i, j] = 0.5 * (b[i, j] + b[j, i])
    for i, j in dace.map[1:N, 0:N]:
        a[i, j] = c[j, i] - c[j, i - 1]
    for i, j in dace.map[0:N, 0:N]:
        b[j, i] = max(a[i, j], c[i, j])


def tiling(size):
    sdfg = six_maps.to_sdfg()
    return lambda executor: MapTilingTuner(sdfg, {"N": size}, executor=executor).optimize()


def whole_program(name, budget):
    program, make_inputs = WORKLOADS[name]
    sdfg, inputs = program.to_sdfg(), make_inputs(np.random.default_rng(0))
    return lambda executor: tune(sdfg, inputs, budget, executor=executor).report


def move_in(folder):
    os.environ["TMPDIR"] = os.environ["TUNER_CACHE_DIR"] = tempfile.tempdir = folder


def observe(run):
    """A run's report, its seconds, and the facts of each batch that the worker ran."""
    log, handler = logging.getLogger("tuner.cluster"), logging.handlers.BufferingHandler(10**6)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    spawn = multiprocessing.get_context("spawn")
    with (
        cold_store(),
        tempfile.TemporaryDirectory() as home,
        ProcessPoolExecutor(1, spawn, move_in, [home]) as executor,
    ):
        executor.submit(int).result()
        start = time.perf_counter()
        report = run(executor)
        seconds = time.perf_counter() - start
    log.removeHandler(handler)
    return report, seconds, [r.args for r in handler.buffer if r.levelno == logging.INFO]


def figures(report, seconds, batches):
    sizes = collections.Counter(batch["round"] for batch in batches)
    on_worker = sum(batch["seconds"] for batch in batches)
    lone = sum(b["seconds"] for b in batches if b["stage"] != "race" and sizes[b["round"]] == 1)
    code, data = ([b[f"{kind}_bytes"] for b in batches] for kind in ("code", "recording"))
    serial = seconds - on_worker + lone + sum(code + data) / LINK_BYTES_PER_SECOND
    parallel = on_worker - lone
    return {
        "measured": {
            "cores": report.data["environment"]["cores"],
            "seconds": round(seconds, 1),
            "candidates": report.data["summary"]["candidates"],
            "batches": len(batches),
            "coordinator's share": round(1 - on_worker / seconds, 3),
            "share of lone batches": round(lone / seconds, 3),
            "graph and code bytes per batch, median": round(statistics.median(code)),
            "recording bytes per batch, mean": round(statistics.mean(data)),
            "batches that needed recordings": sum(map(bool, data)),
        },
        "projection, not measured": {
            f"speed-up on {nodes} nodes": round(
                (serial + parallel) / (serial + parallel / nodes), 2
            )
            for nodes in NODES
        },
    }


def main():
    is_smoke = sys.argv[1:] == ["--smoke"]
    cases = (
        {"MapTilingTuner, six maps of 12 x 12": tiling(12)}
        if is_smoke
        else {
            "MapTilingTuner, six maps of 512 x 512": tiling(512),
            "MapTilingTuner, six maps of 3000 x 3000": tiling(3000),
            "tune, hyperdiffusion": whole_program("hyperdiffusion", 60),
        }
    )
    Toolchain.detect().header_flags()  # DaCe's own cache is warm, as in the other benchmarks.
    results = {}
    for label, run in cases.items():
        results[label] = figures(*observe(run))
        print(label, results[label], flush=True)
    if not is_smoke:
        save("scaling", results)


if __name__ == "__main__":
    main()
