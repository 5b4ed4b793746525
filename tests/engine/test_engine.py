"""Whole runs: statuses, the store, applying, the report."""

import json
import math
import os
import sqlite3
from pathlib import Path

import dace
import jsonschema
import numpy as np
import psutil
import pytest
from programs import (
    SLOW,
    CodeTuner,
    N,
    candidates,
    f64,
    regions,
    scale,
    scale_inputs,
    set_code,
    slow_scale,
)
from running import ROOT, assert_same

from tuner import CutoutTuner, Illegal, MapTilingTuner, TunerError
from tuner.cutouts.canonical import fingerprint
from tuner.engine import inputs
from tuner.measure import machine
from tuner.measure import measurer as measuring
from tuner.measure.batch import Effort
from tuner.measure.runner import Runner

pytestmark = pytest.mark.slow

FAULTS = {
    "fast": ("y = 2 * x;", "ok"),
    "wrong": ("y = 2.000001 * x;", "wrong"),
    "nan": ("y = i == 3 ? NAN : 2 * x;", "wrong"),
    "syntax": ("y = 2 * ;", "build_failed"),
    "unlinked": ("extern double missing(double); y = missing(x);", "build_failed"),
    "segfault": ("y = *(volatile double *)0;", "crashed"),
    "exits": ("exit(0);", "crashed"),
    "hangs": ("while (*(volatile double *)&x > 0) {}", "timeout"),
    "crashes later": ("static int n = 0; if (i == 0 && ++n > 2) abort(); y = 2 * x;", "crashed"),
    "wrong later": ("static int n = 0; y = (i == 0 && ++n > 2) ? 0 : 2 * x;", "wrong"),
    "spoils input": ("y = 2 * x; a[i] = 0;", "wrong"),
    "overruns": ("y = 2 * x; b[N] = 1;", "wrong"),
    "prints": ('if (i == 0) puts("noise"); ' + SLOW, "ok"),
}


@pytest.mark.usefixtures("one_thread")
def test_each_failure_gets_its_status_and_the_run_goes_on():
    sdfg, inputs = slow_scale(), scale_inputs()
    codes = {key: code for key, (code, _) in FAULTS.items()}
    earlier = set(psutil.Process().children())
    report = CodeTuner(sdfg, inputs, codes).optimize(apply=True, timeout=0.5)
    found = candidates(report)
    assert {key: found[key]["status"] for key in FAULTS} == {k: s for k, (_, s) in FAULTS.items()}
    assert "out of bounds" in found["overruns"]["reason"]
    (label,) = report
    assert report[label]["hangs"] == math.inf > report[label]["baseline"] > report[label]["fast"]
    assert CutoutTuner.top_k_configs(report, k=1) == [(label, "fast")]
    assert [step["config"] for step in report.data["applied"]] == ["fast"]
    assert len(found["prints"]["samples_ms"]) < 30
    assert_same(scale.to_sdfg(), sdfg, scale_inputs(7))

    def refuse(constant):
        raise AssertionError(constant)

    saved = json.loads(report.path.read_text(), parse_constant=refuse)
    jsonschema.validate(saved, json.loads((ROOT / "reports" / "schema.json").read_text()))
    assert report.path.parent == Path("reports").absolute()
    assert saved["cutouts"][0]["source"]["file"].endswith("programs.py")
    assert not inputs["b"].any()
    assert not list(machine.private_folder().glob("run-*"))
    assert not Path("_dacegraphs/invalid.sdfgz").exists()
    assert set(psutil.Process().children()) <= earlier


class Rewrites(CutoutTuner):
    def space(self, cutout):
        return ["nothing", "skips", "refuses", "raises", "invalid", "retypes", "needs symbol"]

    def rewrite(self, region, config):
        scope = region.map_entry.map
        if config == "skips":
            scope.range = dace.subsets.Range.from_string("0:N-1")
        elif config == "needs symbol":
            region.sdfg.add_symbol("K", dace.int64)
            scope.range = dace.subsets.Range.from_string("K:N")
        elif config == "refuses":
            raise Illegal("not today")
        elif config == "raises":
            raise KeyError("oops")
        elif config == "invalid":
            region.state.add_access("a")
        elif config == "retypes":
            region.sdfg.arrays["a"].dtype = dace.float32


