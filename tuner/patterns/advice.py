"""What earlier searches suggest for a new one."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tuner.cutouts.traits import similarity
from tuner.patterns.pattern import Choice, Pattern
from tuner.patterns.setting import SAME_PROPORTIONS, Setting, without_names
from tuner.search.significance import GAIN_RATIO
from tuner.search.strategies import Guided, Knob, Point, Strategy

#: The least similarity of two programs, or of two regions, at which an answer carries over.
_RELATED = 0.3
#: From this similarity on, a program counts as an edited form of another.
_EDITED = 0.5
#: Within this factor of its size, the same code has the same winner.
_SAME_SIZE = 4
#: A search is taken up again when the budget has grown by more than this factor.
_SAME_BUDGET = 1.5
#: DaCe's pipelines are not raced again where they lost by this factor.
_CLEAR_LEAD = 1.2
#: A choice with this value is answered by its rank alone.
_NO_OPTION = object()


class Advice:
    """The patterns that are nearest to a setting, for a search of `budget` seconds."""

    def __init__(self, patterns: Iterable[Pattern], setting: Setting, budget: float) -> None:
        self.setting, self._budget = setting, budget
        self._patterns = [p for p in patterns if p.setting.device == setting.device]
        alike = {id(p): similarity(p.setting.traits, setting.traits) for p in self._patterns}
        self._nearest = sorted(
            (p for p in self._patterns if alike[id(p)] >= _RELATED),
            key=lambda p: (
                0.02 * (self._doublings(p) + self._distortion(p))
                + 0.01 * self._is_foreign(p)
                - alike[id(p)]
            ),
        )
        #: An answer for a whole program, such as its starting point, can ruin a merely similar one.
        self._answers = [
            tuple(c for c in lasting(p) if c.traits or alike[id(p)] >= _EDITED)
            for p in self._nearest
        ]
        self._trusted = [
            p
            for p in self._nearest
            if alike[id(p)] >= _EDITED
            and self._doublings(p) <= math.log2(_SAME_SIZE)
            and self._distortion(p) <= SAME_PROPORTIONS
            and not self._is_foreign(p)
        ]
        #: The pattern of this very code, if there is one.
        self.own = next((p for p in self._trusted if p.setting.traits == setting.traits), None)

    def _doublings(self, pattern: Pattern) -> float:
        return abs(math.log2(pattern.setting.size / self.setting.size))

    def _distortion(self, pattern: Pattern) -> float:
        return pattern.setting.proportions.distance(self.setting.proportions)

    def _is_foreign(self, pattern: Pattern) -> bool:
        return pattern.setting.machine != self.setting.machine or not pattern.is_current

    def points(self, count: int) -> list[Point]:
        """The nearest winners. After the first come the expected best, which a search without
        advice begins with, and each knob's nearest answer in any pattern."""
        if self.own is not None:
            return [following(self.own.choices)]
        sources = list(self._answers)
        if self._patterns:
            ordered = [*self._nearest, *self._patterns]
            sources[1:1] = (), tuple(c for pattern in ordered for c in lasting(pattern) if c.traits)
        return [following(choices) for choices in sources[:count]]

    @property
    def had_time(self) -> bool:
        """Whether the nearest trusted search had about this budget."""
        return any(_SAME_BUDGET * p.budget >= self._budget for p in self._trusted[:1])

    def is_settled(self, knob: Knob) -> bool:
        """Whether a search of the same region, with at least this effort, has decided a knob."""
        return any(self.had_time or choice.is_settled for choice in self._earlier(knob))

    def was_exhausted(self, knob: Knob) -> bool:
        return any(choice.is_settled for choice in self._earlier(knob))

    def _earlier(self, knob: Knob) -> list[Choice]:
        # A knob without a region concerns the whole program, and so any edit.
        is_known = self._trusted and (knob.traits or self.own)
        choices = self._trusted[0].choices if is_known else ()
        return [
            c for c in choices if c.kind == knob.kind and c.traits == without_names(knob.traits)
        ]

    @property
    def lead(self) -> float:
        """The known lead of this code's winner over DaCe's pipelines, if it is clear; else 0."""
        return self.own.lead if self.own is not None and self.own.lead > _CLEAR_LEAD else 0

    def promise(self, knob: Knob) -> float:
        """How often the expected best lost at this kind of knob, relative to no knowledge."""
        known = [
            c for p in self._patterns for c in p.choices if c.kind == knob.kind and c.is_settled
        ]
        return 4 * (sum(choice.rank > 0 for choice in known) + 1) / (len(known) + 4)

    def distrust(self) -> None:
        self._trusted, self.own = [], None


def lasting(pattern: Pattern) -> tuple[Choice, ...]:
    """Its choices. Where another release kept a default, that stands for the default of today."""
    if pattern.is_current:
        return pattern.choices
    return tuple(c if c.rank else replace(c, value=_NO_OPTION) for c in pattern.choices)


def following(choices: Sequence[Choice]) -> Point:
    """A point that answers each knob as the choice with the most similar region did.

    Equally similar choices are used in turn, so that equal regions each get their own back.
    """
    used: collections.Counter[int] = collections.Counter()

    def pick(knob: Knob) -> Any:
        own = without_names(knob.traits)
        scores = [
            (similarity(choice.traits, own), -used[index], -index)
            for index, choice in enumerate(choices)
            if choice.kind == knob.kind
        ]
        score, _, negated = max(scores, default=(0, 0, 0))
        if score < _RELATED:
            return knob.options[0]
        used[-negated] += 1
        return choices[-negated].answer(knob)

    return Point(pick=pick)


class WarmStart:
    """A strategy that begins with the advice. Without a `strategy` to go on with, that is all."""

    def __init__(self, advice: Advice, strategy: Strategy | None, count: int = 3) -> None:
        self.advice, self._strategy = advice, strategy
        self._hints = advice.points(count) or ([] if strategy else [Point()])
        self._waiting = collections.deque(self._hints)

    @property
    def searches(self) -> bool:
        return self._strategy is not None

    @property
    def is_guided(self) -> bool:
        return isinstance(self._strategy, Guided)

    @property
    def waiting(self) -> int:
        """How many points of the advice have not been proposed."""
        return len(self._waiting)

    def goes_on_from(self, best: Point) -> bool:
        is_decided = isinstance(self._strategy, Guided) and all(
            map(self.advice.is_settled, best.answers)
        )
        return self.searches and not is_decided

    def propose(self, best: Point | None, weigh: Callable[[Knob], float]) -> Iterator[Point]:
        is_first = best is None and bool(self._waiting)
        while self._waiting:
            yield self._waiting.popleft()
        if self._strategy is None or (is_first and self.advice.own):
            return
        if not isinstance(self._strategy, Guided):
            yield from self._strategy.propose(best, weigh)
        elif best is None or self.advice.own is None or self.goes_on_from(best):
            yield from self._strategy.propose(best, lambda knob: self._weight(knob) * weigh(knob))

    def _weight(self, knob: Knob) -> float:
        return 0 if self.advice.is_settled(knob) else self.advice.promise(knob)

    def learn(self, points: list[Point]) -> None:
        own = self.advice.own
        # Code with the same traits can still differ, and then the old winner may not win.
        if own and self._hints[0] in points:
            bar = 1 if own.ratio < GAIN_RATIO else _CLEAR_LEAD * max(1, own.ratio)
            if self._hints[0].cost >= bar:
                self.advice.distrust()
        if self._strategy is not None:
            self._strategy.learn([point for point in points if point not in self._hints])
