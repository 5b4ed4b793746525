"""The base class of all tuners."""

import json
import math
import numbers
import os
import warnings
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from typing import Any

import dace
from dace import SDFG

from tuner import dace_quirks
from tuner.apply import guard, recipe
from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.cut import Cutout, find_cutouts
from tuner.cutouts.regions import Kind, Region
from tuner.cutouts.signature import map_signature
from tuner.engine import building
from tuner.engine import inputs as arguments
from tuner.engine.exploration import CutoutGroup, Exploration, Proposer
from tuner.engine.findings import findings
from tuner.engine.plan import follow_plan
from tuner.engine.restricted import LEFT_OUT, Restricted
from tuner.engine.selection import select
from tuner.engine.signed import SignedCheck
from tuner.engine.versus_dace import compare_with_dace
from tuner.errors import TunerError, describe
from tuner.measure.batch import Effort
from tuner.measure.builder import Builder
from tuner.measure.measurer import Measurer, open_measurer
from tuner.measure.scratch import scratch_folder
from tuner.measure.toolchain import Toolchain
from tuner.reporting import report as reports
from tuner.reporting.report import Report
from tuner.search.budget import Budget
from tuner.space.inheritance import as_document
from tuner.space.loading import SpaceSource, load_space
from tuner.space.parameters import CUSTOM, choice_of
from tuner.space.rules import Rules
from tuner.space.selectors import Survey
from tuner.store import cache_folder
from tuner.transforms.transform import Transform

_TIMERS = (None, dace.InstrumentationType.Timer, dace.InstrumentationType.GPU_Events)


