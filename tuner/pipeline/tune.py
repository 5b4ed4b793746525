"""One call from a program to a faster one."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dace import SDFG
from dace.frontend.python.parser import DaceProgram

from tuner import dace_quirks
from tuner.apply.confirm import Program
from tuner.cutouts.regions import Region
from tuner.errors import TunerError, describe
from tuner.measure import machine
from tuner.measure.lab import open_lab
from tuner.outcome import Outcome
from tuner.pipeline import explanation, gpu_campaign
from tuner.pipeline.campaign import Campaign
from tuner.reporting import report as reports
from tuner.reporting.report import Report
from tuner.search.strategies import make_strategy
from tuner.tuners import findings
from tuner.tuners import inputs as arguments
from tuner.tuners.base import check_limits, check_program


@dataclass(frozen=True)
class Result:
    """The tuned program, which is an unchanged copy where nothing gained, and its report."""

    sdfg: SDFG
    report: Report


def tune(
    program: SDFG | DaceProgram,
    inputs: Mapping[str, Any] | None = None,
    budget: float = 120,
    *,
    device: str | None = None,
    exact: bool = False,
    strategy: Any = "guided",
    seed: int = 0,
    report_path: str | os.PathLike[str] | None = None,
) -> Result:
    """Search combinations of all transforms for the fastest program. The argument is untouched.

    At the deadline, or on Ctrl-C during the search, the best program confirmed so far is returned.

    :param inputs: The program's arguments by name, as for the tuners.
    :param budget: The most seconds to take. The search ends sooner when it has nothing left to try.
    :param device: `"cpu"` or `"gpu"`; by default where the program runs. A program for the CPU
        moves to the GPU if that is faster, the copies of its arguments included.
    :param exact: Use no vector math and add the terms of every sum in their original order.
    :param strategy: `"guided"`, `"random"`, `"exhaustive"`, `"optuna"`, or an Optuna sampler.
    """
    if budget is None:
        raise TunerError("budget must be a positive number of seconds, not None.")
    _, clock = check_limits(1, True, budget, None)
    if not isinstance(seed, int) or exact not in (True, False):
        raise TunerError(f"seed must be an integer and exact a bool, not {seed!r} and {exact!r}.")
    search = make_strategy(strategy, seed)
    sdfg = _as_sdfg(program, inputs)
    check_program(sdfg)
    on_gpu = _wants_gpu(sdfg, device, exact)
    if isinstance(program, DaceProgram) and isinstance(inputs, Mapping):
        global_arrays = program.__sdfg_closure__()
        inputs = {n: v for n, v in global_arrays.items() if n in sdfg.arrays} | dict(inputs)
    given = arguments.fallback(sdfg) if inputs is None else arguments.check(sdfg, inputs)
    start = gpu_campaign.Start.of(sdfg) if on_gpu else None
    with open_lab(start.on_gpu if start else sdfg) as lab:
        path = reports.prepare_path(report_path, sdfg.name)
        whole = Program(lab, sdfg, given.dataset(sdfg, lab.scratch), start and start.stand_in)
        campaign = (
            gpu_campaign.GpuCampaign(lab, whole, clock, start)
            if start
            else Campaign(lab, whole, clock, exact=exact)
        )
        insights: dict[str, Any] = {"gains": [], "still_slow": []}
        with clock.phase("baseline"):
            whole.check_it_runs()
        try:
            campaign.run(search)
            insights["gains"] = explanation.gains(campaign)
            insights["still_slow"] = explanation.still_slow(campaign)
        except KeyboardInterrupt:
            campaign.notes.append("interrupted: this is the best program confirmed until then")
        chosen = replace(campaign.result, notes=campaign.notes)
        cutouts = [_as_cutout(campaign)]
        data = findings.document(lab, whole, chosen, clock, given.origin, cutouts, [], applied=True)
        data["baselines"] = {
            name: 1 / entry.cost if entry.cost < float("inf") else None
            for name, entry in campaign.baselines.items()
        }
        return Result(dace_quirks.clone(chosen.sdfg), reports.write(data | insights, path))


def _wants_gpu(sdfg: SDFG, device: Any, exact: bool) -> bool:
    if device not in (None, "cpu", "gpu"):
        raise TunerError(f"device must be 'cpu' or 'gpu', not {device!r:.60}.")
    is_there = machine.uses_gpu(sdfg)
    if is_there and device == "cpu":
        raise TunerError(f"{sdfg.name} has kernels or arrays on a GPU, so device cannot be 'cpu'.")
    if exact and (is_there or device == "gpu"):
        raise TunerError("exact=True is for the CPU: on a GPU, threads add in no fixed order.")
    return is_there or device == "gpu"


def _as_sdfg(program: Any, inputs: Mapping[str, Any] | None) -> Any:
    if not isinstance(program, DaceProgram):
        return program
    with contextlib.suppress(Exception):
        return program.to_sdfg()
    try:
        # Without annotations, the types come from the arguments.
        return program.to_sdfg(**{n: v for n, v in (inputs or {}).items() if n in program.argnames})
    except Exception as error:
        raise TunerError(f"DaCe cannot parse {program.name}: {describe(error)}") from error


def _as_cutout(campaign: Campaign) -> dict[str, Any]:
    """The whole program as the report's one cutout, with ratios to the unchanged program."""
    program, candidates = campaign.program, []
    for entry in campaign.ladder.entries.values():
        outcome = entry.outcome
        if entry is campaign.ladder.unchanged:
            outcome = Outcome("ok", None, (program.median_ms,), (program.median_ms,))
        if outcome is not None:
            is_constant = entry.draft.history[0] is campaign.space.constant
            config = {"sizes": campaign.sizes if is_constant else None}
            fields = findings.candidate(entry.label, config, entry.draft.steps, outcome)
            candidates.append(fields | {"ratio": entry.cost if outcome.ok else None})
    source = findings.source(Region(program.sdfg))
    place = {"label": program.sdfg.name, "source": source, "execution_count": 1}
    winner = campaign.confirmed.label if campaign.result.steps else None
    return place | {"share": 1, "occurrences": [place], "winner": winner, "candidates": candidates}
