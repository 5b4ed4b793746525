"""Ways to give inputs, and messages for bad ones."""

import dace
import numpy as np
import pytest
import workloads
from programs import CodeTuner, M, N, f64, fixed_chain, scale, scale_inputs, smooth

from tuner import CutoutTuner, MapFusionTuner, MapTilingTuner, TunerError, transfer, tune
from tuner.api import parsing
from tuner.engine import inputs
from tuner.engine.arrays import smaller
from tuner.engine.inputs import check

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
        ({"n": 3, "M": 3}, "no argument 'n'. Did you mean 'N'"),
    ],
)
def test_bad_inputs(given, message):
    with pytest.raises(TunerError, match=message):
        MapFusionTuner(smooth.to_sdfg(), given)


def test_sizes_and_index_arrays_are_not_guessed():
    with pytest.raises(TunerError, match=r"'N', 'NNZ', 'STEPS'.*'cols', 'rows'"):
        MapFusionTuner(workloads.sparse_iteration.to_sdfg()).optimize()


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda a: a.astype(">f8"),
        lambda a: np.repeat(a, 2, 1)[:, ::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.frombuffer(a.tobytes()).reshape(a.shape),
    ],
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


@pytest.mark.slow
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


def with_shapes(**shapes):
    sdfg = dace.SDFG("shapes")
    sdfg.add_state()
    for name, shape in shapes.items():
        sdfg.add_array(name, shape, f64)
    return sdfg


@pytest.mark.parametrize(
    ("formulas", "lengths"),
    [
        ((N + 2, 2 * M), (6, 10)),
        ((N * M, N), (20, 4)),
        ((N * N, N + M), (16, 9)),
        ((N * (N + 1), M), (20, 5)),
    ],
)
def test_sizes_follow_from_shapes(formulas, lengths):
    sdfg = with_shapes(a=formulas[:1], b=formulas[1:])
    values = inputs.check(sdfg, {"a": np.ones(lengths[0]), "b": np.ones(lengths[1])}).values
    assert (values["N"], values["M"]) == (4, 5)


@pytest.mark.parametrize("formula", [N // 2, N * M, 2 * N])
def test_a_size_that_does_not_follow_is_asked_for(formula):
    with pytest.raises(TunerError, match=r"Cannot guess the value of .*'N'"):
        inputs.check(with_shapes(a=[formula]), {"a": np.ones(7)})


def test_a_size_that_contradicts_a_constant_is_refused():
    sdfg = scale.to_sdfg()
    sdfg.specialize({"N": 8})
    assert inputs.check(sdfg, {"N": 8}).values["a"].shape == (8,)
    with pytest.raises(TunerError, match="'N' is the constant 8"):
        inputs.check(sdfg, {"N": 9})


def test_arguments_beyond_the_memory_are_refused_before_they_are_made():
    sdfg, sizes = smooth.to_sdfg(), {"N": 10**7, "M": 10**7}
    assert inputs.accept(sdfg, sizes).missing == ("a", "b")  # Building ahead needs no data.
    with pytest.raises(TunerError, match=r"1\.421 PiB.*smaller sizes"):
        inputs.check(sdfg, sizes)
    huge = np.broadcast_to(1.0, (10**7, 10**7))
    with pytest.raises(TunerError, match="smaller sizes"):
        inputs.check(sdfg, {"a": huge, "b": np.broadcast_to(2.0, huge.shape)})


def test_arguments_that_are_only_read_may_overlap():
    def add(a, b, c):
        c[:] = a + b

    sdfg, given = parsing.parse(add, {"a": A, "b": A, "c": A.copy()})
    assert inputs.check(sdfg, given).origin == "given"


WEIGHTS = np.arange(5.0)


def weigh(a: np.ndarray, factor: float, shift=1.0) -> np.ndarray:
    return a * WEIGHTS * factor + shift


def test_a_plain_function_takes_its_types_from_the_inputs():
    a = np.asfortranarray(A).astype(">f4")
    sdfg, given = parsing.parse(weigh, {"a": a, "factor": 2})
    assert (sdfg.arrays["a"].dtype, sdfg.arrays["a"].strides) == (dace.float32, (1, 4))
    assert sdfg.arrays["factor"].dtype == f64
    assert inputs.check(sdfg, given).values.keys() == {"a", "factor", "shift", "__g_WEIGHTS"}
    assert "shift" in parsing.parse(weigh, {"a": a, "factor": 2, "shift": 0.5})[0].arrays


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"aa": A, "factor": 2}, "no argument 'aa'. Did you mean 'a'"),
        ({"factor": 2}, "Cannot guess the type of 'a'"),
        ({"a": np.ones(3), "factor": 2}, "the sizes 3 and 5 differ"),
    ],
)
def test_bad_inputs_of_a_plain_function(given, message):
    with pytest.raises(TunerError, match=message):
        parsing.parse(weigh, given)


@pytest.mark.slow
def test_a_tasklet_with_side_effects_is_skipped_by_tuners_and_kept_by_tune():
    sdfg = scale.to_sdfg()
    (tasklet,) = (n for n, _ in sdfg.all_nodes_recursive() if isinstance(n, dace.nodes.Tasklet))
    tasklet.side_effects = True
    (skipped,) = CodeTuner(sdfg, scale_inputs()).optimize().data["skipped"]
    assert "side effects" in skipped["reason"]
    tuned = tune(sdfg, scale_inputs(), budget=10).sdfg
    assert any(getattr(node, "side_effects", None) for node, _ in tuned.all_nodes_recursive())


def test_no_corner_breaks_the_tie_between_the_sizes_of_a_reshape():
    rows, columns, total = (dace.symbol(name, dace.int64) for name in ("R", "C", "T"))

    @dace.program
    def flattened(a: dace.float64[rows, columns], weights: dace.float64[total]):
        weights *= np.reshape(a + 1, (total,))

    @dace.program
    def untied(a: dace.float64[rows, columns], weights: dace.float64[total]):
        weights *= np.sum(np.reshape(a + 1, (rows * columns,)))

    values = {"a": np.ones((40, 50)), "weights": np.ones(2000)}
    for program, has_corner in ((flattened, False), (untied, True)):
        sdfg = program.to_sdfg()
        assert (smaller(sdfg, check(sdfg, values), 0.4) is not None) is has_corner
