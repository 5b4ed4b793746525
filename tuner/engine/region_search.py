"""The tasks of a tuner: a round over its regions, or for `transfer` one round after another."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tuner.apply import recipe
from tuner.apply.confirm import RecordedProgram
from tuner.engine import carried
from tuner.engine.matcher import Matcher
from tuner.engine.plan import follow_plan
from tuner.engine.region_tuner import RegionTuner
from tuner.engine.restricted import LEFT_OUT
from tuner.engine.run import Run, TuningJob, open_run
from tuner.engine.tasks.proposed import Proposer
from tuner.engine.tasks.regions import RegionTasks
from tuner.engine.tasks.task_set import Selection
from tuner.engine.versus_dace import lead_over_dace
from tuner.engine.workload import Place
from tuner.measure.batch import Effort
from tuner.patterns.pattern import Pattern
from tuner.reporting.report import Report


class RegionSearch:
    """With `patterns`, only the `k` best of those are tried on each region that they match."""

    def __init__(
        self,
        tuner: RegionTuner,
        effort: Effort,
        patterns: Sequence[Pattern] | None = None,
        k: int = 5,
    ) -> None:
        self._tuner, self._effort, self.rules = tuner, effort, tuner._rules
        self._matcher = None if patterns is None else Matcher(tuner, patterns, k)
        self._proposer: Proposer = tuner
        self._rounds: list[RegionTasks] = []
        #: What the user should hear of once the run is over, since warnings are off until then.
        self.doubts: list[str] = []

    def carry_out(self, job: TuningJob, notes: Sequence[str] = (), *, apply: bool) -> Report:
        """A run of its own. With patterns, it goes on with each result until nothing gains."""
        with open_run(job) as run:
            selector, program, base = run.selector, run.program, None
            run.context.notes.extend(notes)
            while True:
                regions = self.add_round(run, program, base)
                is_finished = run.until_deadline(functools.partial(self._search, run, regions))
                regions.close()
                if not (self._matcher and is_finished and regions.accepted):
                    break
                base = selector.result
                program = RecordedProgram(run.context.measurer, base.sdfg, program.dataset)
            selector.measure_gain()
            result = selector.result
            if result.winners:
                lead = lead_over_dace(run.context, run.program, result)
                selector.result = replace(result, verdict=replace(result.verdict, over_dace=lead))
            run.measure_memory()
            run.context.notes.extend(self.doubts)
            data = run.describe(run.task_sets, applied=apply)
            report = run.write(data | {"patterns": self.patterns(run)})
            if apply and result.steps:
                recipe.commit(job.sdfg, result.sdfg, result.steps, run.context.transforms)
        return report

    def _search(self, run: Run, regions: RegionTasks) -> None:
        self.prepare(regions)
        run.search(regions)

    def add_round(self, run: Run, program: RecordedProgram, base: Selection | None) -> RegionTasks:
        """The tasks for the tuner's regions in `program`, which are not recorded yet."""
        context, tuner = run.context, self._tuner
        is_first = not any(regions in run.task_sets for regions in self._rounds)
        if is_first:
            context.transforms[tuner._transform] = tuner.rewrite
            sizes = program.dataset.scalars
            self._proposer = tuner._restricted(self._matcher, run.job.sdfg, sizes, self.doubts)
            if self._matcher is None and not run.task_sets:
                self._proposer = follow_plan(
                    context.measurer, program, self._proposer, context.notes
                )
        if program is not run.program or tuner.sdfg is not run.job.sdfg:
            tuner = tuner._retargeted(program.sdfg)
        if self._matcher:
            self._matcher.begin_round()
        regions = RegionTasks(context, program, self._proposer, list(tuner.cutouts()), base)
        if is_first:
            regions.skipped |= dict.fromkeys(map(Place.of, tuner._passed_over()), LEFT_OUT)
        self._rounds.append(run.add(regions))
        return regions

    def prepare(self, regions: RegionTasks) -> None:
        regions.prepare(self._effort, self._matcher.is_new if self._matcher else lambda _: True)

    def patterns(self, run: Run) -> list[dict[str, Any]]:
        """For the report."""
        tasks = [task for each in self._rounds for task in each.tasks]
        return carried.entries(self._tuner, tasks, run.context.measurer.environment)
