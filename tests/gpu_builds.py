"""Compile GPU graphs without a device, and mark the tests that need nvcc or a device."""

import os
import tempfile
from pathlib import Path

import pytest

from tuner import dace_quirks
from tuner.measure import device, harness, nvcc
from tuner.measure.builder import Builder, Job
from tuner.measure.kernel import Kernel
from tuner.measure.toolchain import Toolchain

ARCH = "sm_90"

#: In CI nothing is skipped, so a missing nvcc fails the test there.
needs_nvcc = pytest.mark.skipif(not nvcc.find() and not os.environ.get("CI"), reason="needs nvcc")


def needs_device(test):
    skip = pytest.mark.skipif(device.first() is None, reason="needs a CUDA device and CuPy")
    return pytest.mark.gpu(skip(test))


def generated(sdfg, *, gpu_events=True):
    """A graph's `host_code` and `device_code`. This needs no nvcc."""
    with dace_quirks.quiet():
        return harness.generate(sdfg, "", gpu_events=gpu_events, saves_data=False)


def build_all(jobs):
    """A `Kernel`, or the `Outcome` of its failure, for each job."""
    folder = Path(tempfile.mkdtemp(dir=".")).absolute()
    with dace_quirks.quiet():
        builder = Builder(Toolchain.detect(ARCH), folder / "builds", folder)
        return builder.build(jobs)


def compile_all(sdfgs):
    """The kernels of graphs that must all compile. A call takes 15 s, however few they are."""
    kernels = build_all([Job(sdfg, gpu_events=True) for sdfg in sdfgs])
    failures = {i: k.reason for i, k in enumerate(kernels) if not isinstance(k, Kernel)}
    assert not failures, failures
    return kernels
