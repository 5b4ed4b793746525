"""Keep the values that a nest passes between its own items out of memory."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import dace

from tuner.transforms.graph.nests import affine, code
from tuner.transforms.graph.nests.affine import Bounds, Expr
from tuner.transforms.graph.nests.dependence import same_iteration
from tuner.transforms.graph.nests.model import (
    BoxAccess,
    Item,
    LiftedState,
    Nest,
    Op,
    descend,
    locals_in,
    ops_in,
)

#: Buffers up to this size go on a thread's stack, which may be as small as 2 MiB.
_STACK_BYTES = 128 * 2**10


def rewrite_accesses(item: Item, change: Callable[[BoxAccess], BoxAccess]) -> Item:
    if isinstance(item, Nest):
        limits = tuple((name, change(access)) for name, access in item.limits)
        return item.with_body([rewrite_accesses(i, change) for i in item.body], limits=limits)
    assert isinstance(item, Op)
    return replace(item, ports=tuple((name, change(access)) for name, access in item.ports))


def copy_locals(plan: LiftedState, names: Iterable[str]) -> dict[str, str]:
    """A new array like each of the given ones, by the old one's name."""
    sdfg = plan.state.sdfg
    return {
        name: sdfg.add_datadesc(name, copy.deepcopy(sdfg.arrays[name]), find_new_name=True)
        for name in sorted(names)
    }


def indexed_dimension(
    accesses: Sequence[BoxAccess], param: str, params: Iterable[str]
) -> int | None:
    """A dimension in which all accesses have one subscript, with `param` and no other of these."""
    first, others = accesses[0], set(params) - {param}
    if any(access.data != first.data for access in accesses):
        return None
    for dim, subscript in enumerate(first.index):
        is_own = affine.slope(subscript, param) and affine.names(subscript).isdisjoint(others)
        if is_own and _is_fixed(accesses, dim):
            return dim
    return None


def shrink(plan: LiftedState, nest: Nest, private: set[str]) -> Nest:
    """Turn into scalars the private arrays of which each iteration uses one element of its own."""
    others = {a.root for item in plan.items if item is not nest for a in item.accesses}
    names = {a.data for a in nest.iteration if a.write} & private
    ops = ops_in(nest)
    scalars = {}
    for name in sorted(names - others - plan.marked.keys() - plan.views.keys()):
        uses = [a for a in nest.iteration if a.root == name]
        users = [op for op in ops if any(a.root == name for a in op.accesses)]
        if (
            all(op.is_python for op in users)
            and all(a.data == name and a.is_point and _same_index(a, uses[0]) for a in uses)
            and not any(a.dynamic for op in users for a in op.accesses if a.root == name)
            and same_iteration(uses, nest)
        ):
            scalars[name] = plan.new_scalar(name)

    def change(access: BoxAccess) -> BoxAccess:
        if access.data not in scalars:
            return access
        scalar = BoxAccess.scalar(scalars[access.data], write=access.write)
        return replace(scalar, wcr=access.wcr, nonatomic=access.nonatomic)

    body = [rewrite_accesses(item, change) for item in nest.body]
    return nest.with_body(body, locals=nest.locals | set(scalars.values()))


def new_buffer(
    plan: LiftedState, like: str, shape: Sequence[Expr], order: Sequence[int] = ()
) -> str:
    """An array for one iteration: on the stack if small enough at any size, else on the heap."""
    sdfg = plan.state.sdfg
    strides, size = [affine.ONE] * len(shape), affine.ONE
    for dim in reversed(order or range(len(shape))):
        strides[dim], size = size, size * shape[dim]
    dtype = sdfg.arrays[like].dtype
    on_stack = sum(
        desc.total_size * desc.dtype.bytes
        for desc in sdfg.arrays.values()
        if desc.storage == dace.StorageType.Register and not desc.free_symbols
    )
    fits = size.is_Integer and size * dtype.bytes <= _STACK_BYTES and on_stack < 4 * _STACK_BYTES
    name, _ = sdfg.add_array(
        f"{like.strip('_')[:24]}_b",
        shape,
        dtype,
        dace.StorageType.Register(force=True) if fits else dace.StorageType.CPU_Heap,
        transient=True,
        strides=strides,
        total_size=size,
        find_new_name=True,
    )
    return str(name)


def shrink_to_buffers(plan: LiftedState, nest: Nest, private: set[str]) -> Nest:
    """Give each iteration its own slice of the private arrays that no other iteration shares."""
    others = {a.root for item in plan.items if item is not nest for a in item.accesses}
    names = {a.data for a in nest.iteration if a.write} & private
    for name in sorted(names - others - plan.marked.keys() - plan.views.keys()):
        uses = [a for a in nest.iteration if a.root == name]
        owned = {indexed_dimension(uses, param, nest.params) for param in nest.params}
        kept = [dim for dim in range(len(uses[0].ranges)) if dim not in owned]
        if None not in owned and kept and accessed_by_element(nest, name, gathers=True):
            moving = [dim for dim in kept if not _is_fixed(uses, dim)]
            nest = _keep_dimensions(plan, nest, name, moving or kept)
    return nest


def _is_fixed(uses: Sequence[BoxAccess], dim: int) -> bool:
    """Whether an iteration uses one index of a dimension, such as that of a map further out."""
    return all(affine.equal(e, uses[0].index[dim]) for a in uses for e in a.ranges[dim][:2])


