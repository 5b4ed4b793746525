"""A kernel's block shape and register limit."""

import math
from collections.abc import Mapping
from typing import Any

import dace
from dace import SDFGState, nodes
from dace.transformation.gpu_helpers import kernel_dimensions

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import grid, kernels
from tuner.transforms.graph.nests.lift import box
from tuner.transforms.transform import Parameter, Transform, any_device

#: These hold for every device that CUDA supports.
MOST_THREADS, MOST_ALONG_Z, REGISTERS_PER_BLOCK = 1024, 64, 65_536
THREAD_COUNTS = range(1, MOST_THREADS + 1)
_REGISTERS_PER_THREAD = range(16, 256)


def launch(region: Region, config: Mapping[str, Any]) -> None:
    """Set a kernel's `block`, as `[x, y, z]`, and at most one of `maxnreg` and `min_blocks`.

    `maxnreg` limits the registers of a thread. `min_blocks` goes into the launch bounds, and asks
    the compiler to leave room for that many blocks on a multiprocessor. A kernel that arranges its
    own threads keeps its block.
    """
    state, entry = region.state, region.map_entry
    assert entry is not None
    if not kernels.is_kernel(state, entry):
        raise Illegal("the map does not run on a GPU")
    if not isinstance(config, Mapping) or config.keys() - {"block", "maxnreg", "min_blocks"}:
        raise Illegal(f"{config} is not a choice of block, maxnreg and min_blocks")
    block = config.get("block")
    if block is not None:
        kernels.require_plain(state, entry)
        check_block(block, len(entry.map.params))
    elif _needs_unknown_room(state, entry):
        raise Illegal("the kernel's blocks must all run at once, and their number is not known")
    registers, blocks = config.get("maxnreg", 0), config.get("min_blocks", 0)
    if type(registers) is not int or type(blocks) is not int or blocks < 0 or registers * blocks:
        raise Illegal(f"{config} must give a whole number for one of maxnreg and min_blocks")
    threads = math.prod(block) if block else threads_of(state, entry)
    if registers and not allows_registers(threads, registers):
        raise Illegal(f"{threads} threads cannot have {registers} registers each")
    with grid.launchable(region):
        scope = entry.map
        if scope.schedule == dace.ScheduleType.Default:
            scope.schedule = dace.ScheduleType.GPU_Device
        if block is not None:
            scope.gpu_block_size = list(block)
        # "0" derives the launch bounds from the block, and DaCe appends the other setting to them.
        scope.gpu_launch_bounds, scope.gpu_min_warps_per_eu = "0", blocks
        scope.gpu_maxnreg = registers


def check_block(block: Any, rank: int) -> None:
    is_shape = isinstance(block, list | tuple) and len(block) == 3
    if not is_shape or not all(type(size) is int and size > 0 for size in block):
        raise Illegal(f"{block} is not a number of threads for each of x, y and z")
    if math.prod(block) > MOST_THREADS or block[2] > MOST_ALONG_Z:
        raise Illegal(f"a block has at most {MOST_THREADS} threads, and {MOST_ALONG_Z} along z")
    if tuple(block) != kernels.for_rank(block, rank):
        raise Illegal(f"{block} has more dimensions than the map")


def allows_registers(threads: int, registers: int) -> bool:
    """Registers are handed out by the warp in eights, and warps in fours."""
    rounded = -(-threads // (4 * kernels.WARP)) * 4 * kernels.WARP * (-(-registers // 8) * 8)
    return registers in _REGISTERS_PER_THREAD and rounded <= REGISTERS_PER_BLOCK


def threads_of(state: SDFGState, entry: nodes.MapEntry) -> int:
    """The threads in a block of a kernel as it is; the most there can be if that is not known."""
    if kernels.is_plain(state, entry):
        return math.prod(kernels.block_of(entry))
    scope = state.scope_subgraph(entry)
    threads = math.prod(kernel_dimensions(entry, scope).block_size)
    return MOST_THREADS if dace.symbolic.issymbolic(threads) else int(threads)


def _needs_unknown_room(state: SDFGState, entry: nodes.MapEntry) -> bool:
    """Other registers change how many blocks fit, and so at which sizes such a kernel launches."""
    inner = [
        node
        for node, _ in kernels.inside(state, entry)
        if isinstance(node, nodes.MapEntry) and node.schedule == dace.ScheduleType.GPU_Device
    ]
    return bool(inner) and any(
        not (last - first).is_Integer
        for each in (entry, *inner)
        for first, last, _ in box(each.map.range)
    )


LAUNCH = Transform(
    "launch",
    launch,
    summary="Sets a kernel's block shape and register limit.",
    kind="map",
    devices=any_device,
    within_a_state=True,
    safe_with_overlap=True,
    parameters={
        "threads_x": Parameter("launch", ("block", 0), THREAD_COUNTS),
        "threads_y": Parameter("launch", ("block", 1), THREAD_COUNTS),
        "threads_z": Parameter("launch", ("block", 2), range(1, 65)),
        "maxnreg": Parameter("launch", ("maxnreg",), range(256), 0),
        "min_blocks": Parameter("launch", ("min_blocks",), range(33), 0),
    },
)
