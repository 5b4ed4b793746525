"""Copy a region into an SDFG of its own.

DaCe's `SDFGCutout` is not used: it drops results that only a condition or the next iteration
reads, loses scalar outputs, and cannot cut a loop.
"""

import copy
import functools
from dataclasses import dataclass, field
from typing import Any

import dace
import numpy as np
from dace import SDFG, Memlet, nodes

from tuner import dace_quirks
from tuner.cutouts import regions
from tuner.cutouts.identity import Identity
from tuner.cutouts.liveness import Liveness
from tuner.cutouts.regions import Path, Region
from tuner.cutouts.usage import read_by_control_flow, reads_and_writes, viewed
from tuner.dataset import Dataset
from tuner.errors import Illegal


@dataclass(eq=False)
class Cutout:
    """A region of the program, and the same region as a stand-alone SDFG."""

    region: Region
    path: Path
    liveness: Liveness = field(repr=False)
    #: How often the region ran, and the arguments of one of those runs. Known once recorded.
    count: int = 0
    dataset: Dataset | None = field(default=None, repr=False)
    #: Its label in the user's program, where `region` lies in a copy with other paths.
    name: str | None = None

    @property
    def label(self) -> str:
        if self.name is not None:
            return self.name
        region = self.region
        name = (region.block if region.map_entry is None else region.map_entry).label
        return f"{name}@{'.'.join(map(str, self.path))}" if self.path else name

    @property
    def sdfg(self) -> SDFG:
        return self._parts[0]

    @property
    def origins(self) -> dict[str, str]:
        """For each array or scalar argument of `sdfg`, the program's array that it stands for."""
        return self._parts[2]

    @functools.cached_property
    def identity(self) -> Identity:
        return Identity(self.sdfg, whole=not self.path)

    @functools.cached_property
    def symbols(self) -> list[str]:
        """The symbols that a call needs, including those used only in shapes."""
        return call_symbols(self.sdfg)

    def value(self, expression: Any) -> int | None:
        """A symbolic expression at the recorded sizes; None if it varies within the region."""
        scalars = self.dataset.scalars if self.dataset else {}
        return evaluate(expression, self.sdfg.constants | scalars)

    def fresh_copy(self) -> tuple[SDFG, Region]:
        """A copy of `sdfg` to rewrite, and the region within it."""
        sdfg = dace_quirks.clone(self.sdfg)
        block = regions.at(sdfg, self._block_path).block
        entry = self._parts[1].map_entry
        if entry is None:
            return sdfg, Region(block)
        return sdfg, Region(block, block.node(self._parts[1].state.node_id(entry)))

    @functools.cached_property
    def _block_path(self) -> Path:
        return regions.address_of(Region(self._parts[1].block)).path

    @functools.cached_property
    def _parts(self) -> tuple[SDFG, Region, dict[str, str]]:
        return _cut(self.region, self.liveness)


def find_cutouts(sdfg: SDFG, kind: regions.Kind) -> list[Cutout]:
    liveness = functools.cache(Liveness)
    return [
        Cutout(region, path, liveness(region.sdfg))
        for region, path in regions.walk(sdfg, maps=kind == "map")
        if region.kind == kind
    ]


def call_symbols(sdfg: SDFG) -> list[str]:
    shapes = (desc.free_symbols for desc in sdfg.arrays.values() if not desc.transient)
    names = dace_quirks.used_symbols(sdfg).union(*(map(str, each) for each in shapes))
    return sorted(n for n in names - sdfg.constants.keys() if not n.startswith("__dace"))


def evaluate(expression: Any, values: dict[str, Any]) -> int | None:
    expression = dace.symbolic.pystr_to_symbolic(expression)
    known = {s: int(values[s.name]) for s in expression.free_symbols if s.name in values}
    result = expression.subs(known)
    return None if result.free_symbols else int(result)


def by_value(desc: dace.data.Data) -> bool:
    """Whether an argument is passed as a number. A scalar on the device goes by its address."""
    return isinstance(desc, dace.data.Scalar) and desc.storage != dace.StorageType.GPU_Global


