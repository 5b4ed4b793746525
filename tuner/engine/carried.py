"""The patterns that a report carries, so that `transfer` can take it in place of its tuner."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from tuner.engine.region_tuner import RegionTuner
from tuner.engine.tasks.proposed import ProposedTask
from tuner.patterns.pattern import TUNE, Pattern
from tuner.patterns.setting import Setting


def entries(
    tuner: RegionTuner, tasks: Iterable[ProposedTask], environment: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """For a report's `patterns`: one for each working candidate."""
    found, exact = [], bool(tuner._rules.exact)
    for task in filter(ProposedTask.ranked, tasks):
        # A finished run is worth its report even where a pattern cannot be written down.
        with contextlib.suppress(Exception):
            region = task.cutouts[0].fresh_copy()[1]
            setting = Setting.of(task.program, environment, exact=exact)
            found += [
                Pattern(
                    setting,
                    (),
                    cost,
                    tuner=type(tuner).__name__,
                    transform=tuner._transform,
                    pattern=tuner._pattern(region, config),
                    rank=rank,
                    exact=exact,
                ).to_json()
                for rank, (config, cost) in enumerate(task.ranked())
            ]
    return found


def of_stages(patterns: Iterable[Pattern]) -> list[Pattern]:
    return [each for each in patterns if each.tuner == TUNE]


def by_tuner(patterns: Iterable[Pattern]) -> dict[tuple[str, str], list[Pattern]]:
    """The others, by the names of their tuner and of its transform."""
    found: dict[tuple[str, str], list[Pattern]] = {}
    for each in patterns:
        if each.tuner != TUNE:
            found.setdefault((each.tuner, each.transform), []).append(each)
    return found
