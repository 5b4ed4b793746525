"""Running minima and maxima become reductions, and ties and NaN come out as before."""

import itertools
import re

import dace
import numpy as np
import pytest
from running import threads
from trees import M, N, first_candidate, lowered, printed, tree, vectorisation_remarks

from tuner.errors import Illegal
from tuner.search.strategies import Point
from tuner.stages.stages import Space

f64 = dace.float64
INF, NAN = np.inf, np.nan


@dace.program
def anew_after_nan(a: f64[N], out: f64[2]):
    for i in range(N):
        out[0] = max(out[0], a[i])


@dace.program
def ignoring_nan(a: f64[N], out: f64[2]):
    for i in range(N):
        out[0] = min(a[i], out[0])


@dace.program
def under_a_branch(a: f64[N], out: f64[2]):
    for i in range(N):
        if a[i] != 2:
            out[0] = min(out[0], a[i])


@dace.program
def with_its_place(a: f64[N], out: f64[2]):
    best, place = out[0], -1
    for i in range(N):
        if a[i] != 2 and a[i] > best:
            best = a[i]
            place = i
    out[0] = best
    out[1] = place


@dace.program
def by_a_test(a: f64[N], out: f64[2]):
    for i in range(N):
        if out[0] >= a[i]:
            out[0] = a[i]


@pytest.mark.parametrize(
    ("program", "position"),
    [
        (anew_after_nan, 0),
        (ignoring_nan, 0),
        (under_a_branch, 0),
        (with_its_place, 2),
        (by_a_test, 0),
    ],
)
def test_every_order_of_special_values_gives_the_same(program, position):
    step = ["extremes", [position], 2]
    assert re.search("extreme (min|max)= candidate", printed(program, step))
    original, rewritten = program.to_sdfg().compile(), lowered(program, step).compile()
    calls = [(each, np.zeros(4), np.zeros(2)) for each in (original, rewritten)]
    calls = [(each, each.construct_arguments(a=a, out=out, N=4), a, out) for each, a, out in calls]
    for start, *values in itertools.product([NAN, -INF, 1.0, 2.0, INF], repeat=5):
        for each, arguments, a, out in calls:
            a[:], out[:] = values, start
            each.fast_call(*arguments)
        assert np.array_equal(calls[0][-1], calls[1][-1], equal_nan=True), (start, values)


@dace.program
def running_maximum(a: f64[N], out: f64[N]):
    top = 0.0
    for i in range(N):
        top = max(top, a[i])
        out[i] = top


@dace.program
def last_of_equals(a: f64[N], out: f64[N]):
    top = 0.0
    for i in range(N):
        if a[i] >= top:
            top = a[i]
            out[0] = i


@dace.program
def counting_records(a: f64[N], out: f64[N]):
    top = 0.0
    for i in range(N):
        if a[i] > top:
            top = a[i]
            out[0] += 1


@dace.program
def twice(a: f64[N], out: f64[N]):
    top = 0.0
    for i in range(N):
        top = max(top, a[i])
        top = max(top, out[i])
    out[0] = top


@pytest.mark.parametrize("program", [running_maximum, last_of_equals, counting_records, twice])
def test_a_loop_that_needs_the_steps_on_the_way_is_refused(program):
    with pytest.raises(Illegal, match=r"an earlier one's top|uses top|no running minimum"):
        tree(program, ["extremes", [1], 4])


def test_each_copy_of_an_unrolled_statement_counts():
    @dace.program
    def longest_path(w: f64[N, 3], out: f64[1]):
        for i in range(N):
            path = 0.0
            for k in range(3):
                path += w[i, k]
                out[0] = max(out[0], path)

    with pytest.raises(Illegal, match="an earlier one's out"):
        tree(longest_path, ["unroll", [0, 0, 1]], ["extremes", [0], 4])


def test_a_target_that_no_iteration_gets_to_is_not_read():
    @dace.program
    def of_a_group(a: f64[N], label: dace.int64[N], best: f64[5]):
        for i in range(N):
            if label[i] == M:  # noqa: SIM102
                if a[i] < best[M]:
                    best[M] = a[i]

    compiled, best = lowered(of_a_group, ["extremes", [0], 4]).compile(), np.full(5, 9.0)
    for group in (2**40, 1):
        compiled(a=np.arange(9.0), label=np.arange(9) % 2, best=best, N=9, M=group)
    assert best.tolist() == [9, 1, 9, 9, 9]


@dace.program
def time_step(speed: f64[N, M], dt: f64[1]):
    for i in range(N):
        for j in range(M):
            dt[0] = min(dt[0], 0.5 / abs(speed[i, j]))


@pytest.mark.slow
def test_a_time_step_limit_gets_threads_and_lanes(tmp_path):
    original = time_step.to_sdfg()
    draft = Space(original, None, {"N": 700, "M": 600}, exact=False).build(Point())
    names = {name for name, *_ in draft.steps[0].config["steps"]}
    assert {"extremes", "parallelise", "vectorise"} <= names
    assert "loop vectorized" in vectorisation_remarks(draft.sdfg, tmp_path)
    assert re.search(r"vminpd", (tmp_path / "unit.s").read_text())

    speed = np.random.default_rng(0).normal(size=(700, 600))
    speed[350, 550] = NAN
    draft.sdfg.name += "_tuned"
    results = np.ones(1), np.ones(1)
    with threads(3):
        for sdfg, dt in zip((original, draft.sdfg), results, strict=True):
            sdfg.compile()(speed=speed, dt=dt, N=700, M=600)
    assert results[1] == pytest.approx(results[0], rel=1e-15) and results[0] < 1


def test_exact_results_keep_the_order():
    draft = Space(time_step.to_sdfg(), None, {"N": 700, "M": 600}, exact=True).build(Point())
    assert "loop_tree" in str(draft.steps) and "extremes" not in str(draft.steps)


def limits(a, n):
    low, high, top, place = 9.0, -9.0, n[0], 0
    for i in range(len(a)):
        low, high = min(low, a[i]), np.maximum(high, a[i])
        if n[i] > top:
            top, place = n[i], i
    return np.array([low, high, top, place])


@pytest.mark.slow
@pytest.mark.parametrize("odd", [0.0, NAN])
def test_a_plain_function_keeps_pythons_rules(odd):
    rng = np.random.default_rng(0)
    a, n = rng.normal(size=1500), rng.integers(0, 9, 1500)
    a[700] = odd
    assert "nan_or_zero" in first_candidate(limits, 1500, a=a, n=n).generate_code()[0].code
