"""Which maps to merge into one."""

import itertools
from collections.abc import Callable, Hashable, Set
from typing import Any

import networkx

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.graph.fuse_subgraph import fuse_subgraph, merge
from tuner.tuners.base import CutoutTuner
from tuner.tuners.map_graph import MapGraph

Groups = list[list[int]]

_MOST_CANDIDATES = 16


class SubgraphFusionTuner(CutoutTuner):
    """Fusion without recomputation in each state. A configuration lists groups of maps."""

    _kind = "state"
    rewrite = staticmethod(fuse_subgraph)  # type: ignore[assignment]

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
                configs.append(_grow(graph, _related_by(graph, kinds), size, kept))
        configs += [[g for g in configs[1] if g is not group] for group in configs[1]]
        distinct = {frozenset(map(frozenset, config)): config for config in configs if config}
        return list(distinct.values())[:_MOST_CANDIDATES]

    def _has_options(self, cutout: Cutout) -> bool:
        graph = MapGraph(region := cutout.fresh_copy()[1])
        return bool(_grow(graph, lambda a, b: True, 2, self._restrictions.kept_maps(region)))

    def _pattern(self, region: Region, config: Any) -> Hashable:
        """The kinds of pairs that hold the groups together, closest relations first."""
        graph, pairs = MapGraph(region), set()
        for group in config:
            joined = networkx.utils.UnionFind(group)
            ordered = [number for number in graph.nests if number in group]
            for kind in ("feeds", "shares", "apart"):
                for a, b in itertools.combinations(ordered, 2):
                    if _relation(graph, a, b) == kind and (
                        kind == "feeds" or joined[a] != joined[b]
                    ):
                        joined.union(a, b)
                        pairs.add(_pair(graph, a, b))
        return frozenset(pairs)

    def _match(self, region: Region, pattern: Any) -> list[Any]:
        graph, kept = MapGraph(region), self._restrictions.kept_maps(region)
        config = _grow(graph, lambda a, b: _pair(graph, a, b) in pattern, len(graph.nests), kept)
        return [config] if config else []


def related_groups(graph: MapGraph, kinds: list[str], kept: Set[int] = frozenset()) -> Groups:
    """The largest legal groups of maps of which one `"feeds"` another or `"shares"` an input."""
    return _grow(graph, _related_by(graph, kinds), len(graph.nests), kept)


def _relation(graph: MapGraph, earlier: int, later: int) -> str:
    if later in graph.consumers[earlier]:
        return "feeds"
    return "shares" if graph.reads[earlier] & graph.reads[later] else "apart"


def _related_by(graph: MapGraph, kinds: list[str]) -> Callable[[int, int], bool]:
    return lambda earlier, later: _relation(graph, earlier, later) in kinds


def _pair(graph: MapGraph, earlier: int, later: int) -> Hashable:
    kind = _relation(graph, earlier, later)
    signatures = (graph.signatures[earlier], graph.signatures[later])
    return kind, signatures if kind == "feeds" else frozenset(signatures)


def _grow(graph: MapGraph, wanted: Callable[[int, int], bool], size: int, kept: Set[int]) -> Groups:
    """Merge wanted pairs greedily, those that feed each other first, into legal groups."""
    plan = graph.plan()
    group_of = {number: [number] for number in graph.nests}
    free = [number for number in graph.nests if number not in kept]
    pairs = [pair for pair in itertools.combinations(free, 2) if wanted(*pair)]
    refused = set()
    for a, b in sorted(pairs, key=lambda pair: _relation(graph, *pair) != "feeds"):
        host, guest = group_of[a], group_of[b]
        attempt = (tuple(host), tuple(guest))
        if host is guest or len(host) + len(guest) > size or attempt in refused:
            continue
        try:
            merge(plan, graph.entries[host[0]], graph.entries[guest[0]])
        except Illegal:
            refused.add(attempt)
            continue
        host += guest
        group_of |= dict.fromkeys(guest, host)
    groups = [[n for n in graph.nests if group_of[n] is group] for group in group_of.values()]
    return [list(group) for group in dict.fromkeys(map(tuple, groups)) if len(group) > 1]
