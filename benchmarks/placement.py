"""Timings on cores that lie as they did when a program was tuned.

The host of a virtual machine moves its cores, unseen by it. Two cores of an EPYC then share a last
cache at one time and have one each at another, and a program that nearly fills that cache runs
almost twice as fast. The time in which two cores pass on a cache line tells these cases apart.
"""

import functools
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

_PING_PONG = """
#include <atomic>
#include <cstdio>
#include <omp.h>

int main() {
    const int passes = 4000;
    for (int round = 0; round < 15; ++round) {
        alignas(128) std::atomic<int> turn{0};
        const double start = omp_get_wtime();
        #pragma omp parallel num_threads(2) proc_bind(close)
        for (int own = omp_get_thread_num(); own < passes; own += omp_get_num_threads()) {
            while (turn != own) {}
            turn = own + 1;
        }
        std::printf("%f\\n", 1e9 * (omp_get_wtime() - start) / passes);
    }
}
"""
_WANTED, _MOST = 5, 15


@functools.cache
def _built():
    folder = tempfile.TemporaryDirectory()
    command = ["c++", "-O2", "-fopenmp", "-xc++", "-", "-o", Path(folder.name) / "ping_pong"]
    subprocess.run(command, input=_PING_PONG, text=True, check=True)
    return folder


def core_latency():
    """Nanoseconds for a cache line to go from the first core to the second."""
    cores = min(2, len(os.sched_getaffinity(0)))
    settings = {"OMP_PLACES": "cores", "OMP_THREAD_LIMIT": str(cores)}
    printed = subprocess.check_output(Path(_built().name) / "ping_pong", env=os.environ | settings)
    return statistics.median(map(float, printed.split()))


def timings_at(latency, timing):
    """Five results of `timing()` that had about this latency before and after them, and the others.

    If the cores do not come back to it, there are fewer.
    """

    def is_placed():
        return 0.5 < core_latency() / latency < 2

    placed, others, before = [], [], is_placed()
    while len(placed) < _WANTED and len(placed) + len(others) < _MOST:
        result, after = timing(), is_placed()
        (placed if before and after else others).append(result)
        before = after
    return placed, others


def settled(case, key):
    """The row of a case, which is run up to three times until it has five timings under `key`."""
    for _ in range(3):
        if key not in (row := case()) or len(row[key]) == _WANTED:
            break
    return row
