"""Giving what a space leaves out states of its own.

Several transforms take all maps of a state or none, so one that is left out would hold up the rest.
"""

import collections
import contextlib

from tuner.cutouts import blocks
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.space.parts import Part
from tuner.stages.draft import Editor
from tuner.transforms.graph.nests.model import Copy, Item, Nest
from tuner.transforms.graph.split import hazards, numbers, splittable


def set_apart(editor: Editor) -> None:
    if not editor.rules.left_out:
        return
    paths, splits = {block: path for path, block in blocks.walk(editor.sdfg)}, []
    for region in editor.places("split_states", "state"):
        kept = [part for part in editor.rules.kept(region) if part.state is region.state]
        with contextlib.suppress(Illegal):
            if kept and len(groups := _groups(region, kept)) > 1:
                splits.append({"path": paths[region.state], "groups": groups})
    if splits:
        editor.attempt("split_states", Region(editor.sdfg), splits)


def _groups(region: Region, kept: list[Part]) -> list[list[int]]:
    """Free and kept items in turn, each as late as it can run, and so beside its consumers."""
    plan = splittable(region.state)
    later = collections.defaultdict(list)
    for first, second in hazards(plan.items):
        later[first].append(second)
    # Counted from the end. The free groups have even numbers.
    group_of: dict[Item, int] = {}
    for item in reversed(plan.items):
        least = max((group_of[other] for other in later[item]), default=0)
        group_of[item] = least + (least % 2 != any(_is(item, part) for part in kept))
    number = numbers(plan)
    return [
        [number[item] for item in plan.items if group_of[item] == group]
        for group in sorted(set(group_of.values()), reverse=True)
    ]


def _is(item: Item, part: Part) -> bool:
    if isinstance(item, Copy):
        return bool(part.copy) and part.copy.data is item.memlet
    return part.node is (item.entry if isinstance(item, Nest) else item.node)
