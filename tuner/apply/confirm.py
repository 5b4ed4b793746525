"""The last gate: the whole program, on the current data, in fresh processes."""

import functools
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dace import SDFG

from tuner import dace_quirks
from tuner.apply.comparison import Comparison, Rival, Verdict
from tuner.cutouts.identity import Identity
from tuner.dataset import Dataset
from tuner.digest import digest
from tuner.errors import TunerError, Untunable
from tuner.ir.tree import KEYWORDS
from tuner.measure.batch import LONG_MS, SLOW_MS, Effort
from tuner.measure.measurer import Measurer
from tuner.measure.requests import BASELINE, Request, Subject
from tuner.outcome import Outcome
from tuner.search import significance

#: One binary varies between processes, so a gain must show in several. An unclear result
#: gets up to twice as many.
_PROCESSES = 3
#: No difference between processes makes up for a ratio below this.
CERTAIN_RATIO = 0.5
#: A process that only sizes a gain takes this many rounds, or what the untouched program fits
#: into this many milliseconds.
_FURTHER_ROUNDS, _FURTHER_MS = 15, 400
#: Further timings withdraw a result whose median is this far behind DaCe's, however they scatter.
_FAR_BEHIND = 0.9
#: The name of a stand-in that is none of DaCe's pipelines.
CANDIDATE = "the first candidate"
_FIRST_LOOK = Effort(2, keep=None)


class StandIn(NamedTuple):
    subject: Subject
    milliseconds: float
    is_candidate: bool


