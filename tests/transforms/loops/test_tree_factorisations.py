"""Factorisations and substitutions are cut so that most of their work is a packed product."""

import dace
import numpy as np
import pytest
from trees import M, N, assert_matches_python, rewritten, tree

from tuner.errors import Illegal
from tuner.ir.printing import show
from tuner.search.strategies import Point
from tuner.stages.stages import Space

f64 = dace.float64


@dace.program
def with_right_hand_side(a: f64[N, N], b: f64[N]):
    for k in range(N - 1):
        for i in range(k + 1, N):
            factor = a[i, k] / a[k, k]
            for j in range(k, N):
                a[i, j] -= factor * a[k, j]
            b[i] -= factor * b[k]


@dace.program
def right_looking(a: f64[N, N]):
    for k in range(N):
        a[k, k] = np.sqrt(abs(a[k, k]))
        for i in range(k + 1, N):
            a[i, k] /= a[k, k]
        for i in range(k + 1, N):
            for j in range(k + 1, i + 1):
                a[i, j] -= a[i, k] * a[j, k]


@dace.program
def left_looking(a: f64[N, N]):
    for j in range(N):
        a[j, j] = np.sqrt(abs(a[j, j] - np.dot(a[j, :j], a[j, :j])))
        for i in range(j + 1, N):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]


@dace.program
def forward(low: f64[N, N], b: f64[N, M]):
    for i in range(N):
        for j in range(i):
            b[i, :] -= low[i, j] * b[j, :]
        b[i, :] /= low[i, i]


@dace.program
def backward(up: f64[N, N], b: f64[N, M]):
    for i in range(N - 1, -1, -1):
        for j in range(i + 1, N):
            b[i, :] -= up[i, j] * b[j, :]
        b[i, :] /= up[i, i]


@dace.program
def backward_by_rows(up: f64[N, N], b: f64[N, M]):
    for i in range(N - 1, -1, -1):
        b[i, :] = (b[i, :] - up[i, i + 1 :] @ b[i + 1 :, :]) / up[i, i]


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [with_right_hand_side, right_looking, left_looking, forward, backward, backward_by_rows],
)
def test_the_first_candidate_has_a_packed_product(program):
    draft = Space(program.to_sdfg(), None, {"N": 600, "M": 300}, exact=False).build(Point())
    assert "packed for" in show(draft.tree.body)
    sizes = [(n, m, 1) for n, m in ((1, 1), (32, 3), (33, 2), (34, 1), (139, 41))]
    assert_matches_python(program, draft.sdfg.compile(), sizes)


def test_the_update_beyond_a_panel_waits_for_its_end():
    assert """
    for k in 4 * k_block:4 * k_block + 4:
        for i in 4 * k_block + 5:N:
            for j in 4 * k_block + 5:i + 1:
                a[i, j] += - (a[i, k] * a[j, k])
""" in rewritten(right_looking, ["panels", [0], 4])


def test_the_sums_over_earlier_panels_come_first():
    text = rewritten(left_looking, ["panels", [0], 4])
    assert text.index("in 0:4 * j_block:") < text.index("sqrt")


def test_rows_that_change_places_keep_every_update_in_time():
    @dace.program
    def pivoting(a: f64[N, N], pivot: dace.int32[N]):
        for k in range(N):
            for j in range(N):
                held = a[k, j]
                a[k, j] = a[pivot[k], j]
                a[pivot[k], j] = held
            for i in range(k + 1, N):
                for j in range(k + 1, N):
                    a[i, j] -= a[i, k] * a[k, j]

    with pytest.raises(Illegal, match="an earlier one left in a"):
        tree(pivoting, ["panels", [0], 4])


def test_a_back_substitution_whose_terms_have_an_order_is_not_cut():
    @dace.program
    def damped(up: f64[N, N], b: f64[N]):
        for i in range(N - 1, -1, -1):
            for j in range(i + 1, N):
                b[i] = 0.5 * b[i] - up[i, j] * b[j]

    with pytest.raises(Illegal, match="may need an earlier one's b"):
        tree(damped, ["cut_triangle", [0], 4])
