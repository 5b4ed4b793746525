"""One call from a program to a faster one."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

from dace import SDFG
from dace.frontend.python.parser import DaceProgram

from tuner import dace_quirks, global_arrays
from tuner.api import parsing
from tuner.engine import inputs as arguments
from tuner.engine.building_ahead import build_first_round
from tuner.engine.region_search import RegionSearch
from tuner.engine.region_tuner import warn_of
from tuner.engine.run import TuningJob
from tuner.engine.tasks.staged import StagedSearch
from tuner.engine.tuning import Result, carry_out
from tuner.errors import TunerError
from tuner.search.budget import Budget
from tuner.search.deadline import OutOfTime, within
from tuner.search.strategies import make_strategy
from tuner.space.loading import SpaceSource, load_space
from tuner.tuners import registry
from tuner.tuners.base import CutoutTuner
from tuner.tuners.checks import (
    check_build_options,
    check_count,
    check_limits,
    check_program,
    wants_gpu,
)

DEFAULT_BUDGET = 120
#: Seconds, however short the budget. Without an SDFG there would be nothing to return.
_LEAST_FOR_PARSING = 5


@dataclass(frozen=True)
class Parsed:
    """A program that was parsed ahead of `tune`, with its function if it has one."""

    sdfg: SDFG
    function: Any


def tune(
    program: SDFG | DaceProgram | Callable[..., Any] | Parsed,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    budget: float | None = None,
    *,
    device: str | None = None,
    exact: bool | None = None,
    strategy: Any = None,
    seed: int | None = None,
    space: SpaceSource = None,
    tuners: Iterable[type[CutoutTuner] | CutoutTuner] = (),
    executor: Executor | None = None,
    candidates: int | None = None,
    patterns: bool = True,
    report_path: str | os.PathLike[str] | None = None,
    build_only: bool = False,
    arch: str | None = None,
    host_arch: str | None = None,
) -> Result:
    """Search combinations of all transforms for the fastest program. The argument is untouched.

    At the deadline, or on Ctrl-C during the search, the best program confirmed so far is returned.
    What is given here goes before what the space says.

    :param inputs: The program's arguments by name, as for the tuners; or a list of such sets, for
        a result that is fast on each.
    :param budget: The most seconds to take, by default 120. The search ends sooner when it has
        nothing left to try.
    :param device: `"cpu"` or `"gpu"`; by default where the program runs. A program for the CPU
        moves to the GPU if that is faster, the copies of its arguments included.
    :param exact: Give the original's results to the last bit, on any number of threads.
    :param strategy: `"guided"` (the default), `"random"`, `"exhaustive"`, `"optuna"`, or an Optuna
        sampler.
    :param space: The name of a search space that ships, a YAML file, or the content of one.
    :param tuners: Your own tuners, as classes or instances. They go first, and the search goes on
        from their winners.
    :param executor: Where candidates are built and timed; by default on this machine.
    :param candidates: The most programs to try, the unchanged one included; in a large program,
        for each motif.
    :param patterns: Try first what won in earlier searches, and keep the winner for later ones.
    :param build_only: For a GPU: compile DaCe's pipelines and the first round's candidates for a
        later run, and run nothing. This needs only the sizes, and no device.
    :param arch: With `build_only`, that run's GPU, such as `"sm_90"`.
    :param host_arch: With `build_only`, its processor as in `-march=`, if it is not this one.
    """
    check_build_options(build_only, False, budget, arch, host_arch)
    given_here = {"budget": budget, "exact": exact, "strategy": strategy, "seed": seed}
    rules = replace(load_space(space), **{n: v for n, v in given_here.items() if v is not None})
    effort, clock = check_limits(
        12, True, DEFAULT_BUDGET if rules.budget is None else rules.budget, None
    )
    own = registry.check_own(tuners)
    if not isinstance(rules.seed, int | None):
        raise TunerError(f"seed must be an integer, not {seed!r}.")
    for name, flag in (("exact", rules.exact or False), ("patterns", patterns)):
        if flag not in (True, False):
            raise TunerError(f"{name} must be True or False, not {flag!r:.60}.")
    if candidates is not None:
        check_count("candidates", candidates)
    named = ("guided" if rules.strategy is None else rules.strategy, rules.seed or 0)
    make_strategy(*named)
    sets: list[Any] = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if isinstance(inputs, list | tuple) and not (
        sets and all(isinstance(s, Mapping) for s in sets)
    ):
        raise TunerError("inputs must map argument names to values, or list such mappings.")
    if isinstance(program, Parsed):
        sdfg, function = program.sdfg, program.function
    else:
        sdfg, sets = _parsed_in_time(program, sets, clock)
        function = None if program is sdfg else program
    check_program(sdfg)
    on_gpu = wants_gpu(sdfg, device, bool(rules.exact))
    search = StagedSearch(
        rules,
        lambda: make_strategy(*named),
        # The knobs of a restricted space have other options, and its winners are second best.
        patterns=None if patterns and rules.is_open and rules.extra_memory is None else (),
        limit=math.inf if candidates is None else candidates,
    )
    if build_only:
        if not on_gpu or own or executor is not None or len(sets) > 1:
            raise TunerError(
                "build_only is for a program that is tuned for a GPU, on one set of inputs, and "
                "without tuners or an executor."
            )
        sizes = arguments.earlier(sdfg) if sets[0] is None else arguments.accept(sdfg, sets[0])
        job = TuningJob(sdfg, sizes, rules, Budget(None), report_path=report_path)
        return Result(dace_quirks.clone(sdfg), build_first_round(job, search, arch, host_arch))
    joined = registry.joining(own, sdfg, rules)
    searches = [RegionSearch(tuner, effort) for tuner in joined]
    given, *further = (
        arguments.fallback(sdfg) if s is None else arguments.check(sdfg, s) for s in sets
    )
    job = TuningJob(sdfg, given, rules, clock, executor, report_path, function=function)
    result = carry_out(job, search, searches, further, on_gpu=on_gpu)
    warn_of(doubt for each in searches for doubt in each.doubts)
    global_arrays.attach(result.sdfg, global_arrays.attached(sdfg) | dict(sets[0] or {}))
    return result


def _parsed_in_time(program: Any, sets: list[Any], budget: Budget) -> tuple[Any, list[Any]]:
    if isinstance(program, SDFG):
        return program, sets
    try:
        with budget.phase("parsing"):
            seconds = max(budget.overtime, _LEAST_FOR_PARSING)
            return within(seconds, lambda: parsing.parse_for_all(program, sets))
    except OutOfTime:
        raise TunerError(
            f"Parsing the function used up the budget of {budget.seconds:g} s. Raise the budget, "
            "or shorten the loops over tuples and lists, which are written out."
        ) from None
