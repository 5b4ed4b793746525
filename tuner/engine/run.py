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
from tuner.apply.confirm import RecordedProgram, Verdict
from tuner.engine import findings, motifs
from tuner.engine.account import Account
from tuner.engine.campaign import Campaign, too_short
from tuner.engine.context import TuneContext, constant_copy
from tuner.engine.gpu_campaign import GpuCampaign, Start
from tuner.engine.inputs import Inputs, Origin
from tuner.engine.motif_account import MotifAccount
from tuner.engine.motif_campaign import MotifCampaign
from tuner.engine.oracle import Oracle
from tuner.engine.selection import Selection
from tuner.errors import TunerError, describe
from tuner.measure.measurer import open_measurer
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
from tuner.stages.stages import TREE

#: A confirmation that is under way may overrun the budget by this part of it.
_GRACE = 0.07
#: Of the time to search a large program, this part is for its loop tree, and the rest for motifs.
_FOR_THE_TREE = 0.6
#: A large program that takes over this part of the budget to lift is left to its motifs.
_FOR_LIFTING = 0.15
#: One that takes over this part gets no copy with constant sizes, which would double every build.
_FOR_TWO_TREES = 0.01


@dataclass(frozen=True)
class Result:
    """The tuned program, which is an unchanged copy where nothing gained, and its report."""

    sdfg: SDFG
    report: Report

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


@dataclass(frozen=True)
class TuneOptions:
    """What a caller asks for. The rest is as in `TuneContext`."""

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
    options: TuneOptions,
    sdfg: SDFG,
    given: Inputs,
    executor: Executor | None,
    report_path: str | os.PathLike[str] | None,
) -> Result:
    start, clock = Start.of(sdfg) if options.on_gpu else None, options.budget
    first = start.on_gpu if start else sdfg
    with open_measurer(first, executor=executor, tolerances=options.rules.tolerances) as measurer:
        path = reports.prepare_path(report_path, sdfg.name)
        program = RecordedProgram(
            measurer, sdfg, given.dataset(sdfg, measurer.scratch), start and start.stand_in
        )
        rules = options.rules.bound_to(program.sdfg, program.dataset.scalars)
        known = library.stored(measurer.store) if options.patterns is None else options.patterns
        context = TuneContext(
            measurer, clock, rules, options.strategy, known, options.limit, options.hints
        )
        with clock.phase("headers"), measurer.turn:
            # Slow once after installing, which must not pass for the cost of every build.
            measurer.builder.toolchain.header_flags()
        run = _Run(
            context, program, Oracle(measurer, clock, program, given, options.function), start
        )
        run.until_deadline()
        learnt = run.account.campaign.patterns(clock.seconds if run.is_finished else 0)
        chosen, data = run.findings(given.origin)
        origin = {"tuner": "tune", "exact": context.exact}
        data["patterns"] = [origin | {"pattern": pattern.to_json()} for pattern in learnt]
        data["space"] = as_document(options.rules)
        versions = guard.versions(data["confirmed"])
        report = reports.write(data, path, chosen.sdfg, versions)
        if options.patterns is None and not measurer.was_disturbed:
            library.keep(measurer.store, learnt)
        return Result(check_calls(chosen.sdfg), report)


class _Run:
    """It can be stopped at any point, and still has a right program and an account of itself."""

    def __init__(
        self, context: TuneContext, program: RecordedProgram, oracle: Oracle, start: Start | None
    ) -> None:
        self._context, self._is_large = context, start is None and partition.is_large(program.sdfg)
        #: Whether the tree of the whole program goes first, and its graph is not searched whole.
        self._prefers_tree = self._is_large or (
            not start and partition.has_many_loops(program.sdfg)
        )
        if start:
            self._whole: Campaign = GpuCampaign(context, program, oracle, start)
        else:
            # Each motif of a large program gets its own constant sizes.
            task = context.task(program, specializes=not self._prefers_tree)
            self._whole = Campaign(context, task, oracle)
        self.account: Account | MotifAccount = Account(self._whole)
        self._insights: dict[str, Any] = {"gains": [], "still_slow": []}
        self.is_finished = False

    def until_deadline(self) -> None:
        budget, notes = self._context.budget, self._whole.notes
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
        has_tree = self._prefers_tree and self._lift()
        self._whole.open(before_tree=has_tree)
        if has_tree and not self._is_large:
            self._whole.run_tree(1)
            self._whole.settle()
            self.is_finished = True
            return
        if self._is_large:
            if has_tree:
                self._whole.run_tree(_FOR_THE_TREE)
            self._whole.settle()
            if self._context.budget.left < self._whole.settling:
                self._whole.notes.append(too_short(self._context.budget))
                return
            self._divide()
        campaign = self.account.campaign
        campaign.run()
        if campaign.result is self._whole.result and self._whole.has_own_result:
            self.account = Account(self._whole)
        self.is_finished = True

    def _lift(self) -> bool:
        """Whether the tree holds a large program as a whole. Its cost grows only with the size."""
        space, budget = self._whole.task.space, self._context.budget

        def lift() -> None:
            with budget.phase("lifting"):
                start = budget.spent
                if TREE in space.routes:
                    has_time = budget.spent - start < _FOR_TWO_TREES * budget.seconds
                    space.keep_to_tree(constant_copy(self._whole.program) if has_time else None)

        try:
            within(_FOR_LIFTING * budget.seconds, lift)
        except OutOfTime:
            return False
        return TREE in space.routes

    def _divide(self) -> None:
        """Go on with the motifs, if the program can be cut into such."""
        context, program = self._context, self._whole.program
        try:
            with context.budget.phase("divide"):
                division = divide(program.sdfg, program.dataset.scalars, context.rules)
            with context.budget.phase("recording"):
                found, skipped = motifs.record(context.measurer, program, division)
        except TunerError:
            raise
        except Exception as error:
            note = f"the program is large, but is searched as a whole: {describe(error)}"
            self._whole.notes.append(note)
        else:
            campaign = MotifCampaign(context, self._whole, division, found)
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
            whole.measurer,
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
        data["remarks"] = findings.remarks(account.remarks())
        return chosen, data | account.baselines() | self._insights
