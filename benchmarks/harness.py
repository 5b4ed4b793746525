"""Build and check programs with stock DaCe, independently of the tuner's own machinery."""

import contextlib
import copy
import json
import os
import sys
import tempfile
import uuid
from pathlib import Path

import dace
import numpy as np

REPORTS = Path(__file__).resolve().parents[1] / "reports"

os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)


@contextlib.contextmanager
def cold_store():
    """Work in an empty folder with an empty store and build cache."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["TUNER_CACHE_DIR"] = str(Path(folder) / "cache")
        yield


def compiled(sdfg):
    sdfg = copy.deepcopy(sdfg)
    sdfg.name = f"bench_{uuid.uuid4().hex}"
    return sdfg.compile()


def with_random_inputs(program, **sizes):
    """A program and a maker of its inputs, as in `workloads.WORKLOADS`."""

    def make(rng):
        return sizes | {
            name: rng.uniform(
                0.1, 1, [int(dace.symbolic.evaluate(n, sizes)) for n in desc.shape]
            ).astype(desc.dtype.type)
            for name, desc in program.f.__annotations__.items()
        }

    return program, make


def resized(sdfg, inputs, factor, seed):
    """Other data at other sizes, in the range of the given inputs. No tile divides the sizes."""
    rng = np.random.default_rng(seed)
    shapes = {str(symbol) for desc in sdfg.arrays.values() for symbol in desc.free_symbols}
    scaled = {
        name: max(5, int(value * factor)) | 1 if name in shapes else value
        for name, value in inputs.items()
        if not isinstance(value, np.ndarray)
    }
    if "rows" in inputs:
        rows = np.concatenate([[0], np.cumsum(rng.integers(1, 16, scaled["N"]))])
        scaled |= {"rows": rows.astype(np.int32), "NNZ": int(rows[-1])}
        scaled["cols"] = rng.integers(0, scaled["N"], scaled["NNZ"]).astype(np.int32)
    symbols = {name: value for name, value in scaled.items() if np.isscalar(value)}
    for name in sorted(inputs.keys() - scaled.keys()):
        shape = [int(dace.symbolic.evaluate(n, symbols)) for n in sdfg.arrays[name].shape]
        scaled[name] = _like(inputs[name], shape, factor, rng)
    return scaled


def _like(array, shape, factor, rng):
    """Whole numbers are subscripts. A table of fixed length stays as it is, a list without repeats
    gets none, and a diagonal that dominates a matrix still does."""
    low, high = array.min(), array.max()
    if np.issubdtype(array.dtype, np.integer):
        if list(array.shape) == shape:
            return array.copy()
        if array.ndim == 1 and (np.diff(array) > 0).all():
            return np.sort(rng.choice(int(high * factor) - 1, shape, False)).astype(array.dtype)
        return rng.integers(low, int(high * factor) - 1, shape, array.dtype)
    is_square = array.ndim == 2 and array.shape[0] == array.shape[1]
    if is_square and array.diagonal().min() > (rest := np.triu(array, 1).max()):
        return rng.uniform(low, rest, shape) + high * np.eye(*shape)
    return rng.uniform(low, high, shape).astype(array.dtype)


def agree(reference, other, inputs):
    expected, actual = copy.deepcopy(inputs), copy.deepcopy(inputs)
    reference(**expected)
    other(**actual)
    for name, value in expected.items():
        if isinstance(value, np.ndarray):
            tolerance = {"f": 1e-4, "d": 1e-9}.get(value.dtype.char, 0)
            scale = np.abs(value[np.isfinite(value)]).mean()
            if not np.allclose(actual[name], value, tolerance, tolerance * scale, equal_nan=True):
                return False
    return True


def save(name, results):
    (REPORTS / f"{name}.json").write_text(json.dumps(results, indent=1) + "\n")
