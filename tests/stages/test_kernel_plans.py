"""The kernels that the loop tree proposes first. No test here needs a device."""

import copy
import re

import dace
import emulation
import gpu_candidates
import harness
import numpy as np
import pytest
from gpu_builds import compile_all, needs_nvcc
from gpu_rewrites import with_device_arguments
from trees import K, M, N

from tuner import dace_quirks
from tuner.apply import recipe
from tuner.apply.guard import ALL_TRANSFORMS, size_symbols, with_constant_sizes
from tuner.cutouts.canonical import fingerprint
from tuner.ir.embedding import printed_tree
from tuner.ir.printing import show
from tuner.measure.kernel import Usage
from tuner.search.strategies import Point
from tuner.stages.gpu_stages import GpuSpace
from tuner.stages.tree import kernels
from tuner.stages.tree.plan import Plan
from tuner.transforms.loop_tree import gpu_tree_of
from tuner.tuners.checks import check_program

f64 = dace.float64


def first_draft(program, *, general=False, **sizes):
    sdfg = with_device_arguments(program.to_sdfg())
    constant = with_constant_sizes(sdfg, {name: sizes[name] for name in size_symbols(sdfg)})
    with dace_quirks.quiet():
        return GpuSpace(sdfg, constant, sizes).build(Point(), general=general)


def text_of(draft):
    return "\n".join(line for n, _ in draft.sdfg.all_nodes_recursive() for line in printed_tree(n))


def launches(program, **sizes):
    found = text_of(first_draft(program, **sizes)).splitlines()
    return [line.replace("kernel in blocks of ", "") for line in found if "kernel in" in line]


@dace.program
def row_sums(a: f64[N, M], sums: f64[N]):
    sums[:] = np.sum(a, axis=1)


@dace.program
def column_sums(a: f64[N, M], sums: f64[M]):
    sums[:] = np.sum(a, axis=0)


@dace.program
def total(a: f64[N], out: f64[1]):
    out[0] = np.sum(a)


@dace.program
def diffuse(a: f64[N], flux: f64[N]):
    for _ in range(K):
        flux[1:] = a[1:] - a[:-1]
        a[1:-1] += 0.1 * (flux[2:] - flux[1:-1])


def test_rows_are_summed_by_groups_that_fit_their_length():
    assert launches(row_sums, N=100_000, M=64) == ["32 groups of 8 lanes:"]
    assert launches(row_sums, N=2000, M=4096) == ["1 groups of 256 lanes:"]
    assert "lanes" not in launches(row_sums, N=10**6, M=3)[0]


def test_few_long_columns_are_summed_in_strips():
    assert "atomic sums" in text_of(first_draft(column_sums, N=100_000, M=64))
    assert "atomic" not in text_of(first_draft(column_sums, N=64, M=10**6))


def test_a_small_time_loop_is_one_block_and_a_large_one_has_a_launch_for_each_step():
    assert launches(diffuse, N=500, K=100) == ["1 groups of 512 lanes:"]
    large = text_of(first_draft(diffuse, N=10**7, K=100))
    assert large.startswith("for pair in") and "lane for" not in large


@pytest.mark.parametrize("program", [diffuse, total])
def test_one_block_is_not_left_with_other_sizes(program):
    small, large = text_of(first_draft(program, general=True, N=500, K=100)).split("\nelse:")
    assert "lane for" in small and "grid for" not in small
    assert "grid for" in large


def test_a_range_from_the_data_is_taken_to_be_long():
    @dace.program
    def head(a: f64[N], count: dace.int32[1], out: f64[1]):
        for i in range(count[0]):
            out[0] += a[i]

    assert "grid for" in text_of(first_draft(head, N=10**7))


def test_a_band_does_not_get_the_box_around_it():
    @dace.program
    def band(a: f64[N, N]):
        for i in range(N):
            for j in range(max(0, i - 1), min(N, i + 2)):
                a[i, j] = 1

    assert text_of(first_draft(band, N=10_000)).count("grid for") == 1


def test_the_odd_last_step_is_not_left_to_one_block():
    assert all(line.startswith("    256 threads") for line in launches(diffuse, N=10**7, K=8))


def test_a_thread_takes_a_column_and_carries_the_level_above_in_a_register():
    @dace.program
    def integrate_down(a: f64[K, N], b: f64[K, N]):
        for k in range(1, K):
            b[k] = 0.5 * b[k - 1] + a[k]

    outside, levels = text_of(first_draft(integrate_down, general=True, N=10**6, K=80)).split(":K:")
    assert "grid for i_2 in 0:N:" in outside and "old = b[0, i_2]" in outside
    assert "(0.5 * old)" in levels and "- 1" not in levels


