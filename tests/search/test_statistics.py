"""Racing, significance and the output check, on made-up numbers."""

import numpy as np
import pytest

from tuner.measure.outputs import TOLERANCES, Expectation
from tuner.search.racing import contenders
from tuner.search.significance import is_gain, median_interval


def test_clear_losers_stop_after_two_rounds_and_close_rivals_go_on():
    times = {"slow": [2.9, 2.8], "one": [1.0, 1.2], "two": [1.1, 1.0]}
    assert contenders({key: own[:1] for key, own in times.items()}, [2.0], 1) == list(times)
    assert contenders(times, [2.0, 2.0], 1) == ["one", "two"]


def test_a_race_ends_when_nothing_can_gain_or_the_winner_is_clear():
    assert contenders({"tie": [1.0] * 8}, [1.0] * 8, 1) == []
    assert contenders({"best": [0.8] * 8, "next": [0.95] * 8}, [1.0] * 8, 1) == []
    assert contenders({"noisy": [0.7, 1.1] * 4}, [1.0] * 8, 1) == ["noisy"]


def test_noise_is_seldom_a_gain_and_a_gain_is_seldom_missed():
    noise = np.random.default_rng(0).lognormal(0, 0.1, (1000, 20))
    assert sum(is_gain(row) for row in noise) < 40
    assert sum(is_gain(row / 1.2) for row in noise) > 990
    assert median_interval(range(1, 21)) == (6, 15)


@pytest.mark.parametrize(
    ("dtype", "expected", "actual", "same"),
    [
        ("f8", [1, 2], [1 + 1e-12, 2], True),
        ("f8", [1, 2], [1 + 1e-7, 2], False),
        ("f8", [1e-20, 2e-20], [1.1e-20, 2e-20], False),
        ("f8", [1e30, 1, 1], [1e30, 1.001, 1], False),
        ("f4", [1, 1e-9, 1], [1, -1e-9, 1], True),
        ("f4", [1, np.nan], [1.000001, np.nan], True),
        ("f4", [1, np.inf], [1, -np.inf], False),
        ("f4", [1, np.nan], [1, 0], False),
        ("c16", [1 + 1j], [1 - 1j], False),
        ("i8", [2**60], [2**60 + 1], False),
    ],
)
def test_the_output_check(dtype, expected, actual, same):
    actual, expected = np.array(actual, dtype), np.array(expected, dtype)
    expectation = Expectation(expected, np.zeros_like(expected), TOLERANCES)
    assert (expectation.mismatch(actual) is None) == same
