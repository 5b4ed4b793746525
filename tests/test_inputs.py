"""Ways to give inputs, and messages for bad ones."""

import dace
import numpy as np
import pytest
import workloads
from programs import CodeTuner, N, f64, fixed_chain, scale, scale_inputs, smooth

from tuner import CutoutTuner, MapFusionTuner, MapTilingTuner, TunerError, transfer
from tuner.tuners import inputs

A = np.ones((4, 5))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"aa": A, "b": A}, "no argument 'aa'. Did you mean 'a'"),
        ({"a": A}, "lack 'b'"),
        ({"a": A, "b": np.ones((4, 6))}, r"'b' has shape \(4, 6\)"),
        ({"a": A, "b": A.copy(), "N": 5}, r"'a' has shape \(4, 5\)"),
        ({"a": A.astype(np.float32), "b": A}, "'a' has type float32"),
        ({"a": A.tolist(), "b": A}, "NumPy or CuPy array"),
        ({"a": A, "b": A}, "overlaps"),
        ({"N": 2.5, "M": 3}, "'N' must be a number of type int64"),
        ({"N": -2, "M": 3}, "shape"),
        ({"N": 3}, r"""value of 'M'.*inputs=\{"M": \.\.\., "N": \.\.\.\}"""),
        ([A, A], "must map"),
    ],
)
def test_bad_inputs(given, message):
    with pytest.raises(TunerError, match=message):
        MapFusionTuner(smooth.to_sdfg(), given)


def test_sizes_and_index_arrays_are_not_guessed():
    with pytest.raises(TunerError, match=r"'N', 'NNZ', 'STEPS'.*'cols', 'rows'"):
        MapFusionTuner(workloads.sparse_iteration.to_sdfg()).optimize()


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, lambda a: a.astype(">f8"), lambda a: np.repeat(a, 2, 1)[:, ::2]]
)
def test_any_memory_order_gives_the_same_data(convert, tmp_path):
    sdfg, a = smooth.to_sdfg(), np.arange(20.0).reshape(4, 5)
    dataset = inputs.check(sdfg, {"a": convert(a), "b": A}).dataset(sdfg, tmp_path)
    np.testing.assert_array_equal(np.fromfile(dataset.buffers["a"].file), a.ravel())
    assert dataset.scalars == {"N": 4, "M": 5}


def test_a_dry_run_serves_later_tuners_and_is_a_snapshot():
    sdfg, given = scale.to_sdfg(), scale_inputs()
    earlier = CodeTuner(sdfg, scale_inputs(5))
    earlier.dry_run(sdfg, given["a"], given["b"], N=200)
    given["a"][:] = 0
    for tuner in (earlier, MapTilingTuner(sdfg)):
        assert tuner._current_inputs().origin == "dry_run"
        np.testing.assert_array_equal(tuner._current_inputs().values["a"], scale_inputs()["a"])
    assert CodeTuner(sdfg, scale_inputs(5))._current_inputs().values["N"] == 5


def test_instrumented_data_is_used_when_it_holds_the_arguments():
    sdfg = scale.to_sdfg()
    for node in sdfg.start_block.data_nodes():
        node.instrument = dace.DataInstrumentationType.Save
    sdfg(**scale_inputs(33))
    report = CodeTuner(sdfg).optimize(2)
    assert report.data["program"]["inputs"] == "instrumented"
    assert report.data["program"]["symbols"] == {"N": 33}
    assert len(report) == 1


def test_random_data_is_seeded():
    one, two = (inputs.fallback(fixed_chain.to_sdfg()).values["a"] for _ in range(2))
    assert one.std() > 0
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: MapFusionTuner(scale), "to_sdfg"),
        (lambda s: MapFusionTuner(s, measurement="fast"), "Timer or GPU_Events"),
        (lambda s: CodeTuner(s).optimize(measurements=0), "measurements"),
        (lambda s: CodeTuner(s).optimize(budget="2m"), "budget"),
        (lambda s: CodeTuner(s).optimize(timeout=-1), "timeout"),
        (lambda s: CodeTuner(s, {"N": 3}).optimize(report_path="."), "report_path"),
        (lambda s: CodeTuner(s, {"N": 3}, {object(): ""}).optimize(), "JSON values"),
        (lambda s: CutoutTuner(s).optimize(), "must define"),
        (lambda s: CutoutTuner.dry_run(s, A, A, A), "positional"),
        (lambda s: transfer(s, MapFusionTuner), "Expected a tuner"),
        (lambda s: transfer(s, MapFusionTuner(s), k=0), "k must"),
        (lambda s: type("Old", (CutoutTuner,), {"pre_evaluate": print})(s), "space.*rewrite"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(TunerError, match=message):
        call(scale.to_sdfg())


def test_a_python_callback_is_refused():
    @dace.program
    def calls_back(a: f64[N]):
        a[:] = a + 1.0
        print(a)

    with pytest.warns(UserWarning), pytest.raises(TunerError, match="calls back into Python"):
        MapFusionTuner(calls_back.to_sdfg(), {"N": 3})


def test_a_missing_compiler_says_what_to_install(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(TunerError, match=r"apt install g\+\+"):
        CodeTuner(scale.to_sdfg(), scale_inputs()).optimize()


def test_fast_math_is_refused():
    with (
        dace.config.set_temporary("compiler", "cpu", "args", value="-ffast-math"),
        pytest.raises(TunerError, match="fast math"),
    ):
        CodeTuner(scale.to_sdfg(), scale_inputs()).optimize()
