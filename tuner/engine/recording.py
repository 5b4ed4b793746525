"""Run the program once to give each cutout its inputs and its execution count."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Sequence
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
from tuner.errors import describe
from tuner.measure.builder import Job
from tuner.measure.measurer import Measurer
from tuner.measure.runner import WorkerDied
from tuner.outcome import Outcome

_BUILT_AHEAD = 16


def record(
    measurer: Measurer,
    program: RecordedProgram,
    cutouts: Sequence[Cutout],
    divided: SDFG | None = None,
) -> tuple[list[list[Cutout]], dict[Cutout, str]]:
    """The cutouts that ran, in groups of equal ones; and the others, each with the reason.

    The first of each group holds a dataset.

    :param divided: The copy of the program that the cutouts come from, if it has other states.
    """
    attempt = functools.partial(
        _attempt, measurer, program, program.sdfg if divided is None else divided
    )
    skipped: dict[Cutout, str] = {}
    fixed = program.dataset.scalars.keys() - assigned_symbols(program.sdfg)
    leaders: dict[str, Cutout] = {}
    follows: dict[Cutout, Cutout] = {}
    sites = []
    for cutout in cutouts:
        if not cutout.path:
            cutout.count, cutout.dataset = 1, program.dataset
            continue
        key = key_before_running(cutout, program.dataset.scalars, fixed)
        if key is not None and leaders.setdefault(key, cutout) is not cutout:
            follows[cutout] = leaders[key]
        sites.append(ProbeSite(cutout, with_data=cutout not in follows))
    _run(attempt, sites, fixed, skipped)

    # A leader in a branch that was not taken has no data for those that follow it.
    orphans = [c for c, leader in follows.items() if c.count and leader.dataset is None]
    _run(attempt, [ProbeSite(cutout, with_data=True) for cutout in orphans], fixed, skipped)

    groups: dict[str, list[Cutout]] = {}
    for cutout in sorted(cutouts, key=lambda cutout: cutout.dataset is None):
        holder = cutout if cutout.dataset is not None else follows.get(cutout)
        if cutout.count and holder is not None and holder.dataset is not None:
            groups.setdefault(likeness(holder).call(holder.dataset), []).append(cutout)
        else:
            skipped.setdefault(cutout, "it never ran on these inputs")
    return list(groups.values()), skipped


def key_before_running(cutout: Cutout, values: dict[str, Any], fixed: set[str]) -> str | None:
    """A cutout's key, if the program's own inputs settle it. Equal ones are then saved once."""
    is_nested = cutout.region.sdfg.parent is not None
    if is_nested or not fixed.issuperset(cutout.symbols) or cutout.identity.steering:
        return None
    scalars = {name: values[name] for name in cutout.symbols}
    return likeness(cutout).call(Dataset({}, scalars))


def _run(
    attempt: Callable[[list[ProbeSite], set[str]], str | None],
    sites: list[ProbeSite],
    fixed: set[str],
    skipped: dict[Cutout, str],
) -> None:
    """If the instrumented program fails, its halves are tried, down to the site at fault."""
    if not sites:
        return
    reason = attempt(sites, fixed)
    if reason is not None and len(sites) == 1:
        skipped[sites[0].cutout] = f"its inputs cannot be recorded: {reason}"
    elif reason is not None:
        for half in (sites[: len(sites) // 2], sites[len(sites) // 2 :]):
            _run(attempt, [ProbeSite(s.cutout, s.with_data) for s in half], fixed, skipped)


def _attempt(
    measurer: Measurer,
    program: RecordedProgram,
    sdfg: SDFG,
    sites: list[ProbeSite],
    fixed: set[str],
) -> str | None:
    try:
        instrumented = probes.instrument(sdfg, sites, fixed)
    except Exception as error:
        return describe(error)
    with measurer.turn, tempfile.TemporaryDirectory(dir=measurer.scratch) as folder:
        # What the next steps need is built alongside, since one compiler leaves cores idle.
        saved = [site.cutout for site in reversed(sites) if site.with_data]
        baselines = {cutout.identity.fingerprint: cutout.sdfg for cutout in saved}
        jobs = [
            Job(instrumented, alone=True, saves_data=True),
            measurer.job(program.sdfg, whole=True),
        ]
        jobs += [
            measurer.job(each, whole=False) for each in list(baselines.values())[-_BUILT_AHEAD:]
        ]
        measurer.runner.prepare(1)
        kernel = measurer.builder.build(jobs)[0]
        program.check_it_runs()
        if isinstance(kernel, Outcome):
            return kernel.reason
        measurer.runner.use(program.dataset)
        try:
            counts = measurer.runner.call("record", kernel, folder, probes.COUNTERS, len(sites))
        except WorkerDied as death:
            return death.outcome.reason
        recording = next(Path(folder).glob("data/*"), Path(folder))
        for site, count in zip(sites, counts, strict=True):
            site.cutout.count = count
            if count and site.with_data:
                dataset = probes.read_site(site, count, recording, measurer.scratch)
                if any(buffer.on_gpu for buffer in dataset.buffers.values()):
                    footprint = device_footprint(site.cutout.region, program.dataset.scalars)
                    dataset = dataclasses.replace(dataset, footprint=footprint)
                site.cutout.dataset = dataset
    return None
