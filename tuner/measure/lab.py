"""Turn graphs into outcomes, through the store."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import dace
from dace import SDFG

from tuner import dace_quirks
from tuner.dataset import Dataset
from tuner.digest import digest
from tuner.errors import TunerError
from tuner.measure import device, machine, outputs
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
    def __init__(
        self,
        scratch: Path,
        sdfg: SDFG,
        measurement: dace.InstrumentationType | None,
        tolerances: outputs.Tolerances,
    ):
        toolchain, cache = Toolchain.detect(), cache_folder()
        self.gpu_events = uses_events(sdfg, measurement)
        devices = device.devices() if machine.uses_gpu(sdfg) else []
        self.environment = environment(
            toolchain, devices[0].name if devices else None, gpu_events=self.gpu_events
        )
        self.scratch = scratch
        self.store = Store(cache / "store.sqlite")
        self.builder = Builder(toolchain, cache / "builds", scratch)
        #: One for each device. What is not a batch goes to the first, `runner`.
        self.runners = [Runner(scratch, each, tolerances) for each in [*devices] or (None,)]
        self.runner = self.runners[0]
        self.turn = machine.turn()
        #: Batches run so far, as opposed to found in the store.
        self.batches = 0
        self._context = digest(self.environment, tolerances)

    @property
    def width(self) -> int:
        """How many translation units can be compiled at once."""
        return machine.cores()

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
        batches = [
            (request.subject, list(request.variants)[start : start + BATCH_SIZE])
            for request in missing
            for start in range(0, len(request.variants), BATCH_SIZE)
        ]
        while batches and go_on():
            now, batches = batches[: len(self.runners)], batches[len(self.runners) :]
            done = []
            for (subject, _), (outcomes, ran) in zip(now, self._run_all(now, effort), strict=True):
                keys = {name: self._key(subject, name, effort, stage) for name in outcomes}
                self.store.put({keys[n]: o for n, o in outcomes.items() if ran})
                done.append(
                    (subject, {n: self.store.get(keys[n]) or o for n, o in outcomes.items()})
                )
            yield from done

    def build_cutouts_with(self, toolchain: Toolchain) -> None:
        """Use the builds of another machine. Whole programs keep this one's own flags."""
        self.builder.shared_toolchain = toolchain
        self._context = digest(self._context, toolchain.key)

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
        return self._run_all([(subject, names)], effort)[0][0]

    def _run_all(
        self, batches: Sequence[tuple[Subject, Sequence[str]]], effort: Effort
    ) -> list[tuple[dict[str, Outcome], bool]]:
        """Each batch on a device of its own, all at once."""
        self.batches += len(batches)
        with self.turn:
            if len(batches) == 1:
                return [_run(self.runner, *batches[0], effort)]
            with ThreadPoolExecutor(len(batches)) as pool:
                pairs = zip(self.runners, batches, strict=False)
                futures = [pool.submit(_run, runner, *batch, effort) for runner, batch in pairs]
                try:
                    return [future.result() for future in futures]
                except BaseException:
                    for runner in self.runners:
                        runner.interrupt()
                    raise

    def _key(self, subject: Subject, variant: str, effort: Effort, stage: str) -> str:
        cache = ["flushed"] if self.runner.flushed_bytes(subject.dataset) else []
        return self.key(subject.key, variant, dataclasses.astuple(effort), stage, *cache)

    def key(self, *parts: object) -> str:
        """A key for the store that holds in this environment only."""
        return digest(self._context, *parts)


def _run(
    runner: Runner, subject: Subject, names: Sequence[str], effort: Effort
) -> tuple[dict[str, Outcome], bool]:
    """A batch's outcomes, and whether its baseline ran. If not, the machine may be at fault."""
    entries = {name: subject.kernels[name] for name in names}
    baseline = subject.kernels[BASELINE]
    if isinstance(baseline, Outcome):
        found, failure = {}, baseline
    else:
        kernels = [entry for entry in entries.values() if isinstance(entry, Kernel)]
        found = Batch(runner, subject.dataset, baseline, effort).run(kernels)
        failure = found[baseline]
    subject.runs = failure.ok
    beside = dataclasses.replace(failure, reason=f"the baseline failed: {failure.reason}")
    return {
        name: entry if isinstance(entry, Outcome) else found.get(entry, beside)
        for name, entry in entries.items()
    }, failure.ok


def uses_events(sdfg: SDFG, measurement: dace.InstrumentationType | None) -> bool:
    """Whether the cutouts of a program are timed by `GPU_Events`."""
    on_gpu = machine.uses_gpu(sdfg)
    if not on_gpu and measurement == dace.InstrumentationType.GPU_Events:
        raise TunerError("GPU_Events cannot time this program: no part of it runs on a GPU.")
    return on_gpu and measurement != dace.InstrumentationType.Timer


@contextlib.contextmanager
def open_lab(
    sdfg: SDFG,
    measurement: dace.InstrumentationType | None = None,
    *,
    executor: Executor | None = None,
    tolerances: outputs.Tolerances | None = None,
) -> Iterator[Lab]:
    """A lab for one run. Afterwards its workers are stopped and its recordings are gone."""
    with dace_quirks.quiet(), scratch_folder() as scratch:
        lab = Lab(scratch, sdfg, measurement, {**outputs.TOLERANCES, **(tolerances or {})})
        try:
            yield lab
        finally:
            for runner in lab.runners:
                runner.close()
