"""The steps that keep data in the cache: `sweep`, `skew` and `tile`."""

import re

import dace
import numpy as np
import pytest
from running import threads
from trees import K, M, N, lines, printed, rewritten, tree

from tuner.analysis.passes import Chain, Margins
from tuner.errors import Illegal

f64 = dace.float64
#: Too small for any pass, too small for two chunks, and with chunks of unequal length.
SIZES = ((3, 3, 1), (7, 4, 0), (23, 5, 4), (101, 6, 7))
ALWAYS = -1


@dace.program
def smooth_in_place(a: f64[N, M]):
    t = np.tanh(a)
    a[1:-1] = t[2:] + t[:-2]


@dace.program
def relax(a: f64[N, M], b: f64[N, M], weights: f64[K]):
    for t in range(K):
        weight = weights[t] / 4.0
        flux = np.tanh(a[1:] - a[:-1])
        b[1:-1] = a[1:-1] + weight * (flux[1:] - flux[:-1])
        b[0, :] = weight
        b[-1, :] = b[-2, :]
        a[1:-1] = 0.5 * (b[2:] + b[:-2])


@dace.program
def string(u: f64[N], v: f64[N]):
    for _ in range(K):
        v[1:-1] += 0.1 * (u[2:] - 2.0 * u[1:-1] + u[:-2])
        u[1:-1] += 0.1 * v[1:-1]


def test_each_pass_stays_behind_the_rows_that_it_needs():
    program = tree(smooth_in_place)
    assert Chain(program.body.statements, program.names).margins == [Margins(0, 0), Margins(1, 1)]
    program = tree(string)
    chain = Chain(program.body.statements[0].body.statements, program.names)
    assert (chain.margins[1], chain.slope) == (Margins(1, 1), Margins(2, 2))


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "team"), [(1, 3), (4, 2)])
def test_a_sweep_keeps_its_temporary_in_a_ring(rows, team):
    step = ["sweep", [0], 2, rows, ALWAYS]
    with threads(team):
        text = rewritten(smooth_in_place, step, sizes=SIZES)
    assert f"py_mod(i, {rows + 2})" in text
    assert text.count("a[i, i] = t[slot, i] + t[slot, i]") == text.count("parallel for") == 2


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "rows", "team"), [(3, 1, 3), (2, 5, 2)])
def test_skewing_takes_boundary_rows_scalars_and_temporaries_along(steps, rows, team):
    with threads(team):
        text = rewritten(relax, ["skew", [0], steps, rows, ALWAYS], sizes=SIZES)
    assert f"for step in 0:min({steps}, (K - {steps} * t_block))" in text
    assert "flux[slot, i]" in text and text.count("for row in") == 4


@pytest.mark.slow
def test_a_skewed_line_keeps_its_lanes():
    steps = ["skew", [0], 4, 8, ALWAYS], ["vectorise", [0, 0, 1, 0, 2, 0, 0, 0, 0]]
    with threads(3):
        text = rewritten(string, *steps, sizes=SIZES)
    assert re.search(r"simd for i in .*\n +v\[i\] \+=", text)


@dace.program
def periodic(a: f64[N, M], b: f64[N, M]):
    for _ in range(K):
        b[1:] = a[:-1]
        b[0] = a[-1]
        a[:] = b * 0.5


@dace.program
def downwards(a: f64[N, M]):
    for _ in range(K):
        for i in range(1, N):
            a[i] = a[i - 1] * 0.5


@dace.program
def rescales(a: f64[N, M]):
    for _ in range(K):
        scale = 1.0 / a[0, 0]
        a[:] = a * scale


@dace.program
def sums_up(a: f64[N, M], total: f64[1]):
    for _ in range(K):
        for i, j in dace.map[0:N, 0:M]:
            total[0] += a[i, j]
        a[:] = a * 0.5


@dace.program
def shrinks(a: f64[N, M]):
    for k in range(K):
        for i, j in dace.map[k:N, 0:M]:
            a[i, j] = a[i, j] * 0.5


