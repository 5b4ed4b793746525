"""What says that a result is right: the untouched program, or a stand-in where that is slow."""

import functools
import inspect
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dace import SDFG

from tuner.apply.confirm import LONG_MS, RecordedProgram, Rival, Verdict, cannot_be_tuned
from tuner.dataset import Dataset, keep
from tuner.engine import arrays
from tuner.engine.context import TuneContext
from tuner.engine.inputs import Inputs
from tuner.engine.signed import SignedCheck
from tuner.errors import Untunable, describe
from tuner.frontends.reference import PythonRun, python_results
from tuner.measure import outputs, reference
from tuner.measure.batch import SLOW_MS
from tuner.measure.kernel import Kernel
from tuner.measure.requests import BASELINE, Request, Subject
from tuner.measure.runner import WorkerDied
from tuner.outcome import Outcome
from tuner.search.deadline import OutOfTime, within

UNTOUCHED = "the untouched program"
#: Parts of the budget: for the untouched program's first run, and for the Python function.
_FIRST_RUN, _PYTHON = 1 / 12, 1 / 12
#: Neither gets fewer seconds than this.
_LEAST_SECONDS = 2.0
#: The untouched program should take about this long at the smaller size.
_SMALL_MS = 20
#: A long program retires if a pipeline is this many times faster.
_FAR = 3


