"""Divide a large program into pieces, so that the repeats of a motif come out equal."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import dace
import networkx
from dace import SDFG, SDFGState, nodes
from dace.sdfg.state import LoopRegion

from tuner.cutouts import blocks
from tuner.cutouts.blocks import states_in
from tuner.cutouts.liveness import Liveness
from tuner.cutouts.pieces import Piece
from tuner.cutouts.regions import Path, Region
from tuner.errors import Illegal
from tuner.patterns.clusters import MOST_WEIGHT, Unit, clusters
from tuner.transforms.gpu.kernels import is_on_device
from tuner.transforms.graph.nests.model import Copy, Item, LiftedState, Nest
from tuner.transforms.graph.split import hazards, numbers, splittable

#: Above this many maps, library nodes and copies, a program is tuned motif by motif.
_LARGE = 64
#: Above this many, repeats are likely, and a part of the budget is kept for the motifs.
_HUGE = 256


def is_large(sdfg: SDFG) -> bool:
    return blocks.weight(sdfg) > _LARGE


def is_huge(sdfg: SDFG) -> bool:
    return blocks.weight(sdfg) > _HUGE


def has_many_loops(sdfg: SDFG) -> bool:
    """DaCe's passes and the graph's transforms take minutes for so many."""
    regions = sdfg.all_control_flow_regions(recursive=True)
    return sum(isinstance(region, LoopRegion) for region in regions) > _LARGE


def splits(sdfg: SDFG, above: int = MOST_WEIGHT) -> list[dict[str, Any]]:
    """The configuration of `split_states` that gives each cluster a state of its own.

    States with no more than `above` maps, library nodes and copies stay whole.
    """
    found = []
    for path, graph in _large_graphs(sdfg):
        children = blocks.children(graph)
        spans: dict[str, list[int]] = collections.defaultdict(list)
        for index, block in children:
            for name in _temporaries(block):
                spans[name].append(index)
        for index, block in children:
            if isinstance(block, SDFGState) and blocks.weight(block) > above:
                own = _temporaries(block)
                before = {name for name in own if spans[name][0] < index}
                after = {name for name in own if spans[name][-1] > index}
                with contextlib.suppress(Illegal):
                    if len(groups := _groups(splittable(block), before, after)) > 1:
                        found.append({"path": [*path, index], "groups": groups})
    return found


def pieces(sdfg: SDFG) -> list[Piece]:
    """Runs of blocks that belong together, in a program whose states have been split."""
    found: list[Piece] = []
    liveness, device_copies = functools.cache(Liveness), functools.cache(_device_copies)
    for path, graph in _large_graphs(sdfg):
        around = liveness(graph.sdfg)
        position = {block: index for index, block in blocks.children(graph)}
        fields = device_copies(graph.sdfg)
        for run in (run for line in blocks.runs(graph) for run in _small_runs(line)):
            for members in _intervals(run, around, fields):
                piece = Piece((*path, position[members[0]]), members, around)
                found += [piece] if any(map(blocks.weight, members)) else []
    return found


def oversized(sdfg: SDFG) -> Iterator[tuple[Piece, str]]:
    """The states that are in no piece, since they stayed too large, each with the reason."""
    for path, block in blocks.walk(sdfg):
        if isinstance(block, SDFGState) and not _is_small(block) and not blocks.children(block):
            try:
                splittable(block)
                reason = "its maps depend on each other too closely"
            except Illegal as error:
                reason = str(error)
            piece = Piece(path, [block], Liveness(block.sdfg))
            yield piece, f"it is too large for a motif, and cannot be split: {reason}"


def _large_graphs(block: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The graphs of blocks that are too large to be part of a piece."""
    if isinstance(block, dace.sdfg.state.ControlFlowRegion):
        yield path, block
    for index, child in blocks.children(block):
        is_branch = isinstance(block, dace.sdfg.state.ConditionalBlock)
        if is_branch or isinstance(block, SDFGState) or not _is_small(child):
            yield from _large_graphs(child, (*path, index))


def _is_small(block: Any) -> bool:
    return blocks.weight(block) <= MOST_WEIGHT


def _small_runs(line: list[Any]) -> list[list[Any]]:
    return [list(run) for is_small, run in itertools.groupby(line, _is_small) if is_small]


