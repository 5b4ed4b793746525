"""Carry out a search from start to end: choose the campaign, run it, and write its report."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

from dace import SDFG

from tuner.apply.confirm import Program
from tuner.errors import TunerError, describe
from tuner.measure.lab import open_lab
from tuner.patterns import library
from tuner.patterns.division import divide
from tuner.patterns.pattern import Pattern
from tuner.pipeline import motifs
from tuner.pipeline.account import Account
from tuner.pipeline.campaign import Campaign
from tuner.pipeline.gpu_campaign import GpuCampaign, Start
from tuner.pipeline.method import Method
from tuner.pipeline.motif_account import MotifAccount
from tuner.pipeline.motif_campaign import MotifCampaign
from tuner.reporting import report as reports
from tuner.reporting.report import Report
from tuner.search.budget import Budget
from tuner.search.strategies import Strategy
from tuner.space.rules import Rules
from tuner.tuners import findings, partition
from tuner.tuners.inputs import Inputs


@dataclass(frozen=True)
class Result:
    """The tuned program, which is an unchanged copy where nothing gained, and its report."""

    sdfg: SDFG
    report: Report

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


@dataclass(frozen=True)
class Order:
    """What a caller asks for. The rest is as in `Method`."""

    rules: Rules
    budget: Budget
    strategy: Callable[[], Strategy | None]
    on_gpu: bool
    #: None for those of the store, which then also gets the new ones.
    patterns: Sequence[Pattern] | None
    limit: float = math.inf
    hints: int = 3


def carry_out(
    order: Order,
    sdfg: SDFG,
    given: Inputs,
    executor: Executor | None,
    report_path: str | os.PathLike[str] | None,
) -> Result:
    start, clock = Start.of(sdfg) if order.on_gpu else None, order.budget
    first = start.on_gpu if start else sdfg
    with open_lab(first, executor=executor, tolerances=order.rules.tolerances) as lab:
        path = reports.prepare_path(report_path, sdfg.name)
        program = Program(lab, sdfg, given.dataset(sdfg, lab.scratch), start and start.stand_in)
        rules = order.rules.bound_to(program.sdfg, program.dataset.scalars)
        known = library.stored(lab.store) if order.patterns is None else order.patterns
        method = Method(lab, clock, rules, order.strategy, known, order.limit, order.hints)
        with clock.phase("headers"), lab.turn:
            # Slow once after installing, which must not pass for the cost of every build.
            lab.builder.toolchain.header_flags()
        account = _prepare(method, program, start)
        campaign, is_finished = account.campaign, False
        insights: dict[str, Any] = {"gains": [], "still_slow": []}
        try:
            campaign.run()
            is_finished = True
            for name, insight in account.insights():
                insights[name] = insight
        except KeyboardInterrupt:
            campaign.notes.append("interrupted: this is the best program confirmed until then")
        learnt = campaign.patterns(clock.seconds if is_finished else 0)
        chosen = replace(campaign.result, notes=campaign.notes)
        cutouts, skipped, changes = account.cutouts(), account.skipped(), account.changes()
        data = findings.document(
            lab,
            program,
            chosen,
            clock,
            given.origin,
            cutouts,
            skipped,
            applied=True,
            changes=changes,
        )
        origin = {"tuner": "tune", "exact": method.exact}
        data["patterns"] = [origin | {"pattern": pattern.to_json()} for pattern in learnt]
        report = reports.write(data | account.baselines() | insights, path)
        if order.patterns is None:
            library.keep(lab.store, learnt)
        return Result(chosen.sdfg, report)


def _prepare(method: Method, program: Program, start: Start | None) -> Account | MotifAccount:
    """Up to the point at which the unchanged program is known to run."""
    notes = []
    if start is None and partition.is_large(program.sdfg):
        try:
            return _by_motifs(method, program)
        except TunerError:
            raise
        except Exception as error:
            notes.append(f"the program is large, but is searched as a whole: {describe(error)}")
    campaign = (
        GpuCampaign(method, program, start) if start else Campaign(method, method.climb(program))
    )
    campaign.notes += notes
    with method.budget.phase("baseline"):
        program.check_it_runs()
    return Account(campaign)


def _by_motifs(method: Method, program: Program) -> MotifAccount:
    with method.budget.phase("divide"):
        division = divide(program.sdfg, program.dataset.scalars, method.rules)
    with method.budget.phase("baseline and recording"):
        found, skipped = motifs.record(method.lab, program, division)
    return MotifAccount(MotifCampaign(method, program, division, found), division.skipped | skipped)
