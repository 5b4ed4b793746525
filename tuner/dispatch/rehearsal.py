"""Running a call in Python, or compiled, without leaving a trace in its arrays."""

import contextlib
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tuner.dispatch.contest import timed
from tuner.dispatch.function import is_reference_run
from tuner.errors import Untunable
from tuner.measure.spinning import wait_for_quiet

#: A comparison of speeds takes about this long, and at most this many rounds.
_SECONDS, _ROUNDS = 0.6, 40


@contextlib.contextmanager
def left_unchanged(arrays: Sequence[Any]) -> Iterator[None]:
    """For those that the compiled program does not write. One that Python writes is restored."""
    saved = [(array, array.copy()) for array in arrays]
    try:
        yield
    finally:
        changed = [(array, old) for array, old in saved if array.tobytes() != old.tobytes()]
        for array, old in changed:
            array[...] = old
    if changed:
        raise Untunable("Compiled, it would not change an array that it changes in Python.")


class Rehearsal:
    """`written` are the call's arrays that a run changes."""

    def __init__(self, written: Sequence[Any]) -> None:
        self._saved = [(array, array.copy()) for array in written]
        self.is_on_device = False

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        token = is_reference_run.set(True)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                yield
        finally:
            is_reference_run.reset(token)
            for array, saved in self._saved:
                array[...] = saved

    def seconds(self, call: Callable[[], Any]) -> float:
        with self.undone():
            return timed(call, is_on_device=self.is_on_device)[1]

    def race(self, *calls: Callable[[], Any]) -> list[float]:
        """The median seconds of each, in turns. A timed call follows one of its own, and does not
        share the cores with the threads of the other, such as those of NumPy's BLAS."""
        times, end = [list[float]() for _ in calls], time.monotonic() + _SECONDS
        while len(times[0]) < 3 or (len(times[0]) < _ROUNDS and time.monotonic() < end):
            for own, call in zip(times, calls, strict=True):
                wait_for_quiet()
                own.append(min(self.seconds(call) for _ in range(2)))
        return [statistics.median(own) for own in times]
