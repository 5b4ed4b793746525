"""One result for several sets of inputs, out of a run of `tune` on each."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import guard, protection, recipe
from tuner.apply.comparison import Lead, Verdict
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.regions import Region
from tuner.engine.explain import report
from tuner.engine.run import Run
from tuner.engine.selection import reloaded
from tuner.engine.tasks.task_set import Selection
from tuner.errors import describe
from tuner.measure.batch import SLOW_MS
from tuner.measure.requests import Request

#: A program that is this much slower than a set's own result is still taken to be as fast.
_NOISE = 1.05
_ROUNDS = 5


@dataclass(frozen=True)
class _Option:
    selection: Selection
    #: For each set, its time over that of the set's own result.
    ratios: list[float]

    @property
    def loss(self) -> float:
        return max(_NOISE, *self.ratios)


def join(runs: Sequence[Run]) -> list[Verdict]:
    """Make the first run's result one for all, and return its gain on each set.

    If time runs out there are none, and the first run's own result stays.
    """
    verdicts: list[Verdict] = []
    if all(run.program.is_timed for run in runs):
        with runs[0].job.budget.phase("combining"):
            runs[0].until_deadline(lambda: verdicts.extend(_combine(runs)))
    return verdicts


def _combine(runs: Sequence[Run]) -> list[Verdict]:
    """Choose the program that loses least on any set.

    That is one run's own result, or a choice between all of them by the sizes of a call. The first
    run's also serves all other sizes.
    """
    results, options = [run.selector.result for run in runs], []
    for run in (run for run in runs if run.selector.result.winners):
        if (option := _measured(runs, run.selector.result)) is None:
            run.selector.result = run.selector.start
            return _combine(runs)
        options.append(option)
    is_lacking = min((option.loss for option in options), default=0) > _NOISE
    if is_lacking and (choice := _by_sizes(runs)) and (option := _measured(runs, choice)):
        options.append(option)
    start = runs[0].selector.start
    ratios = [
        run.selector.result.verdict.speedup / run.selector.start.verdict.speedup for run in runs
    ]
    best = min([*options, _Option(start, ratios)], key=lambda option: option.loss)
    verdicts = [_scaled(r.verdict, ratio) for r, ratio in zip(results, best.ratios, strict=True)]
    if best.selection is not start:
        runs[0].selector.result = replace(best.selection, verdict=verdicts[0])
    elif options:
        verdict = replace(start.verdict, reason="no result suits all sets of inputs")
        runs[0].selector.result = replace(start, verdict=verdict)
    return verdicts


def _measured(runs: Sequence[Run], selection: Selection) -> _Option | None:
    """None if it is wrong on some set. Its ratio is infinite where it takes too much memory."""
    ratios, sdfg = [], reloaded(selection.sdfg)
    for run in runs:
        own, program = run.selector.result, run.program
        if own is selection:
            ratios.append(1.0)
            continue
        key, subject = program.identity.variant(sdfg), program.running
        if own.steps:
            subject = program.variant(reloaded(own.sdfg), program.identity.variant(own.sdfg))
        rounds = 1 if program.running_ms / own.verdict.speedup > SLOW_MS else _ROUNDS
        outcome = run.context.measurer.check(Request(subject, {key: sdfg}), rounds)[key]
        if not outcome.ok and outcome.status != "timeout":
            note = (
                f"a result was dropped, as it fails on other inputs than its own: {outcome.reason}"
            )
            runs[0].context.notes.append(note)
            return None
        ratios.append(
            math.inf if run.context.memory.objection(program, key, sdfg) else outcome.ratio
        )
    return _Option(selection, ratios)


def _by_sizes(runs: Sequence[Run]) -> Selection | None:
    """None if the sets do not differ in their sizes, or the program cannot be held twice."""
    first, original = runs[0], runs[0].program.sdfg
    steps, seen = first.selector.result.steps, [_sizes(first)]
    for run in runs[1:]:
        if (sizes := _sizes(run)) not in seen:
            seen.append(sizes)
            steps = [_branch(original, sizes, run.selector.result.steps, steps)]
    if not seen[1:]:
        return None
    sdfg = dace_quirks.clone(original)
    try:
        recipe.replay(sdfg, steps, first.context.transforms)
        protection.protect(sdfg, original)
        reloaded(sdfg)
    except Exception as error:
        first.context.notes.append(f"the results cannot be put together: {describe(error)}")
        return None
    winners = [winner for run in runs for winner in run.selector.result.winners]
    return Selection(sdfg, Verdict(None), steps, winners)


def _sizes(run: Run) -> dict[str, int]:
    program = run.program
    return {name: int(program.dataset.scalars[name]) for name in guard.size_symbols(program.sdfg)}


def _branch(sdfg: SDFG, sizes: dict[str, int], own: list[Step], others: list[Step]) -> Step:
    config: dict[str, Any] = {"sizes": sizes, "general": [step.to_json() for step in others]}
    if [step.transform for step in own] == ["specialize"]:
        config["fast"] = own[0].config["fast"]
    else:
        config |= {"fast": [step.to_json() for step in own], "constant": False}
    return Step("specialize", regions.address_of(Region(sdfg)), config)


def _scaled(verdict: Verdict, ratio: float) -> Verdict:
    """The gains of a program that takes `ratio` times as long as the one that was confirmed."""
    low, high = verdict.interval
    if lead := verdict.over_dace:
        ends = lead.interval[0] / ratio, lead.interval[1] / ratio
        lead = Lead(lead.pipeline, lead.speedup / ratio, ends)
    return Verdict(None, verdict.speedup / ratio, (low / ratio, high / ratio), lead)


def described(runs: Sequence[Run], verdicts: Sequence[Verdict]) -> list[dict[str, Any]]:
    """The report's `inputs`. Without `verdicts`, only the first set has a gain."""
    if not verdicts:
        runs[0].context.notes.append("the result was confirmed on the first set of inputs alone")
    return [
        {
            "symbols": report.symbols_of(run.program),
            "notes": list(dict.fromkeys(run.context.notes)),
            "gain": verdict and report.gains(run.program, verdict),
        }
        for run, verdict in itertools.zip_longest(
            runs, verdicts or [runs[0].selector.result.verdict]
        )
    ]
