"""The loop tree's steps for a GPU. Kernels run on a device if there is one, and emulated if not."""

import re
import uuid

import dace
import emulation
import numpy as np
import pytest
import random_kernels
from gpu_builds import compile_all, generated, needs_nvcc
from gpu_rewrites import moved, with_device_arguments
from trees import K, M, N, assert_matches_python, lines, printed, tree

from tuner import Illegal
from tuner.cutouts.regions import Region
from tuner.ir.embedding import printed_tree
from tuner.measure import device
from tuner.transforms import TRANSFORMS

f64, i32 = dace.float64, dace.int32
SIZES = ((1, 1, 1), (2, 3, 2), (7, 5, 3), (70, 37, 4), (67, 300, 5))
LAST = ["to_device", []]


def kernel(path, tile, *, items=None, lanes=1):
    return ["kernel", path, 1, tile, items or [1] * len(tile), lanes, 0]


def lowered(sdfg, *steps, calls=()):
    sdfg.name += f"_{uuid.uuid4().hex}"
    config = {"steps": [["normalise", []], *steps, LAST], "gpu": True, "calls": calls}
    TRANSFORMS["loop_tree"](Region(sdfg), config)
    return dace.SDFG.from_json(sdfg.to_json())


def rewritten(program, *steps, sizes=SIZES, start=None):
    """The printed tree, once its kernels have matched the Python function at each size."""
    sdfg = lowered(start or program.to_sdfg(), *steps)
    compiled = (sdfg if device.first() else emulation.emulated(sdfg)).compile()
    assert_matches_python(program, compiled, sizes)
    return printed(program, *steps, LAST)


@dace.program
def differences(a: f64[N, M], b: f64[N, M]):
    b[1:, :] = a[1:, :] - a[:-1, :]


@dace.program
def centred(a: f64[N, M], b: f64[N, M]):
    for i in range(N):
        total = 0.0
        for j in range(M):
            total += a[i, j]
        for j in range(M):
            b[i, j] = a[i, j] - total / M


@dace.program
def waves(p: f64[N], v: f64[N]):
    for _ in range(K):
        v[1:] += 0.1 * (p[1:] - p[:-1])
        p[:-1] += 0.1 * (v[1:] - v[:-1])
        p[0] = 1.0


@dace.program
def histogram(bins: i32[N], weight: f64[N], counts: f64[M]):
    for n in range(N):
        counts[bins[n]] += weight[n]


@dace.program
def backwards(a: f64[N, M], b: f64[N, M]):
    for i in range(N):
        sums = np.empty((M,), np.float64)
        sums[0] = a[i, 0]
        for j in range(1, M):
            sums[j] = 0.5 * sums[j - 1] + a[i, j]
        for j in range(M):
            b[i, j] = sums[M - 1 - j]


@dace.program
def relax(a: f64[N, M]):
    for i in range(1, N):
        for j in range(1, M - 1):
            a[i, j] = 0.3 * (a[i - 1, j + 1] + a[i, j - 1])


def test_each_thread_takes_its_items_and_none_beyond_the_range():
    assert rewritten(differences, kernel([0], [2, 16], items=[4, 2])) == lines("""
        kernel in blocks of 2x16 threads, 4x2 items each:
            grid for i in 1:N:
                grid for i in 0:M:
                    b[i, i] = a[i, i] - a[i - 1, i]
    """)


@pytest.mark.parametrize(("groups", "lanes"), [(5, 4), (2, 32), (1, 128)])
def test_a_group_shares_a_row_and_its_sum(groups, lanes):
    assert rewritten(centred, kernel([0], [groups], lanes=lanes)) == lines(f"""
        kernel in blocks of {groups} groups of {lanes} lanes:
            grid for i in 0:N:
                local total, part
                total = 0.0
                part = 0
                lane for j in 0:M:
                    part += a[i, j]
                if part != 0:
                    total += part
                lane for j in 0:M:
                    b[i, j] = a[i, j] - (total / float64(M))
    """)


