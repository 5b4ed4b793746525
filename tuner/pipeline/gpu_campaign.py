"""A run of `tune` on a GPU, where a batch takes as long to compile for one program as for many."""

from dataclasses import dataclass

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import recipe
from tuner.apply.confirm import Program
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.cut import evaluate
from tuner.cutouts.probes import span
from tuner.cutouts.regions import Region
from tuner.errors import Illegal, TunerError
from tuner.measure import machine
from tuner.measure.lab import Lab
from tuner.pipeline.campaign import Campaign
from tuner.pipeline.draft import Draft
from tuner.pipeline.gpu_stages import GpuSpace
from tuner.pipeline.stages import Space
from tuner.search.budget import Budget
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
            is_stranded = machine.uses_gpu(sdfg) and not _generates_code(sdfg)
            try:
                recipe.replay(moved, [step], TRANSFORMS)
            except Illegal as reason:
                if is_stranded or not machine.uses_gpu(sdfg):
                    raise TunerError(f"{sdfg.name} cannot move to a GPU: {reason}.") from None
        return Start(moved, (step,) if is_stranded else ())


def _generates_code(sdfg: SDFG) -> bool:
    try:
        return bool(dace_quirks.generate_code(dace_quirks.clone(sdfg)))
    except Exception:  # DaCe has no one error for host code that uses device memory.
        return False


class GpuCampaign(Campaign):
    overhead = _NVCC_SECONDS

    def __init__(self, lab: Lab, program: Program, budget: Budget, start: Start) -> None:
        self._start = start
        super().__init__(lab, program, budget, exact=False)
        if start.steps:
            self.notes.append(
                "the program cannot run as it is, so the baseline has each of its maps as a kernel"
            )

    def _space(self, exact: bool) -> tuple[Space, Draft]:
        sdfg, scalars = self.program.sdfg, self.program.dataset.scalars
        # Over constant ranges DaCe computes indices in 32 bits.
        is_huge = any(
            (evaluate(span(desc), sdfg.constants | scalars) or 0) >= 2**31
            for desc in sdfg.arrays.values()
        )
        space, start = (
            GpuSpace(sdfg, None if is_huge else self._constant_copy(), scalars),
            self._start,
        )
        if not start.steps:
            return space, space.general
        return space, Draft(start.on_gpu, space.general, "moving to the GPU", start.steps)

    def _first_pace(self) -> float:
        if machine.uses_gpu(self.program.sdfg):
            self.overhead = min(self.overhead, self.budget.phases["baseline"])
        return 1.5 + 4 * self.program.median_ms / 1e3

    @property
    def _reserve(self) -> float:
        return super()._reserve + _STARTING_SECONDS

    @property
    def _is_worth_profiling(self) -> bool:
        """A profile costs a call of nvcc, and so as much as a round."""
        return False