class RecordedProgram:
    """A program with its inputs. One that cannot run as it is `runs_as` another graph.

    One that was `cut` out of another comes with its identity, is not copied, and may share a
    translation unit.
    """

    def __init__(
        self,
        measurer: Measurer,
        sdfg: SDFG,
        dataset: Dataset,
        runs_as: SDFG | None = None,
        *,
        cut: Identity | None = None,
    ) -> None:
        self.sdfg, self._measurer = sdfg if cut else dace_quirks.clone(sdfg), measurer
        self.identity, self.whole = cut or Identity(self.sdfg), cut is None
        key = self.identity.call(dataset)
        self.subject = Subject(self.sdfg if runs_as is None else runs_as, dataset, key, self.whole)
        self._request = Request(self.subject, {BASELINE: self.subject.sdfg})
        #: What has taken its place once it has retired, each clearly faster than the one before.
        self.stand_ins: list[StandIn] = []
        #: Whether its one run was stopped, so that `median_ms` is a lower bound.
        self.was_stopped = False
        self._outcome: Outcome | None = None

    @property
    def dataset(self) -> Dataset:
        return self.subject.dataset

    def variant(self, sdfg: SDFG, key: str, dataset: Dataset | None = None) -> Subject:
        """A rewritten form of the program, for others to be timed against."""
        dataset = dataset or self.dataset
        call = digest(self.identity.call(dataset), key)
        return Subject(sdfg, dataset, call, self.whole, self.subject.sdfg)

    @staticmethod
    def time_together(measurer: Measurer, programs: Sequence["RecordedProgram"]) -> None:
        """Build and time several at once, which is quicker than asking each for its time."""
        by_subject = {program.subject: program for program in programs}
        requests = [program._request for program in programs]
        for subject, found in measurer.measure(requests, _FIRST_LOOK, "program"):
            by_subject[subject]._outcome = found.get(BASELINE)

    @property
    def outcome(self) -> Outcome:
        """Of the program itself. It is run for this, unless its time has been set."""
        if self._outcome is None and self.is_timed:
            return Outcome("ok", None, (self.median_ms,), (self.median_ms,))
        if self._outcome is None:
            self.time_together(self._measurer, [self])
        assert self._outcome is not None
        return self._outcome

    def check_it_runs(self) -> None:
        _ = self.median_ms

    @property
    def is_timed(self) -> bool:
        return "median_ms" in vars(self)

    @functools.cached_property
    def median_ms(self) -> float:
        if not self.outcome.ok:
            raise self.cannot_be_tuned(self.outcome)
        return statistics.median_low(self.outcome.samples_ms)  # One of two may be held up.

    def cannot_be_tuned(self, outcome: Outcome) -> TunerError:
        reason, words = outcome.reason, sorted(KEYWORDS & {*self.sdfg.arrays, *self.sdfg.symbols})
        if outcome.status == "build_failed" and words:
            reason = f"The name '{words[0]}' is a word of C++, so rename it. {reason}"
        return Untunable(f"The unchanged program cannot be tuned ({outcome.status}): {reason}")

    def retire(self, stand_in: Rival, milliseconds: float) -> None:
        """Never run this program again. Its dataset must have its results by now."""
        subject = self.variant(stand_in.sdfg, stand_in.key)
        self.stand_ins.append(StandIn(subject, milliseconds, stand_in.name == CANDIDATE))

    @property
    def _pipeline(self) -> StandIn | None:
        return next((each for each in self.stand_ins if not each.is_candidate), None)

    @property
    def trusted(self) -> SDFG:
        """What a result is compared with on other data. A candidate of ours is never that."""
        return (self._pipeline or self).subject.sdfg

    @property
    def trusted_ms(self) -> float:
        return self._pipeline.milliseconds if self._pipeline else self.median_ms

    @property
    def is_led_by_candidate(self) -> bool:
        """Whether a candidate stands in, so that DaCe's pipelines may be far slower than that."""
        return any(each.is_candidate for each in self.stand_ins)

    @property
    def is_retired(self) -> bool:
        return bool(self.stand_ins)

    @property
    def running(self) -> Subject:
        """What a result is confirmed beside: the program itself, or its stand-in."""
        return self.stand_ins[-1].subject if self.stand_ins else self.subject

    @property
    def running_ms(self) -> float:
        return self.stand_ins[-1].milliseconds if self.stand_ins else self.median_ms

    @property
    def _rounds(self) -> int:
        if self.running_ms > LONG_MS:
            return 1 if self.is_slow else 2
        return max(3, min(10, int(50 / self.running_ms)))

    @property
    def is_slow(self) -> bool:
        """Whether its runs take a large part of a budget."""
        return self.running_ms > SLOW_MS

    @property
    def confirmation_seconds(self) -> float:
        """About how long `confirm` runs, apart from building."""
        runs = 3 if self.is_slow else self._rounds * (2 if self.running_ms > LONG_MS else 4) + 4
        rival_ms = self.trusted_ms * self.is_led_by_candidate
        return _PROCESSES * (0.3 + runs * self.running_ms / 1e3) + rival_ms / 1e3

    @property
    def hurried_confirmation_seconds(self) -> float:
        """The same for a gain beyond doubt, once time is short."""
        return self.confirmation_seconds / _PROCESSES

    def confirm(
        self,
        tuned: SDFG,
        variant: str | None = None,
        rival: Rival | None = None,
        has_time: Callable[[], bool] = lambda: True,
    ) -> Verdict:
        """It must be clearly faster than this program, and no slower than the rival.

        `variant` is the tuned program's key, if that is known. Once `has_time` fails, a gain
        beyond doubt needs no further process, unless a rival is near and runs are short.
        """
        measurer, name = self._measurer, variant or self.identity.variant(tuned)
        request = Request(self.running, {name: tuned} | ({rival.key: rival.sdfg} if rival else {}))
        untouched_ms = self.median_ms if self.is_retired else None
        timings = Comparison(measurer, request, name, rival, untouched_ms)
        batches = measurer.batches
        measurer.runner.prepare(_PROCESSES)
        # No pipeline needs timing beside it, and the one that stands in has shown a large gain.
        is_clear = rival is None and self.is_retired and not self.is_led_by_candidate
        is_long = self.running_ms > LONG_MS
        rounds = 0 if is_clear and is_long else self._rounds
        certain = significance.BEYOND_DOUBT if is_long else CERTAIN_RATIO

        def needs_more() -> bool:
            if not (timings.ratios and _is_gain(timings.ratios, timings.medians)):
                return True
            is_rival_near = rival is not None and max(timings.to_rival, default=1) > certain
            is_due = has_time() or (is_rival_near and not self.is_slow)
            return len(timings.medians) < _PROCESSES and is_due

        while needs_more():
            processes = len(timings.medians)
            bar = 1.1 if processes < _PROCESSES else significance.GAIN_RATIO
            if processes == 2 * _PROCESSES or (processes and timings.verdict.speedup < 1 / bar):
                return Verdict("the whole program was not clearly faster")
            if not (own := timings.add_process(self._effort(rounds))).ok:
                return _failed(own)
        if measurer.batches == batches:
            # Stored timings say nothing about today's data.
            checked = measurer.check(Request(self.running, {name: tuned}))[name]
            if not checked.ok:
                return _failed(checked)
        if (lead := timings.lead) and lead.speedup < 1:
            return Verdict(f"it was slower than DaCe's {lead.pipeline}")
        return timings.verdict

    def time_further(self, timings: Comparison, has_time: Callable[[], bool]) -> Verdict:
        """For the figures of a report. The rounds that prove a gain are too few to size it.

        While the last processes disagree with the rest, up to three times as many are run.
        """
        rounds = min(_FURTHER_ROUNDS, int(_FURTHER_MS / self.running_ms))
        for done in range(3 * _PROCESSES if rounds else 0):
            if not has_time() or (done >= _PROCESSES and timings.agrees_in_last(_PROCESSES)):
                break
            self._measurer.runner.prepare(_PROCESSES - done)  # They start side by side.
            if not (own := timings.add_process(self._effort(rounds))).ok:
                return _failed(own)
        if (lead := timings.lead) and (lead.interval[1] < 1 or lead.speedup < _FAR_BEHIND):
            return Verdict(f"it was slower than DaCe's {lead.pipeline}")
        return timings.verdict

    def _effort(self, rounds: int) -> Effort:
        limit = max(2.0, 4 * self.trusted_ms / 1e3) if self.is_led_by_candidate else None
        return Effort(rounds, limit, keep=None, settled=self.running_ms <= LONG_MS)


def _failed(outcome: Outcome) -> Verdict:
    return Verdict(f"on the whole program: {outcome.status}: {outcome.reason}")


def _is_gain(ratios: list[float], medians: list[float]) -> bool:
    """Clear over all rounds, and seen in each of three processes or all but one of more."""
    slower = sum(median >= 1 for median in medians)
    is_enough = len(ratios) >= 2 * _PROCESSES or max(ratios) < significance.BEYOND_DOUBT
    return is_enough and significance.is_gain(ratios) and slower <= (len(medians) > _PROCESSES + 1)
