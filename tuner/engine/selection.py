"""Put the tasks' winners together, and keep the best program that is confirmed as a whole."""

import contextlib
import json
from dataclasses import replace
from typing import Any, NamedTuple

import dace
from dace import SDFG

from tuner import dace_quirks
from tuner.apply import checked, protection
from tuner.apply.comparison import Lead, Verdict
from tuner.apply.confirm import CERTAIN_RATIO, RecordedProgram
from tuner.apply.recipe import Step
from tuner.cutouts.regions import Region, address_of
from tuner.engine.context import TuneContext
from tuner.engine.floor import Floor
from tuner.engine.oracle import Oracle
from tuner.engine.tasks.task import TuningTask, Winner
from tuner.engine.tasks.task_set import Selection, TaskSet
from tuner.errors import Illegal, describe
from tuner.reporting.headline import NO_PIPELINE
from tuner.search.deadline import OutOfTime, within
from tuner.search.significance import GAIN_RATIO

#: The most whole programs to build in search of the winners that spoil a result.
_ATTEMPTS = 6
_BEHIND = "an earlier result was faster"


class _Replaced(NamedTuple):
    """What stood before a result of `by`, and comes back if that is withdrawn."""

    result: Selection
    source: TaskSet[Any] | None
    by: TaskSet[Any]
    accepted: dict[TuningTask, Winner]


