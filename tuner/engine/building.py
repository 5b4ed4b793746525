"""Build a tuner's candidates into the cache, without running anything."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import dace
from dace import SDFG

from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.cut import Cutout
from tuner.cutouts.identity import Identity
from tuner.cutouts.usage import assigned_symbols
from tuner.engine import findings
from tuner.engine.exploration import NO_OPTIONS, Candidate, Proposer, variant
from tuner.engine.inputs import Inputs
from tuner.engine.plan import BuildPlan, configurations
from tuner.engine.recording import key_before_running
from tuner.errors import TunerError, describe
from tuner.measure import host_arch, machine
from tuner.measure.builder import Builder, Job
from tuner.measure.kernel import Kernel
from tuner.measure.measurer import BASELINE, uses_events
from tuner.measure.toolchain import Toolchain, environment
from tuner.outcome import Outcome
from tuner.reporting.progress import progress_bar
from tuner.reporting.report import FORMAT_VERSION
from tuner.search.budget import Budget

#: Graphs per core that are held in memory and built at once.
_LOT = 96


def target(sdfg: SDFG, arch: str | None, host: str | None) -> Toolchain:
    """The host is named even if it is this one, so that no key holds this very processor."""
    compiler = Toolchain.detect().executable
    if arch is not None and not machine.uses_gpu(sdfg):
        raise TunerError(
            f"arch names a GPU, but no part of {sdfg.name} runs on one. To name a processor, "
            "use host_arch."
        )
    if host is not None:
        host_arch.check(compiler, host)
    return Toolchain.detect(arch, host or host_arch.of_this_machine(compiler))


@dataclass
class _EqualCutouts:
    """Cutouts that are sure to be equal. A measuring run also tunes them through the first."""

    cutouts: list[Cutout]
    configs: list[Any]
    candidates: dict[str, Candidate] = field(default_factory=dict)
    kernels: dict[str, Kernel | Outcome] = field(default_factory=dict)


class Building:
    def __init__(
        self,
        builder: Builder,
        sdfg: SDFG,
        inputs: Inputs,
        transform: str,
        measurement: dace.InstrumentationType | None,
    ) -> None:
        self._builder, self._sdfg, self._transform = builder, sdfg, transform
        self._origin, self._gpu_events = inputs.origin, uses_events(sdfg, measurement)
        self._fingerprint = Identity(sdfg).fingerprint
        self._plan = BuildPlan(builder, sdfg, self._fingerprint, inputs.values, transform)
        self._skipped: dict[Cutout, str] = {}

    def run(self, tuner: Proposer, cutouts: Sequence[Cutout], clock: Budget) -> dict[str, Any]:
        """Returns the report's content."""
        groups = self._groups(tuner, cutouts)
        lot: list[tuple[_EqualCutouts, str, SDFG]] = []
        with progress_bar("Building") as bar, clock.phase("candidates"):
            bar.total = sum(len(group.configs) for group in groups)
            for number, group in enumerate(groups, 1):
                lot += [(group, *graph) for graph in _graphs(tuner, group).items()]
                if len(lot) >= _LOT * machine.cores() or number == len(groups):
                    jobs = [Job(sdfg, gpu_events=self._gpu_events) for _, _, sdfg in lot]
                    with machine.turn():
                        kernels = self._builder.build(jobs)
                    for (owner, name, _), kernel in zip(lot, kernels, strict=True):
                        owner.kernels[name] = kernel
                    bar.update(sum(len(done.configs) for done in groups[:number]) - bar.n)
                    lot = []
        # The baselines of these are built all the same, since a measuring run times them.
        self._skipped |= {c: NO_OPTIONS for g in groups if not g.configs for c in g.cutouts}
        groups = [group for group in groups if group.configs]
        lists = {group.cutouts[0].label: group.configs for group in groups}
        self._plan.save(lists, self._builder.toolchain.host_arch)
        return self._document(groups, clock)

    def _groups(self, tuner: Proposer, cutouts: Sequence[Cutout]) -> list[_EqualCutouts]:
        sizes, groups = self._plan.sizes, dict[object, _EqualCutouts]()
        fixed = sizes.keys() - assigned_symbols(self._sdfg)
        for cutout in cutouts:
            try:
                if not tuner._has_options(cutout) or not cutout.identity:
                    self._skipped[cutout] = NO_OPTIONS
                    continue
            except Exception as error:
                self._skipped[cutout] = describe(error)
                continue
            key = key_before_running(cutout, sizes, fixed) or cutout
            if key in groups:
                groups[key].cutouts.append(cutout)
            else:
                groups[key] = _EqualCutouts(
                    [cutout], configurations(tuner, self._plan.sized(cutout))
                )
        return list(groups.values())

    def _document(self, groups: list[_EqualCutouts], clock: Budget) -> dict[str, Any]:
        toolchain, cutouts = self._builder.toolchain, [self._entry(group) for group in groups]
        gpu = toolchain.nvcc.arch if machine.uses_gpu(self._sdfg) else None
        statuses = [c["status"] for cutout in cutouts for c in cutout["candidates"]]
        targets = " and ".join(filter(None, [gpu, toolchain.host_arch])) or "this machine"
        return {
            "format_version": FORMAT_VERSION,
            "program": {
                "name": self._sdfg.name,
                "fingerprint": self._fingerprint,
                "inputs": self._origin,
                "symbols": {n: findings.number(v) for n, v in self._plan.sizes.items()},
                "median_ms": None,
            },
            "environment": environment(toolchain, gpu, gpu_events=self._gpu_events),
            "summary": {
                "candidates": len(statuses),
                "built": self._builder.built,
                "seconds": round(clock.spent, 3),
                "phases": {name: round(seconds, 3) for name, seconds in clock.phases.items()},
                "speedup": 1.0,
                "speedup_interval": [1.0, 1.0],
                "result": f"{statuses.count('built')} built for {targets}, none measured",
                "notes": [],
            },
            "cutouts": cutouts,
            "skipped": [findings.skip(cutout, why) for cutout, why in self._skipped.items()],
            "confirmed": [],
            "applied": [],
        }

    def _entry(self, group: _EqualCutouts) -> dict[str, Any]:
        places = [
            {"label": c.label, "source": findings.source(c.region), "execution_count": None}
            for c in group.cutouts
        ]
        address = regions.address_of(group.cutouts[0].region)

        def row(key: str, config: Any, steps: list[Step], result: Kernel | Outcome) -> Any:
            outcome = result if isinstance(result, Outcome) else Outcome("built")
            return findings.candidate(key, config, steps, outcome) | findings.usage(result)

        rows = [row(BASELINE, None, [], group.kernels[BASELINE])]
        for key, candidate in group.candidates.items():
            result = candidate.outcome or group.kernels[str(candidate.variant)]
            steps = [Step(self._transform, address, candidate.config)]
            rows.append(row(key, candidate.config, steps, result))
        more = {"share": None, "occurrences": places, "winner": None, "candidates": rows}
        return places[0] | more


def _graphs(tuner: Proposer, group: _EqualCutouts) -> dict[str, SDFG]:
    """A group's distinct graphs, the baseline first."""
    graphs = {BASELINE: group.cutouts[0].sdfg}
    for candidate in map(Candidate, group.configs):
        group.candidates[candidate.key] = candidate
        try:
            candidate.variant, sdfg = variant(tuner, group.cutouts[0], candidate.config)
        except Exception as error:
            candidate.outcome = Outcome("illegal", describe(error))
        else:
            graphs.setdefault(candidate.variant, sdfg)
    return graphs
