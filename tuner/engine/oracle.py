"""What says that a result is right: the untouched program, or a stand-in where that is slow."""

import functools
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from dace import SDFG

from tuner.apply.comparison import Rival, Verdict
from tuner.apply.confirm import RecordedProgram
from tuner.dataset import Dataset
from tuner.engine import arrays
from tuner.engine.context import TuneContext
from tuner.engine.inputs import Inputs
from tuner.engine.signed import SignedCheck
from tuner.engine.versus_python import PythonCheck
from tuner.measure.batch import FAR, LONG_MS, SLOW_MS
from tuner.measure.kernel import Kernel
from tuner.measure.requests import BASELINE, Request, Subject
from tuner.measure.runner import WorkerDied
from tuner.outcome import Outcome
from tuner.search.deadline import OutOfTime, within

UNTOUCHED = "the untouched program"
#: Parts of the budget: for the untouched program's first run, and for the Python function.
_FIRST_RUN, _PYTHON = 1 / 12, 1 / 12
#: With runs of up to this part, the search and the confirmation still have enough of it.
_AFFORDABLE = 1 / 100
#: Python gets this part for a `@dace.program` that is quick enough to be its own oracle.
_DACE_PROGRAM = 1 / 60
#: None gets fewer seconds than this.
_LEAST_SECONDS = 2.0
#: A stand-in must be this many times as fast as a run that was stopped, or as an earlier stand-in.
_CLEAR = 1.5
#: The untouched program should take about this long at the smaller size.
_SMALL_MS = 20
#: The check on signed data needs the time of about this many runs, with a margin.
_SIGNED_RUNS = 6

#: Makes the first candidate, for any size. The list is empty if that changes nothing.
FirstCandidate = Callable[[], list[Rival]]


