"""Tile a map that reads one array by rows and another by columns."""

import dace

from tuner import MapTilingTuner

N = dace.symbol("N", dace.int64)


@dace.program
def add_transposed(a: dace.float64[N, N], b: dace.float64[N, N], out: dace.float64[N, N]):
    for i, j in dace.map[0:N, 0:N]:
        out[i, j] = a[i, j] + b[j, i]


report = MapTilingTuner(add_transposed.to_sdfg(), inputs={"N": 1024}).optimize(apply=True)
print(report)
print(MapTilingTuner.top_k_configs(report, k=3))
