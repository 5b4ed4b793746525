"""The stages that fuse kernels. Most kernels wait for memory, so traffic decides what is likely."""

import contextlib
from collections.abc import Mapping, Set
from typing import Any

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.stages.draft import Editor
from tuner.stages.grouping import related_groups
from tuner.stages.inlining import inlinable, is_repeated, is_spread
from tuner.stages.map_graph import MapGraph
from tuner.stages.recompute import least_traffic
from tuner.transforms.gpu import fuse_siblings


def recompute(editor: Editor) -> None:
    for region in editor.places("fuse_on_the_fly", "state"):
        with contextlib.suppress(Illegal):
            graph = MapGraph(region)
            possible = set(inlinable(graph, editor.rules.kept_maps(region)))
            spread = {p for p in possible if is_spread(graph, p)}
            once = {p for p in possible if not is_repeated(graph, p)}
            policies = {"same rank": possible - spread, "once": once, "all": possible}
            wanted = _choose(editor, "recompute", policies | {"none": set()}, region)
            if config := least_traffic(graph, wanted):
                editor.attempt("fuse_on_the_fly", region, config)


def merge(editor: Editor) -> None:
    for region in editor.places("fuse_subgraph", "state"):
        with contextlib.suppress(Illegal):
            graph, kept = MapGraph(region), editor.rules.kept_maps(region)
            policies = {
                "related": related_groups(graph, ["feeds", "shares"], kept),
                "none": [],
                "dependent": related_groups(graph, ["feeds"], kept),
            }
            if groups := _choose(editor, "fuse", policies, region):
                editor.attempt("fuse_subgraph", region, groups)


def merge_siblings(editor: Editor) -> None:
    for region in editor.places("fuse_siblings", "state"):
        with contextlib.suppress(Illegal):
            groups = _siblings(MapGraph(region), editor.rules.kept_maps(region))
            if groups and editor.choose("fuse siblings", [True, False], region):
                editor.attempt("fuse_siblings", region, groups)


def _siblings(graph: MapGraph, kept: Set[int]) -> list[list[int]]:
    """Groups of independent kernels in which each reads an array that the first one reads."""
    plan, groups, free = graph.plan(), [], [n for n in graph.nests if n not in kept]
    while free:
        group = [free.pop(0)]
        shared = {a.root for a in graph.nests[group[0]].crossing if not (a.write or a.is_point)}
        for other in [number for number in free if graph.reads[number] & shared]:
            with contextlib.suppress(Illegal):
                fuse_siblings.check(plan, [graph.entries[number] for number in (*group, other)])
                group.append(other)
                free.remove(other)
        if len(group) > 1:
            fuse_siblings.join(plan, [graph.entries[number] for number in group])
            groups.append(group)
    return groups


def _choose(editor: Editor, knob: str, policies: Mapping[str, Any], region: Region) -> Any:
    """Of policies with the same effect, only the first is an option."""
    effects = list(policies.values())
    names = [name for i, name in enumerate(policies) if effects.index(effects[i]) == i]
    return policies[editor.choose(knob, names, region)]
