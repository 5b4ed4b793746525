"""Taking slow work that needs no earlier iteration out of a loop."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.nests import affine, buffers, reshape
from tuner.transforms.nests.affine import Expr
from tuner.transforms.nests.lift import lift
from tuner.transforms.nests.lower import lower
from tuner.transforms.nests.model import Access, Item, Nest, Op, Plan, descend, fresh, substituted
from tuner.transforms.prices import price


def split_recurrences(region: Region, config: None = None) -> None:
    """In a map, compute the independent part of each loop beforehand, where SIMD can do it.

    `for k: x[k] = x[k-1] * exp(a[k])` becomes `map k: t[k] = exp(a[k])` and
    `for k: x[k] = x[k-1] * t[k]`. A tasklet moves only if it has no side effects, sets values that
    live for one iteration, and reads nothing else that the loop changes.
    """
    plan = lift(region.state, loops=True)
    top = plan.nest(region.map_entry)
    if not has_independent_work(top):
        raise Illegal("no loop in the map has slow work that is independent of its iterations")
    taken = reshape.taken_names(plan, top)

    def rewrite(nest: Nest) -> Nest:
        body: list[Item] = []
        own = set(nest.locals)
        for item in nest.body:
            if isinstance(item, Nest) and (head := _head(item)):
                body += _split(plan, item, head, fresh(item.params[0], taken), own)
            else:
                body.append(rewrite(item) if isinstance(item, Nest) else item)
        return nest.with_body(body, locals=frozenset(own))

    plan.swap(top, rewrite(top))
    lower(plan)


def has_independent_work(nest: Nest) -> bool:
    return any(isinstance(item, Nest) and _head(item) for item in descend(nest))


@dataclass(frozen=True)
class _Head:
    ops: list[Op]
    #: At least the loop's number of iterations, and never negative.
    length: Expr


def _head(loop: Nest) -> _Head | None:
    """The free tasklets that are slow or follow from a slow one, with all that they need."""
    is_simple = all(isinstance(item, Op) and item.is_python for item in loop.body)
    if loop.form not in ("up", "down") or not is_simple or not loop.is_pure:
        return None
    if loop.sealed or loop.limits or loop.ranges[0][2] != 1:
        return None
    free, slow = _free(loop), set[str]()
    for op in free:
        if price(op) or _reads(op) & slow:
            slow |= _writes(op)
    ops: list[Op] = []
    for op in reversed(free):
        if _writes(op) & slow:
            slow |= _reads(op)
            ops.insert(0, op)
    length = _length(loop, ops)
    return _Head(ops, length) if length is not None and len(ops) < len(loop.body) else None


def _free(loop: Nest) -> list[Op]:
    changes = collections.Counter(a.root for item in loop.body for a in item.accesses if a.write)
    free, known = [], set[str]()
    for op in (item for item in loop.body if isinstance(item, Op)):
        if all(
            buffers.is_certain_write(op, connector, access)
            and access.data in loop.locals
            and access.ranges == access.whole
            and changes[access.root] == 1
            and buffers.accessed_by_element(loop, access.root)
            if access.write
            else access.root in known or not (changes[access.root] or access.root in loop.locals)
            for connector, access in op.ports
        ):
            free.append(op)
            known |= _writes(op)
    return free


def _length(loop: Nest, ops: Sequence[Op]) -> Expr | None:
    """The extent of a dimension from which each iteration reads another element."""
    (param,) = loop.params
    for access in (a for op in ops for a in op.accesses if a.is_plain and not a.write):
        for index, whole in zip(access.index, access.whole, strict=True):
            if affine.slope(index, param) in (1, -1):
                return affine.iterations(whole)
    return None


def _split(plan: Plan, loop: Nest, head: _Head, name: str, own: set[str]) -> list[Nest]:
    """The map and the loop. The buffers between them are added to `own`."""
    (param,), (bounds,) = loop.params, loop.ranges
    rest = [item for item in loop.body if item not in head.ops]
    made = set().union(*map(_writes, head.ops))
    passed = sorted(made & {access.root for item in rest for access in item.accesses})
    stored = {value: buffers.new_buffer(plan, value, [head.length]) for value in passed}
    own.update(stored.values())

    def change(access: Access) -> Access:
        if access.data not in stored:
            return access
        return buffers.element(plan, stored[access.data], [affine.parse(param) - bounds[0]], access)

    first = tuple(buffers.rewrite_accesses(op, change) for op in head.ops)
    first = substituted(first, {param: affine.parse(name)}, {})
    then = [buffers.rewrite_accesses(item, change) for item in rest]
    return [
        Nest.sequential({name: bounds}, first, made - stored.keys()),
        loop.with_body(then, locals=loop.locals - made),
    ]


def _reads(op: Op) -> set[str]:
    return {access.root for access in op.accesses if not access.write}


def _writes(op: Op) -> set[str]:
    return {access.root for access in op.accesses if access.write}
