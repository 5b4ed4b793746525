"""Chains of products in a cheaper order, and sums that slide along their target."""

import dace
import numpy as np
import pytest
from trees import K, M, N, first_tree, lines, lowered, refuses, rewritten

from tuner.search.strategies import Point
from tuner.stages.stages import Space

f64 = dace.float64
RIGHT_FIRST = ["regroup", [0], 4, [[1, 2], [0, 1]]]


def regrouped(text):
    """The sums in their new order."""
    _, _, rest = text.partition("if tuner_runtime::likely((is_unsafe == int64(0))):\n")
    return lines(rest.partition("if tuner_runtime::likely")[0])


@dace.program
def low_rank(u: f64[N, K], v: f64[K, M], x: f64[M], y: f64[N]):
    y[:] = (u @ v) @ x


def test_a_matrix_is_not_made_only_to_multiply_a_vector():
    sums = [line.strip() for line in regrouped(rewritten(low_rank, RIGHT_FIRST)).splitlines()]
    assert [line for line in sums if line.startswith("partial") and "+=" in line] == [
        "partial[i] += v[i, i] * x[i]",
        "partial[i] += u[i, i] * partial[i]",
        "partial[i] += ::fabs(v[i, i]) * ::fabs(x[i])",
        "partial[i] += ::fabs(u[i, i]) * partial[i]",
    ]


@pytest.mark.parametrize(("dtype", "mean"), [(dace.float32, 1e5), (dace.float64, 1e12)])
def test_differences_of_large_numbers_keep_their_digits(dtype, mean):
    @dace.program
    def differences(d: dtype[N, K], p: dtype[K, M], x: dtype[M], y: dtype[N]):
        y[:] = d @ p @ x

    rng, n = np.random.default_rng(0), 100
    d, p = np.eye(n) - np.roll(np.eye(n), 1, 1), mean + rng.standard_normal((n, n))
    d[0] = 1  # One large result must not excuse the errors of the others.
    d, p, x, y = (each.astype(dtype.type) for each in (d, p, rng.random(n), np.zeros(n)))
    lowered(differences, RIGHT_FIRST)(d=d, p=p, x=x, y=y, N=n, K=n, M=n)
    tolerance = 100 * np.finfo(dtype.type).eps
    np.testing.assert_allclose(y, d @ p @ x, tolerance, tolerance)
    assert not np.allclose(y, d @ (p @ x), 1000 * tolerance, 1000 * tolerance)


def test_extreme_numbers_and_empty_sums_keep_the_original_order():
    program, original = lowered(low_rank, RIGHT_FIRST).compile(), low_rank.to_sdfg().compile()
    ones = np.ones((1, 1))
    cases = {
        "an infinity meets both signs": (np.inf * ones, [[2, -1]], [1, 1]),
        "an infinity meets a sum": ([[2, 1]], [[1], [-1]], [np.inf]),
        "the new order would underflow": (1e200 * ones, 1e-200 * ones, [1e-200]),
        "the new order would overflow": (1e-200 * ones, 1e200 * ones, [1e200]),
        "the old order overflows": (1e200 * ones, 1e200 * ones, [1e-200]),
        "no term meets a NaN": (np.ones((1, 0)), np.ones((0, 1)), [np.nan]),
    }
    for name, given in cases.items():
        u, v, x = (np.array(each, float) for each in given)
        results = np.zeros(1), np.zeros(1)
        for each, y in zip((program, original), results, strict=True):
            each(u=u, v=v, x=x, y=y, N=1, K=len(v), M=len(x))
        np.testing.assert_array_equal(*results, name)
        with np.errstate(all="ignore"):
            assert not np.array_equal(results[0], u @ (v @ x), equal_nan=True), name


@dace.program
def variances(x: f64[N, K], c: f64[K, K], h: f64[N]):
    p = x @ c @ x.T
    for i in range(N):
        h[i] = p[i, i] * p.shape[0]


def test_only_the_diagonal_of_a_product_is_computed():
    text = regrouped(rewritten(variances, ["regroup", [0], 5, [[0, 1], [0, 1]]]))
    assert "partial[i] += x[i, i] * partial[i, i]" in text
    assert "p[" not in text


@dace.program
def four_loops(a: f64[M, M], u: f64[M, N], out: f64[N, N]):
    for i in range(N):
        for j in range(N):
            for k in range(M):
                for m in range(M):
                    out[i, j] -= 2 * u[k, i] * a[k, m] * u[m, j]


