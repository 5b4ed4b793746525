"""Where transients live, and for how long."""

import dace
from dace import SDFG, AllocationLifetime, nodes

from tuner.cutouts.regions import Region, walk
from tuner.cutouts.usage import assigned_symbols
from tuner.errors import Illegal
from tuner.transforms.gpu.kernels import is_on_device

_ON_HEAP = (dace.StorageType.Default, dace.StorageType.CPU_Heap)


def allocate_once(region: Region, config: None = None) -> None:
    """Allocate the arrays outside all maps once: for good if their size is constant, else per call.

    Arrays inside maps stay with their iteration, and streams stay where they are. On a GPU even a
    scalar is an allocation.
    """
    changed = False
    for owner in (r.sdfg for r, _ in walk(region.sdfg) if r.kind == "program"):
        varying = assigned_symbols(owner)
        for name in _top_level_arrays(owner):
            desc = owner.arrays[name]
            symbols = {symbol.name for symbol in desc.free_symbols}
            wanted = AllocationLifetime.SDFG if symbols else AllocationLifetime.Persistent
            # DaCe's move to the GPU leaves arrays that are allocated in each call.
            is_per_call = desc.lifetime == AllocationLifetime.SDFG and is_on_device(desc)
            is_repeated = desc.lifetime == AllocationLifetime.Scope or is_per_call
            if is_repeated and desc.lifetime != wanted and not symbols & varying:
                desc.lifetime, changed = wanted, True
    if not changed:
        raise Illegal("no array is allocated repeatedly")


def _top_level_arrays(sdfg: SDFG) -> list[str]:
    outside: set[str] = set()
    excluded: set[str] = set()
    for state in sdfg.states():
        scopes = state.scope_dict()
        for node in state.data_nodes():
            (excluded if node.setzero or scopes[node] else outside).add(node.data)
    return [
        name
        for name, desc in sdfg.arrays.items()
        if name in outside - excluded
        and desc.transient
        and (
            type(desc) in (dace.data.Array, dace.data.Scalar) and not getattr(desc, "pool", False)
            if is_on_device(desc)
            else type(desc) is dace.data.Array and desc.storage in _ON_HEAP
        )
    ]


def undo_unsafe_lifetimes(sdfg: SDFG, original: set[str]) -> None:
    """Take back what `auto_optimize` makes persistent wrongly.

    An array of symbolic size keeps the size of the first call, and one inside a map is shared
    between threads. `original` names the arrays that were persistent before.
    """
    outer = {region.sdfg for region, _ in walk(sdfg) if region.kind == "program"}
    for owner in sdfg.all_sdfgs_recursive():
        scoped = {
            node.data
            for state in owner.states()
            for node, scope in state.scope_dict().items()
            if isinstance(node, nodes.AccessNode) and (scope or node.setzero)
        }
        for name, desc in owner.arrays.items():
            is_unsafe = desc.free_symbols or owner not in outer or name in scoped
            if (
                desc.lifetime == AllocationLifetime.Persistent
                and is_unsafe
                and name not in original
            ):
                desc.lifetime = AllocationLifetime.Scope
