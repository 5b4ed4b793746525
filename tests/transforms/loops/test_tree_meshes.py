"""Programs over the cells and levels of a mesh, with tables of neighbours."""

import dace
import numpy as np
import pytest
from trees import K, M, N, lines, lowered, printed, rewritten, tree, vectorisation_remarks

from tuner import Illegal, pages
from tuner.apply.guard import with_constant_sizes
from tuner.ir import cpu
from tuner.ir.lift import lift
from tuner.ir.printing import show
from tuner.search.strategies import Point
from tuner.stages.stages import Space
from tuner.transforms.tree_steps import run_step

f64, i32 = dace.float64, dace.int32


@dace.program
def gathered(a: f64[M], table: i32[N, 3], b: f64[N]):
    for i in range(N):
        near = np.empty(3, np.float64)
        for n in range(3):
            near[n] = np.sqrt(abs(a[table[i, n]]))
        b[i] = (near[0] - near[1]) * (near[0] + near[2]) * near[1] * near[2]


def test_unrolled_neighbours_leave_scalars_and_an_innermost_loop_in_lanes():
    steps = ["unroll", [0, 0, 0]], ["scalarise", []], ["vectorise", [0]]
    assert rewritten(gathered, *steps) == lines("""
        simd for i in 0:N:
            local near, near, near
            near = sqrt(abs(a[table[i, 0]]))
            near = sqrt(abs(a[table[i, 1]]))
            near = sqrt(abs(a[table[i, 2]]))
            b[i] = (((near - near) * (near + near)) * near) * near
    """)
    with pytest.raises(Illegal, match="holds loops or arrays"):
        tree(gathered, steps[0], steps[2])
    with pytest.raises(Illegal, match="no constant"):
        tree(gathered, ["unroll", [0]])


@dace.program
def roots(a: f64[N], b: f64[N], x: dace.float32[N], y: dace.float32[N]):
    for i in range(N):
        b[i] = np.sqrt(a[i])
        y[i] = np.sqrt(x[i])


def test_a_square_root_runs_in_lanes_also_where_the_compiler_keeps_errno(tmp_path):
    sdfg = lowered(roots, ["cheapen", []], ["vectorise", [0]])
    a = np.resize([4.0, -1.0, -0.0, np.inf, np.nan, 2.0, 1e-30], 37).copy()
    arrays = {"a": a, "b": np.zeros(37), "x": a.astype("f"), "y": np.zeros(37, "f")}
    with dace.config.set_temporary("compiler", "cpu", "args", value="-O3 -fPIC -march=native"):
        assert "loop vectorized" in vectorisation_remarks(sdfg, tmp_path)
        sdfg(**arrays, N=37)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(arrays["b"], np.sqrt(a))
        np.testing.assert_array_equal(arrays["y"], np.sqrt(arrays["x"]))
    assert np.signbit(arrays["b"][2])


def test_a_missing_neighbour_may_be_marked_by_a_nan():
    sdfg = dace.SDFG("skip_values")
    for name, dtype in (("table", i32), ("b", f64)):
        sdfg.add_array(name, [5], dtype)
    sdfg.add_state().add_mapped_tasklet(
        "pick",
        {"i": "0:5"},
        {"t": dace.Memlet("table[i]")},
        "out = 0.1 * t if t != -1 else math.nan",
        {"out": dace.Memlet("b[i]")},
        external_edges=True,
    )
    draft, b = Space(sdfg, None, {}, exact=False).build(Point()), np.zeros(5)
    assert draft.tree is not None and not draft.tree.body.has_calls
    draft.sdfg(table=np.array([1, -1, 3, -1, 0], np.int32), b=b)
    np.testing.assert_array_equal(b, [0.1, np.nan, 0.1 * 3, np.nan, 0])


@dace.program
def across(a: f64[K, N], b: f64[K, N]):
    first, second = np.empty((N, K), np.float64), np.empty((N, K), np.float64)
    for k in range(K):
        for i in range(N):
            first[i, k] = a[k, i] / 3
    for k in range(K):
        for i in range(N):
            second[i, k] = first[i, k] / (3 + first[i, K - 1 - k])
    for k in range(K):
        for i in range(N):
            b[k, i] = second[i, k] * second[i, 0]