def test_a_triangle_gets_the_box_around_it():
    @dace.program
    def lower_half(a: f64[N, N]):
        for i in range(N):
            for j in range(i):
                a[i, j] = a[j, i]

    assert "grid for j in 0:N - 1:\n            if j < i:" in rewritten(
        lower_half, kernel([0], [4, 8])
    )


def test_one_block_runs_a_whole_time_loop():
    text = rewritten(waves, kernel([0], [], lanes=64))
    assert text.startswith("kernel in blocks of 1 groups of 64 lanes:\n    for t in 0:K:")
    assert text.count("lane for") == 2


@pytest.mark.parametrize("lanes", [1, 8])
def test_a_temporary_of_any_size_gets_memory_for_each_thread_or_group(lanes):
    assert "local sums" in rewritten(backwards, kernel([0], [3], lanes=lanes))


def test_a_scatter_is_atomic():
    assert "atomic counts[bins[n]] += weight[n]" in rewritten(histogram, kernel([0], [32]))


def test_a_strip_scatters_into_its_own_copy_as_far_as_that_reaches():
    steps = ["strip", [0], 16, 3], kernel([0], [1], lanes=8)
    text = rewritten(histogram, *steps, sizes=[(1, 1, 1), (40, 2, 2), (70, 9, 9)])
    assert "atomic own_counts[bins[n]] +=" in text and "atomic counts[i] += own_counts[i]" in text


def test_a_product_of_integers_is_atomic_too():
    @dace.program
    def parity(a: f64[N], sign: dace.int64[1]):
        sign[0] = 1
        for i in range(N):
            if a[i] < 0:
                sign[0] *= -1

    assert "atomic sign[0] *=" in rewritten(parity, kernel([1], [32]))


def test_a_sum_stays_on_the_device_and_the_host_fetches_it_to_steer():
    @dace.program
    def shrink(a: f64[N]):
        norm = 1.0
        while norm > 0.01:
            norm = 0.0
            for i in range(N):
                a[i] *= 0.5
                norm += a[i] * a[i]

    text = rewritten(shrink, kernel([1, 0, 1], [32]))
    assert "while norm[0] > 0.01:" in text and "atomic norm[0] +=" in text


def test_a_row_may_run_two_columns_behind_the_one_above():
    text = rewritten(relax, ["diagonals", [0], 2], kernel([0], [], lanes=32))
    assert re.search(r"for diagonal in .*\n +lane for i", text)
    with pytest.raises(Illegal, match="needs more of a than the row above"):
        tree(relax, ["diagonals", [0], 1])


def test_a_step_in_place_becomes_one_pass_between_two_copies():
    steps = ["double_buffer", [0]], kernel([0, 0, 1], [32]), kernel([0, 0, 0], [32])
    pairs, _ = rewritten(waves, *steps).split("kernel in blocks of 1 threads")
    assert pairs.count("grid for i in 0:N:") == 2 and "+=" not in pairs


def test_a_step_with_a_recurrence_keeps_its_single_copy():
    @dace.program
    def running(p: f64[N]):
        for _ in range(K):
            for i in range(1, N):
                p[i] += p[i - 1]

    with pytest.raises(Illegal, match="no box of independent elements"):
        tree(running, ["double_buffer", [0]])


def test_fusion_can_keep_the_boxes_of_threads():
    @dace.program
    def two_widths(a: f64[N, M], b: f64[N, K], c: f64[N, M]):
        a[:] = 2 * c
        for i, k in dace.map[0:N, 0:K]:
            b[i, k] = c[i, 0]

    assert printed(two_widths, ["fuse", [], True]).count("in 0:N:") == 1
    assert printed(two_widths, ["fuse", [], True, True]).count("in 0:N:") == 2


