"""Places in an SDFG, and addresses that find them again in a copy."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import dace
from dace import SDFG, SDFGState, nodes
from dace.sdfg.state import AbstractControlFlowRegion, LoopRegion

from tuner.cutouts.canonical import Dataflow, ordered_blocks
from tuner.digest import digest
from tuner.errors import Illegal

Kind = Literal["map", "state", "loop", "program"]
Path = tuple[int, ...]

#: Nodes that a transformation made point to its code instead of the user's.
_LIBRARIES = (dace.__path__[0] + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)


@dataclass(frozen=True)
class Region:
    """A top-level map, a state, a loop, or a whole (possibly nested) SDFG."""

    #: The state, loop or SDFG; for a map, the state that holds it.
    block: Any
    map_entry: nodes.MapEntry | None = None

    @property
    def kind(self) -> Kind:
        if self.map_entry is not None:
            return "map"
        if isinstance(self.block, SDFGState):
            return "state"
        return "program" if isinstance(self.block, SDFG) else "loop"

    @property
    def sdfg(self) -> SDFG:
        """The SDFG that owns the region's arrays; a nested one for regions inside it."""
        return self.block.sdfg

    @property
    def state(self) -> SDFGState:
        if not isinstance(self.block, SDFGState):
            raise AttributeError(f"a {self.kind} region has no single state")
        return self.block

    def states(self) -> list[SDFGState]:
        return [self.block] if isinstance(self.block, SDFGState) else list(self.block.states())

    def source_lines(self) -> list[tuple[str, int]]:
        """The files and lines of the user's source that the region comes from, in order."""
        members = [node for node, _ in self.nodes()]
        for nested in [node.sdfg for node in members if isinstance(node, nodes.NestedSDFG)]:
            members += [node for node, _ in nested.all_nodes_recursive()]
        kinds = (nodes.Tasklet, nodes.LibraryNode, nodes.MapEntry)
        infos = [node.debuginfo for node in members if isinstance(node, kinds) and node.debuginfo]
        places = {(info.filename, info.start_line) for info in infos if info.filename}
        return sorted(place for place in places if not place[0].startswith(_LIBRARIES))

    def nodes(self) -> list[tuple[nodes.Node, SDFGState]]:
        """Every dataflow node, not counting those inside nested SDFGs."""
        if self.map_entry is not None:
            return [(n, self.block) for n in self.block.scope_subgraph(self.map_entry).nodes()]
        return [(node, state) for state in self.states() for node in state.nodes()]


@dataclass(frozen=True)
class Address:
    """Positions in canonical order from the root down, and a hash of what is found there."""

    path: Path
    check: str


def top_level_maps(state: SDFGState) -> list[nodes.MapEntry]:
    """A state's outermost maps in canonical order. Configurations number maps by this list."""
    return [child for child in _children(state) if isinstance(child, nodes.MapEntry)]


def _children(element: Any) -> list[Any]:
    if isinstance(element, SDFGState):
        top = set(element.scope_children()[None])
        return [
            node.sdfg if isinstance(node, nodes.NestedSDFG) else node
            for node in Dataflow(element).order()
            if node in top and isinstance(node, nodes.MapEntry | nodes.NestedSDFG)
        ]
    return ordered_blocks(element) if isinstance(element, AbstractControlFlowRegion) else []


def walk(element: Any, path: Path = ()) -> Iterator[tuple[Region, Path]]:
    """All regions of an SDFG, outer ones first. Nothing inside a map is a region."""
    if isinstance(element, SDFG | SDFGState | LoopRegion):
        yield Region(element), path
    for index, child in enumerate(_children(element)):
        if isinstance(child, nodes.MapEntry):
            yield Region(element, child), (*path, index)
        else:
            yield from walk(child, (*path, index))


def at(sdfg: SDFG, path: Path) -> Region:
    parent, element = None, sdfg
    for index in path:
        children = _children(element)
        if not 0 <= index < len(children):
            raise Illegal("the program has no region at this address")
        parent, element = element, children[index]
    return Region(parent, element) if isinstance(element, nodes.MapEntry) else Region(element)


def address_of(region: Region) -> Address:
    path: list[int] = []
    element = region.block if region.map_entry is None else region.map_entry
    while True:
        if element is region.map_entry:
            parent = region.block
        else:
            parent = element.parent if isinstance(element, SDFG) else element.parent_graph
        if parent is None:
            return Address(tuple(reversed(path)), check_of(region))
        siblings = _children(parent)
        if element not in siblings:
            raise Illegal("an earlier rewrite removed the region")
        path.append(siblings.index(element))
        element = parent


def locate(sdfg: SDFG, address: Address) -> Region:
    region = at(sdfg, address.path)
    if check_of(region) != address.check:
        raise Illegal(f"the {region.kind} at this address has a different structure")
    return region


def check_of(region: Region) -> str:
    """Counts each kind of node and each map rank: enough to catch a shifted address."""
    shapes = [
        f"{type(node).__name__}{len(node.map.params) if isinstance(node, nodes.MapEntry) else ''}"
        for node, _ in region.nodes()
    ]
    return digest(region.kind, sorted(shapes))[:12]
