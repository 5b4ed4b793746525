"""A report's candidates in the formats of other tools."""

import io
import json
import re
from csv import QUOTE_NONNUMERIC, writer
from typing import Any

from tuner.reporting.report import Report
from tuner.reporting.text import visible

_COLUMNS = (
    *("region", "file", "line", "execution_count", "share", "key", "status", "winner"),
    *("median_ms", "ratio", "batch", "seconds", "registers", "spills", "config", "reason"),
)
#: Where a spreadsheet sees a formula start. In many countries it splits a row at semicolons.
_FORMULA = re.compile(r"""(^|;)(?=[ "]*[-+=@\uff0d\uff0b\uff1d\uff20])""")

#: For each status: T4's `invalidity`, and what Kernel Tuner writes in place of a time.
_T4_STATUS = {
    "ok": ("correct", None),
    "wrong": ("correctness", "RuntimeFailedConfig"),
    "illegal": ("constraints", "InvalidConfig"),
    "build_failed": ("compile", "CompilationFailedConfig"),
    "crashed": ("runtime", "RuntimeFailedConfig"),
    "timeout": ("timeout", "RuntimeFailedConfig"),
}


def csv(report: Report) -> str:
    """One line for each candidate."""
    out = io.StringIO()
    rows = writer(out, quoting=QUOTE_NONNUMERIC, lineterminator="\n")
    rows.writerow(_COLUMNS)
    # Batches are numbered, since a spreadsheet takes a name like 1234e5 for a number.
    batches: dict[str, int] = {}
    for cutout in report.data["cutouts"]:
        for candidate in cutout["candidates"]:
            batch = candidate["batch"]
            fields = cutout | (cutout["source"] or {}) | candidate
            fields |= {
                "region": cutout["label"],
                "winner": int(candidate["key"] == cutout["winner"]),
                "batch": batch and batches.setdefault(batch, len(batches) + 1),
                "config": json.dumps(candidate["config"], ensure_ascii=False),
            }
            rows.writerow(_cell(fields.get(column)) for column in _COLUMNS)
    return out.getvalue()


def _cell(value: Any) -> Any:
    return _FORMULA.sub(r"\1'", visible(value)) if isinstance(value, str) else value


def t4(report: Report) -> dict[str, Any]:
    """The T4 results format 1.0.0. It has no way to tell of a candidate that was only built."""
    data = report.data
    return {
        "schema_version": "1.0.0",
        "metadata": {
            "timeunit": "milliseconds",
            "program": data["program"],
            "environment": data["environment"],
        },
        "results": [
            _result(cutout["label"], candidate)
            for cutout in data["cutouts"]
            for candidate in cutout["candidates"]
            if candidate["status"] != "built"
        ],
    }


def _result(label: str, candidate: dict[str, Any]) -> dict[str, Any]:
    invalidity, failure = _T4_STATUS[candidate["status"]]
    samples = candidate["samples_ms"]
    measurements = [
        {"name": "time", "value": failure or candidate["median_ms"], "unit": "ms"},
        {"name": "ratio", "value": failure or candidate["ratio"], "unit": ""},
    ]
    measurements += [
        {"name": name, "value": candidate[name], "unit": unit}
        for name, unit in (("registers", ""), ("spills", "bytes"), ("reason", ""))
        if candidate.get(name) is not None
    ]
    return {
        "configuration": {"region": label, "candidate": candidate["key"]},
        "times": {"benchmark": sum(samples), "runtimes": samples},
        "invalidity": invalidity,
        "correctness": int(failure is None),
        "measurements": measurements,
        "objectives": ["time"],
    }
