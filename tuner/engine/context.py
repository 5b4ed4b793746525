"""How one call of `tune` searches, whether over a whole program or over each of its motifs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import guard
from tuner.apply.confirm import RecordedProgram
from tuner.engine.leaderboard import Leaderboard
from tuner.engine.task import TuningTask, recorded_sizes
from tuner.measure.measurer import Measurer
from tuner.patterns.advice import Advice, WarmStart
from tuner.patterns.pattern import Pattern, Setting
from tuner.search.budget import Budget
from tuner.search.strategies import Strategy
from tuner.space.rules import Rules
from tuner.stages.draft import Draft
from tuner.stages.stages import Space


@dataclass(frozen=True)
class TuneContext:
    measurer: Measurer
    budget: Budget
    rules: Rules
    #: Makes the strategy that follows the advice; without one, only the advice is tried.
    strategy: Callable[[], Strategy | None]
    patterns: Sequence[Pattern]
    #: The most programs to measure, and the most patterns among them.
    limit: float = math.inf
    hints: int = 3

    @property
    def exact(self) -> bool:
        return bool(self.rules.exact)

    def setting(self, program: RecordedProgram) -> Setting:
        return Setting.of(program, self.measurer.environment, exact=self.exact)

    def task(
        self, program: RecordedProgram, share: float = 1, *, specializes: bool = True
    ) -> TuningTask:
        """A search on the CPU, of a program that has a `share` of the budget."""
        scalars = program.dataset.scalars
        constant = constant_copy(program) if specializes else None
        space = Space(program.sdfg, constant, scalars, exact=self.exact, rules=self.rules)
        return self.task_in(program, space, space.general, share)

    def task_in(
        self, program: RecordedProgram, space: Space, unchanged: Draft, share: float = 1
    ) -> TuningTask:
        advice = Advice(self.patterns, self.setting(program), share * self.budget.seconds)
        leaderboard = Leaderboard(program, unchanged, self.budget)
        return TuningTask(
            space, leaderboard, WarmStart(advice, self.strategy(), self.hints), self.limit
        )


def constant_copy(program: RecordedProgram) -> SDFG | None:
    if not (sizes := recorded_sizes(program)):
        return None
    try:
        sdfg = guard.with_constant_sizes(program.sdfg, sizes)
        dace_quirks.validate(sdfg)
    except Exception:  # DaCe cannot substitute into every graph; the search goes on without.
        return None
    return sdfg
