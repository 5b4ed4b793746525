"""What became of each transform at each line of the user's source."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

APPLIED, LOST, REFUSED = "applied", "lost", "refused"
_REASONS = {APPLIED: "it is part of the result", LOST: "no candidate with it was kept"}


def first_line(lines: Sequence[tuple[str, int]]) -> str:
    """As in `name.py:12`, and empty if there is none."""
    return f"{os.path.basename(lines[0][0])}:{lines[0][1]}" if lines else ""


@dataclass(frozen=True)
class Remark:
    #: Empty for a transform of the whole program, or if the line is unknown.
    source: str
    transform: str
    outcome: str = APPLIED
    reason: str = _REASONS[APPLIED]

    @property
    def as_lost(self) -> "Remark":
        """The same remark, for a candidate that is not the result."""
        return (
            replace(self, outcome=LOST, reason=_REASONS[LOST]) if self.outcome == APPLIED else self
        )

    def __str__(self) -> str:
        return f"{self.source}: {self.transform} {self.outcome}: {self.reason}".removeprefix(": ")


def summarised(remarks: Iterable[Remark]) -> list[Remark]:
    """For each line and transform the one that got farthest, in the order of the source."""
    found: dict[tuple[str, str], Remark] = {}
    for remark in sorted(remarks, key=lambda each: (APPLIED, LOST, REFUSED).index(each.outcome)):
        found.setdefault((remark.source, remark.transform), remark)
    return sorted(found.values(), key=_place)


def _place(remark: Remark) -> tuple[str, int]:
    file, _, line = remark.source.rpartition(":")
    return file, int(line or 0)
