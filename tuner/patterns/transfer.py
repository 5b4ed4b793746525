"""Transfer tuning."""

import contextlib
import copy
import json
import os
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from dace import SDFG

from tuner.apply import recipe
from tuner.apply.confirm import Program
from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.errors import TunerError
from tuner.reporting import report as reports
from tuner.reporting.report import Report
from tuner.tuners import inputs as arguments
from tuner.tuners.base import CutoutTuner, check_count, check_limits, check_program, transform_name
from tuner.tuners.exploration import Exploration
from tuner.tuners.findings import findings
from tuner.tuners.selection import Selection, select


def transfer(
    sdfg: SDFG,
    tuner: CutoutTuner,
    k: int = 5,
    *,
    inputs: Mapping[str, Any] | None = None,
    measurements: int = 30,
    budget: float | None = None,
    timeout: float | None = None,
    report_path: str | os.PathLike[str] | None = None,
) -> Report:
    """Try a tuner's best configurations wherever `sdfg` has the same structure, and apply gains.

    The `k` best of each cutout become patterns. Each region of `sdfg` is measured with the `k`
    best patterns that match it, the winners are confirmed on the whole program, and this repeats
    on the result until nothing gains. The tuner is run first if it has not run.

    :param inputs: The target's arguments; by default the tuner's, where they fit.
    """
    check_program(sdfg)
    if not isinstance(tuner, CutoutTuner):
        raise TunerError(f"Expected a tuner, such as MapFusionTuner(sdfg), not {tuner!r:.80}.")
    check_count("k", k)
    effort, clock = check_limits(measurements, True, budget, timeout)
    given = _target_inputs(sdfg, tuner, inputs)
    if tuner._motifs is None:
        tuner.optimize(measurements, budget=budget and budget / 2, timeout=timeout)
    name = transform_name(tuner)
    with tuner._open_lab(sdfg) as lab:
        path = reports.prepare_path(report_path, sdfg.name)
        matcher = _Matcher(tuner, k)
        original = program = Program(lab, sdfg, given.dataset(sdfg, lab.scratch))
        rounds: list[Exploration] = []
        gains: list[Selection] = []
        while True:
            rounds.append(Exploration(lab, program, matcher, effort, clock))
            rounds[-1].run(matcher.new_cutouts(program.sdfg))
            chosen = select(rounds[-1], name, clock)
            if not chosen.steps:
                break
            gains.append(chosen)
            program = Program(lab, chosen.sdfg, original.dataset)
        if gains:
            chosen = _together(original, gains)
        data = findings(lab, rounds, chosen, name, clock, given.origin, applied=True)
        report = reports.write(data, path)
        if chosen.steps:
            recipe.commit(sdfg, chosen.sdfg, chosen.steps, {name: tuner.rewrite})
    return report


def _together(original: Program, gains: list[Selection]) -> Selection:
    """All rounds as one, confirmed against the original; the first alone if that fails."""
    if len(gains) == 1 or (verdict := original.confirm(gains[-1].sdfg)).reason:
        return gains[0]
    steps = [step for gain in gains for step in gain.steps]
    notes = [note for gain in gains for note in gain.notes]
    return replace(gains[-1], verdict=verdict, steps=steps, notes=notes)


def _target_inputs(
    sdfg: SDFG, tuner: CutoutTuner, inputs: Mapping[str, Any] | None
) -> arguments.Inputs:
    if inputs is not None:
        return arguments.check(sdfg, inputs)
    if sdfg is tuner.sdfg:
        return tuner._current_inputs()
    if arguments.remembered(sdfg) is None:
        with contextlib.suppress(TunerError):
            own = tuner._current_inputs()
            shared = {n: v for n, v in own.values.items() if n in sdfg.arrays or n in sdfg.symbols}
            sizes = {n: v for n, v in shared.items() if n in sdfg.symbols}
            for values in (shared, sizes):
                with contextlib.suppress(TunerError):
                    return arguments.check(sdfg, values, own.origin)
    return arguments.fallback(sdfg)


class _Matcher:
    """Stands in for a tuner: its space holds only what the tuner's patterns suggest."""

    def __init__(self, tuner: CutoutTuner, k: int) -> None:
        self._tuner, self._k = tuner, k
        self._spaces: dict[Cutout, list[Any]] = {}
        self._seen: set[str] = set()
        best = [
            (ratio, tuner._pattern(motif.cutouts[0].fresh_copy()[1], candidate.config))
            for motif in tuner._motifs or []
            for candidate, ratio in motif.ranked()[:k]
        ]
        best.sort(key=lambda pair: pair[0])
        self._patterns: list[Hashable] = list(dict.fromkeys(pattern for _, pattern in best))

    def new_cutouts(self, sdfg: SDFG) -> list[Cutout]:
        """The tuner's regions in another graph, less those that an earlier round saw."""
        retargeted = copy.copy(self._tuner)
        retargeted.sdfg = sdfg
        keys = {cutout: _key(cutout) for cutout in retargeted.cutouts()}
        fresh = [cutout for cutout, key in keys.items() if key not in self._seen]
        self._seen.update(keys.values())
        return fresh

    def space(self, cutout: Cutout) -> list[Any]:
        if cutout not in self._spaces:
            _, region = cutout.fresh_copy()
            configs = (c for p in self._patterns for c in self._tuner._match(region, p))
            self._spaces[cutout] = list({json.dumps(c): c for c in configs}.values())[: self._k]
        return self._spaces[cutout]

    def rewrite(self, region: Region, config: Any) -> None:
        self._tuner.rewrite(region, config)

    def _has_options(self, cutout: Cutout) -> bool:
        return bool(self.space(cutout))

    def _combinations(self, cutout: Cutout, ranked: list[tuple[Any, float]]) -> list[Any]:
        return []


def _key(cutout: Cutout) -> str:
    try:
        return cutout.identity.fingerprint
    except Exception:  # The exploration reports why it cannot be cut out.
        return cutout.label
