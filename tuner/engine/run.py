"""Carry out a search from start to end: choose the campaign, run it, and write its report."""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import guard, protection
from tuner.apply.checked import check_calls
from tuner.apply.confirm import Program, Verdict
from tuner.engine import findings, motifs
from tuner.engine.account import Account
from tuner.engine.campaign import Campaign, too_short
from tuner.engine.context import Method
from tuner.engine.gpu_campaign import GpuCampaign, Start
from tuner.engine.inputs import Inputs, Origin
from tuner.engine.motif_account import MotifAccount
from tuner.engine.motif_campaign import MotifCampaign
from tuner.engine.oracle import Oracle
from tuner.engine.selection import Selection
from tuner.errors import TunerError, describe
from tuner.measure.lab import open_lab
from tuner.patterns import library, partition
from tuner.patterns.division import divide
from tuner.patterns.pattern import Pattern
from tuner.reporting import report as reports
from tuner.reporting.report import Report
from tuner.search.budget import Budget
from tuner.search.deadline import OutOfTime, within
from tuner.search.strategies import Strategy
from tuner.space.inheritance import as_document
from tuner.space.rules import Rules

#: A confirmation that is under way may overrun the budget by this part of it.
_GRACE = 0.07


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
    #: The function or `@dace.program` that the program was parsed from.
    function: Any = None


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
        run = _Run(method, program, Oracle(lab, clock, program, given, order.function), start)
        run.until_deadline()
        learnt = run.account.campaign.patterns(clock.seconds if run.is_finished else 0)
        chosen, data = run.findings(given.origin)
        origin = {"tuner": "tune", "exact": method.exact}
        data["patterns"] = [origin | {"pattern": pattern.to_json()} for pattern in learnt]
        data["space"] = as_document(order.rules)
        versions = guard.versions(data["confirmed"])
        report = reports.write(data, path, chosen.sdfg, versions)
        if order.patterns is None and not lab.was_disturbed:
            library.keep(lab.store, learnt)
        return Result(check_calls(chosen.sdfg), report)


class _Run:
    """It can be stopped at any point, and still has a right program and an account of itself."""

    def __init__(
        self, method: Method, program: Program, oracle: Oracle, start: Start | None
    ) -> None:
        self._method, self._is_large = method, start is None and partition.is_large(program.sdfg)
        if start:
            self._whole: Campaign = GpuCampaign(method, program, oracle, start)
        else:
            # Each motif of a large program gets its own constant sizes.
            climb = method.climb(program, specializes=not self._is_large)
            self._whole = Campaign(method, climb, oracle)
        self.account: Account | MotifAccount = Account(self._whole)
        self._insights: dict[str, Any] = {"gains": [], "still_slow": []}
        self.is_finished = False

    def until_deadline(self) -> None:
        budget, notes = self._method.budget, self._whole.notes
        try:
            within(budget.left + _GRACE * budget.seconds, self._search)
            with contextlib.suppress(OutOfTime):
                within(budget.left, lambda: self._insights.update(self.account.insights()))
        except OutOfTime:
            notes.append(f"the budget of {budget.seconds:g} s ran out in the phase '{budget.last}'")
        except KeyboardInterrupt:
            if not self._whole.program.is_timed:
                raise
            notes.append("interrupted: this is the best program confirmed until then")

    def _search(self) -> None:
        self._whole.open()
        if self._is_large:
            self._whole.settle()
            if self._method.budget.left < self._whole.settling:
                self._whole.notes.append(too_short(self._method.budget))
                return
            self._divide()
        self.account.campaign.run()
        self.is_finished = True

    def _divide(self) -> None:
        """Go on with the motifs, if the program can be cut into such."""
        method, program = self._method, self._whole.program
        try:
            with method.budget.phase("divide"):
                division = divide(program.sdfg, program.dataset.scalars, method.rules)
            with method.budget.phase("recording"):
                found, skipped = motifs.record(method.lab, program, division)
        except TunerError:
            raise
        except Exception as error:
            note = f"the program is large, but is searched as a whole: {describe(error)}"
            self._whole.notes.append(note)
        else:
            campaign = MotifCampaign(method, self._whole, division, found)
            self.account = MotifAccount(campaign, division.skipped | skipped)

    def findings(self, origin: Origin) -> tuple[Selection, dict[str, Any]]:
        """The result, and the report's content."""
        account, whole = self.account, self._whole
        notes = list(dict.fromkeys([*whole.floor.notes, *whole.oracle.notes, *whole.notes]))
        chosen = replace(account.campaign.result, notes=notes)
        if not chosen.steps:
            chosen.sdfg = dace_quirks.clone(chosen.sdfg)
            protection.keep_atomics_out(chosen.sdfg)
        cutouts = account.cutouts()
        is_tried = any(each["candidates"][1:] for each in [*cutouts, *Account(whole).cutouts()])
        if not is_tried:
            why = "no transform changes this program, within the space and the limit on candidates"
            why = whole.notes[-1] if whole.notes else why
            chosen.verdict = Verdict(f"nothing was tried: {why}")
        data = findings.document(
            whole.lab,
            whole.program,
            chosen,
            whole.budget,
            origin,
            cutouts,
            account.skipped(),
            applied=True,
            changes=account.changes(),
        )
        data["summary"] |= {"oracle": whole.oracle.name, "tried": is_tried}
        data["crashes"] = findings.crashes(account.crashes())
        return chosen, data | account.baselines() | self._insights
