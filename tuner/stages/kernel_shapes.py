"""Block shapes and register limits that are worth measuring, the expected best first."""

import math
from collections.abc import Sequence
from typing import Any

from tuner.measure.device import Limits
from tuner.transforms.gpu.kernels import WARP, Block, for_rank
from tuner.transforms.gpu.launch import allows_registers

#: By rank. Rows in one block share their neighbours through the first-level cache.
_SHAPES: dict[int, list[Block]] = {
    1: [(threads, 1, 1) for threads in (256, 128, 512, 1024, 64, 32)],
    2: [
        (x, y, 1)
        for x, y in (
            *((64, 4), (32, 8), (128, 2), (256, 1), (32, 4), (128, 1)),
            *((16, 16), (64, 8), (32, 16), (512, 1), (32, 32), (32, 2)),
        )
    ],
    3: [
        *((32, 8, 1), (64, 4, 1), (16, 16, 1), (32, 4, 2), (128, 2, 1), (32, 4, 1)),
        *((16, 4, 4), (64, 2, 2), (32, 4, 4), (128, 1, 1), (256, 1, 1), (32, 8, 4)),
    ],
}
#: A shape that leaves more of its threads idle at the edges comes after the others.
_BUSY = 0.9


def blocks(extents: Sequence[int | None], limits: Limits) -> list[Block]:
    """`extents` are a map's, outermost first, with None where one is not known."""
    along = [*reversed(extents), 1, 1][:3]
    shapes = (_clamped(shape, along, limits) for shape in _SHAPES[min(len(extents), 3)])
    distinct = dict.fromkeys(for_rank(shape, len(extents)) for shape in shapes)
    return sorted(distinct, key=lambda shape: -min(_BUSY, _busy(shape, along)))


def _clamped(shape: Block, along: Sequence[int | None], limits: Limits) -> Block:
    """Threads that a short dimension has no use for go to the next one."""
    sizes: list[int] = []
    for number, (extent, most) in enumerate(zip(along, limits.block, strict=True)):
        wanted = min(math.prod(shape[: number + 1]), limits.threads) // math.prod(sizes)
        sizes.append(max(1, min(wanted, most, extent or most)))
    return sizes[0], sizes[1], sizes[2]


def _busy(shape: Block, along: Sequence[int | None]) -> float:
    """The share of launched threads that have an iteration."""
    threads = math.prod(shape)
    shares = [n / (-(-n // size) * size) for size, n in zip(shape, along, strict=True) if n]
    return math.prod(shares) * threads / (-(-threads // WARP) * WARP)


def register_limits(threads: int, limits: Limits) -> list[dict[str, Any]]:
    """Fewer registers let more blocks run at once; more of them avoid spills."""
    options: list[dict[str, Any]] = [
        {"min_blocks": count}
        for resident in (1024, 1536)
        # No architecture holds fewer than 16 blocks on a multiprocessor.
        if 1 < (count := resident // threads) <= 16
    ]
    return options + [
        {"maxnreg": registers}
        for registers in (32, 64, 128)
        if allows_registers(threads, registers)
        and threads * registers <= limits.registers_per_block
    ]
