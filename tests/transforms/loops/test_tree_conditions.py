"""Loops whose loads and stores depend on tests run in SIMD lanes, and store only what they must."""

import dace
import numpy as np
import pytest
from trees import (
    K,
    M,
    N,
    first_candidate,
    lines,
    lowered,
    refuses,
    rewritten,
    vectorisation_remarks,
)

import tuner
from tuner.cutouts.regions import Region
from tuner.ir.embedding import printed_tree
from tuner.transforms import TRANSFORMS

f64 = dace.float64
rng = np.random.default_rng(0)


def text_of(sdfg):
    return "\n".join(line for node, _ in sdfg.all_nodes_recursive() for line in printed_tree(node))


def fields(*names, shape=(40, 512)):
    return {name: rng.random(shape) for name in names}


def assign(a, b, mask):
    a[mask] = 2 * b[mask] + 1


def update(a, b, mask):
    a[mask] += b[mask]


def add_where(a, b, mask):
    np.add(a, b, out=a, where=mask)


def copy_where(a, b, mask):
    np.copyto(a, b, where=mask)


def in_branches(a, b, mask):
    for j in range(a.shape[0]):
        for i in range(a.shape[1]):
            if mask[j, i]:
                a[j, i] += b[j, i]
                if a[j, i] > 1:
                    a[j, i] = 0.5 * a[j, i]


@pytest.mark.slow
@pytest.mark.parametrize("function", [assign, update, add_where, copy_where, in_branches])
def test_nothing_is_stored_where_a_mask_is_false(function, tmp_path):
    """A private map of a file follows the file in all pages that were never written."""
    given = fields("a", "b") | {"mask": rng.random((40, 512)) < 0.5}
    given["mask"][20:] = False
    for sdfg in (tuner.to_sdfg(function, given), first_candidate(function, 512, **given)):
        file = np.memmap(tmp_path / sdfg.name, np.float64, "w+", shape=(40, 512))
        private = np.memmap(tmp_path / sdfg.name, np.float64, "c", shape=(40, 512))
        sdfg.save(tmp_path / "saved.sdfg")
        tuner.load(tmp_path / "saved.sdfg").compile()(
            np.asarray(private), given["b"], given["mask"]
        )
        file[:] = -1
        assert (private[:20] != -1).all() and (private[20:] == -1).all()
    assert "simd for" in text_of(sdfg)


@pytest.mark.slow
def test_arithmetic_under_a_mask_needs_no_list_and_tests_it_once(tmp_path):
    def newton(x, p):
        active = x > 0.1
        for _ in range(3):
            step = (x[active] ** 3 - p[active]) / (3 * x[active] ** 2 + 1)
            x[active] -= step
            active[active] = np.abs(step) > 1e-3

    sdfg = first_candidate(newton, 512, **fields("x", "p"))
    text = text_of(sdfg)
    assert "where" not in text and max(line.count(" ? ") for line in text.splitlines()) == 1
    assert "vectorized" in vectorisation_remarks(sdfg, tmp_path)


@pytest.mark.slow
def test_a_masked_assignment_reads_before_it_writes():
    def shifted(a, b):
        mask = b[:, 1:] > 0.5
        a[:, 1:][mask] = a[:, :-1][mask] + 1
        np.copyto(b[:, 1:], 0, where=b[:, :-1] > 0.3)
        rows = a[:, 0] > 0.5
        a[rows] = a[rows][:, ::-1] * np.arange(len(a[rows]))[:, None]

    sdfg = first_candidate(shifted, 512, **fields("a", "b"))
    assert text_of(sdfg)


@pytest.mark.slow
def test_a_picked_update_outlasts_a_branch_on_its_right_side():
    def add(a, places, b):
        a[0] = 1
        a[places] += b * 2 if b[0] > 0 else b

    first_candidate(add, a=rng.random(9), places=np.array([2, 5, 7]), b=rng.random(3))


@pytest.mark.slow
def test_the_last_of_several_writes_through_a_mask_wins():
    def last_rows(a, mask):
        rows, columns = np.where(mask)
        a[0, columns] = rows

    given = {"a": np.zeros((400, 500)), "mask": rng.random((400, 500)) < 0.5}
    sdfg = tuner.to_sdfg(last_rows, given)
    assert any(isinstance(each, dace.sdfg.state.LoopRegion) for each in sdfg.nodes())
    last_rows(wanted := given["a"].copy(), given["mask"])
    sdfg(**given)
    np.testing.assert_array_equal(given["a"], wanted)
    first_candidate(last_rows, **given | {"mask": ~given["mask"]})


def set_and_read(a, mask):
    a[mask] = 1
    return a * 2


