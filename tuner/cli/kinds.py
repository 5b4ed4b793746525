"""The files that commands write, each known by how it starts. No other file is replaced."""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from tuner.files import outputs
from tuner.files.compression import decompressed

_START_BYTES = 2**16


@dataclass(frozen=True)
class Kind:
    name: str
    start: bytes

    def is_in(self, path: Path) -> bool:
        try:
            with decompressed(path) as file:
                return bool(re.match(self.start, file.read(_START_BYTES), re.DOTALL))
        except (OSError, EOFError, zlib.error):
            return False

    def check(self, path: Path | None) -> None:
        if path is not None:
            outputs.check_kind(path, self.is_in, self.name)

    def write(self, path: Path, content: bytes) -> None:
        """Checks again, as a file may have appeared during the work."""
        self.check(path)
        outputs.write(path, content)


_PAGE = rb"\s*<!doctype html>.*?<title>[^<]*: tuning report</title>"

PROGRAM = Kind("an SDFG", rb'(\xef\xbb\xbf)?\s*\{\s*"type":\s*"SDFG"')
PAGE = Kind("the page of a report", _PAGE)
PAGE_WITH_GAIN = Kind("the page of a gain", _PAGE + rb'.*<p id="speedup" class="gain">')
CSV = Kind("the table of a report", rb'"region","file","line",')
T4 = Kind(
    "the T4 results of a report",
    rb'\{\s*"schema_version": "[^"]*",\s*"metadata": \{\s*"timeunit": "\w+",\s*"program": \{',
)
