"""Timings of a tuned program beside the untouched one and DaCe's best, and the gains they give."""

import statistics
from dataclasses import dataclass, field, replace

from dace import SDFG

from tuner.measure.batch import FAR, SLOW_MS, Effort
from tuner.measure.measurer import Measurer
from tuner.measure.requests import Request
from tuner.outcome import Outcome
from tuner.search import significance

#: A process agrees with the others if its gain is within this factor of theirs.
_AGREEMENT = 1.15


@dataclass(frozen=True)
class Rival:
    """The best of DaCe's pipelines, which a result must not be slower than."""

    name: str
    sdfg: SDFG
    #: Equal for equal graphs.
    key: str


@dataclass(frozen=True)
class Lead:
    """How much faster a result is than one of DaCe's pipelines."""

    pipeline: str
    speedup: float = 1.0
    interval: tuple[float, float] = (1.0, 1.0)

    @staticmethod
    def of(pipeline: str, ratios: list[float]) -> "Lead":
        """From the result's time over the pipeline's, in each round."""
        return Lead(pipeline, *_speedup(ratios))


@dataclass(frozen=True)
class Verdict:
    """`reason` says why a program was not accepted. `speedup` is over the untouched program."""

    reason: str | None
    speedup: float = 1.0
    interval: tuple[float, float] = (1.0, 1.0)
    over_dace: Lead | None = None
    #: The timings that these figures come from. More can be added.
    comparison: "Comparison | None" = field(default=None, compare=False, repr=False)


class Comparison:
    """It grows by one fresh process at a time, since one binary varies between processes.

    `name` is the tuned program among the request's variants. `untouched_ms` is given where the
    request's baseline only stands in for the untouched program.
    """

    def __init__(
        self,
        measurer: Measurer,
        request: Request,
        name: str,
        rival: Rival | None,
        untouched_ms: float | None,
    ) -> None:
        self._measurer, self._request, self._name = measurer, request, name
        self._rival, self._untouched_ms = rival, untouched_ms
        #: In each round, the tuned program's time over the untouched one's and over the rival's.
        self.ratios: list[float] = []
        self.to_rival: list[float] = []
        #: The median of each process's `ratios`.
        self.medians: list[float] = []
        self._medians_to_rival: list[float] = []
        self._unsafe: Rival | None = None
        self._to_unsafe: list[float] = []

    def add_unsafe_rival(self, rival: Rival) -> None:
        """It counts for the reported gain. As it is no fallback, a result need not beat it."""
        self._unsafe = rival
        self._request = replace(
            self._request, variants={**self._request.variants, rival.key: rival.sdfg}
        )

    def add_process(self, effort: Effort) -> Outcome:
        """The tuned program's outcome. A failure adds nothing."""
        self._measurer.runner.stop()
        stage = f"confirm {len(self.medians)} of {sorted(self._request.variants)}"
        batches = self._measurer.measure([self._request], effort, stage)
        found = {name: outcome for _, batch in batches for name, outcome in batch.items()}
        if (own := found[self._name]).ok:
            untouched = self._untouched_ms
            new = [ms / untouched for ms in own.samples_ms] if untouched else own.ratios
            self.ratios += new
            self.medians.append(statistics.median(new))
            if new := self._beside(self._rival, own, found):
                self.to_rival += new
                self._medians_to_rival.append(statistics.median(new))
            self._to_unsafe += self._beside(self._unsafe, own, found)
        return own

    def _beside(self, rival: Rival | None, own: Outcome, found: dict[str, Outcome]) -> list[float]:
        """The ratios of one process. A slow rival that is far behind runs in no further one."""
        if rival is None or (other := found.get(rival.key)) is None:
            return []
        if other.ok and other.median_ms > max(SLOW_MS, FAR * own.median_ms):
            rest = {key: sdfg for key, sdfg in self._request.variants.items() if key != rival.key}
            self._request = replace(self._request, variants=rest)
        if len(other.samples_ms) < len(own.samples_ms):
            return [own.median_ms / ms for ms in other.samples_ms]
        return [a / b for a, b in zip(own.samples_ms, other.samples_ms, strict=False)]

    def agrees_in_last(self, processes: int) -> bool:
        """Whether each of them saw about the gain over DaCe that all rounds together give.

        Other machines on the same processor can take its last cache for seconds, and no load shows.
        """
        medians = self._medians_to_rival or self.medians
        overall = statistics.median(self.to_rival or self.ratios)
        return all(1 / _AGREEMENT < each / overall < _AGREEMENT for each in medians[-processes:])

    @property
    def lead(self) -> Lead | None:
        """Over the rival that the result must not be slower than."""
        return Lead.of(self._rival.name, self.to_rival) if self._rival and self.to_rival else None

    @property
    def verdict(self) -> Verdict:
        if (lead := self.lead) and self._unsafe and self._to_unsafe:
            lead = min(lead, Lead.of(self._unsafe.name, self._to_unsafe), key=lambda e: e.speedup)
        return Verdict(None, *_speedup(self.ratios), lead, self)


def _speedup(ratios: list[float]) -> tuple[float, tuple[float, float]]:
    low, high = significance.median_interval(ratios)
    if len(ratios) == 1:
        low, high = low * significance.BEYOND_DOUBT, high / significance.BEYOND_DOUBT
    return 1 / statistics.median(ratios), (1 / high, 1 / low)
