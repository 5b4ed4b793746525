"""Tiling, permutation and layout."""

import copy

import dace
import numpy as np
import pytest
from dace.frontend.python.replacements.ufunc import ufuncs
from programs import M, N, f64, regions, scale, set_code, smooth
from running import assert_same, random_inputs

from tuner import Illegal, dace_quirks
from tuner.apply import recipe
from tuner.cutouts.canonical import fingerprint
from tuner.transforms.graph.layout import lay_out
from tuner.transforms.graph.nests.code import is_pure
from tuner.transforms.graph.permute import permute
from tuner.transforms.graph.tile import tile

SWAPPED = {"order": [1, 0], "pad": 3}


@dace.program
def strided(a: f64[N, M], b: f64[N, M]):
    for i, j in dace.map[3 : N - 1 : 2, 1:M:3]:
        b[i, j] += a[i + 1, j - 1] * i


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[4, 5], [0, 3], [1, 2], [64, 0]])
def test_tiles_that_divide_no_extent_on_ranges_with_steps_and_offsets(sizes):
    original, sdfg = strided.to_sdfg(), strided.to_sdfg()
    tile(regions(sdfg, "map")[0], sizes)
    shapes = [(23, 19), (2, 1), (41, 8)]
    assert_same(original, sdfg, *(random_inputs(sdfg, N=n, M=m) for n, m in shapes))


@pytest.mark.parametrize("schedule", ["Default", "CPU_Multicore", "Sequential"])
def test_tiling_gives_no_nested_parallel_region_and_no_allocation_in_the_loop(schedule):
    sdfg = strided.to_sdfg()
    (region,) = regions(sdfg, "map")
    region.map_entry.map.schedule = dace.ScheduleType[schedule]
    tile(region, [4, 4])
    code = sdfg.generate_code()[0].clean_code
    assert code.count("omp parallel") == (schedule != "Sequential")
    assert "new_array" not in code


def test_a_tiled_gpu_map_is_still_one_kernel():
    sdfg = smooth.to_sdfg()
    sdfg.apply_gpu_transformations()
    kernels = sdfg.generate_code()[1].clean_code.count("__global__")
    tile(regions(sdfg, "map")[0], [2, 2])
    assert sdfg.generate_code()[1].clean_code.count("__global__") == kernels > 0


def test_a_range_that_depends_on_another_dimension_is_not_reordered():
    sdfg = strided.to_sdfg()
    (region,) = regions(sdfg, "map")
    region.map_entry.map.range = dace.subsets.Range.from_string("0:N-1, 1:i")
    for transform, config in ((permute, [1, 0]), (tile, [4, 4])):
        with pytest.raises(Illegal, match="depends on another"):
            transform(region, config)


@dace.program
def row_sums(a: f64[N, M], s: f64[N]):
    for i, j in dace.map[0:N, 0:M]:
        s[i] += a[i, j]


def test_a_sum_without_atomics_keeps_its_parallel_dimension():
    sdfg = row_sums.to_sdfg()
    (region,) = regions(sdfg, "map")
    for edge in region.state.edges():
        edge.data.wcr_nonatomic = edge.data.wcr is not None
    with pytest.raises(Illegal, match="without atomics"):
        permute(region, [1, 0])


@pytest.mark.slow
def test_a_permuted_and_tiled_sum_stays_right():
    original, sdfg = row_sums.to_sdfg(), row_sums.to_sdfg()
    permute(regions(sdfg, "map")[0], [1, 0])
    tile(regions(sdfg, "map")[0], [8, 4])
    assert_same(original, sdfg, random_inputs(sdfg, N=3, M=200_001))


@pytest.mark.parametrize(
    ("transform", "config"), [(tile, [4]), (tile, [0, 0]), (tile, [-1, 2]), (permute, [0, 0])]
)
def test_malformed_configurations_are_illegal(transform, config):
    with pytest.raises(Illegal):
        transform(regions(strided.to_sdfg(), "map")[0], config)


@dace.program
def add_row(row: f64[M], total: f64[M]):
    for j in range(M):
        total[j] += row[j] * j


@dace.program
def views_and_nesting(a: f64[N, M], total: f64[M], s: f64[N]):
    t = a + 1.0
    for i in range(N):
        add_row(t[i], total)
    for i in dace.map[0:N]:
        for j in range(1, M):
            a[i, j] = a[i, j - 1] + t[i, j]
    s[:] = np.sum(t[:, 1:], axis=1)
    t[0, :] = a[1, :]
    a[:] = t


