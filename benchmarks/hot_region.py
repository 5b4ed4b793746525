"""One region with nearly all of the time among thirty small ones, against that region alone.

Usage: python benchmarks/hot_region.py. It writes reports/hot_region.json.
"""

import importlib.util
import sys
import tempfile
import time
import warnings
from pathlib import Path

import dace
import numpy as np
from harness import agree, cold_store, compiled, save
from timing import interleaved

from tuner import tune

SMALL_REGIONS = 30
SIZES = {"N": 2000, "K": 700, "M": 1000}

HEAD = """
import dace
import numpy as np

N, K, M = (dace.symbol(name, dace.int64) for name in "NKM")
f64 = dace.float64

@dace.program
def {name}(source: f64[N, K], decay: f64[N, K], column: f64[N, K], small: f64[31, M]):
    for k in range(1, K):
        for i in dace.map[0:N]:
            column[i, k] = column[i, k - 1] * np.exp(-decay[i, k]) + np.sqrt(source[i, k])
"""
#: No two regions are equal, as each has a formula and a distance of its own.
FORMULAS = (
    "{a} + {b}",
    "{a} * {b}",
    "np.sqrt({a})",
    "np.maximum({a}, {b})",
    "{a} / (1.0 + {b})",
    "np.tanh({b})",
)


def program(name, regions):
    """DaCe parses a function from its file."""
    lines = [HEAD.format(name=name)]
    for n in range(regions):
        gap = 1 + n // len(FORMULAS)
        parts = {"a": f"small[{n}, {gap}:]", "b": f"small[{n}, :-{gap}]"}
        lines.append(f"    small[{n + 1}, {gap}:] = {FORMULAS[n % len(FORMULAS)].format(**parts)}")
    path = Path(FOLDER.name) / f"{name}.py"
    path.write_text("\n".join(lines) + "\n")
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)


def make_inputs(rng):
    fields = dict.fromkeys(("source", "decay", "column"), (SIZES["N"], SIZES["K"]))
    shapes = fields | {"small": (SMALL_REGIONS + 1, SIZES["M"])}
    return SIZES | {name: rng.uniform(0.1, 1, shape) for name, shape in shapes.items()}


FOLDER = tempfile.TemporaryDirectory()
WORKLOADS = {
    name: (program(name, regions), make_inputs)
    for name, regions in (("alone", 0), ("among_others", SMALL_REGIONS))
}


def main():
    warnings.simplefilter("ignore")
    inputs, programs, seconds = make_inputs(np.random.default_rng(0)), {}, {}
    with cold_store():
        for name, (function, _) in WORKLOADS.items():
            original = function.to_sdfg()
            start = time.perf_counter()
            tuned = tune(original, inputs, patterns=False).sdfg
            seconds[name] = time.perf_counter() - start
            tuned.save("tuned.sdfg")
            programs[name] = compiled(original)
            programs[f"{name}, tuned"] = compiled(dace.SDFG.from_file("tuned.sdfg"))
            if not agree(programs[name], programs[f"{name}, tuned"], inputs):
                sys.exit("A tuned program gave wrong results.")
        times = interleaved(programs, inputs, seconds=6)
    results = {
        name: {
            "untouched ms": round(times[name], 3),
            "tuned ms": round(times[f"{name}, tuned"], 3),
            "speedup": round(times[name] / times[f"{name}, tuned"], 2),
            "tuning seconds": round(seconds[name], 1),
        }
        for name in WORKLOADS
    }
    print(results)
    save("hot_region", results)


if __name__ == "__main__":
    main()