def test_four_loops_become_two_products():
    text = regrouped(rewritten(four_loops, ["regroup", [0], 1, [[2, 3], [0, 1, 2, 3]]]))
    assert "partial[i, m] += u[k, i] * a[k, m]" in text
    assert not any(line.startswith(" " * 16) for line in text.splitlines())
    assert regrouped(first_tree(four_loops, N=100, M=100)).count("packed for") == 4


def test_the_search_regroups_only_where_that_saves_work_and_may_round_otherwise():
    assert "is_unsafe" in first_tree(low_rank, N=1000, M=1000, K=20)
    assert "is_unsafe" not in first_tree(low_rank, N=1, M=1000, K=1000)
    sizes = {"N": 1000, "M": 1000, "K": 20}
    exact = Space(low_rank.to_sdfg(), None, sizes, exact=True).build(Point())
    assert exact.tree is not None
    assert "regroup" not in str(exact.steps)


@dace.program
def changed_between(u: f64[N, K], v: f64[K, M], x: f64[M], y: f64[N]):
    t = u @ v
    for k in range(K):
        u[0, k] = t.shape[0]
    y[:] = t @ x


@dace.program
def adds_to_a_factor(a: f64[N, N], x: f64[N]):
    for i in range(N):
        for j in range(N):
            for k in range(N):
                x[i] += a[i, j] * a[j, k] * x[k]


@dace.program
def needed_twice(u: f64[N, K], v: f64[K, N], x: f64[N], y: f64[N]):
    t = u @ v
    for i in range(N):
        y[i] = t[i, i]
    x[:] = t @ y


@dace.program
def triangle(a: f64[N, N], x: f64[N], y: f64[N]):
    for i in range(N):
        for j in range(i):
            for k in range(N):
                y[i] += a[i, j] * a[j, k] * x[k]


@pytest.mark.parametrize(
    ("program", "count", "order", "reason"),
    [
        (changed_between, 5, [[1, 2], [0, 1]], "changes while"),
        (adds_to_a_factor, 1, [[1, 2], [0, 1]], "changes while"),
        (needed_twice, 3, [[0, 1]], "reads no part"),
        (triangle, 1, [[1, 2], [0, 1]], "not a box"),
        (low_rank, 4, [[1, 3]], "not factors"),
    ],
)
def test_refusals(program, count, order, reason):
    refuses(program, ["regroup", [0], count, order], reason)


@dace.program
def starts_at_one(u: f64[N, K], v: f64[K, N], y: f64[N]):
    t = np.ones((N, N))
    for i, j, k in dace.map[0:N, 0:N, 0:K]:
        t[i, j] += u[i, k] * v[k, j]
    for i in range(N):
        y[i] = t[i, i]


@dace.program
def skips_a_row(u: f64[N, K], v: f64[K, N], y: f64[N]):
    t = np.zeros((N, N))
    for i, j, k in dace.map[1:N, 0:N, 0:K]:
        t[i, j] += u[i, k] * v[k, j]
    for i in range(N):
        y[i] = t[i, i]


@dace.program
def read_twice(u: f64[N, K], v: f64[K, N], y: f64[N]):
    t = u @ v
    for i in range(N):
        y[i] = t[i, i] + t[i, 0]


@pytest.mark.parametrize("program", [starts_at_one, skips_a_row, read_twice])
def test_a_temporary_that_holds_or_gives_more_than_one_sum_stays(program):
    refuses(program, ["regroup", [0], 3, [[0, 1]]], "made for it alone")


@dace.program
def polynomial_product(a: f64[700], b: f64[300], c: f64[999]):
    for i in range(700):
        for j in range(300):
            c[i + j] += a[i] * b[j]


def test_rows_that_slide_along_their_target_add_to_one_element_in_lanes():
    draft = Space(polynomial_product.to_sdfg(), None, {}, exact=False).build(Point())
    assert "simd for j_1 in 3:300:" in first_tree(polynomial_product)
    a, b, c = np.arange(700.0), np.cos(np.arange(300)), np.zeros(999)
    draft.sdfg(a=a, b=b, c=c)
    np.testing.assert_allclose(c, np.convolve(a, b), atol=1e-8)


@dace.program
def two_layers(x: f64[8, 3], v: f64[3, K], w: f64[K, M], b: f64[M], z: f64[M, N], y: f64[8, N]):
    y[:] = np.maximum(np.maximum(x @ v, 0) @ w + b, 0) @ z


def test_a_thin_product_in_blocks_of_columns_adds_several_terms_at_once():
    text = first_tree(two_layers, K=30_000, M=10_000, N=10_000)
    assert "1024 * " in text
    assert text.count("* w[4 * ") >= 4
