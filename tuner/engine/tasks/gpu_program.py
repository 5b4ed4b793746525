"""Tasks on a GPU, where a batch takes as long to compile for one program as for many."""

from collections.abc import Sequence
from dataclasses import dataclass

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import protection, recipe
from tuner.apply.confirm import RecordedProgram
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.cut import evaluate
from tuner.cutouts.hosting import is_scheduled
from tuner.cutouts.pieces import Piece
from tuner.cutouts.probes import span
from tuner.cutouts.regions import Region
from tuner.dataset import Dataset
from tuner.engine.context import TuneContext
from tuner.engine.leaderboard import Entry
from tuner.engine.oracle import Oracle
from tuner.engine.tasks.motifs import MotifTasks
from tuner.engine.tasks.staged import StagedSearch, StagedTask
from tuner.engine.tasks.task import Winner
from tuner.engine.tasks.task_set import Selection
from tuner.engine.tasks.whole_program import PIPELINES, WholeProgram
from tuner.engine.workload import Workload
from tuner.errors import Illegal, TunerError
from tuner.measure import machine
from tuner.search.strategies import Point
from tuner.stages.draft import Draft
from tuner.stages.gpu_stages import GpuSpace
from tuner.stages.stages import GRAPH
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
        with dace_quirks.quiet():
            is_stranded = protection.is_stranded(sdfg)
            step = _to_gpu(moved)
            if is_stranded:
                step = Step("through_host", step.address, None)
            try:
                recipe.replay(moved, [step], TRANSFORMS)
            except Illegal as reason:
                if is_stranded or not machine.uses_gpu(sdfg):
                    raise TunerError(f"{sdfg.name} cannot move to a GPU: {reason}.") from None
        return Start(moved, (step,) if is_stranded else ())


def _to_gpu(sdfg: SDFG) -> Step:
    return Step("to_gpu", regions.address_of(Region(sdfg)), {"fit": True})


class GpuTask(StagedTask):
    """With a `start` that has steps, the unchanged program is the one after them."""

    def __init__(
        self, context: TuneContext, workload: Workload, search: StagedSearch, start: Start
    ) -> None:
        program = workload.program
        space = GpuSpace(program.sdfg, None, program.dataset.scalars, rules=search.rules)
        moved = Draft(start.on_gpu, space.general, "running on the CPU", start.steps)
        super().__init__(context, workload, search, space, moved if start.steps else None)

    def specialize(self) -> None:
        """Over constant ranges DaCe computes indices in 32 bits."""
        sdfg, scalars = self.program.sdfg, self.program.dataset.scalars
        sizes = [evaluate(span(desc), sdfg.constants | scalars) for desc in sdfg.arrays.values()]
        if all((size or 0) < 2**31 for size in sizes):
            super().specialize()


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
        return GpuTask(self.context, workload, search, self._start)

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
        """The first round is a full one too, as whatever is built later costs another batch.

        That does not pay for a program so large that only its tree is searched.
        """
        new = super().entrants(task, count, deadline)
        if not task.batches and task.room > 1 and GRAPH in task.space.routes:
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


class GpuMotifTasks(MotifTasks):
    """A program for the host moves to the device before it is divided, so that its arrays stay
    there from one motif to the next."""

    def __init__(self, whole: WholeProgram, search: StagedSearch, to_beat_ms: float) -> None:
        program, self._moving = whole.program, list[Step]()
        if not is_scheduled(program.sdfg):
            moved, self._moving = dace_quirks.clone(program.sdfg), [_to_gpu(program.sdfg)]
            recipe.replay(moved, self._moving, TRANSFORMS)
            program = RecordedProgram(whole.measurer, moved, program.dataset)
        super().__init__(whole, search, to_beat_ms, program)
        self.overhead = whole.overhead

    def _motif(self, piece: Piece, dataset: Dataset) -> RecordedProgram:
        """It is timed like a whole program, since events would leave out its allocations."""
        return RecordedProgram(self.measurer, piece.sdfg, dataset)

    def _task(self, workload: Workload, search: StagedSearch) -> StagedTask:
        return GpuTask(self.context, workload, search, Start(workload.program.sdfg))

    @property
    def batch_size(self) -> int:
        return max(_BATCH, super().batch_size)

    @property
    def reserve(self) -> float:
        """The general branches take a call of nvcc, and so does the whole result."""
        return super().reserve + 2 * self.overhead + _STARTING_SECONDS

    def assemble(self, winners: Sequence[Winner]) -> tuple[SDFG, list[Step]]:
        sdfg, steps = super().assemble(winners)
        return sdfg, [*self._moving, *steps]
