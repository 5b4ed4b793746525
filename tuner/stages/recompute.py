"""Choosing which intermediate arrays are computed where they are read."""

import contextlib
import itertools
from collections.abc import Iterator, Set

import networkx

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.stages.draft import Editor
from tuner.stages.inlining import inlinable, is_repeated, is_spread, legal_part
from tuner.stages.map_graph import MapGraph
from tuner.transforms.graph.nests.model import BoxAccess, Nest
from tuner.transforms.graph.prices import price

#: How many of the likeliest intermediates are tried in memory at each step.
_TRIES = 3
#: Values are stored once computing one again would cost more than this many additions.
_WORTH_STORING = 25
#: Uses can double along a chain. With this many, any slow operation is worth storing.
_MOST_USES = 8

_Shift = tuple[int, ...]


def recompute(editor: Editor) -> None:
    for region in editor.places("fuse_on_the_fly", "state"):
        with contextlib.suppress(Illegal):
            graph = MapGraph(region)
            possible = inlinable(graph, editor.rules.kept_maps(region))
            if not possible:
                continue
            spread = {p for p in possible if is_spread(graph, p)}
            repeated = [p for p in possible if is_repeated(graph, p)]
            policies = {
                "same rank": spread,
                "once": set(repeated),
                "all": set(),
                "none": set(possible),
            }
            names = {frozenset(kept): name for name, kept in reversed(policies.items())}
            distinct = [name for name in policies if name in names.values()]
            if "once" in distinct and _repeats_slow_work(graph, set(possible) - spread):
                distinct.insert(0, "once")
            kept = policies[editor.choose("recompute", distinct, region)]
            for producer in repeated:
                name, place = (
                    min(graph.writes[producer]),
                    Region(region.state, graph.entries[producer]),
                )
                if editor.choose("other recomputation", [False, True], place, name):
                    kept = kept ^ {producer}
            if config := least_traffic(graph, set(possible) - kept):
                editor.attempt("fuse_on_the_fly", region, config)


def _repeats_slow_work(graph: MapGraph, inlined: Set[int]) -> bool:
    """Whether inlining would run a producer's slow operations more often than storing is worth."""
    uses: dict[int, set[tuple[int, _Shift]]] = {}
    for number in reversed(graph.nests):
        found = set(_uses(graph, number, uses)) if number in inlined else {(number, ())}
        uses[number] = set(sorted(found)[:_MOST_USES])
    return any(
        _price(graph, graph.nests[number]) * (len(uses[number]) - 1) > _WORTH_STORING
        for number in inlined
    )


def _uses(
    graph: MapGraph, producer: int, later: dict[int, set[tuple[int, _Shift]]]
) -> Iterator[tuple[int, _Shift]]:
    """The maps that would compute a producer's value in the end, each with the index's offset."""
    for consumer in graph.consumers[producer]:
        for load in graph.nests[consumer].iteration:
            if load.root in graph.writes[producer]:
                for user, shift in later[consumer]:
                    pairs = itertools.zip_longest(shift, _shift(load), fillvalue=0)
                    yield user, tuple(map(sum, pairs))


def _shift(access: BoxAccess) -> _Shift:
    return tuple(int(index.as_coeff_Add()[0]) for index in access.index)


def _price(graph: MapGraph, nest: Nest) -> float:
    """Slow operations take twice as long on doubles."""
    sizes = [graph.arrays[access.data].dtype.bytes for access in nest.iteration if access.write]
    return float(price(nest) * max(sizes, default=4) / 4)


def least_traffic(graph: MapGraph, wanted: set[int]) -> list[int]:
    """The producers to inline.

    Where an input changes before a chain's end, inlining from that end leaves all of the chain's
    first maps in memory. It is usually cheaper to keep the one later map in which they meet.
    """
    links = networkx.DiGraph([(p, c) for p in graph.nests for c in graph.consumers[p]])
    inlined = set(legal_part(graph, wanted))
    while stuck := wanted - inlined:
        hopes = {
            later: _traffic(graph, (inlined | (stuck & earlier)) - {later})
            for later in sorted(inlined)
            if stuck & (earlier := networkx.ancestors(links, later))
        }
        for later in sorted(hopes, key=hopes.__getitem__)[:_TRIES]:
            result = set(legal_part(graph, wanted - {later}))
            if _traffic(graph, result) < _traffic(graph, inlined):
                wanted, inlined = wanted - {later}, result
                break
        else:
            break
    return sorted(inlined)


def _traffic(graph: MapGraph, inlined: Set[int]) -> int:
    """How many times a map reads or writes an array."""
    sources: dict[str, set[str]] = {}
    total = 0
    for number, nest in graph.nests.items():
        arrays = {a.root for a in nest.crossing if not a.is_point}
        reads = set().union(*(sources.get(name, {name}) for name in graph.reads[number] & arrays))
        if number in inlined:
            sources |= dict.fromkeys(graph.writes[number], reads)
        else:
            total += len(reads) + len(graph.writes[number])
    return total
