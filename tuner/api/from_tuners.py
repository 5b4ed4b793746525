"""Transfer tuning."""

import contextlib
import copy
import json
import os
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

from dace import SDFG

from tuner.apply import guard, recipe
from tuner.apply.confirm import RecordedProgram
from tuner.apply.guard import size_symbols
from tuner.cutouts.cut import Cutout
from tuner.cutouts.likeness import likeness
from tuner.cutouts.regions import Region, check_of
from tuner.engine import carried
from tuner.engine import inputs as arguments
from tuner.engine.carried import PatternRecord, Verbatim
from tuner.engine.exploration import Exploration
from tuner.engine.findings import findings
from tuner.engine.restricted import LEFT_OUT
from tuner.engine.selection import Selection, overtime, select
from tuner.engine.signed import SignedCheck
from tuner.engine.versus_dace import compare_with_dace
from tuner.errors import TunerError
from tuner.measure.batch import Effort
from tuner.reporting import report as reports
from tuner.reporting.report import Report
from tuner.search.budget import Budget
from tuner.search.deadline import OutOfTime, within
from tuner.space.inheritance import as_document, inherited
from tuner.space.rules import Rules
from tuner.tuners import teachers
from tuner.tuners.base import (
    CutoutTuner,
    check_count,
    check_limits,
    check_program,
    transform_name,
    warn_of,
)


def transfer(
    sdfg: SDFG,
    tuner: CutoutTuner | Report | str | os.PathLike[str],
    k: int = 5,
    *,
    inputs: Mapping[str, Any] | None = None,
    measurements: int = 30,
    budget: float | None = None,
    timeout: float | None = None,
    report_path: str | os.PathLike[str] | None = None,
    tuners: Iterable[type[CutoutTuner] | CutoutTuner] = (),
    executor: Executor | None = None,
) -> Report:
    """Try a tuner's best configurations wherever `sdfg` has the same structure, and apply gains.

    The `k` best of each cutout become patterns. Each region of `sdfg` is measured with the `k`
    best patterns that match it, the winners are confirmed on the whole program, and this repeats
    on the result until nothing gains.

    :param tuner: A tuner, which is run first if it has not run; or the report of its `optimize`
        or of an earlier `transfer`, or that report's path.
    :param inputs: The target's arguments; by default the tuner's, or the report's sizes, where
        they fit.
    :param tuners: Your own tuner that the report comes from, as a class or an instance.
    :param executor: Builds and times batches elsewhere; by default the tuner's.
    """
    check_program(sdfg)
    if not isinstance(tuner, CutoutTuner | Report | str | os.PathLike):
        raise TunerError(
            f"Expected a tuner, such as MapFusionTuner(sdfg), or a report, not {tuner!r:.80}."
        )
    check_count("k", k)
    tuners = teachers.check_own(tuners)
    source = records = None
    if isinstance(tuner, CutoutTuner):
        budget = tuner._rules.budget if budget is None else budget
        given = _tuner_inputs(sdfg, tuner) if inputs is None else arguments.check(sdfg, inputs)
    else:
        source = tuner if isinstance(tuner, Report) else reports.read(tuner)
        tuner, records = teachers.teacher(sdfg, source, tuners)
        given = report_inputs(sdfg, source) if inputs is None else arguments.check(sdfg, inputs)
    effort, clock = check_limits(measurements, True, budget, timeout)
    path = reports.prepare_path(report_path, sdfg.name)
    own = copy.copy(tuner)
    space = as_document(own._rules)
    if source is not None and own._rules == Rules():
        space = report_space(source)
        own.sdfg = sdfg
        own._keep_to(inherited(space, sdfg, str(source.path)))
    own._executor = tuner._executor if executor is None else executor
    if records is None:
        if tuner._motifs is None:
            own.optimize(measurements, budget=budget and budget / 2, timeout=timeout)
            tuner._motifs = own._motifs
        records = [e for motif in tuner._motifs or [] for e in carried.learnt(own, motif, k)]
    matcher = _SizeMatcher if transform_name(own) == "specialize" else _Matcher
    return _apply_records(sdfg, matcher(own, records, k), given, effort, clock, path, space)


def _apply_records(
    sdfg: SDFG,
    matcher: "_Matcher",
    given: arguments.Inputs,
    effort: Effort,
    clock: Budget,
    path: Path,
    space: dict[str, Any],
) -> Report:
    tuner = matcher._tuner
    name, doubts = transform_name(tuner), list[str]()
    with tuner._open_measurer(sdfg) as measurer:
        original = program = RecordedProgram(measurer, sdfg, given.dataset(sdfg, measurer.scratch))
        proposer = tuner._restricted(matcher, sdfg, program.dataset.scalars, doubts)
        signed = SignedCheck(measurer, original, given)
        rounds: list[Exploration] = []
        gains: list[Selection] = []
        while True:
            rounds.append(Exploration(measurer, program, proposer, effort, clock))
            rounds[-1].run(matcher.cutouts(program.sdfg), matcher.is_new)
            if len(rounds) == 1:
                rounds[0].skipped |= dict.fromkeys(matcher.passed_over(program.sdfg), LEFT_OUT)
            chosen = select(rounds[-1], name, clock, signed)
            if not chosen.steps:
                break
            gains.append(chosen)
            program = RecordedProgram(measurer, chosen.sdfg, original.dataset)
        if gains:
            chosen = _together(original, gains, clock)
        compare_with_dace(measurer, original, chosen, clock)
        chosen.notes += doubts
        data = findings(measurer, rounds, chosen, name, clock, given.origin, applied=True)
        data["summary"]["tried"] = rounds[0].tried
        versions = guard.versions(data["confirmed"])
        report = reports.write(data | {"space": space}, path, chosen.sdfg, versions)
        if chosen.steps:
            recipe.commit(sdfg, chosen.sdfg, chosen.steps, {name: tuner.rewrite})
    warn_of(doubts)
    return report


