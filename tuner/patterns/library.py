"""The patterns in the store, and files of them that a team can share."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tuner.errors import TunerError
from tuner.files import outputs
from tuner.patterns.pattern import TUNE, Pattern
from tuner.patterns.reading import migrated, parse
from tuner.store import Store, cache_folder

FORMAT = "dace-tuner patterns"
FORMAT_VERSION = 3
_MOST_BYTES = 64 * 2**20


def stored(store: Store) -> list[Pattern]:
    return parse(store.patterns(), f"The store {store.path}")


def keep(store: Store, patterns: Iterable[Pattern]) -> int:
    """Add patterns, each unless the store has a better one for its setting. Returns how many."""
    rows = {pattern.setting.key: pattern.to_json() for pattern in merged(patterns)}
    return store.put_patterns(rows, lambda fields: _order(Pattern.from_json(migrated(fields))))


def merged(patterns: Iterable[Pattern]) -> list[Pattern]:
    """The best one for each setting. The result does not depend on the given order."""
    best = {pattern.setting.key: pattern for pattern in sorted(patterns, key=_order)}
    return sorted(best.values(), key=lambda pattern: pattern.setting.key)


def _order(pattern: Pattern) -> tuple[Any, ...]:
    return *pattern.merit, json.dumps(pattern.to_json(), sort_keys=True)


def export_patterns(path: str | os.PathLike[str]) -> int:
    """Write the store's patterns to a JSON file, merged with those that it already holds.

    Returns how many the file then has.
    """
    file = _as_path(path)
    earlier = _read(file) if file.exists() else []
    patterns = merged([*earlier, *stored(_store())])
    # One pattern to a line, for diffs.
    lines = ",\n".join(json.dumps(pattern.to_json(), sort_keys=True) for pattern in patterns)
    text = (
        f'{{"format": "{FORMAT}", "format_version": {FORMAT_VERSION}, "patterns": [\n{lines}\n]}}\n'
    )
    outputs.write(file, text.encode())
    return len(patterns)


def import_patterns(path: str | os.PathLike[str]) -> int:
    """Merge a file of `export_patterns` into the store. Returns how many were new or better."""
    return keep(_store(), _read(_as_path(path)))


def _store() -> Store:
    return Store(cache_folder() / "store.sqlite")


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TunerError(f"Expected the path of a pattern library, not a {type(path).__name__}.")
    return Path(path).expanduser()


def _read(file: Path) -> list[Pattern]:
    try:
        with file.open("rb") as stream:
            content = stream.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise TunerError(f"{file} is over {_MOST_BYTES >> 20} MiB, too large for a library.")
        data = json.loads(content, parse_constant=_refuse)
    except OSError as error:
        raise TunerError(f"Cannot read the pattern library {file}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise TunerError(f"{file} is not a whole pattern library: {error}.") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise TunerError(f"{file} is not a pattern library.")
    version = data.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise TunerError(
            f"{file} has library format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade dace-tuner."
        )
    if version not in (1, 2, FORMAT_VERSION) or not isinstance(data.get("patterns"), list):
        raise TunerError(f"{file} is a pattern library without its format_version or patterns.")
    patterns = parse(data["patterns"], str(file))
    if any(pattern.tuner != TUNE for pattern in patterns):
        raise TunerError(f"{file} has a tuner's patterns. Give that tuner's report to transfer.")
    return patterns


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is no JSON number")
