"""Check several kernels against one baseline and time them, interleaved."""

import math
import random
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tuner.dataset import Dataset
from tuner.measure import outputs
from tuner.measure.kernel import Kernel
from tuner.measure.runner import Runner, WorkerDied
from tuner.outcome import DisturbedOutcome, Outcome
from tuner.search import racing

#: A sample of a short kernel is the median of enough runs to fill this time.
_SAMPLE_MS = 0.5
#: Kernels shorter than this get an untimed round, which also wakes the thread pool.
_WARM_UP_MS = 2
#: A run that checks the outputs counts as the first round if it, or the baseline, is this long.
SLOW_MS = 500
#: A longer program gets fewer rounds and no settling runs.
LONG_MS = 100
#: A kernel that takes the first times as long as the baseline is sampled for the second at most.
FAR, _FAR_MS = 3, 400
#: A longer run is hardly slower for being the first in its process.
_COLD_MS = 2000
#: Rounds that other work disturbed are run once more, if they took less than this.
_AGAIN_SECONDS = 1.5
#: The further runs of a baseline that show its noise; a slow one gets one.
_NOISE_RUNS = 5


@dataclass(frozen=True)
class Effort:
    """How long to measure: the most rounds, and the seconds one run may take."""

    #: With 0, the run that checks the outputs is the only sample.
    rounds: int
    timeout: float | None = None
    #: Stop once this many candidates stand out; None runs every round.
    keep: int | None = 3
    #: Run each kernel before each of its samples. What is in the caches, and whether temporaries
    #: cost page faults, then depends on itself, as in real use, and not on the kernel before it.
    settled: bool = False


def run_batch(
    runner: Runner,
    dataset: Dataset,
    baseline: Kernel | Outcome,
    entries: Mapping[str, Kernel | Outcome],
    effort: Effort,
) -> tuple[dict[str, Outcome], bool]:
    """A batch's outcomes, and whether its baseline ran. If not, the machine may be at fault."""
    if isinstance(baseline, Outcome):
        found, failure = {}, baseline
    else:
        kernels = [entry for entry in entries.values() if isinstance(entry, Kernel)]
        found = Batch(runner, dataset, baseline, effort).run(kernels)
        failure = found[baseline]
    beside = replace(failure, reason=f"the baseline failed: {failure.reason}")
    return {
        name: entry if isinstance(entry, Outcome) else found.get(entry, beside)
        for name, entry in entries.items()
    }, failure.ok