@dace.program
def both_ways(a: f64[K, N], b: f64[N, K]):
    t = np.empty((N, K), np.float64)
    for k in range(K):
        for i in range(N):
            t[i, k] = a[k, i] / 3
    for i in range(N):
        for k in range(K):
            b[i, k] = t[i, k] * t[i, K - 1 - k]


def test_temporaries_take_the_layout_of_the_arguments_if_all_uses_agree():
    text = rewritten(across, ["transpose", []])
    assert "first[k, i] = a[k, i]" in text and "second[k, i] = first[k, i]" in text
    with pytest.raises(Illegal, match="wherever it is used"):
        tree(both_ways, ["transpose", []])


@dace.program
def layered(a: f64[K, M], table: i32[N], b: f64[K, N]):
    t = np.empty((K, M), np.float64)
    for k in range(K):
        for j in range(M):
            t[k, j] = a[k, j] / 3
    for k in range(min(2, K)):
        for i in range(N):
            b[k, i] = t[k, table[i]]
    for k in range(2, K):
        for i in range(N):
            b[k, i] = t[k, table[i]] + b[k, i]


@dace.program
def from_below(a: f64[K, M], table: i32[N], b: f64[K, N]):
    t = np.empty((K, M), np.float64)
    for k in range(K):
        for j in range(M):
            t[k, j] = a[k, j] / 3
    for k in range(K - 1):
        for i in range(N):
            b[k, i] = t[k + 1, table[i]] + t[k, table[i]]


def test_loops_over_other_levels_join_and_keep_one_level_of_a_temporary():
    text = rewritten(layered, ["fuse_ranges", [0], 3], ["parallelise", [0], 0])
    assert text.count("for k in") == 1
    assert "t[j] = a[k, j] / 3" in text and "b[k, i] += t[table[i]]" in text
    with pytest.raises(Illegal, match="another's t"):
        tree(from_below, ["fuse_ranges", [0], 2])


@dace.program
def with_boundary(a: f64[K, N], b: f64[K, N]):
    t = np.empty((K, N), np.float64)
    for k in range(K):
        for i in range(1, N):
            t[k, i] = a[k, i] / 3
    for k in range(1, K):
        for i in range(1, N):
            b[k, i] = t[k, i] - t[k - 1, i]
    for k in range(K):
        for i in range(min(N, 3)):
            b[k, i] *= 2


@dace.program
def boundary_from_inside(a: f64[K, N], b: f64[K, N]):
    for k in range(K):
        for i in range(1, N):
            b[k, i] = a[k, i] / 3
    for k in range(K):
        for i in range(1, N):
            a[k, i] = b[k, i]
    for k in range(K):
        for i in range(min(N - 1, 3)):
            a[k, i] = b[k, i + 1]


@pytest.mark.parametrize("size", [1, 2, 256])
def test_blocks_of_columns_cover_a_boundary_with_a_range_of_its_own(size):
    text = rewritten(with_boundary, ["columns", [0], 3, size], ["parallelise", [0], 0])
    assert text.count("parallel for") == 1 and not text.splitlines()[-1].startswith("    for")
    with pytest.raises(Illegal, match="another's b"):
        tree(boundary_from_inside, ["columns", [0], 3, size])


@dace.program
def filled(a: f64[N], b: f64[N], c: dace.float32[N], d: f64[N]):
    for i in range(1, N - 1):
        b[i] = a[i] * 2
        c[i] = a[i] + 1
        if a[i] > 0:
            d[i] = a[i]


@dace.program
def counting(a: f64[N], b: f64[N]):
    for i in range(N):
        b[i] = a[i]
        a[i] += 1


def test_streamed_rows_are_right_at_every_length_and_alignment(tmp_path):
    steps = ["vectorise", [0]], ["stream", [], ["b", "c", "d"]]
    assert printed(filled, *steps).count("stream ") == 2
    sdfg = lowered(filled, *steps)
    assert "loop vectorized" in vectorisation_remarks(sdfg, tmp_path)
    assert ("vmovntpd" in (code := (tmp_path / "unit.s").read_text())) == ("%ymm" in code)
    compiled = sdfg.compile()
    for n in (2, 129, 130, 131, 258, 1000):
        for offsets in ((0, 0), (56, 60), (16, 4)):
            a, d = np.linspace(-1, 1, n), np.zeros(n)
            b, c = (
                pages.placed(n * s, o).view(f"f{s}") for s, o in zip((8, 4), offsets, strict=True)
            )
            b[:] = c[:] = 7
            with dace.config.set_temporary("compiler", "allow_view_arguments", value=True):
                compiled(a=a, b=b, c=c, d=d, N=n)
            np.testing.assert_array_equal(b, [7, *a[1:-1] * 2, 7])
            np.testing.assert_array_equal(c, np.array([7, *a[1:-1] + 1, 7], "f"))
            np.testing.assert_array_equal(d[1:-1], np.maximum(a[1:-1], 0))


