"""Lanes for columns that each take their own course."""

import dace
import numpy as np
import pytest
from programs import f64
from trees import K, M, N, first_tree, lowered, refuses, rewritten

i32 = dace.int32


@dace.program
def pressure(depth: i32[N], top: i32[N], mass: f64[K, N], out: f64[K, N]):
    for c in range(N):
        total = 0.0
        for k in range(depth[c]):
            total += mass[k, c]
            out[k, c] = total
        for k in range(top[c], K):
            out[k, c] *= 2.0


def test_columns_of_different_depths_get_one_range_and_then_lanes():
    text = rewritten(pressure, ["even_out", [0]])
    assert "end max= depth[c]" in text and "end min= top[c]" in text
    assert "for k in 0:end:\n        if k < depth[c]:" in text
    assert "for k in end:K:\n        if k >= top[c]:" in text
    assert "simd for c" in first_tree(pressure, N=40_000, K=50).split("in 0:end")[1]


def test_a_range_that_the_loop_changes_is_not_evened_out():
    @dace.program
    def growing(depth: i32[N], out: f64[K, N]):
        for c in range(1, N):
            depth[c] = depth[c - 1]
            for k in range(depth[c]):
                out[k, c] = 1.0

    refuses(growing, ["even_out", [0]], "stays as it is")


def test_a_short_table_of_offsets_is_unrolled_so_that_the_grid_gets_threads_and_lanes():
    @dace.program
    def stream(shift: i32[3], old: f64[3, N, M], moved: f64[3, N, M]):
        for i in range(1, N - 1):
            for j in range(1, M - 1):
                total = 0.0
                for d in range(3):
                    total += old[d, i, j]
                for d in range(3):
                    moved[d, i + shift[d], j + shift[d]] = old[d, i, j] / total

    text = first_tree(stream, N=500, M=500)
    assert "parallel for" in text and "simd for j" in text


def test_columns_that_go_upwards_from_their_own_depth_meet_at_one_level():
    @dace.program
    def upwards(depth: i32[N], mass: f64[K, N], out: f64[N]):
        for c in range(N):
            for k in range(depth[c], 0, -1):
                out[c] = 0.5 * out[c] + mass[k, c]

    assert "mass[end - k, c]" in rewritten(upwards, ["even_out", [0]])
    assert "simd for c" in first_tree(upwards, N=40_000, K=50).split("in 0:end")[1]


def test_both_ends_may_come_from_tables_under_a_mask():
    @dace.program
    def clouds(base: i32[N], top: i32[N], cover: f64[N], water: f64[K, N]):
        for c in range(N):
            if cover[c] > 0:
                for k in range(base[c], top[c]):
                    water[k, c] = cover[c] + water[max(k - 1, 0), c] * k

    assert "if (k >= base[c]) && (k < top[c]):" in rewritten(clouds, ["even_out", [0]])
    assert "simd for c" in first_tree(clouds, N=40_000, K=50).split(" in end")[1]


@pytest.mark.parametrize(("origin", "spread"), [(0, 1), (17 * 10**11, 1), (0, 10**12)])
def test_ranges_that_lie_far_away_or_far_apart_take_no_longer(origin, spread):
    @dace.program
    def records(first: dace.int64[N], last: dace.int64[N], total: f64[N]):
        for c in range(N):
            for t in range(first[c], last[c]):
                total[c] = 0.5 * total[c] + (t - first[c])

    first, total = origin + spread * np.arange(5), np.zeros(5)
    lowered(records, ["even_out", [0]])(first=first, last=first + 3, total=total, N=5)
    assert (total == 2.5).all()


def test_a_fill_value_leaves_a_column_that_goes_upwards_empty():
    @dace.program
    def upwards(depth: dace.int64[N], mass: f64[K, N], out: f64[N]):
        for c in range(N):
            for k in range(depth[c], 0, -1):
                out[c] = 0.5 * out[c] + mass[k, c]

    depth, out = np.array([2, -(2**63) + 1, 1, -999]), np.zeros(4)
    lowered(upwards, ["even_out", [0]])(depth=depth, mass=np.ones((3, 4)), out=out, N=4)
    assert list(out) == [1.5, 0, 1, 0]


def test_a_function_under_the_depth_of_a_column_is_computed_in_all_lanes():
    @dace.program
    def decay(depth: i32[N], light: f64[K, N]):
        for c in range(N):
            light[K - 1, c] = 0.0
            for k in range(depth[c]):
                light[k, c] = np.exp(-light[k, c])

    assert "blend(is_taken" in first_tree(decay, N=40_000, K=50).split("shielded::exp")[0][-80:]


@dace.program
def at_sea(height: f64[N], heat: f64[K, N]):
    for c in range(N):
        if height[c] < 0:
            heat[0, c] = 1.0
            for k in range(1, K):
                heat[k, c] += 0.5 * heat[k - 1, c]
        else:
            heat[0, c] = 0.0


def test_a_mask_moves_into_the_loop_over_levels():
    text = rewritten(at_sea, ["mask_inside", [0]])
    assert "\n    for k in 1:K:\n        if is_on != int64(0):\n" in text
    assert "simd for c" in first_tree(at_sea, N=40_000, K=50).split("in 1:K")[1]
    refuses(pressure, ["mask_inside", [0]], "no branch")


@dace.program
def substeps(speed: f64[K, N], rain: f64[K, N]):
    for c in range(N):
        fastest = 0.0
        for k in range(K):
            fastest = max(fastest, 4 * speed[k, c])
        for _ in range(int(fastest)):
            for k in range(1, K):
                rain[k, c] = 0.5 * rain[k, c] + 0.4 * rain[k - 1, c]


def test_columns_that_count_their_own_steps_take_them_in_lockstep():
    text = rewritten(substeps, ["lockstep", [0], 4])
    assert "in 1:K:" in text.split("while left")[1]
    assert "simd for c" in first_tree(substeps, N=40_000, K=50).split("while left")[1]
