"""Run the program once to give each cutout its inputs and its execution count."""

import dataclasses
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from dace import SDFG

from tuner.apply.confirm import RecordedProgram
from tuner.cutouts import probes
from tuner.cutouts.cut import Cutout
from tuner.cutouts.footprint import device_footprint
from tuner.cutouts.likeness import likeness
from tuner.cutouts.probes import ProbeSite
from tuner.cutouts.usage import assigned_symbols
from tuner.dataset import Dataset
from tuner.engine.workload import Place, Workload
from tuner.errors import Illegal, describe
from tuner.measure.builder import Job
from tuner.measure.measurer import Measurer
from tuner.measure.runner import WorkerDied
from tuner.outcome import Outcome

NO_OPTIONS = "there is nothing to try"
NEVER_RAN = "it never ran on these inputs"
_BUILT_AHEAD = 16


def usable(
    cutouts: Iterable[Cutout],
    skipped: dict[Place, str],
    has_options: Callable[[Cutout], bool] = lambda _: True,
) -> list[Cutout]:
    """Those that can stand alone and are worth recording. The others go to `skipped`."""
    found = []
    for cutout in cutouts:
        try:
            if has_options(cutout) and cutout.identity:
                found.append(cutout)
            else:
                skipped[Place.of(cutout)] = NO_OPTIONS
        except Exception as error:
            skipped[Place.of(cutout)] = describe(error)
    return found


def key_before_running(cutout: Cutout, values: dict[str, Any], fixed: set[str]) -> str | None:
    """A cutout's key, if the program's own inputs settle it. Equal ones are then saved once."""
    is_nested = cutout.region.sdfg.parent is not None
    if is_nested or not fixed.issuperset(cutout.symbols) or cutout.identity.steering:
        return None
    scalars = {name: values[name] for name in cutout.symbols}
    return likeness(cutout).call(Dataset({}, scalars))


