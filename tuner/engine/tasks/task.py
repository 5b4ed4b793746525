"""The search of one workload. A subclass says where the candidates come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tuner.apply.recipe import Step
from tuner.engine.leaderboard import Candidate, Entry, Leaderboard
from tuner.engine.races import Race
from tuner.engine.workload import Workload
from tuner.errors import Crash
from tuner.remarks import Remark


class TuningTask(ABC):
    #: The scheduler gives it no fewer candidates at a time, even if other tasks then have to wait.
    least_batch: float

    def __init__(self, workload: Workload, leaderboard: Leaderboard) -> None:
        self.workload, self.program, self.leaderboard = workload, workload.program, leaderboard
        #: How many batches it has been given, and whether it may have more candidates.
        self.batches, self.is_open = 0, True

    @property
    def remaining_ms(self) -> float:
        """The time that the workload would still take with the best candidate so far."""
        return self.workload.total_ms * self.leaderboard.leader.cost

    @property
    def is_tried(self) -> bool:
        """Whether a changed program got as far as the compiler."""
        outcomes = (entry.outcome for entry in self.leaderboard.entries.values())
        return any(outcome and outcome.status != "illegal" for outcome in outcomes)

    @property
    @abstractmethod
    def promise(self) -> float:
        """What its next batch may gain, to be compared with other tasks of its set."""

    @abstractmethod
    def propose(self, count: int, go_on: Callable[[], bool]) -> list[Entry]:
        """Up to `count` new programs, or fewer once `go_on` fails. None if nothing is left."""

    @abstractmethod
    def race(self, new: list[Entry]) -> Race[None]: ...

    @abstractmethod
    def candidates(self) -> list[Candidate]:
        """All that have an outcome, the unchanged program first."""

    def winning_entry(self, kept: Entry | None) -> Entry | None:
        """The one that the report calls the winner, where the result holds `kept`."""
        return kept

    @abstractmethod
    def remarks(self, kept: Entry | None) -> Iterable[Remark]: ...

    @abstractmethod
    def crashes(self) -> Iterable[Crash]: ...


@dataclass(frozen=True)
class Winner:
    """A recipe for a task's program that is right at any size, and the entry that it runs at the
    recorded sizes."""

    task: TuningTask
    entry: Entry
    steps: list[Step] = field(compare=False)
    #: Its name, if it is one of DaCe's pipelines and nothing more.
    pipeline: str | None = None

    @property
    def saving_ms(self) -> float:
        return self.task.workload.total_ms * (1 - self.entry.cost)
