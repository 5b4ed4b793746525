"""Find a better layout for a work array that is swept level by level."""

import dace
import numpy as np

from tuner import DataLayoutTuner

NI, NJ, NK = (dace.symbol(name, dace.int64) for name in ("NI", "NJ", "NK"))


@dace.program
def attenuate(top: dace.float64[NI, NJ], absorbed: dace.float64[NI, NJ]):
    flux = np.empty((NI, NJ, NK), dtype=np.float64)
    flux[:, :, 0] = top
    for k in range(1, NK):
        flux[:, :, k] = 0.97 * flux[:, :, k - 1]
    for k in range(NK - 2, -1, -1):
        absorbed[:] += flux[:, :, k] - flux[:, :, k + 1]


sdfg = attenuate.to_sdfg()
print(DataLayoutTuner(sdfg, inputs={"NI": 100, "NJ": 100, "NK": 64}).optimize(apply=True))
print("Strides of flux:", sdfg.arrays["flux"].strides)
