"""`exact=True` gives the original's bits, on any number of threads."""

import copy
from pathlib import Path

import dace
import numpy as np
import pytest
from programs import M, N, f64
from running import compiled, outputs, random_inputs, threads

from tuner import dace_quirks, tune
from tuner.apply.comparison import Verdict
from tuner.apply.guard import with_constant_sizes
from tuner.cutouts.regions import Region
from tuner.engine.inputs import check as check_inputs
from tuner.engine.run import TuningJob, open_run
from tuner.measure.outputs import BITWISE, Expectation
from tuner.measure.requests import Request
from tuner.reporting.recipes import flattened
from tuner.search.budget import Budget
from tuner.search.strategies import ROUTE, Point
from tuner.space.rules import Rules
from tuner.stages.stages import GRAPH, TREE, Space
from tuner.transforms import TRANSFORMS

HAS_FMA = "fma" in Path("/proc/cpuinfo").read_text().split()


@dace.program
def through_arrays(a: f64[N, M], b: f64[N, M], out: f64[N, M]):
    flux = a * b + a / b / (a + 1.0)
    out[1:] = flux[1:] * b[1:] - flux[:-1] * a[:-1]


@dace.program
def partly_in_registers(a: f64[N, M], b: f64[N, M], out: f64[N, M]):
    t = a * b
    for i, j in dace.map[0:N, 0:M]:
        out[i, j] = (a[i, j] * a[i, j] + b[i, j]) + t[i, j]


def bits(program, inputs):
    return {name: np.asarray(value).tobytes() for name, value in outputs(program, inputs).items()}


@pytest.mark.slow
@pytest.mark.parametrize("route", [TREE, GRAPH])
@pytest.mark.parametrize("program", [through_arrays, partly_in_registers])
def test_fusion_keeps_the_bits_only_with_the_roundings(program, route):
    original, sizes = program.to_sdfg(), {"N": 300, "M": 301}
    inputs = random_inputs(original, **sizes)
    with dace_quirks.quiet():
        loose, exact = (
            Space(original, None, sizes, exact=flag).build(Point({ROUTE: route}))
            for flag in (False, True)
        )
    assert {"loop_tree", "fuse_on_the_fly"} & {step.transform for step in exact.steps}
    expected = bits(compiled(original), inputs)
    assert bits(compiled(exact.sdfg), inputs) == expected
    if HAS_FMA:
        assert bits(compiled(loose.sdfg), inputs) != expected


@pytest.mark.parametrize(("places", "count"), [("stored", 2), ("assigned", 1), ("all", 3)])
def test_which_products_are_rounded(places, count):
    @dace.program
    def products(a: f64[N], b: f64[N], total: f64[1]):
        for i in dace.map[0:N]:
            b[i] = 2.0 * a[i] + 1.0
            a[i] = a[i] * a[i]

    sdfg = products.to_sdfg()
    sdfg.add_state_after(sdfg.sink_nodes()[0]).add_mapped_tasklet(
        "sum",
        {"k": "0:N"},
        {"x": dace.Memlet("a[k]")},
        "y = x / 3.0",
        {"y": dace.Memlet("total[0]", wcr="lambda p, q: p + q")},
        external_edges=True,
    )
    TRANSFORMS["keep_rounding"](Region(sdfg), places)
    tasklets = (n for n, _ in sdfg.all_nodes_recursive() if isinstance(n, dace.nodes.Tasklet))
    assert sum(each.code.as_string.count("tuner_rounded(") for each in tasklets) == count


def test_a_size_that_the_program_divides_by_stays_a_symbol():
    @dace.program
    def mean_part(a: f64[N, M]):
        a[:] = a / M

    sizes = {"N": 9, "M": 7}
    for program, is_constant in ((mean_part, False), (through_arrays, True)):
        sdfg = program.to_sdfg()
        space = Space(sdfg, with_constant_sizes(sdfg, sizes), sizes, exact=True)
        assert (space.constant is not None) == is_constant


def test_the_check_sees_the_last_bit_unless_the_original_varies():
    values = np.array([1.0, 0.0, np.nan, 3.0])
    check = Expectation(values, np.full(4, 7.0), BITWISE)
    near = np.array([np.nextafter(1.0, 2), -0.0, -np.nan, 3.0])
    assert check.wrong(near).tolist() == [True, True, False, False]
    noisy = Expectation(values, np.full(4, 7.0), BITWISE, check.noise_in(near))
    assert not noisy.wrong(near).any() and noisy.wrong(values + 1e-6).any()


@pytest.mark.slow
@pytest.mark.usefixtures("one_thread")
def test_a_tuned_program_has_the_bits_of_the_original_at_other_sizes_and_on_other_threads():
    @dace.program
    def step(a: f64[N, M], b: f64[N, M], rows: f64[N]):
        for _ in range(3):
            flux = a[1:] * b[1:] - a[:-1] * b[:-1]
            a[1:-1] += 0.1 * (flux[1:] - flux[:-1]) / (1.0 + b[1:-1])
        for i in dace.map[0:N]:
            for j in range(M):
                rows[i] += a[i, j]

    original = step.to_sdfg()
    inputs = random_inputs(original, N=500, M=400)
    result = tune(original, copy.deepcopy(inputs), budget=900, exact=True, candidates=8)
    assert "keep_rounding" in {s["transform"] for s in flattened(result.report.data["confirmed"])}
    untouched, tuned = compiled(original), compiled(result.sdfg)
    for data in (inputs, random_inputs(original, N=333, M=77)):
        expected = bits(untouched, data)
        for count in (1, 2, 5):
            with threads(count):
                assert bits(tuned, data) == expected


