"""Compare many variants of a program over square arrays `a`, `b` and `c`, built in one batch."""

import ctypes

import numpy as np

from tuner import dace_quirks
from tuner.cutouts.canonical import fingerprint
from tuner.measure.builder import Builder, Job
from tuner.measure.kernel import Kernel
from tuner.measure.toolchain import Toolchain


def call(kernel, n, m):
    """Call a batch-built kernel in this process, without the tuner's own output check."""
    rng = np.random.default_rng(n)
    values = {name: rng.random((n, n)) for name in "abc"} | {"N": np.array([n]), "M": np.array([m])}
    arguments = (ctypes.c_void_p * 5)(*(values[name].ctypes.data for name in kernel.parameters))
    library = ctypes.CDLL(kernel.library)
    init = library[f"init_{kernel.key}"]
    init.restype = ctypes.c_void_p
    library[f"run_{kernel.key}"](ctypes.c_void_p(init(arguments)), arguments)
    return np.stack([values[name] for name in "abc"])


def assert_variants_agree(original, variants, sizes, folder):
    """`variants` holds graphs with their descriptions, and `sizes` values of `N` and `M`."""
    assert variants and all(fingerprint(sdfg) != fingerprint(original) for sdfg, _ in variants)
    with dace_quirks.quiet():
        builder = Builder(Toolchain.detect(), folder / "builds", folder)
        baseline, *kernels = builder.build([Job(original), *(Job(sdfg) for sdfg, _ in variants)])
    for kernel, (_, steps) in zip(kernels, variants, strict=True):
        assert isinstance(kernel, Kernel), (steps, kernel)
        for size in sizes:
            np.testing.assert_allclose(
                call(kernel, *size), call(baseline, *size), 1e-9, 1e-9, err_msg=f"{steps} {size}"
            )
