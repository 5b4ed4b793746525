"""Which of a state's maps can be computed inside the maps that read them."""

import contextlib
from collections.abc import Iterable, Set

from tuner.errors import Illegal
from tuner.stages.map_graph import MapGraph
from tuner.transforms.graph.fuse_on_the_fly import inline


def producers(graph: MapGraph, kept: Set[int]) -> list[int]:
    """The maps that others read from, and whose inlining would change none that is `kept`."""
    return [p for p, users in graph.consumers.items() if users and kept.isdisjoint([p, *users])]


def inlinable(graph: MapGraph, kept: Set[int]) -> list[int]:
    """The producers of which each can be inlined on its own."""
    return [p for p in producers(graph, kept) if legal_part(graph, [p])]


def is_spread(graph: MapGraph, producer: int) -> bool:
    """Whether a map has a consumer with more dimensions."""
    rank = len(graph.nests[producer].params)
    return any(len(graph.nests[number].params) > rank for number in graph.consumers[producer])


def is_repeated(graph: MapGraph, producer: int) -> bool:
    """Whether inlining would compute some of a map's values more than once."""
    consumers = [graph.nests[number] for number in graph.consumers[producer]]
    loads = {
        (consumer, access.ranges)
        for consumer in consumers
        for access in consumer.iteration
        if access.root in graph.writes[producer]
    }
    return len(loads) > 1 or is_spread(graph, producer)


def legal_part(graph: MapGraph, wanted: Iterable[int]) -> list[int]:
    """As many of the wanted producers as can be inlined together."""
    plan, wanted, inlined = graph.plan(), set(wanted), []
    for producer in (number for number in reversed(graph.nests) if number in wanted):
        with contextlib.suppress(Illegal):
            inline(plan, graph.entries[producer], graph.private)
            inlined.append(producer)
    return sorted(inlined)
