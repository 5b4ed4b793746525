"""A task whose candidates are the configurations that a tuner proposes for a cutout."""

import collections
import copy
import functools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Protocol

from dace import SDFG

from tuner.apply import recipe
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.engine.leaderboard import Candidate, Entry, Leaderboard
from tuner.engine.races import Race
from tuner.engine.tasks.task import TuningTask
from tuner.engine.workload import Workload
from tuner.errors import Crash, Illegal, TunerError, describe
from tuner.measure.requests import BASELINE
from tuner.outcome import Outcome
from tuner.remarks import REFUSED, Remark, first_line
from tuner.search.significance import GAIN_RATIO
from tuner.stages.draft import Draft
from tuner.transforms.graph.nests.lower import Inexpressible


class Proposer(Protocol):
    """A tuner, or something that narrows down what a tuner proposes."""

    #: How recipes refer to its rewrite.
    @property
    def _transform(self) -> str: ...

    def space(self, cutout: Cutout) -> Iterable[Any]: ...

    def _has_options(self, cutout: Cutout) -> bool: ...

    def _combinations(self, cutout: Cutout, ranked: list[tuple[Any, float]]) -> Iterable[Any]: ...

    def rewrite(self, region: Region, config: Any) -> None: ...


def key_of(config: Any) -> str:
    """A configuration as the text that names its candidate."""
    is_word = isinstance(config, str) and config != BASELINE
    return str(config) if is_word else json.dumps(config)


def rewritten(proposer: Proposer, cutout: Cutout, config: Any) -> SDFG:
    sdfg, region = cutout.fresh_copy()
    recipe.rewrite(proposer.rewrite, region, copy.deepcopy(config))
    return sdfg


class ProposedTask(TuningTask):
    """It tries the tuner's whole space, and then the tuner's combinations of the best."""

    least_batch = math.inf

    def __init__(
        self,
        workload: Workload,
        leaderboard: Leaderboard,
        cutouts: list[Cutout],
        proposer: Proposer,
    ) -> None:
        super().__init__(workload, leaderboard)
        self.cutouts, self._proposer = cutouts, proposer
        #: By key, each configuration and the program that it gave. Several may give the same.
        self._made: dict[str, tuple[Any, Entry]] = {}
        self._waiting: collections.deque[Any] = collections.deque()
        self._lists = [self._space, self._combinations]
        #: The ranking that the combinations were made from.
        self._combined: list[tuple[Any, float]] = []
        self._racing: list[Entry] = []
        self._crashes: list[Crash] = []

    @property
    def promise(self) -> float:
        """Configurations are in no order of merit, so the hottest task is finished first."""
        return self.workload.total_ms

    def propose(self, count: int, go_on: Callable[[], bool]) -> list[Entry]:
        new: list[Entry] = []
        while len(new) < count and (not new or go_on()):
            if self._waiting:
                entry = self._enter(recipe.as_json(self._waiting.popleft()))
                is_known = entry.outcome or entry is self.leaderboard.unchanged or entry in new
                new += [] if is_known else [entry]
            elif self._lists and not new:
                self._waiting.extend(self._lists.pop(0)())
            else:
                break
        return new

    def _space(self) -> Iterable[Any]:
        return self._proposer.space(self.cutouts[0])

    def _combinations(self) -> Iterable[Any]:
        ranked = self._combined = self.ranked()
        return self._proposer._combinations(self.cutouts[0], ranked) if ranked else []

    def configurations(self, cutout: Cutout) -> list[Any]:
        """Of one occurrence, with the combinations, in the order of the first one's."""
        own = list(map(recipe.as_json, self._proposer.space(cutout)))
        twins = dict(zip(self._first_keys, own, strict=False))
        ranked = [(twins[key_of(c)], cost) for c, cost in self._combined if key_of(c) in twins]
        combined = self._proposer._combinations(cutout, ranked) if ranked else []
        return [*own, *map(recipe.as_json, combined)]

    @functools.cached_property
    def _first_keys(self) -> list[str]:
        return [key_of(recipe.as_json(config)) for config in self._space()]

    def _enter(self, config: Any) -> Entry:
        if (key := key_of(config)) not in self._made:
            cutout, board, transform = self.cutouts[0], self.leaderboard, self._proposer._transform
            try:
                sdfg = rewritten(self._proposer, cutout, config)
            except Exception as error:
                if not isinstance(error, Illegal | Inexpressible | TunerError):
                    self._crashes.append(Crash.of(transform, cutout.region.source_lines(), error))
                entry = Entry(key, board.unchanged.draft, key, Outcome("illegal", describe(error)))
            else:
                entry = board.entry(Draft(sdfg, board.unchanged.draft), key)
            self._made[key] = config, entry
        return self._made[key][1]

    def race(self, new: list[Entry]) -> Race[None]:
        self._racing = new
        yield from self.leaderboard.race(new)
        self._racing = []
        # A loser never runs again, and a large program has thousands, so their graphs are freed.
        for _, entry in self._made.values():
            if entry is not self.leaderboard.leader:
                entry.draft = self.leaderboard.unchanged.draft

    def ranked(self) -> list[tuple[Any, float]]:
        """The working configurations that change something, with their costs, fastest first."""
        working = [(c, e.cost) for c, e in self._made.values() if e.outcome and e.outcome.ok]
        return sorted(working, key=lambda pair: pair[1])

    def config_of(self, entry: Entry) -> Any:
        return self._made[entry.label][0]

    def candidates(self) -> list[Candidate]:
        board, address = self.leaderboard, regions.address_of(self.cutouts[0].region)
        return [board.candidate(board.unchanged, None, [])] + [
            replace(
                board.candidate(entry, config, [Step(self._proposer._transform, address, config)]),
                key=key,
            )
            for key, (config, entry) in self._made.items()
            if entry.outcome or entry is board.unchanged
        ]

    def winning_entry(self, kept: Entry | None) -> Entry | None:
        """The one that won on the cutout, even if the whole program did not gain from it.

        Where a race was stopped before its final, the confirmation must do in its place.
        """
        leader = self.leaderboard.leader
        ahead = [entry for entry in self._racing if entry.cost < GAIN_RATIO * leader.cost]
        leader = min(ahead, key=lambda entry: entry.cost, default=leader)
        return None if leader is self.leaderboard.unchanged else leader

    @property
    def refusals(self) -> list[str]:
        """Why configurations gave no new program."""
        return [
            str(entry.outcome.reason) if entry.outcome else "it changes nothing"
            for _, entry in self._made.values()
            if entry is self.leaderboard.unchanged or (entry.outcome and not entry.outcome.ok)
        ]

    def remarks(self, kept: Entry | None) -> Iterator[Remark]:
        outcomes = [entry.outcome for _, entry in self._made.values()]
        is_refused = all(outcome and outcome.status == "illegal" for outcome in outcomes)
        for place in self.workload.places if outcomes else ():
            remark = Remark(
                first_line([place.source] if place.source else []), self._proposer._transform
            )
            if is_refused:
                yield replace(remark, outcome=REFUSED, reason=self.refusals[0])
            else:
                yield remark if kept else remark.as_lost

    def crashes(self) -> list[Crash]:
        return self._crashes
