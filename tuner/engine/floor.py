"""DaCe's own pipelines on the whole program. The best of them is the least that `tune` returns."""

import functools
import math
from collections.abc import Mapping

from dace import AllocationLifetime, DeviceType, data, symbolic
from dace.transformation.auto.auto_optimize import make_transients_persistent

from tuner import dace_quirks
from tuner.apply.comparison import Rival
from tuner.digest import digest
from tuner.engine.context import TuneContext
from tuner.engine.leaderboard import Entry
from tuner.engine.tasks.staged import StagedTask
from tuner.pages import ALWAYS_MAPPED
from tuner.search.deadline import OutOfTime, within

#: The parts of the budget that one pipeline, and all together, may take to apply.
_EACH, ALL_PIPELINES = 1 / 3, 0.45
#: Once two of them have taken this part, the rest of the budget is needed to confirm the better.
_ENOUGH = 0.2
#: One that takes a larger part than this is applied only once, and so is no starting point.
_REPEATABLE = 0.1
_AUTO_OPTIMIZE = "auto_optimize"


class Floor:
    def __init__(self, context: TuneContext, task: StagedTask) -> None:
        self._task, self._budget, self._notes = task, context.budget, context.notes
        #: How long each pipeline took to apply.
        self._seconds: dict[str, float] = {}

    def apply(self, share: float) -> list[Entry]:
        """The pipelines, as far as their share of the budget and the limit on candidates allow."""
        task, budget = self._task, self._budget
        space = task.space
        for name in space.baseline_names:
            if not task.has_room_for_pipeline:
                break
            spent = sum(self._seconds.values())
            if spent > (_ENOUGH if len(task.baselines) > 1 else share) * budget.seconds:
                self._notes.append(f"DaCe's {name} was left out, as the stronger ones took long")
                space.drop(name)
                continue
            started = budget.spent
            limit = min(_EACH * budget.seconds, share * budget.seconds - spent)
            try:
                if draft := within(limit, functools.partial(space.baseline, name, space.general)):
                    task.add_pipeline(name, draft)
            except OutOfTime:
                self._notes.append(
                    f"DaCe's {name} was stopped after {budget.spent - started:.1f} s, which was "
                    "its part of the budget"
                )
            self._seconds[name] = budget.spent - started
            if name not in task.baselines or not self._is_repeatable(name):
                space.drop(name)
        return [
            entry for entry in task.baselines.values() if entry is not task.leaderboard.unchanged
        ]

    @property
    def rivals(self) -> list[Rival]:
        """The pipelines that change the program."""
        return [
            Rival(self._task.pipeline_names[entry], entry.draft.sdfg, entry.key)
            for entry in dict.fromkeys(self._task.baselines.values())
            if entry is not self._task.leaderboard.unchanged and entry.outcome is None
        ]

    @property
    def best(self) -> tuple[str, Entry] | None:
        """The fastest pipeline that is right, even if the untouched program is faster."""
        working = [(n, e) for n, e in self._task.baselines.items() if e.cost < math.inf]
        return min(working, key=lambda pair: pair[1].cost, default=None)

    @property
    def rival(self) -> Rival | None:
        """The best pipeline, unless the untouched program is as fast."""
        if (best := self.best) is None or best[1].cost >= 1:
            return None
        return Rival(best[0], best[1].draft.sdfg, best[1].key)

    def with_persistent_arrays(self) -> Rival | None:
        """`auto_optimize` as DaCe leaves it, if our safe form pays for pages in each call."""
        entry, sizes = self._task.baselines.get(_AUTO_OPTIMIZE), self._task.sizes
        if entry is None or entry.cost == math.inf:
            return None
        if not any(
            _bytes_per_call(d, sizes) >= ALWAYS_MAPPED for d in entry.draft.sdfg.arrays.values()
        ):
            return None
        sdfg = dace_quirks.clone(entry.draft.sdfg)
        make_transients_persistent(sdfg, DeviceType.CPU)
        return Rival(_AUTO_OPTIMIZE, sdfg, digest(entry.key, "persistent"))

    @property
    def seconds(self) -> float:
        """How long a recipe that holds the best pipeline takes to replay."""
        return self._seconds.get(self.best[0], 0) if self.best else 0

    def at_constant_sizes(self) -> list[Entry]:
        """The best pipeline with its temporaries kept between calls, as `auto_optimize` keeps them.

        That is only right at one size, and so goes behind the size guard.
        """
        if self.best is None or self._task.room < 1:
            return []
        return self.pipeline_at_constant_sizes(self.best[0])

    def pipeline_at_constant_sizes(self, name: str) -> list[Entry]:
        task, entry = self._task, self._task.baselines[name]
        if task.space.constant is None:
            return []
        allocates = any(
            desc.transient and desc.free_symbols and desc.lifetime != AllocationLifetime.Persistent
            for _, _, desc in entry.draft.sdfg.arrays_recursive()
        )
        if not allocates or not self._is_repeatable(name):
            return []
        draft = task.space.baseline(name, task.space.constant)
        return [task.leaderboard.entry(draft, f"DaCe's {name} at constant sizes")] if draft else []

    def _is_repeatable(self, name: str) -> bool:
        return self._seconds.get(name, math.inf) < _REPEATABLE * self._budget.seconds


def _bytes_per_call(desc: data.Data, sizes: Mapping[str, int]) -> int:
    """What each call allocates for it, as far as the program's sizes tell."""
    is_allocated = desc.transient and desc.lifetime != AllocationLifetime.Persistent
    is_known = set(map(str, desc.free_symbols)) <= sizes.keys()
    if type(desc) is not data.Array or not (is_allocated and is_known):
        return 0
    return int(symbolic.evaluate(desc.total_size, dict(sizes)) * desc.dtype.bytes)
