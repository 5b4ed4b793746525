"""What a run found, as a mapping and as a JSON file."""

import functools
import json
import math
import os
import re
import stat
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.errors import TunerError
from tuner.files import outputs
from tuner.remarks import Remark
from tuner.reporting import page, privacy, reading
from tuner.reporting.terminal import summary_of
from tuner.reporting.text import visible

if TYPE_CHECKING:
    from dace import SDFG

FORMAT_VERSION = 3


class Report(Mapping[str, Mapping[str, float]]):
    """`report[label][key]` is a candidate's median time in ms, and infinite if it failed.

    `data` is the content of the JSON file at `path`, and `str(report)` is a summary. Times from
    different batches are not comparable: rank with `CutoutTuner.top_k_configs`.
    """

    def __init__(self, data: dict[str, Any], path: Path) -> None:
        self.data, self.path = data, path
        self._cutouts = {
            place["label"]: cutout for cutout in data["cutouts"] for place in cutout["occurrences"]
        }

    @property
    def speedup(self) -> float:
        """The confirmed gain of the whole program; 1.0 if there is none."""
        return float(self.data["summary"]["speedup"])

    @property
    def remarks(self) -> list[Remark]:
        """For each source line and transform: whether it was applied, lost or refused, and why."""
        fields = ("source", "transform", "outcome", "reason")
        return [Remark(*map(each.get, fields)) for each in self.data.get("remarks", [])]

    def html(self) -> str:
        """One self-contained page. A notebook shows it for a report that ends a cell."""
        return page.html(self.data, self.remarks, self.path)

    def _repr_html_(self) -> str:
        return page.framed(self.html())

    def __getitem__(self, label: str) -> Mapping[str, float]:
        return {
            c["key"]: math.inf if c["median_ms"] is None else c["median_ms"]
            for c in self._cutouts[label]["candidates"]
        }

    def __iter__(self) -> Iterator[str]:
        return (cutout["label"] for cutout in self.data["cutouts"])

    def __len__(self) -> int:
        return len(self.data["cutouts"])

    def __str__(self) -> str:
        return f"{summary_of(self.data)}\nReport: {visible(str(self.path))}"

    __repr__ = __str__


def prepare_path(path: str | os.PathLike[str] | None, program: str) -> Path:
    """Where the report will go. Called first, so that a bad path costs no tuning time."""
    if path is None:
        path = f"reports/{_new_name(program)}"
    path = Path(os.path.expanduser(path)).absolute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_folder = stat.S_ISDIR(path.stat().st_mode)
    except FileNotFoundError:
        is_folder = False
    except (OSError, ValueError) as error:
        raise _unwritable(path, getattr(error, "strerror", str(error))) from None
    if is_folder or not os.access(path.parent, os.W_OK):
        raise _unwritable(path, "it is a folder, or its folder is read-only")
    outputs.check_kind(path, _is_report, "a report")
    outputs.check([path], [])
    return path


def _new_name(program: str) -> str:
    name = re.sub(r"\W", "_", program, flags=re.ASCII)[:80]
    return f"{name}-{time.strftime('%Y%m%dT%H%M%S')}-{uuid.uuid4().hex[:4]}.json"


def _is_report(path: Path) -> bool:
    return bool(_fields_at(path))


def _fields_at(path: Path) -> dict[str, Any]:
    """Those of a report of any format; none for another file."""
    try:
        data = reading.load(path, schema())
    except (OSError, ValueError):
        return {}
    marks = {"format_version", "program", "summary", "cutouts"}
    return data if isinstance(data, dict) and marks <= data.keys() else {}


def write(
    data: dict[str, Any],
    path: Path,
    sdfg: "SDFG | None" = None,
    versions: dict[str, int] | None = None,
) -> Report:
    """`sdfg` is what the confirmed recipe made, and is saved beside the report. `versions` are
    those of the recipe's transforms.

    A run without a gain leaves an earlier result at `path` alone, and takes another name.
    """
    outputs.check_kind(path, _is_report, "a report")
    if not data["confirmed"] and _outranks(_fields_at(path), data):
        note = f"{path.name} holds a result and was kept, so this report has another name"
        data = data | {"summary": data["summary"] | {"notes": [*data["summary"]["notes"], note]}}
        path = path.with_name(_new_name(data["program"]["name"]))
    if sdfg is not None and data["confirmed"]:
        from tuner.reporting import tuned  # It loads DaCe, which showing a report does not need.

        data = tuned.keep(data, path, sdfg, versions or {})
    text = json.dumps(privacy.without_folders(data), indent=1, allow_nan=False)
    outputs.write(path, f"{text}\n".encode())
    return Report(json.loads(text), path)


def _outranks(earlier: dict[str, Any], data: dict[str, Any]) -> bool:
    """A gain of another program gives way only to a run that has measured candidates."""
    if not earlier.get("confirmed") or not isinstance(earlier["program"], dict):
        return False
    is_measured = data["summary"].get("tried", True) and data["program"]["median_ms"] is not None
    return (
        not is_measured or earlier["program"].get("fingerprint") == data["program"]["fingerprint"]
    )


def read(path: str | os.PathLike[str]) -> Report:
    """A saved report, which any view can then show."""
    try:
        data = reading.load(Path(os.path.expanduser(path)), schema())
        _check(data)
    except OSError as error:
        message = f"Cannot read the report {path}: {error.strerror}."
    except ValueError as error:
        message = f"{path} {error}."
    else:
        return Report(data, Path(os.path.expanduser(path)))
    raise TunerError(visible(message))


def _check(data: Any) -> None:
    version = data.get("format_version") if isinstance(data, dict) else None
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise ValueError(
            f"has report format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade dace-tuner"
        )
    if version is None:
        raise ValueError("is not a report: it has no format_version")
    reading.validate(data, schema())


@functools.cache
def schema() -> dict[str, Any]:
    """The wheel has the schema beside this file; a checkout has it in `reports/`."""
    here = Path(__file__)
    places = (here.with_name("schema.json"), here.parents[2] / "reports" / "schema.json")
    return dict(json.loads(next(filter(Path.exists, places)).read_bytes()))


def _unwritable(path: Path, why: str | None) -> TunerError:
    message = f"Cannot write the report to {path}: {why}. Pass another report_path= or --report."
    return TunerError(visible(message))
