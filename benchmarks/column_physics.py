"""A cloud scheme in the style of a weather model: over a hundred loops, and no map.

python benchmarks/column_physics.py

It tunes the scheme against DaCe's pipelines, and then makes it ten times as long, to see how the
time and the memory grow until the first candidate is ready. It writes reports/column_physics.json.
"""

import multiprocessing
import resource
import runpy
import tempfile
import textwrap
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from harness import agree, cold_store, compiled, save
from timing import interleaved

from tuner import dace_quirks, tune
from tuner.search.strategies import Point
from tuner.stages.stages import Space

PROCESSES, SPECIES = 28, 4

_START = f"""
import dace
import numpy as np

NC, NK = (dace.symbol(name, dace.int64) for name in ("NC", "NK"))
f64, NS = dace.float64, {SPECIES}


@dace.program
def scheme(t: f64[NK, NC], p: f64[NK, NC], q: f64[NS, NK, NC], rain: f64[NC], closure: dace.int32):
    saturated = np.empty((NK, NC), np.float64)
    rate = np.empty((NC,), np.float64)
    source = np.empty((NS, NC), np.float64)
    matrix = np.empty((NS, NS, NC), np.float64)
    limit = 1.0
    for k in range(NK):
        for c in range(NC):
            saturated[k, c] = 380.0 * np.exp(17.5 * (t[k, c] - 273.0) / (t[k, c] - 32.0)) / p[k, c]
    for c in range(NC):
        rain[c] = 0.0
    for k in range(NK):
        for m in range(NS):
            for c in range(NC):
                source[m, c] = q[m, k, c] + 0.01 * rain[c]
            for n in range(NS):
                for c in range(NC):
                    matrix[m, n, c] = 0.0
        for c in range(NC):
            if closure == 1:
                limit = 0.9 * saturated[k, c]
            elif closure == 2:
                limit = 0.5 * (saturated[k, c] + q[0, k, c])
            source[0, c] = min(source[0, c], limit)
"""
_PROCESS = """
for c in range(NC):
    rate[c] = {speed} * max(q[{giver}, k, c] - {share} * saturated[k, c], 0.0) / (1.0 + rain[c])
if k >= {top}:
    for c in range(NC):
        if t[k, c] > {threshold}:
            matrix[{giver}, {giver}, c] += rate[c]
            matrix[{taker}, {giver}, c] -= rate[c]
        elif rate[c] > 1e-6:
            source[{taker}, c] += 0.01 * rate[c]
            source[{giver}, c] -= 0.001 * rate[c]
for m in range({taker} + 1):
    for c in range(NC):
        source[m, c] *= 1.0 - 0.01 * rate[c]
"""
_SOLVE = """
        for m in range(NS):
            for c in range(NC):
                matrix[m, m, c] += 1.0
        for n in range(NS - 1):
            for m in range(n + 1, NS):
                for c in range(NC):
                    matrix[m, n, c] /= matrix[n, n, c]
                    source[m, c] -= matrix[m, n, c] * source[n, c]
                for i in range(n + 1, NS):
                    for c in range(NC):
                        matrix[m, i, c] -= matrix[m, n, c] * matrix[n, i, c]
        for n in range(NS - 1, -1, -1):
            for m in range(n + 1, NS):
                for c in range(NC):
                    source[n, c] -= matrix[n, m, c] * source[m, c]
            for c in range(NC):
                source[n, c] /= matrix[n, n, c]
                t[k, c] += 250.0 * (q[n, k, c] - source[n, c])
                q[n, k, c] = source[n, c]
        for c in range(NC):
            rain[c] = 0.7 * rain[c] + source[NS - 1, c]
"""


def scheme(processes, folder):
    """Each process turns one species into another, in four loops. The SDFG is not simplified."""
    rng, text = np.random.default_rng(0), _START
    for number in range(processes):
        giver, taker = rng.choice(SPECIES, 2, replace=False)
        values = {"speed": rng.uniform(0.5, 3), "share": rng.uniform(0.1, 0.9), "top": number % 5}
        values |= {"giver": giver, "taker": taker, "threshold": rng.uniform(250, 290)}
        text += textwrap.indent(_PROCESS.format(**values), " " * 8)
    (file := Path(folder, f"scheme_{processes}.py")).write_text(text + _SOLVE)
    return runpy.run_path(str(file), run_name="physics")["scheme"].to_sdfg(simplify=False)


def inputs(columns=4096, levels=90):
    rng, shape = np.random.default_rng(0), (levels, columns)
    fields = {"t": rng.uniform(240, 300, shape), "p": rng.uniform(3e4, 1e5, shape)}
    fields |= {"q": rng.uniform(0, 0.02, (SPECIES, *shape)), "rain": np.zeros(columns)}
    return fields | {"closure": 1, "NC": columns, "NK": levels}


def until_first_candidate(processes):
    with tempfile.TemporaryDirectory() as folder, dace_quirks.quiet():
        sdfg = scheme(processes, folder)
        sizes = {name: value for name, value in inputs().items() if isinstance(value, int)}
        start, space = time.perf_counter(), Space(sdfg, None, sizes, exact=False)
        assert len(space.routes) == 2
        lifted = time.perf_counter()
        space.build(Point())
    return {
        "states": len(list(sdfg.states())),
        "seconds to lift and normalise": round(lifted - start, 1),
        "seconds to plan and lower": round(time.perf_counter() - lifted, 1),
        "peak MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def main():
    with cold_store():
        sdfg, given = scheme(PROCESSES, "."), inputs()
        result = tune(sdfg, given, budget=300)
        programs = {"untouched": compiled(sdfg), "tuned": compiled(result.sdfg)}
        times, summary = interleaved(programs, given), result.report.data["summary"]
        results = {"right": agree(*programs.values(), given), "result": summary["result"]}
    results |= {"tuning seconds": round(summary["seconds"]), "candidates": summary["candidates"]}
    results |= {f"{name} ms": round(value, 1) for name, value in times.items()}
    for count in (PROCESSES, 10 * PROCESSES):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[f"{count} processes"] = pool.submit(until_first_candidate, count).result()
    print(results)
    save("column_physics", results)


if __name__ == "__main__":
    main()
