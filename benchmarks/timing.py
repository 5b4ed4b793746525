"""Time compiled programs with stock DaCe, as a script would that loads them and calls them.

The benchmark's own process will not do. Tuning has left its heap in pieces, which slows a program
that allocates in a loop by a quarter.
"""

import ctypes
import multiprocessing
import statistics
import time
from pathlib import Path

import dace
import numpy as np
from dace.codegen.compiler import load_precompiled_sdfg

PAGE = 4096
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
FRESH = multiprocessing.get_context("forkserver")
FRESH.set_forkserver_preload(["dace", "tuner"])


def interleaved(programs, inputs, rounds=9, seconds=0, processes=3):
    """Median milliseconds of each program. The processes share these rounds and seconds.

    Where the arrays start in their pages can move a time by half, so their copies start there too.
    """
    folders = {name: Path(each.sdfg.build_folder).resolve() for name, each in programs.items()}
    offsets = {n: a.ctypes.data % PAGE for n, a in inputs.items() if isinstance(a, np.ndarray)}
    read = set.intersection(*(_read(each.sdfg) for each in programs.values()))
    work = folders, inputs, offsets, read, rounds / processes, seconds / processes
    with FRESH.Pool(1, maxtasksperchild=1) as pool:
        samples = [pool.apply(_samples, work) for _ in range(processes)]
    return {name: statistics.median(ms for own in samples for ms in own[name]) for name in programs}


def _read(sdfg):
    """DaCe does not count it as reading when a program adds to an array."""
    memlets = (edge.data for state in sdfg.states() for edge in state.edges())
    return sdfg.read_and_write_sets()[0] | {each.data for each in memlets if each.wcr}


def _samples(folders, inputs, offsets, read, rounds, seconds):
    """Each timed call follows 10 ms of its own calls, and the inputs that they change are restored.

    An array that is only written stays as it is, as in a user's loop. Restoring it would push the
    program's data out of the last cache, which can add half to the time of a fast program.
    """
    # Left alone, glibc returns temporaries to the system after each call, or does not, depending on
    # what ran before. That moves a program's time by up to four times, so it is told to keep them.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**25)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    dace.Config.set("compiler", "allow_view_arguments", value=True)
    programs = {name: load_precompiled_sdfg(folder) for name, folder in folders.items()}
    working = inputs | {name: _placed(inputs[name], offset) for name, offset in offsets.items()}
    list(programs.values())[-1](**working)
    changed = [name for name in read & set(offsets) if (working[name] != inputs[name]).any()]
    times, end = {name: [] for name in programs}, time.perf_counter() + seconds
    while rounds > 0 or time.perf_counter() < end:
        rounds -= 1
        for name, program in programs.items():
            call, calls = program.construct_arguments(**working), []
            while sum(calls[:-1]) < 10 and len(calls) <= 10:
                for key in changed:
                    working[key][...] = inputs[key]
                start = time.perf_counter()
                program.fast_call(*call)
                calls.append(1e3 * (time.perf_counter() - start))
            times[name].append(calls[-1])
    return times


def _placed(array, offset):
    memory = np.empty(array.nbytes + PAGE, np.uint8)
    start = (offset - memory.ctypes.data) % PAGE
    copy = np.ndarray(array.shape, array.dtype, memory, start, array.strides)
    copy[...] = array
    return copy