def test_a_graph_that_has_kernels_already_is_lifted():
    start = moved(differences)
    TRANSFORMS["loop_tree"](Region(start), {"steps": [["normalise", []], LAST], "gpu": True})
    assert "__dace_runkernel" not in generated(start).host_code
    assert "kernel in blocks" in rewritten(differences, start=moved(differences))


@pytest.mark.parametrize(
    ("program", "step", "reason"),
    [
        (relax, kernel([0], [32]), "may need an earlier one's a"),
        (differences, kernel([0], [64, 32]), "1024 threads at most"),
        (centred, kernel([0], [2], lanes=64), "needs a block to itself"),
        (centred, kernel([0], [1], items=[2], lanes=8), "a group takes one item"),
        (centred, kernel([0], [1], lanes=12), "power of two"),
        (centred, kernel([0], [2, 2]), "not 2 loops that hold only each other"),
    ],
)
def test_refusals(program, step, reason):
    with pytest.raises(Illegal, match=reason):
        tree(program, step)


def test_bytes_are_updated_within_their_word():
    @dace.program
    def small_counts(bins: i32[N], counts: dace.int8[M]):
        for n in range(N):
            counts[bins[n]] += dace.int8(1)

    assert "atomic counts" in rewritten(small_counts, kernel([0], [32]), sizes=[(70, 8, 8)])


def test_a_step_that_gathers_from_its_own_field_keeps_its_single_copy():
    @dace.program
    def gather(p: f64[N], v: f64[N], left: i32[N]):
        for _ in range(K):
            v[1:] += p[1:]
            for i in range(1, N):
                p[i] += v[left[i - 1]]

    with pytest.raises(Illegal, match="reads v through an index array"):
        tree(gather, ["double_buffer", [0]])


def test_the_kernels_have_ended_before_a_call_starts():
    @dace.program
    def solve(a: f64[N, N], b: f64[N, N], c: f64[N, N]):
        b *= 2
        c[:] = np.linalg.solve(a, b)

    sdfg = lowered(with_device_arguments(solve.to_sdfg()), kernel([0], [2, 32]), calls=[0])
    (code,) = (node.code.as_string for node, _ in sdfg.all_nodes_recursive() if printed_tree(node))
    assert "cudaStreamSynchronize(__dace_current_stream)" in code


def test_global_code_is_defined_once():
    start = differences.to_sdfg()
    start.append_global_code("static int helper() { return 1; }")
    assert "grid for" in rewritten(differences, kernel([0], [2, 16]), start=start)


@pytest.mark.slow
@needs_nvcc
def test_nvcc_compiles_the_trees_together_and_without_spills():
    @dace.program
    def complex_sum(a: dace.complex64[N], scale: dace.complex64, out: dace.complex64[1]):
        for i in range(N):
            out[0] += scale * a[i]

    cases = [
        (centred, kernel([0], [1], lanes=128)),
        (backwards, kernel([0], [32])),
        (histogram, ["strip", [0], 16, 3], kernel([0], [1], lanes=8)),
        (complex_sum, ["strip", [0], 512, 0], kernel([0], [1], lanes=64)),
    ]
    graphs = [
        lowered(with_device_arguments(program.to_sdfg()), *steps) for program, *steps in cases
    ]
    assert len({generated(graph).device_group for graph in graphs}) == 1
    assert all(each.usage.spills == 0 < each.usage.registers for each in compile_all(graphs))


@pytest.mark.slow
def test_random_trees_keep_their_results():
    trials = random_kernels.run_trials(range(20))
    assert [trial for trial in trials if trial[2]] == []
    used = {step[0] for _, steps, _ in trials for step in steps}
    assert used >= random_kernels.FOR_A_GPU


@pytest.mark.skipif(device.first() is not None, reason="a race on a device is a matter of luck")
def test_the_emulation_notices_a_missing_barrier(monkeypatch):
    monkeypatch.setattr("tuner.ir.cuda_kernel.KernelBody._wait", lambda self: iter(()))
    with pytest.raises(AssertionError, match="Not equal"):
        rewritten(waves, kernel([0], [], lanes=64))
