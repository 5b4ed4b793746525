"""Tune on all ranks of an MPI job. Rank 0 coordinates, and the others build and time.

mpirun -n 3 --bind-to none python with_mpi.py
"""

import logging
import sys

import dace
from mpi4py import MPI

from tuner import DistributedCutoutTuner, MapPermutationTuner

N = dace.symbol("N", dace.int64)


@dace.program
def two_maps(a: dace.float64[N, N], b: dace.float64[N, N], c: dace.float64[N, N]):
    for j, i in dace.map[0:N, 0:N]:
        b[i, j] = 2 * a[i, j]
    for i, j in dace.map[0:N, 0:N]:
        c[i, j] = a[i, j] + b[j, i]


# A line for each batch, with the rank that ran it.
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("tuner.cluster").setLevel(logging.INFO)

sdfg = two_maps.to_sdfg()
tuner = MapPermutationTuner(sdfg, inputs={"N": 512})
report = DistributedCutoutTuner(tuner).optimize(apply=True)  # Every rank's SDFG is changed.
if MPI.COMM_WORLD.rank == 0:
    print(report)