class Batch:
    """After a wrong result or a crash the worker is replaced, as its memory may be damaged."""

    def __init__(self, runner: Runner, dataset: Dataset, baseline: Kernel, effort: Effort) -> None:
        self._runner, self._dataset = runner, dataset
        self._baseline, self._effort = baseline, effort
        self._failures: dict[Kernel, Outcome] = {}
        self._knows_noise = False

    def run(self, kernels: Sequence[Kernel]) -> dict[Kernel, Outcome]:
        """An outcome for the baseline and each kernel; the baseline's alone if that failed."""
        try:
            return self._run(kernels)
        except WorkerDied as death:
            return {self._baseline: death.outcome}

    def _run(self, kernels: Sequence[Kernel]) -> dict[Kernel, Outcome]:
        baseline, batch = self._baseline, uuid.uuid4().hex[:12]
        self._runner.make_room([baseline, *kernels])
        self._runner.compare_with(baseline, self._dataset)
        self._runner.call("release", [baseline])
        warm_ms, failure = self._run_and_compare(baseline, 0)
        if self._dataset.has_results and not failure and warm_ms <= _COLD_MS:
            warm_ms, failure = self._run_and_compare(baseline, 0)  # That was its first run.
        if failure and failure.status == "wrong" and not self._dataset.has_results:
            hint = "A race or random numbers do this"
            failure = Outcome("wrong", f"two runs of it disagree in {failure.reason}. {hint}")
        if failure:
            return {baseline: failure}
        self._limit = self._effort.timeout or max(2.0, 20 * warm_ms / 1e3)
        checked = {k: self._check(k) for k in dict.fromkeys(kernels) if k != baseline}
        first_round = {kernel: ms for kernel, ms in checked.items() if ms is not None}

        started = time.monotonic()
        times, is_disturbed = self._rounds(first_round, warm_ms)
        if is_disturbed and time.monotonic() - started < _AGAIN_SECONDS:
            times, is_disturbed = self._rounds(first_round, warm_ms)
        timed = DisturbedOutcome if is_disturbed else Outcome
        outcomes = {
            kernel: timed("ok", None, tuple(ms), tuple(times[baseline][: len(ms)]), batch)
            for kernel, ms in times.items()
            if kernel not in self._failures
        }
        # State kept between calls can spoil a later run, so the fastest are checked once more.
        for rank, kernel in enumerate(sorted(outcomes, key=lambda each: outcomes[each].ratio)[:3]):
            if outcomes[kernel].ratio < 1 and (not rank or outcomes[kernel].median_ms <= SLOW_MS):
                self._check(kernel)
        return outcomes | self._failures

    def _rounds(
        self, first_round: dict[Kernel, float], warm_ms: float
    ) -> tuple[dict[Kernel, list[float]], bool]:
        """The samples of each kernel, and whether other work disturbed them."""
        baseline, racing_on = self._baseline, list(first_round)
        is_slow, repeats = warm_ms > SLOW_MS or not self._effort.rounds, 1
        done = {kernel: ms for kernel, ms in first_round.items() if is_slow or ms > SLOW_MS}
        if warm_ms < _WARM_UP_MS:
            short = [kernel for kernel, ms in first_round.items() if ms < _FAR_MS / 10]
            warm_ms = self._round(short, 3 if warm_ms < _SAMPLE_MS else 1)[baseline]
            repeats = min(101, math.ceil(_SAMPLE_MS / warm_ms))
        times: dict[Kernel, list[float]] = {kernel: [] for kernel in [baseline, *racing_on]}
        for number in range(max(1, self._effort.rounds)):
            due = [kernel for kernel in racing_on if kernel not in done]
            runs = max(
                1, min([repeats, *(int(_FAR_MS / (first_round[each] or 1)) for each in due)])
            )
            found = {baseline: warm_ms} if is_slow and number == 0 else self._round(due, runs)
            for kernel, elapsed in (done | found).items():
                times[kernel].append(elapsed)
            done = {}
            racing_on = [
                kernel
                for kernel in racing_on
                if kernel not in self._failures
                and not _has_enough(times[kernel], times[baseline], runs)
            ]
            if self._effort.keep is not None:
                own = {kernel: times[kernel] for kernel in racing_on}
                racing_on = racing.contenders(own, times[baseline], self._effort.keep)
                if not racing_on:
                    break
        return times, self._runner.call("was_disturbed")

    def _check(self, kernel: Kernel) -> float | None:
        """The time of one run, if its results are right."""
        elapsed, failure = self._run_and_compare(kernel, self._limit)
        if failure:
            self._failures[kernel] = failure
        return None if failure else elapsed

    def _run_and_compare(self, kernel: Kernel, limit: float) -> tuple[float, Outcome | None]:
        """At the first difference that may be rounding, the baseline's own noise is measured."""
        self._runner.compare_with(self._baseline, self._dataset)
        try:
            elapsed, difference = self._runner.call("check", kernel, limit)
        except WorkerDied as death:
            return math.inf, death.outcome
        if kernel == self._baseline:
            self._baseline_ms = elapsed
        if not difference:
            return elapsed, None
        self._runner.stop()
        if outputs.may_be_rounding(difference) and not self._knows_noise:
            self._knows_noise = True
            self._runner.use(self._dataset)
            runs = 1 if self._baseline_ms > SLOW_MS else _NOISE_RUNS
            if noise := self._runner.call("noise", self._baseline, runs):
                self._dataset = self._dataset.with_each("noise", noise)
                return self._run_and_compare(kernel, limit)
        return elapsed, Outcome("wrong", difference)

    def _round(self, kernels: Sequence[Kernel], repeats: int) -> dict[Kernel, float]:
        """One sample of the baseline and each surviving kernel, in random order."""
        while True:
            order = [self._baseline, *(k for k in kernels if k not in self._failures)]
            random.Random().shuffle(order)
            limits = [0 if kernel == self._baseline else self._limit for kernel in order]
            self._runner.compare_with(self._baseline, self._dataset)
            try:
                times = self._runner.call("sample", order, repeats, limits, self._effort.settled)
                return dict(zip(order, times, strict=True))
            except WorkerDied as death:
                culprit = next((k for k in order if k.key == death.sampling), self._baseline)
                if culprit == self._baseline:
                    raise
                self._failures[culprit] = death.outcome


def _has_enough(samples: list[float], baseline: list[float], runs: int) -> bool:
    return runs * sum(samples) > _FAR_MS and min(samples) > FAR * max(baseline)
