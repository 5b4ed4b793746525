"""Arithmetic on Python's floats raises what Python raises."""

import math

import numpy as np
from jitting import skip_the_search

import tuner

EDGES = (1.5, 0.0, -1.0, -0.5, 1e200, np.inf, -np.inf, np.nan)


def in_place(a, which):
    for i in range(len(a)):
        x = float(a[i])
        if which == 0:
            a[i] = x**2
        elif which == 1:
            a[i] = x**-1
        elif which == 2:
            a[i] = math.sin(x) > 2
        elif which == 3:
            a[i] = math.fmod(3.0, x)
        elif which == 4:
            a[i] = math.fmod(x, 2.0)
        elif which == 5:
            a[i] = math.pow(x, 0.5)
        elif which == 6:
            a[i] = math.pow(x, -2)
        elif which == 7:
            a[i] = math.gamma(x)
        else:
            a[i] = math.lgamma(x)


def outcome(function, x, which):
    """The array is changed in place, so that Python cannot go over the call again."""
    try:
        function(a := np.full(3, x), which)
    except (ArithmeticError, ValueError) as error:
        return type(error).__name__
    return f"{a[0]:.12g}"


def test_poles_overflows_and_numbers_outside_a_domain(monkeypatch):
    skip_the_search(monkeypatch, on_the_tree=True)
    fast = tuner.jit(in_place)
    calls = [(x, which) for which in range(9) for x in EDGES]
    wanted = {call: outcome(in_place, *call) for call in calls}
    assert {call: outcome(fast, *call) for call in calls} == wanted
    assert {"OverflowError", "ZeroDivisionError", "ValueError"} < set(wanted.values())
    assert not fast.refusals
