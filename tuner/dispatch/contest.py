"""Python as the rival of compiled code.

A function that was split into parts may have effects, so it cannot be rehearsed. Real calls take
turns instead.
"""

import contextlib
import json
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.cupy_arrays import wait_for_device

#: Python must take less than this part of the time.
FASTER = 0.97
#: Python's win in a call this short counts only for calls of up to this many times its size.
SHORT_SECONDS, _LARGER = 1e-3, 4
#: Each side gets this many calls, unless Python takes this many times as long.
_CALLS, _HOPELESS = 3, 2
#: It is given up after this many calls that had other sizes than the one before.
_MOST_RESTARTS = 20
#: There is none where a part has gained more than this, as a call in Python might take hours.
MOST_GAIN = 30
_VERDICT = "contest.json"


def python_up_to(elements: int, seconds: float) -> float:
    """The most elements of a call that Python serves, once it has won such a call."""
    return _LARGER * elements if seconds < SHORT_SECONDS else math.inf


def timed(call: Callable[[], Any], *, is_on_device: bool) -> tuple[Any, float]:
    """Its result and its seconds. CuPy returns while the device still works."""
    if is_on_device:
        wait_for_device()
    start = time.perf_counter()
    result = call()
    if is_on_device:
        wait_for_device()
    return result, time.perf_counter() - start


@dataclass
class Contest:
    """Its verdict is kept in the variant's folder."""

    folder: Path
    #: Python serves calls with at most this many elements. None while the contest is open.
    limit: float | None = None
    _sizes: object = None
    _restarts: int = 0
    _parts: list[float] = field(default_factory=list)
    _python: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            self.limit = float(json.loads((self.folder / _VERDICT).read_text(encoding="utf-8")))

    def is_pythons_turn(self, sizes: object) -> bool:
        return sizes == self._sizes and len(self._python) < len(self._parts)

    def record(self, sizes: object, elements: int, seconds: float, *, in_python: bool) -> None:
        """Only calls with equal `sizes` are compared."""
        if sizes != self._sizes:
            self._sizes, self._parts, self._python = sizes, [], []
            self._restarts += 1
        (self._python if in_python else self._parts).append(seconds)
        if self._parts and self._python:
            python, parts = self.medians
            if len(self._python) >= _CALLS or min(self._python) > _HOPELESS * parts:
                self._decide(python_up_to(elements, python) if python < FASTER * parts else -1)
        elif self._restarts > _MOST_RESTARTS:
            self._decide(-1)

    @property
    def medians(self) -> tuple[float, float]:
        """The seconds of a call in Python, and with the parts."""
        return statistics.median(self._python), statistics.median(self._parts)

    def _decide(self, limit: float) -> None:
        self.limit = limit
        with contextlib.suppress(OSError):  # The folder may be another user's.
            (self.folder / _VERDICT).write_text(json.dumps(limit), encoding="utf-8")
