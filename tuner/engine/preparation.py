"""What `tune` does to a program ahead of its stages: a space's pins, and the user's tuners."""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import protection
from tuner.apply.comparison import Verdict
from tuner.apply.confirm import RecordedProgram
from tuner.apply.recipe import Step
from tuner.engine.region_search import RegionSearch
from tuner.engine.run import Run
from tuner.engine.tasks.regions import RegionTasks
from tuner.engine.tasks.task import Winner
from tuner.engine.tasks.task_set import Selection
from tuner.errors import Illegal, TunerError
from tuner.measure.requests import Request
from tuner.search.deadline import OutOfTime, within

#: The user's tuners together get this part of the time that DaCe's pipelines leave.
_FOR_TUNERS = 0.4


class Preparation:
    """`program` is the untouched one after the steps of `base`. It is right on the inputs."""

    def __init__(self, run: Run) -> None:
        self._run, self._budget = run, run.job.budget
        self.program, self.base = run.program, Selection(run.program.sdfg, Verdict(None))

    def pin(self, sdfg: SDFG, steps: list[Step]) -> None:
        """The pinned program is also the result from now on, even if it is slower."""
        try:
            self.program, self.base = self._checked(sdfg, steps, [])
        except Illegal as reason:
            raise TunerError(f"The program fails with the pins of the space: {reason}") from None
        protected = dace_quirks.clone(sdfg)
        protection.protect(protected, self._run.program.sdfg)
        verdict = replace(self.base.verdict, reason="no candidate beat the program with its pins")
        self._run.selector.start_from(Selection(protected, verdict, steps))

    def run_tuners(self, tuners: Sequence[RegionSearch]) -> None:
        """Each works on what the one before has left."""
        budget, left = self._budget, self._budget.left
        for number, search in enumerate(tuners, 1):
            regions = search.add_round(self._run, self.program, self.base)
            leaving = left * (1 - _FOR_TUNERS * number / len(tuners))
            share = 1 - leaving / budget.left if 0 < budget.left < math.inf else 1
            with contextlib.suppress(OutOfTime):
                within(share * budget.left, functools.partial(search.prepare, regions))
                self._run.scheduler.search(regions, share)
                self._adopt(regions)
            regions.close()

    def _adopt(self, regions: RegionTasks) -> None:
        """Its winners need not beat DaCe's pipelines yet, but must speed the program up."""
        if not (winners := [first for first, *_ in regions.winners()]):
            return
        try:
            sdfg, steps = regions.assemble(winners)
            program, base = self._checked(
                sdfg, self.base.steps + steps, self.base.winners + winners
            )
            if program.median_ms > self.program.median_ms:
                raise Illegal("the whole program was not faster")
        except Illegal as reason:
            self._run.context.notes.append(f"a tuner's winners were not accepted: {reason}")
        else:
            self.program, self.base = program, base

    def _checked(
        self, sdfg: SDFG, steps: list[Step], winners: list[Winner]
    ) -> tuple[RecordedProgram, Selection]:
        """Raises `Illegal` if it is wrong."""
        measurer, original = self._run.context.measurer, self._run.program
        key = original.identity.variant(sdfg)
        with self._budget.phase("confirm"):
            outcome = measurer.check(Request(original.running, {key: sdfg}), rounds=5)[key]
        if not outcome.ok:
            raise Illegal(f"on the whole program: {outcome.status}: {outcome.reason}")
        fault = self._run.oracle.vouch(Verdict(None), sdfg).reason
        if fault := fault or self._run.context.memory.objection(original, key, sdfg):
            raise Illegal(fault)
        program = RecordedProgram(measurer, sdfg, original.dataset)
        program.median_ms = outcome.ratio * original.running_ms
        speedup = original.median_ms / program.median_ms
        return program, Selection(sdfg, Verdict(None, speedup, (speedup, speedup)), steps, winners)
