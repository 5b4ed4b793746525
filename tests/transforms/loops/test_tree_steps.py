"""Each step of the loop tree: what it makes, that the result is right, and what it refuses."""

import copy
import types

import dace
import numpy as np
import pytest
from running import threads
from trees import (
    K,
    M,
    N,
    arguments,
    lines,
    lowered,
    printed,
    refuses,
    rewritten,
    tree,
    vectorisation_remarks,
)

from tuner.errors import Illegal

f32, f64, i32 = dace.float32, dace.float64, dace.int32


@dace.program
def by_columns(a: f64[N, M], b: f64[N, M]):
    for j in range(M):
        for i in range(N):
            b[i, j] = 2.0 * a[i, j]


@dace.program
def up_and_right(a: f64[N, M]):
    for i in range(1, N):
        for j in range(M - 1):
            a[i, j] += a[i - 1, j + 1]


@dace.program
def column_sums(a: f64[N, M], out: f64[M]):
    for j in range(M):
        total = 0.0
        for i in range(N):
            total += a[i, j]
        out[j] = total


@dace.program
def matrix_vector(a: f64[N, M], x: f64[M], y: f64[N]):
    for i in range(N):
        for j in range(M):
            y[i] += a[i, j] * x[j]


@dace.program
def eliminate(a: f64[N, N]):
    for k in range(N - 1):
        for i in range(k + 1, N):
            a[i, k] /= a[k, k]
            for j in range(k + 1, N):
                a[i, j] -= a[i, k] * a[k, j]


@dace.program
def substitute(lower: f64[N, N], b: f64[N, M]):
    for i in range(N):
        for k in range(i):
            for j in range(M):
                b[i, j] -= lower[i, k] * b[k, j]
        for j in range(M):
            b[i, j] /= lower[i, i]


@dace.program
def histogram(at: i32[N], weight: f64[N], bins: f64[M]):
    for n in range(N):
        bins[at[n]] += weight[n]


@dace.program
def phases(a: f64[N], b: f64[N]):
    for n in range(N):
        if a[n] > 0:
            b[n] = np.exp(a[n])
        else:
            b[n] = b[n] * 0.5


def test_interchange_puts_the_unit_stride_innermost():
    assert rewritten(by_columns, ["interchange", [0], [1, 0]]) == lines("""
        for i in 0:N:
            for j in 0:M:
                b[i, j] = 2.0 * a[i, j]
    """)
    refuses(up_and_right, ["interchange", [0], [1, 0]], "an element of a would change places")


def test_interchange_turns_a_triangle():
    @dace.program
    def below(a: f64[N, N]):
        for j in range(N):
            for i in range(j, N):
                a[i, j] = a[i, j] * a[i, j]

    assert rewritten(below, ["interchange", [0], [1, 0]]).startswith(
        "for i in 0:N:\n    for j in 0:i + 1:"
    )


def test_fusion_makes_one_pass_of_two_products():
    @dace.program
    def normal(a: f64[N, M], x: f64[M], out: f64[M]):
        out[:] = (a @ x) @ a

    by_rows = ["interchange", [3], [1, 0]]
    assert printed(normal, by_rows).count("in 0:N:") == 3
    assert rewritten(normal, by_rows, ["fuse", []]).count("in 0:N:") == 1


def test_fusion_leaves_a_loop_that_reads_ahead():
    @dace.program
    def ahead(a: f64[N + 1], b: f64[N]):
        for i in range(N):
            a[i] = b[i] * b[i]
        for j in range(N):
            b[j] = a[j + 1]

    assert rewritten(ahead, ["fuse", []]) == printed(ahead)


def test_distribution_expands_what_crosses_the_cut():
    text = rewritten(column_sums, ["distribute", [0], [2]])
    assert text.endswith("for j in 0:M:\n    out[j] = total[j]")

    @dace.program
    def circular(a: f64[N], b: f64[N]):
        for i in range(1, N):
            a[i] = b[i - 1]
            b[i] = a[i] * a[i]

    refuses(circular, ["distribute", [0], [1]], "what an earlier one left in b")


@pytest.mark.parametrize("size", [None, 4, 33])
def test_sinking_makes_a_row_of_sums(size):
    assert "total[j] += a[i, j" in rewritten(column_sums, ["sink", [0], size])


