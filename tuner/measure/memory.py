"""An argument's memory in the worker, on the host or on the device."""

import functools
from typing import Any

import numpy as np

from tuner.dataset import Buffer
from tuner.measure import outputs

#: Bytes on each side of an array, in which a write out of bounds shows.
_MARGIN = 512
#: Fills margins and pure outputs. As a number of any type it is finite and unlikely.
_MARKER = 0xC7


class Array:
    """An argument's memory, its content before a run, and its content after the baseline's."""

    def __init__(self, buffer: Buffer, tolerances: outputs.Tolerances) -> None:
        self._dtype, self._tolerances = np.dtype(buffer.dtype), tolerances
        size = buffer.size * self._dtype.itemsize
        self._inside = slice(_MARGIN, _MARGIN + size)
        before = np.full(-(-size // 8) * 8 + 2 * _MARGIN, _MARKER, np.uint8)
        if buffer.file is not None:
            with open(buffer.file, "rb") as file:
                if file.readinto(before[self._inside].data) != size:
                    raise OSError(f"{buffer.file} is cut short")
        self._before = self._expected = self._place(before)
        self._live = self._before.copy()
        #: False while no run has been seen to write to it.
        self.changes = False

    @property
    def address(self) -> int:
        return int(self._live.ctypes.data) + _MARGIN

    def restore(self) -> None:
        self._live[...] = self._before

    def expect_as_is(self) -> None:
        if not outputs.identical(self._live, self._before):
            self._expected, self.changes = self._live.copy(), True

    def mismatch(self) -> str | None:
        if outputs.identical(self._live, self._expected):
            return None
        self.changes = True
        for margin in (slice(self._inside.start), slice(self._inside.stop, None)):
            if not np.array_equal(self._live[margin], self._expected[margin]):
                return "written out of bounds"
        return self._compare()

    def _place(self, memory: np.ndarray) -> Any:
        return memory

    def _compare(self) -> str | None:
        live, expected, before = map(self._values, (self._live, self._expected, self._before))
        return outputs.mismatch(live, expected, before, self._tolerances)

    def _values(self, memory: Any) -> Any:
        return memory[self._inside].view(self._dtype)


class DeviceArray(Array):
    """All three copies are CuPy arrays, to which NumPy hands its comparisons."""

    @property
    def address(self) -> int:
        return int(self._live.data.ptr) + _MARGIN

    def restore(self) -> None:
        self._live.data.copy_from_device_async(self._before.data, self._live.nbytes)

    def _place(self, memory: np.ndarray) -> Any:
        import cupy

        # `cupy.asarray` would go through a pinned copy, and keep that.
        placed = cupy.empty(memory.shape, memory.dtype)
        placed.set(memory)
        return placed

    def _compare(self) -> str | None:
        """Only a wrong result comes to the host, to be described."""
        live, expected = self._values(self._live), self._values(self._expected)
        if not outputs.differing(live, expected, self._typical_size, self._tolerances).any():
            return None
        before = self._values(self._before).get()
        return outputs.mismatch(live.get(), expected.get(), before, self._tolerances)

    @functools.cached_property
    def _typical_size(self) -> float:
        expected, before = (self._values(part).get() for part in (self._expected, self._before))
        return outputs.typical_size(expected, before)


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
