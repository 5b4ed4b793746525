"""Python's own results for a function or a `@dace.program`."""

import dace
import numpy as np
import pytest

from tuner.api import parsing
from tuner.engine import inputs
from tuner.frontends.reference import python_results

N = dace.symbol("N")
TOTALS = np.zeros(2)


def results(program, given):
    sdfg, given = parsing.parse(program, given)
    return python_results(program, sdfg, inputs.check(sdfg, given).values)


def test_a_called_program_has_sizes_of_its_own():
    @dace.program
    def count(part: dace.float64[N]):
        for i in dace.map[0:N]:
            part[i] = N

    @dace.program
    def whole(a: dace.float64[N]):
        count(a[1:])
        return a + N, a[0]

    a = np.zeros(4)
    got = results(whole, {"a": a})
    assert {name: value.tolist() for name, value in got.items()} == {
        "a": [0, 3, 3, 3],
        "__return_0": [4, 7, 7, 7],
        "__return_1": [0],
    }
    assert not a.any()


def test_global_arrays_are_copied_and_defaults_are_used():
    def tally(a, weight=2.0):
        TOTALS[:] += weight * a

    assert results(tally, {"a": np.ones(2)})["__g_TOTALS"].tolist() == [2, 2]
    assert not TOTALS.any()


def test_what_python_raises_is_passed_on():
    @dace.program
    def fetch(a: dace.float64[3], at: dace.int64):
        return a[at]

    with pytest.raises(IndexError):
        results(fetch, {"a": np.ones(3), "at": 5})