def test_sinking_needs_independent_iterations():
    refuses(up_and_right, ["sink", [0], 4], "may need an earlier one's a")


def test_jammed_rows_share_a_pass():
    assert rewritten(matrix_vector, ["jam", [0], 2]).splitlines()[1:4] == [
        "    for j in 0:M:",
        "        y[2 * i_block] += a[2 * i_block, j] * x[j]",
        "        y[2 * i_block + 1] += a[2 * i_block + 1, j] * x[j]",
    ]
    refuses(up_and_right, ["jam", [0], 2], "may need an earlier one's a")


def test_a_wavefront_keeps_each_row_behind_the_one_above():
    assert "a[3 * i_block + 3, j - 2] +=" in rewritten(up_and_right, ["wavefront", [0], 3, 1])
    refuses(up_and_right, ["wavefront", [0], 3, 0], "more of a than the row above has reached")


def test_an_elimination_becomes_panels_and_a_packed_product():
    steps = ["panels", [0], 4], ["pack", [0, 0, 1]]
    assert "packed for k in 4 * k_block:4 * k_block + 4:" in rewritten(eliminate, *steps)


@dace.program
def weighted_gram(a: f64[K, N], w: f64[K], c: f64[N, N]):
    for i in range(1, N):
        for j in range(1, N):
            for k in range(K):
                c[i, j] += a[k, i] * w[k] * a[k, j]


@dace.program
def cross_gram(a: f64[K, N], b: f64[K, N], c: f64[N, N]):
    for i in range(N):
        for j in range(N):
            for k in range(K):
                c[i, j] += a[k, i] * b[k, j]


def test_half_of_a_symmetric_product_is_added_to_a_target_that_is_not():
    text = rewritten(weighted_gram, ["mirror", [0]])
    assert "half[i - 1, j - 1] += (a[k, i] * w[k]) * a[k, j]" in text
    assert "c[i, j] += half[j - 1, i - 1]" in text
    refuses(cross_gram, ["mirror", [0]], "not symmetric")
    refuses(lower_gram, ["mirror", [0]], "does not fill a square")


def test_a_triangular_solve_is_cut_into_products():
    text = rewritten(substitute, ["cut_triangle", [0], 4], ["pack", [0, 0, 0]])
    assert "packed for i in" in text
    assert "for k in 0:4 * i_block:" in text
    refuses(matrix_vector, ["cut_triangle", [0], 4], "no loop inside moves with")


def test_independent_columns_go_outside_an_imperfect_nest():
    text = rewritten(substitute, ["columns", [0], 1, 8], ["parallelise", [0], -1])
    assert text.count("for j in 8 * j_block:min((8 * j_block + 8), M):") == 2
    refuses(up_and_right, ["columns", [0], 1, 8], "one column may need another's a")


@dace.program
def scaled_product(a: f32[K, N], b: f32[M, K], c: f32[N, M]):
    for i in range(N):
        for j in range(M):
            for k in range(K):
                c[i, j] += a[k, i] * a[k, i] * b[j, k]


@dace.program
def lower_gram(a: f64[N, K], b: f64[N, K], c: f64[N, N]):
    for i in range(N):
        for k in range(K):
            for j in range(i + 1):
                c[i, j] += a[i, k] * b[j, k] + b[i, k] * a[j, k]


@dace.program
def upper_times(u: f64[N, N], b: f64[N, M], c: f64[N, M]):
    for i in range(N):
        for k in range(i, N):
            for j in range(M):
                c[i, j] -= u[i, k] * b[k, j]


@pytest.mark.slow
@pytest.mark.parametrize("program", [scaled_product, lower_gram, upper_times])
def test_packed_products_are_right_across_panels_and_threads(program):
    sizes = [(1, 1, 1), (7, 5, 3), (41, 53, 270), (270, 9, 7)]
    assert rewritten(program, ["pack", [0]], sizes=sizes).startswith("packed for")


