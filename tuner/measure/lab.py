"""Turn graphs into outcomes, through the store."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import dace
from dace import SDFG

from tuner import dace_quirks
from tuner.dataset import Dataset
from tuner.digest import digest
from tuner.errors import TunerError
from tuner.measure import machine, outputs
from tuner.measure.batch import Batch, Effort
from tuner.measure.builder import Builder, Job
from tuner.measure.kernel import Kernel
from tuner.measure.runner import Runner
from tuner.measure.scratch import scratch_folder
from tuner.measure.toolchain import Toolchain, environment
from tuner.outcome import Outcome
from tuner.store import Store, cache_folder

BATCH_SIZE = 16

#: The name under which a subject's own outcome is found among its variants'.
BASELINE = "baseline"


@dataclass(eq=False)
class Subject:
    """A graph with its data, to which variants are compared."""

    sdfg: SDFG
    dataset: Dataset
    #: Equal for subjects that may share timings.
    key: str
    #: A whole program is built as DaCe would build it, and timed by the clock on any device.
    whole: bool = False
    kernels: dict[str, Kernel | Outcome] = field(default_factory=dict, repr=False)
    #: False after its baseline failed. That may be the machine's fault, so it is not stored.
    runs: bool = True


@dataclass(frozen=True)
class Request:
    """Variants of one subject, each under a key that is equal for equal graphs."""

    subject: Subject
    variants: dict[str, SDFG]


class Lab:
    def __init__(self, scratch: Path, sdfg: SDFG, measurement: dace.InstrumentationType | None):
        toolchain, cache = Toolchain.detect(), cache_folder()
        gpu = machine.gpu_name() if machine.uses_gpu(sdfg) else None
        if gpu is None and measurement == dace.InstrumentationType.GPU_Events:
            raise TunerError("GPU_Events cannot time this program: no part of it runs on a GPU.")
        self.gpu_events = gpu is not None and measurement != dace.InstrumentationType.Timer
        timer = "GPU_Events" if self.gpu_events else "steady_clock"
        self.environment = environment(toolchain, gpu, timer)
        self.scratch = scratch
        self.store = Store(cache / "store.sqlite")
        self.builder = Builder(toolchain, cache / "builds", scratch)
        self.runner = Runner(scratch)
        self.turn = machine.turn()
        #: Batches run so far, as opposed to found in the store.
        self.batches = 0
        self._context = digest(self.environment, outputs.TOLERANCES)

    def measure(
        self,
        requests: Sequence[Request],
        effort: Effort,
        stage: str,
        go_on: Callable[[], bool] = lambda: True,
    ) -> Iterator[tuple[Subject, dict[str, Outcome]]]:
        """Each batch's outcomes as they come, stored ones first. Stages do not share timings.

        All that is missing is built at once, and then timed while `go_on()` holds.
        """
        missing = []
        for request in requests:
            keys = {
                name: self._key(request.subject, name, effort, stage) for name in request.variants
            }
            stored = {name: o for name, key in keys.items() if (o := self.store.get(key))}
            yield request.subject, stored
            variants = {n: sdfg for n, sdfg in request.variants.items() if n not in stored}
            missing += [Request(request.subject, variants)] if variants else []
        if not missing or not go_on():
            return
        self.build(missing)
        for request in missing:
            subject, names = request.subject, list(request.variants)
            for start in range(0, len(names), BATCH_SIZE):
                if not go_on():
                    return
                outcomes = self.run(subject, names[start : start + BATCH_SIZE], effort)
                keys = {name: self._key(subject, name, effort, stage) for name in outcomes}
                self.store.put({keys[n]: o for n, o in outcomes.items() if subject.runs})
                yield (
                    subject,
                    {name: self.store.get(keys[name]) or o for name, o in outcomes.items()},
                )

    def job(self, sdfg: SDFG, *, whole: bool) -> Job:
        return Job(sdfg, alone=whole, gpu_events=self.gpu_events and not whole)

    def build(self, requests: Sequence[Request]) -> None:
        wanted = [
            (request.subject, name, sdfg)
            for request in requests
            for name, sdfg in ({BASELINE: request.subject.sdfg} | request.variants).items()
            if name not in request.subject.kernels
        ]
        with self.turn:
            built = self.builder.build([self.job(g, whole=s.whole) for s, _, g in wanted])
        for (subject, name, _), kernel in zip(wanted, built, strict=True):
            subject.kernels[name] = kernel

    def run(self, subject: Subject, names: Sequence[str], effort: Effort) -> dict[str, Outcome]:
        """Check and time variants that are built, whatever the store holds."""
        self.batches += 1
        entries = {name: subject.kernels[name] for name in names}
        baseline = subject.kernels[BASELINE]
        if isinstance(baseline, Outcome):
            found, failure = {}, baseline
        else:
            kernels = [entry for entry in entries.values() if isinstance(entry, Kernel)]
            with self.turn:
                found = Batch(self.runner, subject.dataset, baseline, effort).run(kernels)
            failure = found[baseline]
        subject.runs = failure.ok
        beside = dataclasses.replace(failure, reason=f"the baseline failed: {failure.reason}")
        return {
            name: entry if isinstance(entry, Outcome) else found.get(entry, beside)
            for name, entry in entries.items()
        }

    def _key(self, subject: Subject, variant: str, effort: Effort, stage: str) -> str:
        return self.key(subject.key, variant, dataclasses.astuple(effort), stage)

    def key(self, *parts: object) -> str:
        """A key for the store that holds in this environment only."""
        return digest(self._context, *parts)


@contextlib.contextmanager
def open_lab(sdfg: SDFG, measurement: dace.InstrumentationType | None = None) -> Iterator[Lab]:
    """A lab for one run. Afterwards its worker is stopped and its recordings are gone."""
    with dace_quirks.quiet(), scratch_folder() as scratch:
        lab = Lab(scratch, sdfg, measurement)
        try:
            yield lab
        finally:
            lab.runner.close()
