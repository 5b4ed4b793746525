"""A part's loops, settings, statements and accesses as text, to see if a rewrite changed them.

Most rewrites write a whole state anew. The other maps in it keep their meaning but not their
spelling: an element's copy becomes an assignment, and nested SDFGs get other names or dissolve.
So a map is described as a nest, in which those differences are gone.
"""

import collections
import contextlib
from collections.abc import Iterable, Iterator, Set
from typing import Any

from dace import SDFG, ScheduleType, SDFGState, nodes
from dace.data import View
from dace.sdfg.state import LoopRegion

from tuner.errors import Illegal
from tuner.space.parts import Part
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.model import BoxAccess, Item, Nest, Op

#: Outside all maps, `Default` is one of the others.
_PARALLEL = (ScheduleType.Default, ScheduleType.CPU_Multicore, ScheduleType.GPU_Device)
_NO_SETTINGS = ("label", "params", "range", "schedule", "debuginfo", "is_collapsed")


def pictures(parts: Iterable[Part]) -> list[list[str]]:
    """Equal before and after a rewrite that left these parts as they were."""
    by_state = collections.defaultdict(list)
    for part in parts:
        by_state[part.state].append(part)
    found = []
    for state, members in by_state.items():
        with _nests(state) as nests:
            found += [sorted(_part(part, nests.get(part.node))) for part in members]
    return sorted(found)


@contextlib.contextmanager
def _nests(state: SDFGState) -> Iterator[dict[nodes.Node, Nest]]:
    """Opening a nested SDFG declares its arrays outside, and a description must leave no trace."""
    inner = (node.sdfg for node in state.nodes() if isinstance(node, nodes.NestedSDFG))
    owners = [state.sdfg, *(each for sdfg in inner for each in sdfg.all_sdfgs_recursive())]
    before = [(sdfg, set(sdfg.arrays)) for sdfg in owners]
    try:
        items = []
        with contextlib.suppress(Illegal):
            items = lift(state, loops=True).items
        yield {item.entry: item for item in items if isinstance(item, Nest)}
    finally:
        for sdfg, names in before:
            for name in set(sdfg.arrays) - names:
                sdfg.remove_data(name, validate=False)


def _part(part: Part, nest: Nest | None) -> Iterator[str]:
    sdfg = part.state.sdfg
    yield from (_loop(block) for block in part.blocks if isinstance(block, LoopRegion))
    if part.copy:
        yield _memlet(sdfg, part.copy.data)
        yield from (_array(sdfg, end.data) for end in (part.copy.src, part.copy.dst))
    elif nest is not None:
        yield from _item(sdfg, nest, "", {access.data for access in nest.accesses})
    else:
        for node in part.members:
            yield from _node(part.state, node, is_outermost=node is part.node)


def _item(sdfg: SDFG, item: Item, around: str, shared: Set[str]) -> Iterator[str]:
    if isinstance(item, Nest):
        settings = _settings(item.entry.map, is_outermost=not around) if item.form == "map" else ""
        around += f"{item.form} {item.dimensions} {settings}: "
        yield around + str([_access(sdfg, access, shared) for _, access in item.limits])
        for inner in item.body:
            yield from _item(sdfg, inner, around, shared)
    elif isinstance(item, Op):
        ports = sorted(f"{name} {_access(sdfg, access, shared)}" for name, access in item.ports)
        yield f"{around}{ports} {sorted(_code(item.node))}"


def _access(sdfg: SDFG, access: BoxAccess, shared: Set[str]) -> str:
    """The name of a map's own array says nothing."""
    desc = sdfg.arrays[access.data]
    own = f"{tuple(desc.shape)} {tuple(desc.strides)} {desc.storage} {desc.lifetime}"
    array = _array(sdfg, access.data) if access.data in shared else own
    return f"{array} {access.ranges} {access.write} {access.wcr}"


def _node(state: SDFGState, node: nodes.Node, *, is_outermost: bool = False) -> Iterator[str]:
    if isinstance(node, nodes.MapEntry):
        settings = _settings(node.map, is_outermost=is_outermost)
        yield f"map {node.map.params} {node.map.range} {settings}"
    elif isinstance(node, nodes.CodeNode):
        yield from _code(node)
        edges = (edge for edge in state.all_edges(node) if not edge.data.is_empty())
        yield from (_memlet(state.sdfg, edge.data) for edge in edges)


def _code(node: nodes.Node) -> Iterator[str]:
    if isinstance(node, nodes.Tasklet):
        yield f"tasklet {node.code.as_string}"
    elif isinstance(node, nodes.LibraryNode):
        yield f"{type(node).__name__} {node.implementation} {node.schedule}"
    elif isinstance(node, nodes.NestedSDFG):
        blocks = node.sdfg.all_control_flow_blocks()
        yield from (_loop(block) for block in blocks if isinstance(block, LoopRegion))
        for state in node.sdfg.states():
            for member in state.nodes():
                yield from _node(state, member)


def _settings(scope: nodes.Map, *, is_outermost: bool) -> str:
    schedule = "parallel" if is_outermost and scope.schedule in _PARALLEL else scope.schedule
    others = [value for prop, value in scope.properties() if prop.attr_name not in _NO_SETTINGS]
    return f"{schedule} {others}"


def _memlet(sdfg: SDFG, memlet: Any) -> str:
    return f"{_array(sdfg, memlet.data)}[{memlet.subset}] {memlet.other_subset} {memlet.wcr}"


def _array(sdfg: SDFG, name: str) -> str:
    desc = sdfg.arrays[name]
    on_gpu = not isinstance(desc, View) and desc.storage.name.startswith("GPU")
    return f"{name} {tuple(desc.shape)} {tuple(desc.strides)} {on_gpu}"


def _loop(loop: LoopRegion) -> str:
    return f"loop {[code.as_string for code in loop.get_meta_codeblocks()]}"
