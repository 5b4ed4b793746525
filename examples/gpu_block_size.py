"""Compile a kernel's launch shapes without a GPU, and see the registers of each. It needs nvcc.

With a device, `tuner.optimize(apply=True)` then measures them.
"""

import dace

from tuner import GPUBlockSizeTuner

N = dace.symbol("N", dace.int64)


@dace.program
def smooth(a: dace.float64[N, N], b: dace.float64[N, N]):
    for i, j in dace.map[1 : N - 1, 0:N]:
        b[i, j] = 0.5 * (a[i - 1, j] + a[i + 1, j])


sdfg = smooth.to_sdfg()
sdfg.apply_gpu_transformations()
tuner = GPUBlockSizeTuner(sdfg, inputs={"N": 4096})
print(tuner.optimize(build_only=True, arch="sm_90"))
