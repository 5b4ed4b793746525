"""Candidates per second: a whole `optimize()` on a cold store, against the plain loop.

The plain loop calls `sdfg.compile()` on each candidate and runs it 30 times in a new forked
process. It checks no outputs and records nothing. DaCe's own caches are warm for both.
"""

import multiprocessing
import time
import uuid

import dace
import numpy as np
from harness import cold_store, compiled, save
from workloads import WORKLOADS

from tuner import MapPermutationTuner, MapTilingTuner

SMALL_CONTRACTION = {"N": 8, "NK": 24, "D": 24, "M": 32}
CASES = [
    (MapPermutationTuner, "contraction", None),
    (MapPermutationTuner, "contraction", SMALL_CONTRACTION),
    (MapTilingTuner, "symmetrise", None),
    (MapTilingTuner, "column_solver", None),
]


def thirty_runs(program, arguments):
    for _ in range(30):
        program(**arguments)


def plain_loop(tuner, report, inputs):
    """Seconds for the report's candidates, baselines included."""
    cutouts = {cutout.label: cutout for cutout in tuner.cutouts()}
    sizes = {name: value for name, value in inputs.items() if np.isscalar(value)} | {"k": 1}
    seconds = 0.0
    for entry in report.data["cutouts"]:
        cutout = cutouts[entry["label"]]
        arguments = {name: sizes[name] for name in cutout.symbols}
        for name in cutout.origins:
            desc = cutout.sdfg.arrays[name]
            shape = [int(dace.symbolic.evaluate(n, sizes)) for n in desc.shape]
            arguments[name] = np.random.default_rng(0).random(shape).astype(desc.dtype.type)
        start = time.perf_counter()
        for candidate in entry["candidates"]:
            sdfg, region = cutout.fresh_copy()
            if candidate["config"] is not None:
                tuner.rewrite(region, candidate["config"])
            sdfg.name = f"plain_{uuid.uuid4().hex}"
            child = multiprocessing.get_context("fork").Process(
                target=thirty_runs, args=(sdfg.compile(), arguments)
            )
            child.start()
            child.join()
            assert child.exitcode == 0
        seconds += time.perf_counter() - start
    return seconds


def main():
    results = {}
    for tuner_class, name, sizes in CASES:
        program, make_inputs = WORKLOADS[name]
        sdfg, inputs = program.to_sdfg(), sizes or make_inputs(np.random.default_rng(0))
        with cold_store():
            compiled(sdfg)
            tuner = tuner_class(sdfg, inputs)
            start = time.perf_counter()
            report = tuner.optimize()
            ours = time.perf_counter() - start
            plain = plain_loop(tuner, report, inputs)
        count = report.data["summary"]["candidates"]
        label = f"{tuner_class.__name__} on {name}{' (small)' if sizes else ''}"
        phase = report.data["summary"]["phases"]["candidates"]
        tried = count - len(report)
        results[label] = {
            "candidates": count,
            "plain loop, per second": round(count / plain, 2),
            "candidate phase, per second": round(tried / phase, 2),
            "candidate phase, ratio": round(tried / phase / (count / plain), 2),
            "whole run, ratio": round(plain / ours, 2),
        }
        print(label, results[label], flush=True)
    save("throughput", results)


if __name__ == "__main__":
    main()
