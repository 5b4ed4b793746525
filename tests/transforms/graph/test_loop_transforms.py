"""The transforms that `tune` adds: what each does to the code, and what it refuses."""

import copy

import dace
import numpy as np
import pytest
import workloads
from dace.sdfg.type_inference import infer_iteration_symbol_type
from programs import M, N, count_maps, f64, regions, smooth
from running import assert_same, random_inputs

from tuner import Illegal, TransformTuner, TunerError, dace_quirks, transfer
from tuner.apply.guard import size_symbols
from tuner.cutouts.identity import Identity
from tuner.transforms import TRANSFORMS
from tuner.transforms.graph.loop_to_map import all_loops, shared_sums

SIZES = [{"N": 37, "M": 70}, {"N": 1, "M": 1}, {"N": 5, "M": 33}]


def run(program, *steps):
    """The original, and a copy after `(transform, kind, config)` on the first such region."""
    original = program.to_sdfg()
    sdfg = copy.deepcopy(original)
    for transform, kind, config in steps:
        TRANSFORMS[transform](regions(sdfg, kind)[0], config)
    return original, sdfg


def code(sdfg):
    return sdfg.generate_code()[0].clean_code


def check(original, sdfg):
    assert_same(original, sdfg, *(random_inputs(original, **sizes) for sizes in SIZES))


