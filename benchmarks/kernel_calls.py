"""Call the kernels of one generated program, and compare each with the first.

A crash ends this process alone, and it starts quickly since it does not import DaCe. It reads a
job as JSON, and prints one line for each kernel after the first: empty, or what differs.
"""

import ctypes
import json
import sys

import numpy as np

#: Elements on each side of an array, which no kernel may change.
MARGIN = 64


def results(kernel, dtype, n, m):
    """The arrays after two calls, so that what a program remembers counts too."""
    rng = np.random.default_rng(n)
    bounds = (0.5, 1.5) if dtype.startswith("float") else (1, 9)
    arrays = {name: rng.uniform(*bounds, n * n + 2 * MARGIN).astype(dtype) for name in "abc"}
    values = {name: array[MARGIN:] for name, array in arrays.items()}
    values["idx"] = rng.integers(0, n or 1, n or 1).astype(np.int32)
    values |= {"N": np.array([n]), "M": np.array([m]), "dt": np.array([0.5 + n % 2 / 3])}
    addresses = [values[name].ctypes.data for name in kernel["parameters"]]
    arguments = (ctypes.c_void_p * len(addresses))(*addresses)
    library = ctypes.CDLL(kernel["library"])
    start, run, end = (library[f"{name}_{kernel['key']}"] for name in ("init", "run", "exit"))
    start.restype = ctypes.c_void_p
    handle = ctypes.c_void_p(start(arguments))
    for _ in range(2):
        run(handle, arguments)
    end(handle)
    return np.stack(list(arrays.values()))


def main():
    job = json.load(sys.stdin)
    dtype, (original, *others) = job["dtype"], job["kernels"]
    tolerance = {"float64": 1e-9, "float32": 1e-4}.get(dtype, 0)
    expected = [results(original, dtype, *size) for size in job["sizes"]]
    print("the original ran", flush=True)
    for kernel in others:
        wrong = [
            size
            for size, values in zip(job["sizes"], expected, strict=True)
            if not np.allclose(results(kernel, dtype, *size), values, tolerance, 0)
        ]
        print(f"differs at (N, M) in {wrong}" if wrong else "", flush=True)


if __name__ == "__main__":
    main()