def _intervals(run: list[Any], around: Liveness, fields: set[str]) -> Iterator[list[Any]]:
    """Each cluster with whatever stands between its blocks, as far as the weight allows."""
    units = [_block_unit(block, around, fields) for block in run]
    cluster = clusters(units)
    last = {number: index for index, number in enumerate(cluster)}
    totals = [0, *itertools.accumulate(unit.weight for unit in units)]
    first = 0
    while first < len(run):
        end = index = first
        while index <= end:
            reach = last[cluster[index]]
            if totals[reach + 1] - totals[first] > MOST_WEIGHT:
                is_next = cluster[index + 1 : index + 2] == [cluster[index]]
                fits = is_next and totals[index + 2] - totals[first] <= MOST_WEIGHT
                reach = index + fits
            end, index = max(end, reach), index + 1
        yield run[first : end + 1]
        first = end + 1


def _temporaries(block: Any) -> frozenset[str]:
    names = {node.data for state in states_in([block]) for node in state.data_nodes()}
    return frozenset(name for name in names if _is_temporary(block.sdfg, name))


def _is_temporary(sdfg: SDFG, name: str) -> bool:
    desc = sdfg.arrays.get(name)
    return desc is not None and desc.transient and not isinstance(desc, dace.data.View)


def _device_copies(sdfg: SDFG) -> set[str]:
    """The arrays that stand for the host's arguments on a GPU. They are no temporaries."""
    found = set()
    for edge in (edge for state in sdfg.states() for edge in state.edges()):
        ends = {
            n.data: n.desc(sdfg) for n in (edge.src, edge.dst) if isinstance(n, nodes.AccessNode)
        }
        if any(not desc.transient and not is_on_device(desc) for desc in ends.values()):
            found |= {name for name, desc in ends.items() if is_on_device(desc)}
    return found


def _block_unit(block: Any, around: Liveness, fields: set[str]) -> Unit:
    temporaries = _temporaries(block) - fields
    if not temporaries:
        return Unit(blocks.weight(block), None, temporaries, temporaries)
    label = type(block).__name__, *Region(block).source_lines()
    return Unit(
        blocks.weight(block), label, temporaries, frozenset(around.first_uses([block]).replaced)
    )


def _item_unit(state: SDFGState, item: Item) -> Unit:
    names = {a.root for a in item.accesses if _is_temporary(state.sdfg, a.root)}
    kept = {
        access.root
        for access in item.accesses
        if not access.write or access.wcr or access.dynamic or access.ranges != access.whole
    }
    if isinstance(item, Copy):
        weight, lines = 1, []
    elif isinstance(item, Nest):
        weight, lines = 1, Region(state, item.entry).source_lines()
    else:
        is_call = isinstance(item.node, nodes.NestedSDFG)
        weight = blocks.weight(item.node)
        lines = Region(item.node.sdfg).source_lines() if is_call else []
    label = type(item).__name__, len(item.accesses), *lines
    return Unit(weight, label, frozenset(names), frozenset(names - kept))


def _groups(plan: LiftedState, before: set[str], after: set[str]) -> list[list[int]]:
    """The clusters of a state in an order in which they can run.

    Those that share a temporary with the blocks `before` come first, and with those `after` last.
    """
    units = {item: _item_unit(plan.state, item) for item in plan.items}
    cluster = dict(zip(plan.items, clusters(list(units.values())), strict=True))
    graph = networkx.DiGraph()
    graph.add_nodes_from(cluster.values())
    graph.add_edges_from((cluster[first], cluster[second]) for first, second in hazards(plan.items))
    knots = networkx.condensation(graph)
    members: dict[int, list[Item]] = {}
    for item in plan.items:
        members.setdefault(knots.graph["mapping"][cluster[item]], []).append(item)
    rank = {knot: index for index, knot in enumerate(members)}

    def urgency(knot: int) -> tuple[int, int]:
        used = {name for item in members[knot] for name in units[item].temporaries}
        return bool(used & after) - bool(used & before), rank[knot]

    groups: list[Sequence[Item]] = []
    for knot in networkx.lexicographical_topological_sort(knots, urgency):
        items = members[knot]
        if sum(units[item].weight for item in items) <= MOST_WEIGHT:
            groups.append(items)
        else:
            groups += [list(part) for _, part in itertools.groupby(items, cluster.get)]
    number = numbers(plan)
    return [[number[item] for item in group] for group in groups]
