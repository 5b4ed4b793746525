"""Every stored form of a pattern opens as the one of today, with all that it held."""

import json
from pathlib import Path

import pytest
from running import FIXTURES

from tuner import TunerError, export_patterns, import_patterns
from tuner.patterns.pattern import VerbatimStep
from tuner.patterns.reading import in_report, parse
from tuner.reporting import report as reports


def entries(name):
    return json.loads((FIXTURES / name).read_text())["patterns"]


def assert_holds(new, old):
    """`old` is an entry of a library of format 1 or 2."""
    assert new["ratio"] == 1 / old["speedup"] and new["release"] == old.get("release", "")
    assert new["setting"] == old["setting"] | {"proportions": {"shape": [], "strides": []}}
    assert all(new[key] == old[key] for key in ("choices", "lead", "budget"))


@pytest.mark.parametrize("name", ["patterns-v1.json", "patterns-v2.json"])
def test_an_earlier_library_is_exported_in_the_present_format(name):
    assert import_patterns(FIXTURES / name) == export_patterns("new.json") == len(entries(name))
    file = json.loads(Path("new.json").read_text())
    assert file["format_version"] == 3
    old, new = (
        sorted(each, key=lambda entry: len(entry["choices"]))
        for each in (entries(name), file["patterns"])
    )
    for pair in zip(new, old, strict=True):
        assert_holds(*pair)


@pytest.mark.parametrize("name", ["report-patterns-v1.json", "report-v2.json"])
def test_an_earlier_report_keeps_the_patterns_of_tune_and_of_tuners(name):
    found = [each.to_json() for each in in_report(reports.read(FIXTURES / name))]
    assert len(found) > 1
    for new, old in zip(found, entries(name), strict=True):
        if old["tuner"] == "tune":
            assert_holds(new, old.pop("pattern"))
        assert new.items() > old.items()


@pytest.mark.parametrize("flag", ["exact", "chaotic"])
def test_an_earlier_pattern_of_tune_stays_exact(flag):
    (pattern,) = parse([entries("report-v2.json")[0] | {flag: True}], "the fixture")
    assert (pattern.exact, pattern.chaotic) == (flag == "exact", flag == "chaotic")


def test_a_report_from_before_patterns_gives_its_candidates():
    report = reports.read(FIXTURES / "report-v1.json")
    best = in_report(report)[0]
    rewritten = [c for c in report.data["cutouts"][0]["candidates"] if c["recipe"]]
    step = min(rewritten, key=lambda c: c["ratio"])["recipe"][0]
    assert best.transform == step["transform"]
    assert best.pattern == VerbatimStep(step["address"]["check"], json.dumps(step["config"]))
    assert parse([best.to_json()], "a copy") == [best]


def test_reports_and_libraries_hold_the_same_entries():
    found = in_report(reports.read(FIXTURES / "report-v3.json"))
    assert [each.to_json() for each in found] == entries("report-v3.json")
    assert entries("patterns-v3.json") == entries("report-v3.json")[:1]
    assert import_patterns(FIXTURES / "patterns-v3.json") == 1


def test_a_library_takes_no_pattern_of_a_tuner():
    file = json.loads((FIXTURES / "patterns-v3.json").read_text())
    Path("mixed.json").write_text(json.dumps(file | {"patterns": entries("report-v3.json")}))
    with pytest.raises(TunerError, match="report to transfer"):
        import_patterns("mixed.json")
