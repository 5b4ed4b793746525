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
from tuner.engine.explain import report
from tuner.engine.inputs import Inputs
from tuner.engine.leaderboard import Candidate
from tuner.engine.plan import BuildPlan, configurations
from tuner.engine.recording import NO_OPTIONS, key_before_running, usable
from tuner.engine.tasks.proposed import Proposer, key_of, rewritten
from tuner.engine.workload import Place
from tuner.errors import TunerError, describe
from tuner.measure import host_arch, machine
from tuner.measure.builder import Builder, Job
from tuner.measure.kernel import Kernel
from tuner.measure.measurer import uses_events
from tuner.measure.requests import BASELINE
from tuner.measure.toolchain import Toolchain, environment
from tuner.outcome import Outcome
from tuner.reporting.progress import progress_bar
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
    #: By the key of each configuration, that of its graph; or why it gave none.
    variants: dict[str, str | Outcome] = field(default_factory=dict)
    kernels: dict[str, Kernel | Outcome] = field(default_factory=dict)


class BuildOnlyRun:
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
        self._plan = BuildPlan(builder, sdfg, Identity(sdfg).fingerprint, inputs.values, transform)
        self._skipped: dict[Place, str] = {}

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
        self._skipped |= {
            Place.of(c): NO_OPTIONS for g in groups if not g.configs for c in g.cutouts
        }
        groups = [group for group in groups if group.configs]
        lists = {group.cutouts[0].label: group.configs for group in groups}
        self._plan.save(lists, self._builder.toolchain.host_arch)
        return self._document(groups, clock)

    def _groups(self, tuner: Proposer, cutouts: Sequence[Cutout]) -> list[_EqualCutouts]:
        sizes, groups = self._plan.sizes, dict[object, _EqualCutouts]()
        fixed = sizes.keys() - assigned_symbols(self._sdfg)
        for cutout in usable(cutouts, self._skipped, tuner._has_options):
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
        skipped = [report.skip(place, reason) for place, reason in self._skipped.items()]
        machine_fields = environment(toolchain, gpu, gpu_events=self._gpu_events)
        data = report.outline(clock, cutouts, skipped, machine_fields, self._builder.built)
        return unmeasured(data, self._sdfg.name, self._origin, self._plan)

    def _entry(self, group: _EqualCutouts) -> dict[str, Any]:
        address = regions.address_of(group.cutouts[0].region)

        def candidate(key: str, config: Any, steps: list[Step], made: str | Outcome) -> Candidate:
            return row(
                key, config, steps, made if isinstance(made, Outcome) else group.kernels[made]
            )

        configs = {key_of(config): config for config in group.configs}
        rows = [candidate(BASELINE, None, [], BASELINE)] + [
            candidate(key, config, [Step(self._transform, address, config)], group.variants[key])
            for key, config in configs.items()
        ]
        return report.cutout(list(map(Place.of, group.cutouts)), rows)


def row(key: str, config: Any, steps: list[Step], result: Kernel | Outcome) -> Candidate:
    if isinstance(result, Outcome):
        return Candidate(key, config, steps, result)
    return Candidate(key, config, steps, Outcome("built"), usage=result.usage)


def unmeasured(outline: dict[str, Any], name: str, origin: str, plan: BuildPlan) -> dict[str, Any]:
    """Completes the outline of a report, for a run that has saved this plan."""
    statuses = [c["status"] for cutout in outline["cutouts"] for c in cutout["candidates"]]
    targets = " and ".join(filter(None, [plan.arch, plan.host_arch])) or "this machine"
    result = f"{statuses.count('built')} built for {targets}, none measured"
    program = {
        "name": name,
        "fingerprint": plan.fingerprint,
        "inputs": origin,
        "symbols": report.symbols(plan.sizes),
        "median_ms": None,
    }
    return outline | {"program": program, "summary": outline["summary"] | {"result": result}}


def _graphs(tuner: Proposer, group: _EqualCutouts) -> dict[str, SDFG]:
    """A group's distinct graphs, the baseline first."""
    cutout = group.cutouts[0]
    graphs = {BASELINE: cutout.sdfg}
    for config in group.configs:
        try:
            key = cutout.identity.variant(sdfg := rewritten(tuner, cutout, config))
        except Exception as error:
            group.variants[key_of(config)] = Outcome("illegal", describe(error))
        else:
            key = group.variants[key_of(config)] = (
                BASELINE if key == cutout.identity.unchanged else key
            )
            graphs.setdefault(key, sdfg)
    return graphs
