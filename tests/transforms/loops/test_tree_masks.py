"""Loops over masks run in SIMD lanes, and cheaper functions keep their edge cases."""

import itertools
import math
import re
import uuid

import dace
import numpy as np
import pytest
from trees import N, printed, vectorisation_remarks

import tuner
from tuner.cutouts.regions import Region
from tuner.search.strategies import Point
from tuner.stages.stages import Space
from tuner.transforms import TRANSFORMS

rng = np.random.default_rng(0)
EDGES = [0.0, 1.0, 0.1, 0.3, 2.5, 7.0, 1e-30, 1e20, 5e-324, 1e300, np.inf, np.nan]


def picked(land, ice, x):
    return np.where(land & ~ice, 2 * x, 0.0)


def weighted(land, ice, x):
    return land * x + (~ice) * 2.0


def combined(land, ice, x):
    return land & ice | (x > 0)


def everywhere(land, ice, x):
    return np.all(land | ice | (x < 9))


def highest(land, ice, x):
    return x[land].max()


def branching(land, ice, x):
    out = np.zeros_like(x)
    for i in range(len(x)):
        if land[i] and (x[i] > 1 or not ice[i]):
            out[i] = math.sqrt(abs(x[i]))
        else:
            out[i] = x[i]
    return out


@pytest.mark.slow
@pytest.mark.parametrize("function", [picked, weighted, combined, everywhere, highest, branching])
def test_a_loop_over_masks_is_vectorised(function, tmp_path):
    land, ice = rng.random((2, 1003)) > 0.5
    given = {"land": land.copy(), "ice": ice.copy(), "x": rng.normal(size=1003)}
    sdfg = Space(tuner.to_sdfg(function, given), None, {}, exact=False).build(Point()).sdfg
    assert np.array_equal(np.squeeze(sdfg.compile()(**given)), function(**given))
    remarks = vectorisation_remarks(sdfg, tmp_path)
    code = (tmp_path / "unit.cpp").read_text().splitlines()
    starts = [int(n) for n in re.findall(r"unit.cpp:(\d+):\d+: optimized: loop vec", remarks)]
    assert any("is_set(land[" in "".join(code[n - 1 : n + 2]) for n in starts)


def test_a_second_test_stays_lazy_where_the_first_guards_its_element():
    @dace.program
    def rising(a: dace.float64[N], out: dace.bool_[N]):
        for n in dace.map[0:N]:
            with dace.tasklet:
                x << a(-1)[:]  # noqa: F821
                y >> out[n]  # noqa: F821
                y = (n + 1 < N and x[n + 1] > 0) or x[n] > 2  # noqa: F821, F841

    text = printed(rising, ["selects", [0]])
    assert "&& (a[n + 1] > 0" in text and "| (a[n] > 2" in text and "||" not in text


def test_strided_sides_are_both_loaded():
    @dace.program
    def upwind(wind: dace.float64[N], q: dace.float64[N, 3], out: dace.float64[N]):
        for n in dace.map[1:N]:
            with dace.tasklet:
                u << wind[n]  # noqa: F821
                left << q[n - 1, 0]  # noqa: F821
                right << q[n, 0]  # noqa: F821
                y >> out[n]  # noqa: F821
                y = left if u > 0 else right  # noqa: F821, F841

    assert "blend((wind[n] > 0" in printed(upwind, ["selects", [0]])


