"""Files that may be compressed, since DaCe compresses an SDFG under any name."""

import contextlib
import gzip
import io
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def decompressed(path: Path) -> Iterator[io.BufferedIOBase]:
    with path.open("rb") as raw:
        yield gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
