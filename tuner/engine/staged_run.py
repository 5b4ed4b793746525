"""The tasks of `tune` on one set of inputs, in their order: the whole program, then its motifs."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dace import SDFG

from tuner.apply.confirm import RecordedProgram
from tuner.apply.recipe import Step
from tuner.engine.explain.insights import insights
from tuner.engine.floor import ALL_PIPELINES
from tuner.engine.preparation import Preparation
from tuner.engine.region_search import RegionSearch
from tuner.engine.run import Run
from tuner.engine.tasks.gpu_program import GpuMotifTasks, GpuProgram, Start
from tuner.engine.tasks.motifs import MotifTasks
from tuner.engine.tasks.regions import RegionTasks
from tuner.engine.tasks.staged import StagedSearch
from tuner.engine.tasks.task_set import Selection
from tuner.engine.tasks.whole_program import WholeProgram
from tuner.errors import TunerError, describe
from tuner.patterns import partition
from tuner.patterns.pattern import Pattern
from tuner.search.deadline import OutOfTime, within
from tuner.search.significance import GAIN_RATIO
from tuner.space.pins import pinned
from tuner.stages.stages import TREE

#: DaCe's pipelines get this part of the budget where a large program's tree comes next.
_BEFORE_TREE = 0.2
#: On a huge program the quickest of them takes at least this many times as long as lifting.
_LEAST_FOR_A_PIPELINE = 15
#: Of the time to search a huge program, this part is for its loop tree, and the rest for motifs.
_FOR_THE_TREE = 0.6
#: A large program that takes over this part of the budget to lift is left to its motifs.
_FOR_LIFTING = 0.15
#: One that takes over this part gets no copy with constant sizes, which would double every build.
_FOR_TWO_TREES = 0.004
#: Confirming replays, saves and builds each tree again, in this many times its first candidate.
_CONFIRMING_A_TREE = 2.5


class StagedRun:
    def __init__(
        self, run: Run, search: StagedSearch, tuners: Sequence[RegionSearch], start: Start | None
    ) -> None:
        rules = search.rules.bound_to(run.program.sdfg, run.program.dataset.scalars)
        self._pins: tuple[SDFG, list[Step]] | None = None
        if rules.pins:
            with_pins, steps, rules = pinned(run.program.sdfg, rules)
            self._pins = with_pins, steps
        self._run, self._search = run, replace(search, rules=rules)
        self._tuners, self._start = tuners, start
        self._budget, self._selector = run.job.budget, run.selector
        sdfg = run.program.sdfg
        self._is_large = partition.is_large(sdfg)
        #: Whether the tree of the whole program goes first, and its graph is not searched whole.
        self._prefers_tree = self._is_large or partition.has_many_loops(sdfg)
        self._untouched = self._whole(run.program)
        self._last: WholeProgram | MotifTasks = self._untouched
        first = self._untouched.leaderboard.unchanged.draft
        self._selector.start_from(
            replace(self._selector.result, sdfg=first.sdfg, steps=first.steps)
        )
        self._selector.floor = self._untouched.floor
        self._insights: dict[str, Any] = {}
        #: The result that those are about, and the seconds of a search that came to its end.
        self._explained, self._allowed = self._selector.result, 0.0

    def _whole(self, program: RecordedProgram, base: Selection | None = None) -> WholeProgram:
        context, search, start = self._run.context, self._search, self._start
        whole = (
            GpuProgram(context, program, search, start, base)
            if start
            else WholeProgram(context, program, search, base)
        )
        if not self._prefers_tree:  # Each motif of a large program gets its own constant sizes.
            whole.task.specialize()
        return self._run.add(whole)

    @property
    def _staged(self) -> WholeProgram | MotifTasks:
        """The set that the report shows: that of the result, or else the last one searched."""
        source = self._selector.source
        is_outranked = isinstance(self._last, MotifTasks) and not self._selector.has_own_result
        if isinstance(source, WholeProgram | MotifTasks) and not is_outranked:
            return source
        return self._last

    def search(self) -> None:
        if self._run.until_deadline(self._search_all):
            self._explained, self._allowed = self._selector.result, self._budget.seconds
            with contextlib.suppress(OutOfTime):
                within(self._budget.left, lambda: self._insights.update(insights(self._staged)))
        self._selector.measure_gain(None if self._pins else self._untouched)
        self._selector.compare_with_best_pipeline()

    def patterns(self) -> list[Pattern]:
        return self._staged.patterns(self._allowed)

    @property
    def is_exact(self) -> bool:
        """Whether those patterns are of candidates that keep every rounding."""
        return all(task.space.is_exact for task in self._staged.tasks)

    def _search_all(self) -> None:
        untouched = self._untouched
        has_tree = self._prefers_tree and self._lift(untouched)
        are_out_of_reach = has_tree and self._are_pipelines_out_of_reach
        if are_out_of_reach:
            self._run.context.notes.append(
                "DaCe's pipelines were left out, as none would finish in its part of the budget"
            )
        if are_out_of_reach or self._pins:  # The pipelines' results would lack the pins.
            for name in untouched.task.space.baseline_names:
                untouched.task.space.drop(name)
        is_searched = not (self._pins or self._tuners or self._prefers_tree)
        share = _BEFORE_TREE if has_tree else ALL_PIPELINES
        untouched.open(self._run.oracle, share, is_searched=is_searched)
        if untouched.is_stand_in_at_stake:
            self._selector.settle(untouched)
        untouched.race_pipelines(self._run.oracle)
        # With time to spare, the first candidates come before it: they are likely to replace it.
        is_short = self._budget.left < 4 * untouched.reserve and not has_tree
        if is_short and untouched.leaderboard.leader.cost < untouched.checkpoint:
            self._selector.settle(untouched)
        whole = self._last = self._prepared()
        self._search_whole(whole, has_tree)
        if whole.needs_exactness:
            whole = self._last = self._exact_twin(whole)
            self._search_whole(whole, has_tree)
        self._selector.settle(whole)
        if not self._selector.has_own_result and not self._pins:
            self._selector.settle(untouched)
        if self._is_large:
            self._search_motifs(whole)

    def _search_whole(self, whole: WholeProgram, has_tree: bool) -> None:
        if has_tree and (whole is self._untouched or self._lift(whole)):
            is_huge = partition.is_huge(whole.program.sdfg)
            self._search_tree(whole, _FOR_THE_TREE if is_huge else 1)
        elif not self._is_large:
            self._run.search(whole)

    def _exact_twin(self, whole: WholeProgram) -> WholeProgram:
        """The same program for the rest of the search, whose candidates keep every rounding."""
        self._run.context.notes.append(
            "the program amplifies rounding errors, so the search went on with candidates that "
            "keep every rounding"
        )
        rules = replace(self._search.rules, exact=True)
        self._search = replace(self._search, rules=rules)
        twin = self._whole(whole.program, whole.base)
        twin.leaderboard.take_failures(whole.leaderboard)
        twin.pace = whole.pace
        return twin

    @property
    def _are_pipelines_out_of_reach(self) -> bool:
        """The time that they would use up may be just what confirming the tree's result needs."""
        least = _LEAST_FOR_A_PIPELINE * self._budget.phases["lifting"]
        is_huge = partition.is_huge(self._run.program.sdfg)
        return is_huge and _BEFORE_TREE * self._budget.seconds < least

    def _prepared(self) -> WholeProgram:
        """The program with the pins, and with the user's winners unless it does better without."""
        run, untouched, preparation = self._run, self._untouched, Preparation(self._run)
        if self._pins:
            preparation.pin(*self._pins)
        preparation.run_tuners(self._tuners)
        if preparation.program is run.program:
            return untouched
        rewritten = self._whole(preparation.program, preparation.base)
        rewritten.pace = untouched.pace
        if self._prefers_tree or self._pins:
            return rewritten
        # A rewrite may close a route to ours, so the first candidates of both programs decide.
        for whole in (rewritten, untouched):
            run.scheduler.search(whole, rounds=1)
        is_behind = untouched.task.remaining_ms < GAIN_RATIO * rewritten.task.remaining_ms
        return untouched if is_behind else rewritten

    def _lift(self, whole: WholeProgram) -> bool:
        """Whether the tree holds a large program as a whole. Its cost grows only with the size."""
        space, budget = whole.task.space, self._budget

        def lift() -> None:
            with budget.phase("lifting"):
                start = budget.spent
                if TREE in space.routes:
                    space.routes = (TREE,)
                    if budget.spent - start < _FOR_TWO_TREES * budget.seconds:
                        whole.task.specialize()

        try:
            within(_FOR_LIFTING * budget.seconds, lift)
        except OutOfTime:
            return False
        return TREE in space.routes

    def _search_tree(self, whole: WholeProgram, share: float) -> None:
        """Its candidates build far faster than the graph, which only a confirmation needs."""
        pace, lifting = whole.pace, self._budget.phases["lifting"]
        if not whole.is_at_stake or self._budget.left > 1.5 * pace + 2 * lifting:
            whole.pace, whole.settling = min(pace, max(lifting, 0.05)), 1.5 * pace
            started, left = self._budget.spent, self._budget.left
            self._run.scheduler.search(whole, share, rounds=1)
            first, trees = self._budget.spent - started, 1 + bool(whole.task.space.constant)
            whole.pace = first  # A batch that overruns its share is lost whole.
            whole.settling += _CONFIRMING_A_TREE * trees * first
            if left < math.inf and (rest := self._budget.left) > 0:
                share = max(0.0, 1 - (1 - share) * left / rest)
            self._run.search(whole, share)
            whole.pace = pace

    def _has_time_for_motifs(self, whole: WholeProgram) -> bool:
        """Against a result of the tree's they need a real search, and more than the unused reserve
        of one that has run into the deadline."""
        if not self._selector.has_own_result:
            return self._budget.left >= whole.settling
        return not self._run.scheduler.shortage and self._budget.left >= 3 * whole.settling

    def _search_motifs(self, whole: WholeProgram) -> None:
        run = self._run
        if not self._has_time_for_motifs(whole):
            run.scheduler.stop_because("the budget left no time to divide the program into motifs")
            return
        result_ms = run.program.median_ms / self._selector.result.verdict.speedup
        to_beat_ms = result_ms if self._selector.has_own_result else math.inf
        kind = GpuMotifTasks if self._start else MotifTasks
        try:
            motifs = self._last = run.add(kind(whole, self._search, to_beat_ms))
        except TunerError:
            raise
        except Exception as error:
            note = f"the program is large, but is searched as a whole: {describe(error)}"
            run.context.notes.append(note)
            run.search(whole)
            return
        run.scheduler.search(motifs)
        if motifs.is_outrun:
            run.context.notes.append(
                "the motifs were given up, as their candidates were far behind the whole program's"
            )
            return
        motifs.follow()
        run.search(motifs)

    def describe(self) -> dict[str, Any]:
        run, result = self._run, self._selector.result
        if self._pins and not result.steps:
            run.context.notes.append(
                "the pins were not applied, as the run ended before their check"
            )
        if result.steps and (untimed := [each.name for each in self._untouched.floor.rivals]):
            run.context.notes.append(
                f"the run ended before DaCe's {' and '.join(untimed)} could be timed, so "
                '"DaCe\'s best" is the best of the other pipelines'
            )
        rounds = [each for each in run.task_sets if isinstance(each, RegionTasks)]
        data = run.describe([*rounds, self._staged], applied=True)
        entries = self._untouched.task.baselines
        timed = {n: e for n, e in entries.items() if e.outcome is not None or e.cost < math.inf}
        data["baselines"] = {name: 1 / entry.cost or None for name, entry in timed.items()}
        # With several sets of inputs, another program may have become the result.
        is_explained = result.sdfg is self._explained.sdfg
        return data | {"gains": [], "still_slow": []} | (self._insights if is_explained else {})
