"""`while` loops of several iterations run side by side, and give what they gave one by one."""

import re

import dace
import numpy as np
import pytest
from trees import K, N, first_candidate, lines, printed, rewritten, tree, vectorisation_remarks

import tuner
from tuner.errors import Illegal
from tuner.search.strategies import Point
from tuner.stages.stages import Space

f64 = dace.float64


@dace.program
def halvings(a: f64[N], out: f64[N]):
    for i in range(N):
        x = abs(a[i])
        while x > 0.01:
            x = 0.5 * x
        out[i] = x


@dace.program
def first_cloud(q: f64[K, N], top: f64[N]):
    for i in range(N):
        if q[0, i] > -0.5:
            path = 0.0
            for k in range(1, K):
                path += q[k, i]
                if path > 0.7:
                    top[i] = k
                    break
        else:
            top[i] = -1


@dace.program
def nested(a: f64[N], total: f64[1]):
    for i in range(N):
        x = abs(a[i])
        while x > 0.1:
            y = 1.5 * x
            while y < 3:
                for _ in range(2):
                    y = 1.2 * y
            total[0] += y
            x = 0.6 * x


def test_a_block_takes_its_turns_together():
    text = rewritten(halvings, ["lockstep", [0], 4])
    turn = """
        while left != int64(0):
            for i in 0:4:
                if is_on[i] != int64(0):
                    x[i] *= 0.5
    """
    assert re.sub(r"(?m)^    ", "", text).count(lines(turn)) == 1


def test_the_counter_of_a_loop_with_a_break_is_shared_under_any_branch():
    assert "q[turns + 1, i + 3 * i_block]" in rewritten(first_cloud, ["lockstep", [0], 3])


def test_each_nested_while_has_a_mask():
    assert rewritten(nested, ["lockstep", [0], 5]).count("while left") == 2


def test_a_counter_that_starts_apart_stays_apart():
    @dace.program
    def next_positive(a: f64[N], out: f64[N]):
        for i in range(N):
            k = i
            while k < N - 1:
                if a[k] > 0:
                    break
                k += 1
            out[i] = k

    assert "a[k[i]]" in rewritten(next_positive, ["lockstep", [0], 4])


def test_iterations_that_need_each_other_are_refused():
    @dace.program
    def chained(a: f64[N]):
        for i in range(1, N):
            while a[i] < a[i - 1]:
                a[i] += 0.5

    with pytest.raises(Illegal, match="may need an earlier one's a"):
        tree(chained, ["lockstep", [0], 4])


def lambert(c, out):
    for i in range(len(c)):
        x = 1.0
        for _ in range(50):
            step = (x * np.exp(x) - c[i]) / ((x + 1) * np.exp(x))
            x -= step
            if abs(step) < 1e-12:
                break
        out[i] = x


def hailstones(start, out):
    for i in range(len(start)):
        n, steps = start[i], 0
        while abs(n) > 20:
            n = n // 2 if n % 2 == 0 else (3 * n + 1) // 4
            steps += 1
        out[i] = steps + n % 8


@pytest.mark.slow
def test_newtons_method_is_vectorised_with_its_functions(tmp_path):
    given = {"c": np.linspace(0.1, 9, 1003), "out": np.zeros(1003)}
    sdfg = first_candidate(lambert, 1000, **given)
    remarks = vectorisation_remarks(sdfg, tmp_path)
    code = (tmp_path / "unit.cpp").read_text().splitlines()
    starts = [int(n) for n in re.findall(r"unit.cpp:(\d+):\d+: optimized: loop vec", remarks)]
    assert any("is_on" in "".join(code[n - 2 : n + 1]) for n in starts)
    assert re.search(r"call\s+_ZGV\w+_exp", (tmp_path / "unit.s").read_text())


@pytest.mark.slow
def test_halving_and_parity_of_negative_numbers_are_pythons():
    given = {"start": np.arange(-500, 503), "out": np.zeros(1003, np.int64)}
    code = first_candidate(hailstones, 1000, **given).generate_code()[0].clean_code
    assert "is_on" in code and ">> 2" in code and "& 7" in code


def test_a_mere_search_is_first_left_as_it_is():
    def top(q, out):
        for i in range(q.shape[1]):
            k = 0
            while k < q.shape[0] - 1 and q[k, i] < 0.9:
                k += 1
            out[i] = k

    sdfg = tuner.to_sdfg(top, {"q": np.ones((50, 1000)), "out": np.ones(1000)})
    point = Point()
    draft = Space(sdfg, None, dict.fromkeys(sdfg.free_symbols, 1000), exact=False).build(point)
    assert "lockstep" not in str(draft.steps[0].config)
    assert any(knob.name.startswith("lockstep") for knob in point.answers)


def test_a_branch_stores_into_a_row_of_scratch_by_a_select():
    @dace.program
    def best_row(a: f64[K, N], out: f64[N]):
        for j in range(N):
            best, row = -2.0, 0.0
            for k in range(K):
                if a[k, j] > best:
                    best = a[k, j]
                    row = k
            out[j] = row

    steps = ["sink", [0], None], ["selects", [1, 0, 0]]
    assert "if " in printed(best_row, steps[0]) and "if " not in rewritten(best_row, *steps)
