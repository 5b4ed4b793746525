"""Drafts that are made on the loop tree."""

import functools
import numbers
from collections.abc import Mapping
from typing import Any

from tuner import dace_quirks
from tuner.apply import recipe
from tuner.apply.recipe import Step
from tuner.cutouts import regions
from tuner.cutouts.regions import Region
from tuner.errors import Crash, Illegal
from tuner.ir.lower import lower
from tuner.ir.tree import Program
from tuner.search.strategies import Point
from tuner.stages.draft import Draft, Editor
from tuner.stages.tree.plan import Plan
from tuner.stages.tree.schedule import schedule
from tuner.transforms.loop_tree import LOOP_TREE, tree_of
from tuner.transforms.tree_steps import run_step

_STAGE = "loop tree: fusion, order of loops, blocks, threads and SIMD"
_FIRST_STEP: list[Any] = ["normalise", []]


class TreeStage:
    """A program is lifted and normalised once, for all its candidates."""

    def __init__(self, symbols: Mapping[str, Any], *, may_approximate: bool) -> None:
        self._sizes = {n: int(v) for n, v in symbols.items() if isinstance(v, numbers.Integral)}
        self._may_approximate = may_approximate
        self._trees: dict[Draft, Program | None] = {}
        self._arguments = functools.cache(lambda draft: dace_quirks.argument_symbols(draft.sdfg))

    def can_hold(self, draft: Draft) -> bool:
        if draft not in self._trees:
            self._trees[draft] = None
            try:
                self._trees[draft] = run_step(tree_of(draft.sdfg), *_FIRST_STEP)
            except Illegal:
                pass
            except Exception as error:
                _note_crash(draft, error)
        return self._trees[draft] is not None

    def build(self, draft: Draft, point: Point) -> Draft:
        """`draft` itself if the tree cannot hold it."""
        if not self.can_hold(draft):
            return draft
        return draft.remembered(_STAGE, point, functools.partial(self._make, draft, point))

    def _make(self, draft: Draft, point: Point) -> tuple[Editor, Draft]:
        editor, tree = Editor(draft.sdfg, point, set()), self._trees[draft]
        assert tree is not None
        plan = Plan(
            tree, self._sizes, lambda kind, options, of: editor.choose(kind, options, of=of)
        )
        try:
            schedule(plan, may_approximate=self._may_approximate)
            sdfg = lower(plan.program, draft.sdfg, self._arguments(draft))
        except Illegal:
            return editor, draft
        except Exception as error:
            _note_crash(draft, error)
            return editor, draft
        config = recipe.as_json({"steps": [_FIRST_STEP, *plan.steps]})
        step = Step(LOOP_TREE.name, regions.address_of(Region(draft.sdfg)), config)
        return editor, Draft(sdfg, draft, _STAGE, (step,))


def _note_crash(draft: Draft, error: Exception) -> None:
    draft.own_crashes.append(Crash.of(LOOP_TREE.name, Region(draft.sdfg).source_lines(), error))
