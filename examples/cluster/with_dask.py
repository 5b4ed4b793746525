"""Tune on Dask's workers: two on this machine, or those of the scheduler that you name.

python with_dask.py [SCHEDULER_ADDRESS]
"""

import logging
import sys

import dace
import dask
from distributed import Client

from tuner import MapPermutationTuner

N = dace.symbol("N", dace.int64)


@dace.program
def outer_sum(a: dace.float64[N, N], b: dace.float64[N, N], out: dace.float64[N, N, N]):
    for k, j, i in dace.map[0:N, 0:N, 0:N]:
        out[i, j, k] = a[i, j] + b[j, k]


def connect():
    if len(sys.argv) > 1:
        return Client(sys.argv[1])
    # Starting workers would otherwise set OMP_NUM_THREADS=1 in this process too.
    dask.config.set({"distributed.nanny.pre-spawn-environ": {}})
    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


if __name__ == "__main__":  # Dask's local workers import this file.
    # A line for each batch, with the worker that ran it.
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("tuner.cluster").setLevel(logging.INFO)

    with connect() as client:
        tuner = MapPermutationTuner(outer_sum.to_sdfg(), {"N": 64}, executor=client.get_executor())
        print(tuner.optimize(apply=True))
