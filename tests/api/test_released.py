"""Files that the first release wrote must keep working, whatever becomes of the transforms.

Its own stages and writer made them. The reports' timings and the GPU's name are made up.
"""

import contextlib
import copy
import json
import sqlite3
from pathlib import Path

import numpy as np
import pinned_programs as programs
import pytest
from gpu_builds import generated
from running import FIXTURES, compiled, random_inputs

from tuner import export_patterns, import_patterns
from tuner.api import replay
from tuner.api.replay import apply_report
from tuner.apply import protection
from tuner.cutouts.canonical import fingerprint
from tuner.measure import device
from tuner.patterns import library
from tuner.reporting import report as reports
from tuner.reporting.recipes import flattened
from tuner.store import Store, cache_folder

RELEASED = FIXTURES / "released"
ON_CPU = {
    **{name: name for name in ("time_steps", "stencils", "columns", "rows", "sums", "product")},
    **{"repeats": "repeats", "layout": "crosswise", "fusion": "crosswise"},
}
ON_GPU = {"kernels": "kernels", "kernels-libraries": "kernels", "kernels-dace": "crosswise"}


def by_numpy(name, data):
    """What each program computes, apart from DaCe."""
    a = data.get("a")
    if name == "columns":
        x, r = data["x"], data["r"]
        for k in range(2, data["M"]):
            through = np.exp(-a[:, k] * a[:, k - 2])
            x[:, k] = x[:, k - 1] * through + np.sqrt(x[:, k - 2]) * (1.0 - through)
        return {"total": data["total"] + (a * a).sum(1), "r": r - np.outer(r[:, 1], r[0]), "x": x}
    if name == "time_steps":
        programs.time_steps.f(a, data["b"])
        return {"a": a, "b": data["b"]}
    if name == "stencils":
        data["b"][1:-1] = np.exp(-a[2:]) + np.exp(-a[:-2])
        return {"b": data["b"], "d": data["c"].T + 1}
    if name == "rows":
        data["c"][:, 1:] = 0.5 * (a @ data["b"])[:, 1:]
        return {"c": data["c"], "d": np.exp(-a) - np.exp(-a[:, ::-1])}
    if name == "sums":
        return {"least": a.min(1), "c": a + data["b"].T}
    if name == "product":
        return {"y": 2 * a @ data["x"] + data["y"], "z": data["z"] + a.sum(1)}
    if name == "crosswise":
        return {"b": 2 * a.T + 1, "c": 2 * a.T - 1}
    for plane in data["q"]:
        programs._blur.f(plane)
    return {"q": data["q"]}


def is_rewritten(sdfg, original):
    """By more than the tests that go around every result of `tune`."""
    idle = copy.deepcopy(original)
    protection.protect(idle, original)
    return fingerprint(sdfg) not in (fingerprint(original), fingerprint(idle))


def test_the_reports_cover_every_transform_of_that_release():
    saved = [reports.read(RELEASED / f"{name}.json") for name in ON_CPU | ON_GPU]
    steps = [step for report in saved for step in flattened(report.data["confirmed"])]
    assert len({step["transform"] for step in steps}) == 36
    assert all(report.data == json.loads(report.path.read_text()) for report in saved)
    assert all(report.html() and str(report) for report in saved)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*made anew")
@pytest.mark.parametrize(("report", "name"), ON_CPU.items())
def test_a_report_replays_to_a_right_program(report, name, monkeypatch):
    # Our own check would build each program twice more.
    monkeypatch.setattr(replay, "fault_in", lambda *_: None)
    original = getattr(programs, name).to_sdfg()
    apply_report(sdfg := copy.deepcopy(original), RELEASED / f"{report}.json")
    assert is_rewritten(sdfg, original)
    program = compiled(sdfg)
    for sizes in ({"N": 300, "M": 200}, {"N": 37, "M": 5}):
        data = random_inputs(original, **sizes)
        expected = by_numpy(name, copy.deepcopy(data))
        program(**data)
        for array, values in expected.items():
            np.testing.assert_allclose(data[array], values, 1e-10, 1e-12, err_msg=array)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*made anew")
@pytest.mark.parametrize(("report", "name"), ON_GPU.items())
def test_a_report_for_a_gpu_replays_without_one(report, name, monkeypatch):
    monkeypatch.setattr(device, "_query", lambda _: "there is none")
    sdfg = getattr(programs, name).to_sdfg()
    with pytest.warns(UserWarning, match="was not run.* CUDA device"):
        apply_report(sdfg, RELEASED / f"{report}.json")
    sdfg.validate()
    assert "__global__" in generated(sdfg, gpu_events=False).device_code


def test_a_store_opens_whole_and_exports_no_name():
    with contextlib.closing(sqlite3.connect(cache_folder() / "store.sqlite")) as database:
        database.executescript((RELEASED / "store.sql").read_text())
        rows = dict(database.execute("SELECT key, outcome FROM outcomes"))
    store = Store(cache_folder() / "store.sqlite")
    assert len(rows) > 3
    assert all(list(store.get(k).samples_ms) == json.loads(rows[k])["samples_ms"] for k in rows)
    assert export_patterns("new.json") == 1
    assert "unpublished" in (RELEASED / "store.sql").read_text()
    assert "unpublished" not in Path("new.json").read_text()


def test_a_pattern_file_opens_whole():
    assert import_patterns(RELEASED / "patterns.json") == 1
    (pattern,) = library.stored(Store(cache_folder() / "store.sqlite"))
    (fields,) = json.loads((RELEASED / "patterns.json").read_text())["patterns"]
    new = pattern.to_json()
    assert new["ratio"] == 1 / fields["speedup"] and not new["release"]
    assert new["setting"].items() > fields["setting"].items()
    assert all(new[key] == fields[key] for key in ("choices", "lead", "budget"))