@dace.program
def row_statistics(a: f64[N, M], total: f64[N], least: f64[N]):
    for j, i in dace.map[0:M, 0:N]:
        total[i] += a[i, j] * a[i, j]
    least[:] = np.min(a, axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("last", [("simd_reductions", 8), ("block", [0, 4])])
def test_reductions_lose_their_atomics(last):
    original, sdfg = run(row_statistics, ("to_maps", "state", None))
    for region in regions(sdfg, "map"):
        if len(region.map_entry.map.params) == 2:
            TRANSFORMS["accumulate"](region, False)
            TRANSFORMS[last[0]](region, last[1])
    assert "atomic" in code(original) and "atomic" not in code(sdfg)
    check(original, sdfg)


@dace.program
def grand_total(a: f64[N, M], total: f64[1]):
    for i, j in dace.map[0:N, 0:M]:
        total[0] += a[i, j]


@pytest.mark.slow
def test_a_sum_that_no_thread_owns_gets_partial_sums_unless_it_must_be_exact():
    with pytest.raises(Illegal, match="reordered"):
        run(grand_total, ("accumulate", "map", False))
    original, sdfg = run(grand_total, ("accumulate", "map", True))
    assert code(sdfg).count("reduce_atomic") == 1 == code(sdfg).count("::reduce(")
    check(original, sdfg)


@dace.program
def recurrence(a: f64[N, M]):
    for k in range(M - 2, -1, -1):
        weighted = a[:, k + 1] * np.float64(0.5)
        a[:, k] = a[:, k] + weighted


@pytest.mark.slow
@pytest.mark.parametrize("more", [[], [("block", "map", [0, 8])]])
def test_a_loop_moves_inside_its_maps_whole_or_in_blocks(more):
    original, sdfg = run(recurrence, ("loop_into_maps", "loop", 1), *more)
    assert not regions(sdfg, "loop") and code(sdfg).count("omp parallel") == 1
    check(original, sdfg)


@dace.program
def spreads(a: f64[N, M]):
    for k in range(1, M):
        a[1:, k] = a[:-1, k - 1] + 1.0


@dace.program
def widens(a: f64[N, M]):
    for k in range(M):
        for i in dace.map[0:k]:
            a[0, i] = a[0, i] + 1.0


@pytest.mark.parametrize("program", [spreads, widens, workloads.string_wave])
def test_a_loop_that_couples_iterations_stays_outside(program):
    with pytest.raises(Illegal):
        run(program, ("loop_into_maps", "loop", 1))


@dace.program
def mirrored_rows(a: f64[N, M], b: f64[N, M]):
    t = a * a
    for i, j in dace.map[0:N, 0:M]:
        b[i, j] = t[i, j] - t[i, M - 1 - j]


def test_fusion_by_rows_leaves_one_row_per_thread():
    original, sdfg = run(mirrored_rows, ("fuse_rows", "state", 8))
    arrays = [d for d in sdfg.arrays.values() if d.transient and isinstance(d, dace.data.Array)]
    assert [str(desc.shape) for desc in arrays] == ["(M,)"]
    check(original, sdfg)


def test_rows_that_depend_on_their_neighbours_are_not_fused():
    _, sdfg = run(smooth, ("fuse_rows", "state", 8))
    assert len(regions(sdfg, "map")) == 2


@pytest.mark.parametrize(
    ("kind", "text"),
    [("collapse", "collapse(2)"), ("dynamic", "schedule(dynamic)"), ("inner", "omp parallel")],
)
def test_schedules(kind, text):
    original, sdfg = run(workloads.symmetrise, ("schedule", "map", kind))
    assert code(sdfg).count(text) == 1
    assert_same(original, sdfg, random_inputs(sdfg, N=9))


def test_a_sequential_map_starts_no_threads_and_allocates_nothing_inside():
    @dace.program
    def with_buffer(a: f64[N, 4], b: f64[N, 4]):
        for i in dace.map[0:N]:
            t = a[i] * 2.0
            b[i] = t + t[0]

    _, sdfg = run(with_buffer, ("schedule", "map", "sequential"))
    assert "omp parallel" not in code(sdfg) and "new_array" not in code(sdfg)


def test_only_arrays_of_constant_size_outside_maps_become_persistent():
    @dace.program
    def temporaries(a: f64[N, 4], b: f64[4]):
        fixed = b * 2.0
        varying = a + 1.0
        for i in dace.map[0:N]:
            inner = varying[i] * fixed
            a[i] = inner + inner[0]

    _, sdfg = run(temporaries, ("allocate_once", "program", None))
    lifetimes = {name: desc.lifetime.name for _, name, desc in sdfg.arrays_recursive()}
    assert [lifetimes[n] for n in ("fixed", "varying", "inner")] == ["Persistent", "SDFG", "Scope"]


@pytest.mark.slow
def test_auto_optimize_is_made_safe_for_a_small_call_and_then_a_large_one():
    original, sdfg = run(mirrored_rows, ("dace_pipeline", "program", "auto_optimize"))
    assert any(desc.transient and desc.free_symbols for desc in sdfg.arrays.values())
    assert_same(original, sdfg, random_inputs(sdfg, N=3, M=2), random_inputs(sdfg, N=700, M=900))


@pytest.mark.slow
def test_one_iteration_maps_go():
    @dace.program
    def single(a: f64[N, M]):
        for i, j in dace.map[0:1, 0:1]:
            a[i, j] = a[i, j] + 2.0

    original, sdfg = run(single, ("to_maps", "state", None))
    assert count_maps(sdfg) == 0
    check(original, sdfg)


@pytest.mark.slow
def test_vector_math_keeps_special_values():
    original, sdfg = run(workloads.saturation, ("vector_math", "program", None))
    inputs = random_inputs(sdfg, N=67)
    inputs["pressure"][:4] = [np.nan, 0, -1, np.inf]
    assert "declare simd" in code(sdfg)
    assert_same(original, sdfg, inputs)


@dace.program
def relaxation(a: f64[N, M], b: f64[N, M]):
    for _ in range(5):
        for i, j in dace.map[1:N, 0:M]:
            b[i, j] = a[i - 1, j]
        for i, j in dace.map[1:N, 0:M]:
            a[i, j] = 0.5 * b[i - 1, j]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transform", "program"),
    [
        ("accumulate", row_statistics),
        ("loop_into_maps", recurrence),
        ("fuse_rows", mirrored_rows),
        ("fuse_tiles", smooth),
        ("skew", relaxation),
        ("specialize", smooth),
    ],
)
def test_a_transform_works_alone_and_through_transfer(transform, program):
    tuner = TransformTuner(program.to_sdfg(), {"N": 20, "M": 30}, transform=transform)
    for report in (tuner.optimize(2), transfer(program.to_sdfg(), tuner, measurements=2)):
        tried = [c for cutout in report.data["cutouts"] for c in cutout["candidates"][1:]]
        assert {(c["status"], c["recipe"][0]["transform"]) for c in tried} == {("ok", transform)}


def test_an_unknown_transform_is_named():
    with pytest.raises(TunerError, match=r"one of .*schedule"):
        TransformTuner(smooth.to_sdfg(), transform="faster")