class WinnerSelector:
    """`result` is right at any moment, so a run may be stopped at any point."""

    def __init__(self, context: TuneContext, program: RecordedProgram, oracle: Oracle) -> None:
        self._budget, self._notes, self._memory = context.budget, context.notes, context.memory
        self._program, self._oracle = program, oracle
        self.start_from(Selection(program.sdfg, Verdict("no candidate beat its baseline")))
        #: The set whose winners came last into the result.
        self.source: TaskSet[Any] | None = None
        #: With one, a result keeps the promises of `tune`: it is no slower than DaCe's pipelines,
        #: is protected against overlap and threads, and is confirmed as it is read from a file.
        self.floor: Floor | None = None
        self._last_seconds = 0.0

    def start_from(self, selection: Selection) -> None:
        """It is the result as long as no winner is accepted."""
        self.start = self.result = selection
        self._replaced: list[_Replaced] = []

    @property
    def has_own_result(self) -> bool:
        """Whether the result is more than one of DaCe's pipelines."""
        return any(winner.pipeline is None for winner in self.result.winners)

    def settle(self, task_set: TaskSet[Any]) -> None:
        """Confirm all new winners together. If that fails, keep adding the halves that pass.

        A winner that fails alone gives way to its task's next recipe.
        """
        budget, started = self._budget, self._budget.spent
        unconfirmed = "the run ended before a faster candidate was confirmed"
        earlier = self.result.verdict.reason
        if not self.result.winners and task_set.is_at_stake:
            self._explain(unconfirmed)
        with budget.phase("confirm"):
            found = sorted(task_set.winners(), key=lambda each: -each[0].saving_ms)
            task_set.settled |= {leader.entry for leader in task_set.leaders()}
            new = [each for each in found if each[0] not in task_set.accepted.values()]
            pending, attempts = [new] if new else [], 0
            while pending and attempts < _ATTEMPTS:
                group = pending.pop(0)
                together = task_set.accepted | {first.task: first for first, *_ in group}
                if task_set.is_progress(together.values()):
                    if self.result.winners and not self._has_time_for(task_set, together):
                        self._notes.append("the budget left no time to confirm further winners")
                        break
                    attempts += 1
                    if (reason := self._confirm(task_set, together)) is None:
                        continue
                    if group[1:] and reason == _BEHIND and not self._builds_on_result(task_set):
                        break  # Half of these winners would be further behind.
                    if group[1:]:
                        pending += [group[: len(group) // 2], group[len(group) // 2 :]]
                    else:
                        task_set.refuse(group[0][0], reason)
                if len(group) == 1 and group[0][1:]:
                    pending.append([group[0][1:]])
        if self.result.verdict.reason == unconfirmed:
            self._explain(earlier)
        if new:
            task_set.settling = budget.spent - started

    def _builds_on_result(self, task_set: TaskSet[Any]) -> bool:
        return task_set is self.source or task_set.base is self.result

    def measure_gain(self, fallback: TaskSet[Any] | None = None) -> None:
        """Time the final result further, as far as the budget allows.

        If it fails, the next best of its set get their chance, and then those of the `fallback`.
        """
        budget = self._budget
        with contextlib.suppress(OutOfTime), budget.phase("confirm"):
            while (source := self.source) and (reason := within(budget.left, self._time_further)):
                self._withdraw(source, reason)
                self._settle_anew(source)
                if fallback and fallback is not source and not self.has_own_result:
                    self._settle_anew(fallback)

    def compare_with_best_pipeline(self) -> None:
        """A pipeline that was confirmed early stays the result if time ends before a better one."""
        best, winners = self.floor and self.floor.best, self.result.winners
        if not best or not winners or self.has_own_result:
            return
        if 0 < (ratio := best[1].cost / winners[-1].entry.cost) < GAIN_RATIO:
            verdict = replace(self.result.verdict, over_dace=Lead.of(best[0], [1 / ratio]))
            self.result = replace(self.result, verdict=verdict)

    def _time_further(self) -> str | None:
        """Returns why the result cannot stand, if it cannot."""
        old = self.result.verdict
        if old.comparison is None:
            return None
        if self.floor and old.comparison.lead and (unsafe := self.floor.with_persistent_arrays()):
            old.comparison.add_unsafe_rival(unsafe)
        new = self._program.time_further(old.comparison, self._has_time_to_confirm)
        if new.reason is None:
            if old.over_dace and not new.over_dace:
                new = _without_rival(new, old.over_dace.pipeline)
            self.result = replace(self.result, verdict=new)
        return new.reason

    def _withdraw(self, task_set: TaskSet[Any], reason: str) -> None:
        """Go back to the last result without its winners."""
        self._notes.append(f"the result was withdrawn: {reason}")
        suspects = {winner.entry for winner in task_set.accepted.values()}
        for task, winner in task_set.accepted.items():
            task.leaderboard.disqualify(winner.entry, reason)
        while any(winner.entry in suspects for winner in self.result.winners):
            last = self._replaced.pop()
            self.result, self.source, last.by.accepted = last.result, last.source, last.accepted
        if not self.result.winners:
            self._explain(reason)

    def _settle_anew(self, task_set: TaskSet[Any]) -> None:
        task_set.settled.clear()
        within(self._budget.overtime, lambda: self.settle(task_set))

    def _has_time_to_confirm(self) -> bool:
        return self._budget.left > self._program.confirmation_seconds

    def _has_time_for(self, task_set: TaskSet[Any], winners: dict[TuningTask, Winner]) -> bool:
        """Far ahead of the result, one process is enough to confirm a winner."""
        earlier = task_set.accepted
        is_far_ahead = all(
            task in earlier and winner.entry.cost < CERTAIN_RATIO * earlier[task].entry.cost
            for task, winner in winners.items()
        )
        return self._budget.overtime >= (0.3 if is_far_ahead else 0.75) * self._last_seconds

    def _confirm(self, task_set: TaskSet[Any], winners: dict[TuningTask, Winner]) -> str | None:
        """Returns why they are not the new result, if they are not."""
        started, (first, *others) = self._budget.spent, winners.values()
        try:
            sdfg, steps = task_set.assemble([first, *others])
            steps = [*task_set.base.steps, *steps]
            if self.floor is None:
                whole = address_of(Region(sdfg))
                steps += [Step(name, whole, None) for name in protection.hide_zeros(sdfg)]
                checked.check_rewritten(sdfg, [step.transform for step in steps])
                key, built = self._program.identity.variant(sdfg), sdfg
                verdict = self._program.confirm(sdfg, key)
            else:
                key, built = self._protect_and_save(sdfg)
                verdict = self._verdict_beside_floor(self.floor, key, built, first.pipeline)
            verdict = self._oracle.vouch(verdict, built)
            if verdict.reason is None and (
                why := self._memory.objection(self._program, key, built)
            ):
                verdict = Verdict(why)
        except Illegal as reason:
            verdict = Verdict(str(reason))
        self._last_seconds = self._budget.spent - started
        if verdict.reason is None and self._is_behind(task_set, verdict):
            verdict = Verdict(_BEHIND)
        if verdict.reason is None:
            kept = [*task_set.base.winners, first, *others]
            self._replaced.append(_Replaced(self.result, self.source, task_set, task_set.accepted))
            self.result = Selection(sdfg, verdict, steps, kept, (key, built))
            self.source, task_set.accepted = task_set, winners
            return None
        what = f"the winners of {len(winners)} regions were" if others else None
        what = what or f"candidate {first.entry.label:.200} was"
        self._notes.append(f"{what} not accepted: {verdict.reason}")
        if not self.result.winners:
            self._explain(verdict.reason)
        return verdict.reason

    def _explain(self, reason: str | None) -> None:
        self.result = replace(self.result, verdict=replace(self.result.verdict, reason=reason))

    def _is_behind(self, task_set: TaskSet[Any], verdict: Verdict) -> bool:
        """A set's later winners have beaten its earlier ones side by side, which counts for more
        than two confirmations at different times. So has every result with DaCe's pipeline."""
        standing = self.result.verdict
        if task_set is self.source:
            return len(task_set.tasks) > 1 and verdict.interval[1] < standing.interval[0]
        return self.has_own_result and verdict.speedup < standing.speedup

    def _protect_and_save(self, sdfg: SDFG) -> tuple[str, SDFG]:
        """Protects it in place. Returns a key, and it as stock DaCe reads it from a file."""
        try:
            protection.protect(sdfg, self._program.sdfg)
            return f"saved {self._program.identity.variant(sdfg)}", reloaded(sdfg)
        except Exception as error:
            raise Illegal(f"it does not survive saving: {describe(error)}") from None

    def _verdict_beside_floor(
        self, floor: Floor, key: str, sdfg: SDFG, pipeline: str | None
    ) -> Verdict:
        rival = None if pipeline else floor.rival
        verdict = self._program.confirm(sdfg, key, rival, self._has_time_to_confirm)
        if pipeline or (rival is None and floor.best):
            return _without_rival(verdict, pipeline or NO_PIPELINE)
        return verdict


def _without_rival(verdict: Verdict, pipeline: str) -> Verdict:
    """The result is that pipeline's own, or no pipeline beats the untouched program."""
    gain = (verdict.speedup, verdict.interval) if pipeline == NO_PIPELINE else ()
    return replace(verdict, over_dace=Lead(pipeline, *gain))


def reloaded(sdfg: SDFG) -> SDFG:
    with dace.config.set_temporary("testing", "deserialize_exception", value=True):
        again = SDFG.from_json(json.loads(dace.serialize.dumps(sdfg.to_json())))
    dace_quirks.validate(again)
    return again