def add_and_read(a, mask):
    np.add.at(a, mask, 1.0)
    return a * 2


@pytest.mark.slow
@pytest.mark.parametrize("function", [set_and_read, add_and_read])
def test_auto_optimize_keeps_what_a_mask_leaves(function):
    given = {"a": rng.random(5000), "mask": rng.random(5000) < 0.5}
    sdfg = tuner.to_sdfg(function, given)
    TRANSFORMS["dace_pipeline"](Region(sdfg), "auto_optimize")
    wanted = function(given["a"].copy(), given["mask"])
    np.testing.assert_array_equal(sdfg(**given), wanted)


@dace.program
def upwind(q: f64[N, M], u: f64[N, M], flux: f64[N, M]):
    for j in range(N):
        for i in range(1, M - 1):
            up = i
            far = i + 1
            if u[j, i] > 0:
                up = i - 1
                far = i
            u[j, i] = -u[j, i]
            flux[j, i] = q[j, up] - q[j, far]


def test_both_neighbours_are_loaded_by_the_test_as_it_was():
    text = rewritten(upwind, ["ungather", []], ["normalise", []])
    assert text.replace("is_taken", "t") == lines("""
        for j in 0:N:
            for i in 1:M - 1:
                local t
                t = u[j, i] > 0
                u[j, i] = - u[j, i]
                flux[j, i] = (t ? q[j, i - 1] : q[j, i]) - (t ? q[j, i] : q[j, i + 1])
    """)


def test_a_subscript_from_a_table_stays_a_gather():
    @dace.program
    def through_table(q: f64[N], table: dace.int32[N], flux: f64[N]):
        for i in range(N):
            up = i
            if q[i] > 0:
                up = table[i]
            flux[i] = q[up]

    refuses(through_table, ["ungather", []], "no test picks a subscript")


@pytest.mark.slow
def test_a_stencil_with_a_coast_runs_in_lanes(tmp_path):
    def diffuse(u, sea, out):
        for j in range(u.shape[0]):
            for i in range(1, u.shape[1] - 1):
                if sea[j, i]:
                    east = u[j, i + 1] if sea[j, i + 1] else u[j, i]
                    west = u[j, i - 1] if sea[j, i - 1] else u[j, i]
                    out[j, i] = east + west - 2 * u[j, i]

    sdfg = first_candidate(diffuse, 512, **fields("u", "out"), sea=rng.random((40, 512)) < 0.7)
    assert "blend(" in text_of(sdfg)
    assert "loop vectorized" in vectorisation_remarks(sdfg, tmp_path)


@pytest.mark.slow
def test_a_window_with_a_test_of_the_data_is_written_out():
    def peaks(a):
        count = 0
        for j in range(1, a.shape[0] - 1):
            for i in range(1, a.shape[1] - 1):
                is_peak = True
                for n in range(-1, 2):
                    for m in range(-1, 2):
                        if a[j + n, i + m] > a[j, i]:
                            is_peak = False
                count += is_peak
        return count

    text = text_of(first_candidate(peaks, 512, **fields("a", shape=(80, 512))))
    assert "simd for" in text and " in 0:3:" not in text


def test_a_scalar_that_all_iterations_share_stays_one():
    @dace.program
    def forced(x: f64[N], push: f64[K]):
        for i in range(N):
            time = 0.0
            own = x[i]
            for k in range(K):
                own = 0.5 * own + time
                time += push[k]
                x[i] += own * time

    assert rewritten(forced, ["sink", [0], None]) == lines("""
        if 0 < N:
            local time, own
            time = 0.0
            for i in 0:N:
                own[i] = x[i]
            for k in 0:K:
                for i in 0:N:
                    own[i] = (0.5 * own[i]) + time
                time += push[k]
                for i in 0:N:
                    x[i] += own[i] * time
    """)
    assert "time[" not in rewritten(forced, ["sink", [0], 4])


def test_a_scalar_under_a_test_of_one_iteration_is_not_shared():
    @dace.program
    def counting(x: f64[N], push: f64[K]):
        for i in range(N):
            time = 0.0
            for k in range(K):
                if x[i] > push[k]:
                    time += 1
            x[i] = time

    assert "time[i] += " in rewritten(counting, ["sink", [0], None])


@pytest.mark.slow
def test_a_filter_fills_its_list_without_a_branch_and_leaves_the_rest():
    @dace.program
    def positives(x: f64[N], out: f64[N]):
        n = 0
        for i in range(N):
            if x[i] > 0:
                out[n] = x[i]
                n += 1

    assert "if is_taken" in rewritten(positives, ["selects", [1]])
    code = lowered(positives, ["selects", [1]]).generate_code()[0].clean_code
    assert "tuner_runtime::store_if(" in code