@pytest.mark.parametrize("count", [1, 2, 6])
def test_threads_divide_tall_wide_and_square_products_with_any_last_tile(count):
    widths = [(300, columns, 40) for columns in range(41, 97, 7)]
    sizes = [*widths, (5, 1100, 90), (190, 200, 20), (900, 1000, 1)]
    compiled, rng = lowered(scaled_product, ["pack", [0]]).compile(), np.random.default_rng(0)
    for n, m, k in sizes:
        a, b, c = (rng.integers(-4, 5, s).astype(np.float32) for s in ((k, n), (m, k), (n, m)))
        expected = c + (a * a).T @ b.T
        with threads(count):
            compiled(a=a, b=b, c=c, N=n, M=m, K=k)
        assert np.array_equal(c, expected)


def test_a_product_may_not_read_its_own_result():
    @dace.program
    def in_place(a: f64[N, N], b: f64[N, N]):
        for i in range(N):
            for j in range(N):
                for k in range(N):
                    a[i, j] += a[i, k] * b[k, j]

    refuses(in_place, ["pack", [0]], "may read what the product writes")


def test_a_scatter_gets_a_copy_for_each_thread():
    text = rewritten(histogram, ["parallelise", [0], -(10**9)])
    assert "own_bins[at[n]] += weight[n]" in text
    assert "bins[i] += all_bins[part, i]" in text
    # M is in no subscript, so the compiled program is not told it.
    assert "own_highest max= at[n]" in text


def test_a_store_through_an_index_array_is_not_parallel():
    @dace.program
    def last_wins(at: i32[N], a: f64[N], b: f64[M]):
        for n in range(N):
            b[at[n]] = a[n]

    refuses(last_wins, ["parallelise", [0], 0], "may need an earlier one's b")
    refuses(histogram, ["vectorise", [0]], "two lanes may add to one element of bins")


def test_a_sum_keeps_partial_results():
    assert "sums[j] += a[i, j + 8 * j_block]" in rewritten(
        matrix_vector, ["vectorise", [0, 0, 0], 8]
    )


@pytest.mark.slow
def test_a_sum_under_a_condition_is_vectorised(tmp_path):
    @dace.program
    def masked(a: f64[N], b: f64[N], total: f64[1]):
        for n in range(N):
            if a[n] > 0.5:
                total[0] += b[n]

    steps = ["selects", [0]], ["vectorise", [0], 16]
    assert "blend(" in rewritten(masked, *steps)
    assert "loop vectorized" in vectorisation_remarks(lowered(masked, *steps), tmp_path)


@pytest.mark.slow
def test_a_branch_with_a_call_is_vectorised(tmp_path):
    steps = ["selects", [0]], ["vectorise", [0]]
    assert "b[n] = is_taken ? exp(a[n]) : b[n]" in rewritten(phases, *steps)
    sdfg = lowered(phases, *steps)
    sdfg.append_global_code(
        '#pragma omp declare simd notinbranch\nextern "C" double exp(double) noexcept;\n'
    )
    assert "loop vectorized" in vectorisation_remarks(sdfg, tmp_path)
    assert "_ZGV" in (tmp_path / "unit.s").read_text()


@pytest.mark.slow
def test_both_sides_are_evaluated_only_within_bounds():
    @dace.program
    def inside(a: i32[N]):
        for n in range(1, N):
            if a[n] > 2:
                a[n] = a[n - 1]
            else:
                a[n] = a[n - 1] + 1

    @dace.program
    def guarded(a: i32[N]):
        for n in range(N):
            if n + 1 < N:
                a[n] = a[n + 1]

    assert "blend(" in rewritten(inside, ["selects", [0]])
    text = rewritten(guarded, ["selects", [0]])
    assert "is_taken ? a[n + 1]" in text
    assert "blend" not in text


def test_slow_values_are_computed_ahead_of_a_recurrence():
    @dace.program
    def decay(a: f64[N], s: f64[N]):
        for n in range(1, N):
            s[n] = s[n - 1] * np.exp(a[n])

    assert "s[n] = s[n - 1] * ahead[" in rewritten(decay, ["precompute", [0], 4])
    refuses(histogram, ["precompute", [0], 4], "no slow arithmetic")


