"""Python's own results for a function or a `@dace.program`."""

from types import SimpleNamespace

import dace
import numpy as np
import pytest

from tuner.api import parsing
from tuner.engine import inputs
from tuner.errors import TunerError
from tuner.frontends.bindings import Bindings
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


def test_arrays_that_objects_hold_are_restored_and_told_apart():
    left, right = SimpleNamespace(u=np.zeros(2)), SimpleNamespace(u=np.ones(2))

    def exchange(a, model):
        left.u[:] += a
        model.u[:] += 2 * left.u

    got = results(exchange, {"a": np.ones(2), "model": right})
    assert sorted(got[name].tolist() for name in ("__g_u", "__g_u_1")) == [[1, 1], [3, 3]]
    assert left.u.tolist() == [0, 0] and right.u.tolist() == [1, 1]


def test_a_global_array_is_restored_after_an_error():
    def tally(a, at):
        TOTALS[:] += 1
        a[at[0]] = 0

    with pytest.raises(IndexError):
        results(tally, {"a": np.ones(2), "at": np.array([7])})
    assert not TOTALS.any()


def test_a_program_gets_the_constants_that_dace_compiled_in():
    @dace.program
    def shift(a: dace.float64[2], by: dace.compiletime = 1):
        a += by

    assert results(shift, {"a": np.zeros(2), "by": 5})["a"].tolist() == [5, 5]


def test_a_program_that_calls_an_sdfg_is_not_run():
    @dace.program
    def inner(a: dace.float64[2]):
        a += 1

    graph = inner.to_sdfg()

    @dace.program
    def outer(a: dace.float64[2]):
        graph(a=a)

    with pytest.raises(TunerError, match="only DaCe can run"):
        results(outer, {"a": np.zeros(2)})


def test_global_arrays_are_restored_and_defaults_are_used():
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


def test_what_does_nothing_in_python_is_not_taken_for_a_result():
    @dace.program
    def by_module(a: dace.float64[3], total: dace.float64[1]):
        dace.reduce(lambda x, y: x + y, a, total, identity=0)

    with pytest.raises(AttributeError, match="reduce"):
        results(by_module, {"a": np.ones(3), "total": np.zeros(1)})
    reduce = dace.reduce
    with pytest.raises(TunerError, match="DaCe's reduce"):
        Bindings({}).bound(lambda a: reduce(max, a))


def test_a_method_that_replaces_an_attribute_is_not_run():
    class Model:
        def __init__(self):
            self.u = np.zeros(2)

        @dace.method
        def step(self, a: dace.float64[2]):
            self.u = self.u + a

    model = Model()
    with pytest.raises(TunerError, match="assigns to an attribute"):
        results(model.step, {"a": np.ones(2)})
    assert not model.u.any()
