"""A compiled program must give what its Python function gives."""

from types import SimpleNamespace

import dace
import numpy as np
import pytest

from tuner import TunerError, tune
from tuner.engine import versus_python
from tuner.frontends import reference

pytestmark = pytest.mark.slow
DATA = {"a": np.random.default_rng(0).random(400), "b": np.zeros(400)}


def oracle_of(program, inputs):
    return tune(program, inputs, candidates=1).report.data["summary"]["oracle"]


def test_a_function_that_compiles_to_something_else_is_refused(monkeypatch):
    def shifted(a, b):
        b[:] = a + 1

    assert "agreed with the Python" in oracle_of(shifted, DATA)
    run = reference.python_results
    monkeypatch.setattr(versus_python, "python_results", lambda *c: run(*c) | {"b": DATA["a"]})
    with pytest.raises(TunerError, match=r"_python.py, line \d+.* 400 elements of 'b' differ"):
        tune(shifted, DATA, candidates=1)


def test_a_dace_program_that_dace_misreads_is_refused_and_both_ways_on_work():
    @dace.program
    def growth(a: dace.float64[400], b: dace.float64[400]):
        gain = 1
        for i in range(400):
            gain *= 1.0 + a[i] / 100
            b[i] = gain

    with pytest.raises(TunerError, match=r"'b' differ\. For Python's results.*to_sdfg"):
        tune(growth, DATA, candidates=1)
    for program, last in ((growth.f, np.prod(1 + DATA["a"] / 100)), (growth.to_sdfg(), 1)):
        b = np.zeros(400)
        tune(program, DATA, candidates=1).sdfg.compile()(a=DATA["a"], b=b)
        assert b[-1] == pytest.approx(last)


def test_a_dace_program_may_round_otherwise_than_numpy():
    @dace.program
    def widened(a: dace.float32[400], b: dace.float64[400]):
        for i in range(400):
            rounded: dace.float32 = b[i] + 0.1
            b[i] = rounded * a[i]

    assert "agreed" in oracle_of(widened, DATA | {"a": DATA["a"].astype(np.float32)})


def test_tuning_leaves_an_objects_array_alone_and_a_call_finds_it():
    state = SimpleNamespace(total=np.zeros(400))

    def accumulate(a: dace.float64[400]):
        state.total[:] += a

    assert "agreed" in oracle_of(accumulate, {"a": DATA["a"]})
    without_inputs = tune(accumulate, candidates=1).sdfg.compile()
    assert not state.total.any()
    without_inputs(a=DATA["a"])
    assert np.array_equal(state.total, DATA["a"])


def test_a_returned_sum_that_dace_makes_too_narrow_is_refused():
    @dace.program
    def count(a: dace.float64[400]):
        return np.sum(a > 0.5)

    with pytest.raises(TunerError, match="does not fit into the compiled bool"):
        tune(count, {"a": DATA["a"]}, candidates=1)


def test_the_unwritten_ends_of_a_returned_array_are_not_compared(monkeypatch):
    @dace.program
    def inner_sums(a: dace.float64[400]):
        b = np.empty_like(a)
        for i in range(1, 399):
            b[i] = a[i] + a[i - 1]
        b[1:-1] *= 2
        return b

    sdfg = inner_sums.to_sdfg()
    monkeypatch.setattr(inner_sums, "to_sdfg", lambda **_: sdfg)
    monkeypatch.setattr(np, "empty_like", lambda a: np.full(a.shape, 7.0))
    assert "agreed" in oracle_of(inner_sums, {"a": DATA["a"]})
