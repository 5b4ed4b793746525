"""Matrix products that share blocks of rows with the loops around them."""

import dace
import numpy as np
import pytest
from running import threads
from trees import K, M, N, first_candidate, refuses, rewritten

from tuner.ir.embedding import printed_tree

f64 = dace.float64


@dace.program
def squared_layer(x: f64[N, K], w: f64[K, M], out: f64[N, M]):
    t = np.zeros((N, M))
    for i in range(N):
        for k in range(K):
            for j in range(M):
                t[i, j] += x[i, k] * w[k, j]
    for i in range(N):
        for j in range(M):
            out[i, j] = t[i, j] * t[i, j]


def test_a_product_is_used_block_by_block_from_a_temporary_of_one_block():
    text = rewritten(squared_layer, ["pack", [1]], ["fuse_blocks", [0], 3, 4])
    assert text.startswith("for i_block in") and text.count("\n    for i in 4 * i_block:") == 2
    assert "packed for i in 4 * i_block:min((4 * i_block + 4), N):" in text
    assert "t[i - 4 * i_block, j] += x[i, k] * w[k, j]" in text


@dace.program
def gram_of_squares(x: f64[N, K], out: f64[K, K]):
    t = x * x
    out[:] = 1
    for n in range(N):
        for i in range(K):
            for j in range(K):
                out[i, j] += t[n, i] * t[n, j]


def test_a_product_that_sums_over_the_rows_gets_threads_along_them():
    steps = ["pack", [2]], ["fuse_blocks", [0], 3, 4], ["parallelise", [1], -(10**9)]
    with threads(3):
        text = rewritten(gram_of_squares, *steps)
    assert text.index("] = 1\n") < text.index("parallel for") < text.index("packed for n")
    assert "own_out[i, j] += t[n - 4 * i_block, i] * t[n - 4 * i_block, j]" in text


def test_a_recurrence_in_one_of_the_loops_keeps_its_order():
    @dace.program
    def running(a: f64[N], b: f64[N], c: f64[N]):
        for i in range(1, N):
            b[i] = a[i] * a[i]
        for i in range(1, N):
            c[i] = 0.5 * c[i - 1] + b[i]

    assert rewritten(running, ["fuse_blocks", [0], 2, 4]).count("    for i in 4 * i_block") == 2


def test_a_row_may_not_need_a_later_block():
    @dace.program
    def reversed_rows(a: f64[N], b: f64[N], c: f64[N]):
        for i in range(N):
            b[i] = a[i] * a[i]
        for i in range(N):
            c[i] = b[N - 1 - i]

    refuses(reversed_rows, ["fuse_blocks", [0], 2, 4], "may need another's b")


def test_a_statement_between_the_loops_may_not_need_the_first():
    @dace.program
    def shares(a: f64[N], total: f64[2], b: f64[N]):
        for i in range(N):
            total[0] += a[i]
        total[1] = 1 / total[0]
        for i in range(N):
            b[i] = a[i] * total[1]

    refuses(shares, ["fuse_blocks", [0], 3, 4], "between the loops shares total")


def gradient(x, w, y):
    return x.T @ (np.tanh(x @ w) - y)


def covariance(x, w, y):
    centred = x - x.mean(axis=0)
    return centred.T @ centred


@pytest.mark.parametrize("function", [gradient, covariance])
def test_the_first_candidate_keeps_no_tall_temporary(function):
    rng = np.random.default_rng(0)
    shapes = {"x": (5003, 40), "w": (40, 33), "y": (5003, 33)}
    sdfg = first_candidate(function, **{name: rng.uniform(-1, 1, s) for name, s in shapes.items()})
    tree = [line for node, _ in sdfg.all_nodes_recursive() for line in printed_tree(node)]
    products = [line for line in tree if "packed for" in line]
    assert products and all("_block" in line for line in products)
    assert all(desc.total_size < 5003 for desc in sdfg.arrays.values() if desc.transient)