class CutoutTuner:
    """Tunes regions of an SDFG one by one, on the data that they see in a real run.

    A subclass defines `space` and `rewrite`, and may narrow or change `cutouts`.

    :param inputs: The program's arguments by name. They are copied, never changed.
    :param measurement: `Timer` or `GPU_Events`; by default it follows from where the graph runs.
    :param space: A search space: a YAML file, the name of one that ships, or its content.
    :param executor: Builds and times batches elsewhere, such as on MPI ranks or Dask workers.
    """

    #: The regions that `cutouts()` returns.
    _kind: Kind = "map"

    def __init__(
        self,
        sdfg: SDFG,
        inputs: Mapping[str, Any] | None = None,
        *,
        measurement: dace.InstrumentationType | None = None,
        space: SpaceSource = None,
        executor: Executor | None = None,
    ) -> None:
        if hasattr(self, "pre_evaluate"):
            raise TunerError(
                f"{type(self).__name__} defines pre_evaluate, which is never called here. Define "
                "space(self, cutout) and rewrite(self, region, config) instead."
            )
        if isinstance(inputs, dace.InstrumentationType):  # DaCe's second parameter
            inputs, measurement = None, inputs
        if measurement not in _TIMERS:
            raise TunerError(f"measurement must be Timer or GPU_Events, not {measurement!r}.")
        check_program(sdfg)
        self.sdfg = sdfg
        self._measurement, self._executor = measurement, executor
        self._keep_to(load_space(space))
        self._inputs = None if inputs is None else arguments.accept(sdfg, inputs)
        self._superseded = arguments.remembered(sdfg)
        self._motifs: list[CutoutGroup] | None = None

    def cutouts(self, kind: Kind | None = None) -> list[Cutout]:
        """The regions to tune: each top-level `"map"`, `"state"`, `"loop"` or `"program"`.

        Those that the space leaves out are not among them.
        """
        if kind not in (None, "map", "state", "loop", "program"):
            raise TunerError(f"kind must be 'map', 'state', 'loop' or 'program', not {kind!r}.")
        self._survey.see(self.sdfg)
        return list(filter(self._may_change, find_cutouts(self.sdfg, kind or self._kind)))

    def space(self, cutout: Cutout) -> Iterable[Any]:
        """The configurations to try, as JSON values. The unchanged baseline is added for you."""
        raise TunerError(f"{type(self).__name__} must define space(self, cutout).")

    def rewrite(self, region: Region, config: Any) -> None:
        """Change the region, or raise `Illegal`. It must keep the results for every input."""
        raise NotImplementedError

    @staticmethod
    def dry_run(sdfg: SDFG, /, *args: Any, **kwargs: Any) -> None:
        """Give the inputs as in a call of the program. Every tuner of this SDFG will use them."""
        check_program(sdfg)
        arguments.remember(sdfg, args, kwargs)

    def optimize(
        self,
        measurements: int = 30,
        apply: bool = False,
        *,
        budget: float | None = None,
        timeout: float | None = None,
        report_path: str | os.PathLike[str] | None = None,
        build_only: bool = False,
        arch: str | None = None,
        host_arch: str | None = None,
    ) -> Report:
        """Measure the candidates and confirm the winners on the whole program.

        :param measurements: The most timed runs a candidate gets; clear losers get fewer.
        :param apply: Change the SDFG, if the whole program is confirmed faster.
        :param budget: Seconds for the whole run; by default the space's, if it has any. The hottest
            regions are tuned first.
        :param timeout: Seconds for one run of one candidate; by default it follows the baseline.
        :param report_path: Where to write the report; by default under `./reports/`.
        :param build_only: Only compile the candidates into the cache, for a later run to measure.
            This needs the sizes, but no data and no device.
        :param arch: With `build_only`, the GPU of the later run, such as `"sm_90"`.
        :param host_arch: With `build_only`, its processor as in `-march=`, if it is not this one.
        """
        seconds = self._rules.budget if budget is None else budget
        effort, clock = check_limits(measurements, apply, seconds, timeout)
        if getattr(self.rewrite, "__func__", None) is CutoutTuner.rewrite:
            raise TunerError(f"{type(self).__name__} must define rewrite(self, region, config).")
        _check_build_options(build_only, apply, budget, arch, host_arch)
        check_program(self.sdfg)
        notes, doubts = self._check_space(self.sdfg, applies=apply), list[str]()
        if build_only:
            return self._build(building.target(self.sdfg, arch, host_arch), clock, report_path)
        inputs, name = self._current_inputs(), transform_name(self)
        with self._open_measurer(self.sdfg) as measurer:
            path = reports.prepare_path(report_path, self.sdfg.name)
            program = RecordedProgram(
                measurer, self.sdfg, inputs.dataset(self.sdfg, measurer.scratch)
            )
            restricted = self._restricted(self, self.sdfg, program.dataset.scalars, doubts)
            proposer = follow_plan(measurer, program, restricted, name, notes)
            exploration = Exploration(measurer, program, proposer, effort, clock)
            exploration.run(list(self.cutouts()))
            exploration.skipped |= dict.fromkeys(self._passed_over(), LEFT_OUT)
            chosen = select(exploration, name, clock, SignedCheck(measurer, program, inputs))
            compare_with_dace(measurer, program, chosen, clock)
            chosen.notes += dict.fromkeys([*notes, *doubts])
            data = findings(
                measurer, [exploration], chosen, name, clock, inputs.origin, applied=apply
            )
            data["summary"]["tried"] = exploration.tried
            versions = guard.versions(data["confirmed"])
            report = reports.write(
                data | {"space": as_document(self._rules)}, path, chosen.sdfg, versions
            )
            if apply and chosen.steps:
                recipe.commit(self.sdfg, chosen.sdfg, chosen.steps, {name: self.rewrite})
        self._motifs = exploration.motifs
        warn_of(doubts)
        return report

    @staticmethod
    def top_k_configs(report: Report, k: int = 5) -> list[tuple[str, str]]:
        """`(label, key)` for the `k` fastest working candidates of each cutout, best first."""
        check_count("k", k)
        if not isinstance(report, Report):
            raise TunerError(f"Expected the report of optimize(), not a {type(report).__name__}.")
        return [
            (cutout["label"], candidate["key"])
            for cutout in report.data["cutouts"]
            for candidate in sorted(
                (c for c in cutout["candidates"] if c["status"] == "ok"), key=lambda c: c["ratio"]
            )[:k]
        ]

    @staticmethod
    def transfer(
        sdfg: SDFG,
        tuner: "CutoutTuner | Report | str | os.PathLike[str]",
        k: int = 5,
        **options: Any,
    ) -> Report:
        """DaCe's spelling of `tuner.transfer`."""
        from tuner.api.transfer import transfer

        return transfer(sdfg, tuner, k, **options)

    def _keep_to(self, rules: Rules) -> None:
        rules.check_names(self.sdfg)
        self._rules = rules
        #: Copies of the tuner share it.
        self._survey = Survey(rules.include, rules.exclude)

    @property
    def _left_out(self) -> frozenset[Hashable]:
        return self._survey.left_out

    @property
    def _restrictions(self) -> Rules:
        return self._rules.after(self._survey)

    def _may_change(self, cutout: Cutout) -> bool:
        rules, name = self._restrictions, transform_name(self)
        # A user's rewrite does not know how to work around a part of its region.
        is_custom = choice_of(name) == CUSTOM
        return not rules.kept(cutout.region) if is_custom else rules.allows(name, cutout.region)

    def _passed_over(self) -> list[Cutout]:
        regions = find_cutouts(self.sdfg, self._kind) if self._left_out else []
        return [cutout for cutout in regions if not self._may_change(cutout)]

    def _restricted(
        self, proposer: Proposer, sdfg: SDFG, sizes: Mapping[str, Any], doubts: list[str]
    ) -> Proposer:
        """This tuner within its space; or a stand-in, of whose candidates some are dropped."""
        if self._rules.is_open and not self._rules.exact:
            return proposer
        if proposer is not self:
            self._check_space(sdfg, applies=True)
        rules = self._restrictions.with_sizes(sdfg.constants | dict(sizes))
        return Restricted(proposer, transform_name(self), rules, doubts, adds=proposer is self)

    def _check_space(self, sdfg: SDFG, *, applies: bool) -> list[str]:
        """Returns notes. An entry that selects nothing may be meant for a target of `transfer`,
        so it is an error only where a program is about to change."""
        choice = choice_of(transform_name(self))
        if choice in self._rules.forbidden:
            raise TunerError(
                f"The space leaves out '{choice}', so {type(self).__name__} has nothing to try. "
                "Allow it under 'tuners'."
            )
        self._rules.check_names(sdfg)
        self._survey.see(sdfg)
        notes = self._survey.complaints(sdfg)
        if notes and applies:
            raise TunerError(notes[0])
        warn_of(notes)
        return notes

    def _open_measurer(self, sdfg: SDFG) -> AbstractContextManager[Measurer]:
        tolerances = self._rules.tolerances
        return open_measurer(
            sdfg, self._measurement, executor=self._executor, tolerances=tolerances
        )

    def _build(
        self, toolchain: Toolchain, clock: Budget, report_path: str | os.PathLike[str] | None
    ) -> Report:
        inputs, name, doubts = self._given_inputs(), transform_name(self), list[str]()
        with dace_quirks.quiet(), scratch_folder() as scratch:
            builder = Builder(toolchain, cache_folder() / "builds", scratch)
            run = building.Building(builder, self.sdfg, inputs, name, self._measurement)
            path = reports.prepare_path(report_path, self.sdfg.name)
            proposer = self._restricted(self, self.sdfg, inputs.values, doubts)
            report = reports.write(run.run(proposer, list(self.cutouts()), clock), path)
        warn_of(doubts)
        return report

    def _current_inputs(self) -> arguments.Inputs:
        return self._given_inputs().completed(self.sdfg)

    def _given_inputs(self) -> arguments.Inputs:
        """The constructor's inputs, unless a dry run came after them."""
        if self._inputs is not None and arguments.remembered(self.sdfg) is self._superseded:
            return self._inputs
        return arguments.earlier(self.sdfg)

    def _has_options(self, cutout: Cutout) -> bool:
        """False where the space is sure to be empty, which saves recording the cutout."""
        return True

    def _combinations(self, cutout: Cutout, ranked: list[tuple[Any, float]]) -> Iterable[Any]:
        """Further configurations, given those measured and their ratios, fastest first."""
        return []

    def _pattern(self, region: Region, config: Any) -> Hashable:
        """A configuration and the structure that it was measured on, free of names."""
        return _structure(region), json.dumps(config)

    def _match(self, region: Region, pattern: Any) -> list[Any]:
        """The configuration that applies a pattern to a region, if the region has its structure."""
        structure, config = pattern
        return [json.loads(config)] if structure == _structure(region) else []


