"""A function that was split into parts, against the function as it is.

It may have effects, so it cannot be rehearsed. Real calls take turns instead.
"""

import contextlib
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tuner.cupy_arrays import wait_for_device

#: There is no contest where a part has gained more than this, as Python might take hours.
MOST_GAIN = 30
#: For each call, whether Python runs it. Calls that alternate or drift favour neither side.
_TURNS = (False, True, True, False, False, True)
#: Python has lost at once if it takes this many times as long.
_HOPELESS = 2
#: Python's win does not hold for a call that takes it this many times as long.
_LONGER = 4
_MARK = "parts-won"


def timed(call: Callable[[], Any], *, is_on_device: bool) -> tuple[Any, float]:
    """Its result and its seconds. CuPy returns while the device still works."""
    if is_on_device:
        wait_for_device()
    start = time.perf_counter()
    result = call()
    if is_on_device:
        wait_for_device()
    return result, time.perf_counter() - start


class Contest:
    """Calls differ in their work, so Python wins only if each of its calls beats all the others.

    Only its defeat is kept for later processes, as a mark in the variant's folder.
    """

    def __init__(self, folder: Path) -> None:
        self._mark, self._python, self._parts = folder / _MARK, list[float](), list[float]()
        self.have_parts_won = self._mark.exists()

    @property
    def has_python_won(self) -> bool:
        return len(self._python) + len(self._parts) == len(_TURNS) and not self.have_parts_won

    @property
    def is_pythons_turn(self) -> bool:
        number = len(self._python) + len(self._parts)
        return not self.have_parts_won and (number == len(_TURNS) or _TURNS[number])

    def record(self, seconds: float, *, in_python: bool) -> None:
        if self.has_python_won:
            if in_python and seconds > _LONGER * max(self._python):
                self._python, self._parts = [], []
        elif in_python == self.is_pythons_turn and not self.have_parts_won:
            (self._python if in_python else self._parts).append(seconds)
            allowed = 1 if self.has_python_won else _HOPELESS
            if max(self._python, default=0) >= allowed * min(self._parts):
                self.have_parts_won = True
                with contextlib.suppress(OSError):  # The folder may be another user's.
                    self._mark.touch()

    def __str__(self) -> str:
        python, parts = (1e3 * statistics.median(each) for each in (self._python, self._parts))
        return f"it takes {python:.3g} ms, and {parts:.3g} ms with its compiled parts"
