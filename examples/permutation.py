"""Find the order of a map's dimensions, giving the inputs as in a call."""

import dace
import numpy as np

from tuner import MapPermutationTuner

NI, NJ, NK = (dace.symbol(name, dace.int64) for name in ("NI", "NJ", "NK"))


@dace.program
def vertical_difference(q: dace.float64[NI, NJ, NK], out: dace.float64[NI, NJ, NK]):
    for k, j, i in dace.map[1:NK, 0:NJ, 0:NI]:
        out[i, j, k] = q[i, j, k] - q[i, j, k - 1]


q = np.random.default_rng(0).random((96, 96, 64))
sdfg = vertical_difference.to_sdfg()
tuner = MapPermutationTuner(sdfg)
tuner.dry_run(sdfg, q, np.zeros_like(q))
print(tuner.optimize(apply=True))
