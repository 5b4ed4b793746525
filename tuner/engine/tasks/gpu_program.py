"""A whole program on a GPU, where a batch takes as long to compile for one program as for many."""

from dataclasses import dataclass

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import protection, recipe
from tuner.apply.confirm import RecordedProgram
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.cut import evaluate
from tuner.cutouts.hosting import is_scheduled
from tuner.cutouts.probes import span
from tuner.cutouts.regions import Region
from tuner.engine.context import TuneContext
from tuner.engine.leaderboard import Entry
from tuner.engine.oracle import Oracle
from tuner.engine.tasks.staged import StagedSearch, StagedTask
from tuner.engine.tasks.task_set import Selection
from tuner.engine.tasks.whole_program import PIPELINES, WholeProgram
from tuner.engine.workload import Workload
from tuner.errors import Illegal, TunerError
from tuner.measure import machine
from tuner.search.strategies import Point
from tuner.stages.draft import Draft
from tuner.stages.gpu_stages import GpuSpace
from tuner.transforms import TRANSFORMS

#: About what one call of nvcc takes, until a run knows better.
_NVCC_SECONDS = 12.0
#: What each further program adds to a batch, and how many make a batch worth its call.
_CANDIDATE_SECONDS, _BATCH = 0.7, 24
#: For the fresh processes of a confirmation to start CUDA and load their data.
_STARTING_SECONDS = 6.0


@dataclass(frozen=True)
class Start:
    """A program as it is first run on a GPU."""

    on_gpu: SDFG
    #: How it got there, where the program cannot run otherwise: its arguments are on the device,
    #: but DaCe would run some of it on the host.
    steps: tuple[Step, ...] = ()

    @property
    def stand_in(self) -> SDFG | None:
        return self.on_gpu if self.steps else None

    @staticmethod
    def of(sdfg: SDFG) -> "Start":
        if is_scheduled(sdfg):
            return Start(sdfg)
        moved = dace_quirks.clone(sdfg)
        whole = regions.address_of(Region(moved))
        with dace_quirks.quiet():
            is_stranded = protection.is_stranded(sdfg)
            step = (
                Step("through_host", whole, None)
                if is_stranded
                else Step("to_gpu", whole, {"fit": True})
            )
            try:
                recipe.replay(moved, [step], TRANSFORMS)
            except Illegal as reason:
                if is_stranded or not machine.uses_gpu(sdfg):
                    raise TunerError(f"{sdfg.name} cannot move to a GPU: {reason}.") from None
        return Start(moved, (step,) if is_stranded else ())


class GpuProgram(WholeProgram):
    overhead = _NVCC_SECONDS

    def __init__(
        self,
        context: TuneContext,
        program: RecordedProgram,
        search: StagedSearch,
        start: Start,
        base: Selection | None = None,
    ) -> None:
        self._start = start
        super().__init__(context, program, search, base)
        if start.steps:
            context.notes.append(
                "the program cannot run as it is, so the baseline runs on the CPU, between copies"
            )

    def _task(self, workload: Workload, search: StagedSearch) -> StagedTask:
        sdfg, scalars, start = self.program.sdfg, self.program.dataset.scalars, self._start
        space = GpuSpace(sdfg, None, scalars, rules=search.rules)
        moved = Draft(start.on_gpu, space.general, "running on the CPU", start.steps)
        task = StagedTask(self.context, workload, search, space, moved if start.steps else None)
        # Over constant ranges DaCe computes indices in 32 bits.
        sizes = [evaluate(span(desc), sdfg.constants | scalars) for desc in sdfg.arrays.values()]
        if all((size or 0) < 2**31 for size in sizes):
            task.specialize()
        return task

    def open(self, oracle: Oracle, share: float, *, is_searched: bool = False) -> None:
        """The program and DaCe's pipelines share a batch, as each costs a call of nvcc."""
        with self.budget.phase(PIPELINES):
            self._applied = self.floor.apply(share)
        with self.budget.phase("first builds"):
            oracle.build(self.floor.rivals)
        if self._applied:
            self.overhead = min(self.overhead, self.budget.phases["first builds"])
        self._building_seconds = _CANDIDATE_SECONDS
        self._establish(oracle)

    @property
    def needs_exactness(self) -> bool:
        """A GPU cannot give it."""
        return False

    @property
    def batch_size(self) -> int:
        return max(_BATCH, super().batch_size)

    def entrants(self, task: StagedTask, count: int, deadline: float) -> list[Entry]:
        """The first round is a full one too, as whatever is built later costs another batch."""
        new = super().entrants(task, count, deadline)
        if not task.batches and task.room > 1:
            new.append(task.symbolic_variant(Point()))
            rest = int(min(count - len(new), task.room - 1))
            new += task.propose(rest, lambda: self.budget.spent < deadline)
        return new

    @property
    def _is_hurried(self) -> bool:
        """Further programs add little to a batch."""
        return False

    @property
    def held_back(self) -> float:
        return 0

    @property
    def _has_time_for_symbolic_variant(self) -> bool:
        return self.budget.left > self.reserve + self.overhead

    @property
    def reserve(self) -> float:
        return super().reserve + _STARTING_SECONDS

    @property
    def _is_worth_profiling(self) -> bool:
        """A profile costs a call of nvcc, and so as much as a round."""
        return False