def check_supported(sdfg: SDFG) -> None:
    """Refuse arguments that cannot be saved to a file and restored in another process."""
    for name, dtype in sdfg.symbols.items():
        if isinstance(dtype, dace.callback):
            raise Illegal(f"it calls back into Python through '{name}'")
    for name, desc in sdfg.arrays.items():
        if desc.transient:
            continue
        if type(desc) not in (dace.data.Array, dace.data.Scalar):
            raise Illegal(f"'{name}' is a {type(desc).__name__}, which cannot be recorded")
        if type(desc.dtype) is not dace.typeclass or np.dtype(desc.dtype.type).kind not in "biufc":
            raise Illegal(f"'{name}' has type {desc.dtype}, which cannot be recorded")


def _cut(region: Region, liveness: Liveness) -> tuple[SDFG, Region, dict[str, str]]:
    owner = region.sdfg
    for node, _ in region.nodes():
        if isinstance(node, nodes.CodeNode) and node.has_side_effects(owner):
            raise Illegal(f"'{node.label}' has side effects, which measuring would repeat")
    if region.kind == "program" and owner.parent is None:
        sdfg = dace_quirks.clone(owner)
        arguments = [name for name, desc in sdfg.arrays.items() if not desc.transient]
        return sdfg, Region(sdfg), dict(zip(arguments, arguments, strict=True))

    if region.kind == "program":
        sdfg = copy.deepcopy(owner)
        sdfg.reset_cfg_list()
        inner = Region(sdfg)
        for name, desc in sdfg.arrays.items():
            if not desc.transient and desc.storage == dace.StorageType.Default:
                desc.storage = _argument_storage(owner, name)
    else:
        sdfg = SDFG("cutout")
        inner = _copy_region(region, sdfg)
        _declare(region, inner, liveness)
    _inherit_code(owner, sdfg)
    check_supported(sdfg)
    origins = {name: name for name, desc in sdfg.arrays.items() if not desc.transient}
    for name in sorted(reads_and_writes(inner)[1] & origins.keys()):
        if by_value(sdfg.arrays[name]):
            origins[_pass_by_pointer(sdfg, name)] = origins.pop(name)
    for name in [name for name in origins if name.startswith("__return")]:
        renamed = sdfg.find_new_symbol(name.strip("_") + "_value")
        sdfg.replace(name, renamed)
        origins[renamed] = origins.pop(name)
    sdfg.reset_cfg_list()
    dace_quirks.validate(sdfg)
    return sdfg, inner, origins


def _copy_region(region: Region, sdfg: SDFG) -> Region:
    if region.map_entry is None:
        block = copy.deepcopy(region.block, {id(region.sdfg): sdfg})
        sdfg.add_node(block, is_start_block=True)
        return Region(block)

    source, state = region.state, sdfg.add_state("map", is_start_block=True)
    memo: dict[int, Any] = {}
    copies = {node: copy.deepcopy(node, memo) for node, _ in region.nodes()}
    state.add_nodes_from(list(copies.values()))

    def outside(node: nodes.Node, edge: Any, reading: bool) -> nodes.AccessNode:
        """A fresh node for an array next to the map, with the views that lead to it."""
        if not isinstance(node, nodes.AccessNode):
            return state.add_access(edge.data.data)
        chain = viewed(source, node)
        fresh = [state.add_access(member.data) for member in chain]
        for member, view, base in zip(chain, fresh, fresh[1:], strict=False):
            memlet = copy.deepcopy(dace.sdfg.utils.get_view_edge(source, member).data)
            if reading:
                view.add_in_connector("views")
                state.add_edge(base, None, view, "views", memlet)
            else:
                view.add_out_connector("views")
                state.add_edge(view, "views", base, None, memlet)
        return fresh[0]

    neighbours: dict[tuple[Any, bool], nodes.AccessNode] = {}
    entering = [edge for node in copies for edge in source.in_edges(node) if edge.src not in copies]
    for edge in entering + [edge for node in copies for edge in source.out_edges(node)]:
        src, src_conn = copies.get(edge.src), edge.src_conn
        dst, dst_conn = copies.get(edge.dst), edge.dst_conn
        if None in (src, dst) and edge.data.is_empty():
            continue
        if src is None or dst is None:
            reading = src is None
            node = edge.src if reading else edge.dst
            key = (node if isinstance(node, nodes.AccessNode) else edge, reading)
            if key not in neighbours:
                neighbours[key] = outside(node, edge, reading)
            if reading:
                src, src_conn = neighbours[key], None
            else:
                dst, dst_conn = neighbours[key], None
        state.add_edge(src, src_conn, dst, dst_conn, copy.deepcopy(edge.data))
    return Region(state, copies[region.map_entry])


