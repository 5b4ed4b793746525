"""Measure one tuner's candidates on the cutouts of one program, and pick each one's winner."""

import collections
import copy
import functools
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from dace import SDFG

from tuner.apply import recipe
from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.engine.division import divide
from tuner.engine.recording import record
from tuner.errors import Illegal, TunerError, describe
from tuner.measure.batch import Effort
from tuner.measure.measurer import BASELINE, BATCH_SIZE, Measurer, Request, Subject
from tuner.outcome import Outcome
from tuner.reporting.progress import progress_bar
from tuner.search import significance
from tuner.search.budget import Budget
from tuner.search.deadline import OutOfTime, within
from tuner.transforms.graph.nests.lower import Inexpressible

_FINALISTS = 3
_FINAL_ROUNDS = 20
NO_OPTIONS = "there is nothing to try"
_NO_TIME = "the budget ran out first"


class Proposer(Protocol):
    def space(self, cutout: Cutout) -> Iterable[Any]: ...

    def _has_options(self, cutout: Cutout) -> bool: ...

    def _combinations(self, cutout: Cutout, ranked: list[tuple[Any, float]]) -> Iterable[Any]: ...

    def rewrite(self, region: Region, config: Any) -> None: ...


@dataclass(eq=False)
class Candidate:
    config: Any
    #: The key of the rewritten graph; None if there is no such graph.
    variant: str | None = None
    outcome: Outcome | None = None
    #: Seconds into the run at which it was timed.
    seconds: float | None = None

    @property
    def key(self) -> str:
        is_word = isinstance(self.config, str) and self.config != BASELINE
        return str(self.config) if is_word else json.dumps(self.config)


@dataclass(eq=False)
class CutoutGroup:
    """Equal cutouts, tuned once through the first of them."""

    cutouts: list[Cutout]
    subject: Subject
    baseline: Outcome = field(init=False)
    candidates: dict[str, Candidate] = field(default_factory=dict)
    winner: Candidate | None = None

    @property
    def total_ms(self) -> float:
        return self.baseline.median_ms * sum(cutout.count for cutout in self.cutouts)

    def ranked(self) -> list[tuple[Candidate, float]]:
        """The working candidates that change something, with their ratios, fastest first."""
        working = [
            (c, c.outcome.ratio)
            for c in self.candidates.values()
            if c.outcome is not None and c.outcome.ok and c.variant != BASELINE
        ]
        return sorted(working, key=lambda pair: pair[1])

    def finalists(self) -> dict[str, Candidate]:
        """The best few that gained, by the keys of their graphs."""
        gains = [c for c, ratio in self.ranked() if ratio < significance.GAIN_RATIO]
        return {c.variant: c for c in reversed(gains[:_FINALISTS]) if c.variant}


def variant(proposer: Proposer, cutout: Cutout, config: Any) -> tuple[str, SDFG]:
    """A cutout rewritten, and its key."""
    sdfg, region = cutout.fresh_copy()
    recipe.rewrite(proposer.rewrite, region, copy.deepcopy(config))
    key = cutout.identity.variant(sdfg)
    return BASELINE if key == cutout.identity.unchanged else key, sdfg


