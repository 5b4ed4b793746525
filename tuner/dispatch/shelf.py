"""The variants of one function in the cache. Each is a folder that appears whole."""

import contextlib
import dataclasses
import functools
import json
import platform
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tuner import locks
from tuner.digest import digest
from tuner.dispatch.variant import Compiled, Output, Passed, Variant
from tuner.store import cache_folder

#: A release that compiles a function differently raises it, and so leaves the old variants unused.
FORMAT_VERSION = 5
LIBRARY, REPORT, _RECORD = "program.so", "report.json", "variant.json"
FUNCTIONS = "functions"
_MOST_VARIANTS = 64


class Shelf:
    def __init__(self, identity: object) -> None:
        home = cache_folder() / FUNCTIONS
        # Others may use it only if they may use the builds.
        builds = home.with_name("builds")
        home.mkdir(builds.stat().st_mode & 0o7777 if builds.exists() else 0o777, exist_ok=True)
        self._folder = home / digest(FORMAT_VERSION, _processor(), identity)
        self._seen: set[Path] = set()

    def news(self) -> Iterator[tuple[Variant, Path]]:
        """Those that it has not given before, the latest first. A damaged one is passed over."""
        for folder in sorted(set(self._folder.glob("variant-*")) - self._seen, reverse=True):
            self._seen.add(folder)
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
                yield _read(folder), folder

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Other processes wait meanwhile, and then find what this one has tuned."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with locks.across_nodes(self._folder / "lock"):
            yield

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            (folder := Path(scratch, "variant")).mkdir()
            yield folder

    def keep(self, variant: Variant, workspace: Path) -> None:
        library = workspace / LIBRARY
        record = dataclasses.asdict(variant) | {
            "bytes": library.exists() and library.stat().st_size
        }
        (workspace / _RECORD).write_text(json.dumps(record), encoding="utf-8")
        workspace.rename(self._folder / f"variant-{time.time_ns()}")
        for old in sorted(self._folder.glob("variant-*"))[:-_MOST_VARIANTS]:
            shutil.rmtree(old, ignore_errors=True)


def size(cache: Path) -> tuple[int, int]:
    """The variants of all functions, and their bytes."""
    return _amount(list(cache.glob(f"{FUNCTIONS}/*/variant-*")))


def prune(cache: Path, unused_seconds: float) -> tuple[int, int]:
    """Remove the variants that no process has loaded within that time."""
    oldest = time.time() - unused_seconds
    stale = [v for v in cache.glob(f"{FUNCTIONS}/*/variant-*") if v.stat().st_mtime <= oldest]
    removed = _amount(stale)
    for folder in stale:
        shutil.rmtree(folder, ignore_errors=True)
    return removed


def _amount(folders: list[Path]) -> tuple[int, int]:
    return len(folders), sum(file.stat().st_size for each in folders for file in each.iterdir())


def _read(folder: Path) -> Variant:
    record = json.loads((folder / _RECORD).read_text(encoding="utf-8"))
    size = record.pop("bytes")
    if fields := record["compiled"]:
        if (folder / LIBRARY).stat().st_size != size:
            raise ValueError("the library is cut short")
        fields["arguments"] = [Passed(*each) for each in fields["arguments"]]
        fields["outputs"] = [Output(*each) for each in fields["outputs"]]
        record["compiled"] = Compiled(**fields)
    return Variant(**record)


@functools.cache
def _processor() -> list[str]:
    """A program is compiled for one kind of processor, and nodes that share a cache may differ."""
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    named = ("model name", "flags", "Features", "CPU part")
    return [platform.machine(), *(line for line in first.splitlines() if line.startswith(named))]
