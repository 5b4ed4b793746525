"""The memory that a rewritten program takes beyond the original's, and a space's cap on that."""

import contextlib

from dace import SDFG

from tuner.apply.confirm import RecordedProgram
from tuner.measure.kernel import Kernel
from tuner.measure.measurer import Measurer
from tuner.measure.requests import BASELINE, Request, Subject
from tuner.measure.runner import WorkerDied
from tuner.outcome import Outcome

_MIB = 2**20


class MemoryGauge:
    """It measures, since temporaries in C++ code and in libraries do not show in a graph."""

    def __init__(self, measurer: Measurer, most_mib: float | None) -> None:
        self._measurer, self._most = measurer, most_mib

    @property
    def has_cap(self) -> bool:
        return self._most is not None

    def extra_mib(self, program: RecordedProgram, key: str, sdfg: SDFG) -> int | None:
        """In whole MiB, and never below 0. None if one of the two does not run.

        Beside a program that is too slow to run again, all of it counts as extra.
        """
        subject = program.running
        own = self._peak(subject, key, sdfg)
        other = 0 if program.is_retired else self._peak(subject, BASELINE, subject.sdfg)
        return None if own is None or other is None else max(0, own - other) // _MIB

    def objection(self, program: RecordedProgram, key: str, sdfg: SDFG) -> str | None:
        if self._most is None:
            return None
        if (extra := self.extra_mib(program, key, sdfg)) is None:
            return "its memory could not be measured"
        if extra > self._most:
            return f"it takes {extra} MiB of extra memory, and the space allows {self._most:g}"
        return None

    def _peak(self, subject: Subject, name: str, sdfg: SDFG) -> int | None:
        """The bytes that a first call adds to a fresh process."""
        measurer = self._measurer
        key = measurer.key("memory", subject.key, name)
        if measurer.store.get(key) is None:
            measurer.build([Request(subject, {name: sdfg})])
            if isinstance(kernel := subject.kernels[name], Kernel):
                with measurer.turn, contextlib.suppress(WorkerDied):
                    measurer.runner.stop()
                    measurer.runner.prepare(2)  # The next one starts meanwhile.
                    measurer.runner.use(subject.dataset)
                    size = measurer.runner.call("peak_memory", kernel)
                    measurer.store.put({key: Outcome("ok", samples_ms=(size,))})
                measurer.runner.stop()  # Its heap is no longer fit for timing.
        stored = measurer.store.get(key)
        return None if stored is None else int(stored.samples_ms[0])
