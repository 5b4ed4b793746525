"""Replaying a report after the transforms have changed."""

import copy
import dataclasses
import functools
import json
import stat
from pathlib import Path

import dace
import numpy as np
import pinned_programs
import pytest
from commands import call, succeeded
from programs import N, f64, regions, scale, set_code
from running import FIXTURES, assert_same, random_inputs
from sample_reports import OLD

from tuner import TunerError, load
from tuner.api import replay
from tuner.api.migration import migrated
from tuner.api.replay import apply_report
from tuner.apply import guard
from tuner.apply.guard import ALL_TRANSFORMS
from tuner.apply.recipe import Step
from tuner.cutouts.canonical import fingerprint
from tuner.cutouts.regions import Region, address_of
from tuner.cutouts.roles import call_fingerprint
from tuner.files import functions
from tuner.patterns import partition
from tuner.reporting import report as reports
from tuner.reporting.recipes import flattened
from tuner.transforms import TRANSFORMS
from tuner.transforms.graph.tile import TILE
from tuner.tuners.replay import replayed

RELEASED = FIXTURES / "released"


@dace.program
def gather(a: f64[N], index: dace.int64[N], b: f64[N]):
    for i in dace.map[0:N]:
        b[i] = a[index[i]]


def tiling(sdfg):
    return Step("tile", address_of(regions(sdfg, "map")[0]), [4])


def write_report(sdfg, steps=None, *, is_old=False):
    """Returns the tuned program."""
    steps, data = steps or [tiling(sdfg)], json.loads(OLD.read_text())
    data["program"] |= {"fingerprint": fingerprint(sdfg), "symbols": {"N": 50}}
    data["confirmed"] = [step.to_json() for step in steps]
    result = replayed(sdfg, steps, ALL_TRANSFORMS)
    if not is_old:
        data["format_version"], data["program"]["call_fingerprint"] = 2, call_fingerprint(sdfg)
    reports.write(
        data, Path("out.json"), None if is_old else result, guard.versions(data["confirmed"])
    )
    return result


def change_tiling(monkeypatch, rewrite, version=TILE.version):
    changed = dataclasses.replace(TILE, rewrite=rewrite, version=version)
    for table in (TRANSFORMS, ALL_TRANSFORMS):
        monkeypatch.setitem(table, "tile", changed)


def wider(region, config):
    TILE(region, [8])


def wrong(region, config):
    set_code(region, "y = 3 * x;")


def test_only_a_result_that_may_differ_is_run(monkeypatch):
    checked = []
    monkeypatch.setattr(replay, "fault_in", lambda *arguments: checked.append(arguments))
    result = write_report(scale.to_sdfg())
    assert reports.read("out.json").data["tuned"]["versions"] == {"tile": TILE.version}
    assert call_fingerprint(dace.SDFG.from_file("out.json.sdfgz")) == call_fingerprint(result)
    apply_report(sdfg := scale.to_sdfg(), "out.json")
    assert not checked and fingerprint(sdfg) == fingerprint(result)
    with monkeypatch.context() as later:
        change_tiling(later, TILE.rewrite, TILE.version + 1)
        apply_report(scale.to_sdfg(), "out.json")
    change_tiling(monkeypatch, wider)
    apply_report(scale.to_sdfg(), "out.json")
    assert len(checked) == 2


@pytest.mark.slow
def test_another_result_is_handed_out_only_if_it_is_right(monkeypatch):
    confirmed = write_report(scale.to_sdfg())
    change_tiling(monkeypatch, wider)
    apply_report(sdfg := scale.to_sdfg(), "out.json")
    assert str(regions(sdfg, "map")[0].map_entry.map.range) == "0:N:8"

    change_tiling(monkeypatch, wrong)
    with pytest.warns(UserWarning, match="fails its check .wrong.* saved with the report"):
        apply_report(sdfg := scale.to_sdfg(), "out.json")
    assert fingerprint(sdfg) == fingerprint(confirmed)

    scale.to_sdfg().save("out.json.sdfgz", compress=True)
    with pytest.raises(TunerError, match="fails its check"):
        apply_report(sdfg := scale.to_sdfg(), "out.json")
    assert fingerprint(sdfg) == fingerprint(scale.to_sdfg())


@pytest.mark.slow
def test_both_branches_of_an_old_size_guard_are_run(monkeypatch):
    sdfg = scale.to_sdfg()
    config = {"sizes": {"N": 50}, "fast": [], "general": [tiling(sdfg).to_json()]}
    write_report(sdfg, [Step("specialize", address_of(Region(sdfg)), config)], is_old=True)
    change_tiling(monkeypatch, wrong)
    with pytest.raises(TunerError, match="at other sizes, wrong"):
        apply_report(sdfg, "out.json")


