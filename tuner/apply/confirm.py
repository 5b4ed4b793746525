"""The last gate: the whole program, on the current data, in fresh processes."""

import functools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from dace import SDFG

from tuner import dace_quirks
from tuner.cutouts.identity import Identity
from tuner.dataset import Dataset
from tuner.errors import TunerError
from tuner.measure.batch import SLOW_MS, Effort
from tuner.measure.lab import BASELINE, Lab, Request, Subject
from tuner.search import significance

#: One binary varies between processes, so a gain must show in several. An unclear result
#: gets up to twice as many.
_PROCESSES = 3
#: A longer program starts with fewer rounds and no settling runs.
_LONG_MS = 100
#: With one round in each of the first processes, every ratio must be below this.
_BEYOND_DOUBT = 0.8
_FIRST_LOOK = Effort(2, keep=None)


@dataclass(frozen=True)
class Verdict:
    """`reason` says why a program was not accepted."""

    reason: str | None
    speedup: float = 1.0
    interval: tuple[float, float] = (1.0, 1.0)


class Program:
    """A program with its inputs. One that cannot run as it is `runs_as` another graph.

    One that is not `whole` was cut out of another, and may share a translation unit.
    """

    def __init__(
        self,
        lab: Lab,
        sdfg: SDFG,
        dataset: Dataset,
        runs_as: SDFG | None = None,
        *,
        whole: bool = True,
    ) -> None:
        self.sdfg, self.dataset, self._lab = dace_quirks.clone(sdfg), dataset, lab
        self.identity, self.whole = Identity(self.sdfg, whole=whole), whole
        key = self.identity.call(dataset)
        self._subject = Subject(self.sdfg if runs_as is None else runs_as, dataset, key, whole)
        self._request = Request(self._subject, {BASELINE: self._subject.sdfg})

    @staticmethod
    def time_together(lab: Lab, programs: Sequence["Program"]) -> None:
        """Build and time several at once, which is quicker than asking each for its time."""
        for _ in lab.measure([program._request for program in programs], _FIRST_LOOK, "program"):
            pass

    def check_it_runs(self) -> None:
        _ = self.median_ms

    @functools.cached_property
    def median_ms(self) -> float:
        *_, (_, found) = self._lab.measure([self._request], _FIRST_LOOK, "program")
        if not found[BASELINE].ok:
            raise TunerError(
                f"The unchanged program cannot be tuned ({found[BASELINE].status}): "
                f"{found[BASELINE].reason}"
            )
        return found[BASELINE].median_ms

    @property
    def _rounds(self) -> int:
        if self.median_ms > _LONG_MS:
            return 1 if self.is_slow else 2
        return max(3, min(10, int(50 / self.median_ms)))

    @property
    def is_slow(self) -> bool:
        """Whether its own runs take a large part of a budget."""
        return self.median_ms > SLOW_MS

    @property
    def confirmation_seconds(self) -> float:
        """About how long `confirm` runs, apart from building."""
        runs = 3 if self.is_slow else self._rounds * (2 if self.median_ms > _LONG_MS else 4) + 4
        return _PROCESSES * (0.3 + runs * self.median_ms / 1e3)

    def confirm(self, tuned: SDFG, variant: str | None = None) -> Verdict:
        """`variant` is the tuned program's key, if that is known."""
        lab, name = self._lab, variant or self.identity.variant(tuned)
        request = Request(self._subject, {name: tuned})
        ratios: list[float] = []
        batches = lab.batches
        effort = Effort(self._rounds, keep=None, settled=self.median_ms <= _LONG_MS)
        medians: list[float] = []
        lab.runner.prepare(_PROCESSES)
        while len(medians) < _PROCESSES or not _is_gain(ratios, medians):
            hopeless = ratios and statistics.median(ratios) > (
                1.1 if len(medians) < _PROCESSES else significance.GAIN_RATIO
            )
            if hopeless or len(medians) == 2 * _PROCESSES:
                return Verdict("the whole program was not clearly faster")
            lab.runner.stop()
            *_, (_, found) = lab.measure([request], effort, f"confirm {len(medians)}")
            if not found[name].ok:
                return Verdict(f"on the whole program: {found[name].status}: {found[name].reason}")
            ratios += found[name].ratios
            medians.append(found[name].ratio)
        if lab.batches == batches:
            # Stored timings say nothing about today's data.
            lab.build([request])
            checked = lab.run(self._subject, [name], Effort(1))[name]
            if not checked.ok:
                return Verdict(f"on the whole program: {checked.status}: {checked.reason}")
        low, high = significance.median_interval(ratios)
        return Verdict(None, 1 / statistics.median(ratios), (1 / high, 1 / low))


def _is_gain(ratios: list[float], medians: list[float]) -> bool:
    """Clear over all rounds, and seen in each of three processes or all but one of more."""
    slower = sum(median >= 1 for median in medians)
    is_enough = len(ratios) >= 2 * _PROCESSES or max(ratios) < _BEYOND_DOUBT
    return is_enough and significance.is_gain(ratios) and slower <= (len(medians) > _PROCESSES + 1)
