"""DaCe's flags let the compiler change quotients and products with zero. NumPy's results stay."""

import dace
import numpy as np
import pytest
from jitting import agree, skip_the_search
from trees import N, lowered

import tuner
from tuner.apply.guard import size_symbols
from tuner.apply.protection import protect
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms import TRANSFORMS

WHOLE = np.arange(5000.0)
SPECIAL = np.resize([np.nan, np.inf, -np.inf, 0, 1, -1, 1e308, 1e-310, 3], 5000).copy()


def quotients(a, width):
    other = np.minimum(np.maximum(a, 1), 5000)
    return (
        np.floor(a / 49),
        np.ceil(a.astype(np.float32) / 41),
        np.floor(a / width) + np.floor((a + 49) / width) + np.floor(np.abs(a) / width),
        np.floor((a - 98) / 49 * 3 + 1),
        np.floor(a[:, None] / (np.ones(3) * width)),
        np.floor(a / other) + np.floor(2 * a / other) + np.floor(4 * a / other),
        np.floor((a > 3).astype(np.uint8) / width),
        a / 10 <= 0.3,
        np.isnan(np.sqrt(0.3 - np.minimum(a, 3) / 10)),
        np.isinf(np.log(1 - np.minimum(a, 49) / 49)),
        np.sign(a / 49 - 1),
        np.searchsorted(np.arange(100.0), a / 49, side="right"),
    )


def zero_factors(a, width):
    return (
        a * 0,
        a * np.zeros(len(a)),
        (np.ones(len(a)) - 1) * a,
        np.floor(np.full(len(a), 0.5)) * a,
        (a > 0) * a,
        a * (1 - (a > 0)),
        np.where(a > 0, width, 0) * a,
        np.heaviside(a, 0) * a,
        (a > 0) * 2.0 * a,
        (a > 0) / 2 * a,
        a * (a > 1) * (a < 9) * (a != 2) * (a != 4) * (a != 5) * (a != 6) * (a != 7) * (a != 8),
        ((a > 0) * (a + 1j)).real,
        a + (a == 3) @ a,
    )


def weighted_in_a_loop(a, width):
    out = np.empty(len(a))
    for i in range(len(a)):
        out[i] = (1.0 if a[i] > 0 else 0.0) * a[i]
    return out, a + width


@pytest.mark.parametrize("function", [quotients, zero_factors, weighted_in_a_loop])
def test_the_untouched_program_gives_numpys_results(function):
    compiled = tuner.to_sdfg(function, {"a": WHOLE, "width": 0.7}).compile()
    for a in (WHOLE, SPECIAL):
        with np.errstate(all="ignore"):
            for got, wanted in zip(compiled(a, 49.0), function(a, 49.0), strict=True):
                np.testing.assert_array_equal(got, wanted)


def of_whole_numbers(a, width):
    return np.floor(a.astype(np.int32) / width)


def counted(a, width):
    counts = np.zeros(200, np.int64)
    for value in a:
        share = value / 49
        counts[int(share)] += 1
    return counts


@pytest.mark.parametrize(
    ("function", "a"),
    [(quotients, WHOLE), (of_whole_numbers, WHOLE), (zero_factors, SPECIAL), (counted, WHOLE)],
)
def test_the_tree_gives_numpys_results(function, a, monkeypatch):
    skip_the_search(monkeypatch, on_the_tree=True)
    agree(function, (a, 49.0))


def test_a_quotient_that_decides_nothing_costs_no_correction():
    def relax(a, width):
        new = (a[2:] + a[:-2]) / width / 3
        return new, np.abs(new - a[1:-1]).max() < 1e-6, np.floor(a / 8)

    sdfg = tuner.to_sdfg(relax, {"a": WHOLE, "width": 0.7})
    assert "fma" not in sdfg.generate_code()[0].clean_code


def test_fusion_in_the_tree_keeps_a_nan_that_meets_a_stored_zero():
    @dace.program
    def masked(a: dace.float64[N], out: dace.float64[N]):
        weights = np.where(a > 0, a, 0.0)
        out[:] = weights * a

    out = np.zeros(len(SPECIAL))
    lowered(masked).compile()(a=SPECIAL, out=out, N=len(out))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out, np.where(SPECIAL > 0, SPECIAL, 0) * SPECIAL)


def of_tiny_numbers(a, width):
    rows = a.reshape(50, 100)
    return rows / rows.sum(axis=1)[:, None], a / width > 2.5, a / width / width


