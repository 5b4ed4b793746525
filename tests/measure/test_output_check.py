"""The output check allows for a program's own rounding, and for nothing else."""

import dace
import numpy as np
import pytest
from programs import CodeTuner, N, f64, scale, scale_inputs

from tuner import TunerError, tune
from tuner.apply.confirm import RecordedProgram
from tuner.engine import inputs
from tuner.measure.batch import Effort
from tuner.measure.measurer import open_measurer
from tuner.measure.outputs import TOLERANCES, Expectation, shows_chaos
from tuner.measure.requests import Request, Subject

pytestmark = pytest.mark.slow


def statuses(sdfg, given, variants):
    with open_measurer(sdfg) as measurer:
        subject = Subject(
            sdfg, inputs.check(sdfg, given).dataset(sdfg, measurer.scratch), "subject"
        )
        batches = measurer.measure([Request(subject, variants)], Effort(1), "")
        return {name: outcome.status for _, batch in batches for name, outcome in batch.items()}


def summing(dtype, code):
    """`out[0]` is what `code` makes of the `N` numbers in `a`."""
    sdfg = dace.SDFG("total")
    sdfg.add_array("a", [N], dtype)
    sdfg.add_array("out", [1], dtype)
    loop = dace.sdfg.state.LoopRegion("once", "k < 1", "k", "k = 0", "k = k + 1")
    sdfg.add_node(loop)
    state = loop.add_state()
    tasklet = state.add_tasklet("sum", {"x"}, {"y"}, code, dace.Language.CPP)
    state.add_edge(state.add_read("a"), None, tasklet, "x", dace.Memlet("a[0:N]"))
    state.add_edge(tasklet, "y", state.add_write("out"), None, dace.Memlet("out[0]"))
    return sdfg


def loop(accumulator, start="0"):
    return f"{accumulator} s = 0; for (long i = {start}; i < N; ++i) s += x[i]; y = s;"


def test_a_float32_sum_may_be_nearer_to_the_exact_value_but_not_further_from_it():
    variants = {"accurate": loop("double"), "skips": loop("double", "N / 20")}
    graphs = {name: summing(dace.float32, code) for name, code in variants.items()}
    given = {"a": np.full(400_000, 0.035, np.float32), "out": np.zeros(1, np.float32)}
    assert abs(np.cumsum(given["a"])[-1] / 14_000 - 1) > 1e-3
    found = statuses(summing(dace.float32, loop("float")), given, graphs)
    assert found == {"accurate": "ok", "skips": "wrong"}


def test_a_float64_sum_that_cancels_is_judged_in_extended_precision():
    a = np.sort(np.random.default_rng(0).random(100_000))
    variants = {"accurate": loop("long double"), "skips": loop("long double", "1")}
    graphs = {name: summing(f64, code) for name, code in variants.items()}
    found = statuses(summing(f64, loop("double")), {"a": a - a.mean(), "out": np.zeros(1)}, graphs)
    assert found == {"accurate": "ok", "skips": "wrong"}


def test_a_function_whose_last_digit_is_magnified_is_tuned():
    def tapered(slope, weight):
        return weight * slope**2 * (1.0 + np.tanh(1.0 - 1e3 * np.abs(slope)))

    rng = np.random.default_rng(0)
    given = {"slope": 0.02 * rng.normal(size=100_000), "weight": rng.normal(size=100_000)}
    report = tune(tapered, given, candidates=8).report
    tried = [each for cutout in report.data["cutouts"] for each in cutout["candidates"]]
    assert "vector_math" in str(tried) and {each["status"] for each in tried} == {"ok"}


def test_large_errors_of_some_numbers_do_not_hide_a_fault_in_the_others():
    def mismatch(values, precise, actual):
        return Expectation(values, 0 * values, TOLERANCES, precise=precise).mismatch(actual)

    values = np.append(np.ones(9800), np.full(200, 1e15))
    precise = np.append(np.ones(9800), np.nextafter(values[9800:], 0))
    assert "9800 of" in mismatch(values, precise, np.where(values > 1, values, 0))
    x = np.linspace(1e-4, 1, 10_000, dtype=np.float32)
    values, precise = (np.exp(x) - 1) / x, (np.expm1(x.astype(float)) / x).astype(np.float32)
    assert mismatch(values, precise, precise) is None
    assert mismatch(values, precise, values * np.float32(1.001))


def wobbling(size):
    wobble = "static int calls = 0; y = " + size + " * (++calls % 3);"
    return summing(f64, f"(void)N; {wobble}")


def test_the_tolerance_follows_the_noise_of_the_program():
    given = {"a": np.ones(1000), "out": np.ones(1)}
    graphs = {name: summing(f64, f"(void)N; y = {name};") for name in ("3e-12", "1e-9")}
    assert statuses(wobbling("1e-12"), given, graphs) == {"3e-12": "ok", "1e-9": "wrong"}


def test_runs_that_differ_by_more_than_rounding_are_refused():
    sdfg = wobbling("0.1")
    given = inputs.check(sdfg, {"a": np.ones(1000), "out": np.ones(1)})
    with (
        open_measurer(sdfg) as measurer,
        pytest.raises(TunerError, match="two runs of it disagree"),
    ):
        RecordedProgram(measurer, sdfg, given.dataset(sdfg, measurer.scratch)).check_it_runs()


def test_a_threshold_that_flips_in_higher_precision_loosens_no_other_element():
    values, precise = np.ones(10), np.array([5.0, *[1.0] * 9])
    expectation = Expectation(values, np.zeros(10), TOLERANCES, precise=precise)
    assert expectation.mismatch(precise) is None
    assert "1 of 10" in expectation.mismatch(np.array([*[1.0] * 9, 1.01]))


def test_a_report_quotes_no_data():
    given = scale_inputs() | {"a": np.full(200, 0.123456)}
    report = CodeTuner(scale.to_sdfg(), given, {"wrong": "y = 3 * x;"}).optimize()
    text = report.path.read_text()
    assert "200 of 200 elements differ" in text and "0.2469" not in text and "0.3703" not in text


def test_only_a_mismatch_like_the_originals_own_error_shows_chaos():
    values = np.linspace(1, 2, 100)

    def shows(own_error, error):
        expectation = Expectation(values, 0 * values, TOLERANCES, precise=values + own_error)
        return shows_chaos(expectation.mismatch(values - error))

    assert shows(0.01, 0.1)
    assert not shows(1e-7, 0.1) and not shows(1e-10, 1e-8)
