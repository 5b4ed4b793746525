"""The process that runs kernels. It starts quickly because it never imports DaCe."""

import contextlib
import ctypes
import os
import resource
import signal
import statistics
import threading
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from tuner.dataset import Dataset, keep
from tuner.errors import TunerError
from tuner.measure import memory, placement
from tuner.measure.kernel import STICKY, Kernel, RunFailed, cuda_error
from tuner.measure.load import LoadWatch
from tuner.measure.outputs import Tolerances
from tuner.pages import ALWAYS_MAPPED

#: Seconds that setting a program up may take, whatever the limit for a run. On a device that
#: includes making a context and loading code.
_SET_UP_SECONDS = 30
#: On a device a program's first run loads its kernels and starts its libraries. It gets these
#: seconds more, and is not timed unless it took longer than that.
_COLD_SECONDS = 3
#: CUDA's code for it. The other programs of a batch may have kept what was missing.
_OUT_OF_MEMORY = 2
#: Untimed runs go on until they have taken this long, or there have been this many.
_SETTLING_MS, _SETTLING_RUNS = 10, 10
#: Parameters of glibc's `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
#: Options of `prctl`.
_PR_SET_PDEATHSIG, _PR_SET_THP_DISABLE = 1, 41


class _Loaded:
    """A kernel, initialised for one dataset."""

    def __init__(self, kernel: Kernel, addresses: dict[str, int]) -> None:
        self._key, self.library = kernel.key, ctypes.CDLL(kernel.library)
        pointer = ctypes.c_void_p
        self.arguments = (pointer * len(kernel.parameters))(*map(addresses.get, kernel.parameters))
        init, self.run, self.exit = (
            self.library[f"{name}_{kernel.key}"] for name in ("init", "run", "exit")
        )
        init.restype, self.run.restype = pointer, ctypes.c_double
        self.runs = 0
        self.state = pointer(init(self.arguments))
        if not self.state:
            raise RunFailed("the program failed to initialise; on a GPU, memory may be short")

    @property
    def is_on_device(self) -> bool:
        return hasattr(self.library, f"error_{self._key}")

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Its runs meanwhile have one thread."""
        if not hasattr(self.library, "omp_set_num_threads"):
            yield
            return
        threads = self.library.omp_get_max_threads()
        self.library.omp_set_num_threads(1)
        try:
            yield
        finally:
            self.library.omp_set_num_threads(threads)

    def evict(self, address: int, size: int) -> None:
        self.library[f"evict_{self._key}"](ctypes.c_void_p(address), ctypes.c_size_t(size))

    def failure(self, code: int) -> RunFailed:
        return RunFailed(cuda_error(self.library, self._key, code))


class Worker:
    """Each public method is a request. A limit is in seconds for one run, and 0 means none."""

    def __init__(self, progress: int) -> None:
        self._progress = progress
        self._arrays: dict[str, memory.WorkerArray] = {}
        self._scalars: dict[str, np.ndarray] = {}
        self._loaded: dict[str, _Loaded] = {}
        self._on_device = self._has_results = self._compares_bits = self._evicts = False
        self._total = 0.0
        self._load = LoadWatch()
        self._spans_nodes = placement.memory_nodes(os.sched_getaffinity(0)) > 1
        #: The arrays that still lie where this one thread has put them.
        self._unplaced: list[memory.WorkerArray] = []
        self._cache: memory.DeviceCache | None = None

    def load(
        self, dataset: Dataset, flushed_bytes: int, tolerances: Tolerances, has_device: bool
    ) -> None:
        """With `flushed_bytes`, the size of the last cache, each run starts cold."""
        self.release([])
        self._arrays, self._unplaced, self._cache = {}, [], None
        self._free_temporaries()
        self._evicts = flushed_bytes > 0 and not has_device
        flushes_device = flushed_bytes > 0 and has_device
        self._on_device = flushes_device or any(b.on_gpu for b in dataset.buffers.values())
        self._arrays = {
            name: (memory.DeviceArray if buffer.on_gpu else memory.WorkerArray)(buffer, tolerances)
            for name, buffer in dataset.buffers.items()
        }
        self._unplaced = list(self._arrays.values()) if self._spans_nodes else []
        self._has_results, self._compares_bits = dataset.has_results, not all(tolerances.values())
        self._total = max((array.total for array in self._arrays.values()), default=0.0)
        self._scalars = {name: np.array([value]) for name, value in dataset.scalars.items()}
        self._cache = memory.DeviceCache(flushed_bytes) if flushes_device else None

    def release(self, kept: Sequence[Kernel]) -> None:
        """Free the persistent memory of all other kernels."""
        for key in self._loaded.keys() - {kernel.key for kernel in kept}:
            loaded = self._loaded.pop(key)
            loaded.exit(loaded.state)

    def reference(self, kernel: Kernel, limit: float) -> float:
        """Run the baseline, and keep its results unless the dataset has its own."""
        elapsed = self._warm_run(kernel, limit)
        for array in () if self._has_results else self._arrays.values():
            array.expect_as_is()
        self._free_temporaries()
        return elapsed

    def time(self, kernel: Kernel, limit: float) -> float:
        """One run, which nothing checks."""
        return self._warm_run(kernel, limit)

    def save(self, folder: str) -> dict[str, str]:
        """A file for each array that the last run changed."""
        changed = {name: array for name, array in self._arrays.items() if array.is_changed}
        return {name: keep(array.content, Path(folder)) for name, array in changed.items()}

    def noise(self, kernel: Kernel, runs: int) -> dict[str, float]:
        """How far further runs differ from a first one, in the arrays where that is rounding.

        Where bits are compared, one of them has a single thread. On a busy machine several threads
        can take their turns in the same order every time.
        """
        self._run(kernel, 0, everything=True)
        first = {n: a.content.copy() for n, a in self._arrays.items() if a.is_changed}
        found = dict.fromkeys(first, 0.0)
        for number in range(runs + self._compares_bits):
            with self._loaded[kernel.key].alone() if number == runs else contextlib.nullcontext():
                self._run(kernel, 0, everything=True)
            for name, content in first.items():
                found[name] = max(found[name], self._arrays[name].noise(content, self._total))
        return {name: noise for name, noise in found.items() if noise}

    def check(self, kernel: Kernel, limit: float) -> tuple[float, str | None]:
        """The time of one run, and how its results differ from the baseline's."""
        elapsed = self._warm_run(kernel, limit)
        for name, array in self._arrays.items():
            if difference := array.mismatch(self._total):
                return elapsed, f"'{name}': {difference}"
        self._free_temporaries()
        return elapsed, None

    def sample(
        self, kernels: Sequence[Kernel], repeats: int, limits: list[float], settled: bool
    ) -> list[float]:
        """One timing of each kernel, as the median of `repeats` runs."""
        times = []
        with self._load:
            for kernel, limit in zip(kernels, limits, strict=True):
                os.pwrite(self._progress, kernel.key.encode(), 0)
                if settled:
                    self._settle(kernel, limit)
                runs = (self._warm_run(kernel, limit, everything=False) for _ in range(repeats))
                times.append(statistics.median(runs))
        return times

    def was_disturbed(self) -> bool:
        """Whether other processes held up the samples since the last such request."""
        return self._load.was_disturbed()

    def peak_memory(self, kernel: Kernel) -> int:
        """The bytes that its first run adds to the process at most, apart from code."""
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)  # Huge pages round each temporary up to 2 MiB.
        libc.malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from now.
        before = _resident_bytes("VmRSS") - _resident_bytes("RssFile")
        self._run(kernel, 0, everything=True)
        return _resident_bytes("VmHWM") - _resident_bytes("RssFile") - before

    def record(self, kernel: Kernel, folder: str, counters: str, length: int) -> list[int]:
        """Run an instrumented program in a folder, and read its exported counters."""
        counts = (ctypes.c_longlong * length).in_dll(ctypes.CDLL(kernel.library), counters)
        counts[:] = [0] * length
        self.release([])  # A second attempt, for want of memory, would be counted too.
        with contextlib.chdir(folder):
            self._run(kernel, 0, everything=True)
            self.release([])
        return list(counts)

    def _settle(self, kernel: Kernel, limit: float) -> None:
        """Data that fits in the last cache takes several runs to get there."""
        elapsed = 0.0
        for _ in range(_SETTLING_RUNS):
            if (elapsed := elapsed + self._run(kernel, limit)) > _SETTLING_MS:
                return

    def _warm_run(self, kernel: Kernel, limit: float, *, everything: bool = True) -> float:
        """A program is also cold after it has had to give its memory to another."""
        elapsed = self._run(kernel, limit, everything=everything)
        loaded = self._loaded[kernel.key]
        if loaded.runs == 1 and loaded.is_on_device and elapsed < 1e3 * _COLD_SECONDS:
            return self._run(kernel, limit, everything=everything)
        return elapsed

    def _run(self, kernel: Kernel, limit: float, *, everything: bool = False) -> float:
        """Restoring and flushing on the device are only queued; the kernel's harness waits."""
        for array in self._arrays.values():
            if everything or (array.changes and array.is_read):
                array.restore()
        if kernel.key not in self._loaded:
            with _alarm(limit and max(limit, _SET_UP_SECONDS)):
                self._set_up(kernel)
        if self._cache is not None:
            self._cache.flush()
        loaded = self._loaded[kernel.key]
        for array in self._arrays.values() if self._evicts else ():
            loaded.evict(array.address, array.content.nbytes)
        loaded.runs += 1
        is_cold = loaded.runs == 1 and loaded.is_on_device
        with _alarm(limit and limit + _COLD_SECONDS * is_cold):
            elapsed = loaded.run(loaded.state, loaded.arguments)
        if -elapsed > STICKY:
            os.write(2, str(loaded.failure(int(-elapsed))).encode())
            os._exit(1)
        if elapsed < 0:
            was_crowded = len(self._loaded) > 1
            self.release([])
            for array in self._arrays.values():
                array.restore()
            if -elapsed == _OUT_OF_MEMORY and was_crowded:
                return self._run(kernel, limit)
            raise loaded.failure(int(-elapsed))
        return max(float(elapsed), 1e-6)

    def _set_up(self, kernel: Kernel) -> None:
        addresses = {name: array.address for name, array in self._arrays.items()}
        addresses |= {name: value.ctypes.data for name, value in self._scalars.items()}
        try:
            self._loaded[kernel.key] = _Loaded(kernel, addresses)
        except RunFailed:
            # The persistent buffers of a whole batch may not fit on the device together.
            self.release([])
            self._loaded[kernel.key] = _Loaded(kernel, addresses)
        if placement.has_threads(library := self._loaded[kernel.key].library):
            while self._unplaced:
                self._unplaced.pop().spread(library)

    def _free_temporaries(self) -> None:
        if self._on_device:
            memory.release_device_temporaries()


