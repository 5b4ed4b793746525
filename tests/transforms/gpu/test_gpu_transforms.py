"""The GPU transforms without a device: what they compute, how they launch, what they refuse."""

import copy
import json
import re

import dace
import gpu_rewrites as examples
import pytest
from gpu_builds import compile_all, generated, needs_nvcc
from gpu_programs import nested_kernels
from gpu_rewrites import REWRITES, apply, launches, moved, on_host, parsed
from programs import M, N, f64, regions, slow_scale, smooth

from tuner import Illegal
from tuner.cutouts.canonical import fingerprint
from tuner.measure.measurer import open_measurer

FIT = {"fit": True}
#: These show nvcc nothing new.
LIKE_OTHERS = ("no step", "while loop", "ordered dimension", "guarded")
#: These change settings only, or rewrite as they do on a CPU.
SAME_DATAFLOW = (
    *("block and maxnreg", "launch bounds", "library", "shared sums", "owned sums"),
    *("tiles", "blocking", "guarded", "auto_optimize"),
)


def assert_refused(sdfg, transform, kind, config, reason):
    before = fingerprint(sdfg)
    with pytest.raises(Illegal, match=reason):
        apply(sdfg, transform, kind, config)
    assert fingerprint(sdfg) == before


def reloaded(sdfg):
    return dace.SDFG.from_json(json.loads(json.dumps(sdfg.to_json())))


@pytest.mark.slow
@needs_nvcc
def test_every_rewrite_and_the_first_points_of_tune_compile():
    graphs = [rewrite.sdfg for name, rewrite in REWRITES.items() if name not in LIKE_OTHERS]
    graphs += [draft.sdfg for draft in examples.small_neighbourhood()]
    assert len(compile_all(graphs)) == len(graphs)


@pytest.mark.slow
def test_the_dataflow_gives_the_same_results_on_a_cpu():
    cases = {
        name: (own.program, own.sizes, [on_host(own.sdfg)])
        for name, own in REWRITES.items()
        if name not in SAME_DATAFLOW
    }
    with open_measurer(smooth.to_sdfg()) as measurer:
        assert not examples.failures(measurer, cases)


def test_launch_settings_reach_the_code_also_after_saving():
    sdfg = moved(examples.stencil, N=102, M=202)
    apply(sdfg, "launch", "map", {"block": [64, 4, 1], "min_blocks": 6})
    assert launches(reloaded(sdfg)) == [("4, 25, 1", "64, 4, 1")]
    assert "__launch_bounds__(256,6)" in generated(reloaded(sdfg)).device_code
    apply(sdfg, "launch", "map", {"block": [32, 2, 1], "maxnreg": 40})
    code = generated(reloaded(sdfg)).device_code
    assert "__maxnreg__(40)" in code and "__launch_bounds__" not in code


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"block": [32, 4, 2]}, "more dimensions than the map"),
        ({"block": [64, 32, 1]}, "at most 1024 threads"),
        ({"block": [32, 0, 1]}, "not a number of threads"),
        ({"block": [1024, 1, 1], "maxnreg": 128}, "cannot have 128 registers"),
        ({"maxnreg": 64, "min_blocks": 2}, "one of maxnreg and min_blocks"),
        ({"blocks": [32, 1, 1]}, "not a choice"),
    ],
)
def test_impossible_launches_are_refused(config, reason):
    assert_refused(moved(examples.stencil), "launch", "map", config, reason)


def test_items_per_thread_shrink_the_grid_and_add_no_atomics():
    for transform, config, grid in (
        ("coarsen", [1, 2], "2, 25, 1"),
        ("tile", [4, 1], "4, 7, 1"),
    ):
        sdfg = apply(moved(examples.stencil, N=102, M=202), transform, "map", config)
        apply(sdfg, "launch", "map", {"block": [64, 4, 1]})
        assert launches(sdfg) == [(grid, "64, 4, 1")]
        assert "atomic" not in generated(sdfg).device_code


