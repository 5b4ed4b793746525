"""The patterns that a report carries, so that `transfer` can take it in place of its tuner."""

import contextlib
import json
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tuner.engine.exploration import CutoutGroup, Exploration
from tuner.transforms.transform import Transform


@dataclass(frozen=True)
class PatternRecord:
    """A working candidate. Its `rank` among those of its cutout starts at 0."""

    rank: int
    ratio: float
    pattern: Hashable


@dataclass(frozen=True)
class Verbatim:
    """A configuration for the regions whose address has this check, in place of a pattern."""

    check: str
    config: str


def patterns(rounds: Iterable[Exploration]) -> list[dict[str, Any]]:
    """A report's `patterns`: an entry for each working candidate."""
    entries = []
    for exploration in rounds:
        tuner: Any = exploration.proposer
        while not hasattr(tuner, "_pattern"):
            tuner = tuner._tuner  # A stand-in keeps its tuner there.
        name = type(tuner).__name__
        is_built_in = isinstance(tuner.rewrite, Transform)
        origin = {
            "tuner": name,
            "transform": tuner.rewrite.name if is_built_in else f"custom:{name}",
        }
        for motif in exploration.motifs:
            # A finished run is worth its report even where a pattern cannot be written down.
            with contextlib.suppress(Exception):
                entries += [
                    origin | {"rank": e.rank, "ratio": e.ratio, "pattern": _encode(e.pattern)}
                    for e in learnt(tuner, motif)
                ]
    return entries


def learnt(tuner: Any, motif: CutoutGroup, most: int | None = None) -> list[PatternRecord]:
    ranked = motif.ranked()[:most]
    region = motif.cutouts[0].fresh_copy()[1] if ranked else None
    return [
        PatternRecord(rank, ratio, tuner._pattern(region, candidate.config))
        for rank, (candidate, ratio) in enumerate(ranked)
    ]


def read(data: Mapping[str, Any]) -> tuple[set[tuple[str, str]], list[PatternRecord]]:
    """A report's records, and the names of the tuners and transforms behind them.

    Raises `ValueError` if an entry is damaged.
    """
    if "patterns" not in data:
        return _from_candidates(data)
    origins, records = set(), []
    for index, entry in enumerate(data["patterns"]):
        for key, kinds in _FIELDS.items():
            if not isinstance(entry.get(key), kinds):
                raise ValueError(f"patterns[{index}] has no usable '{key}'")
        origins.add((entry["tuner"], entry["transform"]))
        records.append(PatternRecord(entry["rank"], entry["ratio"], _decode(entry["pattern"])))
    return origins, records


_FIELDS: dict[str, Any] = {
    "tuner": str,
    "transform": str,
    "rank": int,
    "ratio": int | float,
    "pattern": list | dict | str | int,
}


def _from_candidates(data: Mapping[str, Any]) -> tuple[set[tuple[str, str]], list[PatternRecord]]:
    """A report without patterns still tells which nodes each cutout had."""
    origins, records = set(), []
    for cutout in data["cutouts"]:
        working = [c for c in cutout["candidates"] if c["status"] == "ok" and c["recipe"]]
        for rank, candidate in enumerate(sorted(working, key=lambda c: c["ratio"])):
            origins |= {("", step["transform"]) for step in candidate["recipe"]}
            step = candidate["recipe"][0]
            pattern = Verbatim(step["address"]["check"], json.dumps(step["config"]))
            records.append(PatternRecord(rank, candidate["ratio"], pattern))
    return origins, records


def _encode(pattern: Hashable) -> Any:
    """Tuples become arrays, and sets become `{"set": [...]}`."""
    if isinstance(pattern, frozenset):
        return {"set": sorted(map(_encode, pattern), key=json.dumps)}
    if isinstance(pattern, tuple):
        return [_encode(part) for part in pattern]
    if pattern is None or isinstance(pattern, str | int):
        return pattern
    raise TypeError(f"a pattern cannot hold {pattern!r}")


def _decode(value: Any) -> Hashable:
    if isinstance(value, dict):
        if not isinstance(value.get("set"), list):
            raise ValueError("a pattern holds an object that is no set")
        return frozenset(map(_decode, value["set"]))
    return tuple(map(_decode, value)) if isinstance(value, list) else value
