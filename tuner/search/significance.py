"""When a measured gain is believed."""

import statistics
from collections.abc import Sequence

import scipy.special

#: Two builds of one program differ by up to 2% through code placement alone.
GAIN_RATIO = 0.97
#: A single run of a slow program shows a gain if its ratio is below this.
BEYOND_DOUBT = 0.8


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the median that assumes no distribution; the range for short samples."""
    ordered, count = sorted(values), len(values)
    outside = sum(scipy.special.bdtr(k, count, 0.5) <= 0.025 for k in range(1, count // 2))
    return ordered[outside], ordered[count - 1 - outside]


def is_gain(ratios: Sequence[float]) -> bool:
    """Whether paired ratios of candidate time to baseline time show a real gain."""
    return statistics.median(ratios) < GAIN_RATIO and median_interval(ratios)[1] < 1


def is_likely_gain(ratios: Sequence[float]) -> bool:
    """A weaker test, for a result that the whole program will confirm: most rounds were won."""
    won = sum(ratio < 1 for ratio in ratios)
    return statistics.median(ratios) < GAIN_RATIO and won >= 0.75 * len(ratios)
