"""A large program as one task for each motif, which is a piece of code and all its repeats."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from dace import SDFG

from tuner.apply.confirm import RecordedProgram
from tuner.apply.recipe import Step
from tuner.cutouts import blocks
from tuner.cutouts.calls import call_instead
from tuner.cutouts.cut import Cutout
from tuner.cutouts.liveness import Liveness
from tuner.cutouts.pieces import Piece
from tuner.cutouts.probes import ProbeSite
from tuner.cutouts.regions import Region
from tuner.dataset import Dataset
from tuner.engine import races
from tuner.engine.leaderboard import Entry
from tuner.engine.other_sizes import general_branch
from tuner.engine.recording import NEVER_RAN, Recorder
from tuner.engine.tasks.staged import StagedSearch, StagedTask
from tuner.engine.tasks.task import TuningTask, Winner
from tuner.engine.tasks.task_set import TaskSet
from tuner.engine.tasks.whole_program import WholeProgram
from tuner.engine.workload import Place, Workload
from tuner.patterns.division import divide
from tuner.patterns.pattern import Pattern
from tuner.search.significance import GAIN_RATIO

#: A motif with less of the remaining time than this gets only its first candidates.
_NEGLIGIBLE = 0.01
#: A search is not expected to make the motifs' first candidates this many times faster.
_WITHIN_REACH = 1.2


class MotifTasks(TaskSet[StagedTask]):
    """Motifs that differ only in details, such as a constant, are a family. Its head is searched,
    and the others then try the head's winner.

    Making one divides and runs the program, and raises `Illegal` if either fails.
    `to_beat_ms` is the time of a result that has been found in another way. `program` is the form
    of the whole one to divide, if that is another.
    """

    def __init__(
        self,
        whole: WholeProgram,
        search: StagedSearch,
        to_beat_ms: float,
        program: RecordedProgram | None = None,
    ) -> None:
        super().__init__(whole.context, program or whole.program, whole.base)
        self._to_beat_ms = to_beat_ms
        started, self._search = self.budget.spent, search
        with self.budget.phase("divide"):
            self._division = divide(self.program.sdfg, self.program.dataset.scalars, search.rules)
        for piece, reason in self._division.skipped.items():
            self.skipped[Place.at(piece.label, piece.lines)] = reason
        with self.budget.phase("recording"):
            recorded = self._record()
        families: dict[str, list[Workload]] = {}
        for workload in recorded:
            key = search.setting(self.context, workload.program).key
            families.setdefault(key, []).append(workload)
        search = replace(search, share=1 / max(1, len(families)))
        tasks = {workload: self._task(workload, search) for workload in recorded}
        self.tasks = list(tasks.values())
        self._pieces: dict[TuningTask, list[Piece]] = {
            tasks[w]: each for w, each in recorded.items()
        }
        #: By its head, the others of each family. They wait until `follow` is called.
        self._followers = {tasks[h]: [tasks[w] for w in rest] for h, *rest in families.values()}
        self._waiting = {task for others in self._followers.values() for task in others}
        # Until a result has been confirmed, it is taken to cost as much as all this did.
        preparing = self.budget.spent - started
        self.pace = 1.0
        self.settling = preparing + 3 * whole.pace + self.program.confirmation_seconds

    def _record(self) -> dict[Workload, list[Piece]]:
        """The motifs that run, the hottest first. It uses up the division's graph.

        The recording program calls one function for each motif, so that it compiles quickly.
        """
        groups, sdfg = self._division.groups, self._division.sdfg
        calls = call_instead(sdfg, [(group[0].sdfg, group) for group in groups])
        paths = {block: path for path, block in blocks.walk(sdfg)}
        liveness, recorder = functools.cache(Liveness), Recorder(self.measurer, self.program, sdfg)

        def site(block: object, *, with_data: bool) -> ProbeSite:
            region = Region(block)
            return ProbeSite(Cutout(region, paths[block], liveness(region.sdfg)), with_data)

        # A counter inside a copy would make it a function of its own.
        counters = [[site(nested.parent, with_data=False) for nested in each] for each in calls]
        saved = [site(each[0], with_data=True) for each in calls]
        recorder.run([*saved, *(counter for each in counters for counter in each)])
        again = []
        for number, each in enumerate(counters):
            ran = [nested for nested, c in zip(calls[number], each, strict=True) if c.cutout.count]
            if ran and saved[number].cutout.dataset is None:
                saved[number] = site(ran[0], with_data=True)
                again.append(saved[number])
        recorder.run(again)

        found = {}
        for group, each, holder in zip(groups, counters, saved, strict=True):
            pairs = zip(group, each, strict=True)
            places = [Place.at(piece.label, piece.lines, c.cutout.count) for piece, c in pairs]
            if (dataset := holder.cutout.dataset) is None:
                self.skipped |= dict.fromkeys(places, NEVER_RAN)
            else:
                found[Workload(self._motif(group[0], dataset), places)] = group
        return {workload: found[workload] for workload in recorder.timed(found, self.skipped)}

    def _motif(self, piece: Piece, dataset: Dataset) -> RecordedProgram:
        """A piece keeps its temporaries to itself, and gets the model's fields."""
        others = self.program.dataset.bytes_on_host - dataset.bytes_on_host
        dataset = replace(dataset, footprint=max(0, others))
        return RecordedProgram(self.measurer, piece.sdfg, dataset, cut=piece.identity)

    def _task(self, workload: Workload, search: StagedSearch) -> StagedTask:
        return StagedTask(self.context, workload, search)

    @property
    def batch_size(self) -> int:
        return max(12, 2 * self.measurer.width)

    @property
    def least_seconds(self) -> float:
        return self.reserve + 4 * self.pace

    @property
    def reserve(self) -> float:
        """For each motif's general branch, and for the whole result."""
        begun = sum(task.batches > 0 for task in self.tasks)
        return 1.2 * self.settling + 2 * self.pace * begun

    @property
    def held_back(self) -> float:
        """For the followers, once every head has had its first candidates."""
        if not all(head.batches for head in self._followers):
            return 0
        most = max(0, self.budget.seconds / 2 - 1.2 * self.settling)
        return min(4 * self.pace * len(self._waiting), most)

    @property
    def _remaining_ms(self) -> dict[StagedTask, float]:
        """By its head, what each family would take if all of it gained like the head."""
        return {
            head: head.leaderboard.leader.cost * sum(t.workload.total_ms for t in (head, *others))
            for head, others in self._followers.items()
        }

    @property
    def is_outrun(self) -> bool:
        """Whether the first candidates leave the motifs too far behind the result to beat."""
        has_begun = all(head.batches for head in self._followers)
        expected_ms = self.program.median_ms * sum(self._remaining_ms.values()) / self.total_ms
        return has_begun and expected_ms > _WITHIN_REACH * self._to_beat_ms

    def open_tasks(self) -> list[StagedTask]:
        if self.is_outrun:
            return []
        remaining = self._remaining_ms
        least = _NEGLIGIBLE * sum(remaining.values())

        def is_due(task: StagedTask) -> bool:
            is_undecided = task.has_choices or task.best_point is None or task.awaits_pipelines
            return not task.batches or (is_undecided and remaining.get(task, 0) > least)

        due = [task for task in super().open_tasks() if task not in self._waiting and is_due(task)]
        # First candidates gain most, so all motifs get theirs before any gets more.
        return [task for task in due if not task.batches] or due

    def entrants(self, task: StagedTask, count: int, deadline: float) -> list[Entry]:
        if not task.batches:
            task.specialize()
            return task.first_entrants()
        new = super().entrants(task, count, deadline)
        if task.awaits_pipelines:
            new += task.pipelines(lambda: self.budget.spent < deadline)
        return new

    def follow(self) -> None:
        """End the search of the heads, and let the others of each family try its winner."""
        for head, others in self._followers.items():
            head.is_open, pattern = False, head.pattern(0)
            for task in others:
                task.is_open = pattern is not None
                if pattern is not None:
                    task.begin_with(StagedSearch(self._search.rules, None, [pattern], hints=1))
        self._waiting.clear()

    def winners(self) -> list[list[Winner]]:
        fast = {task: task.fast_branch() for task in self.tasks}
        gaining = {t: entry for t, entry in fast.items() if entry and entry.cost < GAIN_RATIO}
        found = []
        with self.budget.phase("general branches"):
            symbolic_variants = [
                task.time_symbolic_variant(task.symbolic_variant(task.points[entry]))
                for task, entry in gaining.items()
                if task.may_add_symbolic_variant
            ]
            races.side_by_side(self.measurer, symbolic_variants)
            for task in self.tasks:
                entry, steps = task.leaderboard.leader, task.leaderboard.leader.draft.steps
                if task in gaining:
                    seconds = self.budget.left - 1.2 * self.settling
                    general = general_branch(self.measurer, task, seconds)
                    entry, steps = task.options(gaining[task], general)[0]
                found += [[Winner(task, entry, steps)]] if steps and entry.cost < GAIN_RATIO else []
        return found

    def assemble(self, winners: Sequence[Winner]) -> tuple[SDFG, list[Step]]:
        return self.replayed(
            self._division.recipe([(self._pieces[w.task], w.steps) for w in winners])
        )

    def patterns(self, budget: float) -> list[Pattern]:
        """Of each head. One that got only its first candidates was allowed no search."""
        share = budget / max(1, len(self._followers))
        found = [head.pattern(share * (head.batches > 1)) for head in self._followers]
        return [pattern for pattern in found if pattern is not None]