@pytest.mark.slow
@pytest.mark.parametrize("simplify", [True, False])
def test_views_nested_sdfgs_and_copies_follow_a_layout(simplify):
    original = views_and_nesting.to_sdfg(simplify=simplify)
    sdfg = copy.deepcopy(original)
    lay_out(regions(sdfg, "program")[0], {"t": SWAPPED, "a": SWAPPED})
    assert str(sdfg.arrays["t"].strides) == "(1, N + 3)"
    assert sdfg.arrays["a"].strides == original.arrays["a"].strides
    assert sdfg.signature() == original.signature()
    assert_same(original, sdfg, random_inputs(sdfg, N=7, M=5), random_inputs(sdfg, N=3, M=9))


@dace.program
def reshaped(a: f64[N, M], b: f64[N * M]):
    t = a + 1.0
    b[:] = np.reshape(t, (N * M,)) * 2.0


@dace.program
def product(a: f64[N, N], b: f64[N, N]):
    t = a + 1.0
    b[:] = t @ a


@pytest.mark.parametrize(("program", "reason"), [(reshaped, "reshapes"), (product, "library node")])
def test_raw_memory_keeps_its_layout(program, reason):
    with pytest.raises(Illegal, match=reason):
        lay_out(regions(program.to_sdfg(), "program")[0], {"t": SWAPPED})


def test_openmp_settings_on_a_default_map_survive_saving():
    def set_chunks(region, size):
        region.map_entry.map.omp_schedule = dace.OMPScheduleType.Dynamic
        region.map_entry.map.omp_chunk_size = size

    sdfg = scale.to_sdfg()
    recipe.rewrite(set_chunks, regions(sdfg, "map")[0], 7)
    loaded = dace.SDFG.from_json(sdfg.to_json())
    assert "schedule(dynamic, 7)" in loaded.generate_code()[0].clean_code
    assert fingerprint(loaded) == fingerprint(sdfg) != fingerprint(scale.to_sdfg())


def test_code_with_unknown_effects_is_not_reordered():
    sdfg = scale.to_sdfg()
    set_code(regions(sdfg, "map")[0], 'printf("%f", x); y = x;')
    with pytest.raises(Illegal, match="side effects"):
        tile(regions(sdfg, "map")[0], [4])


@pytest.mark.slow
def test_adopt_gives_a_working_graph():
    target, source = scale.to_sdfg(), views_and_nesting.to_sdfg()
    dace_quirks.adopt(target, source)
    assert all(state.sdfg is target for state in target.states())
    assert_same(source, target, random_inputs(source, N=4, M=6))


@dace.program
def sweep(a: f64[N, M], w: f64[N, M]):
    for j, i in dace.map[1:M, 0 : N - 1] @ dace.ScheduleType.Sequential:
        a[i, j] = a[i, j] + w[i, j] * a[i + 1, j - 1]


@dace.program
def running_sum(a: f64[N, M]):
    for i, j in dace.map[0:N, 1:M]:
        a[i, j] = a[i, j] + a[i, j - 1]


@dace.program
def diagonals(a: f64[N, M], s: f64[N + M]):
    for i, j in dace.map[0:N, 0:M]:
        s[i + j] += a[i, j]


@pytest.mark.parametrize("program", [sweep, running_sum, diagonals])
def test_maps_that_only_work_in_their_own_order_keep_it(program):
    for transform, config in ((permute, [1, 0]), (tile, [8, 8])):
        with pytest.raises(Illegal, match=r"depend on each other|share an index"):
            transform(regions(program.to_sdfg(), "map")[0], config)


def test_a_map_that_holds_a_slice_is_permuted():
    @dace.program
    def column_sums(a: f64[N, M, 3], b: f64[N, M]):
        for j, i in dace.map[0:M, 0:N]:
            b[i, j] = np.sum(a[i, j, :])

    original, sdfg = column_sums.to_sdfg(), column_sums.to_sdfg()
    permute(regions(sdfg, "map")[0], [1, 0])
    assert regions(sdfg, "map")[0].map_entry.map.params == ["i", "j"]
    assert_same(original, sdfg, random_inputs(sdfg, N=5, M=7))


def test_every_numpy_ufunc_counts_as_pure():
    codes = {name: ufunc["code"] for name, ufunc in ufuncs.items() if ufunc["code"]}
    tasklets = {name: dace.nodes.Tasklet("t", code=code) for name, code in codes.items()}
    assert len(tasklets) > 50
    assert [name for name, tasklet in tasklets.items() if not is_pure(tasklet)] == []
