"""The last gate: the whole program, on the current data, in fresh processes."""

import statistics
from dataclasses import dataclass

from dace import SDFG

from tuner import dace_quirks
from tuner.cutouts.identity import Identity
from tuner.dataset import Dataset
from tuner.errors import TunerError
from tuner.measure.batch import Effort
from tuner.measure.lab import BASELINE, Lab, Request, Subject
from tuner.search import significance

#: One binary varies between processes, so a gain must show in each of several.
_PROCESSES = 3


@dataclass(frozen=True)
class Verdict:
    """`reason` says why a program was not accepted."""

    reason: str | None
    speedup: float = 1.0
    interval: tuple[float, float] = (1.0, 1.0)


class Program:
    """A whole program with its inputs, known to run."""

    def __init__(self, lab: Lab, sdfg: SDFG, dataset: Dataset) -> None:
        self.sdfg, self.dataset, self._lab = dace_quirks.clone(sdfg), dataset, lab
        self.identity = Identity(self.sdfg)
        self._subject = Subject(self.sdfg, dataset, self.identity.call(dataset), whole=True)
        request = Request(self._subject, {BASELINE: self.sdfg})
        *_, (_, found) = lab.measure([request], Effort(2, stop_early=False), "program")
        if not found[BASELINE].ok:
            raise TunerError(
                f"The unchanged program cannot be tuned ({found[BASELINE].status}): "
                f"{found[BASELINE].reason}"
            )
        self.median_ms = found[BASELINE].median_ms

    @property
    def _rounds(self) -> int:
        return max(3, min(10, int(300 / self.median_ms)))

    @property
    def confirmation_seconds(self) -> float:
        """About how long `confirm` runs, apart from building."""
        return _PROCESSES * (0.3 + 2 * (2 * self._rounds + 3) * self.median_ms / 1e3)

    def confirm(self, tuned: SDFG) -> Verdict:
        lab, name = self._lab, self.identity.variant(tuned)
        request = Request(self._subject, {name: tuned})
        ratios: list[float] = []
        batches = lab.batches
        for process in range(_PROCESSES):
            lab.runner.stop()
            effort = Effort(self._rounds, stop_early=False, settled=True)
            *_, (_, found) = lab.measure([request], effort, f"confirm {process}")
            if not found[name].ok:
                return Verdict(f"on the whole program: {found[name].status}: {found[name].reason}")
            ratios += found[name].ratios
            if found[name].ratio >= 1:
                return Verdict("the whole program was not faster")
        if not significance.is_gain(ratios):
            return Verdict("the whole program was not clearly faster")
        if lab.batches == batches:
            # Stored timings say nothing about today's data.
            lab.build([request])
            checked = lab.run(self._subject, [name], Effort(1))[name]
            if not checked.ok:
                return Verdict(f"on the whole program: {checked.status}: {checked.reason}")
        low, high = significance.median_interval(ratios)
        return Verdict(None, 1 / statistics.median(ratios), (1 / high, 1 / low))
