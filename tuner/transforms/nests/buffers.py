"""Keep the values that a nest passes between its own items out of memory."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace

from tuner.transforms.nests import affine, code
from tuner.transforms.nests.dependence import same_iteration
from tuner.transforms.nests.model import Access, Item, Nest, Op, Plan, locals_in, ops_in


def rewrite_accesses(item: Item, change: Callable[[Access], Access]) -> Item:
    if isinstance(item, Nest):
        limits = tuple((name, change(access)) for name, access in item.limits)
        return item.with_body([rewrite_accesses(i, change) for i in item.body], limits=limits)
    assert isinstance(item, Op)
    return replace(item, ports=tuple((name, change(access)) for name, access in item.ports))


def copy_locals(plan: Plan, names: Iterable[str]) -> dict[str, str]:
    """A new array like each of the given ones, by the old one's name."""
    sdfg = plan.state.sdfg
    return {
        name: sdfg.add_datadesc(name, copy.deepcopy(sdfg.arrays[name]), find_new_name=True)
        for name in sorted(names)
    }


def is_certain_write(op: Op, connector: str, access: Access) -> bool:
    return (
        access.write
        and access.is_plain
        and op.is_python
        and code.always_assigns(op.node.code.code, connector)
    )


def shrink(plan: Plan, nest: Nest, private: set[str]) -> Nest:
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

    def change(access: Access) -> Access:
        if access.data not in scalars:
            return access
        scalar = Access.scalar(scalars[access.data], write=access.write)
        return replace(scalar, wcr=access.wcr, nonatomic=access.wcr is not None)

    body = [rewrite_accesses(item, change) for item in nest.body]
    return nest.with_body(body, locals=nest.locals | set(scalars.values()))


def forward_stores(plan: Plan, nest: Nest) -> Nest:
    """Where an iteration reads an element that it has just written, pass the value in a scalar."""
    body, own, inner = list(nest.body), set(nest.locals), locals_in(nest)
    position = 0
    while position < len(body):
        op = body[position]
        position += 1
        if not isinstance(op, Op):
            continue
        for port, (connector, access) in enumerate(op.ports):
            if access.data in inner | own or not is_certain_write(op, connector, access):
                continue
            readers = _readers(body, position, access)
            if not readers or sum(a.write and a.root == access.root for a in op.accesses) > 1:
                continue
            name = plan.new_scalar(access.data)
            own.add(name)
            load = Access.scalar(name, write=False)
            for reader in readers:
                body[reader] = _redirect(body[reader], access, load)
            ports = list(op.ports)
            ports[port] = (connector, Access.scalar(name, write=True))
            op = body[position - 1] = replace(op, ports=tuple(ports))
            body.insert(position, Op.assignment(access, load))
    return nest.with_body(body, locals=frozenset(own))


def _readers(body: list[Item], start: int, store: Access) -> list[int]:
    """The tasklets that read the stored element before its array is written again."""
    found = []
    for position in range(start, len(body)):
        item = body[position]
        if isinstance(item, Op) and item.is_python and any(_loads(a, store) for a in item.accesses):
            found.append(position)
        if any(a.write and a.root == store.root for a in item.accesses):
            break
    return found


def _redirect(item: Item, store: Access, load: Access) -> Item:
    return rewrite_accesses(item, lambda access: load if _loads(access, store) else access)


def _loads(access: Access, store: Access) -> bool:
    is_read = not access.write and access.is_plain
    return is_read and access.data == store.data and _same_index(access, store)


def _same_index(one: Access, two: Access) -> bool:
    return all(map(affine.equal, one.index, two.index))
