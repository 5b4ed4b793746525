"""Run graphs with stock DaCe, independently of the tuner's own builder and checks."""

import contextlib
import copy
import ctypes
import os
import subprocess
import sys
import uuid
from pathlib import Path

import dace
import numpy as np

from tuner import dace_quirks

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"

dace_quirks.expose_build_tools()


def compiled(sdfg):
    sdfg = copy.deepcopy(sdfg)
    sdfg.name = f"test_{uuid.uuid4().hex}"
    return sdfg.compile()


def outputs(program, inputs):
    arguments = copy.deepcopy(inputs)
    returned = program(**arguments)
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    values = returned if isinstance(returned, tuple) else [] if returned is None else [returned]
    return arrays | {f"returned {k}": np.array(value) for k, value in enumerate(values)}


def assert_same(original, changed, *inputs):
    """Both graphs give the same arrays for each set of inputs, each through one compiled object."""
    one, two = compiled(original), compiled(changed)
    for arguments in inputs:
        actual = outputs(two, arguments)
        for name, expected in outputs(one, arguments).items():
            tolerance = 1e-4 if expected.dtype == np.float32 else 1e-11
            np.testing.assert_allclose(actual[name], expected, tolerance, tolerance, err_msg=name)


def random_inputs(sdfg, seed=0, **symbols):
    rng = np.random.default_rng(seed)
    return symbols | {
        name: rng.uniform(
            1, 9, [int(dace.symbolic.evaluate(n, symbols)) for n in desc.shape]
        ).astype(desc.dtype.type)
        for name, desc in sdfg.arrays.items()
        if not desc.transient and not name.startswith("__return")
    }


def script_environment(**variables):
    paths = os.pathsep.join(str(ROOT / folder) for folder in ("tests", "benchmarks", "."))
    return os.environ | {"PYTHONPATH": paths} | variables


def run_script(code, **variables):
    Path("script.py").write_text(code)
    result = subprocess.run(
        [sys.executable, "script.py"],
        env=script_environment(**variables),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextlib.contextmanager
def threads(count):
    """For the programs that this thread runs meanwhile."""
    openmp = ctypes.CDLL("libgomp.so.1")
    before = openmp.omp_get_max_threads()
    openmp.omp_set_num_threads(count)
    try:
        yield
    finally:
        openmp.omp_set_num_threads(before)