def _together(original: RecordedProgram, gains: list[Selection], clock: Budget) -> Selection:
    """All rounds as one, confirmed against the original; the first alone if that fails."""
    if len(gains) == 1:
        return gains[0]
    try:
        verdict = within(overtime(clock), lambda: original.confirm(gains[-1].sdfg))
    except OutOfTime:
        return gains[0]
    if verdict.reason:
        return gains[0]
    steps = [step for gain in gains for step in gain.steps]
    notes = [note for gain in gains for note in gain.notes]
    return replace(gains[-1], verdict=verdict, steps=steps, notes=notes)


def report_space(report: Report) -> Any:
    """A report without a space still tells where the regions start that were left out."""
    places = [s["source"] for s in report.data["skipped"] if s["reason"] == LEFT_OUT]
    entries = [{"file": os.path.basename(p["file"]), "lines": p["line"]} for p in places if p]
    return report.data.get("space", {"regions": {"exclude": entries}} if entries else {})


def report_inputs(sdfg: SDFG, report: Report) -> arguments.Inputs:
    """Those of a dry run, else random data of the report's sizes where they fit."""
    symbols = report.data["program"]["symbols"]
    sizes = {n: v for n, v in symbols.items() if n in sdfg.symbols and isinstance(v, int)}
    if sizes and arguments.remembered(sdfg) is None:
        with contextlib.suppress(TunerError):
            return arguments.check(sdfg, sizes, "random")
    return arguments.fallback(sdfg)


def _tuner_inputs(sdfg: SDFG, tuner: CutoutTuner) -> arguments.Inputs:
    if sdfg is tuner.sdfg:
        return tuner._current_inputs()
    if arguments.remembered(sdfg) is None:
        with contextlib.suppress(TunerError):
            own = tuner._given_inputs()
            shared = {n: v for n, v in own.values.items() if n in sdfg.arrays or n in sdfg.symbols}
            sizes = {n: v for n, v in shared.items() if n in sdfg.symbols}
            for values in (shared, sizes):
                with contextlib.suppress(TunerError):
                    return arguments.check(sdfg, values, own.origin)
    return arguments.fallback(sdfg)


class _Matcher:
    """Stands in for a tuner: its space holds only what the tuner's patterns suggest."""

    def __init__(self, tuner: CutoutTuner, records: Iterable[PatternRecord], k: int) -> None:
        self._tuner, self._k = tuner, k
        self._spaces: dict[Cutout, list[Any]] = {}
        self._seen: set[str] = set()
        self._earlier: set[str] = set()
        #: For each kind of cutout, the patterns that gave its first one a configuration.
        self._useful: dict[Hashable, list[Hashable]] = {}
        best = sorted((each for each in records if each.rank < k), key=lambda each: each.ratio)
        self._patterns: list[Hashable] = list(dict.fromkeys(each.pattern for each in best))

    def cutouts(self, sdfg: SDFG) -> list[Cutout]:
        """The tuner's regions in another graph. Each call begins a round."""
        self._earlier = set(self._seen)
        return list(self._retargeted(sdfg).cutouts())

    def passed_over(self, sdfg: SDFG) -> list[Cutout]:
        return self._retargeted(sdfg)._passed_over()

    def _retargeted(self, sdfg: SDFG) -> CutoutTuner:
        retargeted = copy.copy(self._tuner)
        retargeted.sdfg = sdfg
        return retargeted

    def is_new(self, cutout: Cutout) -> bool:
        self._seen.add(key := _key(cutout))
        return key not in self._earlier

    def space(self, cutout: Cutout) -> list[Any]:
        if cutout not in self._spaces:
            _, region = cutout.fresh_copy()
            kind, useful = self._kind_of(cutout), dict[Hashable, None]()
            configs: dict[str, Any] = {}
            for pattern in self._useful.get(kind, self._patterns):
                for config in self._match(region, pattern) if len(configs) < self._k else ():
                    if json.dumps(config) not in configs:
                        configs[json.dumps(config)], useful[pattern] = config, None
            self._useful.setdefault(kind, list(useful))
            self._spaces[cutout] = list(configs.values())[: self._k]
        return self._spaces[cutout]

    def _kind_of(self, cutout: Cutout) -> Hashable:
        """Equal cutouts match alike, unless the space leaves out a part of one."""
        return cutout if self._tuner._left_out else likeness(cutout).fingerprint

    def _match(self, region: Region, pattern: Hashable) -> list[Any]:
        if isinstance(pattern, Verbatim):
            return [json.loads(pattern.config)] if check_of(region) == pattern.check else []
        return self._tuner._match(region, pattern)

    def rewrite(self, region: Region, config: Any) -> None:
        self._tuner.rewrite(region, config)

    def _has_options(self, cutout: Cutout) -> bool:
        kind = self._kind_of(cutout)
        return bool(self._useful[kind] if kind in self._useful else self.space(cutout))

    def _combinations(self, cutout: Cutout, ranked: list[tuple[Any, float]]) -> list[Any]:
        return []


class _SizeMatcher(_Matcher):
    """Specialises the target on its own sizes. Those in a pattern are the other program's."""

    def space(self, cutout: Cutout) -> list[Any]:
        return list(self._tuner.space(cutout))

    def _has_options(self, cutout: Cutout) -> bool:
        is_original = not cutout.path and not self._earlier
        return bool(self._patterns and is_original and size_symbols(cutout.sdfg))


def _key(cutout: Cutout) -> str:
    try:
        return cutout.identity.fingerprint
    except Exception:  # The exploration reports why it cannot be cut out.
        return cutout.label