@pytest.mark.slow
@pytest.mark.skipif(not HAS_FMA, reason="the processor rounds every product")
def test_round_inputs_do_not_hide_a_rounding_that_has_moved():
    @dace.program
    def fused(a: f64[N], b: f64[N]):
        for i in dace.map[0:N]:
            b[i] = a[i] * a[i] - b[i]

    original, rounded = fused.to_sdfg(), fused.to_sdfg()
    TRANSFORMS["keep_rounding"](Region(rounded), "all")
    data = {"a": np.arange(999.0), "b": np.arange(999.0)}
    assert bits(compiled(rounded), data | {"N": 999}) == bits(compiled(original), data | {"N": 999})
    job = TuningJob(original, check_inputs(original, data), Rules(exact=True), Budget(None))
    with open_run(job) as run:
        assert run.oracle.vouch(Verdict(None), fused.to_sdfg()).reason is None
        assert "other last digits" in run.oracle.vouch(Verdict(None), rounded).reason


@pytest.mark.slow
def test_a_program_whose_own_runs_differ_is_still_tuned():
    @dace.program
    def scattered(a: f64[N], bins: dace.int32[N], out: f64[4]):
        for i in dace.map[0:N]:
            out[bins[i]] += a[i]

    rng = np.random.default_rng(0)
    inputs = {"a": rng.random(10**5), "bins": rng.integers(0, 4, 10**5, np.int32)}
    report = tune(scattered, inputs | {"out": np.zeros(4)}, 900, exact=True, candidates=2).report
    assert [each["status"] for each in report.data["cutouts"][0]["candidates"]] == ["ok", "ok"]


@pytest.mark.slow
def test_bits_that_depend_on_the_threads_alone_get_the_usual_tolerance(monkeypatch):
    def summing(pragma):
        loop = "for (int i = 0; i < 10000; ++i) s += x[i];"
        sdfg = dace.SDFG("summing")
        sdfg.add_array("a", [10_000], f64)
        sdfg.add_array("total", [1], f64)
        state = sdfg.add_state()
        code = f"double s = 0;\n{pragma}\n{loop}\ny = s;"
        node = state.add_tasklet("sum", {"x": None}, {"y": None}, code, dace.Language.CPP)
        state.add_edge(state.add_read("a"), None, node, "x", dace.Memlet("a[0:10000]"))
        state.add_edge(node, "y", state.add_write("total"), None, dace.Memlet("total[0]"))
        return sdfg

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    original, serial = summing("#pragma omp parallel for reduction(+ : s)"), summing("")
    data = {"a": np.random.default_rng(0).random(10_000), "total": np.zeros(1)}
    with threads(2):
        assert bits(compiled(original), data) != bits(compiled(serial), data)
    job = TuningJob(original, check_inputs(original, data), Rules(exact=True), Budget(None))
    with open_run(job) as run:
        request = Request(run.program.subject, {"serial": serial})
        assert run.context.measurer.check(request)["serial"].ok


@dace.program
def ring(x: f64[N], steps: dace.int64):
    """Lorenz's model of 1996, in which a change in a last digit doubles every few steps."""
    for _ in range(steps):
        advection = (x[3:] - x[:-3]) * x[1:-2]
        tendency = advection - x[2:-1] + 8.0
        x[2:-1] += 0.01 * tendency
        x[:2] = x[-3:-1]
        x[-1] = x[2]


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "is_chaotic"), [(20, False), (1500, True)])
def test_a_chaotic_program_is_tuned_with_every_rounding_kept(steps, is_chaotic, one_thread):
    inputs = {"x": np.random.default_rng(0).uniform(-4, 8, 400), "steps": steps}
    result = tune(ring, inputs, budget=900, candidates=12)
    data, sizes = result.report.data, {"N": 400}
    used = {step["transform"] for step in flattened(data["confirmed"])}
    (tried,) = (cutout["candidates"] for cutout in data["cutouts"])
    assert used - {"dace_pipeline", "pin_atomics"} and len(tried) <= 12
    assert any("own rounding errors grow" in str(each["reason"]) for each in tried) == is_chaotic
    assert ("keep_rounding" in used) == is_chaotic
    assert ("amplifies rounding errors" in str(result.report)) == is_chaotic
    assert [(e["exact"], e["chaotic"]) for e in data["patterns"]] == [(False, is_chaotic)]
    expected, found = (outputs(compiled(g), inputs | sizes) for g in (ring.to_sdfg(), result.sdfg))
    np.testing.assert_allclose(found["x"], expected["x"], rtol=1e-9)
