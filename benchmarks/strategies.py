"""The default strategy against random search, at an equal and short budget; and how well that
budget is kept."""

import statistics
import time

import numpy as np
from harness import cold_store, compiled, save
from timing import interleaved
from workloads import WORKLOADS

from tuner import tune

BUDGET = 20
PROGRAMS = ["column_solver", "layer_norm", "contraction", "nearest_centre", "recursive_blur"]


def main():
    results, seconds = {}, []
    for seed, name in enumerate(PROGRAMS):
        program, make_inputs = WORKLOADS[name]
        inputs, tuned = make_inputs(np.random.default_rng(0)), {}
        for strategy in ("guided", "random"):
            with cold_store():
                start = time.perf_counter()
                tuned[strategy] = tune(program, inputs, BUDGET, strategy=strategy, seed=seed).sdfg
                seconds.append(round(time.perf_counter() - start, 1))
        with cold_store():
            times = interleaved({key: compiled(sdfg) for key, sdfg in tuned.items()}, inputs, 21)
        results[name] = round(times["random"] / times["guided"], 2)
        print(name, results[name], flush=True)
    results["geometric mean"] = round(statistics.geometric_mean(results.values()), 2)
    results["seconds"] = seconds
    print(results)
    save("strategies", results)


if __name__ == "__main__":
    main()
