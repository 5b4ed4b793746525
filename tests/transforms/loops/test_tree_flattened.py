"""Subscripts such as `i * M + j`, and loops whose steps and bounds are not plain."""

import itertools

import dace
import islpy
import numpy as np
import pytest
from dace.sdfg.state import LoopRegion
from running import assert_same
from trees import K, M, N, printed, rewritten, tree

from tuner.analysis.delinearisation import ONE, may_be_zero
from tuner.errors import Illegal
from tuner.ir.lift import lift
from tuner.ir.lower import lower
from tuner.ir.tree import Loop

f64 = dace.float64
ON_THREADS = ["parallelise", [0], 0]


def test_the_rows_of_a_flattened_matrix_run_in_parallel():
    @dace.program
    def running_sums(a: f64[N * (M + 2)]):
        for i in range(N):
            for j in range(1, M + 2):
                a[i * (M + 2) + j] += 0.5 * a[i * (M + 2) + j - 1]

    text = rewritten(running_sums, ON_THREADS)
    assert "parallel for" in text
    assert "own_a" not in text


def test_each_loop_over_a_flattened_cube_may_be_the_outermost():
    @dace.program
    def cube(a: f64[N * M * K]):
        for k in range(K):
            for j in range(M):
                for i in range(N):
                    a[(i * M + j) * K + k] = np.sin(a[(i * M + j) * K + k]) + i

    text = rewritten(cube, ["interchange", [0], [2, 1, 0]], ON_THREADS)
    assert "parallel for" in text
    assert text.index("for j") < text.index("for k")


def test_rows_that_reach_into_each_other_keep_their_order():
    @dace.program
    def one_too_far(a: f64[N * M + 1]):
        for i in range(N):
            for j in range(M + 1):
                a[i * M + j] = 0.5 * a[i * M + j] + i

    @dace.program
    def from_above(a: f64[N * M]):
        for i in range(1, N):
            for j in range(M):
                a[i * M + j] = 0.5 * a[(i - 1) * M + j]

    @dace.program
    def other_length(a: f64[N * K + M]):
        for i in range(N):
            for j in range(M):
                a[i * K + j] = 0.5 * a[i * K + j] + i

    for program in (one_too_far, from_above, other_length):
        with pytest.raises(Illegal, match="earlier one's a"):
            tree(program, ON_THREADS)
    assert "simd for" in rewritten(from_above, ["vectorise", [0, 0, 0]])


def test_no_zero_of_a_polynomial_is_ruled_out():
    polynomial = {(("m", "n"), "i"): 1, (("m",), "j"): -2, ((), "k"): 1, (("n",), ONE): 1}
    allowed = islpy.Set(f"{{ [i, j, k, m, n] : {may_be_zero(polynomial)} }}")
    for i, j, m, n in itertools.product(range(-3, 4), range(-2, 3), range(-1, 4), range(-1, 3)):
        k = -(m * n * i - 2 * m * j + n)
        assert islpy.Set(f"{{ [{i}, {j}, {k}, {m}, {n}] }}").is_subset(allowed)
    assert not islpy.Set("{ [0, 1, 1, 5, 1] }").is_subset(allowed)


def test_a_loop_with_a_symbolic_step_is_counted():
    @dace.program
    def butterflies(a: f64[N + 2 * K]):
        for start in range(0, N, 2 * K):
            for j in range(K):
                low, high = a[start + j] * 1.0, a[start + j + K] * 1.0
                a[start + j] = low + high
                a[start + j + K] = low - high

    assert "while" not in printed(butterflies)
    assert "parallel for" in rewritten(butterflies, ON_THREADS, sizes=[(1, 1, 1), (50, 1, 3)])


def counting(start, condition, update):
    """Counts its iterations, and hands out the counter's last value."""
    sdfg = dace.SDFG("counting")
    sdfg.add_array("out", [2], dace.int64)
    for name in "ipq":
        sdfg.add_symbol(name, dace.int64)
    loop = LoopRegion("loop", condition, "i", f"i = {start}", f"i = {update}")
    sdfg.add_node(loop, is_start_block=True)
    states = loop.add_state(is_start_block=True), sdfg.add_state_after(loop)
    for at, (state, code) in enumerate(zip(states, ("y = x + 1", "y = x + i"), strict=True)):
        tasklet = state.add_tasklet("count", {"x"}, {"y"}, code)
        state.add_edge(state.add_read("out"), None, tasklet, "x", dace.Memlet(f"out[{at}]"))
        state.add_edge(tasklet, "y", state.add_write("out"), None, dace.Memlet(f"out[{at}]"))
    return sdfg


@pytest.mark.parametrize(
    ("header", "values", "is_counted"),
    [
        (("2", "i <= p", "i + q"), [(9, 1), (9, 7), (9, 8), (1, 0), (-5, -2), (0, 3)], True),
        (("0", "i < p", "i + q"), [(4, 2**63 - 1), (0, 5)], True),
        (("0", "i < p ** q", "i + 1"), [(2, 3), (2, -1), (-2, -1), (-2, 3), (0, 2)], True),
        (("-9", "i < p ** q", "i + 1"), [(2, 3), (-2, 3)], False),
        (("0", "i < p", "i + p // q"), [(8, 2), (0, 0)], False),
        (("1", "i < p", "i + i * q"), [(50, 2)], False),
    ],
)
def test_a_counted_loop_runs_as_often_as_daces(header, values, is_counted):
    sdfg = counting(*header)
    program = lift(sdfg)
    assert any(isinstance(statement, Loop) for statement in program.body) == is_counted
    inputs = ({"out": np.zeros(2, np.int64), "p": p, "q": q} for p, q in values)
    assert_same(sdfg, lower(program, sdfg), *inputs)


def test_a_narrow_counter_still_cuts_off_a_wide_step():
    sdfg = counting("0", "i < p", "i + q")
    sdfg.symbols["i"] = dace.int32
    inputs = {"out": np.zeros(2, np.int64), "p": 5, "q": 2**32 + 1}
    assert_same(sdfg, lower(lift(sdfg), sdfg), inputs)
