"""Patterns from JSON. Those of earlier formats are migrated first, and then checked alike."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jsonschema

from tuner.errors import TunerError
from tuner.patterns.pattern import TUNE, Pattern
from tuner.reporting.report import Report, schema

_NO_PROPORTIONS: dict[str, Any] = {"proportions": {"shape": [], "strides": []}}
#: The fields that earlier formats lack.
_UNLESS_GIVEN = {"release": "", "exact": False, "chaotic": False}
_OF_TUNE = {"tuner": TUNE, "transform": TUNE, "pattern": None, "rank": 0}
_OF_A_TUNER = {
    "setting": {"traits": {}, "size": 1, "device": "", "machine": ""} | _NO_PROPORTIONS,
    "choices": [],
    "lead": 0,
    "budget": 0,
}


def parse(entries: Iterable[Any], origin: str) -> list[Pattern]:
    definitions = schema()["$defs"]
    validator = jsonschema.Draft202012Validator(definitions["pattern"] | {"$defs": definitions})
    found = []
    for number, entry in enumerate(map(migrated, entries), 1):
        damaged = f"{origin} has a damaged pattern {number}"
        if fault := jsonschema.exceptions.best_match(validator.iter_errors(entry)):
            raise TunerError(f"{damaged}, at {fault.json_path}: {fault.message[:200]}.")
        try:
            found.append(Pattern.from_json(entry))
        except (ValueError, RecursionError) as error:
            raise TunerError(f"{damaged}: {error}.") from None
    return found


def in_report(report: Report) -> list[Pattern]:
    entries = report.data["patterns"] if "patterns" in report.data else _of_candidates(report.data)
    return parse(entries, str(report.path))


def migrated(entry: Any) -> Any:
    """A store mixes the rows of several formats, so each entry is known by its own fields."""
    match entry:
        case {"tuner": _, "setting": _}:
            return entry
        case {"setting": dict(setting), "speedup": int(speedup) | float(speedup)}:
            own = {"setting": setting | _NO_PROPORTIONS, "ratio": 1 / speedup if speedup else 1}
            return _UNLESS_GIVEN | entry | _OF_TUNE | own
        case {"tuner": "tune", "pattern": dict(inner)}:
            return migrated(inner) | {key: bool(entry.get(key)) for key in ("exact", "chaotic")}
        case {"tuner": name} if name != TUNE:
            return _UNLESS_GIVEN | _OF_A_TUNER | entry
    return entry


def _of_candidates(data: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A report without patterns still tells which nodes each cutout had."""
    for cutout in data["cutouts"]:
        working = [c for c in cutout["candidates"] if c["status"] == "ok" and c["recipe"]]
        for rank, candidate in enumerate(sorted(working, key=lambda c: c["ratio"])):
            for step in candidate["recipe"]:
                yield {
                    "tuner": "",
                    "transform": step["transform"],
                    "rank": rank,
                    "ratio": candidate["ratio"],
                    "pattern": {"check": step["address"]["check"], "config": step["config"]},
                }
