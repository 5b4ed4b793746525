"""DaCe's own optimisations for the GPU. They can be wrong, so their output is checked."""

import contextlib
from collections.abc import Sequence

import dace
from dace import nodes
from dace.libraries.standard import Reduce
from dace.transformation.auto import auto_optimize
from dace.transformation.interstate import LoopToMap

from tuner import dace_quirks
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import grid, kernels
from tuner.transforms.gpu.launch import check_block
from tuner.transforms.gpu.move import on_device, steered_from_inside
from tuner.transforms.gpu.threads import share_out
from tuner.transforms.graph.loop_to_map import all_loops, shared_sums
from tuner.transforms.graph.storage import safe_auto_optimize
from tuner.transforms.transform import Transform, any_device

#: DaCe's default, and what a user would try next.
BASELINE_BLOCKS = ((32, 1, 1), (32, 8, 1))


def gpu_auto_optimize(region: Region, block: Sequence[int]) -> None:
    """`auto_optimize` for the GPU with this default block, left safe at every size."""
    check_block(block, 3)
    for loop in all_loops(region.sdfg):
        if steered_from_inside(loop):
            raise Illegal(f"auto_optimize would not update the condition of '{loop.label}'")
        if any(shared_sums(loop).values()) and LoopToMap.can_be_applied_to(loop.sdfg, loop=loop):
            raise Illegal("auto_optimize would run a loop in parallel that uses a running sum")
    with on_device(region) as sdfg:
        for each in list(kernels.maps_in(Region(sdfg))):
            share_out(each)
        safe_auto_optimize(sdfg, dace.DeviceType.GPU)
        for kernel in kernels.kernels_in(Region(sdfg)):
            entry = kernel.map_entry
            assert entry is not None
            if entry.map.gpu_block_size is None and kernels.is_plain(kernel.state, entry):
                entry.map.gpu_block_size = list(kernels.for_rank(block, len(entry.map.params)))
        with contextlib.suppress(Illegal):
            grid.fit_grid(Region(sdfg))


def gpu_libraries(region: Region, config: None = None) -> None:
    """Let library nodes on the device use cuBLAS, CUB and DaCe's reductions by warps."""
    if region.sdfg.parent is not None or not any(
        isinstance(node, nodes.LibraryNode) and node.schedule == dace.ScheduleType.GPU_Device
        for node, _ in region.sdfg.all_nodes_recursive()
    ):
        raise Illegal("this is not a whole program with library nodes on a GPU")
    auto_optimize.set_fast_implementations(region.sdfg, dace.DeviceType.GPU)
    for node, state in region.sdfg.all_nodes_recursive():
        is_by_warps = isinstance(node, Reduce) and node.implementation == "GPUAuto"
        if is_by_warps and not dace_quirks.reduces_by_warps(node.wcr):
            node.implementation = _instead_of_warps(node, state)


def _instead_of_warps(node: Reduce, state: dace.SDFGState) -> str:
    """CUB takes its input for contiguous, and sizes its workspace in the first call."""
    (source,) = (edge.data for edge in state.in_edges(node) if not edge.data.is_empty())
    desc, sizes = state.sdfg.arrays[source.data], source.subset.size()
    if all(map(dace.symbolic.issymbolic, sizes)):
        return "GPUAuto"
    is_total = node.axes is None or len(node.axes) == len(sizes)
    is_whole = type(desc) is dace.data.Array and source.num_elements() == desc.total_size
    fits = is_total and is_whole and not desc.free_symbols and node.identity is not None
    return "CUDA (device)" if fits else "pure"


GPU_LIBRARIES = Transform(
    "gpu_libraries",
    gpu_libraries,
    summary="Lets library nodes use cuBLAS, CUB and DaCe's reductions by warps.",
    kind="program",
    options=[None],
    devices=any_device,
)


GPU_AUTO_OPTIMIZE = Transform(
    "gpu_auto_optimize",
    gpu_auto_optimize,
    summary="Runs DaCe's `auto_optimize` for the GPU.",
    kind="program",
    devices=any_device,
    selectable=False,
)
