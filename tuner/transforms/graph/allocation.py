"""Where DaCe allocates a transient, which decides what it remembers and who shares it.

With `Scope` lifetime, that is the innermost map, state or SDFG around all its uses, and `setzero`
acts there. So a rewrite that moves a use can move the allocation too.
"""

from collections.abc import Iterable

import dace
from dace import SDFG, AllocationLifetime, Memlet, SDFGState, nodes

from tuner import dace_quirks
from tuner.cutouts.analysis_cache import AnalysisCache
from tuner.cutouts.usage import accessed, assigned_symbols, is_short_lived, read_by_control_flow


def inner_arrays(state: SDFGState, entry: nodes.EntryNode) -> set[str]:
    """The arrays with access nodes inside a scope, and no memlet that enters or leaves it."""
    edges = state.in_edges(entry) + state.out_edges(state.exit_node(entry))
    inside = dace_quirks.scope_nodes(state, entry)
    names = {node.data for node in inside if isinstance(node, nodes.AccessNode)}
    names -= {edge.data.data for edge in edges}
    return {name for name in names if not isinstance(state.sdfg.arrays[name], dace.data.View)}


def used_elsewhere(
    analyses: AnalysisCache, state: SDFGState, entry: nodes.EntryNode, names: set[str]
) -> set[str]:
    """Those of the arrays that something outside the scope uses too."""
    if not names:
        return set()
    inside, users = set(dace_quirks.scope_nodes(state, entry)), analyses.index(accessed)
    outside = {node.data for node in state.data_nodes() if node not in inside}
    outside |= analyses.fact(read_by_control_flow, state.sdfg)
    return {name for name in names if name in outside or len(users[name]) > 1}


def is_scoped(desc: dace.data.Data) -> bool:
    """Whether a transient that only one map uses is allocated in each of its iterations."""
    is_static = desc.storage == dace.StorageType.CPU_ThreadLocal
    return desc.transient and desc.lifetime == AllocationLifetime.Scope and not is_static


def make_scoped(sdfg: SDFG, names: Iterable[str]) -> None:
    for name in names:
        sdfg.arrays[name].lifetime = AllocationLifetime.Scope


def write_out_zeroing(sdfg: SDFG) -> None:
    """Replace `setzero` outside maps by a state that fills the array where it is allocated."""
    varying = assigned_symbols(sdfg)
    users: dict[str, list[SDFGState]] = {}
    zeroed: dict[str, list[nodes.AccessNode]] = {}
    scoped: set[str] = set()
    for state in sdfg.states():
        for node in state.data_nodes():
            users.setdefault(node.data, []).append(state)
            if node.setzero:
                zeroed.setdefault(node.data, []).append(node)
                scoped |= {node.data} if state.entry_node(node) else set()
    for name, marks in zeroed.items():
        desc, states = sdfg.arrays[name], set(users[name])
        is_plain = type(desc) in (dace.data.Array, dace.data.Scalar) and is_short_lived(desc)
        is_once = len(states) > 1 or desc.lifetime == AllocationLifetime.SDFG
        is_once |= name in read_by_control_flow(sdfg)
        is_varying = bool(varying & set(map(str, desc.free_symbols)))
        if not is_plain or name in scoped or (is_once and is_varying):
            continue
        block = sdfg.start_block if is_once else states.pop()
        graph = block.parent_graph
        fill = graph.add_state_before(block, "zero", is_start_block=graph.start_block is block)
        ranges = {f"__z{dim}": (0, size - 1, 1) for dim, size in enumerate(desc.shape)}
        element = {"__dst": Memlet(data=name, subset=", ".join(ranges))}
        fill.add_mapped_tasklet("zero", ranges, {}, "__dst = 0", element, external_edges=True)
        for node in marks:
            node.setzero = False
