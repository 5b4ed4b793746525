"""Transposed copies, tables, windows and rows of many members: data that a nest uses many times."""

import dace
import numpy as np
import pytest
from trees import (
    K,
    M,
    N,
    assert_matches_python,
    lines,
    printed,
    refuses,
    rewritten,
    tree,
)

from tuner.apply.guard import with_constant_sizes
from tuner.errors import Illegal
from tuner.ir.printing import show
from tuner.search.strategies import Point
from tuner.stages.stages import Space

f32, f64 = dace.float32, dace.float64


def first_steps(program, **sizes):
    """Of the first candidate for these sizes, once it has matched Python at small ones."""
    draft = Space(program.to_sdfg(), None, sizes, exact=False).build(Point())
    assert not draft.crashes
    draft.sdfg.name += "_first"
    assert_matches_python(program, draft.sdfg.compile(), [(1, 1, 1), (19, 37, 23)])
    return [name for name, *_ in draft.steps[0].config["steps"]], show(draft.tree.body)


@dace.program
def repulsion(x: f64[N, 3], f: f64[N, 3]):
    for i in range(N):
        for j in range(i + 1, N):
            d = x[i] - x[j]
            w = 1 / (np.sum(d * d) + 0.01)
            f[i] += w * d
            f[j] -= w * d


@dace.program
def relaxed_rows(a: f64[N, M]):
    for i in range(N):
        for _ in range(10):
            for j in range(1, M):
                a[i, j] = 0.5 * (a[i, j] + a[i, (j + 1) % M] * a[i, j - 1])
        a[i, 0] = a[i, 0] * 2


def test_a_copy_has_the_chosen_dimension_last():
    @dace.program
    def products(x: f64[N, 3], d: f64[N]):
        for i in range(N):
            for j in range(N):
                d[i] += x[j, 0] * x[i, 2]

    assert rewritten(products, ["relayout", [0], {"x": 0}]) == lines("""
        local x
        for i in 0:N:
            for i in 0:3:
                x[i, i] = x[i, i]
        for i in 0:N:
            for j in 0:N:
                d[i] += x[0, j] * x[2, i]
    """)


def test_the_copy_of_a_block_goes_back_to_its_place():
    steps = ["sink", [0], 4], ["relayout", [0, 0, 0], {"a": 0}]
    assert "a[j, i] = " in rewritten(relaxed_rows, *steps)


def test_a_copy_stays_within_the_array_where_a_branch_keeps_the_loop_there():
    @dace.program
    def shifted(a: f64[N, M], b: f64[N, M]):
        for i in range(N):
            for j in range(M):
                if i >= 2 and j + 5 < M:
                    b[i, j] = a[i - 2, j + 5]

    text = rewritten(shifted, ["relayout", [0], {"a": 0}])
    assert "for i in 0:N - 2:\n    for i in 0:M - 5:" in text


