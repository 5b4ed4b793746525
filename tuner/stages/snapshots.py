"""The stage that copies slices, so that the next one can fuse an update into one pass."""

import contextlib
from collections.abc import Iterable

from dace import nodes

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.stages.draft import Editor
from tuner.stages.map_graph import MapGraph
from tuner.transforms.graph.fuse_on_the_fly import inline
from tuner.transforms.graph.nests.model import LiftedState
from tuner.transforms.graph.snapshot import take_snapshots


def snapshot(editor: Editor) -> None:
    if not editor.rules.allows("fuse_on_the_fly"):
        return
    for region in editor.places("snapshot_slices", "state"):
        if _lets_more_fuse(region) and editor.choose("snapshots", [True, False], region):
            editor.attempt("snapshot_slices", region)


def _lets_more_fuse(region: Region) -> bool:
    sdfg = region.sdfg
    arrays = set(sdfg.arrays)
    try:
        graph = MapGraph(region)
        producers = [graph.entries[p] for p in reversed(graph.nests) if graph.consumers[p]]
        before, after = graph.plan(), graph.plan()
        return take_snapshots(after) and (
            _inlined(after, producers, graph.private) > _inlined(before, producers, graph.private)
        )
    except Illegal:
        return False
    finally:
        for name in set(sdfg.arrays) - arrays:
            sdfg.remove_data(name, validate=False)


def _inlined(plan: LiftedState, producers: Iterable[nodes.MapEntry], private: set[str]) -> int:
    count = len(plan.items)
    for entry in producers:
        with contextlib.suppress(Illegal):
            inline(plan, entry, private)
    return count - len(plan.items)