def test_a_kernel_that_loses_a_dimension_loses_it_in_its_block_too():
    sdfg = apply(moved(examples.row_sums, N=1000, M=50), "launch", "map", {"block": [32, 8, 1]})
    apply(sdfg, "accumulate", "map", False)
    assert launches(sdfg) == [("4, 1, 1", "256, 1, 1")]
    assert "atomic" not in generated(sdfg).device_code


def test_a_dimension_that_leaves_x_still_fits_the_grid():
    small = apply(moved(examples.transposed, N=64, M=100), "permute", "map", [1, 0])
    assert launches(small) == [("4, 64, 1", "32, 1, 1")]
    large = apply(moved(examples.transposed, N=100_000, M=100), "permute", "map", [1, 0])
    assert launches(large) == [("4, 65535, 1", "32, 1, 1")]
    ((grid, _),) = launches(REWRITES["x at any size"].sdfg)
    assert grid == "int_ceil(M, 32), Min(65535, N), 1"


def test_a_sum_that_was_safe_on_the_cpu_gets_its_atomics_back():
    sdfg = parsed(examples.row_sums)
    for edge, _ in sdfg.all_edges_recursive():
        if getattr(edge.data, "wcr", None):
            edge.data.wcr_nonatomic = True
    assert "reduce_atomic" in generated(apply(sdfg, "to_gpu", "program", FIT)).device_code


def test_dimensions_that_a_cpu_ran_in_order_stay_in_order():
    assert launches(REWRITES["ordered dimension"].sdfg) == [("int_ceil(N, 32), 1, 1", "32, 1, 1")]


def test_an_output_is_copied_in_unless_every_call_overwrites_it():
    for program, copies in ((examples.maybe_written, 2), (examples.transposed, 1)):
        sdfg = apply(parsed(program), "to_gpu", "program", FIT)
        assert generated(sdfg).host_code.count("cudaMemcpyHostToDevice") == copies
        assert sdfg.arrays["b"].storage == dace.StorageType.Default
        assert list(sdfg.arglist()) == list(program.to_sdfg().arglist())


def test_separated_kernels_share_one_stream():
    assert "streams[1]" in generated(moved(examples.fork, resident=True)).device_code
    sdfg = apply(moved(examples.fork, resident=True), "separate_kernels", "state")
    assert "streams[1]" not in generated(sdfg).device_code


def test_a_strided_copy_becomes_one_launch():
    assert not regions(moved(examples.planes, resident=True), "map")
    sdfg = REWRITES["strided copy"].sdfg
    assert [block for _, block in launches(sdfg)] == ["32, 8, 1"]
    assert "Memcpy" not in generated(sdfg).host_code


def test_fused_kernels_are_one_cooperative_launch_with_a_barrier():
    sdfg = reloaded(REWRITES["fused kernels"].sdfg)
    code = generated(sdfg).device_code
    assert launches(sdfg) == [("1, 5, 1", "1, 256, 1")]
    assert "cudaLaunchCooperativeKernel" in code
    first, second = code.split("this_grid().sync()")
    assert "b_on_device[" in first and "a_on_device[" in second


@pytest.mark.parametrize("sizes", [{}, {"N": 200, "M": 300}])
def test_kernels_that_may_not_all_fit_on_the_device_are_not_fused(sizes):
    sdfg = moved(examples.wave, resident=True, **sizes)
    assert_refused(sdfg, "fuse_kernels", "state", 256, "small and of constant size")


def test_siblings_share_a_grid_and_dependent_kernels_do_not():
    sdfg = moved(examples.staggered, resident=True, N=9, M=65)
    assert launches(apply(sdfg, "fuse_siblings", "state", [[0, 1]])) == [("3, 9, 1", "32, 1, 1")]
    assert_refused(moved(smooth), "fuse_siblings", "state", [[0, 1]], "must run before")


