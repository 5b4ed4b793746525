"""What a pattern library learnt on the suite is worth for other programs and sizes.

Each case is tuned three times, each from an empty build cache: a cold search of 120 s; with the
library and a fifth of the cold search's candidates; and with as few candidates and no library.
"""

import statistics
import sys
import warnings

import numpy as np
import unseen
import workloads
from harness import agree, cold_store, compiled, resized, save
from timing import interleaved
from versus_dace import BUDGET, LIBRARY

from tuner import import_patterns, tune

#: Every fourth program of the suite, at this factor of each size.
FACTOR = 0.6
RESIZED = list(workloads.WORKLOADS)[2::4]


def cases():
    for name, (program, make_inputs) in unseen.WORKLOADS.items():
        yield name, program.to_sdfg(), make_inputs(np.random.default_rng(0))
    for name in RESIZED:
        program, make_inputs = workloads.WORKLOADS[name]
        sdfg = program.to_sdfg()
        inputs = resized(sdfg, make_inputs(np.random.default_rng(0)), FACTOR, seed=1)
        yield f"{name} at {FACTOR}", sdfg, inputs


def tuned(sdfg, inputs, candidates=None, library=None):
    with cold_store():
        if library:
            import_patterns(library)
        result = tune(sdfg, inputs, BUDGET, candidates=candidates)
        return result.sdfg, result.report.data["summary"]


def measure(sdfg, inputs):
    runs = {"cold": tuned(sdfg, inputs)}
    fifth = max(1, runs["cold"][1]["candidates"] // 5)
    runs["library"] = tuned(sdfg, inputs, fifth, LIBRARY)
    runs["no library"] = tuned(sdfg, inputs, fifth)
    with cold_store():
        reference = compiled(sdfg)
        programs = {name: compiled(result) for name, (result, _) in runs.items()}
        if not all(agree(reference, program, inputs) for program in programs.values()):
            sys.exit("A tuned program gave wrong results.")
        times = interleaved(programs, inputs, rounds=31)
    return {
        name: {
            "candidates": summary["candidates"],
            "seconds": round(summary["seconds"]),
            "ms": round(times[name], 3),
            "of cold speed": round(times["cold"] / times[name], 2),
        }
        for name, (_, summary) in runs.items()
    }


def main():
    warnings.simplefilter("ignore")
    rows = {}
    for name, sdfg, inputs in cases():
        rows[name] = measure(sdfg, inputs)
        print(name, rows[name], flush=True)
        means = {
            run: round(statistics.geometric_mean(r[run]["of cold speed"] for r in rows.values()), 2)
            for run in ("library", "no library")
        }
        save("library", {"geometric mean": means, "cases": rows})
    print(means)


if __name__ == "__main__":
    main()
