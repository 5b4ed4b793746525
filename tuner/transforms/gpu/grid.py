"""Keeping kernels within the grid: it has at most 65,535 blocks along y and along z."""

import contextlib
import copy
import math
from collections.abc import Iterator, Mapping

import dace
import sympy
from dace import Memlet, SDFGState, nodes

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.transforms.gpu import kernels
from tuner.transforms.graph.atomics import drop_atomics
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.affine import Bounds
from tuner.transforms.graph.nests.dependence import owned_sums
from tuner.transforms.graph.nests.lift import box, nest_or_shell
from tuner.transforms.graph.nests.model import fresh
from tuner.transforms.transform import Transform, any_device

_BLOCKS = 65_535


def fit_grid(region: Region, config: None = None) -> None:
    """Let a region's plain kernels launch at every size.

    Where an extent may exceed the grid, `map i, j` becomes `map t, j: for i in t:N:65535`.
    """
    found = [k for k in kernels.kernels_in(region) if kernels.is_plain(k.state, k.map_entry)]
    if not sum(fit(kernel.state, kernel.map_entry) for kernel in found):
        raise Illegal("the grid holds every kernel")


def fit(state: SDFGState, entry: nodes.MapEntry) -> bool:
    """Returns whether the kernel changed."""
    ranges = dict(zip(entry.map.params, box(entry.map.range), strict=True))
    _, along_y, along_z = kernels.block_of(entry)
    caps: dict[str, int] = {}
    for group, threads in ((list(ranges)[-2:-1], along_y), (list(ranges)[:-2], along_z)):
        counts = [_most_iterations(ranges[param]) for param in group]
        blocks = [*counts[:-1], *(count / threads for count in counts[-1:])]
        if math.inf in blocks or math.prod(map(math.ceil, blocks)) > _BLOCKS:
            cap = int(_BLOCKS ** (1 / len(group)))
            caps |= {p: cap for p, count in zip(group, counts, strict=True) if count > cap}
    if not caps:
        return False
    owned = owned_sums(nest_or_shell(state, entry))
    drop_atomics(state.scope_subgraph(entry).edges(), owned)
    taken = names_in(state, entry)
    outer, inner = {}, {}
    for param, (first, last, step) in ranges.items():
        if param not in caps:
            outer[param] = first, last, step
            continue
        thread = fresh(f"thread_{param.strip('_')}", taken)
        count = sympy.Min(affine.iterations((first, last, step)), caps[param])
        outer[thread] = affine.ZERO, count - 1, affine.ONE
        inner[param] = first + affine.parse(thread) * step, last, step * caps[param]
    loop = loop_inside(state, entry, outer, inner)
    # It nearly always runs once, and nvcc would spend registers on unrolling it.
    loop.unroll, loop.unroll_factor = True, 1
    return True


def make_kernel(entry: nodes.MapEntry) -> None:
    """Run a new map over device arrays with a block that suits a copy."""
    entry.map.schedule = dace.ScheduleType.GPU_Device
    entry.map.gpu_block_size = list(kernels.for_rank((32, 8, 1), len(entry.map.params)))


def _most_iterations(bounds: Bounds) -> float:
    count = affine.iterations(bounds)
    limits = count.args if isinstance(count, sympy.Min) else [count]
    return min((max(int(limit), 0) for limit in limits if limit.is_Integer), default=math.inf)


@contextlib.contextmanager
def launchable(region: Region) -> Iterator[None]:
    """Around a rewrite of plain kernels, so that they still launch at all sizes at which they did.

    A kernel that loses dimensions also gets a block with no more than it has left.
    """
    sdfg = region.sdfg
    before = {k.map_entry: _capacity(k.map_entry) for k in kernels.kernels_in(region)}
    yield
    for kernel in kernels.maps_in(Region(sdfg)) if before else ():
        entry = kernel.map_entry
        if entry in before and entry is not None and _capacity(entry) != before[entry]:
            if entry.map.gpu_block_size is not None:
                block = kernels.for_rank(kernels.block_of(entry), len(entry.map.params))
                entry.map.gpu_block_size = list(block)
            if any(most < before[entry].get(p, 0) for p, most in _capacity(entry).items()):
                fit(kernel.state, entry)


def _capacity(entry: nodes.MapEntry) -> dict[str, float]:
    """How many iterations the grid holds of each dimension. Those that share z count as one."""
    *others, x = entry.map.params
    _, along_y, along_z = kernels.block_of(entry)
    shared = others[:-1]
    capacity: dict[str, float] = {x: math.inf, " ".join(sorted(shared)): _BLOCKS * along_z}
    capacity |= dict.fromkeys(shared, _BLOCKS * along_z if len(shared) == 1 else 1)
    return capacity | dict.fromkeys(others[-1:], _BLOCKS * along_y)


def names_in(state: SDFGState, entry: nodes.MapEntry) -> set[str]:
    """The names that a new parameter of a map must avoid."""
    maps = [n for n in state.scope_subgraph(entry).nodes() if isinstance(n, nodes.MapEntry)]
    names = {*state.defined_symbols(), *state.sdfg.arrays}
    return names.union(*([*each.map.params, *each.in_connectors] for each in maps))


def loop_inside(
    state: SDFGState,
    entry: nodes.MapEntry,
    outer: Mapping[str, Bounds],
    inner: Mapping[str, Bounds],
) -> nodes.Map:
    """Give a map the `outer` dimensions, and put its body in a sequential map over the `inner`.

    Unlike lifting and lowering, this works whatever the body holds. Between the two maps each
    memlet is that of the whole kernel, so DaCe makes sums atomic unless they are marked.
    """
    leaving = state.exit_node(entry)
    scope = nodes.Map("inner", list(inner), dace.subsets.Range(list(inner.values())))
    scope.schedule = dace.ScheduleType.Sequential
    first, last = nodes.MapEntry(scope), nodes.MapExit(scope)
    state.add_nodes_from([first, last])
    for edge in dict.fromkeys(state.out_edges(entry) + state.in_edges(leaving)):
        state.remove_edge(edge)
        source, target = (first if edge.src is entry else edge.src), edge.dst
        target = last if target is leaving else target
        state.add_edge(source, edge.src_conn, target, edge.dst_conn, edge.data)
    reads = [(e.dst_conn, e.data) for e in state.in_edges(entry)]
    writes = [(e.src_conn, e.data) for e in state.out_edges(leaving)]
    for source, target, new, ports in ((entry, first, first, reads), (last, leaving, last, writes)):
        for connector, memlet in dict(ports).items():
            if connector and connector.startswith(("IN_", "OUT_")):
                name = connector.partition("_")[2]
                new.add_scope_connectors(name)
                state.add_edge(source, f"OUT_{name}", target, f"IN_{name}", copy.deepcopy(memlet))
        if not state.edges_between(source, target):
            state.add_nedge(source, target, Memlet())
    entry.map.params = list(outer)
    entry.map.range = dace.subsets.Range(list(outer.values()))
    entry.map.collapse = 1
    return scope


FIT_GRID = Transform(
    "fit_grid",
    fit_grid,
    summary="Lets threads loop over what does not fit into the grid.",
    kind="program",
    devices=any_device,
    selectable=False,
)