@pytest.mark.slow
def test_a_program_with_an_index_array_replays_with_or_without_inputs(monkeypatch):
    confirmed = write_report(gather.to_sdfg())
    Path("old.json").write_text(json.dumps(without_record(reports.read("out.json").data)))
    change_tiling(monkeypatch, wider)
    apply_report(sdfg := gather.to_sdfg(), "out.json")
    assert fingerprint(sdfg) == fingerprint(confirmed)
    with pytest.warns(UserWarning, match="was not run.*'index'.*inputs="):
        apply_report(unchecked := gather.to_sdfg(), "old.json")
    apply_report(sdfg := gather.to_sdfg(), "out.json", inputs=random_inputs(sdfg, N=20))
    assert fingerprint(sdfg) == fingerprint(unchecked) != fingerprint(confirmed)


def without_record(data):
    return {key: value for key, value in data.items() if key != "tuned"}


def test_the_saved_program_does_not_serve_one_with_swapped_arguments(monkeypatch):
    write_report(scale.to_sdfg())
    swapped = scale.to_sdfg()
    for old, new in ("ac", "ba", "cb"):
        swapped.replace(old, new)
    monkeypatch.setattr(replay, "fault_in", lambda *_: "wrong")
    with pytest.raises(TunerError, match="fails its check"):
        apply_report(swapped, "out.json")


@pytest.mark.slow
def test_an_old_report_of_a_plain_function_gives_the_mended_program():
    Path("model.py").write_text(
        "import numpy as np\ndef floor(a, b, low=0.5):\n    b[:] = np.maximum(a, low)\n"
    )
    data = {"a": np.array([np.nan, 0, 1] * 9), "b": np.zeros(27)}
    np.savez("data.npz", **data)
    unmended = dace.program(functions.read(Path("model.py"), "floor")).to_sdfg(**data)
    write_report(unmended, is_old=True)
    succeeded(call("apply", "model.py:floor", "out.json", "--inputs", "data.npz", "-o", "t.sdfg"))
    result = load("t.sdfg")
    assert str(regions(result, "map")[0].map_entry.map.range) == "0:27:4"
    result(**data)
    np.testing.assert_array_equal(data["b"][:3], [np.nan, 0.5, 1])


def with_lost_addresses(name):
    report = reports.read(RELEASED / f"{name}.json")
    for step in flattened(report.data["confirmed"]):
        if step["transform"] not in ("specialize", "motifs", "split_states"):
            step["address"]["path"] = [99]
    return report


def names_in(steps):
    return [step["transform"] for step in flattened(steps)]


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("stencils",) * 2,
        ("product",) * 2,
        ("kernels-libraries", "kernels"),
        ("kernels-dace", "crosswise"),
    ],
)
def test_a_recipe_without_its_addresses_is_made_anew(name, program):
    report, sdfg = with_lost_addresses(name), getattr(pinned_programs, program).to_sdfg()
    steps = migrated(sdfg, report, [])
    assert names_in([step.to_json() for step in steps]) == names_in(report.data["confirmed"])
    replayed(sdfg, steps, ALL_TRANSFORMS)


@pytest.mark.slow
def test_motifs_are_made_anew_in_their_old_places_or_in_new_ones(monkeypatch):
    report, sdfg = with_lost_addresses("repeats"), pinned_programs.repeats.to_sdfg()
    (undivided,) = migrated(sdfg, report, [])
    assert len(undivided.config["places"]) == 1
    assert "fuse_on_the_fly" in names_in([undivided.to_json()])

    monkeypatch.setattr(partition, "_LARGE", 10)
    monkeypatch.setattr(partition, "splits", functools.partial(partition.splits, above=10))
    steps = [step.to_json() for step in migrated(sdfg, report, [])]
    assert steps[-1]["config"]["places"] == report.data["confirmed"][-1]["config"]["places"]
    assert names_in(steps) == names_in(report.data["confirmed"])


@pytest.mark.slow
def test_a_recipe_that_was_made_anew_is_applied():
    original = pinned_programs.crosswise.to_sdfg()
    with pytest.warns(UserWarning, match="no region.*made anew"):
        apply_report(sdfg := copy.deepcopy(original), with_lost_addresses("layout"))
    assert any(desc.strides == (1, N) for desc in sdfg.arrays.values() if desc.transient)
    assert_same(original, sdfg, random_inputs(original, N=9, M=7))


def test_a_report_and_its_program_replace_only_their_like_and_stay_private():
    Path("out.json").write_text('{"my": "settings"}')
    for attempt in (
        lambda: reports.prepare_path("out.json", ""),
        lambda: write_report(scale.to_sdfg()),
    ):
        with pytest.raises(TunerError, match="is not a report"):
            attempt()
    assert Path("out.json").read_text() == '{"my": "settings"}'

    Path("out.json").write_bytes(OLD.read_bytes())
    Path("out.json").chmod(0o600)
    write_report(scale.to_sdfg())
    assert [stat.S_IMODE(path.stat().st_mode) for path in Path().glob("out.*")] == [0o600] * 2

    Path("out.json.sdfgz").write_text("my notes")
    write_report(scale.to_sdfg())
    assert Path("out.json.sdfgz").read_text() == "my notes"
    assert "is not an SDFG" in reports.read("out.json").data["summary"]["notes"][-1]