def test_a_copy_is_refused_where_it_could_undo_the_writes_of_others():
    @dace.program
    def alternate(a: f64[N, M]):
        for i in range(N):
            for j in range(M // 2):
                a[i, 2 * j] += 1

    @dace.program
    def scattered(a: f64[N, M], rows: dace.int32[N]):
        for k in range(N):
            for j in range(M):
                a[rows[k], j] += 1

    @dace.program
    def masked(a: f64[N, M], mask: f64[N, M]):
        for i in range(N):
            for j in range(M):
                if mask[i, j] > 0:
                    a[i, j] = 1

    for program in (alternate, scattered, masked):
        refuses(program, ["relayout", [0], {"a": 0}], "skips elements of a")
    refuses(alternate, ["relayout", [0], {"b": 0}], "does not use")
    refuses(relaxed_rows, ["relayout", [0], {"a": 2}], "no dimension 2")
    with pytest.raises(Illegal, match="other threads"):
        tree(alternate, ["parallelise", [0], 0], ["relayout", [1, 0, 0], {"a": 0}])


def test_positions_are_copied_so_that_their_pairs_run_in_lanes():
    steps, text = first_steps(repulsion, N=2000)
    assert "relayout" in steps and "simd for j" in text


def test_short_rows_that_are_relaxed_many_times_run_side_by_side():
    steps, _ = first_steps(relaxed_rows, N=20_000, M=30)
    assert steps.index("sink") < steps.index("relayout") < steps.index("vectorise")


def test_an_array_that_is_used_once_gets_no_copy():
    @dace.program
    def lengths(x: f64[N, 3], out: f64[N]):
        for i in range(N):
            out[i] = np.sqrt(x[i, 0] ** 2 + x[i, 1] ** 2 + x[i, 2] ** 2)

    assert "relayout" not in first_steps(lengths, N=100_000)[0]


@dace.program
def rotated(u: f64[K, N], lat: f64[N]):
    for k in range(K):
        for j in range(N):
            u[k, j] = np.exp(u[k, j]) * np.cos(lat[j])


def test_a_function_of_the_inner_counter_goes_into_a_table():
    assert rewritten(rotated, ["tabulate", [0]]) == lines("""
        local table
        if 0 < K:
            for j in 0:N:
                table[j] = cos(lat[j])
        for k in 0:K:
            for j in 0:N:
                u[k, j] = exp(u[k, j]) * table[j]
    """)
    assert "tabulate" in first_steps(rotated, K=60, N=40_000)[0]


def test_the_table_of_a_triangle_has_its_longest_row():
    @dace.program
    def upper(lat: f64[N], d: f64[N, N]):
        for i in range(N):
            for j in range(i + 1, N):
                d[i, j] = lat[i] * np.sin(lat[j])

    @dace.program
    def lower(lat: f64[N], d: f64[N, N]):
        for i in range(N):
            for j in range(i):
                d[i, j] = lat[i] * np.sin(lat[j])

    assert "for j in 1:N:\n        table[j - 1] =" in rewritten(upper, ["tabulate", [0]])
    assert "for j in 0:N - 1:\n        table[j] =" in rewritten(lower, ["tabulate", [0]])


def test_no_table_holds_what_changes_or_may_never_be_computed():
    @dace.program
    def iterated(u: f64[N]):
        for _ in range(K):
            for j in range(N):
                u[j] = np.cos(u[j])

    @dace.program
    def guarded(u: f64[K, N], lat: f64[M]):
        for k in range(K):
            for j in range(N):
                if j < M:
                    u[k, j] = np.cos(lat[j])

    @dace.program
    def band(u: f64[N, N], lat: f64[N]):
        for k in range(N // 2):
            for j in range(k, k + N // 2):
                u[k, j] = np.cos(lat[j])

    for program in (iterated, guarded, band):
        refuses(program, ["tabulate", [0]], "fits a table")


def test_no_table_is_larger_than_the_arrays():
    @dace.program
    def kernel_sums(x: f64[N], q: f64[K, N], out: f64[K, N]):
        for k in range(K):
            for i in range(N):
                for j in range(N):
                    out[k, j] += q[k, i] * np.exp(-((x[i] - x[j]) ** 2))

    refuses(kernel_sums, ["tabulate", [0]], "fits a table")


def test_the_size_of_a_table_outlasts_the_counters_around_it():
    @dace.program
    def growing(x: f64[N], u: f64[N, N], a: f64[N, M], s: f64[N]):
        for i in range(N):
            for k in range(i):
                for j in range(i):
                    u[i, k] += x[k] * np.cos(x[j] * x[i])
            for m in range(M):
                s[i] += a[i, m] * a[0, m]

    assert rewritten(growing, ["tabulate", [0, 0, 0]], ["jam", [0], 2]).count("table[j] = ") == 3


@dace.program
def decaying(t: f64[K, N], p: f64[K, N], q: f64[K, N], r: f64[K, N]):
    p *= np.exp(t)
    q += p * np.exp(t)
    r -= q * np.exp(t)


def test_a_function_that_several_nests_need_is_computed_once():
    text = rewritten(decaying, ["common_functions", [], 3])
    assert text.count("exp(") == 1
    assert text.count("common[") == 4
    assert "common_functions" in first_steps(decaying, K=60, N=40_000)[0]
    refuses(decaying, ["common_functions", [], 4], "computed alike")


def test_no_function_is_shared_across_a_write_a_branch_or_another_range():
    @dace.program
    def changed(t: f64[N], p: f64[N], q: f64[N]):
        p *= np.exp(t)
        t[0] = 1
        q *= np.exp(t)

    @dace.program
    def longer(t: f64[N], p: f64[N], q: f64[N]):
        p[1:] *= np.exp(t[1:])
        q *= np.exp(t)

    @dace.program
    def guarded(t: f64[M], p: f64[N], q: f64[N]):
        for i in range(N):
            if i < M:
                p[i] *= np.exp(t[i])
        for i in range(N):
            if i < M:
                q[i] *= np.exp(t[i])

    for program in (changed, longer, guarded):
        refuses(program, ["common_functions", [], 2], "computed alike")


@dace.program
def smoothed(a: f64[N, M], b: f64[N, M]):
    for i in range(N):
        for j in range(M):
            for q in range(5):
                b[i, j] += a[i, min(max(j + q - 2, 0), M - 1)]


def test_peeling_removes_the_clamps_of_a_window():
    text = rewritten(smoothed, ["peel", [0, 0, 0]])
    assert (
        "for j in 2:M - 2:\n        for q in 0:5:\n            b[i, j] += a[i, j + q - 2]" in text
    )
    steps, _ = first_steps(smoothed, N=1000, M=1000)
    assert steps.index("peel") < steps.index("vectorise")


def test_a_sliding_window_has_one_range_however_it_is_spelt():
    @dace.program
    def sliced(a: f64[N], b: f64[N]):
        for i in range(2, N):
            for j in range(i - 2, i + 1):
                b[i] += a[j]

    assert rewritten(sliced) == lines("""
        for i in 2:N:
            for j in 0:3:
                b[i] += a[i + j - 2]
    """)


def test_a_window_that_is_cut_off_at_the_edges_is_whole_in_between():
    @dace.program
    def box_mean(a: f64[N], out: f64[N]):
        for j in range(N):
            total = 0.0
            for q in range(max(0, j - 2), min(N, j + 3)):
                total += a[q]
            out[j] = total / 5

    steps, text = first_steps(box_mean, N=1_000_000)
    assert steps.index("peel") < steps.index("unroll") and "simd for j" in text


def test_statistics_over_members_take_one_pass_row_by_row():
    @dace.program
    def standardised(x: f64[K, N, M], out: f64[K, N, M]):
        mean = np.sum(x, axis=0) / K
        d = x - mean
        out[:] = d / np.sqrt(np.sum(d * d, axis=0) / K + 1)

    _, text = first_steps(standardised, K=40, N=400, M=500)
    assert text.count("parallel for") == 1 and "own_" not in text


def test_an_array_that_is_read_for_every_lag_is_taken_in_blocks_of_columns():
    @dace.program
    def lagged(x: f64[K, N], out: f64[M, N]):
        for lag in range(M):
            for t in range(K - lag):
                out[lag] += x[t] * x[t + lag]

    assert "columns" in first_steps(lagged, K=1000, N=4000, M=30)[0]


def test_a_long_sum_over_short_vectors_has_partial_sums():
    @dace.program
    def potential(x: f64[N, 3], at: f64[M, 3], out: f64[M]):
        for i in range(M):
            total = 0.0
            for j in range(N):
                squared = 0.01
                for c in range(3):
                    squared += (x[j, c] - at[i, c]) ** 2
                total += 1 / np.sqrt(squared)
            out[i] = total

    steps, text = first_steps(potential, N=4000, M=3000)
    assert {"unroll", "relayout"} <= set(steps) and "sums" in text


def test_an_update_under_a_condition_is_blended():
    @dace.program
    def degree_days(x: f64[K, N], out: f64[N]):
        for t in range(K):
            for j in range(N):
                if x[t, j] > 0.2:
                    out[j] += x[t, j]

    assert "speculate" in first_steps(degree_days, K=365, N=20_000)[0]


@pytest.mark.parametrize(("rows", "is_streamed"), [(2000, True), (2100, False)])
def test_a_returned_array_is_streamed_unless_each_call_gets_new_pages(rows, is_streamed):
    @dace.program
    def raised(a: f64[N, M]):
        return a + 1

    sdfg, sizes = raised.to_sdfg(), {"N": rows, "M": 2000}
    draft = Space(sdfg, with_constant_sizes(sdfg, sizes), sizes, exact=False).build(Point())
    assert ("stream __return" in show(draft.tree.body)) == is_streamed


def test_a_product_of_single_and_double_precision_is_opened_and_calls_no_blas():
    @dace.program
    def projected(t: f32[N, K], d: f64[K, M], out: f64[N, M]):
        out[:] = t @ d

    assert "call" not in printed(projected)
    knobs = []
    space = Space(projected.to_sdfg(), None, dict.fromkeys("NMK", 100), exact=False)
    space.build(Point(pick=lambda knob: knobs.append(knob.kind) or knob.options[0]))
    assert knobs and "BLAS" not in knobs
    assert "pack" in first_steps(projected, N=100, M=100, K=100)[0]


def test_a_product_of_mixed_types_that_stays_a_call_compiles():
    @dace.program
    def projected(t: f64[N, K], d: dace.complex128[K, M], out: dace.complex128[N, M]):
        out[:] = t @ d
        for i in range(N):
            out[i, 0] *= 2.0

    assert "call" in first_steps(projected, N=100, M=100, K=100)[1]
