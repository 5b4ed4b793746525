"""The smallest things that a space can leave out: top-level maps, calls, tasklets and copies."""

import functools
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from dace import SDFG, SDFGState, nodes
from dace.data import View
from dace.sdfg.state import LoopRegion

from tuner.cutouts.regions import Region
from tuner.cutouts.usage import viewed

#: Of a map: whatever changes its code.
_SETTINGS = (
    *("params", "range", "collapse", "unroll", "omp_schedule", "omp_num_threads"),
    *("gpu_block_size", "gpu_launch_bounds", "gpu_maxnreg", "gpu_min_blocks_per_mp"),
)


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
        if isinstance(self.node, nodes.MapEntry):
            return Region(self.state, self.node).source_lines()
        info = self.node.debuginfo
        return [(info.filename, info.start_line)] if info and info.filename else []

    @functools.cached_property
    def members(self) -> list[nodes.Node]:
        if isinstance(self.node, nodes.MapEntry):
            return list(self.state.scope_subgraph(self.node).nodes())
        return [] if self.copy else [self.node]

    @property
    def writes(self) -> set[str]:
        is_map = isinstance(self.node, nodes.MapEntry)
        last = self.state.exit_node(self.node) if is_map else self.node
        return self._roots([e.dst for e in self._edges(self.state.out_edges(last))])

    @property
    def reads(self) -> set[str]:
        return self._roots([e.src for e in self._edges(self.state.in_edges(self.node))])

    def _edges(self, edges: list[Any]) -> list[Any]:
        return [self.copy] if self.copy else [edge for edge in edges if not edge.data.is_empty()]

    def _roots(self, ends: list[nodes.Node]) -> set[str]:
        return {viewed(self.state, n)[-1].data for n in ends if isinstance(n, nodes.AccessNode)}

    @functools.cached_property
    def key(self) -> Hashable:
        """What tells the part from others, also in a cutout and after rewrites around it."""
        # A cutout renames return values, and rewrites give a copy new nodes without lines.
        names = (re.sub(r"^__(return(_\d+)?)$", r"\1_value", name) for name in self.writes)
        return self.label, () if self.copy else tuple(self.lines), frozenset(names)

    @property
    def blocks(self) -> Iterator[Any]:
        """The state, and the loops, branches and SDFGs around it."""
        block = self.state
        while block is not None:
            yield block
            block = block.parent if isinstance(block, SDFG) else block.parent_graph

    def picture(self) -> list[str]:
        """Equal before and after a rewrite that left the part's code as it was."""
        facts = [_loop(block) for block in self.blocks if isinstance(block, LoopRegion)]
        if self.copy:
            facts += _memlet(self.state.sdfg, self.copy.data)
            facts += [_array(self.state.sdfg, end.data) for end in (self.copy.src, self.copy.dst)]
        for node in self.members:
            facts += _facts(self.state, node)
        return sorted(facts)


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


def _facts(state: SDFGState, node: nodes.Node) -> list[str]:
    sdfg, facts = state.sdfg, []
    if isinstance(node, nodes.MapEntry):
        settings = [getattr(node.map, name, None) for name in _SETTINGS]
        facts.append(f"map {[str(each) for each in settings]} {node.map.schedule}")
    elif isinstance(node, nodes.Tasklet):
        facts.append(f"tasklet {node.code.as_string}")
    elif isinstance(node, nodes.LibraryNode):
        facts.append(f"{type(node).__name__} {node.implementation} {node.schedule}")
    elif isinstance(node, nodes.NestedSDFG):
        facts += [
            _loop(b) for b in node.sdfg.all_control_flow_blocks() if isinstance(b, LoopRegion)
        ]
        for inner in node.sdfg.states():
            facts += [fact for member in inner.nodes() for fact in _facts(inner, member)]
    if isinstance(node, nodes.CodeNode):
        facts += [fact for edge in state.all_edges(node) for fact in _memlet(sdfg, edge.data)]
    return facts


def _memlet(sdfg: SDFG, memlet: Any) -> list[str]:
    if memlet.is_empty():
        return []
    return [f"{_array(sdfg, memlet.data)}[{memlet.subset}] {memlet.other_subset} {memlet.wcr}"]


def _array(sdfg: SDFG, name: str) -> str:
    desc = sdfg.arrays[name]
    on_gpu = not isinstance(desc, View) and desc.storage.name.startswith("GPU")
    return f"{name} {desc.shape} {desc.strides} {on_gpu}"


def _loop(loop: LoopRegion) -> str:
    return f"loop {[code.as_string for code in loop.get_meta_codeblocks()]}"