def _declare(region: Region, inner: Region, liveness: Liveness) -> None:
    """Give the cutout its arrays and symbols. Whatever is not private becomes an argument."""
    owner, sdfg, private = region.sdfg, inner.sdfg, liveness.private(region)
    accessed = {node.data for state in inner.states() for node in state.data_nodes()}
    on_edges = {edge.data.data for state in inner.states() for edge in state.edges()} - {None}
    outer = accessed | read_by_control_flow(region.block)
    for name in sorted(outer | on_edges):
        if name not in owner.arrays or "." in name:
            raise Illegal(f"'{name}' is part of a structure, which cannot be recorded")
        desc = sdfg.arrays[name] = copy.deepcopy(owner.arrays[name])
        if name in outer and name not in private and not isinstance(desc, dace.data.View):
            desc.transient = False
            desc.lifetime = dace.AllocationLifetime.Scope
            desc.storage = _argument_storage(owner, name)
    sdfg.constants_prop = copy.deepcopy(owner.constants_prop)
    defined = liveness.analyses.symbols(region.states()[0]) if region.states() else {}
    sdfg.symbols = {n: t for n, t in defined.items() if n not in sdfg.arrays}
    needed = sdfg.used_symbols(all_symbols=True)
    needed.update(*(map(str, desc.free_symbols) for desc in sdfg.arrays.values()))
    needed.update(*(edge.data.assignments for edge in sdfg.all_interstate_edges()))
    sdfg.symbols = {name: dtype for name, dtype in sdfg.symbols.items() if name in needed}


def _argument_storage(owner: SDFG, name: str) -> dace.StorageType:
    """The device or the host. A nested SDFG may leave that to the array connected from outside."""
    desc, node = owner.arrays[name], owner.parent_nsdfg_node
    if desc.storage == dace.StorageType.GPU_Global:
        return desc.storage
    if desc.storage == dace.StorageType.Default and not desc.transient and node is not None:
        for edge in owner.parent.edges_by_connector(node, name):
            return _argument_storage(owner.parent_sdfg, edge.data.data)
    return dace.StorageType.Default


def _inherit_code(owner: SDFG, sdfg: SDFG) -> None:
    """Tasklets may rely on the global and set-up code of every SDFG around them."""
    chain = [owner]
    while chain[0].parent_sdfg is not None:
        chain.insert(0, chain[0].parent_sdfg)
    sdfg.global_code, sdfg.init_code, sdfg.exit_code = {}, {}, {}
    for outer in chain:
        for location, code in outer.global_code.items():
            sdfg.append_global_code(code.as_string or "", location)
        for location, code in outer.init_code.items():
            sdfg.append_init_code(code.as_string or "", location)
        for location, code in outer.exit_code.items():
            sdfg.append_exit_code(code.as_string or "", location)


def _pass_by_pointer(sdfg: SDFG, scalar: str) -> str:
    """Copy a scalar in from and out to a one-element array: by value, its result would be lost."""
    desc = sdfg.arrays[scalar]
    desc.transient = True
    name, _ = sdfg.add_array(f"{scalar.strip('_')}_io", [1], desc.dtype, find_new_name=True)
    (last,) = sdfg.sink_nodes()
    before = sdfg.add_state_before(sdfg.start_block, "load", is_start_block=True)
    before.add_nedge(before.add_read(name), before.add_write(scalar), Memlet(f"{name}[0]"))
    after = sdfg.add_state_after(last, "store")
    after.add_nedge(after.add_read(scalar), after.add_write(name), Memlet(f"{name}[0]"))
    return name
