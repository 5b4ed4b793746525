"""Ways to walk a space that is only known by walking it.

A candidate is made by asking a chooser about one knob after another; which knobs come up depends on
the earlier answers. The first option of each knob is the one that its author expects to be best.
"""

import collections
import functools
import itertools
import logging
import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from tuner.digest import digest
from tuner.errors import TunerError, describe
from tuner.search.significance import GAIN_RATIO

#: The knob whose answer decides which other knobs there are.
ROUTE = "route"
#: The knob whose answer decides whether a candidate has the original's bits.
ROUNDING = "rounding"


@dataclass(frozen=True)
class Knob:
    name: str
    options: tuple[Any, ...]
    #: The source lines that it affects; none for a knob of the whole program.
    lines: frozenset[int] = frozenset()
    #: Its name without that of any array or loop, and the traits of its region. By these, what won
    #: in one program is found for another.
    kind: str = field(default="", compare=False)
    traits: Mapping[str, int] = field(default_factory=dict, compare=False)


@dataclass(eq=False)
class Point:
    """One candidate's answers. `pick` answers for the knobs that `wanted` leaves open."""

    wanted: Mapping[str, Any] = field(default_factory=dict)
    pick: Callable[[Knob], Any] = lambda knob: knob.options[0]
    answers: dict[Knob, Any] = field(default_factory=dict)
    #: Time relative to the unchanged program, once measured; infinite for a failure.
    cost: float = math.inf

    def choose(self, knob: Knob) -> Any:
        if knob not in self.answers:
            is_wanted = knob.name in self.wanted and self.wanted[knob.name] in knob.options
            self.answers[knob] = self.wanted[knob.name] if is_wanted else self.pick(knob)
        return self.answers[knob]

    @property
    def route(self) -> Any:
        return next((answer for knob, answer in self.answers.items() if knob.name == ROUTE), None)

    @property
    def departures(self) -> dict[str, Any]:
        """The answers that are not the first option."""
        return {k.name: answer for k, answer in self.answers.items() if answer != k.options[0]}


class Strategy(Protocol):
    def propose(self, best: Point | None, weigh: Callable[[Knob], float]) -> Iterator[Point]:
        """Points for the next batch. Each is answered before the next is asked for.

        `weigh` tells how much there is to gain at a knob.
        """

    def learn(self, points: list[Point]) -> None: ...


class Exhaustive:
    """Every combination, the last knob turning fastest."""

    def __init__(self) -> None:
        self._last: Point | None = None

    def propose(self, best: Point | None, weigh: Callable[[Knob], float]) -> Iterator[Point]:
        while True:
            answers = list(self._last.answers.items()) if self._last else []
            while answers and answers[-1][1] == answers[-1][0].options[-1]:
                answers.pop()
            if self._last and not answers:
                return
            if answers:
                knob, answer = answers.pop()
                answers.append((knob, knob.options[knob.options.index(answer) + 1]))
            self._last = Point({knob.name: answer for knob, answer in answers})
            yield self._last

    def learn(self, points: list[Point]) -> None:
        """The order is fixed."""


class Random:
    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)

    def propose(self, best: Point | None, weigh: Callable[[Knob], float]) -> Iterator[Point]:
        while True:
            yield Point(pick=lambda knob: self._rng.choice(knob.options))

    def learn(self, points: list[Point]) -> None:
        """Draws are independent."""


Move = tuple[tuple[str, Any], ...]