def test_bad_rewrites_and_a_skipped_element_that_already_holds_the_answer():
    sdfg, inputs = scale.to_sdfg(), scale_inputs()
    inputs["b"] = 2 * inputs["a"]
    before, files = fingerprint(sdfg), set(Path().rglob("*"))
    report = Rewrites(sdfg, inputs).optimize(apply=True)
    found = candidates(report)
    statuses = [candidate["status"] for candidate in found.values()]
    assert sorted(statuses) == ["build_failed", *["illegal"] * 4, "ok", "ok", "wrong"]
    assert found["skips"]["status"] == "wrong"
    assert found["refuses"]["reason"] == "not today"
    assert report.data["summary"]["result"].startswith("no gain")
    assert (report.data["applied"], report.speedup, fingerprint(sdfg)) == ([], 1.0, before)
    assert set(Path().rglob("*")) - files == {Path("reports"), Path("reports") / report.path.name}


def test_in_place_kernels_start_from_the_same_data_and_keep_nan():
    @dace.program
    def in_place(a: f64[N]):
        for i in dace.map[0:N]:
            with dace.tasklet:
                x << a[i]  # noqa: F821
                y >> a[i]  # noqa: F821
                y = x + 10  # noqa: F821, F841

    codes = {
        "guarded": "if (x > 5 && x < INFINITY) abort(); y = x + 10;",
        "drops nan": "y = x == x ? x + 10 : 0;",
    }
    inputs = {"a": np.array([1, np.nan, 2, np.inf])}
    found = candidates(CodeTuner(in_place.to_sdfg(), inputs, codes).optimize())
    assert [found[key]["status"] for key in codes] == ["ok", "wrong"]
    assert 0 < found["guarded"]["median_ms"] != round(found["guarded"]["median_ms"], 3)


@pytest.mark.usefixtures("one_thread")
def test_a_winner_that_is_wrong_on_later_visits_is_caught_on_the_whole_program():
    @dace.program
    def repeated(a: f64[N]):
        for _ in range(3):
            for i in dace.map[0:N]:
                with dace.tasklet:
                    x << a[i]  # noqa: F821
                    y >> a[i]  # noqa: F821
                    y = 2 * x  # noqa: F821, F841

    sdfg = repeated.to_sdfg()
    set_code(regions(sdfg, "map")[0], SLOW)
    report = CodeTuner(sdfg, {"a": np.ones(200)}, {"constant": "y = 2;"}).optimize(apply=True)
    assert report.data["cutouts"][0]["winner"] == "constant"
    assert "wrong" in report.data["summary"]["result"]
    assert report.data["applied"] == []


def test_a_repeat_builds_nothing_and_only_its_own_environment_shares_timings(monkeypatch):
    def run(inputs):
        report = CodeTuner(slow_scale(), inputs).optimize()
        return report.data["summary"]["built"], candidates(report)["fast"]["batch"]

    built, batch = run(scale_inputs())
    assert built > 0
    assert run(scale_inputs() | {"a": np.ones(200)}) == (0, batch)
    assert run(scale_inputs(300))[1] != batch
    with dace.config.set_temporary("compiler", "linker", "args", value="-Wl,-O1"):
        built, other = run(scale_inputs())
        assert built > 0 and other != batch
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    built, other = run(scale_inputs())
    assert built == 0 and other != batch


@pytest.mark.usefixtures("one_thread")
def test_stored_timings_do_not_vouch_for_new_data():
    codes = {"positive only": "y = 2 * fabs(x);"}
    assert CodeTuner(slow_scale(), scale_inputs(), codes).optimize().speedup > 1
    negative = scale_inputs() | {"a": -np.ones(200)}
    report = CodeTuner(slow_scale(), negative, codes).optimize(apply=True)
    assert "wrong" in report.data["summary"]["result"]
    assert report.data["applied"] == []


def test_other_index_arrays_are_measured_again():
    @dace.program
    def gather(index: dace.int32[N], a: f64[N], b: f64[N]):
        for i in dace.map[0:N]:
            b[i] = a[index[i]]

    def batch(index):
        report = MapTilingTuner(gather.to_sdfg(), {"index": index.astype(np.int32)}).optimize(2)
        assert {candidate["status"] for candidate in candidates(report).values()} == {"ok"}
        return candidates(report)["baseline"]["batch"]

    order = np.arange(5000)
    assert batch(order) == batch(order) != batch(order[::-1])


