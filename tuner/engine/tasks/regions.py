"""A program as one task for each distinct region that a tuner works on."""

import collections
import contextlib
import copy
import functools
import itertools
import json
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dace import SDFG

from tuner import dace_quirks
from tuner.apply import recipe
from tuner.apply.confirm import RecordedProgram
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.cut import Cutout
from tuner.cutouts.likeness import likeness, sliced_fingerprint
from tuner.cutouts.terms import IDENTIFIER
from tuner.dataset import Dataset
from tuner.engine.context import TuneContext
from tuner.engine.division import divide
from tuner.engine.leaderboard import Leaderboard
from tuner.engine.recording import NO_OPTIONS, Recorder, usable
from tuner.engine.tasks.proposed import ProposedTask, Proposer, rewritten
from tuner.engine.tasks.task import Winner
from tuner.engine.tasks.task_set import Selection, TaskSet
from tuner.engine.workload import Place
from tuner.errors import Illegal, describe
from tuner.measure.batch import Effort
from tuner.measure.measurer import BATCH_SIZE
from tuner.stages.draft import Draft

NO_TIME = "the budget ran out first"


class RegionTasks(TaskSet[ProposedTask]):
    """It has no tasks until `prepare` has recorded the cutouts."""

    #: An interrupted tuner has no result, so there is no use for an early one.
    checkpoint = 0.0

    def __init__(
        self,
        context: TuneContext,
        program: RecordedProgram,
        proposer: Proposer,
        cutouts: Sequence[Cutout],
        base: Selection | None = None,
    ) -> None:
        super().__init__(context, program, base)
        self._proposer, self._cutouts = proposer, cutouts
        #: The graph that the cutouts' paths refer to, and the steps from the program to it.
        self._divided, self._first_steps = program.sdfg, list[Step]()
        self.skipped = dict.fromkeys(map(Place.of, cutouts), NO_TIME)

    def prepare(self, effort: Effort, is_wanted: Callable[[Cutout], bool] = lambda _: True) -> None:
        """`is_wanted` is asked after giant states are divided. The others are not reported."""
        started, skipped = self.budget.spent, dict[Place, str]()
        with self.budget.phase("recording"):
            self._divided, self._first_steps, parts = divide(self.program.sdfg, self._cutouts)
            wanted = usable(filter(is_wanted, parts), skipped, self._proposer._has_options)
            recorder = Recorder(self.measurer, self.program, self._divided)
            for workload, cutouts in recorder.workloads(wanted, skipped).items():
                unchanged = Draft(workload.program.sdfg)
                board = Leaderboard(self.context, workload.program, unchanged, effort)
                self.tasks.append(ProposedTask(workload, board, cutouts, self._proposer))
        self.skipped = skipped | {p: why for p, why in self.skipped.items() if why != NO_TIME}
        if self.tasks:
            self.pace = 0.1 + 10 * self.tasks[0].program.median_ms / 1e3
            # Building the tuned program takes about as long as building its recording did.
            self.settling = (
                1.5 * self.program.confirmation_seconds + 1 + self.budget.spent - started
            )

    @property
    def batch_size(self) -> int:
        """A round that is stopped is lost. So under a budget the first one is small, and no later
        one should take over a third of the time that is left."""
        least, most = 4 * self.measurer.width, 2 * self.measurer.width * BATCH_SIZE
        if self.budget.left < math.inf and not any(task.batches for task in self.tasks):
            return least
        return int(min(most, max(least, self.budget.left / (3 * self.pace))))

    @property
    def is_at_stake(self) -> bool:
        """A race that is stopped after its first heat has a winner too."""
        return True

    @property
    def least_seconds(self) -> float:
        return self.reserve

    @property
    def reserve(self) -> float:
        return min(self.settling, self.budget.seconds / 2)

    def winners(self) -> list[list[Winner]]:
        found = []
        for task in self.tasks:
            if (entry := task.winning_entry(None)) is not None:
                address = regions.address_of(task.cutouts[0].fresh_copy()[1])
                step = Step(self._proposer._transform, address, task.config_of(entry))
                found.append([Winner(task, entry, [step])])
        return found

    def assemble(self, winners: Sequence[Winner]) -> tuple[SDFG, list[Step]]:
        """A change that is illegal in the whole program is left out, with a note."""
        changes = [change for winner in winners for change in self._occurrences(winner)]
        while changes:
            sdfg, steps, refused = self._rewrite(changes)
            if not refused:
                self.program.identity.check_call(sdfg)
                return sdfg, steps
            changes = [(cutout, config) for cutout, config in changes if cutout not in refused]
        raise Illegal("no winner is legal in the whole program")

    def _rewrite(self, changes: list[tuple[Cutout, Any]]) -> tuple[SDFG, list[Step], set[Cutout]]:
        sdfg, steps = dace_quirks.clone(self._divided), list(self._first_steps)
        places = regions.by_path(sdfg, [cutout.region for cutout, _ in changes])
        editor, refused, spoilt = recipe.Replayer(sdfg), set(), set()
        transform = self._proposer._transform
        for cutout, config in changes:
            try:
                region = places[cutout.path]
                # A rewrite that failed may have left its state half-way: its others wait.
                if region.block not in spoilt:
                    steps.append(Step(transform, editor.addresses.address_of(region), config))
                    editor.rewrite(transform, self._proposer.rewrite, region, copy.deepcopy(config))
            except Exception as error:
                self.context.notes.append(f"{cutout.label} stays as it is: {describe(error)}")
                refused.add(cutout)
                spoilt.update([places[cutout.path].block] if cutout.path in places else [])
        if not refused:
            editor.finish()
        return sdfg, steps, refused

    def _occurrences(self, winner: Winner) -> Iterator[tuple[Cutout, Any]]:
        """For each occurrence the configuration that makes the winner, whatever its names."""
        task = winner.task
        assert isinstance(task, ProposedTask)
        won, (first, *others) = winner.steps[0].config, task.cutouts
        words = set(IDENTIFIER.findall(json.dumps(won)))

        def space(cutout: Cutout) -> list[Any]:
            if cutout.dataset is None:
                cutout.dataset = Dataset({}, self.program.dataset.scalars)
            return task.configurations(cutout)

        def result(cutout: Cutout, config: Any, is_equal: bool) -> str | None:
            with contextlib.suppress(Exception):
                sdfg = rewritten(self._proposer, cutout, config)
                return cutout.identity.variant(sdfg) if is_equal else sliced_fingerprint(sdfg)
            return None

        @functools.cache
        def wanted(is_equal: bool) -> tuple[str | None, list[int]]:
            """The winner's graph, and its place in the space, likely the same elsewhere."""
            places = [index for index, config in enumerate(space(first)) if config == won]
            return result(first, won, is_equal), places[:1]

        yield first, won
        for cutout in others:
            # The numbers of a state's maps follow its slices too.
            identity = likeness if first.region.kind == "map" else operator.attrgetter("identity")
            if identity(first).means_the_same_in(identity(cutout), words):
                yield cutout, won
                continue
            is_equal = first.identity.fingerprint == cutout.identity.fingerprint
            (graph, places), own = wanted(is_equal), space(cutout)
            options = [*(own[index] for index in places if index < len(own)), won, *own]
            same = (c for c in options if graph and result(cutout, c, is_equal) == graph)
            # A rewrite may hide which slice it uses, and then the graphs cannot be compared.
            unproven = [] if is_equal else options[:1]
            for config in itertools.chain(same, unproven):
                yield cutout, config
                break
            else:
                self.context.notes.append(
                    f"{cutout.label} stays as it is: no configuration makes the winner there"
                )

    def close(self) -> None:
        """List the tasks that had no candidate among the skipped regions."""
        for task in [task for task in self.tasks if not task.candidates()[1:]]:
            self.tasks.remove(task)
            reason = NO_TIME if task.is_open else NO_OPTIONS
            self.skipped |= dict.fromkeys(task.workload.places, reason)

    @property
    def why_untried(self) -> str:
        reasons = collections.Counter(self.skipped.values())
        reasons.update(reason for task in self.tasks for reason in task.refusals)
        if not reasons:
            return "the program has no region of the kind that this tuner works on"
        if reasons.keys() == {NO_OPTIONS}:
            return "no configuration fits any region"
        del reasons[NO_OPTIONS]
        return f"each region or candidate was passed over, mostly as {reasons.most_common(1)[0][0]}"
