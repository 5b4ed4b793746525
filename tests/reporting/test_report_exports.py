"""A report as a table, as CSV and as T4, and the estimates that the page draws."""

import csv
import io
import json

import pytest
from running import FIXTURES
from sample_reports import (
    HOSTILE,
    HOSTILE_SHOWN,
    OLD,
    many_cutouts,
    real_run,
    saved,
    with_all_fields,
    with_text_everywhere,
)

from tuner.reporting import estimates, exports
from tuner.reporting import report as reports


@pytest.mark.slow
def test_a_run_with_hostile_names_runs_none_and_reports_all():
    data, files = real_run()
    assert [file for file in files if not file.startswith("reports/programs_scale-")] == []
    assert saved(data).data == data
    (cutout,) = data["cutouts"]
    assert cutout["winner"] == HOSTILE
    (change,) = data["changes"]
    assert "+    b[i] = 2 * a[i]; /* <b id='made'> */" in change["diff"].splitlines()
    before, after = (data["profile"][side][0] for side in ("before", "after"))
    assert before["label"] == after["label"] == cutout["label"]
    assert after["ms"] < before["ms"]


def test_the_table_holds_no_control_character():
    text = str(saved(with_text_everywhere("\x1b[2J\r\u202e\ud800\n")))
    assert text.replace("\n", "").isprintable()
    assert len(text.splitlines()) == len(str(saved(with_text_everywhere("x"))).splitlines())
    assert "\\x1b[2J" in text


def test_the_table_of_many_cutouts_is_short():
    lines = str(saved(many_cutouts(60))).splitlines()
    assert len(lines) <= 12
    assert lines[3].startswith("a.py:0 (21% of the time): ") and lines[3].endswith(
        "faster. tile 2."
    )
    assert "... and 57 more regions: 61% of the time, 57 with a winner" in lines


def test_csv_has_a_row_for_each_candidate():
    data = real_run()[0]
    rows = list(csv.DictReader(io.StringIO(exports.csv(saved(data)))))
    found = data["cutouts"][0]["candidates"]
    assert [row["status"] for row in rows] == [c["status"] for c in found]
    assert [float(row["ratio"]) if row["ratio"] else None for row in rows] == [
        c["ratio"] for c in found
    ]
    (best,) = (row for row in rows if row["winner"] == "1")
    assert best["key"] == "'" + HOSTILE_SHOWN.replace(";@", ";'@")
    assert json.loads(best["config"].replace("'", "")) == HOSTILE


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-A1", "@SUM(1)", " =1", "\t=1", "\r=1", "a\n=1", 'a";=1', "\uff1d1"]
)
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_no_cell_is_a_formula_wherever_a_spreadsheet_splits(text, separator):
    content = exports.csv(saved(with_text_everywhere(text)))
    rows = list(csv.reader(io.StringIO(content, newline=""), delimiter=separator))
    assert len(content.splitlines()) == 4
    assert not [c for row in rows for c in row if c.strip().startswith(tuple("=+-@\uff1d"))]


def test_t4_tells_each_outcome_in_its_own_words():
    data = real_run()[0]
    t4 = exports.t4(saved(data))
    assert (t4["schema_version"], t4["metadata"]["timeunit"]) == ("1.0.0", "milliseconds")
    results = {result["configuration"]["candidate"]: result for result in t4["results"]}
    assert {key: (r["invalidity"], r["correctness"]) for key, r in results.items()} == {
        "baseline": ("correct", 1),
        HOSTILE: ("correct", 1),
        "wrong": ("correctness", 0),
        "broken": ("compile", 0),
        "crashes": ("runtime", 0),
        "refused": ("constraints", 0),
    }
    for candidate in data["cutouts"][0]["candidates"]:
        result = results[candidate["key"]]
        values = {m["name"]: m["value"] for m in result["measurements"]}
        assert result["times"]["runtimes"] == candidate["samples_ms"]
        assert all(isinstance(value, int | float | str) for value in values.values())
        if candidate["status"] == "ok":
            assert values[result["objectives"][0]] == candidate["median_ms"]
        else:
            assert values["time"].endswith("Config")
            assert values["reason"] == candidate["reason"]


def test_t4_leaves_out_what_was_only_built():
    data = with_all_fields()
    data["cutouts"][0]["candidates"][1] |= {"status": "built", "median_ms": None, "ratio": None}
    assert [r["invalidity"] for r in exports.t4(saved(data))["results"]] == ["correct", "compile"]


def cutout(label, share, *timed):
    candidates = [
        {"key": str(ratio), "status": "ok", "ratio": ratio, "seconds": seconds}
        for seconds, ratio in timed
    ]
    return {"label": label, "share": share, "candidates": candidates}


def test_the_best_so_far_weighs_each_region_by_its_share():
    cutouts = [
        cutout("a", 0.5, (1, 0.5), (3, 1.5), (4, 0.2)),
        cutout("b", 0.25, (2, 0.2)),
        cutout("a (round 2)", 0.5, (5, 0.5)),
    ]
    trials = estimates.trials({"cutouts": cutouts})
    assert [1 / t.speedup for t in trials] == pytest.approx([0.75, 0.55, 1.05, 0.4, 0.3])
    assert [1 / t.best for t in trials] == pytest.approx([0.75, 0.55, 0.55, 0.4, 0.3])


@pytest.mark.parametrize("is_motif", [False, True])
def test_only_confirmed_winners_shorten_the_profile(is_motif):
    data = json.loads(OLD.read_text())
    first = data["cutouts"][0]
    if is_motif:
        config = {"places": [], "recipes": [data["confirmed"]]}
        data["confirmed"] = [data["confirmed"][0] | {"transform": "motifs", "config": config}]
    second = json.loads(json.dumps(first).replace("fuse_on_the_fly", "other")) | {"label": "b"}
    data["cutouts"].append(second)
    profile = estimates.profile(data)
    assert sum(part["ms"] for part in profile["before"]) == pytest.approx(0.2755605)
    ratios = [a["ms"] / b["ms"] for a, b in zip(profile["after"], profile["before"], strict=True)]
    assert ratios == pytest.approx([first["candidates"][1]["ratio"], 1, 1])


def test_the_regions_of_a_joined_tuner_do_not_hide_the_whole_program():
    summary = str(reports.read(FIXTURES / "report-v3.json"))
    assert "(round 2) (100% of the time)" in summary
    assert "... and 1 more regions: 29% of the time, 0 with a winner" in summary
