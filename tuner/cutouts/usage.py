"""Which arrays a region reads and writes, and which of them a state reads first."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import dace
import networkx
import sympy
from dace import SDFG, SDFGState, nodes
from dace.sdfg.state import AbstractControlFlowRegion, LoopRegion
from dace.sdfg.utils import get_all_view_nodes

from tuner.cutouts.analysis_cache import AnalysisCache
from tuner.cutouts.regions import Region
from tuner.cutouts.terms import IDENTIFIER, expression, setting

_SHORT_LIVED = (
    dace.AllocationLifetime.Scope,
    dace.AllocationLifetime.State,
    dace.AllocationLifetime.SDFG,
)
_SELF_CONTAINED = (dace.data.Array, dace.data.Scalar, dace.data.Stream)


def is_short_lived(desc: dace.data.Data) -> bool:
    """Whether data is a transient that keeps no value from one call to the next."""
    return desc.transient and desc.lifetime in _SHORT_LIVED


def control_flow_code(block: Any) -> Iterator[str]:
    """The conditions, loop headers and assignments inside a block."""
    if isinstance(block, AbstractControlFlowRegion):
        for region in block.all_control_flow_regions():
            yield from (code.as_string for code in region.get_meta_codeblocks())
            for edge in region.edges():
                yield edge.data.condition.as_string
                yield from edge.data.assignments.values()


def read_by_control_flow(block: Any) -> set[str]:
    words = {word for code in control_flow_code(block) for word in IDENTIFIER.findall(code)}
    return words & block.sdfg.arrays.keys()


def assigned_symbols(sdfg: SDFG) -> set[str]:
    """The symbols that an SDFG sets itself, on transitions or as loop variables."""
    names = {name for edge in sdfg.all_interstate_edges() for name in edge.data.assignments}
    loops = (block for block in sdfg.all_control_flow_blocks() if isinstance(block, LoopRegion))
    return names | {loop.loop_variable for loop in loops}


def viewed(state: SDFGState, node: nodes.AccessNode) -> list[nodes.AccessNode]:
    """An access node, followed by the chain of nodes that it is a view of."""
    if isinstance(node.desc(state.sdfg), dace.data.View):
        return get_all_view_nodes(state, node) or [node]
    return [node]


def reads_and_writes(region: Region) -> tuple[set[str], set[str]]:
    """The arrays whose earlier content may matter to a region, and those it may change."""
    arrays = region.sdfg.arrays
    reads = read_by_control_flow(region.block)
    writes: set[str] = set()
    members = region.nodes()
    inside = {node for node, _ in members}
    for node, state in members:
        for edge in state.all_edges(node):
            if edge.data.is_empty():
                continue
            if isinstance(edge.src, nodes.AccessNode):
                chain = viewed(state, edge.src)
                if edge.dst not in chain:
                    reads.update(n.data for n in chain)
            if isinstance(edge.dst, nodes.AccessNode):
                chain = viewed(state, edge.dst)
                if edge.src in chain:
                    continue
                writes.update(n.data for n in chain)
                if edge.src in inside and any(map(_may_read, state.memlet_tree(edge))):
                    reads.update(n.data for n in chain)
    return reads & arrays.keys(), writes & arrays.keys()


def _may_read(write: Any) -> bool:
    """Whether a write accumulates, or hands a pointer to code that we do not look into."""
    memlet = write.data
    if memlet.wcr is not None:
        return True
    if isinstance(write.src, nodes.LibraryNode):
        return getattr(write.src, "identity", None) is None
    return isinstance(write.src, nodes.Tasklet) and (memlet.dynamic or memlet.num_elements() != 1)


def accessed(state: SDFGState) -> set[str]:
    return {name for node in state.data_nodes() for name in (node.data, node.root_data)}


def is_exposed(state: SDFGState, node: nodes.AccessNode) -> bool:
    desc = node.desc(state.sdfg)
    if isinstance(desc, dace.data.View):
        return False
    # A structure's members and a reference's target can be reached under another name.
    is_target = any(edge.dst_conn == "set" for edge in state.out_edges(node))
    if is_target or "." in node.data or type(desc) not in _SELF_CONTAINED:
        return True
    if overwrites(state, node):
        return False
    reads = any(not edge.data.is_empty() for edge in state.out_edges(node)) or any(
        _may_read(inner)
        for edge in state.in_edges(node)
        if not edge.data.is_empty()
        for inner in state.memlet_tree(edge)
    )
    return reads and not any(
        isinstance(earlier, nodes.AccessNode)
        and earlier.data == node.data
        and overwrites(state, earlier)
        for earlier in networkx.ancestors(state.nx, node)
    )


def overwrites(state: SDFGState, node: nodes.AccessNode) -> bool:
    """Whether one write certainly replaces every element.

    An outer memlet may cover more than is written. So its volume must match too, and no element
    may count twice towards that.
    """
    desc = node.desc(state.sdfg)
    whole = dace.subsets.Range.from_array(desc)
    for edge in state.in_edges(node):
        memlet = edge.data
        if memlet.is_empty() or not _equal(memlet.get_dst_subset(edge, state) or whole, whole):
            continue
        if isinstance(edge.src, nodes.AccessNode) and len(viewed(state, edge.src)) > 1:
            continue
        tree = list(state.memlet_tree(edge))
        if any(e.data.dynamic or _may_read(e) or isinstance(e.src, nodes.NestedSDFG) for e in tree):
            continue
        first, *others = state.memlet_tree(edge).leaves()
        is_once = not others and _writes_each_once(state, first, node.data)
        if is_once and _is_product(memlet.volume, tuple(desc.shape)):
            return True
    return False


def _writes_each_once(state: SDFGState, write: Any, name: str) -> bool:
    """Whether each counter of the maps is a digit of one subscript, as in `[i, M * j + k]`."""
    maps = [e.dst.map for e in state.memlet_path(write) if isinstance(e.dst, nodes.MapExit)]
    pairs = (pair for each in maps for pair in zip(each.params, each.range.size(), strict=True))
    counts = {counter: count for counter, count in pairs if count != 1}
    subset = write.data.subset if write.data.data == name else write.data.other_subset
    used: list[str] = []
    for first, last, _ in subset.ndrange() if counts and subset else ():
        at = sympy.expand(first)
        slopes = {str(each): at.diff(each) for each in at.free_symbols if str(each) in counts}
        if slopes and (first != last or not _are_digits(slopes, counts)):
            return False
        used += slopes
    return sorted(used) == sorted(counts)


def _are_digits(slopes: dict[str, Any], counts: dict[str, Any], unit: Any = 1) -> bool:
    for counter, slope in slopes.items():
        if _is_product(slope, (unit,)) or _is_product(-slope, (unit,)):
            others = {name: each for name, each in slopes.items() if name != counter}
            return _are_digits(others, counts, unit * counts[counter])
    return not slopes


def _equal(one: Any, two: Any) -> bool:
    return setting(one, ()) == setting(two, ())


@functools.lru_cache(maxsize=4096)
def _is_product(volume: Any, shape: tuple[Any, ...]) -> bool:
    return expression(sympy.expand(volume)) == expression(sympy.expand(math.prod(shape)))


def repeats(block: Any, analyses: AnalysisCache | None = None) -> bool:
    """Whether a block may run more than once in one call of its SDFG."""
    analyses = analyses or AnalysisCache(block.sdfg)
    while not isinstance(block, SDFG):
        block = block.parent_graph
        if isinstance(block, LoopRegion) or analyses.fact(_has_cycles, block):
            return True
    return False


def _has_cycles(graph: Any) -> bool:
    return bool(graph.edges() and graph.has_cycles())
