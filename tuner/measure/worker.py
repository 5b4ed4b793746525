"""The process that runs kernels. It starts quickly because it never imports DaCe."""

import ctypes
import os
import resource
import signal
import statistics
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from tuner.dataset import Buffer, Dataset
from tuner.measure import outputs
from tuner.measure.kernel import Kernel

#: Bytes on each side of an array, in which a write out of bounds shows.
_MARGIN = 512
#: Fills margins and pure outputs. As a number of any type it is finite and unlikely.
_MARKER = 0xC7


class _Array:
    """An argument's memory, its content before a run, and its content after the baseline's."""

    def __init__(self, buffer: Buffer) -> None:
        self.dtype, self.on_gpu = np.dtype(buffer.dtype), buffer.on_gpu
        size = buffer.size * self.dtype.itemsize
        self.inside = slice(_MARGIN, _MARGIN + size)
        self.before = np.full(-(-size // 8) * 8 + 2 * _MARGIN, _MARKER, np.uint8)
        if buffer.file is not None:
            with open(buffer.file, "rb") as file:
                if file.readinto(self.before[self.inside].data) != size:
                    raise OSError(f"{buffer.file} is cut short")
        self.expected = self.before
        self.changes = False
        self.original: Any = self.before
        if self.on_gpu:
            import cupy

            self.original = cupy.asarray(self.before)
        self.live = self.original.copy()
        self.address = (self.live.data.ptr if self.on_gpu else self.live.ctypes.data) + _MARGIN

    def restore(self) -> None:
        self.live[...] = self.original
        if self.on_gpu:
            self.live.device.synchronize()

    def content(self) -> np.ndarray:
        return np.asarray(self.live.get() if self.on_gpu else self.live)

    def mismatch(self) -> str | None:
        content = self.content()
        if outputs.identical(content, self.expected):
            return None
        self.changes = True
        for margin in (slice(self.inside.start), slice(self.inside.stop, None)):
            if not np.array_equal(content[margin], self.expected[margin]):
                return "written out of bounds"
        views = (
            part[self.inside].view(self.dtype) for part in (content, self.expected, self.before)
        )
        return outputs.mismatch(*views)


class _Loaded:
    """A kernel, initialised for one dataset."""

    def __init__(self, kernel: Kernel, addresses: dict[str, int]) -> None:
        self.library = ctypes.CDLL(kernel.library)
        pointer = ctypes.c_void_p
        self.arguments = (pointer * len(kernel.parameters))(*map(addresses.get, kernel.parameters))
        init, self.run, self.exit = (
            self.library[f"{name}_{kernel.key}"] for name in ("init", "run", "exit")
        )
        init.restype, self.run.restype = pointer, ctypes.c_double
        self.state = pointer(init(self.arguments))
        if not self.state:
            raise RuntimeError("the program failed to initialise")


class Worker:
    """Each public method is a request. A limit is in seconds for one run, and 0 means none."""

    def __init__(self, progress: int) -> None:
        self._progress = progress
        self._arrays: dict[str, _Array] = {}
        self._scalars: dict[str, np.ndarray] = {}
        self._loaded: dict[str, _Loaded] = {}

    def load(self, dataset: Dataset) -> None:
        self.release([])
        self._arrays.clear()
        self._arrays = {name: _Array(buffer) for name, buffer in dataset.buffers.items()}
        self._scalars = {name: np.array([value]) for name, value in dataset.scalars.items()}

    def release(self, kept: Sequence[Kernel]) -> None:
        """Free the persistent memory of all other kernels."""
        for key in self._loaded.keys() - {kernel.key for kernel in kept}:
            loaded = self._loaded.pop(key)
            loaded.exit(loaded.state)

    def reference(self, kernel: Kernel, limit: float) -> float:
        """Run the baseline and keep its results."""
        elapsed = self._run(kernel, limit, everything=True)
        for array in self._arrays.values():
            if not outputs.identical(content := array.content(), array.before):
                array.expected, array.changes = content.copy(), True
        return elapsed

    def check(self, kernel: Kernel, limit: float) -> tuple[float, str | None]:
        """The time of one run, and how its results differ from the baseline's."""
        elapsed = self._run(kernel, limit, everything=True)
        for name, array in self._arrays.items():
            if difference := array.mismatch():
                return elapsed, f"'{name}': {difference}"
        return elapsed, None

    def sample(
        self, kernels: Sequence[Kernel], repeats: int, limits: list[float], settled: bool
    ) -> list[float]:
        """One timing of each kernel, as the median of `repeats` runs."""
        times = []
        for kernel, limit in zip(kernels, limits, strict=True):
            os.pwrite(self._progress, kernel.key.encode(), 0)
            if settled:
                self._run(kernel, limit)
            times.append(statistics.median(self._run(kernel, limit) for _ in range(repeats)))
        return times

    def record(self, kernel: Kernel, folder: str, counters: str, length: int) -> list[int]:
        """Run an instrumented program in a folder, and read its exported counters."""
        counts = (ctypes.c_longlong * length).in_dll(ctypes.CDLL(kernel.library), counters)
        counts[:] = [0] * length
        previous = os.getcwd()
        os.chdir(folder)
        self._run(kernel, 0, everything=True)
        self.release([])
        os.chdir(previous)
        return list(counts)

    def _run(self, kernel: Kernel, limit: float, *, everything: bool = False) -> float:
        for array in self._arrays.values():
            if everything or array.changes:
                array.restore()
        # The alarm's default action ends the process, even inside a loop in C++.
        signal.setitimer(signal.ITIMER_REAL, limit)
        if kernel.key not in self._loaded:
            addresses = {name: array.address for name, array in self._arrays.items()}
            addresses |= {name: value.ctypes.data for name, value in self._scalars.items()}
            self._loaded[kernel.key] = _Loaded(kernel, addresses)
        loaded = self._loaded[kernel.key]
        elapsed = loaded.run(loaded.state, loaded.arguments)
        signal.setitimer(signal.ITIMER_REAL, 0)
        return max(float(elapsed), 1e-6)


def serve(channel: int, progress: int) -> None:
    """Answer requests until the parent closes our standard input, as it also does by dying."""

    def follow_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection, worker = Connection(channel), Worker(progress)
    while True:
        request, arguments = connection.recv()
        connection.send(getattr(worker, request)(*arguments))
