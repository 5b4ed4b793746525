"""Column physics: blocks of columns through many loops, switches, and loops full of branches."""

import copy

import column_physics
import dace
import harness
import numpy as np
import pytest
from trees import K, M, N, lines, rewritten, tree

from tuner import Illegal, dace_quirks
from tuner.ir.embedding import printed_tree
from tuner.search.strategies import Point
from tuner.stages.gpu_stages import GpuSpace
from tuner.stages.stages import Space

f64 = dace.float64


@dace.program
def fall(a: f64[K, M], out: f64[K, M]):
    flux = np.empty((M,), np.float64)
    share = np.empty((2,), np.float64)
    for j in range(M):
        flux[j] = 0.0
    for k in range(K):
        share[0] = 0.5
        share[1] = 0.25 * k
        for m in range(2):
            for j in range(1, M):
                flux[j] += share[m] * a[k, j]
        for j in range(1, M):
            out[k, j] = flux[j]


@dace.program
def schemes(a: f64[N], b: f64[N]):
    t = 0.0
    for j in range(N):
        if K == 2:
            t = a[j]
        elif K == 3:
            t = 2 * a[j]
        b[j] = t


@dace.program
def melt(a: f64[K, M], b: f64[K, M], c: f64[M]):
    for k in range(K):
        for j in range(M):
            if k > 0 and a[k, j] > 0:
                b[k, j] += a[k - 1, j]
                c[j] = 1.0


def test_temporaries_shrink_to_a_block_and_what_is_outside_is_repeated():
    text = rewritten(fall, ["columns", [0], 2, 4])
    assert text.startswith("for j_block in") and "\n    local flux\n" in text
    assert "flux[j - 4 * j_block - 1] += share[m] * a[k, j]" in text


def test_a_block_of_one_column_has_no_loops_over_columns():
    assert rewritten(fall, ["columns", [0], 2, 1]) == lines("""
        for j in 1:M:
            local flux
            if (j >= 0) && (j < M):
                flux = 0.0
            for k in 0:K:
                local share
                share[0] = 0.5
                share[1] = 0.25 * k
                for m in 0:2:
                    flux += share[m] * a[k, j]
                out[k, j] = flux
    """)


def test_a_temporary_that_is_read_afterwards_keeps_its_width():
    assert "flux[j] +=" in rewritten(fall, ["columns", [1], 1, 4])


def test_a_neighbouring_column_or_a_shared_result_refuses():
    @dace.program
    def drift(a: f64[K, M], total: f64[K]):
        for k in range(1, K):
            for j in range(1, M):
                a[k, j] = a[k - 1, j - 1]
        for k in range(K):
            total[k] += 1
            for j in range(1, M):
                a[k, j] *= 2

    with pytest.raises(Illegal, match="one column may need another's a"):
        tree(drift, ["columns", [0], 1, 4])
    with pytest.raises(Illegal, match="cannot be repeated"):
        tree(drift, ["columns", [1], 1, 4])


def test_a_switch_frees_a_scalar_and_other_values_keep_their_meaning():
    with pytest.raises(Illegal, match="an earlier one's t"):
        tree(schemes, ["parallelise", [1], -1])
    steps = ["assume", [], {"K": 2}], ["normalise", []], ["parallelise", [0, 0, 0], -1]
    chosen, others = rewritten(schemes, *steps).split("\nelse:")
    assert "parallel for" in chosen and "K == 3" not in chosen and "K == 3" in others


def test_only_an_argument_in_a_condition_is_a_switch():
    with pytest.raises(Illegal, match="N is no integer argument that a branch tests"):
        tree(schemes, ["assume", [], {"N": 2}])


def test_all_sides_are_computed_only_where_every_element_exists():
    straight, as_it_was = rewritten(melt, ["speculate", [0, 0, 0]]).split("\n    else:")
    assert "(k - 1) >= 0" in straight
    assert straight.count("blend(") == 2 and "else" not in straight
    assert "blend(" not in as_it_was


def test_a_guarded_division_or_gather_is_not_computed_early():
    @dace.program
    def divide(a: dace.int32[N], b: dace.int32[N]):
        for j in range(N):
            if a[j] != 0:
                b[j] = b[j] // a[j]

    @dace.program
    def gather(a: dace.int32[N], b: f64[N], c: f64[N]):
        for j in range(N):
            if a[j] >= 0:
                b[j] = c[a[j]]

    for program, reason in ((divide, "division of whole"), (gather, "whether all of c exists")):
        with pytest.raises(Illegal, match=reason):
            tree(program, ["speculate", [0]])


def first_tree(space, sdfg, sizes, **options):
    with dace_quirks.quiet():
        result = space(sdfg, None, sizes, **options).build(Point()).sdfg
    return result, [line for node, _ in result.all_nodes_recursive() for line in printed_tree(node)]


@pytest.mark.slow
def test_a_scheme_runs_in_parallel_blocks_or_with_a_thread_for_each_column(tmp_path):
    sdfg = column_physics.scheme(6, tmp_path)
    given = column_physics.inputs(columns=300, levels=20)
    sizes = {name: value for name, value in given.items() if isinstance(value, int)}
    result, text = first_tree(Space, sdfg, sizes, exact=False)
    assert text[0] == "if closure == 1:"
    assert "parallel for" in "".join(text[:5]) and "_block in" in "".join(text[:6])
    assert any("blend(" in line for line in text)
    programs = [harness.compiled(each) for each in (sdfg, result)]
    assert all(harness.agree(*programs, given | {"closure": n}) for n in (1, 2, 5))
    _, text = first_tree(GpuSpace, copy.deepcopy(sdfg), sizes)
    assert sum("kernel in" in line for line in text[: text.index("else:")]) == 1
