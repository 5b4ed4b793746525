"""A result that was tuned on guessed data is also checked on signed data."""

import dace
import numpy as np
import pytest

from tuner import CutoutTuner, TunerError, tune
from tuner.apply.comparison import Verdict
from tuner.apply.confirm import RecordedProgram
from tuner.engine import inputs
from tuner.engine.signed import SignedCheck
from tuner.measure.measurer import open_measurer
from tuner.search.budget import Budget

N = dace.symbol("N", dace.int64)
GAIN = Verdict(None, 2.0)


def elementwise(code, dtype=dace.float64):
    sdfg = dace.SDFG("elementwise")
    for name in "ab":
        sdfg.add_array(name, [N], dtype)
    memlets = {"x": dace.Memlet("a[i]")}, code, {"y": dace.Memlet("b[i]")}
    sdfg.add_state().add_mapped_tasklet(
        "each", {"i": "0:N"}, *memlets, external_edges=True, language=dace.Language.CPP
    )
    return sdfg


def verdicts(original, *others, given=None, dtype=dace.float64):
    sdfg = elementwise(original, dtype)
    values = inputs.check(sdfg, given or {"N": 200})
    with open_measurer(sdfg) as measurer:
        check = SignedCheck(
            measurer,
            RecordedProgram(measurer, sdfg, values.dataset(sdfg, measurer.scratch)),
            values,
        )
        return [check.after(GAIN, elementwise(code, dtype), Budget(None)) for code in others]


@pytest.mark.slow
def test_branches_on_sign_zero_and_size_are_taken():
    right, *wrong = verdicts(
        "y = x <= 0 ? 7 : x > 50 ? 50 : x;",
        "y = x > 0 ? fmin(x, 50) : 7;",
        "y = x < 0 ? 7 : fmin(x, 50);",
        "y = x > 0 ? x : 7;",
        "if (x < 0) abort(); y = x;",
    )
    assert right == GAIN
    assert [verdict.reason.split(": ")[1] for verdict in wrong] == ["wrong", "wrong", "crashed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "on_signed_data",
    [
        "abort();",
        "for (volatile int forever = 1; forever;) {}",
        "y = sin(1e15 * x);",
    ],
)
def test_data_that_the_original_is_not_meant_for_is_passed_over(on_signed_data):
    assert verdicts(f"y = x; if (x < -100) {{ {on_signed_data} }}", "y = x;") == [GAIN]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [dace.float32, dace.complex128])
def test_rounding_is_told_from_a_fault_in_other_types(dtype):
    unsteady = "y = x; if (std::real(x) < -100) y = sin(1e15 * std::real(x));"
    assert verdicts(unsteady, "y = x;", dtype=dtype) == [GAIN]


def test_given_data_is_not_replaced():
    given = {"a": np.ones(9), "b": np.ones(9)}
    assert verdicts("y = fabs(x);", "y = x;", given=given) == [GAIN]


def test_what_is_given_stays_and_every_type_is_drawn():
    sdfg = dace.SDFG("types")
    sdfg.add_state()
    for name in ("bool_", "uint8", "int8", "uint64", "float16", "complex64"):
        sdfg.add_array(f"of_{name}", [300], getattr(dace, name))
    sdfg.add_scalar("step", dace.float64)
    sdfg.add_scalar("weight", dace.float64)
    wide, mixed, negative = (d.values for d in inputs.check(sdfg, {"step": 0.25}).signed(sdfg))
    assert {each["step"] for each in (wide, mixed, negative)} == {0.25}
    assert mixed["weight"] < 0 < wide["weight"]
    assert wide["of_uint8"].max() > 200 and wide["of_int8"].min() < -100
    assert mixed["of_complex64"].imag.min() < 0 and negative["of_float16"].max() < 0


@pytest.mark.slow
def test_a_tuner_does_not_apply_a_rewrite_that_holds_for_positive_data_alone():
    class Careless(CutoutTuner):
        def space(self, cutout):
            return ["drop the branch"]

        def rewrite(self, region, config):
            (tasklet,) = (n for n, _ in region.nodes() if isinstance(n, dace.nodes.Tasklet))
            tasklet.code = dace.properties.CodeBlock("y = x;", dace.Language.CPP)

    sdfg = elementwise("for (volatile int k = 0; k < 20000; k = k + 1) {} y = fabs(x);")
    report = Careless(sdfg, {"N": 400}).optimize(5, apply=True)
    assert "signed random data: wrong" in report.data["summary"]["result"]
    assert not report.data["applied"]


@dace.program
def total(a: dace.float64[N], out: dace.float64[1]):
    out[0] = np.sum(a)


@dace.program
def with_sources(u: dace.float64[50], sources: dace.float64[N]):
    u += np.sum(sources)


def test_empty_inputs_are_refused_unless_other_arrays_leave_work():
    empty = np.zeros(0)
    for program, given in (
        (elementwise("y = x;"), {"a": empty, "b": empty}),
        (elementwise("y = x;"), {"N": 0}),
        (total, {"a": empty, "out": np.zeros(1)}),
    ):
        with pytest.raises(TunerError, match=r"'a' has shape \(0,\) .* no work to time"):
            tune(program, given)
    assert inputs.check(with_sources.to_sdfg(), {"N": 0}).values["sources"].shape == (0,)