def _resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """The alarm's default action ends the process, even inside a loop in C++."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _keep_freed_memory() -> list[np.ndarray]:
    """Whether a temporary below 32 MiB costs page faults in each call depends on all that the
    process allocated before. A gain must not rest on those, unless the user's settings fix them.

    Nor must it rest on small pages: a heap that has held NumPy's arrays keeps their huge ones.
    A larger temporary does cost page faults in each of a user's calls, so it must find no room in
    that heap. The returned arrays divide it for as long as they live.
    """
    fences: list[np.ndarray] = []
    libc = ctypes.CDLL(None)
    is_set = any(name.startswith("MALLOC_") for name in os.environ)
    is_set |= "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if hasattr(libc, "mallopt") and not is_set:
        libc.mallopt(_M_MMAP_THRESHOLD, ALWAYS_MAPPED)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        with contextlib.suppress(MemoryError):
            fences = [np.empty(ALWAYS_MAPPED - 4096, np.uint8) for _ in range(32)]
        for each in fences:
            each.resize(1, refcheck=False)
    return fences


def serve(channel: int, progress: int) -> None:
    """Answer requests until the parent closes our standard input, as it also does by dying."""

    def follow_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    # A suspended worker must wake to see its parent gone.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGCONT), 0, 0, 0)
    with contextlib.suppress(OSError):  # A job that runs out of memory loses this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _fences = _keep_freed_memory()
    connection, worker = Connection(channel), Worker(progress)
    while True:
        request, arguments = connection.recv()
        try:
            answer = getattr(worker, request)(*arguments)
        except RunFailed as failure:
            answer = failure
        except TunerError as error:
            answer = RunFailed(str(error))
        connection.send(answer)
