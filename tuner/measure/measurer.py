"""Turn graphs into outcomes, through the store."""

import contextlib
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

import dace
from dace import SDFG

from tuner import dace_quirks
from tuner.dataset import Dataset
from tuner.digest import digest
from tuner.errors import TunerError
from tuner.measure import device, load, machine, outputs, reference
from tuner.measure.batch import Effort, run_batch
from tuner.measure.builder import Builder, Code, Job, compilers
from tuner.measure.cluster import graphs
from tuner.measure.cluster.dispatch import Cluster, Parcel, open_cluster
from tuner.measure.cluster.messages import Order, pack, unpack
from tuner.measure.kernel import Kernel
from tuner.measure.requests import BASELINE, Request, Subject, at_once, lots
from tuner.measure.runner import Runner, WorkerDied
from tuner.measure.scratch import scratch_folder
from tuner.measure.toolchain import Toolchain, environment
from tuner.outcome import DisturbedOutcome, Outcome
from tuner.store import Store, cache_folder

BATCH_SIZE = 16
#: For each core, the most programs that are built before any is timed: a full unit for nvcc.
_LOT_SIZE = 96

#: Raised whenever the way of checking or timing changes, so that older outcomes are not reused.
_METHOD = 8


class Measurer:
    def __init__(
        self,
        scratch: Path,
        sdfg: SDFG,
        measurement: dace.InstrumentationType | None,
        tolerances: outputs.Tolerances,
        cluster: Cluster | None = None,
        target: Toolchain | None = None,
    ):
        """With the `target` of another machine it only builds, and needs no device."""
        toolchain, cache = target or Toolchain.detect(), cache_folder()
        self.gpu_events = uses_events(sdfg, measurement)
        devices, self._gpu = [], None
        if machine.uses_gpu(sdfg):
            devices = [] if target else device.devices()
            self._gpu = devices[0].name if devices else toolchain.nvcc.arch
        self.environment = environment(toolchain, self._gpu, gpu_events=self.gpu_events)
        self.scratch = scratch
        self.store = Store(cache / "store.sqlite")
        self.builder = Builder(toolchain, cache / "builds", scratch)
        #: It has the first device and all cores.
        self.runner = Runner(scratch, next(iter(devices), None), tolerances)
        #: For batches that run at once: each has a device and a share of the cores.
        self.runners = [
            Runner(scratch, each, tolerances, share=share)
            for each, share in zip(devices, machine.shares(len(devices)), strict=False)
        ]
        self.turn = machine.turn(on_leaving=self._pause)
        #: Batches run so far, as opposed to found in the store.
        self.batches = 0
        #: Whether other work on the machine has held up a timing.
        self.was_disturbed = False
        self.tolerances = tolerances
        self._context = digest(self.environment, tolerances, _METHOD, load.is_ignored())
        #: By `id`, each dataset that has been through `refined`, and what it became.
        self._refined: dict[int, tuple[Dataset, Dataset]] = {}
        self._cluster = cluster

    @property
    def width(self) -> int:
        """How many translation units can be compiled at once."""
        return self._cluster.width if self._cluster else compilers()

    def measure(
        self, requests: Sequence[Request], effort: Effort, stage: str
    ) -> Iterator[tuple[Subject, dict[str, Outcome]]]:
        """Each batch's outcomes as they come, stored ones first. Stages do not share timings.

        What is missing is built in large lots. On a cluster each batch is built where it is timed.
        """
        missing = []
        for request in requests:
            keys = {
                name: self._key(request.subject, name, effort, stage) for name in request.variants
            }
            stored = {name: o for name, key in keys.items() if (o := self.store.get(key))}
            yield request.subject, stored
            if variants := {n: sdfg for n, sdfg in request.variants.items() if n not in stored}:
                missing.append(Request(request.subject, variants))
        here = [r for r in missing if not self._travels(r, is_alone=len(requests) == 1)]
        away = [r for r in missing if self._travels(r, is_alone=len(requests) == 1)]
        for subject, outcomes, ran in itertools.chain(
            self._measure_here(here, effort), self._measure_away(away, effort, stage)
        ):
            asked = next(
                r for r in missing if r.subject is subject and outcomes.keys() <= {*r.variants}
            )
            outcomes = self._judged(asked, outcomes, effort)
            keys = {name: self._key(subject, name, effort, stage) for name in outcomes}
            calm = {n: o for n, o in outcomes.items() if not isinstance(o, DisturbedOutcome)}
            self.was_disturbed |= len(calm) < len(outcomes)
            self.store.put({keys[n]: o for n, o in calm.items() if ran})
            yield subject, {n: self.store.get(keys[n]) or o for n, o in outcomes.items()}

    def refined(self, subject: Subject) -> Dataset:
        """The subject's dataset with the original's results, also in a higher precision."""
        dataset = self._dataset(subject)
        if id(subject.dataset) in self._refined:
            return dataset
        original = subject.original or subject.sdfg
        with self.turn, contextlib.suppress(WorkerDied):
            tools = self.builder, self.runner
            precise = reference.precise_results(*tools, original, dataset, self.scratch)
            if precise and not dataset.has_results:
                (kernel,) = self.builder.build([self.job(original, whole=subject.whole)])
                assert isinstance(kernel, Kernel)
                found = reference.results(self.runner, kernel, dataset, self.scratch)
                dataset = dataset.expecting(found)
            dataset = dataset.with_each("precise", precise) if precise else dataset
        self._refined[id(subject.dataset)] = subject.dataset, dataset
        return dataset

    def _dataset(self, subject: Subject) -> Dataset:
        return self._refined.get(id(subject.dataset), (None, subject.dataset))[1]

    def _judged(
        self, request: Request, outcomes: dict[str, Outcome], effort: Effort
    ) -> dict[str, Outcome]:
        """Run those again that may only round otherwise, against a higher precision."""
        subject = request.subject
        doubted = {
            name: request.variants[name]
            for name, outcome in outcomes.items()
            if outcome.status == "wrong" and outputs.may_be_rounding(outcome.reason or "")
        }
        if (
            doubted
            and any(self.tolerances.values())
            and (subject.runs or subject.dataset.has_results)
            and reference.may_round_otherwise(subject.original or subject.sdfg)
            and self.refined(subject) is not subject.dataset
        ):
            self.build([Request(subject, doubted)])
            return outcomes | self.run(subject, list(doubted), effort)
        return outcomes

    def check(self, request: Request, rounds: int = 1) -> dict[str, Outcome]:
        """Build, check and time on this machine, whatever the store holds."""
        effort = Effort(rounds, keep=None)
        self.build([request])
        return self._judged(request, self.run(request.subject, [*request.variants], effort), effort)

    def _travels(self, request: Request, *, is_alone: bool) -> bool:
        """A baseline's own time, and a lone comparison of two whole programs, are measured here.

        So is all that is asked for during a turn, for which workers on this machine would wait.
        """
        if self._cluster is None or self.turn.is_held:
            return False
        count = len(request.variants.keys() - {BASELINE})
        return count > (1 if is_alone and request.subject.whole else 0)

    def _measure_here(
        self, requests: Sequence[Request], effort: Effort
    ) -> Iterator[tuple[Subject, dict[str, Outcome], bool]]:
        for lot in lots(requests, _LOT_SIZE * machine.cores()):
            self.build(lot)
            batches = [
                (request.subject, list(request.variants)[start : start + BATCH_SIZE])
                for request in lot
                for start in range(0, len(request.variants), BATCH_SIZE)
            ]
            for now in at_once(batches, len(self.runners)):
                for (subject, _), found in zip(now, self._run_all(now, effort), strict=True):
                    yield subject, *found
            self._free_first_device()

    def _measure_away(
        self, requests: Sequence[Request], effort: Effort, stage: str
    ) -> Iterator[tuple[Subject, dict[str, Outcome], bool]]:
        if self._cluster is None or not requests:
            return
        subjects: dict[Parcel, Subject] = {}
        # Finalists for a single place are close, and so are timed side by side.
        wanted = [list(request.variants) for request in requests]
        groups = self._cluster.split(wanted, BATCH_SIZE, together=effort.keep == 1)
        for request, batches in zip(requests, groups, strict=True):
            request.subject.runs = True
            for names in batches:
                order = functools.partial(self._order, request, names, effort)
                subjects[Parcel(self._dataset(request.subject), order)] = request.subject
        for parcel, result in self._cluster.run(list(subjects), stage):
            subject = subjects[parcel]
            subject.runs &= result.ran
            subject.kernels = result.kernels | subject.kernels
            self.batches += 1
            self.builder.built += result.built
            yield subject, result.outcomes, result.ran

    def _order(
        self, request: Request, names: Sequence[str], effort: Effort, as_graphs: bool
    ) -> Order:
        subject = request.subject
        unchanged = self.job(subject.sdfg, whole=subject.whole)
        sample = graphs.packed(unchanged) if as_graphs else None
        entries: dict[str, Code | bytes] = {}
        for name in names:
            job = self.job(request.variants[name], whole=subject.whole)
            graph = graphs.packed(job) if sample and graphs.is_portable(job) else None
            entries[name] = graph or self._code(subject, name, job)
        if not any(isinstance(entry, bytes) for entry in entries.values()):
            sample = None
        baseline = self._code(subject, BASELINE, unchanged)
        host_arch = self.builder.shared_toolchain.host_arch
        return Order(self._dataset(subject), baseline, entries, sample, effort, host_arch)

    def _code(self, subject: Subject, name: str, job: Job) -> Code:
        if name not in subject.code:
            subject.code[name] = pack(self.builder.generate(job))
        code: Code = unpack(subject.code[name])
        return code

    def build_cutouts_with(self, toolchain: Toolchain) -> None:
        """Use the builds of another machine. Whole programs keep this one's own flags."""
        self.builder.shared_toolchain = toolchain
        self._context = digest(self._context, toolchain.key)

    def build_everything_with(self, toolchain: Toolchain) -> None:
        """The same for whole programs too. It must come before the first build."""
        self.build_cutouts_with(toolchain)
        self.builder.toolchain = toolchain
        self.environment = environment(toolchain, self._gpu, gpu_events=self.gpu_events)

    def job(self, sdfg: SDFG, *, whole: bool) -> Job:
        return Job(sdfg, alone=whole, gpu_events=self.gpu_events and not whole)

    def build(self, requests: Sequence[Request]) -> None:
        """Build on this machine."""
        wanted = [
            (request.subject, name, sdfg)
            for request in requests
            for name, sdfg in ({BASELINE: request.subject.sdfg} | request.variants).items()
            if not _is_here(request.subject.kernels.get(name))
        ]
        with self.turn:
            built = self.builder.build([self.job(g, whole=s.whole) for s, _, g in wanted])
        for (subject, name, _), kernel in zip(wanted, built, strict=True):
            subject.kernels[name] = kernel

    def run(self, subject: Subject, names: Sequence[str], effort: Effort) -> dict[str, Outcome]:
        """Check and time variants that have been through `build`, whatever the store holds."""
        return self._run_all([(subject, names)], effort)[0][0]

    def _run_all(
        self, batches: Sequence[tuple[Subject, Sequence[str]]], effort: Effort
    ) -> list[tuple[dict[str, Outcome], bool]]:
        """Each batch on a device and on cores of its own, all at once."""
        self.batches += len(batches)
        with self.turn:
            if len(batches) == 1:
                self._free_first_device()
                return [self._run(self.runner, *batches[0], effort)]
            self.runner.stop()
            with ThreadPoolExecutor(len(batches)) as pool:
                pairs = zip(self.runners, batches, strict=False)
                futures = [
                    pool.submit(self._run, runner, *batch, effort) for runner, batch in pairs
                ]
                try:
                    return [future.result() for future in futures]
                except BaseException:
                    for runner in self.runners:
                        runner.interrupt()
                    raise

    def _free_first_device(self) -> None:
        """For `runner`, which needs its memory."""
        if self.runners:
            self.runners[0].stop()

    def _pause(self) -> None:
        for runner in (self.runner, *self.runners):
            runner.pause()

    def _run(
        self, runner: Runner, subject: Subject, names: Sequence[str], effort: Effort
    ) -> tuple[dict[str, Outcome], bool]:
        baseline, entries = subject.kernels[BASELINE], {n: subject.kernels[n] for n in names}
        found, subject.runs = run_batch(runner, self._dataset(subject), baseline, entries, effort)
        return found, subject.runs

    def _key(self, subject: Subject, variant: str, effort: Effort, stage: str) -> str:
        cache = ["flushed"] if self.runner.flushed_bytes(subject.dataset) else []
        return self.key(subject.key, variant, dataclasses.astuple(effort), stage, *cache)

    def key(self, *parts: object) -> str:
        """A key for the store that holds in this environment only."""
        return digest(self._context, *parts)


