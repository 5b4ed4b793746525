"""Which maps to merge into one."""

import itertools
from collections.abc import Hashable
from typing import Any

import networkx

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.stages.grouping import Groups, grow, related_by, relation
from tuner.stages.map_graph import MapGraph
from tuner.transforms.graph.fuse_subgraph import FUSE_SUBGRAPH
from tuner.tuners.base import CutoutTuner

_MOST_CANDIDATES = 16


class SubgraphFusionTuner(CutoutTuner):
    """Fusion without recomputation in each state. A configuration lists groups of maps."""

    _kind = "state"
    rewrite = staticmethod(FUSE_SUBGRAPH)

    def space(self, cutout: Cutout) -> list[Groups]:
        """Merge along dataflow, then also maps that share an input, then all that fit.

        Large groups can run out of registers or memory streams, so each rule also comes with
        limits on a group's size, and with each of its groups left out.
        """
        graph = MapGraph(region := cutout.fresh_copy()[1])
        kept = self._restrictions.kept_maps(region)
        configs: list[Groups] = []
        for size in (len(graph.nests), 8, 4, 2):
            for kinds in (["feeds"], ["feeds", "shares"], ["feeds", "shares", "apart"], ["shares"]):
                configs.append(grow(graph, related_by(graph, kinds), size, kept))
        configs += [[g for g in configs[1] if g is not group] for group in configs[1]]
        distinct = {frozenset(map(frozenset, config)): config for config in configs if config}
        return list(distinct.values())[:_MOST_CANDIDATES]

    def _has_options(self, cutout: Cutout) -> bool:
        graph = MapGraph(region := cutout.fresh_copy()[1])
        return bool(grow(graph, lambda a, b: True, 2, self._restrictions.kept_maps(region)))

    def _pattern(self, region: Region, config: Any) -> Hashable:
        """The kinds of pairs that hold the groups together, closest relations first."""
        graph, pairs = MapGraph(region), set()
        for group in config:
            joined = networkx.utils.UnionFind(group)
            ordered = [number for number in graph.nests if number in group]
            for kind in ("feeds", "shares", "apart"):
                for a, b in itertools.combinations(ordered, 2):
                    if relation(graph, a, b) == kind and (
                        kind == "feeds" or joined[a] != joined[b]
                    ):
                        joined.union(a, b)
                        pairs.add(_pair(graph, a, b))
        return frozenset(pairs)

    def _match(self, region: Region, pattern: Any) -> list[Any]:
        graph, kept = MapGraph(region), self._restrictions.kept_maps(region)
        config = grow(graph, lambda a, b: _pair(graph, a, b) in pattern, len(graph.nests), kept)
        return [config] if config else []


def _pair(graph: MapGraph, earlier: int, later: int) -> Hashable:
    kind = relation(graph, earlier, later)
    signatures = (graph.signatures[earlier], graph.signatures[later])
    return kind, signatures if kind == "feeds" else frozenset(signatures)
