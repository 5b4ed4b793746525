"""What became of one candidate."""

import math
import statistics
from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "wrong", "illegal", "build_failed", "crashed", "timeout", "built"]


@dataclass(frozen=True)
class Outcome:
    """A failure with its reason, or timings paired round by round with the baseline's."""

    status: Status
    reason: str | None = None
    samples_ms: tuple[float, ...] = ()
    baseline_ms: tuple[float, ...] = ()
    batch: str | None = None

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def ratios(self) -> list[float]:
        return [own / base for own, base in zip(self.samples_ms, self.baseline_ms, strict=True)]

    @property
    def ratio(self) -> float:
        """Time relative to the baseline: below 1 is faster, infinite for a failure."""
        return statistics.median(self.ratios) if self.ok else math.inf

    @property
    def median_ms(self) -> float:
        return statistics.median(self.samples_ms) if self.ok else math.inf


class DisturbedOutcome(Outcome):
    """Timings that were taken beside other work. They serve the current run alone."""
