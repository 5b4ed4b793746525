"""Threads for loops that write through tables: compressed rows, lists and large scatters."""

import dace
import numpy as np
import pytest
from programs import f64
from trees import (
    K,
    M,
    N,
    first_candidate,
    first_tree,
    lines,
    lowered,
    printed,
    refuses,
    rewritten,
    tree,
)

from tuner.analysis.dependences import carried
from tuner.ir import paths
from tuner.ir.embedding import printed_tree

i32 = dace.int32


@dace.program
def scale_rows(starts: i32[N + 1], values: f64[M], by: f64[N]):
    for i in range(N):
        for k in range(starts[i], starts[i + 1]):
            values[k] = np.sqrt(abs(values[k])) + by[i]


SEGMENTS, RISING_ROWS = ["segments", [0]], [2, 0, 0]


def test_rows_of_a_rising_table_are_told_apart_behind_a_test():
    assert rewritten(scale_rows, SEGMENTS).replace("tuner_runtime::", "") == lines("""
        local falls
        falls = 0
        for i in 0:N:
            falls max= int32(starts[i + 1] < starts[i])
        if likely((falls == 0)):
            for i in 0:N:
                for k in rising(starts[i], 0):rising(starts[i + 1], 0):
                    values[k] = sqrt(abs(values[k])) + by[i]
        else:
            for i in 0:N:
                for k in starts[i]:starts[i + 1]:
                    values[k] = sqrt(abs(values[k])) + by[i]
    """)
    refuses(scale_rows, ["parallelise", [0], 0], "earlier one's values")


@pytest.mark.parametrize("starts", [[0, 0, 3, 4, 9, 9, 12], [0, 9, 2, 11, 3, 12, 12]])
def test_compressed_rows_on_threads_are_right_for_any_table(starts):
    compiled = lowered(scale_rows, SEGMENTS, ["parallelise", RISING_ROWS, -1]).compile()
    starts, by = np.array(starts, np.int32) * 5000, np.arange(6.0)
    wanted = (values := np.arange(1.0, 60_001)).copy()
    for start, stop, each in zip(starts, starts[1:], by, strict=False):
        wanted[start:stop] = np.sqrt(wanted[start:stop]) + each
    compiled(starts=starts, values=values, by=by, N=6, M=len(values))
    np.testing.assert_allclose(values, wanted, 1e-14)


def test_rows_that_reach_into_the_next_or_change_their_table_stay_in_order():
    @dace.program
    def reaching(starts: i32[N + 1], values: f64[M]):
        for i in range(N):
            for k in range(starts[i], starts[i + 1]):
                values[k] = 0.5 * values[k + 1]

    @dace.program
    def changing(starts: i32[N + 2], values: f64[M]):
        for i in range(N):
            for k in range(starts[i], starts[i + 1]):
                values[k] = i
            starts[i + 2] = 0

    for program in (reaching, changing):
        refuses(program, SEGMENTS, "no table of row starts")


def test_tests_of_different_parts_of_a_table_say_nothing_of_each_other():
    @dace.program
    def by_pairs(starts: i32[3 * N], values: f64[M]):
        for pair in range(N):
            for i in range(3 * pair, 3 * pair + 2):
                for k in range(starts[i], starts[i + 1]):
                    values[k] = i

    ((_, outer, scope), *_) = paths.loops(tree(by_pairs, ["segments", [0, 0, 0]]))
    assert carried(outer, scope).recurrences == ["values"]


def test_the_first_candidate_gives_compressed_rows_threads():
    rising = first_tree(scale_rows, N=100_000, M=1_000_000).split("else:")[0]
    assert "parallel for" in rising.split("falls == 0")[1]


def test_the_slices_of_a_plain_function_are_told_apart_too():
    def softmax(starts, values):
        for i in range(len(starts) - 1):
            first, last = starts[i], starts[i + 1]
            powers = np.exp(values[first:last])
            values[first:last] = powers / powers.sum()

    starts = np.arange(0, 400_001, 20)
    sdfg = first_candidate(softmax, starts=starts, values=np.sin(np.arange(400_000.0)))
    text = "\n".join(line for node, _ in sdfg.all_nodes_recursive() for line in printed_tree(node))
    assert "parallel for" in text.split("falls == 0")[1].split("rising(")[0]


@dace.program
def wet_columns(wet: i32[M], heat: f64[N, K]):
    for m in range(M):
        for k in range(1, K):
            heat[wet[m], k] = 0.5 * heat[wet[m], k - 1] + np.sin(heat[wet[m], k])


def test_rows_of_a_list_are_told_apart_behind_a_test():
    text = rewritten(wet_columns, ["index_list", [0]], ["normalise", []])
    text = text.replace("tuner_runtime::", "")
    assert "repeats max= int32(owner[min(wet[m], highest)] != m)" in text
    assert "heat[distinct(wet[m], 0), k] =" in text.split("else:")[0]
    refuses(wet_columns, ["parallelise", [0], 0], "earlier one's heat")


@pytest.mark.parametrize("wet", [[5, 0, 3, 2], [5, 2, 2, 5], [0, 1, 2, 299], []])
def test_listed_rows_on_threads_are_right_for_any_list(wet):
    compiled = lowered(wet_columns, ["index_list", [0]], ["parallelise", [4, 0, 0], -1]).compile()
    wanted = (heat := np.random.default_rng(0).random((300, 9000))).copy()
    for row in wet:
        for k in range(1, 9000):
            wanted[row, k] = 0.5 * wanted[row, k - 1] + np.sin(wanted[row, k])
    compiled(wet=np.array(wet, np.int32), heat=heat, M=len(wet), K=9000)
    np.testing.assert_allclose(heat, wanted, 1e-12)


def test_a_list_does_not_free_rows_that_read_their_neighbours():
    @dace.program
    def beside(wet: i32[M], heat: f64[N, K]):
        for m in range(M):
            for k in range(K):
                heat[wet[m], k] = heat[wet[m] - 1, k]

    refuses(beside, ["index_list", [0]], "no list of distinct places")


def test_the_first_candidate_gives_listed_rows_threads():
    distinct = first_tree(wet_columns, N=40_000, M=20_000, K=50).split("repeats == 0")[-1]
    assert "parallel for" in distinct.split("else:")[0]


@dace.program
def scatter(at: i32[M], flux: f64[M, K], total: f64[N, K], net: f64[1]):
    total[N - 1, 0] = 0
    for m in range(M):
        for k in range(K):
            total[at[m], k] += flux[m, k]
            net[0] += flux[m, k]


def test_the_first_thread_scatters_in_place_and_all_threads_add_the_copies():
    text = rewritten(scatter, ["parallelise", [1], -(2**40), True])
    first, other, adding = text.replace("for copy", "else:").split("else:")
    assert " total[at[m], k] +=" in first and "own_net[0] +=" not in adding
    assert "all_total[part - 1, at[m], k] +=" in other and "own_total" not in text
    assert text.count("parallel for") == 2 and "all_total[copy, i, i]" in adding
    assert "own_total" in printed(scatter, ["parallelise", [1], -1])


def test_only_a_large_target_is_scattered_into_in_place():
    assert "part == 0" in first_tree(scatter, N=50_000, M=100_000, K=8)
    assert "own_total" in first_tree(scatter, N=50, M=100_000, K=8)
