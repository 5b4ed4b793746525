"""No command replaces a file of another kind, or a result with a run that has none."""

import gzip
from pathlib import Path

import pytest
from commands import call, refusal, succeeded
from programs import scale, smooth
from running import ROOT

from tuner.files import sdfgs
from tuner.reporting import report as reports

REPORT = ROOT / "tests" / "fixtures" / "report-v1.json"


@pytest.mark.parametrize(
    ("command", "content"),
    [
        ("run scale.sdfg -D N=8 -o mine.sdfg", b'{"type": "notes"}'),
        ("run scale.sdfg -D N=8 -o mine.sdfgz", gzip.compress(b"results", mtime=0)),
        ("run scale.sdfg -D N=8 --html index.html", b"<!doctype html><title>Home</title>"),
        ("transfer scale.sdfg REPORT -o mine.sdfg", b"\x1f\x8b damaged"),
        ("report REPORT --html index.html", b"<html>"),
        ("report REPORT --html new.html --csv stations.csv", b"region,rain\nAlps,3\n"),
        ("report REPORT --t4 other.json", b'{"schema_version": "1.0.0", "results": []}'),
    ],
)
def test_a_file_of_another_kind_is_refused_before_any_work(command, content):
    scale.to_sdfg().save("scale.sdfg")
    arguments = [REPORT if word == "REPORT" else word for word in command.split()]
    (file := Path(arguments[-1])).write_bytes(content)
    assert f"{file} exists and is not" in refusal(call(*arguments))
    assert file.read_bytes() == content
    assert {path.name for path in Path().iterdir()} == {"scale.sdfg", file.name}


def test_our_own_views_are_replaced_and_stay_private():
    command = ["report", REPORT, "--html", "a.html", "--csv", "a.csv", "--t4", "a.json"]
    succeeded(call(*command))
    first = {path: path.read_bytes() for path in Path().iterdir()}
    for path, content in first.items():
        path.write_bytes(content + b"edited")
        path.chmod(0o600)
    succeeded(call(*command))
    assert {path: path.read_bytes() for path in Path().iterdir()} == first
    assert {path.stat().st_mode & 0o777 for path in first} == {0o600}


@pytest.fixture
def without_gain(monkeypatch):
    """Runs a command whose tuning ends without a gain, and with this summary."""
    scale.to_sdfg().save("scale.sdfg")

    def run(**summary):
        report = reports.read(REPORT)
        report.data |= {"confirmed": [], "applied": []}
        report.data["summary"] |= summary
        monkeypatch.setattr("tuner.transfer", lambda *_, **__: report)
        return call("transfer", "scale.sdfg", REPORT, "-o", "tuned.sdfg", "--html", "page.html")

    return run


@pytest.mark.parametrize(
    ("summary", "status"), [({}, 3), ({"tried": False}, 3), ({"notes": ["interrupted"]}, 130)]
)
def test_a_run_without_a_gain_keeps_an_earlier_result(without_gain, summary, status):
    smooth.to_sdfg().save("tuned.sdfg")
    succeeded(call("report", REPORT, "--html", "page.html"))
    before = {name: Path(name).read_bytes() for name in ("tuned.sdfg", "page.html")}
    result = without_gain(**summary)
    assert result.returncode == status
    assert "Program:" not in result.stdout
    for name, content in before.items():
        assert Path(name).read_bytes() == content
        assert f"{name} stays as it was" in result.stderr


def test_the_unchanged_program_is_saved_where_nothing_is_lost(without_gain):
    for _ in range(2):
        succeeded(without_gain())
    assert sdfgs.read(Path("tuned.sdfg")).name == scale.name
    result = without_gain(tried=False)
    assert (result.returncode, result.stderr) == (3, "Nothing could be tried.\n")
