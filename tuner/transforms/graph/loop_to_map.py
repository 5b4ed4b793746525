"""DaCe's `LoopToMap`, kept away from the loops on which it goes wrong."""

from dace import SDFG, Memlet
from dace.sdfg.nodes import AccessNode
from dace.sdfg.state import LoopRegion
from dace.subsets import Range
from dace.transformation.dataflow import MapCollapse
from dace.transformation.interstate import LoopToMap
from dace.transformation.passes.analysis import loop_analysis

from tuner import dace_quirks
from tuner.cutouts.liveness import Liveness
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import assigned_symbols, read_by_control_flow, reads_and_writes
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.dependence import meet_only_within
from tuner.transforms.graph.nests.lift import box
from tuner.transforms.graph.nests.model import BoxAccess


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
    _keep_counters_inside(sdfg)


def _keep_counters_inside(sdfg: SDFG) -> None:
    """`LoopToMap` passes an inner loop's counter to the new body if a view's size names it. DaCe
    then declares it nowhere."""
    for body in sdfg.all_sdfgs_recursive():
        if (node := body.parent_nsdfg_node) and (own := assigned_symbols(body)):
            for name in (own & node.symbol_mapping.keys()) - dace_quirks.used_symbols(body):
                del node.symbol_mapping[name]


def all_loops(graph: SDFG | LoopRegion) -> list[LoopRegion]:
    return [r for r in graph.all_control_flow_regions(recursive=True) if isinstance(r, LoopRegion)]


def shared_sums(loop: LoopRegion) -> dict[str, bool]:
    """The arrays into which several iterations add, and whether the loop also uses them otherwise.

    `LoopToMap` overlooks that such a use sees the sum so far, and that a sum may lack atomics: DaCe
    gives none to `s[i + j]`. It also overlooks that writes to `s[i:i + M]` overlap, so these count.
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
    variable = loop.loop_variable
    inner = {each.loop_variable for each in all_loops(loop) if each is not loop}
    inner.update(*(edge.data.assignments for edge in loop.all_interstate_edges()))
    written = reads_and_writes(Region(loop))[1]
    liveness, found = Liveness(loop.sdfg), {}
    local = liveness.local([loop])
    for name, uses in memlets.items():
        subsets = [memlet.subset if memlet.data == name else memlet.other_subset for memlet in uses]
        whole = box(Range.from_array(loop.sdfg.arrays[name]))
        boxes = [BoxAccess(name, box(s), True, whole, name) for s in subsets if s is not None]
        moving = [each for each in boxes if variable in each.symbols]
        if any(memlet.wcr for memlet in uses):
            is_apart = len(boxes) == len(uses) and _are_apart(boxes, loop, inner)
            if not is_apart and (name not in local or name in liveness.first_uses([loop]).exposed):
                is_used = not all(m.wcr for m in uses) or name in read_by_control_flow(loop)
                found[name] = counts_on_order or is_used or bool(moving)
        elif name in written and moving and name not in local:
            found |= {} if _are_apart(moving, loop, inner) else {name: True}
    return found


def _are_apart(uses: list[BoxAccess], loop: LoopRegion, inner: set[str]) -> bool:
    """Whether no two iterations share an element. The symbols in `inner` may have any value."""
    variable, step = loop.loop_variable, loop_analysis.get_loop_stride(loop)
    if step is None:
        return False
    # The counter becomes the number of the iteration, so that a symbolic step is understood too.
    first, last = (affine.parse(f"__{end}_{variable}") for end in ("first", "last"))
    values = {variable: first + affine.parse(step) * affine.parse(variable)}
    uses = [use.substituted(values, {}).without(inner) for use in uses]
    return meet_only_within(uses, {variable: (affine.ZERO, last, affine.ONE)}, [variable])