def cheapened(function, **given):
    """Its results, and its text."""
    sdfg = tuner.to_sdfg(function, given)
    sdfg.name += f"_{uuid.uuid4().hex}"
    TRANSFORMS["loop_tree"](Region(sdfg), {"steps": [["normalise", []], ["cheapen", []]]})
    return sdfg.compile()(**given), sdfg.generate_code()[0].clean_code


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_of_halves_are_made_of_roots(dtype):
    def powers(x):
        return x**1.5, x**-2.5, x**-1.5, x**2.5, x**1.25

    with np.errstate(all="ignore"):
        x = np.array([*EDGES, *np.negative(EDGES), 1e26, 1e206]).astype(dtype)
        found, code = cheapened(powers, x=x)
        wanted = [np.power(x.astype(np.longdouble), e) for e in (1.5, -2.5, -1.5, 2.5, 1.25)]
        np.testing.assert_allclose(found, np.array(wanted, dtype), rtol=4 * np.finfo(dtype).eps)
    assert not np.signbit(np.array(found)[:, x == 0]).any()
    assert set(re.findall(r"half_power<(.*?)>", code)) == {"3", "-5", "-3", "5"}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_power_of_two_is_an_exponential_and_one_of_ten_stays_exact(dtype):
    def powers(x):
        return 2.0**x, 10**x, 3.0**x

    with np.errstate(all="ignore"):
        x = np.array([*EDGES, *np.negative(EDGES)]).astype(dtype)
        found, code = cheapened(powers, x=x)
        np.testing.assert_allclose(found, powers(x), rtol=4 * np.finfo(dtype).eps)
    assert "::exp2" in code
    whole = np.arange(9, dtype=dtype)
    np.testing.assert_array_equal(cheapened(powers, x=whole)[0][:2], powers(whole)[:2])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_power_of_a_small_counter_is_a_product(dtype):
    def powers(x):
        out = np.empty((2, 32, len(x)), x.dtype)
        for k in range(32):
            out[0, k] = x**k
            out[1, k] = x ** (k + 1)
        return out

    with np.errstate(all="ignore"):
        x = np.array([*EDGES, *np.negative(EDGES)]).astype(dtype)
        found, code = cheapened(powers, x=x)
        np.testing.assert_allclose(found, powers(x), rtol=16 * np.finfo(dtype).eps)
    statements = [line for line in code.splitlines() if "(x[" in line and "//" not in line]
    assert ["small_power" in line for line in statements] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shielded_functions_run_in_lanes_and_keep_their_edge_cases(dtype, tmp_path):
    def functions(x, y, out):
        for i in range(len(x)):
            out[0, i], out[1, i], out[2, i] = np.log(x[i]), np.log2(x[i]), np.log10(x[i])
            out[3, i], out[4, i] = np.exp(x[i]), x[i] ** y[i]

    with np.errstate(all="ignore"):
        edges = [*EDGES, 3.0, 103.0, 105.0, 744.0, 747.0]
        x, y = np.array([*itertools.product([*edges, *np.negative(edges)], repeat=2)], dtype).T
        given = {"x": x.copy(), "y": y.copy(), "out": np.zeros((5, len(x)), dtype)}
        functions(x, y, wanted := given["out"].copy())
    choice = Point(pick=lambda knob: "all" if "all" in knob.options else knob.options[0])
    sdfg = Space(tuner.to_sdfg(functions, given), None, {}, exact=False).build(choice).sdfg
    sdfg.name += f"_{uuid.uuid4().hex}"
    sdfg.compile()(**given)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(given["out"], wanted, 8 * limits.eps, limits.smallest_subnormal)
    assert (given["out"][3, x == -747] == 0).all() and (given["out"][3, x == -103] > 0).all()
    code = sdfg.generate_code()[0].clean_code
    assert set(re.findall(r"shielded::(\w+)", code)) == {"log", "log2", "log10", "exp", "pow"}
    vectorisation_remarks(sdfg, tmp_path)
    assert re.search(r"_ZGV\w+_pow", (tmp_path / "unit.s").read_text())


@pytest.mark.slow
def test_a_remainder_by_division_is_exact():
    def remainders(a, b):
        return a % b, np.fmod(a, b)

    pairs = list(itertools.product([*EDGES, *np.negative(EDGES)], repeat=2))
    near_multiples = [
        (n * unit, unit) for unit in rng.random(50) for n in (3, 1e9 + 7, 2.0**52 + 1)
    ]
    a, b = np.array([*pairs, *near_multiples]).T.copy()
    found, code = cheapened(remainders, a=a, b=b)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(found, remainders(a, b))
    assert "tuner_runtime::rest_of(" in code