class Oracle:
    """`function` is the Python function or `@dace.program` that the program was parsed from,
    or a `PythonRun`.
    """

    def __init__(
        self, context: TuneContext, program: RecordedProgram, given: Inputs, function: Any = None
    ) -> None:
        self._measurer, self._budget, self._notes = context.measurer, context.budget, context.notes
        self._program, self._given = program, given
        self._python = None if function is None else PythonCheck(self._measurer, program, function)
        #: In words, for the report.
        self.name = UNTOUCHED

    def build(self, pipelines: Sequence[Rival]) -> None:
        self._measurer.runner.prepare(1)
        graphs = {each.key: each.sdfg for each in pipelines}
        self._measurer.build([Request(self._program.subject, graphs)])

    def establish(self, pipelines: Sequence[Rival], own: FirstCandidate | None) -> None:
        """Run the untouched program once. If it is far slower than a pipeline, it retires.

        `own` is asked for a candidate only if no pipeline can replace a run that was stopped.
        Raises `TunerError` if it fails, or if it does not mean what its function means.
        """
        self._establish(pipelines, own)
        if (python := self._python) and python.failure and not python.is_dace_program:
            self._notes.append(
                f"the results were not compared with Python's: {python.failure:.200}"
            )

    def offer(self, own: FirstCandidate) -> None:
        """If runs are still slow, `own` is asked for a candidate that may take their place."""
        if self._is_still_slow:
            self._retire_for_far_faster(self._built(own()))

    def replace_stand_in(self, pipelines: Sequence[Rival]) -> None:
        """For one that was refused. The first of these that is right takes its place."""
        program = self._program
        quick = self._quick(pipelines, program.median_ms / 1e3 / _CLEAR)
        if any(self._retire_for(*each, program.dataset) for each in quick):
            del program.stand_ins[:-1]

    @property
    def _is_still_slow(self) -> bool:
        """The report tells less about a retired program, so one retires only where that pays."""
        program = self._program
        least = 0 if program.is_retired else min(SLOW_MS, 1e3 * _AFFORDABLE * self._budget.seconds)
        is_open = program.dataset.has_results and not program.is_led_by_candidate
        return is_open and program.running_ms > max(LONG_MS, least)

    def _establish(self, pipelines: Sequence[Rival], own: FirstCandidate | None) -> None:
        program = self._program
        self.build(pipelines)
        # Nothing but the untouched program knows its last bits.
        may_stop = bool(pipelines or (own and self._python)) and not self._compares_bits
        limit = self._seconds(_FIRST_RUN)
        elapsed = self._first_run(limit if may_stop and limit < np.inf else 0)
        if elapsed is None and self._stand_in(pipelines, own, limit):
            return
        is_untried = elapsed is not None or own is None
        elapsed = elapsed or self._first_run(0)
        assert elapsed is not None
        if elapsed > SLOW_MS and (elapsed := self._warm(elapsed)) > SLOW_MS:
            program.median_ms = elapsed
        program.check_it_runs()
        if self._python:
            self._compare_with_python(self._python)
        if is_untried and program.dataset.has_results and program.median_ms > LONG_MS:
            self._retire_for_far_faster(pipelines)

    @property
    def _compares_bits(self) -> bool:
        return not all(self._measurer.tolerances.values())

    def _built(self, stand_ins: list[Rival]) -> list[Rival]:
        self.build(stand_ins)
        return stand_ins

    def _retire_for_far_faster(self, stand_ins: Sequence[Rival]) -> None:
        gain = _CLEAR if self._program.is_retired else FAR
        far_faster = self._quick(stand_ins, self._program.running_ms / 1e3 / gain)
        any(self._retire_for(*each, self._program.dataset) for each in far_faster)

    def vouch(self, verdict: Verdict, tuned: SDFG) -> Verdict:
        """The verdict of the confirmation, unless `tuned` fails on other data."""
        if verdict.reason is None and (small := self._at_smaller_size(tuned)) and not small.ok:
            return Verdict(f"at smaller sizes: {small.status}: {small.reason}")
        if verdict.reason is None and self._smaller and not self._smaller.runs:
            self._notes.append(
                f"{UNTOUCHED} does not run on a corner of the inputs, so the result was checked at "
                "the given sizes alone"
            )
        if verdict.reason is None and (rough := self._with_other_digits(tuned)):
            return Verdict(f"with other last digits in its inputs: {rough.status}: {rough.reason}")
        program, given = self._program, self._given
        is_long = _SIGNED_RUNS * program.trusted_ms / 1e3 > self._budget.left
        if program.is_led_by_candidate and (is_long or program.was_stopped) and self._corner:
            given = replace(self._corner, guessed=given.guessed)
        signed = SignedCheck(self._measurer, program, given, program.trusted)
        return signed.after(verdict, tuned, self._budget)

    def _first_run(self, limit: float) -> float | None:
        """Its time, unless it was stopped. A long run's results are kept, to serve from then on."""
        subject, measurer = self._program.subject, self._measurer
        if isinstance(kernel := subject.kernels[BASELINE], Outcome):
            raise self._program.cannot_be_tuned(kernel)
        with measurer.turn:
            measurer.runner.use(subject.dataset)
            try:
                elapsed: float = measurer.runner.call("time", kernel, limit)
                if elapsed > LONG_MS:
                    found = measurer.runner.call("save", str(measurer.scratch))
                    subject.dataset = subject.dataset.expecting(found)
            except WorkerDied as death:
                if death.outcome.status == "timeout":
                    return None
                raise self._program.cannot_be_tuned(death.outcome) from None
        return elapsed

    def _warm(self, first_ms: float) -> float:
        """A first run pays for fresh pages, and may take three times as long as later ones."""
        if first_ms / 1e3 > _FIRST_RUN * self._budget.seconds:
            return first_ms
        again = self._quick([Rival(UNTOUCHED, self._program.sdfg, BASELINE)], first_ms / 1e3)
        return min([first_ms, *(elapsed for _, elapsed in again)])

    def _stand_in(
        self, pipelines: Sequence[Rival], first: FirstCandidate | None, limit: float
    ) -> bool:
        """Find the right results elsewhere, for a program stopped after `limit` seconds.

        A candidate of ours never supplies them, as it would share its faults with all the others.
        """
        program, measurer = self._program, self._measurer
        program.median_ms, program.was_stopped = 1e3 * limit, True
        for each, elapsed in self._quick(pipelines, limit / _CLEAR):
            own = program.dataset.expecting(measurer.runner.call("save", str(measurer.scratch)))
            python = self._python_results(_PYTHON)
            if python and self._retire_for(each, elapsed, python):
                self.name = "the Python function"
                return True
            if python and self._python and not self._python.is_dace_program:
                continue  # Only the untouched program can show which of the two is wrong.
            outcome = self._at_smaller_size(each.sdfg)
            if outcome and outcome.ok and self._retire_for(each, elapsed, own):
                self.name = f"DaCe's {each.name}, which agreed with {UNTOUCHED} at smaller sizes"
                return True
        if first and (python := self._python_results(_PYTHON)):
            for each, elapsed in self._quick(self._built(first()), limit / _CLEAR):
                if self._retire_for(each, elapsed, python):
                    self.name = "the Python function"
                    return True
        del program.median_ms
        program.was_stopped = False
        return False

    def _quick(self, stand_ins: Sequence[Rival], limit: float) -> Iterator[tuple[Rival, float]]:
        """Those that get through in `limit` seconds, each with its time and right after its run."""
        measurer, subject = self._measurer, self._program.subject
        for each in stand_ins:
            if isinstance(kernel := subject.kernels[each.key], Kernel):
                try:
                    with measurer.turn:
                        measurer.runner.use(subject.dataset)
                        elapsed = measurer.runner.call("time", kernel, limit)
                except WorkerDied:
                    continue
                yield each, elapsed

    def _retire_for(self, stand_in: Rival, elapsed: float, dataset: Dataset) -> bool:
        """Let it take the program's place, if it gives the dataset's results."""
        program, rounds = self._program, 0 if elapsed > LONG_MS else 3
        subject = program.variant(stand_in.sdfg, stand_in.key, dataset)
        request = Request(subject, {BASELINE: stand_in.sdfg})
        outcome = self._measurer.check(request, rounds)[BASELINE]
        if outcome.ok:
            program.subject.dataset = dataset
            program.retire(stand_in, outcome.median_ms)
        return outcome.ok

    @functools.cached_property
    def _corner(self) -> Inputs | None:
        """Less data. A program's time falls at least with the square of a size."""
        program = self._program
        milliseconds = program.median_ms * (100 if program.was_stopped else 1)
        factor = min(0.4, (_SMALL_MS / milliseconds) ** 0.5)
        return arrays.smaller(program.sdfg, self._given, factor)

    @functools.cached_property
    def _smaller(self) -> Subject | None:
        """The untouched program on that data."""
        if self._corner is None:
            return None
        program = self._program
        dataset = self._corner.dataset(program.sdfg, self._measurer.scratch)
        return Subject(program.subject.sdfg, dataset, program.identity.call(dataset), whole=True)

    def _at_smaller_size(self, sdfg: SDFG) -> Outcome | None:
        """None if there is no such size that the untouched program runs at."""
        return self._outcome_beside(self._smaller, sdfg) if self._smaller else None

    def _with_other_digits(self, sdfg: SDFG) -> Outcome | None:
        """Its failure, if bits are compared. Round numbers would hide a rounding that has moved."""
        program, measurer = self._program, self._measurer
        subjects = [self._smaller, None if program.is_retired else program.subject]
        for subject in filter(None, subjects) if self._compares_bits else ():
            dataset = arrays.with_other_digits(subject.dataset, measurer.scratch)
            other = Subject(subject.sdfg, dataset, subject.key, whole=True)
            if subject.runs and (outcome := self._outcome_beside(other, sdfg)) and not outcome.ok:
                return outcome
        return None

    def _outcome_beside(self, untouched: Subject, sdfg: SDFG) -> Outcome | None:
        """None if the untouched program does not run on that data."""
        if not untouched.runs:
            return None
        request = Request(untouched, {(key := uuid.uuid4().hex): sdfg})
        self._measurer.build([request])
        try:
            outcome = within(self._seconds(_FIRST_RUN), lambda: self._measurer.check(request))[key]
        except OutOfTime:
            untouched.runs = False
        return outcome if untouched.runs else None

    def _seconds(self, share: float) -> float:
        return max(_LEAST_SECONDS, share * self._budget.seconds)

    def _python_results(self, share: float) -> Dataset | None:
        return self._python.expected(min(60, self._seconds(share))) if self._python else None

    def _compare_with_python(self, python: PythonCheck) -> None:
        if expected := self._python_results(_DACE_PROGRAM if python.is_dace_program else _PYTHON):
            python.require_agreement(expected)
            self.name = f"{UNTOUCHED}, which agreed with the Python function"
