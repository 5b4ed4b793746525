"""Which intermediate arrays to recompute instead of storing."""

from collections.abc import Hashable, Iterable
from typing import Any

import networkx

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.stages.inlining import is_repeated, legal_part, producers
from tuner.stages.map_graph import MapGraph
from tuner.transforms.graph.fuse_on_the_fly import FUSE_ON_THE_FLY
from tuner.tuners.base import CutoutTuner

_MOST_CANDIDATES = 24


class MapFusionTuner(CutoutTuner):
    """On-the-fly fusion in each state. A configuration lists the producers to inline."""

    _kind = "state"
    rewrite = staticmethod(FUSE_ON_THE_FLY)

    def space(self, cutout: Cutout) -> list[list[int]]:
        """Inline everything, and variations that keep some intermediates in memory.

        Inlining a value that is read once is nearly always a gain, so the variations turn on the
        values that would be recomputed. Their number grows with the maps, not with their subsets.
        """
        graph = MapGraph(region := cutout.fresh_copy()[1])
        links = networkx.DiGraph([(p, c) for p in graph.nests for c in graph.consumers[p]])
        everything = set(producers(graph, self._restrictions.kept_maps(region)))
        repeated = [p for p in graph.nests if p in everything and is_repeated(graph, p)]
        depth: dict[int, int] = {}
        for number in (n for n in graph.nests if n in links):
            depth[number] = max((depth[p] + 1 for p in links.predecessors(number)), default=0)
        level = {
            p: len({depth[a] for a in networkx.ancestors(links, p) if a in repeated})
            for p in repeated
        }

        kept: list[Iterable[int]] = [[], repeated]
        kept += [[p for p in repeated if level[p] == n] for n in sorted(set(level.values()))]
        kept += [[p for p in repeated if level[p] != n] for n in sorted(set(level.values()))]
        kept += [[p for p in everything if depth[p] % n == n - 1] for n in (8, 4, 2)]
        kept += [[p] for p in repeated]
        parts = list(networkx.weakly_connected_components(links))
        kept += parts + [everything - part for part in parts]
        configs: list[list[int]] = []
        for wanted in dict.fromkeys(frozenset(everything.difference(keep)) for keep in kept):
            if len(configs) < _MOST_CANDIDATES:
                config = legal_part(graph, wanted)
                configs += [config] if config and config not in configs else []
        return configs

    def _has_options(self, cutout: Cutout) -> bool:
        graph = MapGraph(region := cutout.fresh_copy()[1])
        free = producers(graph, self._restrictions.kept_maps(region))
        return any(legal_part(graph, [p]) for p in free)

    def _combinations(self, cutout: Cutout, ranked: list[tuple[Any, float]]) -> list[list[int]]:
        """Keep in memory all that the best two, three and four candidates keep."""
        graph = MapGraph(cutout.fresh_copy()[1])
        best = [set(config) for config, ratio in ranked[:4] if ratio < 1]
        common = (set.intersection(*best[:count]) for count in range(2, len(best) + 1))
        return [config for wanted in common if (config := legal_part(graph, wanted))]

    def _pattern(self, region: Region, config: Any) -> Hashable:
        graph = MapGraph(region)
        return frozenset(_link(graph, producer) for producer in config)

    def _match(self, region: Region, pattern: Any) -> list[Any]:
        graph = MapGraph(region)
        free = producers(graph, self._restrictions.kept_maps(region))
        config = legal_part(graph, [p for p in free if _link(graph, p) in pattern])
        return [config] if config else []


def _link(graph: MapGraph, producer: int) -> Hashable:
    consumers = frozenset(graph.signatures[number] for number in graph.consumers[producer])
    return graph.signatures[producer], consumers, is_repeated(graph, producer)
