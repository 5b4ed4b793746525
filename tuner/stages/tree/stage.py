"""Drafts that are made on the loop tree."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from dace import SDFG, DeviceType
from dace.transformation.auto.auto_optimize import find_fast_library

from tuner import dace_quirks
from tuner.apply import recipe
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.cut import evaluate
from tuner.cutouts.regions import Region
from tuner.errors import Crash, Illegal
from tuner.ir.lower import lower
from tuner.ir.tree import Loop, Program
from tuner.remarks import REFUSED, Remark
from tuner.search.strategies import Point
from tuner.space.rules import Rules
from tuner.stages.draft import Draft, Editor
from tuner.stages.tree.plan import Plan
from tuner.stages.tree.schedule import schedule, schedule_for_gpu
from tuner.transforms.graph.dace_pipelines import suits_library
from tuner.transforms.loop_tree import (
    LOOP_TREE,
    SOLVERS,
    callable_nodes,
    gpu_tree_of,
    lower_for_gpu,
    tree_of,
)
from tuner.transforms.tree_steps import run_step

_FIRST_STEP: list[Any] = ["normalise", []]
#: A BLAS is tried for matrices with at least this many rows and columns.
_WORTH_BLAS = 24
#: LAPACK is expected to win with more unknowns than this.
_BETTER_IN_LAPACK = 100


class TreeStage:
    """A program is lifted and normalised once, for all candidates with the same library calls."""

    _NAME = "loop tree: fusion, order of loops, blocks, threads and SIMD"

    def __init__(
        self, untouched: Draft, sizes: Mapping[str, int], rules: Rules, *, is_exact: bool
    ) -> None:
        #: It is in every report, and so gets the failures.
        self._untouched = untouched
        self._sizes, self._rules, self._is_exact = dict(sizes), rules, is_exact
        self._tree = functools.cache(self._normalised)
        self._arguments = functools.cache(lambda draft: dace_quirks.argument_symbols(draft.sdfg))

    def can_hold(self, draft: Draft) -> bool:
        """Not if all of the program would stay closed."""
        tree = self._tree(draft, ())
        return tree is not None and any(
            isinstance(each, Loop) or not tree.body.has_calls
            for statement in tree.body
            for each in statement.walk()
        )

    def build(self, draft: Draft, point: Point) -> Draft:
        """`draft` itself if the tree cannot hold it."""
        if not self.can_hold(draft):
            return draft
        return draft.remembered(self._NAME, point, functools.partial(self._make, draft, point))

    def _normalised(self, draft: Draft, calls: tuple[int, ...]) -> Program | None:
        try:
            return run_step(self._lift(draft.sdfg, calls), *_FIRST_STEP)
        except Exception as error:
            _note_failure(self._untouched, error)
            return None

    def _make(self, draft: Draft, point: Point) -> tuple[Editor, Draft]:
        editor = Editor(draft.sdfg, point, set())
        calls = tuple(self._library_calls(editor))
        if (tree := self._tree(draft, calls)) is None:
            return editor, draft
        try:
            plan, sdfg = self._rewrite(draft, tree, editor)
        except Exception as error:
            _note_failure(self._untouched, error)
            return editor, draft
        config: dict[str, Any] = {
            "steps": [_FIRST_STEP, *plan.steps],
            "calls": calls,
            "exact": self._is_exact,
        }
        config["gpu"] = plan.program.is_on_gpu
        config = recipe.as_json({key: value for key, value in config.items() if value})
        step = Step(LOOP_TREE.name, regions.address_of(Region(draft.sdfg)), config)
        remarks = [Remark("", LOOP_TREE.name), *plan.remarks]
        return editor, Draft(
            sdfg, draft, self._NAME, (step,), own_remarks=remarks, own_tree=plan.program
        )

    def _lift(self, sdfg: SDFG, calls: tuple[int, ...]) -> Program:
        return tree_of(sdfg, calls, is_exact=self._is_exact)

    def _rewrite(self, draft: Draft, tree: Program, editor: Editor) -> tuple[Plan, SDFG]:
        plan = Plan(
            tree, self._sizes, lambda kind, options, of: editor.choose(kind, options, of=of)
        )
        schedule(plan, may_approximate=not self._is_exact and self._rules.allows("vector_math"))
        return plan, lower(plan.program, draft.sdfg, self._arguments(draft))

    def _library_calls(self, editor: Editor) -> Iterator[int]:
        """The nodes that are left to the BLAS or to LAPACK."""
        if self._is_exact or not self._rules.allows("dace_pipeline") or not has_blas():
            return
        for number, name, is_expected in self._large_nodes(editor.sdfg):
            if editor.choose("BLAS", [is_expected, not is_expected], of=name):
                yield number

    def _large_nodes(self, sdfg: SDFG) -> Iterator[tuple[int, str, bool]]:
        """The number of each, its result, and whether a CPU's library is expected to be faster.

        Our own products are packed only if they are real, and our solvers never are.
        """
        for number, (node, state) in enumerate(callable_nodes(sdfg)):
            memlets = [edge.data for edge in state.all_edges(node) if edge.data.data]
            sizes = [[evaluate(n, self._sizes) or 1 for n in m.subset.size()] for m in memlets]
            are_large = [sum(n >= _WORTH_BLAS for n in shape) > 1 for shape in sizes]
            name = memlets[-1].data
            if not suits_library(node, state):
                continue
            if isinstance(node, SOLVERS) and any(are_large):
                yield number, name, min(map(max, sizes)) > _BETTER_IN_LAPACK
            elif all(are_large):
                yield number, name, state.sdfg.arrays[name].dtype.as_numpy_dtype().kind == "c"


class GpuTreeStage(TreeStage):
    _NAME = "loop tree: fusion, kernels, groups of threads and block shapes"

    def _lift(self, sdfg: SDFG, calls: tuple[int, ...]) -> Program:
        return gpu_tree_of(sdfg, calls)

    def _rewrite(self, draft: Draft, tree: Program, editor: Editor) -> tuple[Plan, SDFG]:
        # Kernels that write one array and have the same options are alike, and share a knob.
        choose = functools.cache(lambda kind, options, of: editor.choose(kind, options, of=of))
        plan = Plan(tree, self._sizes, lambda kind, options, of: choose(kind, tuple(options), of))
        schedule_for_gpu(plan)
        return plan, lower_for_gpu(plan.program, draft.sdfg, self._arguments(draft))

    def _library_calls(self, editor: Editor) -> Iterator[int]:
        for number, name, _ in self._large_nodes(editor.sdfg):
            if self._rules.allows("gpu_libraries") and editor.choose(
                "cuBLAS", [True, False], of=name
            ):
                yield number


@functools.cache
def has_blas() -> bool:
    return bool({"MKL", "OpenBLAS"}.intersection(find_fast_library(DeviceType.CPU)))


def _note_failure(draft: Draft, error: Exception) -> None:
    if isinstance(error, Illegal):
        draft.own_remarks.append(Remark("", LOOP_TREE.name, REFUSED, str(error)))
    else:
        draft.own_crashes.append(Crash.of(LOOP_TREE.name, Region(draft.sdfg).source_lines(), error))