def _is_here(kernel: Kernel | Outcome | None) -> bool:
    return bool(kernel.library) if isinstance(kernel, Kernel) else kernel is not None


def uses_events(sdfg: SDFG, measurement: dace.InstrumentationType | None) -> bool:
    """Whether the cutouts of a program are timed by `GPU_Events`."""
    on_gpu = machine.uses_gpu(sdfg)
    if not on_gpu and measurement == dace.InstrumentationType.GPU_Events:
        raise TunerError("GPU_Events cannot time this program: no part of it runs on a GPU.")
    return on_gpu and measurement != dace.InstrumentationType.Timer


@contextlib.contextmanager
def open_measurer(
    sdfg: SDFG,
    measurement: dace.InstrumentationType | None = None,
    *,
    executor: Executor | None = None,
    tolerances: outputs.Tolerances | None = None,
    target: Toolchain | None = None,
) -> Iterator[Measurer]:
    """A measurer for one run. Afterwards its workers are stopped and its recordings are gone."""
    tolerances = {**outputs.TOLERANCES, **(tolerances or {})}
    with (
        open_cluster(executor, machine.uses_gpu(sdfg), tolerances) as cluster,
        dace_quirks.quiet(),
        scratch_folder() as scratch,
    ):
        measurer = Measurer(scratch, sdfg, measurement, tolerances, cluster, target)
        try:
            yield measurer
        finally:
            for runner in (measurer.runner, *measurer.runners):
                runner.close()
    if measurer.was_disturbed:
        warnings.warn("Other work on this machine disturbed the timings.", stacklevel=4)
