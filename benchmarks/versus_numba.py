"""`jit` against Numba, on the same source. It needs `pip install numba`.

Usage: python benchmarks/versus_numba.py [FUNCTION ...]. Without names, it writes
reports/versus_numba.json.
"""

import copy
import statistics
import sys
import time

import numba
import numpy as np
from harness import cold_store, save
from scalar_loops import FUNCTIONS

import tuner

BUDGET = 20


def outcome(function, arguments):
    """All the numbers that a call returns or leaves in its arguments."""
    own = copy.deepcopy(arguments)
    returned = function(*own)
    return np.concatenate([np.ravel(each) for each in (returned, *own) if each is not None])


def interleaved_calls(functions, arguments, rounds=9, seconds=0.05):
    """Median milliseconds of a call from Python. Each round starts from the given arguments."""
    times = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            own, calls = copy.deepcopy(arguments), []
            time.sleep(seconds)  # The threads of the one before go to sleep.
            while sum(calls) < seconds:
                start = time.perf_counter()
                function(*own)
                calls.append(time.perf_counter() - start)
            times[name].append(1e3 * statistics.median(calls))
    return {name: statistics.median(own) for name, own in times.items()}


def measure(function, arguments):
    expected = outcome(function, arguments)

    def is_right(other):
        return np.allclose(outcome(other, arguments), expected, rtol=1e-9, atol=1e-9)

    rivals = {"njit": numba.njit(function), "fastmath": numba.njit(fastmath=True)(function)}
    rivals = {name: rival for name, rival in rivals.items() if is_right(rival)}
    with cold_store():
        ours, start = tuner.jit(budget=BUDGET)(function), time.perf_counter()
        outcome(ours, arguments)
        seconds = time.perf_counter() - start
        times = interleaved_calls(rivals | {"jit": ours}, arguments)
        best = min(rivals, key=times.get)
        return {
            "rival": best,
            "rival ms": round(times[best], 3),
            "jit ms": round(times["jit"], 3),
            "speedup": round(times[best] / times["jit"], 2),
            "first call seconds": round(seconds),
            "right": is_right(ours),
        }


def main():
    rows = {}
    for function, make_arguments in FUNCTIONS.items():
        if (name := function.__name__) in (sys.argv[1:] or [name]):
            rows[name] = measure(function, make_arguments(np.random.default_rng(0)))
            print(name, rows[name], flush=True)
    if not sys.argv[1:]:
        mean = statistics.geometric_mean(row["speedup"] for row in rows.values())
        save("versus_numba", {"geometric mean": round(mean, 2), "functions": rows})
    if not all(row["right"] for row in rows.values()):
        sys.exit("A compiled function gave wrong results.")


if __name__ == "__main__":
    main()
