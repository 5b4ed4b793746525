"""The order of the steps on a loop tree."""

from collections.abc import Callable, Mapping
from typing import Any

from tuner.ir.printing import show
from tuner.stages.tree import (
    branches,
    chains,
    data_dependent,
    fission,
    kernels,
    lanes,
    meshes,
    nests,
    physics,
    products,
    recurrences,
    registers,
    reuse,
    rows,
    sweeps,
    tables,
    threads,
    uneven_columns,
)
from tuner.stages.tree.plan import Plan

#: The answers of a knob, each with the options of its step, or `None` to leave the step out.
_Answers = Mapping[Any, tuple[int, ...] | None]

_RECOMPUTING: _Answers = {"nothing": None, "what is cheap": (9,), "what is read twice": (2,)}
_RECOMPUTING_ON_A_GPU: _Answers = {"what is cheap": (9,), **_RECOMPUTING}
_SHARING: _Answers = {"of three nests": (3,), "none": None, "of two nests": (2,)}
_SHIELDS: _Answers = {"where that is cheap": (False,), "all": (True,), "none": None}
_FUSION: _Answers = {"all loops": (True,), "outer loops": (False,), "none": None}
_FUSION_ON_A_GPU: _Answers = {"all loops": (True,), "equal boxes": (True, True), "none": None}


def schedule(plan: Plan, *, may_approximate: bool = True) -> None:
    """The plan starts from a normalised tree."""
    _and_normalise(plan, "closed forms", "closed_forms")
    _and_normalise(plan, "checks before the loops", "hoist_checks")
    physics.block_physics(plan, on_gpu=False)
    if not plan.program.is_exact:
        chains.regroup_chains(plan)
        _on_the_whole(plan, "common functions", "common_functions", _SHARING)
    _on_the_whole(plan, "recomputing", "normalise", _RECOMPUTING)
    _and_normalise(plan, "both neighbours loaded", "ungather")
    meshes.unroll_neighbours(plan)
    rows.unroll_components(plan)
    _on_the_whole(plan, "temporaries transposed", "transpose", {True: (), False: None})
    rows.unravel_loops(plan)
    nests.make_panels(plan)
    nests.cut_triangles(plan)
    data_dependent.reduce_flags(plan)
    tables.tell_rows_apart(plan)
    fission.split_off_recurrences(plan)
    nests.order_by_stride(plan)
    products.pack_products(plan)
    reuse.go_row_by_row(plan)
    fusion = _FUSION[_on_the_whole(plan, "fusing", "fuse", _FUSION)]
    plan.attempt("normalise", ())
    steps = len(plan.steps)
    nests.order_by_stride(plan)
    nests.hoist_parallel_loops(plan)
    if len(plan.steps) > steps:
        if fusion is not None:
            plan.attempt("fuse", (), *fusion)
        plan.attempt("normalise", ())
    if may_approximate:
        _on_the_whole(plan, "cheaper functions", "cheapen", {True: (), False: None})
    rows.collapse_short_rows(plan)
    rows.unroll_in_sums(plan)
    if fusion is not None:
        meshes.fuse_by_levels(plan)
        products.block_products(plan)
    uneven_columns.align_columns(plan)
    meshes.block_runs(plan)
    nests.block_columns(plan)
    branches.peel_boundaries(plan)
    rows.unroll_windows(plan)
    lanes.sink_loops(plan)
    nests.restore_rows(plan)
    data_dependent.run_in_lockstep(plan)
    data_dependent.skip_in_searches(plan)
    if not plan.program.is_exact:
        data_dependent.reduce_extremes(plan)
    reuse.tabulate_functions(plan)
    reuse.copy_strided_arrays(plan)
    nests.tile_transposes(plan)
    if may_approximate:
        _on_the_whole(plan, "complex parts", "split_complex", {True: (), False: None})
    branches.blend_selects(plan)
    sweeps.skew_time_loops(plan)
    sweeps.sweep_stencils(plan)
    recurrences.pipeline_rows(plan)
    registers.jam_loops(plan)
    threads.share_among_threads(plan)
    branches.speculate_branches(plan)
    branches.remove_branches(plan)
    predicts = plan.trial("predict_checks", ()) and plan.choose("checks as branches", [True, False])
    if predicts:
        plan.attempt("predict_checks", (), True)
    lanes.precompute_slow_values(plan)
    lanes.vectorise_loops(plan)
    if predicts:
        plan.attempt("predict_checks", ())
    if may_approximate:
        _on_the_whole(plan, "shielded functions", "shield", _SHIELDS)
    lanes.stream_results(plan)
    recurrences.carry_in_registers(plan)
    _on_the_whole(plan, "powers", "hoist_powers", {True: ()})
    threads.keep_threads_at_hand(plan)


def schedule_for_gpu(plan: Plan) -> None:
    """A GPU has operations to spare, so recomputing comes first."""
    physics.block_physics(plan, on_gpu=True)
    _on_the_whole(plan, "recomputing", "normalise", _RECOMPUTING_ON_A_GPU)
    _on_the_whole(plan, "temporaries transposed", "transpose", {True: (), False: None})
    # With loops by stride, a sum over rows can fuse with what reads those rows before it.
    orders = {"independent first": kernels.order_for_threads, "by stride": nests.order_by_stride}
    order = orders[plan.choose("loops", _with_different_trees(plan, orders))]
    order(plan)
    kernels.double_buffer_steps(plan)
    fusion = _FUSION_ON_A_GPU[_on_the_whole(plan, "fusing", "fuse", _FUSION_ON_A_GPU)]
    plan.attempt("normalise", ())
    steps = len(plan.steps)
    order(plan)
    if len(plan.steps) > steps and fusion is not None:
        plan.attempt("fuse", (), *fusion)
        plan.attempt("normalise", ())
    kernels.make_kernels(plan)
    plan.attempt("to_device", ())


def _with_different_trees(plan: Plan, stages: Mapping[str, Callable[[Plan], None]]) -> list[str]:
    results: dict[str, str] = {}
    for name, stage in stages.items():
        stage(trial := plan.fork())
        results.setdefault(show(trial.program.body), name)
    return list(results.values())


def _and_normalise(plan: Plan, kind: str, step: str) -> None:
    """A knob for a step on the whole program that is expected to gain."""
    if plan.trial(step, ()) and plan.choose(kind, [True, False]):
        plan.attempt(step, ())
        plan.attempt("normalise", ())


def _on_the_whole(plan: Plan, kind: str, step: str, answers: _Answers) -> Any:
    """A knob for a step on the whole program, with those answers that give different trees."""
    results: dict[str, Any] = {}
    for answer, options in answers.items():
        if program := plan.program if options is None else plan.trial(step, (), *options):
            results.setdefault(show(program.body), answer)
    chosen = plan.choose(kind, list(results.values()))
    if (options := answers[chosen]) is not None and results.get(show(plan.program.body)) != chosen:
        plan.attempt(step, (), *options)
    return chosen