def test_smaller_results_stay_in_the_cache():
    steps = ["vectorise", [0]], ["stream", [], ["b", "c"], 12 * 500]
    assert "stream b" in rewritten(filled, *steps, sizes=[(499, 1, 1), (500, 1, 1)])
    assert "if ((12 * N - 6000) >= 0 &&" in lowered(filled, *steps).generate_code()[0].code
    for size, is_streamed in ((499, False), (500, True)):
        program = run_step(
            lift(with_constant_sizes(filled.to_sdfg(), {"N": size})), "normalise", []
        )
        for step in steps:
            program = run_step(program, *step)
        assert ("stream b" in show(program.body)) == is_streamed


def test_streaming_needs_no_room_on_the_stack(monkeypatch):
    monkeypatch.setattr(cpu, "_ALL_ON_STACK", 0)
    steps = ["vectorise", [0]], ["stream", [], ["b", "c"]]
    assert "stream b" in rewritten(filled, *steps, sizes=[(300, 1, 1)])


def test_a_store_that_moves_to_a_transposed_copy_is_no_longer_streamed():
    @dace.program
    def doubles(a: f64[N, M], b: f64[N, M]):
        for i in range(N):
            for j in range(M):
                b[i, j] = 2 * a[i, j]

    steps = ["vectorise", [0, 0, 0]], ["stream", [], ["b"]]
    assert "stream b" in printed(doubles, *steps)
    text = rewritten(doubles, *steps, ["relayout", [0], {"b": 0}], sizes=[(3, 300, 1)])
    assert "stream" not in text


def test_a_loop_that_cannot_be_repeated_is_not_streamed():
    with pytest.raises(Illegal, match="without reading what it writes"):
        tree(counting, ["vectorise", [0]], ["stream", [], ["b"]])


@dace.program
def diffusion(a: f64[K, N], ends: i32[2, M], sides: i32[3, N], w: f64[3, N], b: f64[K, N]):
    flux = np.empty((M, K), np.float64)
    for k, e in dace.map[0:K, 0:M]:
        flux[e, k] = np.exp(a[k, ends[0, e]] - a[k, ends[1, e]])
    for k, c in dace.map[0:10, 0:N]:
        b[k, c] = flux[sides[0, c], k]
    for k in range(10, K):
        for c in range(N):
            total = 0.0
            for n in range(3):
                total += w[n, c] * flux[sides[n, c], k]
            b[k, c] = total


@dace.program
def anomalies(a: f64[K, N], b: f64[K, N]):
    mean = np.sum(a, axis=0) / K
    b[:] = a - mean


def first_tree(program, **sizes):
    sdfg = program.to_sdfg()
    draft = Space(sdfg, with_constant_sizes(sdfg, sizes), sizes, exact=False).build(Point())
    (step,) = (step for step in draft.steps if step.transform == "loop_tree")
    return {name for name, *_ in step.config["steps"]}, show(draft.tree.body)


def test_the_first_candidate_on_a_mesh_goes_level_by_level():
    steps, text = first_tree(diffusion, K=80, N=50_000, M=75_000)
    assert {"unroll", "transpose", "fuse_ranges", "vectorise", "stream"} <= steps
    assert text.count("parallel for") == 1 and "sink" not in steps
    assert "stream" not in first_tree(diffusion, K=80, N=2_000, M=3_000)[0]


def test_the_first_candidate_keeps_a_block_of_columns_in_the_cache():
    steps, text = first_tree(anomalies, K=50, N=60_000)
    assert "columns" in steps and text.count("parallel for") == 1
    assert steps.isdisjoint({"sink", "jam"})
