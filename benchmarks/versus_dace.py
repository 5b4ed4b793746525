"""`tune` against the fastest correct one of DaCe's own pipelines.

Usage: python benchmarks/versus_dace.py [PROGRAM ...]. Without names, it runs both suites, the
solvers, the programs with reuse, tables and spellings, the unseen and the published ones, and
writes reports/versus_dace.json after each. With names, it replaces only their rows. The suite's
patterns are merged into reports/suite_patterns.json, for benchmarks/library.py.
"""

import contextlib
import copy
import json
import statistics
import sys
import time
import warnings
from functools import partial

import dace
import numpy as np
import published
import reuse
import solvers
import spellings
import tabled
import unseen
import wide_workloads
import workloads
from dace.transformation.auto.auto_optimize import auto_optimize, set_fast_implementations
from dace.transformation.dataflow import MapCollapse, MapFusionVertical
from dace.transformation.interstate import LoopToMap
from harness import REPORTS, agree, cold_store, compiled, resized, save
from placement import core_latency, settled, timings_at
from timing import interleaved

from tuner import export_patterns, tune

BUDGET = 120
LIBRARY = REPORTS / "suite_patterns.json"
CPU = dace.DeviceType.CPU
SETS = {
    "suite": workloads.WORKLOADS,
    "wide": wide_workloads.WORKLOADS,
    "solvers": solvers.WORKLOADS,
    "reuse": reuse.WORKLOADS,
    "tabled": tabled.WORKLOADS,
    "spellings": spellings.WORKLOADS,
    "unseen": unseen.WORKLOADS,
    "published": published.WORKLOADS,
}


def fused(sdfg):
    sdfg.apply_transformations_repeated(MapFusionVertical)
    set_fast_implementations(sdfg, CPU)


def parallelized(sdfg):
    sdfg.apply_transformations_repeated([LoopToMap, MapCollapse])
    sdfg.simplify()
    fused(sdfg)


def auto_optimized_for_any_size(sdfg):
    auto_optimize(sdfg, CPU)
    for _, _, desc in sdfg.arrays_recursive():
        if desc.lifetime == dace.AllocationLifetime.Persistent and desc.free_symbols:
            desc.lifetime = dace.AllocationLifetime.Scope


PIPELINES = {
    "untouched": lambda sdfg: None,
    "fusion": fused,
    "loops and fusion": parallelized,
    "auto_optimize, any size": auto_optimized_for_any_size,
    "auto_optimize": lambda sdfg: auto_optimize(sdfg, CPU),
}


def baselines(original, inputs):
    """Each pipeline that gives right results, compiled."""
    found = {}
    for name, pipeline in PIPELINES.items():
        with contextlib.suppress(Exception):
            sdfg = copy.deepcopy(original)
            pipeline(sdfg)
            program = compiled(sdfg)
            if agree(found.get("untouched", program), program, inputs):
                found[name] = program
    return found


def race(rivals, tuned, inputs, seconds=1.5):
    """A function that times them, and gives our gain, the best rival's name, its time and ours.

    Rivals that are far behind leave after a heat.
    """
    heat = interleaved(rivals, inputs, rounds=1, processes=1)
    finalists = {name: rivals[name] for name in rivals if heat[name] < 3 * min(heat.values())}

    def timing():
        times = interleaved(finalists | {"tuned": tuned}, inputs, 5, seconds, processes=1)
        best = min(finalists, key=times.get)
        return round(times[best] / times["tuned"], 2), best, times[best], times["tuned"]

    return timing


def measure(program, make_inputs, library=None):
    original, inputs = program.to_sdfg(), make_inputs(np.random.default_rng(0))
    with cold_store():
        # The machine's speed drifts, so as little as possible comes between the two timings.
        rivals = baselines(original, inputs)
        start = time.perf_counter()
        result = tune(original, inputs, budget=BUDGET)
        seconds, latency = time.perf_counter() - start, core_latency()
        if library:
            export_patterns(library)
        result.sdfg.save("tuned.sdfg")
        tuned = compiled(dace.SDFG.from_file("tuned.sdfg"))
        placed, moved = timings_at(latency, race(rivals, tuned, inputs, seconds=3))
        speedup, best, theirs, ours = statistics.median_low(placed or moved)
        row = {
            "baseline": best,
            "baseline ms": round(theirs, 3),
            "tuned ms": round(ours, 3),
            "speedup": speedup,
            "core latency ns": round(latency),
            "speedups": [gain for gain, *_ in placed],
            "on moved cores": [gain for gain, *_ in moved],
            "reported": round(result.report.data["summary"]["over_dace"]["speedup"], 2)
            if result.report.data["confirmed"]
            else 1.0,
            "tuning seconds": round(seconds),
            "candidates": result.report.data["summary"]["candidates"],
            "right": agree(rivals["untouched"], tuned, inputs),
        }
        # Its persistent arrays keep the size of the first call.
        rivals.pop("auto_optimize", None)
        for name, factor in (("larger", 1.25), ("smaller", 0.6)):
            other = resized(original, inputs, factor, seed=1)
            row["right"] &= agree(rivals["untouched"], tuned, other)
            row[f"speedup, {name}"], *_ = race(rivals, tuned, other)()
    return row


def main():
    warnings.simplefilter("ignore")
    saved = REPORTS / "versus_dace.json"
    results = json.loads(saved.read_text()) if sys.argv[1:] and saved.exists() else {}
    for group, programs in SETS.items():
        for name in (name for name in programs if name in (sys.argv[1:] or programs)):
            case = partial(measure, *programs[name], LIBRARY if group == "suite" else None)
            row = settled(case, "speedups")
            print(name, row, flush=True)
            rows = results.get(group, {}).get("programs", {}) | {name: row}
            mean = statistics.geometric_mean(each["speedup"] for each in rows.values())
            results[group] = {"geometric mean": round(mean, 2), "programs": rows}
            save("versus_dace", results)
    print({group: found["geometric mean"] for group, found in results.items()})
    if not all(row["right"] for group in results.values() for row in group["programs"].values()):
        sys.exit("A tuned program gave wrong results.")


if __name__ == "__main__":
    main()
