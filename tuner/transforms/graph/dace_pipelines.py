"""DaCe's own optimisations, as starting points. They can be wrong, so their output is checked."""

import dace
from dace import SDFG, SDFGState, nodes
from dace.libraries.standard import Reduce
from dace.properties import CodeBlock
from dace.transformation.auto import auto_optimize
from dace.transformation.dataflow import MapFusionVertical
from dace.transformation.interstate import LoopToMap

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.cutouts.terms import IDENTIFIER, AnyOf
from tuner.errors import Illegal
from tuner.transforms.gpu.adapt import before_kernels
from tuner.transforms.graph.allocation import write_out_zeroing
from tuner.transforms.graph.loop_to_map import all_loops, loops_to_maps, shared_sums
from tuner.transforms.graph.storage import safe_auto_optimize
from tuner.transforms.transform import Parameter, Transform

#: What a user would try, and then what only prepares a program for our own transforms.
BASELINES = ("fuse", "parallelize_and_fuse", "auto_optimize")
PIPELINES = (*BASELINES, "loop_to_map", "exact_loop_to_map", "expand", "fast_libraries")


def dace_pipeline(region: Region, name: str) -> None:
    """Run one of `PIPELINES` on a whole program, leaving it safe at every size."""
    sdfg, cpu = region.sdfg, dace.DeviceType.CPU
    if name not in PIPELINES or sdfg.parent is not None:
        raise Illegal(f"'{name}' is not a pipeline for this region")
    if name == "auto_optimize" and any(
        any(shared_sums(loop).values()) and LoopToMap.can_be_applied_to(loop.sdfg, loop=loop)
        for loop in all_loops(sdfg)
    ):
        raise Illegal("auto_optimize would run a loop in parallel that uses a running sum")
    # DaCe's passes move allocations, and remove access nodes, without regard to `setzero`.
    for owner in list(sdfg.all_sdfgs_recursive()):
        write_out_zeroing(owner)
    if name == "expand":
        _expand(sdfg)
    if name in ("parallelize_and_fuse", "loop_to_map", "exact_loop_to_map"):
        loops_to_maps(sdfg, reorder=name != "exact_loop_to_map")
    if name in ("fuse", "parallelize_and_fuse"):
        sdfg.apply_transformations_repeated(MapFusionVertical, validate=False)
    if name in ("fuse", "parallelize_and_fuse", "fast_libraries"):
        auto_optimize.set_fast_implementations(sdfg, cpu)
    if name == "fast_libraries":
        _keep_mixed_types_from_libraries(sdfg)
    if name == "auto_optimize":
        safe_auto_optimize(sdfg, cpu)
    _rename_clashing_connectors(sdfg)


def suits_library(node: nodes.LibraryNode, state: SDFGState) -> bool:
    """A BLAS or LAPACK routine takes operands of one type. DaCe calls it with any."""
    names = (edge.data.data for edge in state.all_edges(node) if edge.data.data)
    return len({state.sdfg.arrays[name].dtype for name in names}) == 1


def _keep_mixed_types_from_libraries(sdfg: SDFG) -> None:
    for node, state in sdfg.all_nodes_recursive():
        is_call = isinstance(node, nodes.LibraryNode) and node.implementation in ("MKL", "OpenBLAS")
        if is_call and "pure" in node.implementations and not suits_library(node, state):
            node.implementation = "pure"


def _expand(sdfg: SDFG) -> None:
    """Replace library nodes other than `Reduce` by plain maps."""
    while pending := [
        (node, state)
        for node, state in sdfg.all_nodes_recursive()
        if isinstance(node, nodes.LibraryNode)
        and not isinstance(node, Reduce)
        and {"pure", "specialize"} & node.implementations.keys()
    ]:
        for node, state in pending:
            node.expand(state, "pure" if "pure" in node.implementations else "specialize")
    sdfg.simplify(validate=False)


def _rename_clashing_connectors(sdfg: SDFG) -> None:
    """Inlining can put a tasklet beside an array that is named like one of its connectors."""
    for node, state in sdfg.all_nodes_recursive():
        if not isinstance(node, nodes.Tasklet):
            continue
        owner, words = state.sdfg, IDENTIFIER.split(node.code.as_string or "")
        taken = AnyOf(owner.arrays, owner.symbols, owner.constants_prop)
        connectors: list[str] = [*node.in_connectors, *node.out_connectors]
        names = {name: name for name in connectors if name in taken}
        for old in names:
            while names[old] in AnyOf(taken, words, connectors):
                names[old] = f"_{names[old]}"
        if not names:
            continue
        node.code = CodeBlock(
            "".join(names.get(word, word) for word in map(str, words)), node.language
        )
        node.in_connectors = {names.get(n, n): kind for n, kind in node.in_connectors.items()}
        node.out_connectors = {names.get(n, n): kind for n, kind in node.out_connectors.items()}
        for edge in state.in_edges(node):
            edge.dst_conn = names.get(edge.dst_conn, edge.dst_conn)
        for edge in state.out_edges(node):
            edge.src_conn = names.get(edge.src_conn, edge.src_conn)


def _exact(cutout: Cutout, names: list[str]) -> list[str]:
    return [name for name in names if name == "exact_loop_to_map"]


DACE_PIPELINE = Transform(
    "dace_pipeline",
    dace_pipeline,
    summary="Runs one of DaCe's own pipelines.",
    kind="program",
    version=4,
    options=PIPELINES,
    exact=_exact,
    devices=before_kernels,
    parameters={"pipeline": Parameter("dace_pipeline", (), PIPELINES)},
)