class Recorder:
    """`divided` is the copy of the program that the cutouts come from, if it has other states."""

    def __init__(
        self, measurer: Measurer, program: RecordedProgram, divided: SDFG | None = None
    ) -> None:
        self._measurer, self._program = measurer, program
        self._sdfg = program.sdfg if divided is None else divided
        self._fixed = program.dataset.scalars.keys() - assigned_symbols(program.sdfg)

    def workloads(
        self, cutouts: Sequence[Cutout], skipped: dict[Place, str]
    ) -> dict[Workload, list[Cutout]]:
        """The groups of equal cutouts that run, the hottest first. The others go to `skipped`."""
        groups, unrecorded = self.record(cutouts)
        skipped |= {Place.of(cutout): reason for cutout, reason in unrecorded.items()}
        found = {}
        for group in groups:
            first = group[0]
            assert first.dataset is not None
            program = RecordedProgram(self._measurer, first.sdfg, first.dataset, cut=first.identity)
            found[Workload(program, list(map(Place.of, group)))] = group
        return {workload: found[workload] for workload in self.timed(found, skipped)}

    def timed(self, workloads: Collection[Workload], skipped: dict[Place, str]) -> list[Workload]:
        """Those that run on their own, the hottest first. The others go to `skipped`."""
        if workloads:
            self._program.check_it_runs()
        RecordedProgram.time_together(self._measurer, [each.program for each in workloads])
        for each in workloads:
            if not (outcome := each.program.outcome).ok:
                reason = f"it does not run on its own ({outcome.status}): {outcome.reason}"
                skipped |= dict.fromkeys(each.places, reason)
        return sorted((w for w in workloads if w.program.outcome.ok), key=lambda w: -w.total_ms)

    def record(self, cutouts: Sequence[Cutout]) -> tuple[list[list[Cutout]], dict[Cutout, str]]:
        """The cutouts that ran, in groups of equal ones; and the others, each with the reason.

        The first of each group holds a dataset.
        """
        program, skipped = self._program, dict[Cutout, str]()
        leaders: dict[str, Cutout] = {}
        follows: dict[Cutout, Cutout] = {}
        sites = []
        for cutout in cutouts:
            if not cutout.path:
                cutout.count, cutout.dataset = 1, program.dataset
                continue
            key = key_before_running(cutout, program.dataset.scalars, self._fixed)
            if key is not None and leaders.setdefault(key, cutout) is not cutout:
                follows[cutout] = leaders[key]
            sites.append(ProbeSite(cutout, with_data=cutout not in follows))
        self._run_by_halves(sites, skipped)

        # A leader in a branch that was not taken has no data for those that follow it.
        orphans = [c for c, leader in follows.items() if c.count and leader.dataset is None]
        self._run_by_halves([ProbeSite(cutout, with_data=True) for cutout in orphans], skipped)

        groups: dict[str, list[Cutout]] = {}
        for cutout in sorted(cutouts, key=lambda cutout: cutout.dataset is None):
            holder = cutout if cutout.dataset is not None else follows.get(cutout)
            if cutout.count and holder is not None and holder.dataset is not None:
                groups.setdefault(likeness(holder).call(holder.dataset), []).append(cutout)
            else:
                skipped.setdefault(cutout, NEVER_RAN)
        return list(groups.values()), skipped

    def _run_by_halves(self, sites: list[ProbeSite], skipped: dict[Cutout, str]) -> None:
        """If the instrumented program fails, its halves are tried, down to the site at fault."""
        saved = [site.cutout for site in reversed(sites) if site.with_data]
        baselines = {cutout.identity.fingerprint: cutout.sdfg for cutout in saved}
        try:
            self.run(sites, list(baselines.values())[-_BUILT_AHEAD:])
        except Illegal as reason:
            if len(sites) == 1:
                skipped[sites[0].cutout] = f"its inputs cannot be recorded: {reason}"
                return
            for half in (sites[: len(sites) // 2], sites[len(sites) // 2 :]):
                self._run_by_halves([ProbeSite(s.cutout, s.with_data) for s in half], skipped)

    def run(self, sites: Sequence[ProbeSite], ahead: Sequence[SDFG] = ()) -> None:
        """Give each site's cutout its count and its data, or raise `Illegal`.

        The cutouts in `ahead` are built alongside, since one compiler leaves cores idle.
        """
        if not sites:
            return
        measurer, program = self._measurer, self._program
        try:
            instrumented = probes.instrument(self._sdfg, sites, self._fixed)
        except Exception as error:
            raise Illegal(describe(error)) from None
        jobs = [Job(instrumented, alone=True, saves_data=True)]
        jobs += [] if program.is_timed else [measurer.job(program.sdfg, whole=True)]
        jobs += [measurer.job(each, whole=False) for each in ahead]
        with measurer.turn, tempfile.TemporaryDirectory(dir=measurer.scratch) as folder:
            measurer.runner.prepare(1)
            kernel = measurer.builder.build(jobs)[0]
            program.check_it_runs()
            if isinstance(kernel, Outcome):
                raise Illegal(kernel.reason)
            measurer.runner.use(program.dataset)
            try:
                counts = measurer.runner.call("record", kernel, folder, probes.COUNTERS, len(sites))
            except WorkerDied as death:
                raise Illegal(death.outcome.reason) from None
            recording = next(Path(folder).glob("data/*"), Path(folder))
            for site, count in zip(sites, counts, strict=True):
                site.cutout.count = count
                if count and site.with_data:
                    site.cutout.dataset = self._dataset(site, recording)

    def _dataset(self, site: ProbeSite, recording: Path) -> Dataset:
        dataset = probes.read_site(site, site.cutout.count, recording, self._measurer.scratch)
        if not any(buffer.on_gpu for buffer in dataset.buffers.values()):
            return dataset
        footprint = device_footprint(site.cutout.region, self._program.dataset.scalars)
        return dataclasses.replace(dataset, footprint=footprint)
