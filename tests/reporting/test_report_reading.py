"""Reading a report's file: as people bring it, damaged, too large, or something else."""

import gzip
import json
import math
import pickle
from pathlib import Path

import pytest
from sample_reports import HOSTILE, OLD, OLD_TUNE, leaves, put, saved, with_all_fields

from tuner import TunerError
from tuner.reporting import exports, reading
from tuner.reporting import report as reports

TEXT = OLD.read_text()


def refusal(path):
    with pytest.raises(TunerError) as caught:
        reports.read(path)
    message = str(caught.value)
    assert len(message) < 500
    assert message.isprintable()
    return message


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace('"summary"', '"Summary"').replace('"median_ms"', '"MEDIAN_MS"').encode(),
        TEXT.replace('"config"', '"Config"').replace('"line"', '"Line"').encode(),
        TEXT.replace("1.288", "1288e-3").replace('"line": 31', '"line": 31.0').encode(),
    ],
    ids=["mark", "utf-16", "crlf", "case", "inner case", "numbers"],
)
def test_a_report_reads_the_same_however_it_was_saved(content):
    Path("mon résultat 1.json").write_bytes(content)
    assert repr(reports.read("mon résultat 1.json").data) == repr(json.loads(TEXT))


def test_names_from_the_program_keep_their_letter_case():
    data = json.loads(TEXT)
    data["program"]["symbols"] = {"N": 1, "n": 2, "Name": 3}
    data["confirmed"][0]["config"] = {"Transform": 1}
    assert saved(data).data == data


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a whole JSON report"),
        (TEXT[:-200].encode(), "not a whole JSON report: .* line"),
        (b"<!doctype html>", "not a whole JSON report"),
        (b'{"a": "\xff\xfe\xfd"}', "not a whole JSON report"),
        (pickle.dumps({"format_version": 1}), "a pickle"),
        (gzip.compress(TEXT.encode(), mtime=0), "compressed"),
        (b"[1]", "no format_version"),
        (b'{"type": "SDFG"}', "no format_version"),
        (b'{"format_version": 4, "all": "new"}', "format 4, .* Upgrade"),
        (b'{"format_version": 1}', "'program' is a required"),
        (b"[" * 150 + b"]" * 150, "nested more than 100"),
        (b"[" * 10**6, "nested more than 100"),
        (TEXT.replace("1.288", "NaN").encode(), r"summary\.seconds, nan"),
        (TEXT.replace("1.288", "1e999").encode(), r"summary\.seconds, inf"),
        (TEXT.replace("1.288", "9" * 400).encode(), "too large"),
        (TEXT.replace("1.288", f'"{"x" * 10**5}"').encode(), "is not of type 'number'"),
        (TEXT.replace('"ratio": 1.0', '"ratio": 0').encode(), r"\[0\]\.ratio, 0 is not a positive"),
        (TEXT.replace('"built": 0', '"built": 0, "Built": 1').encode(), "'built' is given twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_gets_a_short_message(content, message):
    Path("bad.json").write_bytes(content)
    assert refusal("bad.json").startswith("bad.json ")
    with pytest.raises(TunerError, match=message):
        reports.read("bad.json")


def test_a_file_beyond_the_limit_is_refused():
    with open("huge.json", "wb") as file:
        file.truncate(reading.MOST_BYTES + 1)
    assert "larger than 256 MiB" in refusal("huge.json")


@pytest.mark.parametrize("path", [".", "missing.json", "~no-such-user/a.json", "a\x1b[2J\n"])
def test_a_path_without_a_file(path):
    assert refusal(path).startswith("Cannot read the report")


@pytest.mark.parametrize("path", [".", "file/report.json", "x" * 300, "a\0b"])
def test_a_path_that_cannot_be_written_is_refused_before_tuning(path):
    Path("file").touch()
    with pytest.raises(TunerError, match="Cannot write the report"):
        reports.prepare_path(path, "program")


@pytest.mark.parametrize("name", [HOSTILE, "/etc/x", "..", "é" * 500])
def test_a_program_name_cannot_steer_the_file_name(name):
    path = reports.prepare_path(None, name)
    assert path.parent == Path("reports").absolute()
    assert path.stem.replace("-", "").replace("_", "").isalnum()
    assert reports.write(json.loads(TEXT), path).path.exists()


def all_views(report):
    t4 = json.dumps(exports.t4(report), allow_nan=False)
    return str(report), report.html(), exports.csv(report), t4


@pytest.mark.parametrize("path", [OLD, OLD_TUNE], ids=["tuner", "tune"])
def test_reports_from_before_the_optional_fields_open_whole(path):
    report = reports.read(path)
    assert report.data == json.loads(path.read_text())
    assert not {"profile", "changes", "patterns"} & report.data.keys()
    (label,) = report
    assert 0 < report[label]["baseline"] < math.inf
    text, page, *exported = all_views(report)
    assert all(label in view for view in exported)
    assert all(f"{report.speedup:.2f}" in view for view in (text, page))


@pytest.mark.slow
def test_whatever_is_read_can_be_shown():
    """Each value in turn is replaced by ones of the same kind that no run would write."""
    data, refused, shown = with_all_fields(), 0, 0
    for path, value in list(leaves(data)):
        if "samples_ms" in path or "environment" in path:
            continue
        for odd in ["", None] if isinstance(value, str) else [0, -1, 1e30, 1e-30, None]:
            put(data, path, odd)
            try:
                report = saved(data)
            except TunerError:
                refused += 1
            else:
                shown += all(all_views(report))
        put(data, path, value)
    assert refused > 50
    assert shown > 150


def test_a_written_report_names_no_folder():
    data = json.loads(TEXT)
    data["cutouts"][0]["source"]["file"] = "/home/ann/next paper/model.py"
    data["environment"]["flags"] = ["-I/home/ann/include/dace", "-O3"]
    candidate = data["cutouts"][0]["candidates"][0]
    candidate["config"] = {"header": "/home/ann/own.h"}
    candidate["reason"] = (
        "In file included from /home/ann/next paper/model.h:3,\n"
        "'/scratch/ann/x/unit.cpp':12: error in a[i]/b/c, see https://gcc.gnu.org/bugs/"
    )
    written = reports.write(data, Path("out.json")).data
    assert written["cutouts"][0]["source"]["file"] == "model.py"
    assert written["environment"]["flags"] == ["-Idace", "-O3"]
    assert written["cutouts"][0]["candidates"][0] == candidate | {
        "reason": "In file included from model.h:3,\n"
        "'unit.cpp':12: error in a[i]/b/c, see https://gcc.gnu.org/bugs/"
    }


def test_a_run_that_tried_nothing_leaves_a_result_alone():
    Path("out.json").write_text(TEXT)
    data = json.loads(TEXT) | {"confirmed": [], "applied": []}
    data["summary"]["tried"] = False
    report = reports.write(data, Path("out.json"))
    assert Path("out.json").read_text() == TEXT
    assert reports.read(report.path).data["confirmed"] == []
