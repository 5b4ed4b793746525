"""Kernel fusion: one launch, with a barrier across the grid between its parts."""

import math
from dataclasses import replace

import dace
import sympy
from dace import ScheduleType, nodes

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import kernels
from tuner.transforms.gpu.launch import MOST_THREADS, THREAD_COUNTS
from tuner.transforms.graph.nests import affine, reshape
from tuner.transforms.graph.nests.affine import ONE, ZERO, Expr
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import Item, LiftedState, Nest, fresh, substituted
from tuner.transforms.transform import Parameter, Transform, any_device

#: All blocks must be on the device at once, and each multiprocessor is sure to hold only one.
MOST_BLOCKS = 32


def fuse_kernels(region: Region, threads: int) -> None:
    """Nest each run of consecutive small kernels in one kernel with `threads` in a block.

    Each part is a `GPU_Device` map with threads of its own, and DaCe puts a barrier between parts
    that depend on each other. That needs a cooperative launch, so the extents must be constants
    that fill no more than `MOST_BLOCKS` blocks. It saves launches and no memory traffic.
    """
    if type(threads) is not int or not 0 < threads <= MOST_THREADS:
        raise Illegal(f"{threads} is not a number of threads in a block")
    plan = lift(region.state)
    runs: list[list[Item]] = []
    room = 0.0
    for item in plan.items:
        size = _threads(plan, item)
        if size > room:
            runs.append([])
            room = MOST_BLOCKS * threads
        runs[-1].append(item)
        room -= size
    if len(runs) == len(plan.items):
        raise Illegal("no two consecutive kernels are small and of constant size")
    plan.items = [_fused(plan, run, threads) if len(run) > 1 else run[0] for run in runs]
    lower(plan)


def is_small(kernel: Region) -> bool:
    """Whether a kernel leaves room for another."""
    assert kernel.map_entry is not None
    count = kernel.map_entry.map.range.num_elements()
    return not dace.symbolic.issymbolic(count) and bool(count < MOST_BLOCKS * MOST_THREADS)


def _threads(plan: LiftedState, item: Item) -> float:
    """How many iterations a kernel has; infinite for what cannot be a part."""
    if not isinstance(item, Nest) or item.limits or not item.is_pure:
        return math.inf
    counts = [affine.iterations(bounds) for bounds in item.ranges]
    fits = (
        kernels.is_kernel(plan.state, item.entry)
        and kernels.is_plain(plan.state, item.entry)
        and all(count.is_Integer and count > 0 for count in counts)
        # DaCe would not see that two parts meet in an array and in a view of it.
        and all(a.data == a.root and a.root not in plan.marked for a in item.accesses)
    )
    return int(math.prod(counts)) if fits else math.inf


def _fused(plan: LiftedState, run: list[Item], threads: int) -> Nest:
    taken = set().union(*(reshape.taken_names(plan, item) for item in run))
    parts = [_flat(item, fresh("thread", taken)) for item in run if isinstance(item, Nest)]
    scope = nodes.Map("fused_kernels", [], [], ScheduleType.GPU_Device)
    # The one iteration of the outer map takes x, so the parts lie along y.
    scope.gpu_block_size = [1, threads, 1]
    only = (fresh("kernel", taken),)
    return Nest(nodes.MapEntry(scope), only, ((ZERO, ZERO, ONE),), tuple(parts))


def _flat(nest: Nest, name: str) -> Nest:
    """A kernel with one dimension. Parts must agree in rank, and the grid has only two left."""
    values: dict[str, Expr] = {}
    stride = 1
    for param, (first, last, step) in reversed(nest.dimensions.items()):
        count = affine.iterations((first, last, step))
        position = dace.symbolic.int_floor(affine.parse(name), stride)
        if param != nest.params[0]:
            position = sympy.Mod(position, count)
        values[param], stride = first + position * step, stride * count
    scope = nodes.Map(nest.entry.map.label, [], [], ScheduleType.GPU_Device)
    flat = nest.with_body(
        substituted(nest.body, values, {}),
        entry=nodes.MapEntry(scope),
        params=(name,),
        ranges=((ZERO, affine.parse(stride - 1), ONE),),
    )
    return replace(flat, summary=nest.crossing)


FUSE_KERNELS = Transform(
    "fuse_kernels",
    fuse_kernels,
    summary="Nests consecutive small kernels in one cooperative launch.",
    kind="state",
    options=[64, 256, 1024],
    devices=any_device,
    within_a_state=True,
    parameters={"fused_threads": Parameter("fuse_kernels", (), THREAD_COUNTS)},
)