@pytest.mark.usefixtures("one_thread")
def test_equal_cutouts_are_tuned_once_hot_ones_first_and_all_get_the_winner():
    @dace.program
    def several(a: f64[N], b: f64[N], c: f64[N], d: f64[3], e: f64[3]):
        scale(d, e)
        scale(a, b)
        for _ in range(50):
            scale(b, c)

    sdfg = several.to_sdfg()
    for region in regions(sdfg, "map"):
        set_code(region, SLOW)
    report = CodeTuner(sdfg, {"N": 200}).optimize(apply=True)
    hot, cold = report.data["cutouts"]
    assert (hot["execution_count"], len(hot["occurrences"]), cold["execution_count"]) == (51, 2, 1)
    assert hot["share"] > cold["share"]
    assert report.data["program"]["inputs"] == "random"
    assert {place["label"] for place in hot["occurrences"]} <= {
        c.label for c in CodeTuner(sdfg).cutouts()
    }
    assert len(report.data["applied"]) == 2 + bool(cold["winner"])


def test_constants_and_global_code_of_one_candidate_do_not_reach_another():
    class Constants(CutoutTuner):
        def space(self, cutout):
            return [[how, value] for how in ("constant", "macro") for value in (2, 3, 4, 5)]

        def rewrite(self, region, config):
            if config[0] == "constant":
                region.sdfg.add_constant("FACTOR", config[1])
            else:
                region.sdfg.append_global_code(f"#define FACTOR {config[1]}")
            set_code(region, "y = FACTOR * x;")

    found = candidates(Constants(scale.to_sdfg(), scale_inputs()).optimize(2))
    assert [c["status"] for c in found.values()] == ["ok", *["ok", "wrong", "wrong", "wrong"] * 2]


def test_a_spent_budget_is_reported():
    report = CodeTuner(slow_scale(), scale_inputs()).optimize(apply=True, budget=0.01)
    assert [entry["reason"] for entry in report.data["skipped"]] == ["the budget ran out first"]
    assert "ran out" in str(report)


def test_regions_with_side_effects_are_skipped():
    sdfg = scale.to_sdfg()
    next(n for n, _ in sdfg.all_nodes_recursive() if hasattr(n, "side_effects")).side_effects = True
    (skipped,) = CodeTuner(sdfg, scale_inputs()).optimize().data["skipped"]
    assert "side effects" in skipped["reason"]


def test_a_program_that_crashes_is_an_error():
    sdfg = scale.to_sdfg()
    set_code(regions(sdfg, "map")[0], "abort();")
    with pytest.raises(TunerError, match=r"unchanged program.*crashed"):
        CodeTuner(sdfg, scale_inputs()).optimize()


def test_an_interrupt_while_applying_changes_nothing():
    sdfg = slow_scale()

    class Interrupted(CodeTuner):
        def rewrite(self, region, config):
            super().rewrite(region, config)
            if region.sdfg is sdfg:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Interrupted(sdfg, scale_inputs()).optimize(apply=True)
    assert fingerprint(sdfg) == fingerprint(slow_scale())
    sdfg.validate()


@pytest.mark.parametrize("damage", ["garbage", "newer"])
def test_an_unusable_store_is_named_and_left_alone(damage):
    path = Path(os.environ["TUNER_CACHE_DIR"]) / "store.sqlite"
    path.parent.mkdir()
    if damage == "garbage":
        path.write_bytes(b"not a database" * 100)
    else:
        sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    content = path.read_bytes()
    with pytest.raises(TunerError, match=r"store.sqlite"):
        CodeTuner(scale.to_sdfg(), scale_inputs()).optimize()
    assert path.read_bytes() == content


def test_each_worker_gets_whole_batches_with_their_own_baseline(monkeypatch):
    monkeypatch.setattr(measuring, "BATCH_SIZE", 2)
    sdfg, variants = scale.to_sdfg(), {}
    for name, code in {"a": "x + x", "b": "3 * x", "c": "x * 2.0", "d": "4 * x / 2"}.items():
        variants[name] = scale.to_sdfg()
        set_code(regions(variants[name], "map")[0], f"y = {code};")
    with measuring.open_measurer(sdfg) as measurer:
        measurer.runners += [Runner(measurer.scratch), Runner(measurer.scratch)]
        monkeypatch.setattr("tuner.measure.requests._only_launches", lambda _: True)
        dataset = inputs.check(sdfg, scale_inputs()).dataset(sdfg, measurer.scratch)
        request = measuring.Request(measuring.Subject(sdfg, dataset, "scale"), variants)
        found = {}
        for _, batch in measurer.measure([request], Effort(2), ""):
            found |= batch
            assert len(list(measurer.scratch.glob("worker-*"))) == 2 * bool(batch)
    assert [outcome.status for outcome in found.values()] == ["ok", "wrong", "ok", "ok"]
    assert found["a"].batch != found["c"].batch == found["d"].batch
