"""Stop work that takes too long, even inside one of DaCe's passes."""

import ctypes
import math
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from tuner import locks
from tuner.search.clock import Clock

T = TypeVar("T")

#: A blocking wait returns this often, since a deadline can only reach Python code that is running.
POLL_SECONDS = 0.1
#: DaCe swallows every exception in places, so the interruption comes again after this long.
_AGAIN_SECONDS = 2.0


class OutOfTime(Exception):
    """The work was stopped at its deadline."""


class _Interruption(BaseException):
    pass


class _QuietAboutInterruptions:
    """Python prints one that lands in a finaliser, and goes on. The hook before gets all else."""

    def __init__(self, before: Callable[[Any], object]) -> None:
        self._before = before

    def __call__(self, unraisable: Any) -> None:
        if not issubclass(unraisable.exc_type, _Interruption):
            self._before(unraisable)


def within(seconds: float, work: Callable[[], T]) -> T:
    """Run `work` in the calling thread, and interrupt it after `seconds` as Ctrl-C would.

    Calls may be nested. Unlike an alarm signal, this works in any thread and leaves the user's
    handlers alone. The seconds are those of the thread's `Clock`.
    """
    if seconds == math.inf:
        return work()
    if seconds <= 0:
        raise OutOfTime

    class Interruption(_Interruption):
        """Only this call catches it."""

    caller, done, lock = ctypes.c_ulong(threading.get_ident()), threading.Event(), threading.Lock()
    clock, shield = Clock.of_this_thread(), locks.against_deadlines()
    end = clock.now + seconds

    def watch() -> None:
        pause = seconds
        while not done.wait(min(pause, threading.TIMEOUT_MAX)):
            if (left := end - clock.now) > 0:
                pause = max(left, POLL_SECONDS)
                continue
            with shield, lock:
                if not done.is_set():
                    if not isinstance(sys.unraisablehook, _QuietAboutInterruptions):
                        sys.unraisablehook = _QuietAboutInterruptions(sys.unraisablehook)
                    error = ctypes.py_object(Interruption)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(caller, error)
            pause = _AGAIN_SECONDS

    try:
        try:
            threading.Thread(target=watch, daemon=True).start()
            return work()
        finally:
            with lock:
                done.set()
    except Interruption:
        raise OutOfTime from None
    finally:
        done.set()
