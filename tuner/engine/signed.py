"""Check a result on signed data too, where it was tuned on random data between 0.5 and 1.5."""

import contextlib
import functools

import dace
import numpy as np
from dace import SDFG

from tuner import dace_quirks
from tuner.apply.comparison import Verdict
from tuner.apply.confirm import RecordedProgram
from tuner.dataset import Dataset
from tuner.engine.inputs import Inputs
from tuner.measure.kernel import Kernel
from tuner.measure.measurer import Measurer
from tuner.measure.outputs import Tolerances
from tuner.measure.runner import WorkerDied
from tuner.search.budget import Budget

#: Signed terms cancel, so rounding shows more here. A wrong branch shows far more still.
_LOOSE: Tolerances = {2: 1e-1, 4: 1e-2, 8: 1e-5}
#: Data says nothing if a change in its last digits moves the original's results by this much.
_STEADY: Tolerances = {2: 1e-2, 4: 1e-4, 8: 1e-8}


class SignedCheck:
    """Passes every program if the user gave all inputs.

    Data on which the original crashes, hangs or amplifies rounding errors is passed over, as the
    program may not be meant for it. One that cannot run as it is `runs_as` another graph.
    """

    def __init__(
        self,
        measurer: Measurer,
        program: RecordedProgram,
        given: Inputs,
        runs_as: SDFG | None = None,
    ) -> None:
        self._measurer, self._program, self._given = measurer, program, given
        self._original = program.sdfg if runs_as is None else runs_as

    def after(self, verdict: Verdict, tuned: SDFG, budget: Budget) -> Verdict:
        """The verdict of the confirmation, unless `tuned` fails here. Past the deadline, one set
        of data that the original runs on must do."""
        if verdict.reason is not None:
            return verdict
        for inputs in self._given.signed(self._program.sdfg):
            dataset = inputs.dataset(self._program.sdfg, self._measurer.scratch)
            with contextlib.suppress(WorkerDied):
                fault = self._difference(tuned, dataset, _LOOSE)
                if fault and not self._amplifies_rounding(dataset):
                    return Verdict(f"on the whole program, with signed random data: {fault}")
                if budget.left < 0:
                    break
        return verdict

    def _amplifies_rounding(self, dataset: Dataset) -> bool:
        difference = self._difference(self._nudged, dataset, _STEADY)
        return difference is not None and not difference.startswith("build_failed")

    def _difference(self, other: SDFG, dataset: Dataset, tolerances: Tolerances) -> str | None:
        """Raises `WorkerDied` if the original does not get through."""
        measurer, seconds = self._measurer, self._program.median_ms / 1e3
        with measurer.turn, contextlib.closing(measurer.runner.looser(tolerances)) as runner:
            jobs = [measurer.job(sdfg, whole=True) for sdfg in (self._original, other)]
            original, kernel = measurer.builder.build(jobs)
            if not isinstance(kernel, Kernel):
                return f"{kernel.status}: {kernel.reason}"
            runner.use(dataset)
            elapsed = runner.call("reference", original, max(1, 5 * seconds)) / 1e3
            try:
                _, difference = runner.call("check", kernel, max(2, 20 * elapsed))
            except WorkerDied as death:
                return f"{death.outcome.status}: {death.outcome.reason}"
        return f"wrong: {difference}" if difference else None

    @functools.cached_property
    def _nudged(self) -> SDFG:
        """The original, after a change in the last digits of its floating-point arrays."""
        sdfg = dace_quirks.clone(self._original)
        state = sdfg.add_state_before(sdfg.start_block, is_start_block=True)
        for name, desc in sdfg.arrays.items():
            if desc.transient or not isinstance(desc, dace.data.Array):
                continue
            if (dtype := desc.dtype.as_numpy_dtype()).kind in "fc":
                ranges = {f"__nudge{axis}": f"0:{size}" for axis, size in enumerate(desc.shape)}
                element = f"{name}[{', '.join(ranges)}]"
                factor = f"dace.{desc.dtype.to_string()}({1 + 3 * float(np.finfo(dtype).eps)!r})"
                state.add_mapped_tasklet(
                    "nudge",
                    ranges,
                    {"__old": dace.Memlet(element)},
                    f"__new = __old * {factor}",
                    {"__new": dace.Memlet(element)},
                    external_edges=True,
                )
        return sdfg