class Exploration:
    """`motifs` ends up hottest first; `skipped` holds the reason for each other cutout."""

    def __init__(
        self,
        measurer: Measurer,
        program: RecordedProgram,
        proposer: Proposer,
        effort: Effort,
        budget: Budget,
    ) -> None:
        self.program, self.proposer = program, proposer
        #: The graph that the cutouts' paths refer to, and the steps from the program to it.
        self.sdfg, self.first_steps = program.sdfg, list[recipe.Step]()
        self.motifs: list[CutoutGroup] = []
        self.skipped: dict[Cutout, str] = {}
        self.ran_out = False
        #: What the rewrite raised other than a refusal, each with its region's source lines.
        self.exceptions: list[tuple[list[tuple[str, int]], Exception]] = []
        self._measurer, self._effort, self._budget = measurer, effort, budget
        #: The seconds that are kept for the finalists and the confirmation.
        self._reserve, self._start = 0.0, budget.spent

    def run(
        self, cutouts: Sequence[Cutout], is_wanted: Callable[[Cutout], bool] = lambda _: True
    ) -> None:
        """`is_wanted` is asked after giant states are divided. The others are not reported."""
        pending = list(cutouts)

        def prepare() -> None:
            self.sdfg, self.first_steps, divided = divide(self.program.sdfg, cutouts)
            pending[:] = filter(is_wanted, divided)
            self._profile(self._record(pending))
            self._reserve = self._time_to_confirm() if self.motifs else 0

        with progress_bar("Recording") as self._bar:
            self._until(0, "record", prepare)
            self._bar.set_description("Measuring")
            waiting = collections.deque(self.motifs)
            while waiting and self._go_on():
                wave: list[CutoutGroup] = []
                search = functools.partial(self._search, waiting, wave)
                self._until(0.75 * self._reserve, "candidates", search)
                for motif in wave:
                    # Where time is too short to measure it afresh, the confirmation must do.
                    motif.winner = next(reversed(motif.finalists().values()), None)
                pick = functools.partial(self._pick_winners, wave)
                self._until(0.5 * self._reserve, "finalists", pick)
        for motif in [motif for motif in self.motifs if not motif.candidates]:
            reason = _NO_TIME if self.ran_out else NO_OPTIONS
            self.skipped |= dict.fromkeys(motif.cutouts, reason)
            self.motifs.remove(motif)
        tuned = {cutout for motif in self.motifs for cutout in motif.cutouts}
        self.skipped |= {c: _NO_TIME for c in pending if c not in tuned and c not in self.skipped}

    @property
    def tried(self) -> bool:
        """Whether a changed program got as far as the compiler."""
        variants = {c.variant for motif in self.motifs for c in motif.candidates.values()}
        return bool(variants - {None, BASELINE})

    def variant(self, cutout: Cutout, config: Any) -> tuple[str, SDFG]:
        return variant(self.proposer, cutout, config)

    def _until(self, left: float, phase: str, work: Callable[[], None]) -> None:
        """Stop the work when the budget has only these seconds left."""
        try:
            with self._budget.phase(phase):
                within(self._budget.left - left, work)
        except OutOfTime:
            self.ran_out = True

    def _time_to_confirm(self) -> float:
        """Building the tuned program takes about as long as building its recording did."""
        seconds = 1.5 * self.program.confirmation_seconds + 1 + self._budget.spent - self._start
        return min(seconds, self._budget.seconds / 2)

    def _go_on(self) -> bool:
        self.ran_out |= self._budget.left < self._reserve
        return not self.ran_out

    def _record(self, cutouts: Sequence[Cutout]) -> list[CutoutGroup]:
        usable = []
        for cutout in cutouts:
            try:
                if self.proposer._has_options(cutout) and cutout.identity:
                    usable.append(cutout)
                else:
                    self.skipped[cutout] = NO_OPTIONS
            except Exception as error:
                self.skipped[cutout] = describe(error)
        groups, skipped = record(self._measurer, self.program, usable, self.sdfg)
        self.skipped |= skipped
        motifs = []
        for group in groups:
            sdfg, dataset = group[0].sdfg, group[0].dataset
            assert dataset is not None
            motifs.append(
                CutoutGroup(group, Subject(sdfg, dataset, group[0].identity.call(dataset)))
            )
        return motifs

    def _profile(self, motifs: list[CutoutGroup]) -> None:
        requests = [Request(m.subject, {BASELINE: m.subject.sdfg}) for m in motifs]
        effort = Effort(min(3, self._effort.rounds), keep=None)
        measured = self._measurer.measure(requests, effort, "profile", self._go_on)
        found = {subject: outcomes[BASELINE] for subject, outcomes in measured if outcomes}
        for motif in motifs:
            outcome = found.get(motif.subject)
            if outcome is None:
                self.skipped |= dict.fromkeys(motif.cutouts, _NO_TIME)
            elif not outcome.ok:
                reason = f"it does not run on its own ({outcome.status}): {outcome.reason}"
                self.skipped |= dict.fromkeys(motif.cutouts, reason)
            else:
                motif.baseline = outcome
                self.motifs.append(motif)
        self.motifs.sort(key=lambda motif: -motif.total_ms)

    def _search(self, waiting: collections.deque[CutoutGroup], wave: list[CutoutGroup]) -> None:
        """Move enough motifs to the wave to keep all cores compiling, and measure their spaces."""
        proposals: list[tuple[CutoutGroup, Any]] = []
        while waiting and len(proposals) < self._build_size:
            wave.append(motif := waiting.popleft())
            proposals += [(motif, config) for config in self.proposer.space(motif.cutouts[0])]
        self._measure(proposals)
        self._measure([pair for motif in wave for pair in self._combinations(motif)])

    @property
    def _build_size(self) -> int:
        """Under a budget, builds come in smaller lots, so that the deadline is not overrun."""
        return self._measurer.width * (BATCH_SIZE if self._budget.left > 60 else 4)

    def _combinations(self, motif: CutoutGroup) -> list[tuple[CutoutGroup, Any]]:
        ranked = [(candidate.config, ratio) for candidate, ratio in motif.ranked()]
        configs = self.proposer._combinations(motif.cutouts[0], ranked) if ranked else []
        return [(motif, config) for config in configs]

    def _measure(self, proposals: list[tuple[CutoutGroup, Any]]) -> None:
        self._bar.total += len(proposals)
        while proposals and self._go_on():
            size = 2 * self._build_size
            lot, proposals = proposals[:size], proposals[size:]
            requests: dict[Subject, Request] = {}
            waiting: dict[tuple[Subject, str], list[tuple[CutoutGroup, Candidate]]] = {}
            for motif, config in lot:
                candidate, sdfg = self._propose(motif, config)
                if candidate.variant is None or sdfg is None:
                    self._bar.update()
                    continue
                request = requests.setdefault(motif.subject, Request(motif.subject, {}))
                request.variants.setdefault(candidate.variant, sdfg)
                waiting.setdefault((motif.subject, candidate.variant), []).append(
                    (motif, candidate)
                )
            measured = self._measurer.measure(
                list(requests.values()), self._effort, "race", self._go_on
            )
            for subject, outcomes in measured:
                for variant, outcome in outcomes.items():
                    for motif, candidate in waiting[subject, variant]:
                        candidate.outcome, candidate.seconds = outcome, self._budget.spent
                        motif.candidates[candidate.key] = candidate
                        self._bar.update()

    def _propose(self, motif: CutoutGroup, config: Any) -> tuple[Candidate, SDFG | None]:
        """A candidate, with its graph if that needs measuring."""
        candidate = Candidate(recipe.as_json(config))
        if candidate.key in motif.candidates:
            return candidate, None
        try:
            candidate.variant, sdfg = self.variant(motif.cutouts[0], candidate.config)
        except Exception as error:
            candidate.outcome = Outcome("illegal", describe(error))
            if not isinstance(error, Illegal | Inexpressible | TunerError):
                self.exceptions.append((motif.cutouts[0].region.source_lines(), error))
        else:
            if candidate.variant != BASELINE:
                return candidate, sdfg
            candidate.outcome = motif.baseline
        motif.candidates[candidate.key] = candidate
        return candidate, None

    def _pick_winners(self, motifs: list[CutoutGroup]) -> None:
        """The fastest of many is partly the luckiest, so the best few are measured afresh.

        Motifs that get as many rounds are asked for together, so that a cluster can spread them.
        """
        groups: dict[int, list[CutoutGroup]] = {}
        for motif in filter(CutoutGroup.finalists, motifs):
            rounds = max(5, min(_FINAL_ROUNDS, int(100 / motif.baseline.median_ms)))
            groups.setdefault(rounds, []).append(motif)
        for rounds, group in groups.items():
            finalists = {motif.subject: motif.finalists() for motif in group}
            requests = [
                Request(
                    motif.subject,
                    {
                        variant: self.variant(motif.cutouts[0], candidate.config)[1]
                        for variant, candidate in finalists[motif.subject].items()
                    },
                )
                for motif in group
            ]
            effort = Effort(rounds, self._effort.timeout, keep=1, settled=True)
            again: dict[Subject, dict[str, Outcome]] = {subject: {} for subject in finalists}
            for subject, outcomes in self._measurer.measure(requests, effort, "final"):
                again[subject] |= outcomes
            for motif in group:
                motif.winner = _winner(finalists[motif.subject], again[motif.subject])


def _winner(finalists: dict[str, Candidate], again: dict[str, Outcome]) -> Candidate | None:
    """The fastest that gained again. One that failed this time gets that as its outcome."""
    winner = None
    for variant in sorted(again, key=lambda variant: (again[variant].ratio, variant)):
        if not again[variant].ok:
            finalists[variant].outcome = again[variant]
        elif winner is None and significance.is_likely_gain(again[variant].ratios):
            winner = finalists[variant]
    return winner
