"""Drafts that are made on the loop tree."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from dace import DeviceType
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
from tuner.stages.tree.schedule import schedule
from tuner.transforms.loop_tree import LOOP_TREE, products, tree_of
from tuner.transforms.tree_steps import run_step

_STAGE = "loop tree: fusion, order of loops, blocks, threads and SIMD"
_FIRST_STEP: list[Any] = ["normalise", []]
#: A BLAS is tried for matrices with at least this many rows and columns.
_WORTH_BLAS = 24


class TreeStage:
    """A program is lifted and normalised once, for all candidates with the same library calls."""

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
        return draft.remembered(_STAGE, point, functools.partial(self._make, draft, point))

    def _normalised(self, draft: Draft, calls: tuple[int, ...]) -> Program | None:
        try:
            return run_step(tree_of(draft.sdfg, calls, is_exact=self._is_exact), *_FIRST_STEP)
        except Exception as error:
            _note_failure(self._untouched, error)
            return None

    def _make(self, draft: Draft, point: Point) -> tuple[Editor, Draft]:
        editor = Editor(draft.sdfg, point, set())
        calls = tuple(self._library_calls(editor))
        if (tree := self._tree(draft, calls)) is None:
            return editor, draft
        plan = Plan(
            tree, self._sizes, lambda kind, options, of: editor.choose(kind, options, of=of)
        )
        may_approximate = not self._is_exact and self._rules.allows("vector_math")
        try:
            schedule(plan, may_approximate=may_approximate)
            sdfg = lower(plan.program, draft.sdfg, self._arguments(draft))
        except Exception as error:
            _note_failure(self._untouched, error)
            return editor, draft
        config = {"steps": [_FIRST_STEP, *plan.steps], "calls": calls, "exact": self._is_exact}
        config = recipe.as_json({key: value for key, value in config.items() if value})
        step = Step(LOOP_TREE.name, regions.address_of(Region(draft.sdfg)), config)
        remarks = [Remark("", LOOP_TREE.name), *plan.remarks]
        return editor, Draft(sdfg, draft, _STAGE, (step,), own_remarks=remarks)

    def _library_calls(self, editor: Editor) -> Iterator[int]:
        """The large products that are left to the BLAS. Ours packs only real numbers."""
        if self._is_exact or not self._rules.allows("dace_pipeline") or not has_blas():
            return
        for number, (node, state) in enumerate(products(editor.sdfg)):
            memlets = [edge.data for edge in state.all_edges(node) if edge.data.data]
            sizes = [[evaluate(n, self._sizes) or 1 for n in m.subset.size()] for m in memlets]
            if all(sum(n >= _WORTH_BLAS for n in shape) > 1 for shape in sizes):
                name = memlets[-1].data
                is_complex = state.sdfg.arrays[name].dtype.as_numpy_dtype().kind == "c"
                if editor.choose("BLAS", [is_complex, not is_complex], of=name):
                    yield number


@functools.cache
def has_blas() -> bool:
    return bool({"MKL", "OpenBLAS"}.intersection(find_fast_library(DeviceType.CPU)))


def _note_failure(draft: Draft, error: Exception) -> None:
    if isinstance(error, Illegal):
        draft.own_remarks.append(Remark("", LOOP_TREE.name, REFUSED, str(error)))
    else:
        draft.own_crashes.append(Crash.of(LOOP_TREE.name, Region(draft.sdfg).source_lines(), error))