class Oracle:
    """`function` is the Python function or `@dace.program` that the program was parsed from,
    or a `PythonRun`.
    """

    def __init__(
        self, context: TuneContext, program: RecordedProgram, given: Inputs, function: Any = None
    ) -> None:
        self._measurer, self._budget, self._notes = context.measurer, context.budget, context.notes
        self._program, self._given, self._function = program, given, function
        self._is_plain = inspect.isfunction(function) or isinstance(function, PythonRun)
        #: In words, for the report.
        self.name = UNTOUCHED

    def build(self, pipelines: Sequence[Rival]) -> None:
        self._measurer.runner.prepare(1)
        graphs = {each.key: each.sdfg for each in pipelines}
        self._measurer.build([Request(self._program.subject, graphs)])

    def establish(self, pipelines: Sequence[Rival]) -> None:
        """Run the untouched program once. If it is far slower than a pipeline, it retires.

        Raises `TunerError` if it fails, or if it does not mean what its function means.
        """
        program = self._program
        self.build(pipelines)
        limit = max(_LEAST_SECONDS, _FIRST_RUN * self._budget.seconds)
        elapsed = self._first_run(limit if pipelines and limit < np.inf else 0)
        if elapsed is None and self._stand_in(pipelines, limit):
            return
        elapsed = elapsed or self._first_run(0)
        assert elapsed is not None
        if elapsed > SLOW_MS:
            program.median_ms = elapsed
        program.check_it_runs()
        if self._is_plain:
            self._compare_with_python()
        if program.dataset.has_results and program.median_ms > LONG_MS:
            far_faster = self._quick(pipelines, program.median_ms / 1e3 / _FAR)
            any(self._retire_for(each, program.dataset) for each in far_faster)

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
        signed = SignedCheck(self._measurer, self._program, self._given, self._program.running.sdfg)
        return signed.after(verdict, tuned, self._budget)

    def _first_run(self, limit: float) -> float | None:
        """Its time, unless it was stopped. A long run's results are kept, to serve from then on."""
        subject, measurer = self._program.subject, self._measurer
        if isinstance(kernel := subject.kernels[BASELINE], Outcome):
            raise cannot_be_tuned(kernel)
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
                raise cannot_be_tuned(death.outcome) from None
        return elapsed

    def _stand_in(self, pipelines: Sequence[Rival], limit: float) -> bool:
        """Find the right results elsewhere, for a program stopped after `limit` seconds."""
        program, measurer = self._program, self._measurer
        program.median_ms, program.was_stopped = 1e3 * limit, True
        for each in self._quick(pipelines, limit / 1.5):
            own = program.dataset.expecting(measurer.runner.call("save", str(measurer.scratch)))
            if self._python and self._retire_for(each, self._python):
                self.name = "the Python function"
                return True
            if self._python and self._is_plain:
                continue  # Only the untouched program can show which of the two is wrong.
            outcome = self._at_smaller_size(each.sdfg)
            if outcome and outcome.ok and self._retire_for(each, own):
                self.name = f"DaCe's {each.name}, which agreed with {UNTOUCHED} at smaller sizes"
                return True
        del program.median_ms
        program.was_stopped = False
        return False

    def _quick(self, pipelines: Sequence[Rival], limit: float) -> Iterator[Rival]:
        """Those that get through in `limit` seconds, each right after its run."""
        measurer, subject = self._measurer, self._program.subject
        for each in pipelines:
            if isinstance(kernel := subject.kernels[each.key], Kernel):
                try:
                    with measurer.turn:
                        measurer.runner.use(subject.dataset)
                        measurer.runner.call("time", kernel, limit)
                except WorkerDied:
                    continue
                yield each

    def _retire_for(self, pipeline: Rival, dataset: Dataset) -> bool:
        """Let a pipeline stand in for the program, if it gives the dataset's results."""
        program = self._program
        subject = program.variant(pipeline.sdfg, pipeline.key, dataset)
        outcome = self._measurer.check(Request(subject, {BASELINE: pipeline.sdfg}), rounds=3)[
            BASELINE
        ]
        if outcome.ok:
            program.subject.dataset = dataset
            program.retire(pipeline, outcome.median_ms)
        return outcome.ok

    @functools.cached_property
    def _smaller(self) -> Subject | None:
        """The untouched program on less data. Its time falls at least with the square of a size."""
        program = self._program
        milliseconds = program.median_ms * (100 if program.was_stopped else 1)
        factor = min(0.4, (_SMALL_MS / milliseconds) ** 0.5)
        if (given := arrays.smaller(program.sdfg, self._given, factor)) is None:
            return None
        dataset = given.dataset(program.sdfg, self._measurer.scratch)
        return Subject(program.subject.sdfg, dataset, program.identity.call(dataset), whole=True)

    def _at_smaller_size(self, sdfg: SDFG) -> Outcome | None:
        """None if there is no such size that the untouched program runs at."""
        return self._outcome_beside(self._smaller, sdfg) if self._smaller else None

    def _with_other_digits(self, sdfg: SDFG) -> Outcome | None:
        """Its failure, if bits are compared. Round numbers would hide a rounding that has moved."""
        program, measurer = self._program, self._measurer
        subjects = [self._smaller, None if program.is_retired else program.subject]
        for subject in filter(None, subjects) if not all(measurer.tolerances.values()) else ():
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

    @functools.cached_property
    def _python(self) -> Dataset | None:
        """The inputs, expecting what Python makes of them. If there is none, a note says why."""
        if self._function is None:
            return None
        sdfg, dataset = self._program.sdfg, self._program.dataset
        values = arrays.arguments(sdfg, dataset)
        run = functools.partial(python_results, self._function, sdfg, values)
        try:
            results = within(min(60, self._seconds(_PYTHON)), run)
        except Exception as error:
            why = "it takes too long" if isinstance(error, OutOfTime) else describe(error)
            self._notes.append(f"the results were not compared with Python's: {why:.200}")
            return None
        files = {}
        for name, result in results.items():
            memory = dataset.buffers[name].memory()
            arrays.shaped(sdfg, dataset, name, memory)[...] = result
            files[name] = keep(memory, self._measurer.scratch)
        return dataset.expecting(files)

    def _compare_with_python(self) -> None:
        """Refuse a function whose compiled form gives other results, unless rounding does that."""
        program, measurer = self._program, self._measurer
        if (python := self._python) is None:
            return
        kernel, compiled = program.subject.kernels[BASELINE], program.dataset
        assert isinstance(kernel, Kernel)
        if not compiled.has_results:
            with measurer.turn:
                found = reference.results(measurer.runner, kernel, compiled, measurer.scratch)
            compiled = compiled.expecting(found)
        for name, buffer in compiled.buffers.items():
            if not (apart := self._count_apart(compiled, name, python.buffers[name].expected)):
                continue
            # Where the precision alone changes as many elements, they depend on rounding.
            precise = measurer.refined(program.subject).buffers[name].precise
            if not precise or apart > 4 * self._count_apart(compiled, name, precise):
                code = getattr(self._function, "function", self._function).__code__
                raise Untunable(
                    f"{code.co_name} ({code.co_filename}, line {code.co_firstlineno}) compiles to "
                    f"something else than Python computes: on these inputs, {apart} of the "
                    f"{buffer.size} elements of '{name}' differ."
                )
        self.name = f"{UNTOUCHED}, which agreed with the Python function"

    def _count_apart(self, dataset: Dataset, name: str, other: str | None) -> int:
        """How many numbers of an array's results differ from those in another file."""
        buffer = dataset.buffers[name]
        results, before, others = map(buffer.memory, (buffer.expected, None, other))
        if buffer.file is None:
            # Nothing reads it, so where it stays unwritten it holds something else in Python.
            others = np.where(results == before, results, others)
        tolerances = outputs.with_leeway(self._measurer.tolerances)
        return int(outputs.Expectation(results, before, tolerances).wrong(others).sum())
