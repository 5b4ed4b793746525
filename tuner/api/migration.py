"""Make a recipe anew from a report's answers, where its steps no longer find their places."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dace import SDFG

from tuner.apply import guard
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.cut import find_cutouts
from tuner.cutouts.regions import Region
from tuner.cutouts.traits import similarity, traits
from tuner.engine import carried
from tuner.errors import Illegal, TunerError
from tuner.patterns.advice import following
from tuner.patterns.division import divide
from tuner.patterns.pattern import Pattern
from tuner.patterns.reading import in_report
from tuner.patterns.setting import without_names
from tuner.reporting.recipes import flattened
from tuner.reporting.report import Report
from tuner.search.strategies import Point
from tuner.space.parameters import CHOICES
from tuner.stages.draft import Draft, Editor
from tuner.stages.gpu_stages import GpuSpace
from tuner.stages.stages import Space
from tuner.tuners import registry
from tuner.tuners.from_reports import rules_for
from tuner.tuners.replay import is_of_tune, replayed

#: The steps of a recipe that is one of DaCe's pipelines.
_PIPELINE = {"dace_pipeline", "pin_atomics", "gpu_auto_optimize", "allocate_once"}


def migrated(sdfg: SDFG, report: Report, tuners: Iterable[registry.Own]) -> list[Step]:
    """No steps if the report has no answers to go by."""
    if report.data.get("patterns") and not is_of_tune(report):
        return _from_patterns(sdfg, report, tuners)
    if any(step["transform"].startswith("custom:") for step in flattened(report.data["confirmed"])):
        return []
    return _Migration(sdfg, report).recipe(sdfg, _steps(report.data["confirmed"]))


def _from_patterns(sdfg: SDFG, report: Report, tuners: Iterable[registry.Own]) -> list[Step]:
    """A tuner's best pattern, for each region in which it had a winner."""
    ((tuner, patterns),) = registry.for_patterns(sdfg, report, tuners)
    best = sorted((each for each in patterns if not each.rank), key=lambda each: each.ratio)
    won = {p["label"] for c in report.data["cutouts"] if c["winner"] for p in c["occurrences"]}
    transform = patterns[0].transform

    def run(editor: Editor) -> None:
        for step in _steps(report.data["confirmed"]):
            if step.transform == "split_states":
                editor.attempt(step.transform, Region(editor.sdfg), step.config)
        for region in [c.region for c in find_cutouts(editor.sdfg, tuner._kind) if c.label in won]:
            configs = (config for each in best for config in tuner._match(region, each.pattern))
            with contextlib.suppress(Illegal):
                any(editor.attempt(transform, region, config) for config in configs)

    return Draft(sdfg).through("migration", run, Point()).steps


class _Migration:
    """Runs the stages of `tune` with a report's answers, and with its transforms alone."""

    def __init__(self, sdfg: SDFG, report: Report) -> None:
        self._patterns = carried.of_stages(in_report(report))
        self._exact = any(each.exact or each.chaotic for each in self._patterns)
        symbols = report.data["program"]["symbols"]
        self._sizes = {name: value for name, value in symbols.items() if isinstance(value, int)}
        used = {step["transform"] for step in flattened(report.data["confirmed"])}
        rules = rules_for(sdfg, report)
        rules = replace(rules, forbidden=rules.forbidden | (set(CHOICES) - used))
        self._rules = rules.bound_to(sdfg, self._sizes)

    def recipe(self, sdfg: SDFG, steps: list[Step]) -> list[Step]:
        """Those of a branch or a motif stay as they are if they still apply."""
        with contextlib.suppress(TunerError):
            replayed(sdfg, steps, guard.ALL_TRANSFORMS)
            return steps
        last = steps[-1]
        if last.transform == "specialize":
            return self._guarded(sdfg, last.config)
        if last.transform == "motifs":
            return self._by_motifs(sdfg, last.config)
        if {step.transform for step in steps} <= _PIPELINE:
            return Draft(sdfg).through("migration", lambda e: _attempt_all(e, steps), Point()).steps
        return self._staged(sdfg)

    def _guarded(self, sdfg: SDFG, config: Mapping[str, Any]) -> list[Step]:
        self._sizes |= config["sizes"]
        copies = guard.branch_starts(sdfg, config)
        branches = {
            name: [step.to_json() for step in self.recipe(inner, _steps(config.get(name, [])))]
            for name, inner in copies.items()
        }
        if not branches["fast"]:
            return _steps(branches["general"])
        return [Step("specialize", regions.address_of(Region(sdfg)), {**config, **branches})]

    def _by_motifs(self, sdfg: SDFG, config: Mapping[str, Any]) -> list[Step]:
        division = divide(sdfg, self._sizes, self._rules)
        old = {tuple(p["path"]): _steps(config["recipes"][p["recipe"]]) for p in config["places"]}
        has_moved = not old.keys() <= {piece.path for group in division.groups for piece in group}
        rewrites = []
        for group in division.groups:
            motif, own = group[0].sdfg, [old[piece.path] for piece in group if piece.path in old]
            if has_moved and (nearest := self._nearest(motif)) and nearest.ratio < 1:
                rewrites.append((group, self._staged(motif)))
            elif own and not has_moved:
                rewrites.append((group, self.recipe(motif, own[0])))
        rewrites = [(group, steps) for group, steps in rewrites if steps]
        return division.recipe(rewrites) if rewrites else []

    def _nearest(self, sdfg: SDFG) -> Pattern | None:
        own = without_names(traits(Region(sdfg)))
        return max(self._patterns, key=lambda p: similarity(p.setting.traits, own), default=None)

    def _staged(self, sdfg: SDFG) -> list[Step]:
        if (pattern := self._nearest(sdfg)) is None:
            return []
        space = (
            GpuSpace(sdfg, None, self._sizes, rules=self._rules)
            if pattern.setting.device == "gpu"
            else Space(sdfg, None, self._sizes, exact=self._exact, rules=self._rules)
        )
        return space.build(following(pattern.choices)).steps


def _attempt_all(editor: Editor, steps: Sequence[Step]) -> None:
    for step in steps:
        editor.attempt(step.transform, Region(editor.sdfg), step.config)


def _steps(recipe: Iterable[Mapping[str, Any]]) -> list[Step]:
    return [Step.from_json(step) for step in recipe]
