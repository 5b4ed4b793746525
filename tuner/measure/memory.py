"""An argument's memory in the worker, on the host or on the device."""

import ctypes
from dataclasses import replace
from typing import Any

import numpy as np

from tuner import pages
from tuner.dataset import MARKER, Buffer
from tuner.measure import outputs, placement

#: Bytes on each side of an array, in which a write out of bounds shows.
_MARGIN = 512


class WorkerArray:
    """An argument's memory, its content before a run, and the content that a run must leave."""

    def __init__(self, buffer: Buffer, tolerances: outputs.Tolerances) -> None:
        self._buffer, self._tolerances = buffer, tolerances
        self._inside = slice(_MARGIN, _MARGIN + buffer.size * np.dtype(buffer.dtype).itemsize)
        self._before = self._read(buffer.file)
        self._expected = self._read(buffer.expected) if buffer.expected else self._before
        self._live = self._working_copy()
        #: False for a pure output, whose old content cannot change a run's time.
        self.is_read = buffer.file is not None
        #: False while no run has been seen to write to it.
        self.changes = buffer.expected is not None

    @property
    def address(self) -> int:
        return int(self._live.ctypes.data) + _MARGIN

    @property
    def content(self) -> np.ndarray:
        return self._values(self._live)

    @property
    def is_changed(self) -> bool:
        return not outputs.identical(self._live, self._before)

    @property
    def total(self) -> float:
        """About the sum of the sizes of its numbers, as an input."""
        values = self._values(self._before)
        return outputs.typical_size(values) * values.size if self._buffer.file else 0.0

    def restore(self) -> None:
        self._live[...] = self._before

    def spread(self, openmp: ctypes.CDLL) -> None:
        """Restore it, into pages that lie near the threads of a parallel loop over it."""
        placement.fill_in_parallel(openmp, self._live, self._before)

    def expect_as_is(self) -> None:
        if self.is_changed:
            self._expected, self.changes = self._live.copy(), True

    def mismatch(self, total: float) -> str | None:
        """`total` is the largest of all arguments'."""
        if outputs.identical(self._live, self._expected):
            return None
        self.changes = True
        for margin in (slice(self._inside.start), slice(self._inside.stop, None)):
            if not np.array_equal(self._live[margin], self._expected[margin]):
                return "written out of bounds"
        return None if self._is_plainly_right() else self._expectation(total).mismatch(self.content)

    def noise(self, earlier: np.ndarray, total: float) -> float:
        """How far its content is from that after an earlier run, if rounding explains that."""
        return replace(self._expectation(total), values=earlier).noise_in(self.content)

    def _working_copy(self) -> Any:
        if self._buffer.page_offset is None:
            return self._before.copy()
        copy = pages.placed(self._before.size, self._buffer.page_offset - _MARGIN)
        copy[...] = self._before
        return copy

    def _is_plainly_right(self) -> bool:
        return False

    def _expectation(self, total: float) -> outputs.Expectation:
        buffer = self._buffer
        return outputs.Expectation(
            self._values(self._expected),
            self._values(self._before),
            self._tolerances,
            buffer.noise,
            buffer.memory(buffer.precise) if buffer.precise else None,
            total / max(1, buffer.size),
        )

    def _read(self, name: str | None) -> Any:
        size = self._inside.stop - self._inside.start
        memory = np.full(-(-size // 8) * 8 + 2 * _MARGIN, MARKER, np.uint8)
        if name is not None:
            with open(name, "rb") as file:
                if file.readinto(memory[self._inside].data) != size:
                    raise OSError(f"{name} is cut short")
        return memory

    def _values(self, memory: Any) -> np.ndarray:
        """On the host."""
        values: np.ndarray = memory[self._inside].view(self._buffer.dtype)
        return values


class DeviceArray(WorkerArray):
    """All three copies are CuPy arrays. Only a doubtful result comes to the host."""

    @property
    def address(self) -> int:
        return int(self._live.data.ptr) + _MARGIN

    def restore(self) -> None:
        self._live.data.copy_from_device_async(self._before.data, self._live.nbytes)

    def spread(self, openmp: ctypes.CDLL) -> None:
        """It has no pages on the host."""

    def _working_copy(self) -> Any:
        return self._before.copy()

    def _is_plainly_right(self) -> bool:
        live, expected = map(super()._values, (self._live, self._expected))
        tolerance = self._tolerances.get(live.real.dtype.itemsize, 0)
        return not outputs.differing(live, expected, tolerance, 0).any()

    def _read(self, name: str | None) -> Any:
        import cupy

        # `cupy.asarray` would go through a pinned copy, and keep that.
        memory = super()._read(name)
        placed = cupy.empty(memory.shape, memory.dtype)
        placed.set(memory)
        return placed

    def _values(self, memory: Any) -> np.ndarray:
        return super()._values(memory.get())


class DeviceCache:
    """The device's second-level cache."""

    def __init__(self, size: int) -> None:
        import cupy

        self._filler = cupy.zeros(2 * size // 4, np.float32)

    def flush(self) -> None:
        """By reading, since lines filled by writing would be written back during the timed run."""
        self._filler.sum()


def release_device_temporaries() -> None:
    """CuPy keeps freed memory for itself, and a program's own allocations would lack it."""
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
