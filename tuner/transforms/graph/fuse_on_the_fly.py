"""On-the-fly fusion: recompute a map's results where they are read.

DaCe's `OTFMapFusion` is not used: it accepts graphs on which it gives wrong numbers.
"""

from collections.abc import Sequence
from dataclasses import replace

from dace import nodes

from tuner.cutouts.liveness import Liveness
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import kernels
from tuner.transforms.graph.nests import affine, buffers, dependence
from tuner.transforms.graph.nests.affine import Expr
from tuner.transforms.graph.nests.lift import lift, numbered_maps
from tuner.transforms.graph.nests.lower import lower
from tuner.transforms.graph.nests.model import (
    BoxAccess,
    Item,
    LiftedState,
    Nest,
    Op,
    locals_in,
    ops_in,
    params_in,
    substituted,
    symbols_in,
)
from tuner.transforms.transform import Transform, any_device

#: Recomputation grows exponentially along a chain of stencils; this bounds one map's tasklets.
MAX_OPERATIONS = 400


def fuse_on_the_fly(region: Region, producers: Sequence[int]) -> None:
    """Remove the given maps of a state, and compute their results inside the maps that read them.

    `T[i] = f(A[i])` followed by `B[i] = T[i-1] + T[i+1]` becomes
    `B[i] = f(A[i-1]) + f(A[i+1])`. For each producer:

    - it has no side effects, and stores each element of its outputs once and unconditionally;
    - its outputs are transients that only this state's maps read, one element at a time, and only
      elements that it wrote;
    - nothing changes its inputs before a consumer has read them.
    """
    plan = lift(region.state)
    private = Liveness(region.sdfg).private(region)
    for entry in last_first(plan, numbered_maps(region.state, producers)):
        inline(plan, entry, private)
    lower(plan)


def last_first(plan: LiftedState, entries: Sequence[nodes.MapEntry]) -> list[nodes.MapEntry]:
    """The order to inline in. All reads of a value are then in sight, and it is computed once."""
    return sorted(entries, key=lambda entry: -plan.items.index(plan.nest(entry)))


def inline(plan: LiftedState, entry: nodes.MapEntry, private: set[str]) -> None:
    """Inline one producer into all its consumers, or leave the plan's items as they are."""
    producer = plan.nest(entry)
    stores = _stores(producer, private)
    position = plan.items.index(producer)
    earlier, later = plan.items[:position], plan.items[position + 1 :]
    if any(a.root in stores for item in earlier for a in item.accesses):
        raise Illegal(f"'{min(stores)}' is also used before its producer")
    consumers = [item for item in later if any(a.root in stores for a in item.accesses)]
    if not consumers:
        raise Illegal(f"no map reads '{min(stores)}'")

    needed = dependence.with_prerequisites(later, consumers)
    inputs = [access for access in producer.accesses if not access.write]
    for item in needed[:-1]:
        for access in item.accesses:
            if any(dependence.conflict(access, read) for read in inputs):
                raise Illegal(f"'{access.root}' changes before '{min(stores)}' is read")
    fused = {consumer: _fuse(plan, producer, stores, consumer) for consumer in consumers}
    rest = [item for item in later if item not in needed]
    plan.items = earlier + [fused.get(item, item) for item in needed] + rest


def _stores(producer: Nest, private: set[str]) -> dict[str, BoxAccess]:
    """The producer's one write to each of its outputs."""
    if not producer.is_pure or producer.limits or not producer.is_rectangular:
        raise Illegal(f"map '{producer.entry.label}' has side effects or irregular bounds")
    if any(step != 1 for _, _, step in producer.ranges):
        raise Illegal(f"map '{producer.entry.label}' skips elements")
    certain = [access for op in producer.body if isinstance(op, Op) for access in op.certain_writes]
    stores = {access.root: access for access in producer.iteration if access.write}
    if not stores:
        raise Illegal(f"map '{producer.entry.label}' writes nothing")
    for name, store in stores.items():
        if name not in private:
            raise Illegal(f"'{name}' is needed after this state")
        if store not in certain or sum(a.root == name for a in producer.iteration) > 1:
            raise Illegal(f"'{name}' is accumulated, updated, or written under a condition")
    return stores


def _solve(producer: Nest, store: BoxAccess, load: BoxAccess) -> dict[str, Expr]:
    """The iteration of the producer that stores the element which `load` reads."""
    values = {}
    for stored, loaded in zip(store.index, load.index, strict=True):
        params = affine.names(stored) & set(producer.params)
        if not params:
            if not affine.equal(stored, loaded):
                raise Illegal(f"a part of '{store.data}' is read that the producer may not write")
            continue
        param = min(params)
        slope = affine.slope(stored, param)
        if len(params) > 1 or param in values or slope not in (1, -1):
            raise Illegal(f"the index of '{store.data}' does not tell which iteration wrote it")
        values[param] = (loaded - affine.substitute(stored, {param: affine.ZERO})) * slope
    if len(values) < len(producer.params):
        raise Illegal(f"several iterations write one element of '{store.data}'")
    return values


