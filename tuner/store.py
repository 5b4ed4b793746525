"""Outcomes in SQLite, shared between runs."""

import contextlib
import dataclasses
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

import platformdirs

from tuner.errors import TunerError
from tuner.outcome import Outcome

FORMAT_VERSION = 1


def cache_folder() -> Path:
    folder = Path(os.environ.get("TUNER_CACHE_DIR") or platformdirs.user_cache_dir("dace-tuner"))
    try:
        folder.expanduser().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TunerError(
            f"Cannot create the cache folder {folder}: {error.strerror}. "
            "Set TUNER_CACHE_DIR to a folder that you can write to."
        ) from None
    return folder.expanduser().resolve()


class Store:
    """A key's first outcome stays, so that runs which share a store come to one decision."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._transaction() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise TunerError(
                    f"The store {path} has format {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade dace-tuner, or set TUNER_CACHE_DIR."
                )
            if version == 0:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS outcomes (key TEXT PRIMARY KEY, outcome TEXT)"
                )
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def get(self, key: str) -> Outcome | None:
        with self._transaction() as database:
            row = database.execute("SELECT outcome FROM outcomes WHERE key = ?", [key]).fetchone()
        if row is None:
            return None
        fields = json.loads(row[0])
        return Outcome(**fields | {n: tuple(fields[n]) for n in ("samples_ms", "baseline_ms")})

    def put(self, outcomes: Mapping[str, Outcome]) -> None:
        rows = [(key, json.dumps(dataclasses.asdict(o))) for key, o in outcomes.items()]
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO outcomes VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        # The default journal, since write-ahead logging fails on clusters' shared file systems.
        try:
            with contextlib.closing(sqlite3.connect(self.path, timeout=120)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise TunerError(
                f"Cannot use the store {self.path}: {error}. Free some space or move the file "
                "away if it is damaged, or set TUNER_CACHE_DIR to another folder."
            ) from None
