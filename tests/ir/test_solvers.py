"""Linear systems as loops, which the loops around them can then share among threads."""

import random

import dace
import numpy as np
import pytest
import scipy.linalg
from running import compiled
from trees import K, M, N, first_candidate, lines, printed

import tuner
from tuner.apply import guard
from tuner.ir.printing import show
from tuner.search.strategies import ROUTE, Point
from tuner.stages.stages import TREE, Space
from tuner.stages.tree.stage import has_blas
from tuner.transforms.loop_tree import tree_of

f64 = dace.float64


def systems(dtype):
    @dace.program
    def solved(a: dtype[K, N, N], b: dtype[K, N, M], x: dtype[K, N, M], inverse: dtype[K, N, N]):
        for k in range(K):
            x[k] = np.linalg.solve(a[k], b[k])
            inverse[k] = np.linalg.inv(a[k])

    return solved.to_sdfg()


@dace.program
def factorised(a: f64[K, N, N], lower: f64[K, N, N]):
    for k in dace.map[0:K]:
        lower[k] = np.linalg.cholesky(a[k])


def needing_pivots(count, size, dtype=np.float64):
    """Well conditioned, with the large elements in a random row and a zero in the first corner."""
    rng = np.random.default_rng(0)
    a = rng.uniform(-1, 1, (count, size, size)).astype(dtype)
    a += 1j * a.swapaxes(1, 2) if np.iscomplexobj(a) else 0
    for matrix in a:
        rows = np.roll(np.arange(size), 1 + rng.integers(max(1, size - 1)))
        matrix[rows, np.arange(size)] += 2 * size
    a[:, 0, 0] *= size == 1
    return a


def candidate(sdfg, sizes, seed, is_constant=False):
    """The first one, or with a seed a random one, that calls no library."""

    def pick(knob):
        if knob.kind == "BLAS":
            return False
        return (
            random.Random(f"{seed} {knob.name}").choice(knob.options) if seed else knob.options[0]
        )

    constant = guard.with_constant_sizes(sdfg, sizes) if is_constant else None
    draft = Space(sdfg, constant, sizes, exact=False).build(Point({ROUTE: TREE}, pick=pick))
    (tree,) = (each.own_tree for each in draft.history if each.own_tree)
    assert not tree.body.has_calls
    return compiled(draft.sdfg), show(tree.body)


def test_a_factorisation_reads_only_the_lower_triangle():
    @dace.program
    def root(a: f64[N, N]):
        return np.linalg.cholesky(a)

    assert printed(root) == lines("""
        for i in 0:N:
            local rest
            for j in 0:i:
                local rest
                rest = a[i, j]
                for k in 0:j:
                    rest += - (__return[i, k] * __return[j, k])
                __return[i, j] = rest / __return[j, j]
            rest = a[i, i]
            for k in 0:i:
                rest += - (__return[i, k] * __return[i, k])
            __return[i, i] = ::sqrt(rest)
            for j in i + 1:N:
                __return[i, j] = 0
    """)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", [dace.float32, f64, dace.complex128], ids=str)
def test_solutions_and_inverses_are_numpys_at_every_size(dtype, seed):
    program, text = candidate(systems(dtype), {"K": 3000, "N": 3 + 20 * seed, "M": 40}, seed)
    assert seed or "parallel for" in text
    for count, size, columns in ((0, 2, 2), (3, 1, 1), (70, 2, 3), (37, 19, 9)):
        a = needing_pivots(count, size, dtype.type)
        b = np.cos(np.arange(count * size * columns)).astype(a.dtype)
        b = b.reshape(count, size, columns).copy()
        x, inverse = np.empty_like(b), np.empty_like(a)
        program(a=a, b=b, x=x, inverse=inverse, K=count, N=size, M=columns)
        tolerance = 100 * np.finfo(a.dtype).eps
        np.testing.assert_allclose(x, np.linalg.solve(a, b), atol=tolerance)
        np.testing.assert_allclose(inverse, np.linalg.inv(a), atol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 4])
def test_small_factorisations_of_constant_size_run_side_by_side(size):
    sizes = {"K": 50_000, "N": size}
    program, text = candidate(factorised.to_sdfg(), sizes, 0, is_constant=True)
    assert "parallel for" in text and "simd for" in text
    half = needing_pivots(sizes["K"], size)
    a, lower = half @ half.swapaxes(1, 2), np.full_like(half, 7)
    program(a=a + np.triu(np.full_like(a, np.nan), 1), lower=lower, **sizes)
    np.testing.assert_allclose(lower, np.linalg.cholesky(a), atol=1e-12)


@pytest.mark.skipif(not has_blas(), reason="needs LAPACK")
@pytest.mark.parametrize(("size", "answers"), [(8, []), (50, [False]), (500, [True])])
def test_only_a_large_system_starts_with_lapack(size, answers):
    @dace.program
    def inverted(a: f64[N, N]):
        return np.linalg.inv(a)

    draft = Space(inverted.to_sdfg(), None, {"N": size}, exact=False).build(point := Point())
    assert [answer for knob, answer in point.answers.items() if knob.kind == "BLAS"] == answers
    assert ("calls" in draft.steps[0].config) == (answers == [True])


@pytest.mark.slow
@pytest.mark.skipif(not has_blas(), reason="needs LAPACK")
def test_a_plain_function_may_have_one_right_hand_side_and_keeps_nan():
    def solved(a, b):
        return np.linalg.solve(a, b[:, 0]) + np.linalg.solve(a, b[:, 1:2])[:, 0]

    def all_three(a, b):
        return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.cholesky(a)

    a, b = np.eye(5) + 0.1, np.arange(15.0).reshape(5, 3).copy()
    first_candidate(solved, a=a, b=b)
    np.testing.assert_allclose(tuner.to_sdfg(solved, {"a": a, "b": b})(a=a, b=b), solved(a, b))

    program = tuner.to_sdfg(all_three, {"a": a, "b": b}).compile()
    b[2, 1] = np.nan
    np.testing.assert_allclose(program(a=a, b=b)[0], np.linalg.solve(a, b))
    a[0, 0] = np.nan
    assert all(np.isnan(result).all() for result in program(a=a, b=b))


@pytest.mark.slow
@pytest.mark.skipif(not has_blas(), reason="needs LAPACK")
@pytest.mark.parametrize("size", [1, 6])
def test_single_precision_is_solved_in_double_as_numpy_does(size):
    def all_three(a, b):
        return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.cholesky(a)

    given = {"a": np.float32(scipy.linalg.hilbert(size) * 4), "b": np.ones(size, np.float32)}
    found = tuner.to_sdfg(all_three, given)(**given)
    for ours, theirs in zip(found, all_three(**given), strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, theirs, 1e-5)


def test_a_complex_factorisation_is_refused_with_its_line():
    def root(a):
        return np.linalg.cholesky(a)

    with pytest.raises(tuner.TunerError, match=r"line \d+.*cholesky of a complex matrix"):
        tuner.to_sdfg(root, {"a": np.eye(3) + 0j})


def test_an_exact_tree_leaves_every_solver_to_lapack():
    for sdfg in (systems(f64), factorised.to_sdfg()):
        assert tree_of(sdfg, is_exact=True).body.has_calls and not tree_of(sdfg).body.has_calls
