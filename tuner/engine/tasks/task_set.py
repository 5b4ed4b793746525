"""One way to divide a program into tasks, and to put their winners together again."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import recipe
from tuner.apply.comparison import Verdict
from tuner.apply.confirm import RecordedProgram
from tuner.apply.recipe import Step
from tuner.engine.context import TuneContext
from tuner.engine.leaderboard import Entry
from tuner.engine.tasks.task import TuningTask, Winner
from tuner.engine.workload import Place
from tuner.errors import Illegal, describe
from tuner.search.significance import GAIN_RATIO

Task = TypeVar("Task", bound=TuningTask)


@dataclass(frozen=True)
class Selection:
    """`sdfg` is a copy of the untouched program after `steps`, which hold the `winners`."""

    sdfg: SDFG
    verdict: Verdict
    steps: list[Step] = field(default_factory=list)
    winners: list[Winner] = field(default_factory=list)
    #: The form of it that was confirmed, and the key under which that was built.
    built: tuple[str, SDFG] | None = None


class TaskSet(ABC, Generic[Task]):
    """`program` is the untouched one, or what the earlier selection `base` made of it.

    It also knows what its work costs. The scheduler and the selector keep those times up to date.
    """

    #: Seconds that a batch takes to build however small it is.
    overhead = 0.0
    #: The leaders are confirmed on the way once they should leave this part of the result's time.
    checkpoint = 0.7

    def __init__(
        self, context: TuneContext, program: RecordedProgram, base: Selection | None = None
    ) -> None:
        self.context, self.measurer, self.budget = context, context.measurer, context.budget
        self.program = program
        self.base = base or Selection(program.sdfg, Verdict(None))
        self.tasks: list[Task] = []
        #: The regions that are in no task, each with the reason.
        self.skipped: dict[Place, str] = {}
        #: The winners that the whole program has confirmed, and the entries that had their chance.
        self.accepted: dict[TuningTask, Winner] = {}
        self.settled: set[Entry] = set()
        #: Seconds for one candidate, from making it to timing it; and for the last selection.
        self.pace = self.settling = 0.0

    @property
    def batch_size(self) -> int:
        """The most programs to race at once."""
        width = self.measurer.width
        return max(8, min(2 * width, 16), width)

    @property
    @abstractmethod
    def least_seconds(self) -> float:
        """With less than this left, a search cannot lead to a result."""

    @property
    @abstractmethod
    def reserve(self) -> float:
        """Seconds to keep for turning the leaders into a confirmed result."""

    @property
    def held_back(self) -> float:
        """Further seconds to keep, for other work after the search."""
        return 0

    @property
    def is_at_stake(self) -> bool:
        """Whether a leader is waiting to be confirmed."""
        boards = (task.leaderboard for task in self.tasks)
        return any(b.leader is not b.unchanged and b.leader not in self.settled for b in boards)

    @property
    def is_tried(self) -> bool:
        return any(task.is_tried for task in self.tasks)

    @property
    def total_ms(self) -> float:
        """What the tasks' shares are of. Timed alone, they can add up to more than the program."""
        return max(self.program.median_ms, sum(task.workload.total_ms for task in self.tasks))

    def cost(self, winners: Iterable[Winner]) -> float:
        """The time that the program should take with these, relative to its time without."""
        return 1 - sum(winner.saving_ms for winner in winners) / self.total_ms

    @property
    def accepted_cost(self) -> float:
        return self.cost(self.accepted.values())

    def leaders(self) -> list[Winner]:
        return [
            Winner(t, t.leaderboard.leader, t.leaderboard.leader.draft.steps) for t in self.tasks
        ]

    def open_tasks(self) -> list[Task]:
        """Those that should get another batch, the most promising first."""
        return sorted((task for task in self.tasks if task.is_open), key=lambda t: -t.promise)

    def entrants(self, task: Task, count: int, deadline: float) -> list[Entry]:
        """A task's next batch. `deadline` is the time into the run at which to stop making it."""
        return task.propose(count, lambda: self.budget.spent < deadline)

    @abstractmethod
    def winners(self) -> list[list[Winner]]:
        """For each task that gains, its recipes in the order in which to try them."""

    def is_progress(self, winners: Iterable[Winner]) -> bool:
        """Whether they should be measurably faster than the accepted ones."""
        return not self.accepted or self.cost(winners) < GAIN_RATIO * self.accepted_cost

    @abstractmethod
    def assemble(self, winners: Sequence[Winner]) -> tuple[SDFG, list[Step]]:
        """A copy of `program` with the winners, and the steps to it. May raise `Illegal`."""

    def refuse(self, winner: Winner, reason: str) -> None:
        """The whole program has failed with this winner as its only new one."""

    @property
    def why_untried(self) -> str:
        """For a set that had the time, but no candidate."""
        return "no transform changes this program, within the space and the limit on candidates"

    def replayed(self, steps: list[Step]) -> tuple[SDFG, list[Step]]:
        """The result comes from replaying its recipe, exactly as `apply_report` will."""
        sdfg = dace_quirks.clone(self.program.sdfg)
        try:
            recipe.replay(sdfg, steps, self.context.transforms)
        except Exception as error:
            raise Illegal(f"its recipe does not replay: {describe(error)}") from None
        return sdfg, steps
