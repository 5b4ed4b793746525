"""DaCe's `LoopToMap`, kept away from the loops on which it goes wrong."""

from dace import SDFG, Memlet, SDFGState
from dace.sdfg.nodes import AccessNode
from dace.sdfg.state import LoopRegion
from dace.transformation.dataflow import MapCollapse
from dace.transformation.interstate import LoopToMap

from tuner.cutouts.canonical import ordered_blocks
from tuner.cutouts.usage import is_exposed, read_by_control_flow
from tuner.transforms.nests import affine
from tuner.transforms.nests.lift import box


def loops_to_maps(sdfg: SDFG, *, reorder: bool) -> None:
    """Turn loops with independent iterations into maps; with `reorder`, also loops that sum."""

    def converts(loop: LoopRegion) -> bool:
        shared = shared_sums(loop)
        is_safe = not any(shared.values()) and (reorder or not shared)
        return is_safe and LoopToMap.can_be_applied_to(loop.sdfg, loop=loop)

    refused: set[LoopRegion] = set()
    for _ in range(2):
        changed = False
        while loop := next((each for each in all_loops(sdfg) if each not in refused), None):
            refused.add(loop)
            if converts(loop):
                LoopToMap.apply_to(loop.sdfg, loop=loop, verify=False, save=False)
                changed = True
        if not changed:
            break
        refused.clear()
        sdfg.simplify(validate=False)
    if sdfg.apply_transformations_repeated(MapCollapse, validate=False):
        sdfg.simplify(validate=False)


def all_loops(sdfg: SDFG) -> list[LoopRegion]:
    return [r for r in sdfg.all_control_flow_regions(recursive=True) if isinstance(r, LoopRegion)]


def shared_sums(loop: LoopRegion) -> dict[str, bool]:
    """The arrays into which several iterations add, and whether the loop also uses them otherwise.

    `LoopToMap` overlooks that such a use sees the sum so far, and that a sum may lack atomics.
    """
    memlets: dict[str, list[Memlet]] = {}
    for state in loop.states():
        for edge in state.edges():
            ends = {n.data for n in (edge.src, edge.dst) if isinstance(n, AccessNode)}
            for name in ends if not edge.data.is_empty() else ():
                memlets.setdefault(name, []).append(edge.data)
    counts_on_order = any(
        getattr(edge.data, "wcr_nonatomic", False) and edge.data.wcr
        for edge, _ in loop.all_edges_recursive()
    )
    return {
        name: counts_on_order
        or not all(memlet.wcr for memlet in uses)
        or name in read_by_control_flow(loop)
        for name, uses in memlets.items()
        if any(memlet.wcr for memlet in uses)
        and not _follows(name, uses, loop.loop_variable)
        and not _is_private(loop, name)
    }


def _follows(name: str, uses: list[Memlet], variable: str) -> bool:
    """Whether one dimension has the same index in all uses, and a new one in each iteration."""
    subsets = [memlet.subset if memlet.data == name else memlet.other_subset for memlet in uses]
    if any(subset is None for subset in subsets):
        return False
    return any(
        affine.slope(ranges[0][0], variable)
        and all(affine.equal(e, ranges[0][0]) for bounds in ranges for e in bounds[:2])
        for ranges in zip(*map(box, subsets), strict=True)
    )


def _is_private(loop: LoopRegion, name: str) -> bool:
    """Whether a transient is used by this loop alone, and first of all overwritten."""
    sdfg, inside = loop.sdfg, list(loop.states())
    users = [state for state in sdfg.states() if any(n.data == name for n in state.data_nodes())]
    if not sdfg.arrays[name].transient or not set(users) <= set(inside):
        return False
    first = next(b for b in ordered_blocks(loop) if b in users or not isinstance(b, SDFGState))
    if not isinstance(first, SDFGState):
        return False
    return not any(is_exposed(first, node) for node in first.data_nodes() if node.data == name)
