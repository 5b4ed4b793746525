"""Each tuner on each program of the suite, and transfer between two programs.

Usage: python benchmarks/tuners.py [PROGRAM ...]. Without names, it writes reports/tuners.json.
"""

import copy
import sys

import numpy as np
from harness import agree, cold_store, compiled, interleaved, resized, save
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


def judge(original, inputs, runs):
    """For each `(sdfg, report)`: its speed and its results beside the untouched program's."""
    reference = compiled(original)
    changed = {name: compiled(sdfg) for name, (sdfg, r) in runs.items() if r.data["applied"]}
    times = interleaved({"untouched": reference} | changed, inputs, rounds=5, seconds=5)
    others = [resized(original, inputs, factor, seed) for seed, factor in enumerate((0.3, 1.1))]
    rows = {}
    for name, (_, report) in runs.items():
        summary = report.data["summary"]
        rows[name] = {key: summary[key] for key in ("candidates", "built", "seconds")}
        rows[name]["confirmed"] = round(report.speedup, 2)
        if name in changed:
            rows[name]["measured"] = round(times["untouched"] / times[name], 2)
            rows[name]["right"] = all(agree(reference, changed[name], i) for i in [inputs, *others])
    return rows


def all_tuners(name):
    original, inputs = load(name)
    runs = {}
    for tuner_class in TUNERS:
        with cold_store():
            sdfg = copy.deepcopy(original)
            runs[tuner_class.__name__] = sdfg, tuner_class(sdfg, inputs).optimize(apply=True)
    with cold_store():
        return judge(original, inputs, runs)


def transferred(source, target):
    original, inputs = load(target)
    with cold_store():
        learnt = tuner.MapFusionTuner(*load(source))
        learnt.optimize()
        sdfg = copy.deepcopy(original)
        report = tuner.transfer(sdfg, learnt, k=5, inputs=inputs)
        return judge(original, inputs, {"MapFusionTuner": (sdfg, report)})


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
