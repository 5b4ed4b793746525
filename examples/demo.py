"""One call that searches combinations of all transforms, and a check against NumPy."""

import dace
import numpy as np

from tuner import tune

N, M = dace.symbol("N", dace.int64), dace.symbol("M", dace.int64)


@dace.program
def normalize_rows(x: dace.float32[N, M], out: dace.float32[N, M]):
    length = np.sqrt(np.sum(x * x, axis=1))
    out[:] = x / length[:, None]


x = np.random.default_rng(0).random((2000, 600), np.float32)
out = np.zeros_like(x)
result = tune(normalize_rows, {"x": x, "out": out}, budget=20)
print(result.report)

result.sdfg(x=x, out=out, N=2000, M=600)
np.testing.assert_allclose(out, x / np.linalg.norm(x, axis=1)[:, None], rtol=1e-4)
print("The tuned program matches NumPy.")
