"""Each tuner on each program of the suite, and transfer between two programs.

Usage: python benchmarks/tuners.py [PROGRAM ...]. Without names, it writes reports/tuners.json.
"""

import copy
import statistics
import sys
from functools import partial

import numpy as np
from harness import agree, cold_store, compiled, resized, save
from placement import core_latency, settled, timings_at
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
        latency = core_latency()
        reference, tuned = compiled(original), compiled(sdfg)

        def gain():
            both = {"untouched": reference, "tuned": tuned}
            times = interleaved(both, inputs, rounds=5, seconds=3, processes=1)
            return round(times["untouched"] / times["tuned"], 2)

        placed, moved = timings_at(latency, gain)
        row |= {"core latency ns": round(latency), "timings": placed, "on moved cores": moved}
        row["measured"] = statistics.median_low(placed or moved)
        others = [resized(original, inputs, factor, seed) for seed, factor in enumerate((0.3, 1.1))]
        row["right"] = all(agree(reference, tuned, each) for each in [inputs, *others])
    return row


def tuned(tuner_class, original, inputs):
    with cold_store():
        sdfg = copy.deepcopy(original)
        report = tuner_class(sdfg, inputs).optimize(apply=True)
        return judge(original, inputs, sdfg, report)


def all_tuners(name):
    program = load(name)
    return {each.__name__: settled(partial(tuned, each, *program), "timings") for each in TUNERS}


def transferred(source, target):
    original, inputs = load(target)
    with cold_store():
        learnt = tuner.MapFusionTuner(*load(source))
        learnt.optimize()
        sdfg = copy.deepcopy(original)
        report = tuner.transfer(sdfg, learnt, k=5, inputs=inputs)
        return judge(original, inputs, sdfg, report)


def main():
    results = {}
    for name in sys.argv[1:] or WORKLOADS:
        results[name] = all_tuners(name)
        print(name, *results[name].items(), sep="\n  ", flush=True)
    if not sys.argv[1:]:
        name = "transfer from harris_corners to shallow_water"
        case = partial(transferred, "harris_corners", "shallow_water")
        results[name] = {"MapFusionTuner": settled(case, "timings")}
        print(name, results[name])
        save("tuners", results)
    if not all(row.get("right", True) for rows in results.values() for row in rows.values()):
        sys.exit("A tuned program gave wrong results.")


if __name__ == "__main__":
    main()