def test_jit_divides_by_numbers_whose_reciprocal_or_square_overflows(monkeypatch):
    skip_the_search(monkeypatch, on_the_tree=True)
    agree(of_tiny_numbers, *((WHOLE * scale, scale) for scale in (3.0, 1e-200, 1e-318)))


@dace.program
def stored_zeros(a: dace.float64[N], out: dace.float64[6, N]):
    zeros, ones = np.zeros(N), np.ones(N)
    out[0] = zeros * a
    out[1] = np.full(N, 0.0) * 2.0 * a
    out[2] = a * (np.zeros(N) + np.zeros(N))
    out[3] = np.zeros(N, dtype=np.int32) * a
    out[4] = (np.ones(N) - 1.0) * a
    out[5] = np.where(a < -np.inf, ones, 0.0) * a


def fused(program):
    sdfg = program.to_sdfg()
    TRANSFORMS["dace_pipeline"](Region(sdfg), "fuse")
    protect(sdfg, program.to_sdfg())
    return sdfg


@pytest.mark.parametrize("rewritten", [fused, lowered])
def test_a_result_keeps_a_nan_that_meets_an_array_of_zeros(rewritten):
    out = np.ones((6, len(SPECIAL)))
    rewritten(stored_zeros).compile()(a=SPECIAL, out=out, N=len(SPECIAL))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out, np.tile(0 * SPECIAL, (6, 1)))


def test_factors_that_come_from_data_or_are_not_zero_stay_as_they_are():
    @dace.program
    def scaled(a: dace.float64[N], out: dace.float64[N]):
        inner = np.zeros(N)
        inner[1:-1] = a[2:]
        out[:] = inner * a + np.full(N, 0.5) * 3.0 * a

    with pytest.raises(Illegal, match="no factor is a stored zero"):
        TRANSFORMS["hide_zeros"](Region(scaled.to_sdfg()))


@pytest.mark.usefixtures("one_thread")
def test_a_single_tuner_hides_zeros_in_a_step_that_replays():
    @dace.program
    def slow_then_zero(a: dace.float64[N], out: dace.float64[N]):
        out[:] = np.zeros(N) * (((a + 1.0) * 2.0 + 3.0) * 4.0 + 5.0)

    sdfg, again = slow_then_zero.to_sdfg(), slow_then_zero.to_sdfg()
    report = tuner.MapFusionTuner(sdfg, {"N": 2_000_000}).optimize(apply=True)
    assert report.data["confirmed"][-1]["transform"] == "hide_zeros"
    tuner.apply_report(again, report)
    for result in (sdfg, again):
        result(a=SPECIAL, out=(out := np.ones(len(SPECIAL))), N=len(SPECIAL))
        np.testing.assert_array_equal(np.isnan(out), ~np.isfinite(SPECIAL) | (SPECIAL > 1e307))


def test_exact_keeps_every_quotient(monkeypatch):
    skip_the_search(monkeypatch, on_the_tree=True)

    def tenth(a):
        return a / 10

    fast = tuner.jit(tenth, exact=True)
    fast(WHOLE)
    np.testing.assert_array_equal(fast(WHOLE), WHOLE / 10)
    assert fast.sdfg is not None


def test_a_hidden_factor_keeps_its_type_and_the_sizes_can_still_be_compiled_in():
    @dace.program
    def mixed(x: dace.float32[N], z: dace.complex128[N], out: dace.float64[3, N]):
        wide, mask = np.full(N, 1e-30), np.zeros(N, dtype=np.int32)
        for i in dace.map[0:N]:
            with dace.tasklet:
                w << wide[i]  # noqa: F821
                m << mask[i]  # noqa: F821
                v << x[i]  # noqa: F821
                c << z[i]  # noqa: F821
                one >> out[0, i]  # noqa: F821
                two >> out[1, i]  # noqa: F821
                three >> out[2, i]  # noqa: F821
                t = 1.0 - w  # noqa: F821
                u = v + 1  # noqa: F821
                one = t * v * 1.0 + (t + 0.1) * v  # noqa: F821, F841
                two = m * abs(c)  # noqa: F821, F841
                three = m * u  # noqa: F821, F841

    sdfg, x = mixed.to_sdfg(), np.resize(np.float32([3e38, 0.1, np.nan]), 999).copy()
    TRANSFORMS["hide_zeros"](Region(sdfg))
    assert size_symbols(sdfg) == ["N"]
    sdfg(x=x, z=x.astype(complex), out=(out := np.ones((3, len(x)))), N=len(x))
    wide = x.astype(float)
    np.testing.assert_allclose(out, [wide + 1.1 * wide, 0 * wide, 0 * wide], rtol=1e-14)