@dace.program
def history(a: f64[N], x: f64[N], past: f64[M, N]):
    for k in range(M):
        for i in dace.map[0:N]:
            x[i] += a[i]
        for i in dace.map[0:N]:
            past[k, i] = x[i]


def test_a_loop_that_reads_its_running_sum_stays_a_loop():
    _, sdfg = run(history, ("dace_pipeline", "program", "loop_to_map"))
    assert len(regions(sdfg, "loop")) == 1
    with pytest.raises(Illegal, match="running sum"):
        run(history, ("dace_pipeline", "program", "auto_optimize"))


def test_a_loop_that_only_sums_becomes_a_map_unless_its_order_must_be_kept():
    @dace.program
    def column_sums(a: f64[N, M], x: f64[M]):
        for k in range(N):
            for i in dace.map[0:M]:
                x[i] += a[k, i]

    assert regions(run(column_sums, ("dace_pipeline", "program", "exact_loop_to_map"))[1], "loop")
    original, sdfg = run(column_sums, ("dace_pipeline", "program", "loop_to_map"))
    assert not regions(sdfg, "loop")
    check(original, sdfg)


def test_sizes_that_only_a_library_node_uses_are_arguments():
    @dace.program
    def row_sums(a: f64[N, M]):
        return np.sum(a, axis=1)

    original, sdfg = run(row_sums, ("to_maps", "state", None))
    assert size_symbols(original) == ["M", "N"]
    assert Identity(original).variant(sdfg) != Identity(original).unchanged


@dace.program
def scaled_product(a: f64[N, M], b: f64[M, M], c: f64[N, M]):
    for i in dace.map[0:N]:
        for j in dace.map[1:M]:
            total = 0.0
            for k in range(M):
                total = total + a[i, k] * b[k, j]
            c[i, j] = 0.5 * total


@pytest.mark.slow
def test_an_inner_map_that_runs_along_memory_is_blocked():
    original, sdfg = run(scaled_product, ("block_inner", "map", 8))
    assert "tile_j" in code(sdfg)
    check(original, sdfg)


@pytest.mark.slow
def test_partial_minima_start_from_infinity():
    @dace.program
    def extremes(a: f64[N], k: dace.int64[N], low: f64[1], high: dace.int64[1]):
        for i in dace.map[0:N]:
            with dace.tasklet:
                x << a[i]  # noqa: F821
                n << k[i]  # noqa: F821
                y >> low(1, lambda p, q: min(p, q))[0]  # noqa: F821
                m >> high(1, lambda p, q: max(p, q))[0]  # noqa: F821
                y = x  # noqa: F821, F841
                m = n  # noqa: F821, F841

    original, sdfg = run(extremes, ("accumulate", "map", True), ("simd_reductions", "map", 8))
    assert code(sdfg).count("reduce_atomic") == 2 < code(sdfg).count("::reduce(")
    least = np.iinfo(np.int64).min
    edge = {"a": np.full(9, np.inf), "k": np.full(9, least), "N": 9}
    edge |= {"low": np.array([np.inf]), "high": np.array([least])}
    assert_same(original, sdfg, edge, random_inputs(sdfg, N=9000))


def test_a_function_may_write_the_second_of_two_return_values():
    @dace.program
    def pair(a: f64[N, M]):
        return a + 1.0, a[1:] * 2.0

    original, sdfg = run(pair)
    for region in regions(sdfg, "map"):
        TRANSFORMS["outline"](region, None)
    assert_same(original, sdfg, random_inputs(sdfg, N=4, M=3))


def test_bounds_on_which_dace_may_fail_are_known():
    parse, types = dace.symbolic.pystr_to_symbolic, dict.fromkeys("Npq", dace.int64)
    for bound in ("N - p", "N - q", "N - p - 2 * q"):
        assert not dace_quirks.fragile_sums([parse(bound)])
        infer_iteration_symbol_type(parse(bound), symbols=types)
    assert dace_quirks.fragile_sums([parse("N - p - q - 1")]) == {"N - p - q"}
    with pytest.raises(TypeError):
        infer_iteration_symbol_type(parse("N - p - q"), symbols=types)


@dace.program
def diagonal_sums(a: f64[N, M], s: f64[N + M]):
    for i in range(N):
        for j in range(M):
            s[i + j] += a[i, j]


@dace.program
def last_on_diagonal(a: f64[N, M], s: f64[N + M]):
    for i in range(N):
        for j in range(M):
            s[i + j] = a[i, j]


