"""Each tuner on each program of the suite, and transfer between two programs.

Usage: python benchmarks/tuners.py [PROGRAM ...]. Without names, it writes reports/tuners.json.
"""

import copy
import statistics
import sys

import numpy as np
from harness import agree, cold_store, compiled, resized, save
from timing import interleaved
from workloads import WORKLOADS

import tuner

TUNERS = [
    tuner.MapTilingTuner,
    tuner.MapPermutationTuner,
    tuner.DataLayoutTuner,
    tuner.MapFusionTuner,
    tuner.SubgraphFusionTuner,
]


def load(name):
    program, make_inputs = WORKLOADS[name]
    return program.to_sdfg(), make_inputs(np.random.default_rng(0))


def judge(original, inputs, sdfg, report):
    """A result's speed and outputs beside the untouched program's, right after its run."""
    summary = report.data["summary"]
    row = {key: summary[key] for key in ("candidates", "built", "seconds")}
    row["confirmed"] = round(report.speedup, 2)
    if report.data["applied"]:
        reference, tuned = compiled(original), compiled(sdfg)
        both = {"untouched": reference, "tuned": tuned}
        timings = [interleaved(both, inputs, rounds=5, seconds=3, processes=1) for _ in range(5)]
        row["timings"] = [round(times["untouched"] / times["tuned"], 2) for times in timings]
        row["measured"] = statistics.median(row["timings"])
        others = [resized(original, inputs, factor, seed) for seed, factor in enumerate((0.3, 1.1))]
        row["right"] = all(agree(reference, tuned, each) for each in [inputs, *others])
    return row


def all_tuners(name):
    original, inputs = load(name)
    rows = {}
    for tuner_class in TUNERS:
        with cold_store():
            sdfg = copy.deepcopy(original)
            report = tuner_class(sdfg, inputs).optimize(apply=True)
            rows[tuner_class.__name__] = judge(original, inputs, sdfg, report)
    return rows


def transferred(source, target):
    original, inputs = load(target)
    with cold_store():
        learnt = tuner.MapFusionTuner(*load(source))
        learnt.optimize()
        sdfg = copy.deepcopy(original)
        report = tuner.transfer(sdfg, learnt, k=5, inputs=inputs)
        return {"MapFusionTuner": judge(original, inputs, sdfg, report)}


def main():
    results = {}
    for name in sys.argv[1:] or WORKLOADS:
        results[name] = all_tuners(name)
        print(name, *results[name].items(), sep="\n  ", flush=True)
    if not sys.argv[1:]:
        name = "transfer from harris_corners to shallow_water"
        results[name] = transferred("harris_corners", "shallow_water")
        print(name, results[name])
        save("tuners", results)
    if not all(row.get("right", True) for rows in results.values() for row in rows.values()):
        sys.exit("A tuned program gave wrong results.")


if __name__ == "__main__":
    main()