class Guided:
    """Start from the expected best, which already combines all stages, and climb from there.

    Single changes come first, those on hot code before the rest. Changes that gain are combined.
    Then the nearest misses are tried in pairs, since a change may only pay beside another.
    Each route has its own climb. The first goes on unless it is far behind, and another only while
    it is clearly ahead, as its candidates take longer and its changes seldom gain.
    """

    _NEAR_MISS = 1.25
    _PAIRS = 4
    _FAR_BEHIND = 3
    _CLEARLY_AHEAD = 0.9

    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)
        self._expected = Point()
        self._moves: dict[Point, tuple[Point, Move]] = {}
        self._ratios: dict[Move, float] = {}
        self._proposed: set[str] = set()
        self._queues: dict[Any, collections.deque[Move]] = collections.defaultdict(
            collections.deque
        )
        #: The best point of each route.
        self._leaders: dict[Any, Point] = {}

    def propose(self, best: Point | None, weigh: Callable[[Knob], float]) -> Iterator[Point]:
        if not self._proposed:
            self._proposed.add(digest({}))
            yield self._expected
        # If nothing has worked yet, the knobs of the expected best are all there is to go by.
        best = best or self._expected
        decisive = [k for k in best.answers if k.name in (ROUTE, ROUNDING) and weigh(k) > 0]
        for answers in itertools.product(*(knob.options for knob in decisive)):
            pairs = zip(decisive, answers, strict=True)
            yield from self._unless_proposed({k.name: a for k, a in pairs if a != k.options[0]})
        climbs = [self._around(origin, weigh) for origin in self._origins(best)]
        # In turns, and one at a time, as a point that is made counts as proposed.
        while climbs:
            if point := next(climb := climbs.pop(0), None):
                climbs.append(climb)
                yield point

    def _origins(self, best: Point) -> list[Point]:
        route = next((knob.options[0] for knob in best.answers if knob.name == ROUTE), None)
        if (first := self._leaders.get(route)) is None or best.route == route:
            return [best]
        if first.cost > self._FAR_BEHIND * best.cost:
            # A first candidate that failed says nothing of its route.
            return [best] if first.cost < math.inf else [best, first]
        return [first, best] if best.cost < self._CLEARLY_AHEAD * first.cost else [first]

    def _unless_proposed(self, wanted: dict[str, Any]) -> Iterator[Point]:
        if digest(wanted) not in self._proposed:
            self._proposed.add(digest(wanted))
            yield Point(wanted)

    def _around(self, origin: Point, weigh: Callable[[Knob], float]) -> Iterator[Point]:
        for move in self._next_moves(origin, weigh):
            for point in self._unless_proposed(origin.departures | dict(move)):
                self._moves[point] = origin, move
                yield point

    def _next_moves(self, best: Point, weigh: Callable[[Knob], float]) -> Iterator[Move]:
        while queue := self._queues[best.route]:
            yield queue.popleft()
        singles = [
            (-weigh(knob) / rank, self._rng.random(), ((knob.name, option),))
            for knob, answer in best.answers.items()
            if weigh(knob) > 0 and knob.name != ROUTE
            for rank, option in enumerate((o for o in knob.options if o != answer), 1)
        ]
        moves: list[Move] = [move for _, _, move in sorted(singles, key=lambda s: s[:2])]
        yield from (move for move in moves if move not in self._ratios)
        near = [move for move in moves if self._ratios.get(move, math.inf) < self._NEAR_MISS]
        yield from (move for move in near if self._ratios[move] < 1)
        pairs = [(a, b) for a, b in itertools.combinations(near, 2) if a[0][0] != b[0][0]]
        pairs.sort(key=lambda pair: self._ratios[pair[0]] * self._ratios[pair[1]])
        yield from (one + other for one, other in pairs[: self._PAIRS])

    def learn(self, points: list[Point]) -> None:
        gains: dict[Any, list[tuple[float, Move]]] = collections.defaultdict(list)
        for point in points:
            if point.cost < self._leaders.setdefault(point.route, point).cost:
                self._leaders[point.route] = point
            if point in self._moves:
                origin, move = self._moves.pop(point)
                ratio = point.cost / origin.cost if point.cost < math.inf else math.inf
                # A change that gave the same program is no near miss.
                self._ratios[move] = math.inf if point.cost == origin.cost else ratio
                gains[point.route] += [(ratio, move)] if ratio < GAIN_RATIO else []
        for route, own in gains.items():
            together: Move = ()
            for _, move in sorted(own, key=lambda gain: gain[0])[:4]:
                together = move + together
                self._queues[route].append(together)


class Optuna:
    """Ends when the sampler runs out. If that raises, the guided search takes over."""

    def __init__(self, sampler: Any, seed: int) -> None:
        try:
            import optuna
        except ImportError:
            raise TunerError("This strategy needs Optuna: install the [optuna] extra.") from None
        if sampler == "optuna":
            sampler = optuna.samplers.TPESampler(seed=seed)
        level = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=sampler)
        optuna.logging.set_verbosity(level)
        # A sampler that has run out calls this, which raises outside of Optuna's own loop.
        self._study.stop = self._stop  # type: ignore[method-assign]
        self._is_exhausted = False
        self._trials: dict[Point, Any] = {}
        self._seed = seed
        self._successor: Guided | None = None

    def propose(self, best: Point | None, weigh: Callable[[Knob], float]) -> Iterator[Point]:
        while not self._is_exhausted and self._successor is None:
            if (trial := self._attempt(self._study.ask)) is not None:
                point = Point(pick=functools.partial(self._pick, trial))
                self._trials[point] = trial
                yield point
        if self._successor is not None:
            yield from self._successor.propose(best, weigh)

    def learn(self, points: list[Point]) -> None:
        for point in points:
            if point in self._trials:
                value = math.log(min(point.cost, 1e6))
                self._attempt(self._study.tell, self._trials.pop(point), value)
        if self._successor is not None:
            self._successor.learn(points)

    def _pick(self, trial: Any, knob: Knob) -> Any:
        # Optuna allows one list of options per name.
        name = f"{knob.name} {digest(knob.options)[:6]}"
        index = self._attempt(trial.suggest_categorical, name, range(len(knob.options)))
        return knob.options[index or 0]

    def _stop(self) -> None:
        self._is_exhausted = True

    def _attempt(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """None once the sampler has failed."""
        try:
            return call(*arguments) if self._successor is None else None
        except Exception as error:
            self._successor = Guided(self._seed)
            logging.getLogger("tuner").warning(
                "The sampler failed, so the guided search takes over. %s", describe(error)
            )
            return None


def make_strategy(strategy: Any, seed: int) -> Strategy:
    if strategy == "guided":
        return Guided(seed)
    if strategy == "random":
        return Random(seed)
    if strategy == "exhaustive":
        return Exhaustive()
    if strategy == "optuna" or hasattr(strategy, "sample_independent"):
        return Optuna(strategy, seed)
    raise TunerError(
        "strategy must be 'guided', 'random', 'exhaustive', 'optuna' or an Optuna sampler, "
        f"not {strategy!r:.60}."
    )
