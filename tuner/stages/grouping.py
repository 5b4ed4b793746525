"""Which of a state's maps can be merged, and how they are related."""

import itertools
from collections.abc import Callable, Set

from tuner.errors import Illegal
from tuner.stages.map_graph import MapGraph
from tuner.transforms.graph.fuse_subgraph import merge

Groups = list[list[int]]


def related_groups(graph: MapGraph, kinds: list[str], kept: Set[int] = frozenset()) -> Groups:
    """The largest legal groups of maps of which one `"feeds"` another or `"shares"` an input."""
    return grow(graph, related_by(graph, kinds), len(graph.nests), kept)


def relation(graph: MapGraph, earlier: int, later: int) -> str:
    if later in graph.consumers[earlier]:
        return "feeds"
    return "shares" if graph.reads[earlier] & graph.reads[later] else "apart"


def related_by(graph: MapGraph, kinds: list[str]) -> Callable[[int, int], bool]:
    return lambda earlier, later: relation(graph, earlier, later) in kinds


def grow(graph: MapGraph, wanted: Callable[[int, int], bool], size: int, kept: Set[int]) -> Groups:
    """Merge wanted pairs greedily, those that feed each other first, into legal groups."""
    plan = graph.plan()
    group_of = {number: [number] for number in graph.nests}
    free = [number for number in graph.nests if number not in kept]
    pairs = [pair for pair in itertools.combinations(free, 2) if wanted(*pair)]
    refused = set()
    for a, b in sorted(pairs, key=lambda pair: relation(graph, *pair) != "feeds"):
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
