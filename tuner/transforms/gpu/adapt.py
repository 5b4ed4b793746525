"""How the transforms that were written for the host treat kernels."""

import functools
from collections.abc import Callable
from typing import Any

import dace
from dace import nodes

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import grid, kernels

Rewrite = Callable[[Region, Any], None]


def host_only(transform: Rewrite) -> Rewrite:
    """For what is about OpenMP, SIMD or a thread's stack."""

    @functools.wraps(transform)
    def checked(region: Region, config: Any = None) -> None:
        on_device = (kernels.is_on_device(desc) for desc in region.sdfg.arrays.values())
        if kernels.kernels_in(region) or (region.kind == "program" and any(on_device)):
            raise Illegal("this transform is for CPUs, and the region runs on a GPU")
        transform(region, config)

    return checked


def before_kernels(transform: Rewrite) -> Rewrite:
    """For DaCe's pipelines: a few only make maps, which suits arrays on the device too."""

    @functools.wraps(transform)
    def checked(region: Region, name: str) -> None:
        makes_maps = name in ("loop_to_map", "exact_loop_to_map", "expand")
        is_neutral = makes_maps and not kernels.is_scheduled(region.sdfg)
        (transform if is_neutral else host_only(transform))(region, name)

    return checked


def also_on_kernels(transform: Rewrite) -> Rewrite:
    """For what reshapes maps. It holds for plain kernels, once their launch has followed."""

    @functools.wraps(transform)
    def adapted(region: Region, config: Any = None) -> None:
        sdfg, found = region.sdfg, kernels.kernels_in(region)
        for kernel in found:
            kernels.require_plain(kernel.state, kernel.map_entry)
        with grid.launchable(region):
            transform(region, config)
        for kernel in kernels.kernels_in(Region(sdfg)) if found else ():
            for node, state in kernels.inside(kernel.state, kernel.map_entry):
                if isinstance(node, nodes.AccessNode):
                    desc = node.desc(state.sdfg)
                    if desc.transient and desc.storage == dace.StorageType.CPU_Heap:
                        # DaCe gives each thread a part of a device array for these.
                        desc.storage = dace.StorageType.Register

    return adapted