def _structure(region: Region) -> Hashable:
    maps = [(n, state) for n, state in region.nodes() if isinstance(n, dace.nodes.MapEntry)]
    return region.kind, tuple(sorted(map_signature(state, entry) for entry, state in maps))


def transform_name(tuner: CutoutTuner) -> str:
    """How recipes refer to a tuner's rewrite."""
    rewrite = tuner.rewrite
    return rewrite.name if isinstance(rewrite, Transform) else f"custom:{type(tuner).__name__}"


def warn_of(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)


def check_program(sdfg: Any) -> None:
    if not isinstance(sdfg, SDFG):
        hint = " Call its to_sdfg() first." if hasattr(sdfg, "to_sdfg") else ""
        raise TunerError(f"Expected an SDFG, not a {type(sdfg).__name__}.{hint}")
    if sdfg.parent is not None:
        raise TunerError(f"{sdfg.name} is a nested SDFG. Pass the outermost one.")
    try:
        with dace_quirks.quiet():
            dace_quirks.validate(sdfg)
    except Exception as error:
        raise TunerError(f"{sdfg.name} is not a valid SDFG: {describe(error)}") from None


def check_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise TunerError(f"{name} must be a whole number of at least 1, not {value!r}.")


def _check_build_options(
    build_only: Any, apply: bool, budget: float | None, arch: Any, host_arch: Any
) -> None:
    if build_only not in (True, False):
        raise TunerError(f"build_only must be True or False, not {build_only!r}.")
    if build_only and apply:
        raise TunerError("build_only measures nothing, so there is nothing to apply.")
    if build_only and budget is not None:
        raise TunerError("build_only builds all candidates. Give the budget to the later run.")
    if not build_only and (arch is not None or host_arch is not None):
        raise TunerError(
            "arch and host_arch go with build_only=True. A run that measures builds for the "
            "machine that it runs on."
        )


def check_limits(measurements: Any, apply: Any, budget: Any, timeout: Any) -> tuple[Effort, Budget]:
    check_count("measurements", measurements)
    if apply not in (True, False):
        raise TunerError(f"apply must be True or False, not {apply!r}.")
    for name, seconds in (("budget", budget), ("timeout", timeout)):
        is_number = isinstance(seconds, numbers.Real) and not isinstance(seconds, bool)
        if seconds is not None and not (is_number and 0 < float(seconds) < math.inf):
            raise TunerError(f"{name} must be a positive number of seconds, not {seconds!r}.")
    return Effort(int(measurements), timeout and float(timeout)), Budget(budget and float(budget))
