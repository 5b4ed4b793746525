"""Decide, round by round, which candidates are worth timing again."""

import statistics
from collections.abc import Mapping, Sequence
from typing import TypeVar

from tuner.search.significance import GAIN_RATIO, is_gain, median_interval

K = TypeVar("K")

_SETTLED_AFTER = 8
#: A lone candidate that is this many times faster than the baseline needs no further rounds.
_LANDSLIDE = 2


def contenders(times: Mapping[K, Sequence[float]], baseline: Sequence[float]) -> list[K]:
    """Of candidates timed in the same rounds as the baseline, those that need another round."""
    rounds = len(baseline)
    if rounds < 2 or not times:
        return list(times)
    # Noise only ever adds time, so best times separate clear losers after very few rounds.
    best = min(min(baseline), *(min(own) for own in times.values()))
    margin = 1.5 if rounds < 4 else 1.25
    left = [key for key, own in times.items() if min(own) < best * margin]
    if rounds >= 3 and len(left) == 1 and max(times[left[0]]) * _LANDSLIDE < min(baseline):
        return []
    if rounds < _SETTLED_AFTER or not left:
        return left

    left = [key for key in left if median_interval(_ratios(times[key], baseline))[0] < GAIN_RATIO]
    if not left:
        return []
    leader = min(left, key=lambda key: statistics.median(times[key]))
    rivals = [
        key
        for key in left
        if key != leader and median_interval(_ratios(times[key], times[leader]))[0] < GAIN_RATIO
    ]
    if not rivals and is_gain(_ratios(times[leader], baseline)):
        return []
    return [leader, *rivals]


def _ratios(own: Sequence[float], other: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(own, other, strict=True)]
