"""Check several kernels against one baseline and time them, interleaved."""

import math
import random
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tuner.dataset import Dataset
from tuner.measure.kernel import Kernel
from tuner.measure.runner import Runner, WorkerDied
from tuner.outcome import Outcome
from tuner.search import racing

#: A sample of a short kernel is the median of enough runs to fill this time.
_SAMPLE_MS = 0.5
#: Kernels shorter than this get an untimed round, which also wakes the thread pool.
_WARM_UP_MS = 2
#: Beside a baseline longer than this, the runs that check the outputs count as the first round.
SLOW_MS = 500


@dataclass(frozen=True)
class Effort:
    """How long to measure: the most rounds, and the seconds one run may take."""

    rounds: int
    timeout: float | None = None
    #: Stop once this many candidates stand out; None runs every round.
    keep: int | None = 3
    #: Run each kernel once more before each of its samples. Whether its temporaries cost page
    #: faults then depends on itself, as in real use, and not on the kernel that ran before it.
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

    def run(self, kernels: Sequence[Kernel]) -> dict[Kernel, Outcome]:
        """An outcome for the baseline and each kernel; the baseline's alone if that failed."""
        try:
            return self._run(kernels)
        except WorkerDied as death:
            return {self._baseline: death.outcome}

    def _run(self, kernels: Sequence[Kernel]) -> dict[Kernel, Outcome]:
        baseline, batch = self._baseline, uuid.uuid4().hex[:12]
        self._runner.make_room([baseline, *kernels])
        first_ms = self._runner.compare_with(baseline, self._dataset)
        self._runner.call("release", [baseline])
        warm_ms, difference = self._runner.call("check", baseline, 0)
        if difference:
            hint = "A race, random numbers, or a parallel sum that cancels to almost zero does this"
            return {baseline: Outcome("wrong", f"two runs of it disagree in {difference}. {hint}")}
        self._limit = self._effort.timeout or max(2.0, 20 * first_ms / 1e3)
        checked = {k: self._check(k) for k in dict.fromkeys(kernels) if k != baseline}
        first_round = {kernel: ms for kernel, ms in checked.items() if ms is not None}
        entrants, is_slow = list(first_round), warm_ms > SLOW_MS

        repeats = 1
        if warm_ms < _WARM_UP_MS:
            warm_ms = self._round(entrants, 3 if warm_ms < _SAMPLE_MS else 1)[baseline]
            repeats = min(101, math.ceil(_SAMPLE_MS / warm_ms))
        times: dict[Kernel, list[float]] = {kernel: [] for kernel in [baseline, *entrants]}
        racing_on = entrants
        for number in range(self._effort.rounds):
            is_done = is_slow and number == 0
            found = (
                first_round | {baseline: warm_ms} if is_done else self._round(racing_on, repeats)
            )
            for kernel, elapsed in found.items():
                times[kernel].append(elapsed)
            racing_on = [kernel for kernel in racing_on if kernel not in self._failures]
            if self._effort.keep is not None:
                own = {kernel: times[kernel] for kernel in racing_on}
                racing_on = racing.contenders(own, times[baseline], self._effort.keep)
                if not racing_on:
                    break

        outcomes = {
            kernel: Outcome("ok", None, tuple(ms), tuple(times[baseline][: len(ms)]), batch)
            for kernel, ms in times.items()
            if kernel not in self._failures
        }
        # State kept between calls can spoil a later run, so the fastest are checked once more.
        for kernel in sorted(outcomes, key=lambda kernel: outcomes[kernel].ratio)[:3]:
            if outcomes[kernel].ratio < 1:
                self._check(kernel)
        return outcomes | self._failures

    def _check(self, kernel: Kernel) -> float | None:
        """The time of one run, if its results are right."""
        self._runner.compare_with(self._baseline, self._dataset)
        try:
            elapsed, difference = self._runner.call("check", kernel, self._limit)
        except WorkerDied as death:
            self._failures[kernel] = death.outcome
            return None
        if difference:
            self._failures[kernel] = Outcome("wrong", difference)
            self._runner.stop()
        return None if difference else float(elapsed)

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
