"""Give each batch of candidates to the tasks with the most left to gain, within the budget."""

import functools
import math
from typing import Any

from tuner.engine import races
from tuner.engine.context import TuneContext
from tuner.engine.leaderboard import Entry
from tuner.engine.selection import WinnerSelector
from tuner.engine.tasks.task import TuningTask
from tuner.engine.tasks.task_set import TaskSet
from tuner.reporting.progress import progress_bar
from tuner.search.deadline import OutOfTime, within

_CANDIDATES = "candidates"
#: Seconds that a leader may wait to be confirmed. Most searches end sooner, and so confirm once.
_PATIENCE = 20


class TaskScheduler:
    def __init__(self, context: TuneContext, selector: WinnerSelector) -> None:
        self._measurer, self._budget, self._notes = context.measurer, context.budget, context.notes
        self._selector = selector
        #: Why a search had to stop before it was done, if one had to.
        self.shortage: str | None = None

    def search(self, task_set: TaskSet[Any], share: float = 1, rounds: float = math.inf) -> None:
        """Run rounds until no task has more to try, or a `share` of the time left is used up.

        Time is kept for `WinnerSelector.settle`. Leaders that are far ahead are settled on the way.
        """
        budget = self._budget
        leaving = (1 - share) * budget.left if budget.left < math.inf else 0
        tasks, checkpoint = task_set.open_tasks(), task_set.checkpoint * task_set.accepted_cost
        if tasks and budget.left < task_set.least_seconds:
            self._cut_short(task_set, is_last=True)
            return
        settled = 0.0
        with progress_bar("Searching") as bar:
            while tasks and rounds > 0:
                # A round is stopped when it eats into the time for confirming an earlier one.
                # The first may go further, as it often gains most.
                kept = task_set.reserve * (0.8 if any(t.batches for t in task_set.tasks) else 0.4)
                seconds = budget.left - max(leaving, kept * task_set.is_at_stake)
                work = functools.partial(self._round, task_set, tasks, leaving)
                try:
                    bar.update(within(seconds, work))
                except OutOfTime:
                    self._cut_short(task_set, is_last=not leaving)
                    return
                tasks, rounds = task_set.open_tasks(), rounds - 1
                cost = task_set.cost(task_set.leaders())
                bar.set_postfix_str(f"about {1 / cost:.2f}x")
                goes_on = rounds and tasks and all(task.batches for task in tasks)
                has_time = budget.left - leaving > 4 * task_set.reserve
                is_due = budget.spent - settled > max(_PATIENCE, 2 * task_set.settling)
                if goes_on and cost < checkpoint and has_time and is_due:
                    self._selector.settle(task_set)
                    checkpoint, settled = task_set.checkpoint * cost, budget.spent

    def _round(self, task_set: TaskSet[Any], tasks: list[TuningTask], leaving: float) -> int:
        """Propose, build and race one batch. Returns how many programs were new."""
        budget = self._budget
        kept = max(task_set.reserve + task_set.held_back, leaving) + task_set.overhead
        spare = budget.left - kept
        room = int(min(task_set.batch_size, spare / task_set.pace))
        # Giving up at once gains nothing, so the first round takes place however short time is.
        if room < 1 and any(task.batches for task in task_set.tasks):
            raise OutOfTime
        deadline, before = budget.spent + spare / 2, budget.phases.get(_CANDIDATES, 0)
        fair_part = room // len(tasks)
        entrants: dict[TuningTask, list[Entry]] = {}
        with budget.phase(_CANDIDATES):
            for task in tasks:
                count = max(1, int(min(room, max(fair_part, task.least_batch))))
                entrants[task] = task_set.entrants(task, count, deadline)
                task.is_open = bool(entrants[task]) or not task.batches
                task.batches += 1
                room -= len(entrants[task])
                if room < 1 or budget.spent > deadline:
                    break
            races.side_by_side(self._measurer, [task.race(new) for task, new in entrants.items()])
        if count := sum(map(len, entrants.values())):
            seconds = budget.phases[_CANDIDATES] - before
            task_set.overhead = min(task_set.overhead, 0.75 * seconds)
            task_set.pace = max(0.05, (seconds - task_set.overhead) / max(count, 2))
        return count

    def _cut_short(self, task_set: TaskSet[Any], *, is_last: bool) -> None:
        spent, seconds = self._budget.spent, self._budget.seconds
        if not is_last:
            self._notes.append(f"a part of the search had used up its share after {spent:.0f} s")
        elif any(task.batches and task.is_tried for task in task_set.tasks):
            self.stop_because(
                f"the search ended after {spent:.0f} s, to leave time for confirming within the "
                f"budget of {seconds:g} s"
            )
        else:
            self.stop_because(
                f"the budget of {seconds:g} s is too short for a search: after {spent:.1f} s, a "
                "candidate takes longer to measure and confirm than is left"
            )
        untried = sum(not task.batches for task in task_set.tasks)
        if 0 < untried < len(task_set.tasks):
            self._notes.append(f"the budget ran out before {untried} regions were tried")

    def stop_because(self, reason: str) -> None:
        self.shortage = reason
        self._notes.append(reason)
