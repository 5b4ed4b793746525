"""Complex numbers as pairs of real ones, and what else would keep a loop out of SIMD lanes."""

import itertools
import re

import dace
import numpy as np
import pytest
from jitting import differences
from trees import N, first_candidate, lines, printed, tree, vectorisation_remarks

import tuner
from tuner import Illegal
from tuner.cutouts.regions import Region
from tuner.transforms import TRANSFORMS

rng = np.random.default_rng(0)
c128 = dace.complex128
SPLIT = ["split_complex", []]


def waves(*shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


@dace.program
def turned(a: c128[N], b: c128[N]):
    for i in range(N):
        a[i] = a[i] * b[i]


def test_both_parts_are_computed_before_either_is_stored():
    assert printed(turned, SPLIT).splitlines()[2:] == [
        f"    {line}"
        for line in lines("""
            term = (a[i, 0] * b[i, 0]) - (a[i, 1] * b[i, 1])
            term = (a[i, 0] * b[i, 1]) + (a[i, 1] * b[i, 0])
            a[i, 0] = term
            a[i, 1] = term
        """).splitlines()
    ]


def test_it_needs_complex_numbers_in_plain_loops():
    @dace.program
    def real(a: dace.float64[N]):
        a[:] = 1

    with pytest.raises(Illegal, match="no complex"):
        tree(real, SPLIT)
    with pytest.raises(Illegal, match="schedule"):
        tree(turned, ["parallelise", [0], 0], SPLIT)


def phases(z, w, k):
    return z * np.exp(-1j * k * np.abs(w) ** 2)


def quotients(z, w, k):
    return np.where(z.real > 0, z / w, -(z**5)) / 3 + (z == w) + (z != k) + np.conj(w) * z.imag


def overlaps(z, w, k):
    return (np.conj(z) * w).sum()


def swapped(z, w, k):
    z[:] = 1j * np.conj(z) + k


def running(z, w, k):
    return np.cumprod(z / np.abs(z), axis=1) + (w / np.abs(w)).prod(axis=0)


def libraries(z, w, k):
    return np.sqrt(z) * np.log(w) + z**w + z**-2


def escaping(z, w, k):
    for i in range(len(z)):
        x = z[i, 0] * 0.1 + 1.5
        while abs(x * x) < 50:
            x = x * x
        if i + 1 < len(z) and (z[i + 1, 1] * x).real > 0:
            w[i, int(abs(x)) % 3] = x


@pytest.mark.slow
@pytest.mark.parametrize("function", [phases, quotients, overlaps, swapped])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_loops_are_vectorised(function, dtype, tmp_path):
    z, w = waves(2, 1003).astype(dtype)
    sdfg = first_candidate(function, z=z.copy(), w=w.copy(), k=0.3 + 0.01j)
    assert is_vectorised(sdfg, r"z\[.*\+ 1\]", tmp_path)


def is_vectorised(sdfg, pattern, folder):
    """Whether the compiler has vectorised a loop whose first lines have this."""
    remarks = vectorisation_remarks(sdfg, folder)
    code = (folder / "unit.cpp").read_text().splitlines()
    starts = map(int, re.findall(r"unit.cpp:(\d+):\d+: optimized: loop vec", remarks))
    return any(re.search(pattern, "".join(code[n - 1 : n + 40])) for n in starts)


@pytest.mark.slow
@pytest.mark.parametrize("function", [running, libraries, escaping, swapped])
def test_recurrences_other_functions_and_fortran_order(function):
    sdfg = first_candidate(function, z=waves(19, 7), w=np.asfortranarray(waves(19, 7)), k=2j)
    assert "parts_of(__" in sdfg.generate_code()[0].clean_code


@pytest.mark.slow
def test_an_array_keeps_its_layout_for_a_call():
    def solved(a, b):
        return np.linalg.solve(a * a + 9 * np.eye(120), b * 1j) * b

    sdfg = first_candidate(solved, a=waves(120, 120) / 9, b=waves(120, 2))
    assert "LAPACKE_zgetrf" in sdfg.generate_code()[0].clean_code
    assert "parts_of(__" in sdfg.generate_code()[0].clean_code


@pytest.mark.slow
def test_extreme_values_come_out_as_in_numpy():
    def extremes(z):
        return np.exp(z), (3 - 4j) / z, np.abs(z)

    sizes = [0.0, 1e-300, 0.5, 1.5707963, 710.0, 1e300]
    z = np.array([complex(*pair) for pair in itertools.product([*sizes, -800.0], sizes)])
    z = np.append(z, [complex(np.inf, 0), complex(-np.inf, 1), complex(np.nan, 0)])
    sdfg = tuner.to_sdfg(extremes, {"z": z})
    TRANSFORMS["loop_tree"](Region(sdfg), {"steps": [["normalise", []], ["cheapen", []], SPLIT]})
    with np.errstate(all="ignore"):
        for got, wanted in zip(sdfg.compile()(z=z), extremes(z), strict=True):
            np.testing.assert_allclose(got.view(float), wanted.view(float), rtol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_sine_and_cosine_of_one_angle_are_vectorised(dtype, tmp_path):
    def rotated(angle, u, v):
        return u * np.cos(angle) - v * np.sin(angle)

    angle, u, v = (each.copy() for each in rng.normal(size=(3, 1003)).astype(dtype))
    vectorisation_remarks(first_candidate(rotated, angle=angle, u=u, v=v), tmp_path)
    assert re.search(r"_ZGV\w+_cos", (tmp_path / "unit.s").read_text())


@pytest.mark.slow
def test_long_integers_become_floats_exactly_and_in_lanes(tmp_path):
    def floats(n):
        return n.astype(np.float64)

    n = rng.integers(-(2**63), 2**63, 1003) >> rng.integers(0, 64, 1003)
    n[:5] = 0, -1, 2**53 + 1, -(2**63), 2**63 - 1
    sdfg = first_candidate(floats, n=n)
    assert np.array_equal(sdfg.compile()(n=n), floats(n))
    assert is_vectorised(sdfg, "to_double", tmp_path)


@pytest.mark.slow
def test_a_zero_keeps_its_side_of_a_branch_cut():
    def roots(z):
        under = 1 - z
        return np.stack(
            [np.sqrt(under), np.sqrt(-z + 1), np.sqrt(-z), np.log(under) * np.angle(-z)]
        )

    z = np.arange(2, 40).astype(complex)
    first_candidate(roots, z=z)
    assert not differences(tuner.to_sdfg(roots, {"z": z}).compile()(z=z), roots(z))


@pytest.mark.slow
def test_arguments_may_be_named_like_the_functions_that_are_brought_in():
    def named(z, cos, real, exp2, k):
        return np.exp(z) * cos * k + np.abs(z * real) * 2**exp2

    first_candidate(named, z=waves(9), k=2j, **{n: rng.random(9) for n in ("cos", "real", "exp2")})


def test_a_write_through_a_part_is_refused():
    def cleared(z):
        z.imag[:] = 0

    with pytest.raises(tuner.TunerError, match="changed in place"):
        tuner.to_sdfg(cleared, {"z": waves(3)})
