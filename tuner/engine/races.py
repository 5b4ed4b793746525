"""Races that ask for their measurements, so that many of them can share builds and workers."""

import collections
import contextlib
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from tuner.measure.batch import Effort
from tuner.measure.measurer import Measurer
from tuner.measure.requests import Request, Subject
from tuner.outcome import Outcome


@dataclass(frozen=True)
class Heat:
    request: Request
    effort: Effort
    stage: str


T = TypeVar("T")
#: Yields what it wants measured, is sent the outcomes, and ends with a result.
Race = Generator[Heat, dict[str, Outcome], T]


def side_by_side(measurer: Measurer, races: Iterable[Race[Any]]) -> None:
    """Run races to their ends. No two may have the same subject."""
    answers: dict[Race[Any], Any] = dict.fromkeys(races)
    while answers:
        groups: dict[tuple[Effort, str], list[Request]] = collections.defaultdict(list)
        askers: dict[Subject, Race[Any]] = {}
        for race, answer in answers.items():
            with contextlib.suppress(StopIteration):
                heat = race.send(answer)
                groups[heat.effort, heat.stage].append(heat.request)
                askers[heat.request.subject] = race
        answers = {race: {} for race in askers.values()}
        for (effort, stage), requests in groups.items():
            for subject, outcomes in measurer.measure(requests, effort, stage):
                answers[askers[subject]] |= outcomes


def alone(measurer: Measurer, race: Race[T]) -> T:
    results: list[T] = []

    def keeping() -> Race[None]:
        results.append((yield from race))

    side_by_side(measurer, [keeping()])
    return results[0]
