"""A run of `tune` on a GPU, where a batch takes as long to compile for one program as for many."""

from dataclasses import dataclass

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import protection, recipe
from tuner.apply.confirm import RecordedProgram
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.cut import evaluate
from tuner.cutouts.probes import span
from tuner.cutouts.regions import Region
from tuner.engine.campaign import Campaign
from tuner.engine.context import TuneContext, constant_copy
from tuner.engine.leaderboard import Entry
from tuner.engine.oracle import Oracle
from tuner.engine.profile import Spot
from tuner.errors import Illegal, TunerError
from tuner.measure import machine
from tuner.search.strategies import Point
from tuner.stages.draft import Draft
from tuner.stages.gpu_stages import GpuSpace
from tuner.transforms import TRANSFORMS
from tuner.transforms.gpu.kernels import is_scheduled

#: About what one call of nvcc takes, until a run knows better.
_NVCC_SECONDS = 12.0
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
        step = Step("to_gpu", regions.address_of(Region(moved)), {"fit": True})
        with dace_quirks.quiet():
            is_stranded = protection.is_stranded(sdfg)
            try:
                recipe.replay(moved, [step], TRANSFORMS)
            except Illegal as reason:
                if is_stranded or not machine.uses_gpu(sdfg):
                    raise TunerError(f"{sdfg.name} cannot move to a GPU: {reason}.") from None
        return Start(moved, (step,) if is_stranded else ())


class GpuCampaign(Campaign):
    overhead = _NVCC_SECONDS

    def __init__(
        self, context: TuneContext, program: RecordedProgram, oracle: Oracle, start: Start
    ) -> None:
        sdfg, scalars = program.sdfg, program.dataset.scalars
        # Over constant ranges DaCe computes indices in 32 bits.
        is_huge = any(
            (evaluate(span(desc), sdfg.constants | scalars) or 0) >= 2**31
            for desc in sdfg.arrays.values()
        )
        constant = None if is_huge else constant_copy(program)
        space = GpuSpace(sdfg, constant, scalars, rules=context.rules)
        moved = Draft(start.on_gpu, space.general, "moving to the GPU", start.steps)
        task = context.task_in(program, space, moved if start.steps else space.general)
        super().__init__(context, task, oracle)
        if start.steps:
            self.notes.append(
                "the program cannot run as it is, so the baseline has each of its maps as a kernel"
            )

    def open(self, *, before_tree: bool = False) -> None:
        """DaCe's pipelines wait for the first round, as each batch costs a call of nvcc."""
        with self.budget.phase("baseline"):
            self.oracle.establish([])
        if machine.uses_gpu(self.program.sdfg):
            self.overhead = min(self.overhead, self.budget.phases["baseline"])
        self.pace = 1.5 + 4 * self.program.median_ms / 1e3

    def _entrants(self, size: int, deadline: float, spots: list[Spot]) -> list[Entry]:
        """The first round is a full one too, as whatever is built later costs another batch."""
        is_first = not self.task.points
        new = super()._entrants(size, deadline, spots)
        new += self.task.pipelines(lambda: self.budget.spent < deadline + self.overhead)
        if is_first and self.task.room > 1:
            new.append(self.task.symbolic_variant(Point()))
            count = int(min(size - len(new), self.task.room - 1))
            new += self.task.propose(count, lambda: self.budget.spent < deadline)
        return new

    @property
    def _explaining(self) -> float:
        return 0

    @property
    def _has_time_for_symbolic_variant(self) -> bool:
        return self.budget.left > self._reserve + self.overhead

    @property
    def _reserve(self) -> float:
        return super()._reserve + _STARTING_SECONDS

    @property
    def _is_worth_profiling(self) -> bool:
        """A profile costs a call of nvcc, and so as much as a round."""
        return False
