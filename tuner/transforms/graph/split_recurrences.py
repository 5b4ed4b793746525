"""Taking slow work that needs no earlier iteration out of a loop."""

import collections
from collections.abc import Sequence

import sympy
from dace import SDFG

from tuner.cutouts.regions import Region
from tuner.cutouts.usage import assigned_symbols
from tuner.errors import Illegal
from tuner.transforms.graph.nests import affine, buffers, reshape
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import (
    BoxAccess,
    Item,
    LiftedState,
    Nest,
    Op,
    descend,
    fresh,
    params_in,
    substituted,
)
from tuner.transforms.graph.prices import price
from tuner.transforms.transform import Transform


def split_recurrences(region: Region, config: None = None) -> None:
    """In a map, compute the independent part of each loop beforehand, where SIMD can do it.

    `for k: x[k] = x[k-1] * exp(a[k])` becomes `map k: t[k] = exp(a[k])` and
    `for k: x[k] = x[k-1] * t[k]`. A tasklet moves only if it has no side effects, sets values that
    live for one iteration, and reads nothing else that the loop changes. The loop must have the
    same length wherever it runs.
    """
    plan = lift(region.state, loops=True)
    top = plan.nest(region.map_entry)
    if not (heads := independent_work(region.sdfg, top)):
        raise Illegal("no loop in the map has slow work that is independent of its iterations")
    taken = reshape.taken_names(plan, top)

    def rewrite(nest: Nest) -> Nest:
        body: list[Item] = []
        own = set(nest.locals)
        for item in nest.body:
            if isinstance(item, Nest) and item in heads:
                body += _split(plan, item, heads[item], fresh(item.params[0], taken), own)
            else:
                body.append(rewrite(item) if isinstance(item, Nest) else item)
        return nest.with_body(body, locals=frozenset(own))

    plan.swap(top, rewrite(top))
    lower(plan)


def independent_work(sdfg: SDFG, nest: Nest) -> dict[Nest, list[Op]]:
    """The loops that can be split, each with the tasklets that would leave it."""
    loops = [i for i in descend(nest) if isinstance(i, Nest) and i.form in ("up", "down")]
    if not loops:
        return {}
    # A buffer's size may not depend on these.
    varying = params_in(nest) | assigned_symbols(sdfg)
    return {loop: head for loop in loops if (head := _head(loop, varying))}


def _head(loop: Nest, varying: set[str]) -> list[Op]:
    """The free tasklets that are slow or follow from a slow one, with all that they need."""
    is_simple = all(isinstance(item, Op) and item.is_python for item in loop.body)
    if not is_simple or not loop.is_pure:
        return []
    (bounds,) = loop.ranges
    if bounds[2] != 1 or affine.names(affine.iterations(bounds)) & varying:
        return []
    free, slow = _free(loop), set[str]()
    for op in free:
        if price(op) or _reads(op) & slow:
            slow |= _writes(op)
    ops: list[Op] = []
    for op in reversed(free):
        if _writes(op) & slow:
            slow |= _reads(op)
            ops.insert(0, op)
    # The compiler hoists work that is the same in every iteration, and needs no buffer for it.
    indices = [index for op in ops for access in op.accesses for index in access.index]
    moves = any(loop.params[0] in affine.names(index) for index in indices)
    return ops if moves and len(ops) < len(loop.body) else []


def _free(loop: Nest) -> list[Op]:
    changes = collections.Counter(a.root for item in loop.body for a in item.accesses if a.write)
    free, known = [], set[str]()
    for op in (item for item in loop.body if isinstance(item, Op)):
        if all(
            op.surely_writes(connector, access)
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


def _split(
    plan: LiftedState, loop: Nest, head: Sequence[Op], name: str, own: set[str]
) -> list[Nest]:
    """The map and the loop. The buffers between them are added to `own`."""
    (param,), (bounds,) = loop.params, loop.ranges
    rest = [item for item in loop.body if item not in head]
    made = set().union(*map(_writes, head))
    passed = sorted(made & {access.root for item in rest for access in item.accesses})
    count = affine.iterations(bounds)
    # An empty loop's count can be negative, and DaCe's `Max(1, n)` has only 32 bits.
    length = affine.parse(max(count, 1)) if count.is_Integer else sympy.Abs(count)
    stored = {value: buffers.new_buffer(plan, value, [length]) for value in passed}
    own.update(stored.values())

    def change(access: BoxAccess) -> BoxAccess:
        if access.data not in stored:
            return access
        return buffers.element(plan, stored[access.data], [affine.parse(param) - bounds[0]], access)

    first = tuple(buffers.rewrite_accesses(op, change) for op in head)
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


SPLIT_RECURRENCES = Transform(
    "split_recurrences",
    split_recurrences,
    summary="Moves slow work that needs no earlier iteration out of a loop, into a SIMD map.",
    kind="map",
    options=[None],
    within_a_state=True,
)