def test_device_buffers_persist_only_behind_the_size_guard():
    host = generated(REWRITES["guarded"].sdfg).host_code
    sizes = re.findall(r"cudaMalloc\(\(void\*\*\)&(__state->)?\w+, (.*) \* sizeof", host)
    assert {size for persistent, size in sizes if persistent} == {"600"}
    assert {size for persistent, size in sizes if not persistent} == {"(M * N)"}
    assert "(N == 20)" in host


@pytest.mark.parametrize(
    ("transform", "kind", "config"),
    [
        ("schedule", "map", "parallel"),
        ("outline", "map", None),
        ("simd_reductions", "map", 8),
        ("fuse_rows", "state", 1),
        ("pin_atomics", "program", None),
        ("vector_math", "program", None),
        ("dace_pipeline", "program", "auto_optimize"),
    ],
)
def test_cpu_transforms_are_illegal_on_a_gpu(transform, kind, config):
    assert_refused(moved(examples.row_sums), transform, kind, config, "is for CPUs")


def test_gpu_transforms_are_illegal_on_a_cpu():
    sdfg = parsed(examples.wave, N=8, M=8)
    assert_refused(sdfg, "launch", "map", {"block": [32, 1, 1]}, "does not run on a GPU")
    assert_refused(sdfg, "fuse_kernels", "state", 256, "no two")
    assert_refused(sdfg, "to_kernels", "state", {"reductions": True} | FIT, "on the device")
    assert_refused(slow_scale(), "to_gpu", "program", FIT, "side effects")


def test_an_array_that_is_copied_from_the_host_keeps_its_layout():
    layouts = {"gpu_a": {"order": [1, 0], "pad": 0}}
    assert_refused(moved(smooth), "lay_out", "program", layouts, "between the host and the GPU")


@pytest.mark.parametrize("blocks", examples.INNER_BLOCKS)
def test_a_kernel_that_arranges_its_own_threads_is_not_reshaped(blocks):
    sdfg = nested_kernels(*blocks)
    for transform, config in (
        ("launch", {"block": [64, 1, 1]}),
        ("permute", [0]),
        ("tile", [2]),
        ("coarsen", [0, 2]),
        ("block", [0, 2]),
    ):
        assert_refused(sdfg, transform, "map", config, "its own threads|holds views")
    assert_refused(sdfg, "to_gpu", "program", FIT, "its own threads")
    limited = apply(copy.deepcopy(sdfg), "launch", "map", {"maxnreg": 32})
    assert launches(limited) == launches(sdfg)
    assert len(regions(limited, "map")) == 1


@dace.program
def convolves(a: f64[N, M], s: f64[N, M + 3]):
    for n, j, k in dace.map[0:N, 0:M, 0:3]:
        s[n, j + k] = s[n, j + k] + a[n, j]


@dace.program
def counts(a: dace.int64[N, M], s: f64[N, 16]):
    for n, j in dace.map[0:N, 0:M]:
        s[n, a[n, j]] = s[n, a[n, j]] + 1.0


@pytest.mark.parametrize("program", [convolves, counts])
def test_inner_dimensions_that_meet_in_an_element_stay_in_one_thread(program):
    assert launches(apply(parsed(program, N=64, M=9), "to_gpu", "program", FIT)) == [
        ("2, 1, 1", "32, 1, 1")
    ]


def test_fitting_the_grid_adds_no_atomics():
    @dace.program
    def adds(a: f64[N, M], b: f64[N, M]):
        for i, j in dace.map[0:N, 0:M]:
            b[i, j] += a[i, j]

    code = generated(apply(parsed(adds), "to_gpu", "program", FIT)).device_code
    assert "65535" in code and "::reduce(" in code and "atomic" not in code


def test_a_host_array_without_a_contiguous_dimension_cannot_move():
    @dace.program
    def doubles(a: dace.data.Array(f64, (N, M), strides=(2 * M, 2))):
        a *= 2.0

    assert_refused(parsed(doubles), "to_gpu", "program", FIT, "no stride of 1")
