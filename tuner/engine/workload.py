"""Code that a program runs, with recorded inputs and every place where it stands."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.cut import Cutout


@dataclass(frozen=True)
class Place:
    label: str
    #: The file and line of the user's source at which it starts, if DaCe has kept them.
    source: tuple[str, int] | None
    #: How often it ran; None if the program was not run.
    count: int | None = None

    @staticmethod
    def at(label: str, lines: Sequence[tuple[str, int]], count: int | None = None) -> "Place":
        return Place(label, lines[0] if lines else None, count)

    @staticmethod
    def of(cutout: Cutout) -> "Place":
        count = cutout.count or None
        return Place.at(cutout.label, cutout.region.source_lines(), count)


@dataclass(eq=False)
class Workload:
    """Equal regions, which are searched once. `program` is the first of them, standing alone."""

    program: RecordedProgram
    places: list[Place]

    @property
    def total_ms(self) -> float:
        """Its part of one call of the whole program."""
        return self.program.median_ms * sum(place.count or 0 for place in self.places)
