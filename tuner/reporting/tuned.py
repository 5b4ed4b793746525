"""What a report keeps of the tuned program, for a replay to compare with or to fall back on."""

import contextlib
import hashlib
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dace import SDFG

from tuner.cutouts.roles import call_fingerprint
from tuner.errors import TunerError
from tuner.files import outputs, sdfgs


def beside(report: Path) -> Path:
    """With the report's own ending in it, the name is not that of the program that was tuned."""
    return report.with_name(f"{report.name}.sdfgz")


def _is_sdfg(path: Path) -> bool:
    try:
        sdfgs.read(path)
    except TunerError:
        return False
    return True


def keep(
    data: Mapping[str, Any], report: Path, sdfg: SDFG, versions: Mapping[str, int]
) -> dict[str, Any]:
    """Save the program beside its report. Returns the report's fields with `tuned` among them."""
    record = {"fingerprint": call_fingerprint(sdfg), "versions": dict(versions)}
    content, file = sdfgs.content(sdfg, compressed=True), beside(report)
    try:
        outputs.check_kind(file, _is_sdfg, "an SDFG")
        with contextlib.suppress(OSError):
            # A new file beside a private report is private too.
            file.touch(stat.S_IMODE(report.stat().st_mode) | stat.S_IWUSR, exist_ok=False)
        outputs.write(file, content)
    except TunerError as error:
        # The recipe is enough to make the program, so the report must still be written.
        notes = [*data["summary"]["notes"], f"the tuned program is not beside the report: {error}"]
        summary = data["summary"] | {"notes": notes}
        return {**data, "summary": summary, "tuned": record | {"sha256": None}}
    return {**data, "tuned": record | {"sha256": hashlib.sha256(content).hexdigest()}}


def load(data: Mapping[str, Any], report: Path) -> SDFG | None:
    """The program that was saved with this very report, if it is still there."""
    file, wanted = beside(report), data.get("tuned", {}).get("sha256")
    with contextlib.suppress(OSError, TunerError):
        if file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == wanted:
            return sdfgs.read(file)
    return None
