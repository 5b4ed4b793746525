"""GT4Py as a client. `.ci/gt4py` runs these tests, with a Python that is new enough for it."""

import copy
import dataclasses
import importlib
import json
import os
import sys
from pathlib import Path

import dace
import numpy as np
import pytest
from gpu_builds import generated
from running import ROOT, compiled

from tuner import TunerError, tune
from tuner.apply.guard import size_symbols, with_constant_sizes
from tuner.apply.recipe import Step
from tuner.cutouts.canonical import fingerprint
from tuner.cutouts.regions import Region, address_of
from tuner.search.strategies import ROUTE, Point
from tuner.stages.gpu_stages import GpuSpace
from tuner.stages.stages import GRAPH, Space

if not os.environ.get("TUNER_TEST_GT4PY"):
    pytest.importorskip("gt4py", reason="needs the gt4py extra")

# GT4Py's worker processes import the programs by name.
sys.path.append(str(ROOT / "examples" / "gt4py"))

import cartesian
import gt4py.next as gtx
import gt4py_programs
import next_toolchain
from gt4py.cartesian import config as cartesian_config
from gt4py.next.program_processors.runners.dace import (
    run_dace_cpu,
    run_dace_cpu_noopt,
    run_dace_gpu,
)
from gt4py.next.program_processors.runners.dace.workflow.backend import DaCeBackend
from gt4py.next.program_processors.runners.dace.workflow.common import dace_context

from tuner.gt4py import build_settings, capture, record, tuned_backend
from tuner.gt4py.toolchain import translator_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:dace")


@pytest.fixture(autouse=True)
def own_stencil_cache(tmp_path, monkeypatch):
    monkeypatch.setitem(cartesian_config.cache_settings, "root_path", str(tmp_path))


@pytest.mark.parametrize("example", [cartesian, next_toolchain], ids=["cartesian", "next"])
def test_example(example, capsys):
    example.main((20, 19, 6), budget=600, candidates=4)
    output = capsys.readouterr().out
    report = json.loads(Path(output.partition("Report: ")[2].splitlines()[0]).read_text())
    statuses = [c["status"] for cutout in report["cutouts"] for c in cutout["candidates"]]
    assert len(statuses) > 1 and set(statuses) == {"ok"}
    assert "matches GT4Py" in output


def test_the_first_candidate_for_cartesian_stencils_matches_gt4py():
    domain = (37, 21, 7)
    inputs = cartesian.fields(domain)
    draft = Space(cartesian.program(domain).to_sdfg(**inputs), None, {}, exact=False).build(
        Point({ROUTE: GRAPH})
    )
    assert {"loop_into_maps", "fuse_rows"} <= {step.transform for step in draft.steps}
    with dace.config.set_temporary("compiler", "allow_view_arguments", value=True):
        compiled(draft.sdfg)(**inputs)
    np.testing.assert_allclose(inputs["heat"], cartesian.by_gt4py(domain), atol=1e-12)


def diffuse_call(points, levels):
    return next_toolchain.fields(points, 19, levels), {}


CALLS = {
    "diffuse": (next_toolchain.diffuse, diffuse_call),
    "mix": (gt4py_programs.mix, gt4py_programs.mix_call),
    "advect": (gt4py_programs.advect, gt4py_programs.advect_call),
}


def result_of(program, arguments, keywords):
    program(*arguments, **keywords)
    return keywords.get("out", arguments[-1]).asnumpy()


def report_with_first_candidate(program, arguments, keywords):
    """What wins at these sizes is chance, so the report gets a recipe that changes much."""
    sdfg, inputs = capture(program, *arguments, **keywords)
    with build_settings():
        report = tune(sdfg, inputs, candidates=1).report
    sizes = {name: inputs[name] for name in size_symbols(sdfg)}
    space = Space(sdfg, with_constant_sizes(sdfg, sizes), sizes, exact=False)
    config = {"sizes": sizes}
    for name in ("fast", "general"):
        steps = space.build(Point(), general=name == "general").steps
        assert steps
        config[name] = [step.to_json() for step in steps]
    recipe = [Step("specialize", address_of(Region(sdfg)), config).to_json()]
    path = Path("report.json")
    path.write_text(json.dumps(report.data | {"confirmed": recipe}))
    return path


