"""Spellings of one computation give one tree, without temporaries."""

import dace
import numpy as np
import pytest
from trees import K, M, N, lines, printed, rewritten

f64, i32 = dace.float64, dace.int32


@pytest.mark.slow
def test_three_spellings_of_an_update_give_one_tree():
    @dace.program
    def by_slices(a: f64[N], b: f64[N]):
        b[1:] += 2.0 * a[:-1]

    @dace.program
    def by_a_loop(a: f64[N], b: f64[N]):
        for i in range(N - 1):
            b[i + 1] = b[i + 1] + 2.0 * a[i]

    @dace.program
    def by_scratch(a: f64[N], b: f64[N]):
        doubled = 2.0 * a
        for i in range(1, N):
            step = doubled[i - 1]
            b[i] = step + b[i]

    for program in (by_slices, by_a_loop, by_scratch):
        assert rewritten(program) == lines("""
            for i in 1:N:
                b[i] += 2.0 * a[i - 1]
        """)


def test_a_gather_and_a_dot_product_are_one_loop():
    @dace.program
    def gathered(at: i32[M], values: f64[N, M], x: f64[K], y: f64[N]):
        for n in range(N):
            y[n] = values[n] @ x[at]

    assert "values[n, i] * x[at[i]]" in rewritten(gathered)


def test_a_temporary_whose_input_is_overwritten_stays():
    @dace.program
    def smooth(a: f64[N]):
        a[1:-1] = a[2:] + a[:-2]

    assert rewritten(smooth, sizes=[(3, 1, 1), (9, 1, 1)]).startswith("local ")


def test_only_the_row_and_column_that_an_update_reads_are_copied():
    @dace.program
    def shortest(path: f64[N, N]):
        for k in range(N):
            path[:] = np.minimum(path, np.add.outer(path[:, k], path[k, :]))

    assert "path[i, i] = min(path[i, i], (path[i] + path[i]))" in rewritten(shortest)


def test_scratch_becomes_private_and_shrinks():
    @dace.program
    def squares(a: f64[N, M], b: f64[N, M]):
        row = np.empty((M,), np.float64)
        for n in range(N):
            for m in range(M):
                row[m] = np.exp(a[n, m])
                b[n, m] = row[m] * a[n, m]
                a[n, m] = row[m]

    assert "    for m in 0:M:\n        local row\n        row = exp" in rewritten(squares)


def test_scratch_that_an_iteration_inherits_stays_outside():
    @dace.program
    def running(a: f64[N, M]):
        row = np.zeros((M,), np.float64)
        for n in range(N):
            for m in range(M):
                if a[n, m] > 0:
                    row[m] = a[n, m]
                a[n, m] = row[m]

    assert rewritten(running).startswith("local row\n")


def test_a_value_that_a_while_changes_is_not_moved_into_its_condition():
    @dace.program
    def halve(a: f64[N]):
        limit = abs(a[0]) / 5
        while abs(a[0]) > limit:
            a[0] /= 2

    assert "limit" in rewritten(halve)


def test_recomputing_goes_through_an_index_table():
    @dace.program
    def through(at: i32[M], a: f64[N], b: f64[N], out: f64[M]):
        flux = a * b + a
        for m in range(M):
            out[m] = flux[at[m]]

    assert "flux" in printed(through)
    assert rewritten(through, ["normalise", [], 9]) == lines("""
        for m in 0:M:
            out[m] = (a[at[m]] * b[at[m]]) + a[at[m]]
    """)


def test_a_running_maximum_of_floats_is_no_reduction():
    @dace.program
    def highest(a: f64[N], counts: i32[N], top: f64[1], most: i32[1]):
        for n in range(N):
            top[0] = max(top[0], a[n])
            most[0] = max(most[0], counts[n])

    text = rewritten(highest)
    assert "top[0] = max(top[0], a[n])" in text
    assert "most[0] max= counts[n]" in text
