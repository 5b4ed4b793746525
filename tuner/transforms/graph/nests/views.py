"""Views that are plain slices of an array."""

import contextlib
from dataclasses import replace

from dace import SDFG, Memlet
from dace.subsets import Range

from tuner.errors import Illegal
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.buffers import rewrite_accesses
from tuner.transforms.graph.nests.lift import box
from tuner.transforms.graph.nests.model import BoxAccess, Item, LiftedState, Nest, ops_in


def slice_dims(sdfg: SDFG, view: str, name: str, memlet: Memlet) -> list[int | None]:
    """For a view that is a plain slice: the array's dimension behind each of its own."""
    base, desc = sdfg.arrays[name], sdfg.arrays[view]
    subset = memlet.subset if memlet.data == name else memlet.other_subset
    sizes = base.shape if subset is None else subset.size()
    kept = [dim for dim, size in enumerate(sizes) if size != 1]
    own = [dim for dim, size in enumerate(desc.shape) if size != 1]
    if (
        desc.dtype != base.dtype
        or len(kept) != len(own)
        or not all(
            affine.equal(affine.parse(a), affine.parse(b))
            for k, o in zip(kept, own, strict=True)
            for a, b in ((sizes[k], desc.shape[o]), (base.strides[k], desc.strides[o]))
        )
    ):
        raise Illegal(f"'{view}' reshapes, reinterprets or strides through '{name}'")
    return [dict(zip(own, kept, strict=True)).get(dim) for dim in range(len(desc.shape))]


def without_views(plan: LiftedState, item: Item) -> Item:
    """A nest whose tasklets use arrays directly instead of through slices of them."""
    if not isinstance(item, Nest):
        return item
    ops = ops_in(item)
    opaque = {a.data for op in ops for a in op.accesses if not (op.is_python and a.is_point)}
    for view in sorted({access.data for access in item.accesses} & plan.views.keys() - opaque):
        with contextlib.suppress(Illegal):
            return without_views(plan, _bypass(plan, item, view))
    return item


def _bypass(plan: LiftedState, nest: Nest, view: str) -> Item:
    sdfg, base = plan.state.sdfg, plan.views[view]
    dims, window = slice_dims(sdfg, view, base.data, base), box(base.subset)
    if any(step != 1 for _, _, step in window) or any(o != 0 for o in sdfg.arrays[view].offset):
        raise Illegal(f"'{view}' has a step or an offset")
    whole = box(Range.from_array(sdfg.arrays[base.data]))

    def direct(access: BoxAccess) -> BoxAccess:
        if access.data != view:
            return access
        shifts = dict(zip(dims, access.index, strict=True))
        index = [first + shifts.get(dim, 0) for dim, (first, _, _) in enumerate(window)]
        ranges = tuple((e, e, affine.ONE) for e in index)
        return replace(access, data=base.data, ranges=ranges, whole=whole)

    return rewrite_accesses(nest, direct)