def test_cheaper_functions_keep_the_range_of_a_magnitude():
    @dace.program
    def sizes(z: dace.complex128[4], a: f32[4], out: f64[4]):
        out[:] = np.abs(z)
        a[:] = np.exp(a)

    text = printed(sizes, ["cheapen", []])
    assert "magnitude(std::real(z[i]), std::imag(z[i]))" in text
    assert "expf(a[i])" in text
    z, out = np.array([3 + 4j, 3e200 + 4e200j, 3e-200j, complex(np.inf, np.nan)]), np.zeros(4)
    lowered(sizes, ["cheapen", []])(z=z, a=np.ones(4, np.float32), out=out)
    np.testing.assert_allclose(out, [5, 5e200, 3e-200, np.inf], rtol=1e-15)


@pytest.mark.parametrize("step", [["sink", [5], 4], ["sink", [0, 0, 0, 0, 0], 4], ["spin", [0]]])
def test_a_step_that_does_not_fit_the_tree_is_refused(step):
    refuses(by_columns, step, "no plain loop at this place|has no step")


def test_fusion_goes_on_with_a_loop_that_it_has_just_made():
    @dace.program
    def both_products(a: f64[N, M], p: f64[M], r: f64[N], s: f64[M], q: f64[N]):
        for i in range(N):
            for j in range(M):
                s[j] += r[i] * a[i, j]
        q[:] = 0
        for i in range(N):
            for j in range(M):
                q[i] += a[i, j] * p[j]

    assert rewritten(both_products, ["fuse", []]).count("for ") == 2


def test_powers_leave_the_loops_in_which_they_do_not_change():
    @dace.program
    def levels(a: f64[N]):
        for level in range(1, 4):
            for j in range(N):
                a[j] += j * 2**level + 2**j

    text = rewritten(levels, ["hoist_powers", []])
    assert text.count("pow(") == 2
    assert text.index("power = ") < text.index("for j") < text.rindex("pow(")


@dace.program
def relaxation(a: f64[N], b: f64[N], total: f64[1]):
    for _ in range(M):
        for i in range(1, N - 1):
            b[i] = 0.5 * (a[i - 1] + a[i + 1])
        total[0] += b[0]
        for i in range(N):
            a[i] = b[i]
            total[0] += b[i]


TEAM = ["parallelise", [0, 0, 2], 0], ["parallelise", [0, 0, 0], 0], ["team_up", []]


def test_parallel_loops_that_repeat_share_one_region():
    text = rewritten(relaxation, *TEAM)
    assert text.startswith("in one parallel region:\n    for ") and text.count("parallel for") == 2
    with pytest.raises(Illegal, match="no loop holds"):
        tree(relaxation, ["team_up", []])


@pytest.mark.parametrize("count", [1, 3, 7])
def test_a_team_has_the_threads_that_it_is_run_with(count):
    actual = arguments(relaxation, {"N": 50, "M": 40})
    expected = copy.deepcopy(actual)
    types.FunctionType(relaxation.f.__code__, {"N": 50, "M": 40})(**expected)
    with threads(count):
        lowered(relaxation, *TEAM)(**actual, N=50, M=40)
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values)


def test_peeling_leaves_an_interior_without_wraps_clamps_and_tests():
    @dace.program
    def boundaries(a: f64[N], b: f64[N]):
        for j in range(N):
            b[j] = a[(j + N - 1) % N] + a[min(j + 2, N - 1)]
            if j == 0 or j > N - 2:
                b[j] = 0

    sizes = [(n, 1, 1) for n in (1, 2, 3, 4, 19)]
    text = rewritten(boundaries, ["peel", [0]], sizes=sizes)
    assert "for j in 1:N - 2:\n    b[j] = a[j - 1] + a[j + 2]\nfor j in" in text
    with pytest.raises(Illegal, match="first and last"):
        tree(relaxation, ["peel", [0, 0, 0]])


def test_the_rows_of_one_colour_run_in_parallel():
    @dace.program
    def red_black(u: f64[N, M]):
        for colour in range(2):
            for i in range(1, N - 1):
                for j in range(1 + (i + colour) % 2, M - 1, 2):
                    u[i, j] = 0.3 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1])

    assert "parallel for" in rewritten(red_black, ["parallelise", [0, 0, 0], 0])
    with pytest.raises(Illegal, match="earlier one's u"):
        tree(red_black, ["parallelise", [0], 0])