@pytest.mark.parametrize("program", [diagonal_sums, last_on_diagonal])
def test_a_loop_that_shares_an_index_with_an_inner_one_stays_a_loop(program):
    _, sdfg = run(program, ("dace_pipeline", "program", "loop_to_map"))
    assert [region.block.loop_variable for region in regions(sdfg, "loop")] == ["i"]
    with pytest.raises(Illegal, match="running sum"):
        run(program, ("dace_pipeline", "program", "auto_optimize"))


def test_a_flattened_index_is_reordered_only_if_no_two_iterations_share_it():
    def flattened(step):
        @dace.program
        def program(a: f64[N, 4], s: f64[4 * N]):
            for i, j in dace.map[0:N, 0:4]:
                s[step * i + j] = a[i, j]

        return run(program, ("permute", "map", [1, 0]))

    assert regions(flattened(4)[1], "map")[0].map_entry.map.params == ["j", "i"]
    with pytest.raises(Illegal, match="depend on each other"):
        flattened(3)


def test_a_loop_over_blocks_that_do_not_overlap_becomes_a_map():
    @dace.program
    def in_pairs(a: f64[N, M], s: f64[2 * N]):
        for i in range(N):
            s[2 * i : 2 * i + 2] = a[i, 0]

    assert not regions(run(in_pairs, ("dace_pipeline", "program", "loop_to_map"))[1], "loop")


@pytest.mark.parametrize(("overlap", "is_shared"), [(0, False), (1, True)])
def test_slices_of_a_symbolic_length_are_shared_only_if_they_overlap(overlap, is_shared):
    @dace.program
    def by_number(a: f64[N], s: f64[N * M + 1]):
        for i in range(N):
            s[i * M : i * M + M + overlap] = a[i]

    @dace.program
    def by_step(a: f64[N], s: f64[N + M + 1]):
        for i in range(0, N, M):
            s[i : i + M + overlap] = a[i]

    for program in (by_number, by_step):
        (loop,) = all_loops(program.to_sdfg())
        assert shared_sums(loop).get("s", False) == is_shared


def test_an_inner_counter_that_sizes_a_view_stays_declared():
    @dace.program
    def bands(a: f64[N, N], b: f64[N, N]):
        for i in range(N):
            for j in range(i, N):
                b[i, j] = np.dot(a[i, i : j + 1], a[i : j + 1, j])

    steps = (("dace_pipeline", "program", name) for name in ("expand", "loop_to_map"))
    original, sdfg = run(bands, *steps)
    assert [region.map_entry.map.params for region in regions(sdfg, "map")] == [["i"]]
    check(original, sdfg)


@dace.program
def single_precision(a: dace.float32[N], narrow: dace.float32[N], wide: f64[N]):
    narrow[:] = np.log(a) + np.arctan2(a, narrow)
    for i in dace.map[0:N]:
        with dace.tasklet:
            x << a[i]  # noqa: F821
            y >> wide[i]  # noqa: F821
            y = exp(x)  # noqa: F821, F841


def test_vector_math_calls_single_precision_functions_only_for_single_precision_results():
    original, sdfg = run(single_precision, ("vector_math", "program", None))
    assert all(call in code(sdfg) for call in ("= logf(", "= atan2f(", "= exp("))
    inputs = random_inputs(sdfg, N=67)
    inputs["a"][:4] = [np.nan, 0, -1, np.inf]
    assert_same(original, dace.SDFG.from_json(sdfg.to_json()), inputs)


@dace.program
def hides_a_function(f: dace.float32[N], logf: dace.float32[N]):
    logf[:] = np.log(f)


def test_vector_math_leaves_a_function_whose_name_is_taken():
    original, sdfg = run(hides_a_function, ("vector_math", "program", None))
    assert_same(original, sdfg, random_inputs(sdfg, N=67))
    sdfg = single_precision.to_sdfg()
    sdfg.add_symbol("log", dace.callback(dace.float32, dace.float32))
    TRANSFORMS["vector_math"](regions(sdfg, "program")[0], None)
    tasklets = [n for n, _ in sdfg.all_nodes_recursive() if isinstance(n, dace.nodes.Tasklet)]
    calls = " ".join(tasklet.code.as_string for tasklet in tasklets)
    assert "atan2f(" in calls and "logf(" not in calls
