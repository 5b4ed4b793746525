"""Run a large program once, to give each of its motifs real inputs and an execution count."""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tuner.apply.confirm import RecordedProgram
from tuner.apply.motifs import call_instead
from tuner.cutouts import blocks, probes
from tuner.cutouts.cut import Cutout
from tuner.cutouts.pieces import Piece
from tuner.cutouts.probes import ProbeSite
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import Liveness, assigned_symbols
from tuner.errors import Illegal, TunerError
from tuner.measure.builder import Job
from tuner.measure.measurer import Measurer
from tuner.measure.runner import WorkerDied
from tuner.outcome import Outcome
from tuner.patterns.division import Division


@dataclass(eq=False)
class Motif:
    """Equal pieces, how often each ran, and the first as a program with recorded inputs."""

    counts: dict[Piece, int]
    program: RecordedProgram

    @property
    def pieces(self) -> list[Piece]:
        return list(self.counts)

    @property
    def total_ms(self) -> float:
        return self.program.median_ms * sum(self.counts.values())


def record(
    measurer: Measurer, program: RecordedProgram, division: Division
) -> tuple[list[Motif], dict[Piece, str]]:
    """The motifs that run, and the other pieces, each with the reason. Uses up `division.sdfg`.

    The recording program calls one function for each group, so that it compiles quickly.
    Raises `Illegal` if it fails.
    """
    groups, sdfg = division.groups, division.sdfg
    calls = call_instead(sdfg, [(group[0].sdfg, group) for group in groups])
    paths = {block: path for path, block in blocks.walk(sdfg)}
    liveness = functools.cache(Liveness)

    def site(block: object, *, with_data: bool) -> ProbeSite:
        region = Region(block)
        return ProbeSite(Cutout(region, paths[block], liveness(region.sdfg)), with_data)

    # A counter inside a copy would make it a function of its own.
    counters = [[site(nested.parent, with_data=False) for nested in each] for each in calls]
    saved = [site(each[0], with_data=True) for each in calls]
    _run(measurer, program, division, [*saved, *(counter for each in counters for counter in each)])
    again = []
    for number, each in enumerate(counters):
        ran = [nested for nested, c in zip(calls[number], each, strict=True) if c.cutout.count]
        if ran and saved[number].cutout.dataset is None:
            saved[number] = site(ran[0], with_data=True)
            again.append(saved[number])
    if again:
        _run(measurer, program, division, again)

    motifs = []
    skipped: dict[Piece, str] = {}
    for group, each, holder in zip(groups, counters, saved, strict=True):
        if (dataset := holder.cutout.dataset) is None:
            skipped |= dict.fromkeys(group, "it never ran on these inputs")
        else:
            counts = {piece: c.cutout.count for piece, c in zip(group, each, strict=True)}
            motifs.append(
                Motif(counts, RecordedProgram(measurer, group[0].sdfg, dataset, whole=False))
            )
    RecordedProgram.time_together(measurer, [motif.program for motif in motifs])
    for motif in list(motifs):
        try:
            motif.program.check_it_runs()
        except TunerError as error:
            motifs.remove(motif)
            skipped |= dict.fromkeys(motif.pieces, str(error))
    return sorted(motifs, key=lambda motif: -motif.total_ms), skipped


def _run(
    measurer: Measurer, program: RecordedProgram, division: Division, sites: list[ProbeSite]
) -> None:
    fixed = program.dataset.scalars.keys() - assigned_symbols(program.sdfg)
    instrumented = probes.instrument(division.sdfg, sites, fixed)
    with measurer.turn, tempfile.TemporaryDirectory(dir=measurer.scratch) as folder:
        (kernel,) = measurer.builder.build([Job(instrumented, alone=True, saves_data=True)])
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
                site.cutout.dataset = probes.read_site(site, count, recording, measurer.scratch)
