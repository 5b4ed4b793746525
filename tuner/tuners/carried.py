"""The patterns that a report carries, so that `transfer` can take it in place of its tuner."""

import contextlib
import json
from collections.abc import Hashable, Iterable
from typing import Any

from tuner.apply.guard import ALL_TRANSFORMS
from tuner.tuners.exploration import Exploration, Motif


def patterns(exploration: Exploration) -> list[dict[str, Any]]:
    """An entry for each working candidate. Its `rank` within its cutout starts at 0."""
    tuner: Any = exploration.proposer
    while tuner is not None and not hasattr(tuner, "_pattern"):
        tuner = getattr(tuner, "_tuner", None)  # A stand-in keeps its tuner there.
    if tuner is None:
        return []
    built_in = (name for name, each in ALL_TRANSFORMS.items() if each is tuner.rewrite)
    origin = {"tuner": type(tuner).__name__, "transform": next(built_in, None)}
    entries = []
    for motif in exploration.motifs:
        # A finished run is worth its report even where a pattern cannot be written down.
        with contextlib.suppress(Exception):
            entries += [
                origin | {"rank": rank, "ratio": ratio, "pattern": encode(pattern)}
                for rank, ratio, pattern in learnt(tuner, [motif])
            ]
    return entries


def learnt(tuner: Any, motifs: Iterable[Motif]) -> list[tuple[int, float, Hashable]]:
    """The rank, the ratio and the pattern of each working candidate."""
    found = []
    for motif in motifs:
        _, region = motif.cutouts[0].fresh_copy()
        for rank, (candidate, ratio) in enumerate(motif.ranked()):
            found.append((rank, ratio, tuner._pattern(region, candidate.config)))
    return found


def encode(pattern: Hashable) -> Any:
    """Tuples become arrays, and sets become `{"set": [...]}`."""
    if isinstance(pattern, frozenset):
        return {"set": sorted(map(encode, pattern), key=json.dumps)}
    if isinstance(pattern, tuple):
        return [encode(part) for part in pattern]
    if pattern is None or isinstance(pattern, str | int):
        return pattern
    raise TypeError(f"a pattern cannot hold {pattern!r}")


def decode(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset(map(decode, value["set"]))
    return tuple(map(decode, value)) if isinstance(value, list) else value
