"""Fuse a diffusion step written with NumPy slices, and check the result."""

import dace
import numpy as np

from tuner import MapFusionTuner

N = dace.symbol("N", dace.int64)


@dace.program
def diffuse(q: dace.float64[N, N], out: dace.float64[N, N]):
    lap = q[2:, 1:-1] + q[:-2, 1:-1] + q[1:-1, 2:] + q[1:-1, :-2] - 4.0 * q[1:-1, 1:-1]
    flux = lap[1:, :] - lap[:-1, :]
    out[2:-2, 1:-1] = q[2:-2, 1:-1] - 0.03 * (flux[1:, :] - flux[:-1, :])


q = np.random.default_rng(0).random((1000, 1000))
out, expected = np.zeros_like(q), np.zeros_like(q)

sdfg = diffuse.to_sdfg()
print(MapFusionTuner(sdfg, inputs={"q": q, "out": out}).optimize(apply=True))

sdfg(q=q, out=out, N=1000)
diffuse.f(q, expected)
np.testing.assert_allclose(out, expected, atol=1e-12)
print("The tuned program matches NumPy.")
