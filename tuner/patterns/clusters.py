"""Group the steps of a straight run of code by the temporaries that pass between them."""

import collections
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import networkx

#: The most maps, library nodes and copies in a cluster.
MOST_WEIGHT = 40


@dataclass(frozen=True)
class Unit:
    """A map, a state or a small loop."""

    weight: int
    #: Equal for the repeats of one line of source.
    label: Hashable
    #: The temporaries that it uses, and those whose earlier value it certainly discards.
    temporaries: frozenset[str]
    renewed: frozenset[str]


def clusters(units: Sequence[Unit]) -> list[int]:
    """A number for each unit, equal for those that belong together.

    Units that share a temporary's value do, unless too many are connected that way. Then all links
    of one kind are kept or cut together, so that every repeat of a motif is cut alike.
    """
    links = _links(units)
    joined = networkx.utils.UnionFind(range(len(units)))
    weights = {index: unit.weight for index, unit in enumerate(units)}

    def join(chosen: Sequence[list[int]]) -> None:
        graph = networkx.Graph((joined[link[0]], joined[i]) for link in chosen for i in link)
        for part in networkx.connected_components(graph):
            if (weight := sum(weights[root] for root in part)) <= MOST_WEIGHT:
                joined.union(*part)
                weights[joined[min(part)]] = weight

    join(links)
    repeats = collections.Counter(unit.label for unit in units)
    kinds: dict[tuple[Hashable, ...], list[list[int]]] = {}
    for link in links:
        kinds.setdefault(tuple(units[index].label for index in link), []).append(link)
    for labels, alike in sorted(kinds.items(), key=lambda kind: (len(kind[0]), -len(kind[1]))):
        # A link that only some of the repeats have leads from one motif to the next.
        if 2 * len(alike) > min(repeats[label] for label in labels):
            join(alike)
    return [joined[index] for index in range(len(units))]


def _links(units: Sequence[Unit]) -> list[list[int]]:
    """For each value of a temporary, the units that use it."""
    found: list[list[int]] = []
    current: dict[str, list[int]] = {}
    for index, unit in enumerate(units):
        for name in sorted(unit.temporaries):
            if name in unit.renewed or name not in current:
                current[name] = []
                found.append(current[name])
            current[name].append(index)
    return [link for link in found if len(link) > 1]
