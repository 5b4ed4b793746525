"""Notice that other work on the machine disturbs a timing."""

import contextlib
import os
import time
from pathlib import Path

#: Timings are suspect if threads waited for a core this long, relative to how long they ran.
_WAITING = 0.2
#: The suspicion holds if others then use this many cores during a pause of this many seconds.
_CORES, _PAUSE = 0.4, 0.1


def is_ignored() -> bool:
    return bool(os.environ.get("TUNER_IGNORE_LOAD"))


class LoadWatch:
    """Adds up how long this process's threads ran, and waited to run, inside `with`."""

    def __init__(self) -> None:
        self._ran = self._waited = 0
        self._cores = os.sched_getaffinity(0)

    def __enter__(self) -> None:
        ran, waited = _scheduled()
        self._ran, self._waited = self._ran - ran, self._waited - waited

    def __exit__(self, *exception: object) -> None:
        ran, waited = _scheduled()
        self._ran, self._waited = self._ran + ran, self._waited + waited

    def was_disturbed(self) -> bool:
        """Since the last call. A program's own threads may also keep each other waiting."""
        is_suspect = self._waited > _WAITING * self._ran
        self._ran = self._waited = 0
        if not is_suspect or is_ignored():
            return False
        before = self._used_by_others()
        time.sleep(_PAUSE)
        return self._used_by_others() - before > _CORES * _PAUSE

    def _used_by_others(self) -> float:
        """Seconds of this process's cores. The fourth and fifth columns count idle time."""
        rows = map(str.split, Path("/proc/stat").read_text().splitlines())
        own = {f"cpu{core}" for core in self._cores}
        ticks = sum(int(n) for name, *row in rows if name in own for n in row[:3] + row[5:8])
        return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()


def _scheduled() -> tuple[int, int]:
    ran = waited = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # The thread has ended.
            running, waiting, _ = map(int, file.read_text().split())
            ran, waited = ran + running, waited + waiting
    return ran, waited
