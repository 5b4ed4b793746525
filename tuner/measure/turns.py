"""Locks on cores and devices, between all of a user's processes and threads on one machine."""

import contextlib
import functools
import re
from collections.abc import Iterable
from pathlib import Path

import filelock


class Turn:
    """Held through `with`, also again by its holder. All take cores in order, then a device."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._locks = [filelock.FileLock(path) for path in paths]

    @staticmethod
    def on_cores(folder: Path, cores: Iterable[int]) -> "Turn":
        return Turn(folder / f"core-{n}.lock" for n in sorted(set(map(_physical, cores))))

    @staticmethod
    def on_devices(folder: Path, buses: Iterable[str]) -> "Turn":
        return Turn(folder / f"device-{bus}.lock" for bus in sorted(set(buses)))

    @property
    def is_held(self) -> bool:
        """By the calling thread."""
        return any(lock.is_locked for lock in self._locks)

    def __enter__(self) -> None:
        with contextlib.ExitStack() as taken:
            for lock in self._locks:
                taken.enter_context(lock)
            taken.pop_all()

    def __exit__(self, *exception: object) -> None:
        for lock in reversed(self._locks):
            lock.release()


@functools.cache
def _physical(core: int) -> int:
    """The first hardware thread of the same physical core."""
    try:
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return min(map(int, re.findall(r"\d+", siblings.read_text())), default=core)
    except OSError:
        return core
