"""`tune` and `jit` with a stand-in for CuPy, and with their kernels in the CPU's emulation."""

import emulated_device
import emulation
import numpy as np
import pytest
from gpu_builds import generated, needs_nvcc
from gpu_rewrites import moved
from jitting import agree, skip_the_search
from programs import smooth
from running import assert_same, random_inputs

from tuner import tune

pytestmark = [pytest.mark.slow, needs_nvcc]


def test_tune_checks_its_candidates_on_device_arrays(monkeypatch):
    emulated_device.install(monkeypatch)
    import cupy

    sdfg = moved(smooth, resident=True)
    given = {
        "a": cupy.asarray(np.random.default_rng(0).random((30, 20))),
        "b": cupy.zeros((30, 20)),
    }
    result = tune(sdfg, given, 3000, candidates=4)
    (whole,) = result.report.data["cutouts"]
    assert {candidate["status"] for candidate in whole["candidates"]} == {"ok"}
    assert "loop_tree" in str(result.report.data["applied"])
    assert_same(smooth.to_sdfg(), emulation.emulated(result.sdfg), random_inputs(sdfg, N=7, M=9))


def test_jit_makes_kernels_and_returns_device_arrays(monkeypatch):
    jobs = emulated_device.install(monkeypatch)
    skip_the_search(monkeypatch, on_the_tree=True)
    import cupy

    def centre(a, weights):
        a -= cupy.mean(a, axis=1, keepdims=True)
        return np.exp(a) * cupy.asarray(weights), float(a.max()), a[1:, ::2]

    rng = np.random.default_rng(0)
    agree(
        centre, *((cupy.asarray(rng.random((n, m))), rng.random(m)) for n, m in ((30, 20), (7, 9)))
    )
    (built,) = jobs
    assert "tuner_kernels_" in generated(built.sdfg, gpu_events=False).device_code
