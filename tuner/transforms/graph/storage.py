"""Where transients live, and for how long."""

from collections import defaultdict

import dace
import sympy
from dace import SDFG, AllocationLifetime, SDFGState, nodes
from dace.sdfg.state import ConditionalBlock, LoopRegion, ReturnBlock
from dace.transformation.auto.auto_optimize import auto_optimize

from tuner import dace_quirks
from tuner.cutouts.regions import Region, walk
from tuner.cutouts.usage import assigned_symbols
from tuner.errors import Illegal
from tuner.transforms.gpu.kernels import is_on_device
from tuner.transforms.transform import Transform, any_device

_ON_HEAP = (dace.StorageType.Default, dace.StorageType.CPU_Heap)


def allocate_once(region: Region, config: None = None) -> None:
    """Allocate the arrays outside all maps once: for good if their size is constant, else per call.

    Arrays inside maps stay with their iteration, and streams stay where they are. On a GPU even a
    scalar is an allocation. An array that a call may never reach stays too, if it can be much
    larger than the arguments.
    """
    changed = False
    for owner in (r.sdfg for r, _ in walk(region.sdfg) if r.kind == "program"):
        varying, uncertain = assigned_symbols(owner) | owner.arrays.keys(), _skippable(owner)
        for name in _top_level_arrays(owner):
            desc = owner.arrays[name]
            symbols = {symbol.name for symbol in desc.free_symbols}
            wanted = AllocationLifetime.SDFG if symbols else AllocationLifetime.Persistent
            # DaCe's move to the GPU leaves arrays that are allocated in each call.
            is_per_call = desc.lifetime == AllocationLifetime.SDFG and is_on_device(desc)
            is_repeated = desc.lifetime == AllocationLifetime.Scope or is_per_call
            if not is_repeated or desc.lifetime == wanted or symbols & varying:
                continue
            if name not in uncertain or _is_bounded(desc, owner):
                desc.lifetime, changed = wanted, True
        allow_negative_sizes(owner)
    if not changed:
        raise Illegal("no array is allocated repeatedly")


def allow_negative_sizes(program: SDFG) -> None:
    """An array of `N - 2` elements inside `if N > 4` must not abort a call with `N = 1`.

    DaCe allocates it at the start of the call as soon as two states use it.
    """
    for sdfg in program.all_sdfgs_recursive():
        users, uncertain = _users(sdfg), _skippable(sdfg)
        for name in uncertain:
            desc = sdfg.arrays[name]
            is_early = desc.lifetime == AllocationLifetime.SDFG or len(users[name]) > 1
            if is_early and type(desc) is dace.data.Array and _may_be_negative(desc.total_size):
                desc.total_size = sympy.Abs(desc.total_size, evaluate=False)


def _may_be_negative(size: sympy.Expr) -> bool:
    size = sympy.sympify(size)
    subtracts = any(number < 0 for number in size.atoms(sympy.Integer))
    return subtracts and bool(size.free_symbols) and not isinstance(size, sympy.Abs)


def _users(sdfg: SDFG) -> dict[str, set[SDFGState]]:
    found = defaultdict(set)
    for state in sdfg.states():
        for node in state.data_nodes():
            found[node.root_data].add(state)
    return found


def _skippable(sdfg: SDFG) -> set[str]:
    """The transients that only occur in branches and loops, which a call may skip."""
    jumps = any(isinstance(block, ReturnBlock) for block in sdfg.all_control_flow_blocks()) or any(
        not edge.data.is_unconditional() for edge in sdfg.all_interstate_edges()
    )

    def may_be_skipped(state: SDFGState) -> bool:
        graph = state.parent_graph
        while graph is not sdfg and not isinstance(graph, ConditionalBlock | LoopRegion):
            graph = graph.parent_graph
        return jumps or graph is not sdfg

    return {
        name
        for name, states in _users(sdfg).items()
        if sdfg.arrays[name].transient and all(map(may_be_skipped, states))
    }


def _is_bounded(desc: dace.data.Data, sdfg: SDFG) -> bool:
    """Whether each term of its size divides a term of an argument's size."""
    if not desc.free_symbols:
        return bool(desc.total_size >= 0)
    given = [t for d in sdfg.arrays.values() if not d.transient for t in _terms(d.total_size) or []]
    terms = _terms(desc.total_size)
    return terms is not None and all(
        not term
        or any(all(power <= other.get(n, 0) for n, power in term.items()) for other in given)
        for term in terms
    )


def _terms(size: sympy.Expr) -> list[dict[str, int]] | None:
    """The powers of the symbols in each term of a polynomial. None for any other size.

    A quotient by a constant counts as its dividend, and a minimum or maximum as all its operands.
    """
    size = sympy.sympify(size).replace(
        lambda e: (
            isinstance(e, dace.symbolic.int_floor | dace.symbolic.int_ceil) and e.args[1].is_Integer
        ),
        lambda e: e.args[0],
    )
    size = size.replace(
        lambda e: isinstance(e, sympy.Min | sympy.Max | sympy.Abs),
        lambda e: sum(n * operand for n, operand in enumerate(e.args, 1)),
    )
    symbols = sorted(size.free_symbols, key=str)
    if not symbols or not size.is_polynomial(*symbols):
        return None if symbols else [{}]
    return [
        {str(symbol): power for symbol, power in zip(symbols, powers, strict=True) if power}
        for powers in sympy.Poly(size, *symbols).monoms()
    ]


def _top_level_arrays(sdfg: SDFG) -> list[str]:
    outside: set[str] = set()
    # DaCe does not allocate a transient that is named like a constant.
    excluded = set(sdfg.constants)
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


def safe_auto_optimize(sdfg: SDFG, device: dace.DeviceType) -> None:
    """`auto_optimize`, except that some arrays keep their lifetime and do not become persistent.

    One of symbolic size would keep the size of the first call, one inside a map would be shared
    between threads, and one with `setzero` would be zeroed only once.
    """
    with (
        dace_quirks.lifetimes_before_persistence() as before,
        dace_quirks.fusing_only_whole_writes(),
    ):
        auto_optimize(sdfg, device, validate=False)
    outer = {region.sdfg for region, _ in walk(sdfg) if region.kind == "program"}
    for owner, lifetimes in before.items():
        scoped = {
            node.data
            for state in owner.states()
            for node, scope in state.scope_dict().items()
            if isinstance(node, nodes.AccessNode) and (scope or node.setzero)
        }
        for name in lifetimes.keys() & owner.arrays.keys():
            if owner.arrays[name].free_symbols or owner not in outer or name in scoped:
                owner.arrays[name].lifetime = lifetimes[name]


ALLOCATE_ONCE = Transform(
    "allocate_once",
    allocate_once,
    summary="Allocates temporaries once: for good at constant sizes, otherwise once a call.",
    kind="program",
    options=[None],
    devices=any_device,
)