@dace.program
def guards_a_row(a: f64[N, M], b: f64[N, M]):
    for _ in range(5):
        a[:] = b * 2
        if K > 0:
            a[N // K - 1, 0] = 1.0
        b[1:] = a[:-1]


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (guards_a_row, "far apart"),
        (periodic, "not used at a fixed distance"),
        (downwards, "another row of the same pass"),
        (rescales, "between two passes"),
        (sums_up, "total is not used at a fixed distance"),
        (shrinks, "rows of a pass change"),
    ],
)
def test_loops_that_are_not_skewed(program, reason):
    with pytest.raises(Illegal, match=reason):
        tree(program, ["skew", [0], 2, 1, ALWAYS])


def test_a_temporary_that_is_read_after_the_sweep_stays_whole():
    @dace.program
    def mirrors_later(a: f64[N, M], b: f64[N, M]):
        t = np.tanh(a)
        a[1:-1] = t[2:] + t[:-2]
        for i, j in dace.map[0:N, 0:M]:
            b[i, j] = t[N - 1 - i, j] + a[i, j]

    assert "slot" not in printed(mirrors_later, ["sweep", [0], 2, 1, ALWAYS])
    with pytest.raises(Illegal, match="t is not used at a fixed distance"):
        tree(mirrors_later, ["sweep", [0], 3, 1, ALWAYS])


@pytest.mark.slow
def test_a_temporary_that_a_sweep_fills_gets_its_size_from_the_passes():
    @dace.program
    def down_and_up(a: f64[N, M]):
        for j in range(M):
            t = np.empty((N,), np.float64)
            t[0] = 1.0
            for i in range(1, N):
                t[i] = 0.5 * t[i - 1] + a[i, j]
            for i in range(N):
                a[i, j] = t[N - 1 - i]

    with threads(2):
        text = rewritten(down_and_up, ["sink", [0], None], ["skew", [1], 3, 2, ALWAYS])
    assert "for step in" in text


@pytest.mark.slow
def test_tiles_cover_a_transposition_of_any_size():
    @dace.program
    def transposes(a: f64[M, N], b: f64[N, M]):
        for i, j in dace.map[0:N, 0:M]:
            b[i, j] = a[j, i]

    assert rewritten(transposes, ["tile", [0], 4]) == lines("""
        for i_block in 0:((max(N, 0) + 3) / 4):
            for j_block in 0:((max(M, 0) + 3) / 4):
                for i in 0:min(4, (N - 4 * i_block)):
                    for j in 0:min(4, (M - 4 * j_block)):
                        b[i + 4 * i_block, j + 4 * j_block] = a[j + 4 * j_block, i + 4 * i_block]
    """)


def test_a_tile_is_copied_if_it_is_always_read_across_and_never_written():
    @dace.program
    def adds(a: f64[M, N], b: f64[N, M]):
        for i in range(1, N):
            for j in range(M):
                b[i, j] = b[i - 1, j] + a[j, i] * a[j, i - 1]

    @dace.program
    def in_place(a: f64[N, N]):
        for i in range(N):
            for j in range(N):
                a[i, j] = a[j, i] + 1

    text = rewritten(adds, ["tile", [0], 4, True])
    assert text.count("] = a[") == 2 and "tile[j, i] * tile[j, i]" in text
    with pytest.raises(Illegal):
        tree(in_place, ["tile", [0], 4, True])


def test_a_nest_that_reads_a_later_column_of_an_earlier_row_is_not_tiled():
    @dace.program
    def up_and_right(a: f64[N, M]):
        for i in range(1, N):
            for j in range(M - 1):
                a[i, j] = a[i - 1, j + 1]

    with pytest.raises(Illegal, match="later column"):
        tree(up_and_right, ["tile", [0], 4])


def test_blocks_of_one_length_are_not_dealt_out_in_turns():
    @dace.program
    def down(a: f64[N, M]):
        for j in range(M):
            for i in range(1, N):
                a[i, j] += 0.5 * a[i - 1, j]

    text = printed(down, ["sink", [0], 512], ["parallelise", [0], 0])
    assert "parallel for" in text and "turn" not in text
