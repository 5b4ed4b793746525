"""Axes for the page's plots. Positions are percentages, so that a plot fits any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    is_logarithmic: bool = False

    def at(self, value: float) -> float:
        """A value beyond the ticks is drawn at the end."""
        low, high = self.ticks[0], self.ticks[-1]
        value = min(max(value, low), high)
        if self.is_logarithmic:
            return round(100 * math.log(value / low) / math.log(high / low), 2)
        return round(100 * (value - low) / (high - low), 2)


def linear(low: float, high: float) -> Axis:
    """About five round ticks that cover both values."""
    span = max(high - low, 0.04 * abs(high), 0.01)
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 6)
    first = math.floor(low / step)
    return Axis([step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)])


def speedups(values: Sequence[float], lowest: float = 0.25) -> Axis:
    """Powers of two around 1. It matters little how slow a loser is, so the axis ends early."""
    low = math.floor(math.log2(max(lowest, min([0.5, *values]))))
    high = math.ceil(math.log2(max([2, *values])))
    step = math.ceil((high - low) / 5)
    powers = range(math.floor(low / step), math.ceil(high / step) + 1)
    return Axis([2.0 ** (step * power) for power in powers], is_logarithmic=True)
