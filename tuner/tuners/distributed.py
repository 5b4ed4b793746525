"""Run a tuner on all ranks of an MPI job, or on the workers of its executor."""

from concurrent.futures import Executor
from typing import Any

from tuner.errors import TunerError
from tuner.measure.cluster import mpi
from tuner.measure.cluster.engines import Grain, Spread
from tuner.reporting.report import Report
from tuner.tuners.base import CutoutTuner
from tuner.tuners.replay import apply_unchecked


class _DistributedTuner:
    _grain: Grain

    def __init__(self, tuner: CutoutTuner) -> None:
        if not isinstance(tuner, CutoutTuner):
            raise TunerError(f"Expected a tuner, such as MapTilingTuner(sdfg), not {tuner!r}.")
        self.tuner = tuner

    def optimize(self, measurements: int = 30, apply: bool = False, **options: Any) -> Report:
        """The tuner's own `optimize`, with the same arguments and the same report.

        Under `mpirun` or `srun`, call it on every rank. Rank 0 coordinates and the others work for
        it; all return its report, and with `apply` all change their SDFG. A tuner that has an
        executor uses that instead, and one that has neither runs on this machine.
        """
        tuner, own = self.tuner, self.tuner._executor

        def run(executor: Executor | None) -> Report:
            tuner._executor = None if executor is None else Spread(executor, self._grain)
            try:
                return tuner.optimize(measurements, apply, **options)
            finally:
                tuner._executor = own

        if own is not None:
            return run(own)
        report, ran_here = mpi.on_first_rank(run)
        if report.data["applied"] and not ran_here:
            apply_unchecked(tuner.sdfg, report, tuners=[tuner])
        return report


class DistributedCutoutTuner(_DistributedTuner):
    """Gives each worker other cutouts. Best for a program with many distinct ones."""

    _grain = "cutouts"


class DistributedSpaceTuner(_DistributedTuner):
    """Deals each cutout's candidates out to all workers. Best for few cutouts and large spaces."""

    _grain = "candidates"
