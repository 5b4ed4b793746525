"""Keep the idle threads of this process's libraries off the cores while something is timed.

If the caller has run a program under `OMP_WAIT_POLICY=active`, its threads spin ever after.
`omp_pause_resource` would end them, and with them the thread-local arrays of that program.
"""

import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tuner import locks
from tuner.measure import machine

#: OpenBLAS's threads spin for about a tenth of a second after a call.
_LONGEST_WAIT, _PAUSE = 0.3, 0.002


@contextlib.contextmanager
def own_threads_asleep() -> Iterator[None]:
    """Meanwhile the main thread's pool is in a parallel region, and waits for a semaphore there."""
    with contextlib.ExitStack() as stack:
        for runtime in machine.openmp_runtimes() if _are_spinning() else ():
            if hasattr(runtime, "GOMP_parallel_start"):
                stack.enter_context(_asleep(runtime))
        yield


@contextlib.contextmanager
def _asleep(runtime: ctypes.CDLL) -> Iterator[None]:
    libc, semaphore = ctypes.CDLL(None), (ctypes.c_long * 8)()
    libc.sem_init(semaphore, 0, 0)
    runtime.GOMP_parallel_start(libc.sem_wait, semaphore, 0)
    try:
        yield
    finally:
        with locks.against_deadlines():
            for _ in range(runtime.omp_get_num_threads()):
                libc.sem_post(semaphore)
            runtime.GOMP_parallel_end()


def _are_spinning() -> bool:
    """A region would start threads where there are none, so some must be seen to run."""
    is_asked = os.environ.get("OMP_WAIT_POLICY", "").strip().lower() == "active"
    is_asked |= "GOMP_SPINCOUNT" in os.environ or "KMP_BLOCKTIME" in os.environ
    is_main = threading.current_thread() is threading.main_thread()
    return is_asked and is_main and _are_libraries_running()


def wait_for_quiet() -> None:
    """Until the threads that an earlier call has left spinning have gone to sleep."""
    end = time.monotonic() + _LONGEST_WAIT
    while _are_libraries_running() and time.monotonic() < end:
        time.sleep(_PAUSE)


def _are_libraries_running() -> bool:
    of_python = {str(thread.native_id) for thread in threading.enumerate()}
    for task in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):  # The thread has ended.
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and task.name not in of_python:
                return True
    return False
