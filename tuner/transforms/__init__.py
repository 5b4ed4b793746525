"""Rewrites, each with a legality check that holds for every input. Nothing here measures."""

from collections.abc import Callable
from typing import Any

from tuner.cutouts.regions import Region
from tuner.transforms.gpu.adapt import also_on_kernels, before_kernels, host_only
from tuner.transforms.gpu.coarsen import coarsen
from tuner.transforms.gpu.dace_pipelines import gpu_auto_optimize, gpu_libraries
from tuner.transforms.gpu.fuse_kernels import fuse_kernels
from tuner.transforms.gpu.fuse_siblings import fuse_siblings
from tuner.transforms.gpu.grid import fit_grid
from tuner.transforms.gpu.launch import launch
from tuner.transforms.gpu.move import to_gpu
from tuner.transforms.gpu.separate import separate_kernels
from tuner.transforms.gpu.to_kernels import to_kernels
from tuner.transforms.graph.accumulate import accumulate, simd_reductions
from tuner.transforms.graph.block import block, block_inner
from tuner.transforms.graph.dace_pipelines import dace_pipeline
from tuner.transforms.graph.fuse_on_the_fly import fuse_on_the_fly
from tuner.transforms.graph.fuse_rows import fuse_rows
from tuner.transforms.graph.fuse_subgraph import fuse_subgraph
from tuner.transforms.graph.fuse_tiles import fuse_tiles
from tuner.transforms.graph.layout import lay_out
from tuner.transforms.graph.loop_into_maps import loop_into_maps
from tuner.transforms.graph.merge_states import merge_states
from tuner.transforms.graph.permute import permute
from tuner.transforms.graph.pin_atomics import pin_atomics
from tuner.transforms.graph.schedule import outline, schedule
from tuner.transforms.graph.skew import skew
from tuner.transforms.graph.snapshot import snapshot_slices
from tuner.transforms.graph.split import split_states
from tuner.transforms.graph.split_recurrences import split_recurrences
from tuner.transforms.graph.storage import allocate_once
from tuner.transforms.graph.tile import tile
from tuner.transforms.graph.to_maps import to_maps
from tuner.transforms.graph.vector_math import vector_math

#: Changes a region according to a JSON configuration, or raises `Illegal`.
Transform = Callable[[Region, Any], None]

#: Saved reports refer to these names and configurations, so neither may change its meaning.
TRANSFORMS: dict[str, Transform] = {
    "tile": tile,
    "permute": permute,
    "lay_out": lay_out,
    "fuse_on_the_fly": fuse_on_the_fly,
    "fuse_subgraph": fuse_subgraph,
    "merge_states": merge_states,
    "to_maps": to_maps,
    "snapshot_slices": snapshot_slices,
    "accumulate": accumulate,
    "simd_reductions": simd_reductions,
    "fuse_rows": fuse_rows,
    "fuse_tiles": fuse_tiles,
    "loop_into_maps": loop_into_maps,
    "skew": skew,
    "split_recurrences": split_recurrences,
    "block": block,
    "block_inner": block_inner,
    "schedule": schedule,
    "outline": outline,
    "pin_atomics": pin_atomics,
    "allocate_once": allocate_once,
    "vector_math": vector_math,
    "dace_pipeline": dace_pipeline,
    "split_states": split_states,
    "to_gpu": to_gpu,
    "to_kernels": to_kernels,
    "separate_kernels": separate_kernels,
    "fuse_kernels": fuse_kernels,
    "fuse_siblings": fuse_siblings,
    "coarsen": coarsen,
    "launch": launch,
    "fit_grid": fit_grid,
    "gpu_libraries": gpu_libraries,
    "gpu_auto_optimize": gpu_auto_optimize,
}

#: Reports record these. Raise a transform's version whenever it makes another graph than before,
#: so that a replay of an older recipe is checked again.
VERSIONS: dict[str, int] = dict.fromkeys((*TRANSFORMS, "specialize", "motifs"), 1)

#: These see to kernels themselves. What is not named below refuses them.
_FOR_ANY_DEVICE = (
    *("tile", "permute", "lay_out", "fuse_on_the_fly", "fuse_subgraph", "merge_states", "to_maps"),
    *("allocate_once", "to_gpu", "to_kernels", "separate_kernels", "fuse_kernels", "coarsen"),
    *("fuse_siblings", "launch", "fit_grid", "gpu_libraries", "gpu_auto_optimize"),
)
_ADAPTERS = dict.fromkeys(("accumulate", "loop_into_maps", "block"), also_on_kernels) | {
    "dace_pipeline": before_kernels
}
TRANSFORMS |= {
    name: _ADAPTERS.get(name, host_only)(transform)
    for name, transform in TRANSFORMS.items()
    if name not in _FOR_ANY_DEVICE
}
