"""Changing how arrays lie in memory."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dace
from dace import SDFG, Memlet, SDFGState, nodes
from dace.libraries.standard import Reduce
from dace.sdfg.state import ReturnBlock
from dace.sdfg.utils import get_view_edge

from tuner.cutouts.regions import Region
from tuner.cutouts.usage import reads_and_writes
from tuner.errors import Illegal
from tuner.transforms.gpu import grid, kernels
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.views import slice_dims
from tuner.transforms.transform import Parameter, Transform, any_device


def lay_out(region: Region, layouts: Mapping[str, Mapping[str, Any]]) -> None:
    """Give arrays of an SDFG new strides. Shapes and indices stay as they are.

    A layout has an `order`, the dimensions from slowest to fastest, and a `pad`, the elements
    added to the fastest one. Slices and nested SDFGs follow. An argument keeps its layout: the
    program works on a copy, made on entry and, if it is written, copied back on exit. Illegal
    where code sees the array as raw memory: reshapes, pointers in C++ tasklets, BLAS calls, and
    copies between the host and a GPU.
    """
    sdfg = region.sdfg
    for name, layout in layouts.items():
        check_layout_is_free(sdfg, name)
        if sorted(layout["order"]) != list(range(len(sdfg.arrays[name].shape))):
            raise Illegal(f"{layout['order']} is not an order of the dimensions of '{name}'")
        if type(layout["pad"]) is not int or layout["pad"] < 0:
            raise Illegal(f"{layout['pad']} is not a number of elements to pad by")
    working = _work_on_copies(sdfg, [name for name in layouts if not sdfg.arrays[name].transient])
    for name, layout in layouts.items():
        name = working.get(name, name)
        strides, size = _strides(sdfg.arrays[name].shape, layout["order"], layout["pad"])
        for owner, alias, dims in list(aliases(sdfg, name)):
            desc = owner.arrays[alias]
            if not isinstance(desc, dace.data.Scalar):
                desc.strides = [1 if dim is None else strides[dim] for dim in dims]
                desc.total_size = size
                _import_symbols(owner, sdfg, desc)


def check_layout_is_free(sdfg: SDFG, name: str) -> None:
    desc = sdfg.arrays.get(name)
    if type(desc) is not dace.data.Array or desc.may_alias or desc.start_offset != 0:
        raise Illegal(f"'{name}' is not a plain array of this program")
    if desc.lifetime == dace.AllocationLifetime.External or name in sdfg.constants_prop:
        raise Illegal(f"the memory of '{name}' is provided from outside")
    if not desc.transient:
        if desc.optional or sdfg.parent is not None:
            raise Illegal(f"'{name}' is optional, or belongs to an enclosing program")
        if any(isinstance(block, ReturnBlock) for block in sdfg.all_control_flow_blocks()):
            raise Illegal(f"the program may return before '{name}' is copied back")
        if len(sdfg.sink_nodes()) != 1:
            raise Illegal(f"the program has no single end at which to copy '{name}' back")
    for owner, alias, _ in aliases(sdfg, name):
        for state in owner.states():
            for edge in state.edges():
                _check_edge(state, edge, alias)


def aliases(
    sdfg: SDFG, name: str, dims: Sequence[int | None] | None = None
) -> Iterator[tuple[SDFG, str, Sequence[int | None]]]:
    """Each descriptor of an array's memory, and which of the array's dimensions it has."""
    dims = range(len(sdfg.arrays[name].shape)) if dims is None else dims
    yield sdfg, name, dims
    found: dict[tuple[SDFG, str], Sequence[int | None]] = {}
    for state in sdfg.states():
        for node in state.nodes():
            if isinstance(node, nodes.NestedSDFG):
                for edge in state.all_edges(node):
                    if edge.data.data == name:
                        _check_symbols_agree(node, sdfg.arrays[name])
                        connector = edge.dst_conn if edge.dst is node else edge.src_conn
                        found[node.sdfg, connector] = dims
            elif isinstance(node, nodes.AccessNode) and _base(state, node) == name:
                behind = slice_dims(sdfg, node.data, name, get_view_edge(state, node).data)
                own = [None if dim is None else dims[dim] for dim in behind]
                if found.setdefault((sdfg, node.data), own) != own:
                    raise Illegal(f"view '{node.data}' is bound in two ways")
    for (owner, alias), own_dims in found.items():
        if owner is sdfg and any(
            node.data == alias and _base(state, node) != name
            for state in sdfg.states()
            for node in state.data_nodes()
        ):
            raise Illegal(f"view '{alias}' is also used for another array")
        yield from aliases(owner, alias, own_dims)


def _base(state: SDFGState, node: nodes.AccessNode) -> str | None:
    if not isinstance(node.desc(state.sdfg), dace.data.View):
        return None
    edge = get_view_edge(state, node)
    path = state.memlet_path(edge)
    return str((path[0].src if edge.dst is node else path[-1].dst).data)


def _check_symbols_agree(node: nodes.NestedSDFG, desc: dace.data.Data) -> None:
    inner = node.sdfg
    for name in map(str, desc.free_symbols):
        clashes = name in inner.arrays or (
            name in inner.symbols and name not in node.symbol_mapping
        )
        if clashes or str(node.symbol_mapping.get(name, name)) != name:
            raise Illegal(f"'{name}' means something else in the nested SDFG '{node.label}'")


def _import_symbols(owner: SDFG, source: SDFG, desc: dace.data.Data) -> None:
    """Pass the symbols of new strides down to a nested SDFG."""
    for symbol in desc.free_symbols:
        inner = owner
        while inner is not source:
            inner.symbols.setdefault(symbol.name, source.symbols.get(symbol.name, symbol.dtype))
            inner.parent_nsdfg_node.symbol_mapping.setdefault(symbol.name, symbol)
            inner = inner.parent_sdfg


def _check_edge(state: SDFGState, edge: Any, name: str) -> None:
    memlet = edge.data
    if memlet.is_empty():
        return
    path = state.memlet_path(edge)
    ends = [n for n in (path[0].src, path[-1].dst) if isinstance(n, nodes.AccessNode)]
    if name != memlet.data and all(node.data != name for node in ends):
        return
    if edge.dst_conn == "set":
        raise Illegal(f"a reference points to '{name}'")
    for node, connector in ((edge.src, edge.src_conn), (edge.dst, edge.dst_conn)):
        if isinstance(node, nodes.Tasklet):
            declared = (node.in_connectors | node.out_connectors).get(connector)
            by_pointer = memlet.subset.num_elements() != 1 or isinstance(declared, dace.pointer)
            is_raw = by_pointer and not _only_indexes(node, connector)
            if is_raw or isinstance(declared, dace.vector):
                raise Illegal(f"tasklet '{node.label}' sees '{name}' as raw memory")
        elif isinstance(node, nodes.LibraryNode) and not (
            isinstance(node, Reduce)
            and node.implementation in (None, "pure", "pure-seq")
            and state.sdfg.arrays[name].storage != dace.StorageType.GPU_Global
        ):
            raise Illegal(f"library node '{node.label}' may rely on the layout of '{name}'")
    if isinstance(edge.src, nodes.AccessNode) and isinstance(edge.dst, nodes.AccessNode):
        if len({kernels.is_on_device(n.desc(state.sdfg)) for n in (edge.src, edge.dst)}) > 1:
            raise Illegal(f"'{name}' is copied between the host and the GPU")
        other = edge.dst if edge.src.data == memlet.data else edge.src
        sizes = memlet.other_subset.size() if memlet.other_subset else other.desc(state.sdfg).shape
        if [str(s) for s in sizes if s != 1] != [str(s) for s in memlet.subset.size() if s != 1]:
            raise Illegal(f"a copy reshapes '{name}'")


def _only_indexes(tasklet: nodes.Tasklet, connector: str) -> bool:
    """Whether the code only uses `connector[i, j]`, which DaCe translates with the strides."""
    if tasklet.language != dace.Language.Python:
        return False
    source = tasklet.code.as_string
    uses = re.findall(rf"\b{re.escape(connector)}\b(\[?)", source)
    return all(uses)


def _strides(shape: Sequence[Any], order: Sequence[int], pad: int) -> tuple[list[Any], Any]:
    strides, size = [affine.ONE] * len(shape), affine.ONE
    for dim in reversed(order):
        strides[dim] = size
        size = size * (shape[dim] + (pad if dim == order[-1] else 0))
    return strides, size


def _work_on_copies(sdfg: SDFG, arguments: list[str]) -> dict[str, str]:
    """Make the program use a transient in place of each argument."""
    if not arguments:
        return {}
    _, written = reads_and_writes(Region(sdfg))
    first, (last,) = sdfg.start_block, sdfg.sink_nodes()
    working = {name: stand_in(sdfg, name, "laid_out") for name in arguments}
    entry = sdfg.add_state("copy_in", is_start_block=True)
    sdfg.add_edge(entry, first, dace.InterstateEdge())
    for name in arguments:
        _copy(entry, name, working[name])
    if written.intersection(arguments):
        leaving = sdfg.add_state_after(last, "copy_out")
        for name in (name for name in arguments if name in written):
            _copy(leaving, working[name], name)
    return working


def stand_in(sdfg: SDFG, argument: str, role: str) -> str:
    """The name of a new transient that the program uses wherever it used an argument."""
    original = copy.deepcopy(sdfg.arrays[argument])
    name = sdfg.find_new_symbol(f"{argument.strip('_')}_{role}")
    sdfg.replace(argument, name)
    sdfg.arrays[name].transient = True
    sdfg.arrays[argument] = original
    return str(name)


def _copy(state: SDFGState, source: str, target: str) -> None:
    desc = state.sdfg.arrays[source]
    whole = dace.subsets.Range.from_array(desc)
    params = [f"__copy{dim}" for dim in range(len(desc.shape))]
    index = ", ".join(params)
    _, entry, _ = state.add_mapped_tasklet(
        f"copy_{target.strip('_')}",
        dict(zip(params, whole.string_list(), strict=True)),
        {"__src": Memlet(f"{source}[{index}]")},
        "__dst = __src",
        {"__dst": Memlet(f"{target}[{index}]")},
        external_edges=True,
    )
    if kernels.is_on_device(desc):
        grid.make_kernel(entry)
        grid.fit(state, entry)


LAY_OUT = Transform(
    "lay_out",
    lay_out,
    summary="Gives arrays another order of dimensions in memory, or padding.",
    kind="program",
    devices=any_device,
    parameters={"padding": Parameter("lay_out", ("pad",), range(2**16))},
)
