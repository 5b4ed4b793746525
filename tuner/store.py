"""Outcomes and patterns in SQLite, shared between runs."""

import contextlib
import dataclasses
import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from tuner.errors import TunerError
from tuner.outcome import Outcome

#: Format 1 lacks the table of patterns, and gains it when it is opened.
FORMAT_VERSION = 2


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
            if version < FORMAT_VERSION:
                for table in ("outcome", "pattern"):
                    database.execute(
                        f"CREATE TABLE IF NOT EXISTS {table}s (key TEXT PRIMARY KEY, {table} TEXT)"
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

    def patterns(self) -> list[Any]:
        with self._transaction() as database:
            rows = database.execute("SELECT pattern FROM patterns ORDER BY key").fetchall()
            return [json.loads(text) for (text,) in rows]

    def put_patterns(self, patterns: Mapping[str, Any], merit: Callable[[Any], Any]) -> int:
        """Each replaces the one under its key only if it has more merit. Returns how many did."""
        with self._transaction() as database:
            database.execute("BEGIN IMMEDIATE")
            known = dict(database.execute("SELECT key, pattern FROM patterns"))
            rows = [
                (key, json.dumps(pattern))
                for key, pattern in patterns.items()
                if key not in known or merit(pattern) > merit(json.loads(known[key]))
            ]
            database.executemany("INSERT OR REPLACE INTO patterns VALUES (?, ?)", rows)
        return len(rows)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        # The default journal, since write-ahead logging fails on clusters' shared file systems.
        try:
            with contextlib.closing(sqlite3.connect(self.path, timeout=120)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise self._unusable(str(error)) from None
        except (ValueError, KeyError, TypeError):
            raise self._unusable("a row is damaged") from None

    def _unusable(self, reason: str) -> TunerError:
        return TunerError(
            f"Cannot use the store {self.path}: {reason}. Free some space or move the file "
            "away if it is damaged, or set TUNER_CACHE_DIR to another folder."
        )
