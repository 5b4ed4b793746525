"""Rewrites, each with a legality check that holds for every input. Nothing here measures."""

from tuner.transforms.gpu.coarsen import COARSEN
from tuner.transforms.gpu.dace_pipelines import GPU_AUTO_OPTIMIZE, GPU_LIBRARIES
from tuner.transforms.gpu.fuse_kernels import FUSE_KERNELS
from tuner.transforms.gpu.fuse_siblings import FUSE_SIBLINGS
from tuner.transforms.gpu.grid import FIT_GRID
from tuner.transforms.gpu.launch import LAUNCH
from tuner.transforms.gpu.move import THROUGH_HOST, TO_GPU
from tuner.transforms.gpu.separate import SEPARATE_KERNELS
from tuner.transforms.gpu.to_kernels import TO_KERNELS
from tuner.transforms.graph.accumulate import ACCUMULATE, SIMD_REDUCTIONS
from tuner.transforms.graph.block import BLOCK, BLOCK_INNER
from tuner.transforms.graph.dace_pipelines import DACE_PIPELINE
from tuner.transforms.graph.fuse_on_the_fly import FUSE_ON_THE_FLY
from tuner.transforms.graph.fuse_rows import FUSE_ROWS
from tuner.transforms.graph.fuse_subgraph import FUSE_SUBGRAPH
from tuner.transforms.graph.hide_zeros import HIDE_ZEROS
from tuner.transforms.graph.keep_rounding import KEEP_ROUNDING
from tuner.transforms.graph.layout import LAY_OUT
from tuner.transforms.graph.loop_into_maps import LOOP_INTO_MAPS
from tuner.transforms.graph.merge_states import MERGE_STATES
from tuner.transforms.graph.permute import PERMUTE
from tuner.transforms.graph.pin_atomics import PIN_ATOMICS
from tuner.transforms.graph.schedule import OUTLINE, SCHEDULE
from tuner.transforms.graph.snapshot import SNAPSHOT_SLICES
from tuner.transforms.graph.split import SPLIT_STATES
from tuner.transforms.graph.split_recurrences import SPLIT_RECURRENCES
from tuner.transforms.graph.storage import ALLOCATE_ONCE
from tuner.transforms.graph.tile import TILE
from tuner.transforms.graph.to_maps import TO_MAPS
from tuner.transforms.graph.vector_math import VECTOR_MATH
from tuner.transforms.loop_tree import LOOP_TREE
from tuner.transforms.sweeps import FUSE_TILES, SKEW
from tuner.transforms.transform import Transform

#: By name. A new transform needs a record in its own file, and a line here.
TRANSFORMS: dict[str, Transform] = {
    transform.name: transform
    for transform in (
        LOOP_TREE,
        TILE,
        PERMUTE,
        LAY_OUT,
        FUSE_ON_THE_FLY,
        FUSE_SUBGRAPH,
        MERGE_STATES,
        TO_MAPS,
        SNAPSHOT_SLICES,
        ACCUMULATE,
        SIMD_REDUCTIONS,
        FUSE_ROWS,
        FUSE_TILES,
        LOOP_INTO_MAPS,
        SKEW,
        SPLIT_RECURRENCES,
        BLOCK,
        BLOCK_INNER,
        SCHEDULE,
        OUTLINE,
        PIN_ATOMICS,
        KEEP_ROUNDING,
        HIDE_ZEROS,
        ALLOCATE_ONCE,
        VECTOR_MATH,
        DACE_PIPELINE,
        SPLIT_STATES,
        TO_GPU,
        THROUGH_HOST,
        TO_KERNELS,
        SEPARATE_KERNELS,
        FUSE_KERNELS,
        FUSE_SIBLINGS,
        COARSEN,
        LAUNCH,
        FIT_GRID,
        GPU_LIBRARIES,
        GPU_AUTO_OPTIMIZE,
    )
}
