"""Which parts of a program an entry under `regions` means."""

import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath

from dace import SDFG

from tuner.cutouts import regions
from tuner.cutouts.cut import find_cutouts
from tuner.cutouts.regions import Region
from tuner.space.document import suggestion
from tuner.space.parts import Part, parts_in


@dataclass(frozen=True)
class Selector:
    """A part is selected if all that is given fits it."""

    place: str
    label: str | None = None
    file: str | None = None
    lines: tuple[range, ...] = ()
    writes: str | None = None

    def select(self, sdfg: SDFG, parts: Sequence[Part]) -> list[Part]:
        if self.label is not None:
            parts = _labelled(self.label, sdfg, parts)
        if self.writes is not None:
            parts = [part for part in parts if self.writes in _written(part)]
        if self.file is not None or self.lines:
            parts = [part for part in parts if any(self._covers(*at) for at in part.lines)]
        return list(parts)

    def _covers(self, file: str, line: int) -> bool:
        is_in_file = self.file is None or _is_file(self.file, file)
        return is_in_file and (not self.lines or any(line in span for span in self.lines))

    def complaint(self, sdfg: SDFG, parts: Sequence[Part]) -> str:
        """For an entry that selects nothing: what the program has instead."""
        places = {place for part in parts for place in part.lines}
        names = {name for part in parts for name in _written(part)}
        files = {file for file, _ in places if self.file is None or _is_file(self.file, file)}
        start = f"{self.place}: no region of {sdfg.name}"
        if self.label is not None and not _labelled(self.label, sdfg, parts):
            labels = [c.label for k in ("map", "state", "loop") for c in find_cutouts(sdfg, k)]
            return f"{start} has the label {self.label!r:.80}. {suggestion(self.label, labels)}"
        if self.writes is not None and self.writes not in names:
            return f"{start} writes {self.writes!r:.80}. {suggestion(self.writes, names)}"
        if self.file is not None and not files:
            known = {PureWindowsPath(file).name for file, _ in places}
            return f"{start} comes from {self.file!r:.80}. {suggestion(self.file, known)}"
        lines = sorted({line for file, line in places if file in files})
        hint = f" They start on lines {', '.join(map(str, lines)):.200}." if self.lines else ""
        return f"{start} fits this entry.{hint if lines else ''}"


class SelectorMatches:
    """What the entries have selected in all graphs seen so far.

    Rewrites move regions, so a label that selects one now may miss it in the next round.
    """

    def __init__(self, include: Sequence[Selector], exclude: Sequence[Selector]) -> None:
        self._include, self._exclude = include, exclude
        self._selected: dict[Selector, set[Hashable]] = {s: set() for s in (*include, *exclude)}
        self._calls_math: dict[Hashable, bool] = {}
        #: The keys of the parts that must stay as they are.
        self.left_out: frozenset[Hashable] = frozenset()

    def see(self, sdfg: SDFG) -> None:
        parts = list(parts_in(Region(sdfg))) if self._selected else []
        self._calls_math |= {p.key: p.calls_math for p in parts if p.key not in self._calls_math}
        for selector, keys in self._selected.items():
            keys.update(part.key for part in selector.select(sdfg, parts))
        included, excluded = (
            {key for selector in side for key in self._selected[selector]}
            for side in (self._include, self._exclude)
        )
        others = self._calls_math.keys() - included if self._include else set()
        self.left_out = frozenset(excluded | others)

    @property
    def leaves_out_math(self) -> bool:
        return any(self._calls_math[key] for key in self.left_out)

    def complaints(self, sdfg: SDFG) -> list[str]:
        """A message for each entry that has selected nothing."""
        idle = [selector for selector, keys in self._selected.items() if not keys]
        return [selector.complaint(sdfg, list(parts_in(Region(sdfg)))) for selector in idle]


def _labelled(label: str, sdfg: SDFG, parts: Sequence[Part]) -> list[Part]:
    """Reports add a region's position to its name, as in `outer@0.2`, and `transfer` its round."""
    name, _, position = label.partition(" (round ")[0].partition("@")
    named = [p for p in parts if name == p.label or any(name == b.label for b in p.blocks)]
    if not position or not named:
        return named
    for region, path in regions.walk(sdfg):
        if ".".join(map(str, path)) == position and _name(region) == name:
            return list(parts_in(region))
    return []


def _name(region: Region) -> str:
    return str((region.block if region.map_entry is None else region.map_entry).label)


def _written(part: Part) -> set[str]:
    """Within a nested SDFG, also by the names that the arrays have outside."""
    names, sdfg = part.writes, part.state.sdfg
    found = set(names)
    while sdfg.parent is not None:
        edges = sdfg.parent.out_edges(sdfg.parent_nsdfg_node)
        names, sdfg = {edge.data.data for edge in edges if edge.src_conn in names}, sdfg.parent_sdfg
        found |= names
    return found


def _is_file(wanted: str, path: str) -> bool:
    """Whether a path ends with the wanted one, whichever way slashes and accents are written."""
    tail, whole = (PureWindowsPath(unicodedata.normalize("NFC", p)).parts for p in (wanted, path))
    return bool(tail) and whole[-len(tail) :] == tail