@pytest.mark.parametrize("name", CALLS)
def test_a_replayed_report_is_right_at_its_size_and_at_another(name, monkeypatch, caplog):
    program, call = CALLS[name]
    path = report_with_first_candidate(program, *call(70, 5))
    built, load = [], DaCeBackend.load_artifact
    monkeypatch.setattr(DaCeBackend, "load_artifact", lambda *a: built.append(a[1]) or load(*a))
    tuned = program.with_backend(tuned_backend(path))
    assert "other compiler flags" not in caplog.text
    # GT4Py compiles a mesh's size into the program.
    for sizes in [(70, 5), (70 if name == "advect" else 45, 9), (70, 5)]:
        expected = result_of(program, *call(*sizes))
        assert expected.any()
        np.testing.assert_allclose(result_of(tuned, *call(*sizes)), expected, atol=1e-12)
    assert built and all("run_fast" in artifact.sdfg_json for artifact in built)
    if name == "advect":
        with pytest.raises(TunerError, match='Pass match="structure"'):
            result_of(program.with_backend(tuned_backend(path)), *call(46, 5))
        # The fast steps need a constant number of levels, and there are no answers to replace them.
        data = json.loads(path.read_text())
        config = data["confirmed"][0]["config"]
        config["fast"] = [config["general"][-1]]
        path.write_text(json.dumps(data))
        expected = result_of(program, *call(46, 5))
        tuned = program.with_backend(tuned_backend(path, match="structure"))
        np.testing.assert_allclose(result_of(tuned, *call(46, 5)), expected, atol=1e-12)
        inputs = capture(program, *call(46, 5)[0], **call(46, 5)[1])[1]
        assert any(inputs[size] != old for size, old in config["sizes"].items())
        graph = dace.SDFG.from_json(json.loads(built[-1].sdfg_json))
        (guard,) = [b for b in graph.all_control_flow_blocks() if b.label == "sizes"]
        assert eval(guard.branches[0][0].as_string, dict(inputs)), guard.branches[0][0].as_string


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mix")
    arguments, keywords = gt4py_programs.mix_call(8, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNER_CACHE_DIR", str(folder))
        captured = capture(gt4py_programs.mix, *arguments, **keywords)
        assert not keywords["out"].asnumpy().any()
        return tune(*captured, candidates=1, report_path=folder / "mix.json").report


@pytest.mark.parametrize("is_async", [True, False])
def test_a_program_for_a_gpu_gets_the_trees_kernels_and_is_called_as_before(report, is_async):
    """Nothing runs without a device, so a report for the CPU lends its form."""
    step = translator_of(run_dace_gpu.executor.translation)
    step = dataclasses.replace(step, async_sdfg_call=is_async)
    executor = dataclasses.replace(run_dace_gpu.executor, translation=step)
    backend = dataclasses.replace(run_dace_gpu, executor=executor)
    arguments, keywords = gt4py_programs.mix_call(70, 5)
    sdfg, inputs = capture(gt4py_programs.mix.with_backend(backend), *arguments, **keywords)
    assert sdfg.arrays["heat"].storage == dace.StorageType.GPU_Global and "heat" in inputs
    draft = GpuSpace(sdfg, None, {}).build(Point())
    assert [step.transform for step in draft.steps] == ["loop_tree"]
    recipe = [step.to_json() for step in draft.steps]
    program = report.data["program"] | {"fingerprint": fingerprint(sdfg)}
    Path("gpu.json").write_text(json.dumps(report.data | {"program": program, "confirmed": recipe}))

    class Translated(Exception):
        pass

    replay = tuned_backend("gpu.json", backend=backend).executor.translation

    def translate_and_stop(program):
        raise Translated(dace.SDFG.from_json(replay(program).source_code))

    tuned = dataclasses.replace(backend, executor=translate_and_stop)
    with pytest.raises(Translated) as caught:
        gt4py_programs.mix.with_backend(tuned)(*arguments, **keywords)
    with dace_context(device_type=gtx.DeviceType.CUDA):
        source = generated(caught.value.args[0], gpu_events=False)
    assert "tuner_kernels_" in source.device_code
    assert source.device_code.count("(__state, cudaStreamDefault)") == 1
    assert ("cudaStreamSynchronize(cudaStreamDefault)" in source.host_code) != is_async


def test_a_report_for_another_program_or_backend_is_refused(report):
    arguments, keywords = gt4py_programs.advect_call(8, 3)
    with pytest.raises(TunerError, match=r"advect does not match .*mix\.json"):
        gt4py_programs.advect.with_backend(tuned_backend(report))(*arguments, **keywords)
    assert not keywords["out"].asnumpy().any()
    other = gt4py_programs.mix.with_backend(tuned_backend(report, backend=run_dace_cpu_noopt))
    with pytest.raises(TunerError, match="Capture and tune it again"):
        result_of(other, *gt4py_programs.mix_call(8, 3))


def test_a_program_without_a_report_can_be_left_to_gt4py(report, caplog):
    backend, advect = tuned_backend(report, missing="untuned"), gt4py_programs.advect
    result_of(gt4py_programs.mix.with_backend(backend), *gt4py_programs.mix_call(8, 3))
    assert "untuned" not in caplog.text
    actual = result_of(advect.with_backend(backend), *gt4py_programs.advect_call(70, 5))
    expected = result_of(advect.with_backend(run_dace_cpu), *gt4py_programs.advect_call(70, 5))
    np.testing.assert_array_equal(actual, expected)
    assert actual.any() and "left untuned: __field_operator_advect does not match" in caplog.text


def test_tuning_can_take_the_settings_of_gt4pys_build(report, caplog):
    before = dace.Config.get("compiler", "cpu", "args")
    theirs = run_dace_cpu.executor.compilation.dace_config_nondefaults["compiler"]["cpu"]
    with build_settings():
        assert {key: dace.Config.get("compiler", "cpu", key) for key in theirs} == theirs
        assert not dace.Config.get_bool("compiler", "use_cache")
    assert dace.Config.get("compiler", "cpu", "args") == before != theirs["args"]
    tuned_backend(report)
    assert "mix.json was measured with other compiler flags" in caplog.text


def test_a_program_finds_its_report_and_sees_it_change(report):
    stranger = copy.deepcopy(report.data)
    stranger["program"]["fingerprint"] = stranger["program"]["fingerprint"][::-1]
    Path("other.json").write_text(json.dumps(stranger))
    Path("own.json").write_text(json.dumps(report.data))

    def run():
        program = gt4py_programs.mix.with_backend(tuned_backend("other.json", "own.json"))
        return result_of(program, *gt4py_programs.mix_call(8, 3))

    np.testing.assert_allclose(run(), result_of(gt4py_programs.mix, *gt4py_programs.mix_call(8, 3)))
    step = {"transform": "newer", "address": {"path": [], "check": ""}, "config": None}
    Path("own.json").write_text(json.dumps(report.data | {"confirmed": [step]}))
    with pytest.raises(TunerError, match="unknown transform 'newer'"):
        run()


def time_step(backend, cells):
    """Two calls of one program and one of another. Returns the result."""
    (tracer, *rest), advected = gt4py_programs.advect_call(cells, 5)
    (_, weight), mixed = gt4py_programs.mix_call(cells, 5)
    for _ in range(2):
        gt4py_programs.advect.with_backend(backend)(tracer, *rest, **advected)
        tracer.ndarray[...] = advected["out"].ndarray
    gt4py_programs.mix.with_backend(backend)(tracer, weight, **mixed)
    return mixed["out"].asnumpy()


@pytest.mark.filterwarnings("error:Callback annotations")
def test_a_time_step_is_recorded_and_tuned_into_a_folder(caplog):
    with record() as step:
        expected = time_step(run_dace_cpu, 70)
    time_step(run_dace_cpu, 70)
    programs = {each.sdfg.name.removeprefix("__field_operator_"): each for each in step.programs}
    assert {name: each.calls for name, each in programs.items()} == {"advect": 2, "mix": 1}
    first = gt4py_programs.advect_call(70, 5)[0][0].asnumpy()
    np.testing.assert_array_equal(programs["advect"].inputs["tracer"], first)

    reports = step.tune("tuned", budget=600, candidates=3)
    assert sorted(Path("tuned").absolute().glob("*.json")) == sorted(r.path for r in reports)
    assert [r.data["program"]["name"] for r in reports] == [p.sdfg.name for p in step.programs]
    sources = {remark.source for report in reports for remark in report.remarks}
    assert {source.partition(":")[0] for source in sources} - {""} == {"gt4py_programs.py"}
    np.testing.assert_allclose(time_step(tuned_backend("tuned"), 70), expected, atol=1e-12)
    assert not caplog.text


def test_a_program_is_tuned_at_the_sizes_at_which_it_takes_longest():
    program = gt4py_programs.mix.with_backend(run_dace_cpu)
    result_of(program, *gt4py_programs.mix_call(4, 2))
    with record() as step:
        for sizes in [(4, 2), *[(50_000, 40)] * 5, (5, 2)]:
            result_of(program, *gt4py_programs.mix_call(*sizes))
    (mix,) = step.programs
    assert (mix.calls, mix.inputs["heat"].shape) == (7, (50_000, 40))
    with pytest.raises(TunerError, match=r"No program could be tuned\. exact must be"):
        step.tune("tuned", exact="yes")


def test_a_short_budget_goes_to_the_program_that_takes_longest(caplog):
    with record() as step:
        time_step(run_dace_cpu, 70)
    longest, other = step.programs
    assert longest.seconds > other.seconds > 0
    (report,) = step.tune("tuned", budget=19, candidates=1)
    assert report.data["program"]["name"] == longest.sdfg.name
    assert f"before these programs were tuned: {other.sdfg.name}" in caplog.text


def test_a_program_with_a_tuned_backend_runs_but_is_not_recorded(report, caplog):
    with record() as step:
        program = gt4py_programs.mix.with_backend(tuned_backend(report))
        assert result_of(program, *gt4py_programs.mix_call(8, 3)).any()
    assert "mix is not recorded" in caplog.text
    with pytest.raises(TunerError, match="No program"):
        step.tune("tuned")


def test_mistakes_get_a_message(report):
    Path("empty").mkdir()
    Path("cut.json").write_text(report.path.read_text()[:200])
    for message, mistake in {
        "one or more reports": tuned_backend,
        "reports or their paths": lambda: tuned_backend(run_dace_cpu),
        "missing must be": lambda: tuned_backend(report, missing="skip"),
        "match must be": lambda: tuned_backend(report, match="shape"),
        "missing.json": lambda: tuned_backend("missing.json"),
        "holds no report": lambda: tuned_backend("empty"),
        "cut.json": lambda: tuned_backend("cut.json"),
        "own DaCe backends": lambda: tuned_backend(report, backend=gtx.gtfn_cpu),
        "such as run_dace_cpu": lambda: capture(gt4py_programs.mix.with_backend(gtx.gtfn_cpu)),
        "not a function": lambda: capture(cartesian.mix),
    }.items():
        with pytest.raises(TunerError, match=message):
            mistake()


def test_the_import_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gt4py", None)
    for name in [name for name in sys.modules if name.startswith("tuner.gt4py")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match=r"dace-tuner\[gt4py\]"):
        importlib.import_module("tuner.gt4py")
