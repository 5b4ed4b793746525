"""What a run found, as a mapping and as a JSON file."""

import contextlib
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
from typing import Any

from tuner.errors import TunerError
from tuner.reporting import page, reading
from tuner.reporting.table import table
from tuner.reporting.text import visible

FORMAT_VERSION = 1


class Report(Mapping[str, Mapping[str, float]]):
    """`report[label][key]` is a candidate's median time in ms, and infinite if it failed.

    `data` is the content of the JSON file at `path`, and `str(report)` is a table. Times from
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

    def html(self) -> str:
        """One self-contained page. A notebook shows it for a report that ends a cell."""
        return page.html(self)

    def _repr_html_(self) -> str:
        return page.framed(self)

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
        return f"{table(self.data)}\nReport: {visible(str(self.path))}"

    __repr__ = __str__


def prepare_path(path: str | os.PathLike[str] | None, program: str) -> Path:
    """Where the report will go. Called first, so that a bad path costs no tuning time."""
    if path is None:
        name = re.sub(r"\W", "_", program, flags=re.ASCII)[:80]
        path = f"reports/{name}-{time.strftime('%Y%m%dT%H%M%S')}-{uuid.uuid4().hex[:4]}.json"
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
    return path


def write(data: dict[str, Any], path: Path) -> Report:
    text = json.dumps(data, indent=1, allow_nan=False)
    staging = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        staging.write_text(text + "\n", encoding="utf-8")
        staging.replace(path)
    except OSError as error:
        raise _unwritable(path, error.strerror) from None
    finally:
        with contextlib.suppress(OSError):
            staging.unlink()
    return Report(json.loads(text), path)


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