def _fuse(plan: LiftedState, producer: Nest, stores: dict[str, BoxAccess], consumer: Item) -> Nest:
    name = min(stores)
    if not isinstance(consumer, Nest) or any(a.root in stores for _, a in consumer.limits):
        raise Illegal(f"'{name}' is read by something other than the body of a map")
    if consumer.entry.map.schedule != producer.entry.map.schedule:
        raise Illegal(f"the maps that write and read '{name}' have different schedules")
    kernels.require_alike(plan.state, producer.entry, consumer.entry)
    if (symbols_in(producer) - params_in(producer)) & params_in(consumer):
        raise Illegal("a parameter of the consumer hides a symbol that the producer uses")
    for written in (access for access in producer.crossing if access.write):
        for read in (access for access in consumer.crossing if access.root == written.root):
            if read.write or read.data != read.root:
                raise Illegal(f"'{read.root}' is written again, or read through a view")
            if not all(map(_covers, written.ranges, read.ranges, read.whole)):
                raise Illegal(f"a part of '{read.root}' is read that the producer may not write")

    added: list[tuple[Nest, Item]] = []
    fused = _recompute(plan, producer, stores, consumer, added)
    if len(ops_in(fused)) > MAX_OPERATIONS:
        raise Illegal(f"recomputing would put more than {MAX_OPERATIONS} operations in one map")
    inputs = [access for access in producer.accesses if not access.write]
    if any(dependence.conflict(w, r) for w in consumer.crossing for r in inputs):
        reads = [access for _, item in added for access in item.accesses if not access.write]
        nested = any(scope is not consumer for scope, _ in added)
        if nested or dependence.crossing_conflict(reads, consumer.iteration, consumer):
            raise Illegal(f"the consumer of '{name}' overwrites what its producer reads")
    return fused


def _covers(written: affine.Bounds, read: affine.Bounds, whole: affine.Bounds) -> bool:
    starts = affine.at_most(written[0], read[0]) or affine.at_most(written[0], whole[0])
    return starts and (affine.at_most(read[1], written[1]) or affine.at_most(whole[1], written[1]))


def _recompute(
    plan: LiftedState,
    producer: Nest,
    stores: dict[str, BoxAccess],
    nest: Nest,
    added: list[tuple[Nest, Item]],
) -> Nest:
    """Put a copy of the producer's body at the start of each body that reads its results."""
    instances: dict[str, dict[str, str]] = {}
    prologue: list[Item] = []
    own = set(nest.locals)

    def load(access: BoxAccess) -> BoxAccess:
        if access.root not in stores:
            return access
        values = _solve(producer, stores[access.root], access)
        key = str(sorted(values.items()))
        if key not in instances:
            scalars = instances[key] = {name: plan.new_scalar(name) for name in stores}
            arrays = buffers.copy_locals(plan, locals_in(producer))
            own.update(scalars.values(), (arrays[name] for name in producer.locals))
            for item in substituted(producer.body, values, arrays):
                prologue.append(_store_to(item, scalars))
        return BoxAccess.scalar(instances[key][access.root], write=False)

    body: list[Item] = []
    for item in nest.body:
        reads = [access for access in item.accesses if access.root in stores]
        if not reads:
            body.append(item)
        elif isinstance(item, Nest) and not any(a.root in stores for _, a in item.limits):
            body.append(_recompute(plan, producer, stores, item, added))
        elif isinstance(item, Op) and item.is_python and all(a.is_point for a in reads):
            body.append(replace(item, ports=tuple((c, load(a)) for c, a in item.ports)))
        else:
            raise Illegal(f"'{reads[0].root}' is not read one known element at a time")
    added += [(nest, item) for item in prologue]
    return nest.with_body(prologue + body, locals=frozenset(own))


def _store_to(item: Item, scalars: dict[str, str]) -> Item:
    return buffers.rewrite_accesses(
        item, lambda a: BoxAccess.scalar(scalars[a.data], write=True) if a.data in scalars else a
    )


FUSE_ON_THE_FLY = Transform(
    "fuse_on_the_fly",
    fuse_on_the_fly,
    summary="Recomputes a map's results inside the maps that read them.",
    kind="state",
    version=3,
    devices=any_device,
    within_a_state=True,
)
