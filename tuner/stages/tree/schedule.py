"""The order of the steps on a loop tree."""

from tuner.ir.printing import show
from tuner.stages.tree import lanes, nests
from tuner.stages.tree.plan import Plan


def schedule(plan: Plan) -> None:
    """The plan starts from a normalised tree."""
    _if_it_changes(plan, "recomputing", [None, True], "normalise")
    nests.order_by_stride(plan)
    nests.pack_products(plan)
    fusion = _if_it_changes(plan, "fusing inner loops", [True, False, None], "fuse")
    plan.attempt("normalise", ())
    steps = len(plan.steps)
    nests.order_by_stride(plan)
    nests.hoist_parallel_loops(plan)
    if len(plan.steps) > steps:
        if fusion is not None:
            plan.attempt("fuse", (), fusion)
        plan.attempt("normalise", ())
    lanes.sink_loops(plan)
    lanes.jam_loops(plan)
    lanes.share_among_threads(plan)
    lanes.vectorise_loops(plan)


def _if_it_changes(plan: Plan, kind: str, options: list[bool | None], step: str) -> bool | None:
    """A knob for a step on the whole program, with the options that differ. `None` is no step."""
    results: dict[str, bool | None] = {}
    for option in options:
        program = plan.program if option is None else plan.trial(step, (), option)
        if program is not None:
            results.setdefault(show(program.body), option)
    if (chosen := plan.choose(kind, list(results.values()))) is not None:
        plan.attempt(step, (), chosen)
    return chosen
