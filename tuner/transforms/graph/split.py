"""Cutting states into several that follow each other."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dace
from dace import SDFGState

from tuner.cutouts import blocks
from tuner.cutouts.analysis_cache import AnalysisCache
from tuner.cutouts.canonical import Dataflow
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import drop_unused, fill
from tuner.transforms.graph.nests.model import Copy, Item, LiftedState, Nest
from tuner.transforms.transform import Transform, any_device


def split_states(region: Region, config: Sequence[Mapping[str, Any]]) -> None:
    """Replace the state at each `path` by one state for each of its `groups` of items.

    Items are numbered as by `numbers`. This is legal if any two items that use one array, and not
    only to read it, keep their order, and so do all that have side effects.
    """
    split(region, config)


def split(region: Region, config: Sequence[Mapping[str, Any]]) -> dict[SDFGState, list[SDFGState]]:
    """`split_states`, and the parts that each state became."""
    places = dict(blocks.walk(region.sdfg))
    work = []
    for split in config:
        state = places.pop(tuple(split["path"]), None)
        if not isinstance(state, SDFGState):
            raise Illegal("the program has no state at this address")
        plan = splittable(state)
        work.append((plan, _groups(plan, split["groups"])))
    if not work:
        raise Illegal("there is no state to split")
    analysis_caches = {plan.state.sdfg: AnalysisCache(plan.state.sdfg) for plan, _ in work}
    parts = {
        plan.state: _split(plan, groups, analysis_caches[plan.state.sdfg].symbols(plan.state))
        for plan, groups in work
    }
    for owner in analysis_caches:
        drop_unused(owner)
    region.sdfg.reset_cfg_list()
    return parts


def splittable(state: SDFGState) -> LiftedState:
    for node in state.data_nodes():
        if node.desc(state.sdfg).lifetime == dace.AllocationLifetime.State:
            raise Illegal(f"'{node.data}' lives only as long as its state")
    plan = lift(state)
    if plan.marked:
        raise Illegal(f"'{min(plan.marked)}' is zeroed or instrumented where it is accessed")
    return plan


def numbers(plan: LiftedState) -> dict[Item, int]:
    """Each item's number, whatever the order in which the state's nodes were added."""
    position = {node: index for index, node in enumerate(Dataflow(plan.state).order())}

    def key(item: Item) -> tuple[int, str]:
        if isinstance(item, Copy):
            return len(position), f"{item.source.data} {item.target.data} {item.memlet}"
        return position[item.entry if isinstance(item, Nest) else item.node], ""

    return {item: number for number, item in enumerate(sorted(plan.items, key=key))}


def hazards(items: Sequence[Item]) -> Iterator[tuple[Item, Item]]:
    """Pairs that must keep their order. All others follow from these, or are free."""
    writer: dict[str | None, Item] = {}
    readers: dict[str | None, list[Item]] = {}
    for item in items:
        reads = {access.root for access in item.accesses if not access.write}
        writes: set[str | None] = {access.root for access in item.accesses if access.write}
        if not item.is_pure:
            writes.add(None)
        yield from ((writer[name], item) for name in reads | writes if name in writer)
        yield from ((reader, item) for name in writes for reader in readers.pop(name, ()))
        for name in reads - writes:
            readers.setdefault(name, []).append(item)
        writer |= dict.fromkeys(writes, item)


def _groups(plan: LiftedState, groups: Sequence[Sequence[int]]) -> list[list[Item]]:
    if sorted(n for group in groups for n in group) != list(range(len(plan.items))):
        raise Illegal(f"the groups do not hold each of the state's {len(plan.items)} items once")
    place = {number: index for index, group in enumerate(groups) for number in group}
    group_of = {item: place[number] for item, number in numbers(plan).items()}
    if any(group_of[first] > group_of[second] for first, second in hazards(plan.items)):
        raise Illegal("the groups change the order of items that depend on each other")
    members: list[list[Item]] = [[] for _ in groups]
    for item in plan.items:
        members[group_of[item]].append(item)
    return members


def _split(plan: LiftedState, groups: list[list[Item]], symbols: dict[str, Any]) -> list[SDFGState]:
    old, graph = plan.state, plan.state.parent_graph
    start = graph.start_block
    states = [SDFGState(f"{old.label}_part{index}", old.sdfg) for index in range(len(groups))]
    for state, items in zip(states, groups, strict=True):
        graph.add_node(state, ensure_unique_name=True)
        fill(LiftedState(state, items, plan.views, {}), symbols)
    blocks.replace(graph, [old], states, start)
    return states


SPLIT_STATES = Transform(
    "split_states",
    split_states,
    summary="Cuts states into several that follow each other.",
    kind="program",
    devices=any_device,
    safe_with_overlap=True,
    selectable=False,
)
