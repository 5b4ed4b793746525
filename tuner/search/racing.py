"""Decide, round by round, which candidates are worth timing again."""

import statistics
from collections.abc import Mapping, Sequence
from typing import TypeVar

from tuner.search.significance import GAIN_RATIO, is_gain

K = TypeVar("K")


def contenders(times: Mapping[K, Sequence[float]], baseline: Sequence[float], keep: int) -> list[K]:
    """Of candidates timed in the same rounds as the baseline, those that need another round.

    The race is over when none can gain, or when the best `keep` stand out as gains.
    """
    rounds = len(baseline)
    if not times:
        return []
    # Noise only ever adds time, so best times tell losers after very few rounds. The margin that
    # a candidate is allowed shrinks from 3x after one round to 1.1x after six.
    margin = 3 if rounds == 1 else 1 + 4 / rounds**2
    best = min(min(baseline), *(min(own) for own in times.values()))
    left = [key for key, own in times.items() if min(own) < best * margin]
    if rounds < 4:
        return left
    ratios = {key: [a / b for a, b in zip(times[key], baseline, strict=True)] for key in left}
    left = [
        key
        for key in left
        if statistics.median(ratios[key]) < GAIN_RATIO
        or (rounds < 8 and min(times[key]) < GAIN_RATIO * min(baseline))
    ]
    settled = len(left) <= keep or rounds >= 10
    return [] if settled and all(is_gain(ratios[key]) for key in left) else left
