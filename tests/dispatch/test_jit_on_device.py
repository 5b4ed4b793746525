"""`jit` on CuPy's arrays: `pytest -m gpu`."""

from pathlib import Path

import numpy as np
import pytest
from gpu_builds import needs_device
from jitting import agree, differences, skip_the_search
from running import run_script

import tuner

cupy = pytest.importorskip("cupy")


def field(*shape, dtype=float):
    return cupy.asarray(np.random.default_rng(0).random(shape).astype(dtype))


def diffuse(u, rate, steps):
    for _ in range(steps):
        p = cupy.pad(u, 1, mode="edge")
        u = u + rate * (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u)
    return u


def normalise(a, weights):
    xp = cupy.get_array_module(a)
    a -= xp.mean(a, axis=1, keepdims=True)
    norm = xp.linalg.norm(a)
    scale = cupy.asarray(weights)
    return np.exp(a / norm) * scale, norm, float(a.max()), scale, a[1:, ::2]


def gather(a, at):
    assert (a >= 0).all(), "negative"
    return a[at] * 2


@pytest.fixture
def first_candidate(monkeypatch):
    skip_the_search(monkeypatch, on_the_tree=True)


@needs_device
def test_results_are_of_the_kind_that_cupy_gives(first_candidate):
    """Arrays on the device and on the host, a view, and numbers."""
    calls = [(field(n, m), np.linspace(1, 2, m)) for n, m in ((300, 200), (7, 90))]
    agree(normalise, *calls)


@needs_device
def test_code_for_both_modules_gets_numpy_for_arrays_of_the_host(monkeypatch):
    def either(a):
        xp = cupy.get_array_module(a)
        xp.asarray(a)[...] += 1
        return a * (2 if xp is np else 3)

    skip_the_search(monkeypatch, on_the_tree=True)
    agree(either, (np.ones(9),))
    agree(either, (field(9),))


@needs_device
def test_strided_and_overlapping_arrays(first_candidate):
    def shift(a, b):
        a[...] = 2 * b + cupy.roll(b, 1)

    fast = agree(shift, (field(9000), field(9000)))
    for views in (lambda x: (x[:8000:2], x[8000::2]), lambda x: (x[1:], x[:-1])):
        ours, theirs = field(16000), field(16000)
        fast(*views(ours))
        shift(*views(theirs))
        assert not differences(ours, theirs)


@needs_device
def test_an_assertion_raises_and_a_stream_is_waited_for(first_candidate):
    a, at = field(5000), cupy.arange(4000)[::-1].copy()
    fast = agree(gather, (a, at))
    with pytest.raises(AssertionError, match="negative"):
        fast(-a, at)
    with cupy.cuda.Stream(non_blocking=True):
        late = cupy.full((3000, 3000), 1 / 3000)
        late = (late @ late).ravel()[:5000] + a
        assert not differences(fast(late, at), gather(late, at))


@needs_device
def test_a_search_beats_cupy_and_a_later_process_loads_it():
    fast, u = tuner.jit(diffuse, budget=70), field(2048, 2048)
    assert not differences(fast(u, 0.1, 5), diffuse(u, 0.1, 5))
    assert not fast.refusals
    assert fast.report.data["summary"]["python"]["speedup"] > 1
    run_script(f"""
import sys, tuner
sys.path.append({str(Path(__file__).parent)!r})
from test_jit_on_device import cupy, diffuse, field
fast, u = tuner.jit(diffuse, budget=70), field(333, 70)
tuner.dispatch.compiling.make_variant = None
assert cupy.allclose(fast(u, 0.2, 3), diffuse(u, 0.2, 3))
assert fast.report
""")
