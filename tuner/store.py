"""Outcomes and patterns in SQLite, shared between runs."""

import contextlib
import dataclasses
import json
import os
import sqlite3
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from tuner import locks
from tuner.errors import TunerError
from tuner.outcome import Outcome

#: Format 1 lacks the table of patterns, and gains it when it is opened. In format 2, patterns have
#: the names of their programs and no release. Up to format 3, they have no proportions.
FORMAT_VERSION = 4
#: A busy machine or a lack of memory ends a run in these ways too, so a later run tries again.
PASSING = ("timeout", "crashed")
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def cache_folder() -> Path:
    """It holds users' programs, so others can read it only if they were given leave to write."""
    named = os.environ.get("TUNER_CACHE_DIR")
    folder = Path(named or platformdirs.user_cache_dir("dace-tuner")).expanduser()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        mode = folder.stat().st_mode
        strangers = stat.S_IRWXO if mode & stat.S_IWGRP else _OTHERS
        if not named and not folder.is_symlink():
            _close(folder, _OTHERS)
        elif mode & strangers and not mode & stat.S_IWOTH:
            # The folder is the user's, and may hold other things.
            (folder / "builds").mkdir(mode=0o777 & ~strangers, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                (folder / "store.sqlite").touch(mode=0o666 & ~strangers, exist_ok=False)
            for name in ("builds", "store.sqlite"):
                _close(folder / name, strangers)
    except OSError as error:
        raise TunerError(
            f"Cannot create the cache folder {folder}: {error.strerror}. "
            "Set TUNER_CACHE_DIR to a folder that you can write to."
        ) from None
    return folder.resolve()


def _close(path: Path, permissions: int) -> None:
    if (mode := path.stat().st_mode) & permissions:
        with contextlib.suppress(OSError):  # It is another user's, or the disk has no modes.
            path.chmod(stat.S_IMODE(mode) & ~permissions)


class Store:
    """A key's first outcome stays, so that runs which share a store come to one decision.

    Each run has a `Store` of its own, which alone remembers that run's timeouts and crashes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._passing: dict[str, Outcome] = {}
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
            return _lasting(database, key) or self._passing.get(key)

    def put(self, outcomes: Mapping[str, Outcome]) -> None:
        if not outcomes:
            return
        with self._transaction() as database:
            database.execute("BEGIN IMMEDIATE")
            for key, outcome in outcomes.items():
                if key in self._passing or _lasting(database, key):
                    continue
                database.execute("DELETE FROM outcomes WHERE key = ?", [key])
                if outcome.status in PASSING:
                    self._passing[key] = outcome
                else:
                    row = key, json.dumps(dataclasses.asdict(outcome))
                    database.execute("INSERT INTO outcomes VALUES (?, ?)", row)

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
        # SQLite's own locks may not reach other nodes, and are left out where they would fail.
        path = self.path.absolute()
        try:
            address = path.as_uri() + ("" if locks.are_native(path.parent) else "?nolock=1")
            with (
                locks.against_deadlines(),
                locks.across_nodes(path.with_name(f"{path.name}.lease")),
                contextlib.closing(sqlite3.connect(address, timeout=120, uri=True)) as database,
                database,
            ):
                yield database
        except OSError as error:
            raise self._unusable(error.strerror or str(error)) from None
        except sqlite3.Error as error:
            raise self._unusable(str(error)) from None
        except (ValueError, KeyError, TypeError):
            raise self._unusable("a row is damaged") from None

    def _unusable(self, reason: str) -> TunerError:
        return TunerError(
            f"Cannot use the store {self.path}: {reason}. Free some space or move the file "
            "away if it is damaged, or set TUNER_CACHE_DIR to another folder."
        )


def _lasting(database: sqlite3.Connection, key: str) -> Outcome | None:
    row = database.execute("SELECT outcome FROM outcomes WHERE key = ?", [key]).fetchone()
    if row is None or (fields := json.loads(row[0]))["status"] in PASSING:
        return None
    return Outcome(**fields | {name: tuple(fields[name]) for name in ("samples_ms", "baseline_ms")})
