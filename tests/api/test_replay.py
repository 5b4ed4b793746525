"""Reports: replaying them, refusing them, and the stored formats."""

import copy
import json
import sqlite3
from pathlib import Path

import dace
import pytest
from programs import (
    CodeTuner,
    count_maps,
    regions,
    scale,
    scale_inputs,
    slow_scale,
    smooth,
    two_parts,
)
from running import FIXTURES, assert_same, random_inputs, run_script

from tuner import TunerError, apply_report
from tuner.cutouts.canonical import fingerprint
from tuner.outcome import Outcome
from tuner.store import Store

#: Fuses and tiles one part of `two_parts`, and permutes and tiles the other, in one state.
REPORT = FIXTURES / "report-v1.json"


@pytest.mark.slow
def test_fuse_tile_and_permute_on_two_regions_replay_in_another_process():
    run_script(
        "from programs import two_parts\n"
        "from tuner import apply_report\n"
        "sdfg = two_parts.to_sdfg()\n"
        f"apply_report(sdfg, {str(REPORT)!r})\n"
        "sdfg.save('tuned.sdfg')\n",
        PYTHONHASHSEED="77",
    )
    original, tuned = two_parts.to_sdfg(), dace.SDFG.from_file("tuned.sdfg")
    assert len(regions(original, "state")) == 1
    ranges = {str(r.map_entry.map.range) for r in regions(tuned, "map")}
    assert ranges == {"0:N - 2:4, 0:M:8", "0:M:16, 0:N:2"}
    assert "t" not in tuned.arrays
    assert_same(original, tuned, random_inputs(tuned, N=21, M=35), random_inputs(tuned, N=5, M=3))


@pytest.mark.slow
def test_replay_keeps_references_and_works_on_a_loaded_graph():
    sdfg = dace.SDFG.from_json(two_parts.to_sdfg().to_json())
    (state,) = sdfg.states()
    apply_report(sdfg, REPORT)
    assert list(sdfg.states()) == [state]
    assert count_maps(sdfg) == 4
    with pytest.raises(TunerError, match="does not match"):
        apply_report(sdfg, REPORT)


def test_another_program_is_refused():
    with pytest.raises(TunerError, match="does not match"):
        apply_report(smooth.to_sdfg(), REPORT)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d["confirmed"][-1].update(config=[1, 2, 3]), "does not apply"),
        (lambda d: d["confirmed"][-1]["address"].update(path=[0, 9]), "no region"),
        (lambda d: d["confirmed"][-1].update(transform="os.system"), "unknown transform"),
        (lambda d: d.update(format_version=4), "format 4"),
        (lambda d: d.pop("program"), "not a report"),
    ],
)
def test_a_damaged_report_changes_nothing(damage, message):
    data = json.loads(REPORT.read_text())
    damage(data)
    Path("damaged.json").write_text(json.dumps(data))
    sdfg = two_parts.to_sdfg()
    with pytest.raises(TunerError, match=message):
        apply_report(sdfg, "damaged.json")
    assert fingerprint(sdfg) == fingerprint(two_parts.to_sdfg())


def test_cut_off_and_missing_reports():
    Path("short.json").write_bytes(REPORT.read_bytes()[:500])
    for path, message in (("short.json", "not a whole JSON"), ("none.json", "Cannot read")):
        with pytest.raises(TunerError, match=message):
            apply_report(scale.to_sdfg(), path)


@pytest.mark.slow
def test_a_custom_tuner_is_replayed_only_when_it_is_passed():
    sdfg = slow_scale()
    report = CodeTuner(sdfg, scale_inputs()).optimize()
    assert fingerprint(sdfg) == fingerprint(slow_scale())
    assert report.data["applied"] == []
    with pytest.raises(TunerError, match=r"tuners=\[CodeTuner\]"):
        apply_report(copy.deepcopy(sdfg), report)
    apply_report(sdfg, report, tuners=[CodeTuner])
    assert "spin" not in sdfg.generate_code()[0].clean_code


def test_store_format_1_opens():
    with sqlite3.connect("store.sqlite") as database:
        database.executescript((FIXTURES / "store-v1.sql").read_text())
    store = Store(Path("store.sqlite"))
    assert store.get("timed") == Outcome("ok", None, (1.0, 1.5), (2.0, 3.0), "0a1b2c3d4e5f")
    assert store.get("failed") is None, "a crash is tried again"