def test_sums_that_other_threads_share_are_not_carried():
    @dace.program
    def spread(a: f64[N, K], sums: f64[K + 1]):
        for i in range(N):
            for k in range(K):
                cube = a[i, k] ** 3
                sums[k] += cube
                sums[k + 1] += 2 * cube

    plan = Plan(gpu_tree_of(spread.to_sdfg()), {"N": 10**6, "K": 80}, lambda _, each, __: each[0])
    assert plan.attempt("normalise", ()) and plan.attempt("kernel", (0,), 1, [64], [1], 1, 0)
    kernels.carry_in_registers(plan)
    assert show(plan.program.body).count("atomic sums[") == 2


def test_the_levels_of_a_neighbour_lie_along_a_warp():
    @dace.program
    def gather(table: dace.int32[N, 3], edges: f64[M, K], cells: f64[N, K]):
        for k in range(K):
            for c in range(N):
                for n in range(3):
                    cells[c, k] += edges[table[c, n], k]

    text = text_of(first_draft(gather, N=10**5, M=2 * 10**5, K=80))
    assert re.findall(r"grid for \w+ in 0:(\d+)", text) == ["100000", "80"]
    assert text.startswith("kernel in blocks of 3x80 threads")


def test_a_sum_by_lanes_computes_its_terms():
    @dace.program
    def weighted(a: f64[N, M], sums: f64[N]):
        sums[:] = np.sum(np.exp(a) * a, axis=1)

    text = text_of(first_draft(weighted, N=10**4, M=512))
    assert text.count("kernel in") == 1 and re.search(r"lane for .*\n +part \+= exp", text)


def test_a_large_product_is_left_to_cublas():
    @dace.program
    def scaled_product(a: f64[N, N], b: f64[N, N]):
        b[:] = 2 * (a @ a) + b

    draft = first_draft(scaled_product, N=500)
    nodes = [node for node, _ in draft.sdfg.all_nodes_recursive()]
    assert [n.implementation for n in nodes if isinstance(n, dace.nodes.LibraryNode)] == ["cuBLAS"]
    assert text_of(draft).count("kernel in") == 1


def test_a_recipe_replays_to_the_same_program():
    draft = first_draft(column_sums, N=100_000, M=64)
    replayed = copy.deepcopy(draft.history[0].sdfg)
    with dace_quirks.quiet():
        recipe.replay(replayed, draft.steps, ALL_TRANSFORMS)
    assert fingerprint(replayed) == fingerprint(draft.sdfg)


def test_a_branch_on_device_data_does_not_make_a_program_invalid():
    @dace.program
    def rectify(a: f64[N]):
        for i in range(N):
            if a[i] < 0:
                a[i] = 0

    sdfg = with_device_arguments(rectify.to_sdfg())
    assert not sdfg.is_valid()
    check_program(sdfg)


@pytest.mark.parametrize(
    ("shapes", "usage", "fault"),
    [
        ([], Usage(32, 0), "no launch"),
        ([([1, 70_000, 1], [32, 1, 1])], Usage(32, 0), "[1, 70000, 1] blocks of [32, 1, 1]"),
        ([([1], [64, 32, 1])], Usage(32, 0), "[1] blocks of [64, 32, 1]"),
        ([([1], [1024])], Usage(72, 0), "1024 threads of 72 registers"),
        ([([1], [256])], Usage(255, 16), "16 bytes of spills"),
    ],
)
def test_the_check_of_launches_names_each_fault(shapes, usage, fault):
    assert gpu_candidates.launch_faults(shapes, usage) == [fault]


@pytest.mark.slow
@needs_nvcc
def test_both_suites_give_kernels_that_compile_and_are_right():
    graphs, requests = {}, {}
    for name, (program, make_inputs) in gpu_candidates.SUITES.items():
        given = make_inputs(np.random.default_rng(0))
        sizes = {key: value for key, value in given.items() if isinstance(value, int)}
        draft = first_draft(program, general=True, **sizes)
        assert "kernel in" in text_of(draft), name
        if name != "change_basis":  # NVIDIA's compiler is installed without cuBLAS.
            graphs[name] = draft.sdfg
        requests[name] = program, draft.sdfg, given
    for (name, sdfg), kernel in zip(graphs.items(), compile_all(graphs.values()), strict=True):
        shapes = gpu_candidates.launch_shapes(sdfg, {})
        assert not gpu_candidates.launch_faults(shapes, kernel.usage), name
    for name, (program, sdfg, given) in requests.items():
        original = program.to_sdfg()
        small = harness.resized(original, given, 0.03, 1) | (
            {"STEPS": 3} if "STEPS" in given else {}
        )
        programs = map(harness.compiled, (original, emulation.emulated(sdfg)))
        assert harness.agree(*programs, small), name
