"""The smallest things that a space can leave out: top-level maps, calls, tasklets and copies."""

import copy
import functools
import os
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import dace
from dace import SDFG, SDFGState, nodes

from tuner.cutouts.regions import Region
from tuner.cutouts.usage import viewed
from tuner.transforms.graph.vector_math import calls_math


@dataclass(frozen=True)
class Part:
    state: SDFGState
    #: A map's entry, a library node or a tasklet. For a copy, its target.
    node: nodes.Node
    #: For a copy, its edge.
    copy: Any = None

    @property
    def label(self) -> str:
        return "copy" if self.copy else str(self.node.label)

    @functools.cached_property
    def lines(self) -> list[tuple[str, int]]:
        """DaCe notes none for a copy or a matrix product, but does for the array that it writes."""
        return self._own_lines or [place for e in self._writing for place in _lines(e.dst)]

    @functools.cached_property
    def _own_lines(self) -> list[tuple[str, int]]:
        if isinstance(self.node, nodes.MapEntry):
            return Region(self.state, self.node).source_lines()
        return [] if self.copy else _lines(self.node)

    @functools.cached_property
    def members(self) -> list[nodes.Node]:
        if isinstance(self.node, nodes.MapEntry):
            return list(self.state.scope_subgraph(self.node).nodes())
        return [] if self.copy else [self.node]

    @property
    def writes(self) -> set[str]:
        return {self._root(edge.dst, edge) for edge in self._writing}

    @property
    def reads(self) -> set[str]:
        return {self._root(edge.src, edge) for edge in self._edges(self.state.in_edges(self.node))}

    @property
    def _writing(self) -> list[Any]:
        is_map = isinstance(self.node, nodes.MapEntry)
        last = self.state.exit_node(self.node) if is_map else self.node
        return self._edges(self.state.out_edges(last))

    def _edges(self, edges: list[Any]) -> list[Any]:
        return [self.copy] if self.copy else [edge for edge in edges if not edge.data.is_empty()]

    def _root(self, end: nodes.Node, edge: Any) -> str:
        is_array = isinstance(end, nodes.AccessNode)
        return str(viewed(self.state, end)[-1].data if is_array else edge.data.data)

    @functools.cached_property
    def key(self) -> Hashable:
        """What tells the part from others, also in a cutout and after rewrites around it."""
        # A cutout renames return values, and rewrites make new array nodes without lines.
        reads, writes = (
            frozenset(re.sub(r"^__(return(_\d+)?)$", r"\1_value", name) for name in names)
            for names in (self.reads, self.writes)
        )
        return self.label, tuple(self._own_lines), reads, writes

    @property
    def calls_math(self) -> bool:
        probe = SDFG("probe")
        tasklets = [node for node in self.members if isinstance(node, nodes.Tasklet)]
        probe.add_state().add_nodes_from(copy.deepcopy(tasklets))
        nested = (node.sdfg for node in self.members if isinstance(node, nodes.NestedSDFG))
        return any(map(calls_math, [probe, *nested]))

    @property
    def blocks(self) -> Iterator[Any]:
        """The state, and the loops, branches and SDFGs around it."""
        block = self.state
        while block is not None:
            yield block
            block = block.parent if isinstance(block, SDFG) else block.parent_graph


def parts_in(region: Region) -> Iterator[Part]:
    if region.map_entry is not None:
        yield Part(region.state, region.map_entry)
        return
    for state in region.states():
        for node in state.scope_children()[None]:
            if isinstance(node, nodes.NestedSDFG):
                yield from parts_in(Region(node.sdfg))
            elif isinstance(node, nodes.MapEntry | nodes.CodeNode):
                yield Part(state, node)
            elif isinstance(node, nodes.AccessNode):
                yield from (Part(state, node, e) for e in state.in_edges(node) if _is_copy(e))


def _is_copy(edge: Any) -> bool:
    is_view = "views" in (edge.src_conn, edge.dst_conn)
    return isinstance(edge.src, nodes.AccessNode) and not is_view and not edge.data.is_empty()


def _lines(node: nodes.Node) -> list[tuple[str, int]]:
    info = node.debuginfo
    is_known = info and info.filename and not info.filename.startswith(dace.__path__[0] + os.sep)
    return [(info.filename, info.start_line)] if is_known else []