def is_partitioned(nest: Nest, name: str) -> bool:
    """Whether each iteration of a nest uses a part of an array that no other iteration does."""
    uses = [access for access in nest.iteration if access.root == name]
    return bool(uses) and same_iteration(uses, nest)


def accessed_by_element(nest: Nest, name: str, *, gathers: bool = False) -> bool:
    """Whether only Python tasklets use an array, one element at a time, so it can be reshaped.

    With `gathers`, a tasklet may pick the element that it reads from a box.
    """
    limits = [a for inner in descend(nest) if isinstance(inner, Nest) for _, a in inner.limits]
    return all(a.root != name for a in limits) and all(
        op.is_python
        and a.data == name
        and ((a.is_point and not a.dynamic) or (gathers and _is_gather(op, connector, a)))
        for op in ops_in(nest)
        for connector, a in op.ports
        if a.root == name
    )


def _is_gather(op: Op, connector: str, access: BoxAccess) -> bool:
    """DaCe gives the indices in the code to the box's long dimensions, whatever the others are."""
    long = sum(not affine.equal(first, last) for first, last, _ in access.ranges)
    return not access.write and long > 0 and code.index_counts(op.node, connector) == {long}


def _keep_dimensions(plan: LiftedState, nest: Nest, name: str, kept: list[int]) -> Nest:
    sizes = [affine.iterations(bounds) for bounds in box_of(plan, name)]
    # The dimension that the innermost loops run along goes last.
    depth = dict.fromkeys(kept, 0)
    inner = [item for item in descend(nest) if isinstance(item, Nest) and item.params]
    for scope in inner:
        for access in (a for op in scope.body if isinstance(op, Op) for a in op.accesses):
            for dim in kept if access.data == name else ():
                depth[dim] += scope.params[-1] in affine.names(access.index[dim])
    order = sorted(range(len(kept)), key=lambda position: depth[kept[position]])
    buffer = new_buffer(plan, name, [sizes[dim] for dim in kept], order)

    def change(access: BoxAccess) -> BoxAccess:
        if access.data != name:
            return access
        index = [access.index[dim] - access.whole[dim][0] for dim in kept]
        moved = element(plan, buffer, index, access)
        if access.is_point:
            return moved
        ranges = tuple(
            (start, start + access.ranges[dim][1] - access.ranges[dim][0], access.ranges[dim][2])
            for dim, start in zip(kept, index, strict=True)
        )
        return replace(moved, ranges=ranges, volume=access.volume, dynamic=access.dynamic)

    body = [rewrite_accesses(item, change) for item in nest.body]
    return nest.with_body(body, locals=nest.locals | {buffer})


def box_of(plan: LiftedState, name: str) -> tuple[Bounds, ...]:
    shape = plan.state.sdfg.arrays[name].shape
    return tuple((affine.ZERO, affine.parse(size) - 1, affine.ONE) for size in shape)


def element(plan: LiftedState, buffer: str, index: Sequence[Expr], like: BoxAccess) -> BoxAccess:
    """An access of the same kind to one element of a buffer."""
    ranges, whole = tuple((e, e, affine.ONE) for e in index), box_of(plan, buffer)
    return BoxAccess(
        buffer, ranges, like.write, whole, buffer, wcr=like.wcr, nonatomic=like.nonatomic
    )


def forward_stores(plan: LiftedState, nest: Nest) -> Nest:
    """Where an iteration reads an element that it has just written, pass the value in a scalar."""
    body, own, inner = list(nest.body), set(nest.locals), locals_in(nest)
    position = 0
    while position < len(body):
        op = body[position]
        position += 1
        if not isinstance(op, Op):
            continue
        for port, (connector, access) in enumerate(op.ports):
            if access.data in inner | own or not op.surely_writes(connector, access):
                continue
            readers = _readers(body, position, access)
            if not readers or sum(a.write and a.root == access.root for a in op.accesses) > 1:
                continue
            name = plan.new_scalar(access.data)
            own.add(name)
            load = BoxAccess.scalar(name, write=False)
            for reader in readers:
                body[reader] = _redirect(body[reader], access, load)
            ports = list(op.ports)
            ports[port] = (connector, BoxAccess.scalar(name, write=True))
            op = body[position - 1] = replace(op, ports=tuple(ports))
            body.insert(position, Op.assignment(access, load))
    return nest.with_body(body, locals=frozenset(own))


def _readers(body: list[Item], start: int, store: BoxAccess) -> list[int]:
    """The tasklets that read the stored element before its array is written again."""
    found = []
    for position in range(start, len(body)):
        item = body[position]
        if isinstance(item, Op) and item.is_python and any(_loads(a, store) for a in item.accesses):
            found.append(position)
        if any(a.write and a.root == store.root for a in item.accesses):
            break
    return found


def _redirect(item: Item, store: BoxAccess, load: BoxAccess) -> Item:
    return rewrite_accesses(item, lambda access: load if _loads(access, store) else access)


def _loads(access: BoxAccess, store: BoxAccess) -> bool:
    is_read = not access.write and access.is_plain
    return is_read and access.data == store.data and _same_index(access, store)


def _same_index(one: BoxAccess, two: BoxAccess) -> bool:
    return all(map(affine.equal, one.index, two.index))
