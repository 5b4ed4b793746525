"""Dimension order and padding of arrays."""

import collections
import json
from collections.abc import Hashable
from typing import Any

from dace import SDFG, nodes
from dace.data import Data

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import reads_and_writes
from tuner.errors import Illegal
from tuner.search.significance import GAIN_RATIO
from tuner.space.rules import Rules
from tuner.transforms.gpu.kernels import is_on_device
from tuner.transforms.graph.layout import aliases, check_layout_is_free, lay_out
from tuner.transforms.graph.nests import affine
from tuner.tuners.base import CutoutTuner

Order = tuple[int, ...]
Layouts = dict[str, dict[str, Any]]

_CACHE_LINE = 64
_GPU_CACHE_LINE = 128
#: Rows that are a multiple of this many bytes apart compete for a few cache sets.
_CONFLICT_BYTES = 512
_MOST_ALONE = 16


class DataLayoutTuner(CutoutTuner):
    """Chooses one layout per array. A configuration maps names to an `order` and a `pad`.

    The region is the whole SDFG that owns the arrays. So every map that touches an array counts as
    often as it runs, and the copies of a re-laid argument are timed with the rest.
    """

    _kind = "program"
    rewrite = staticmethod(lay_out)  # type: ignore[assignment]

    def space(self, cutout: Cutout) -> list[Layouts]:
        """The orders in which some map walks an array, and one cache line of padding."""
        sdfg = cutout.region.sdfg
        arrays = free_arrays(sdfg, self._restrictions)
        _, written = reads_and_writes(Region(sdfg))
        current = {name: _current_order(cutout, sdfg, name) for name in arrays}

        def layouts(names: list[str], order: Order | None, padded: bool) -> Layouts:
            return {
                name: {
                    "order": list(order or current[name]),
                    "pad": _padding(cutout, sdfg.arrays[name], order or current[name]) * padded,
                }
                for name in names
                if padded or order != current[name]
            }

        def conflicts(name: str, order: Order) -> bool:
            desc = sdfg.arrays[name]
            return (
                cutout.value(desc.shape[order[-1]]) or 1
            ) * desc.dtype.bytes % _CONFLICT_BYTES == 0

        groups: dict[Hashable, list[str]] = collections.defaultdict(list)
        for name in arrays:
            desc = sdfg.arrays[name]
            role = "transient" if desc.transient else "output" if name in written else "input"
            groups[len(desc.shape), role].append(name)
            groups[len(desc.shape), "any"].append(name)
        configs = []
        for names in [*groups.values(), *([name] for name in list(arrays)[:_MOST_ALONE])]:
            walked = {order for name in names for order in arrays[name] if order != current[name]}
            for order in sorted(walked):
                configs.append(layouts(names, order, padded=False))
                if any(conflicts(name, order) for name in names):
                    configs.append(layouts(names, order, padded=True))
            crossed = walked and any(conflicts(name, current[name]) for name in names)
            if crossed or names in groups.values():
                configs.append(layouts(names, None, padded=True))
        return list({json.dumps(config): config for config in configs}.values())

    def _has_options(self, cutout: Cutout) -> bool:
        return bool(free_arrays(cutout.region.sdfg, self._restrictions))

    def _combinations(self, cutout: Cutout, ranked: list[tuple[Any, float]]) -> list[Layouts]:
        """Add gaining layouts of further arrays to the best candidate, one after another."""
        configs: list[Layouts] = [ranked[0][0]]
        for config, ratio in ranked[1:]:
            if ratio < GAIN_RATIO and config.keys() - configs[-1].keys():
                configs.append(config | configs[-1])
        return configs[1:]

    def _pattern(self, region: Region, config: Any) -> Hashable:
        arrays = free_arrays(region.sdfg)
        return frozenset(
            (_signature(region.sdfg, name, arrays[name]), json.dumps(layout))
            for name, layout in config.items()
        )

    def _match(self, region: Region, pattern: Any) -> list[Any]:
        wanted = dict(sorted(pattern))
        config = {
            name: json.loads(wanted[signature])
            for name, orders in free_arrays(region.sdfg, self._restrictions).items()
            if (signature := _signature(region.sdfg, name, orders)) in wanted
        }
        return [config] if config else []


def _padding(cutout: Cutout, desc: Data, order: Order) -> int:
    """One cache line. On a GPU, what makes each row start on one."""
    if not is_on_device(desc):
        return max(1, int(_CACHE_LINE // desc.dtype.bytes))
    line = max(1, int(_GPU_CACHE_LINE // desc.dtype.bytes))
    return -(cutout.value(desc.shape[order[-1]]) or 0) % line or line


def _signature(sdfg: SDFG, name: str, orders: set[Order]) -> str:
    desc = sdfg.arrays[name]
    unit = [dim for dim, stride in enumerate(desc.strides) if stride == 1]
    return f"{desc.transient} {len(desc.shape)} {unit} {sorted(orders)}"


def _current_order(cutout: Cutout, sdfg: SDFG, name: str) -> Order:
    strides = [cutout.value(stride) or 0 for stride in sdfg.arrays[name].strides]
    return tuple(sorted(range(len(strides)), key=lambda dim: -strides[dim]))


def free_arrays(sdfg: SDFG, rules: Rules | None = None) -> dict[str, set[Order]]:
    """The arrays whose layout may change, with the orders in which maps walk them."""
    found = {}
    used = {node.data for state in sdfg.states() for node in state.data_nodes()}
    used -= rules.kept_arrays(Region(sdfg)) if rules else set()
    for name in sorted(used & sdfg.arrays.keys()):
        if len(sdfg.arrays[name].shape) > 1:
            try:
                check_layout_is_free(sdfg, name)
            except Illegal:
                continue
            found[name] = _walked_orders(sdfg, name)
    return found


def _walked_orders(sdfg: SDFG, name: str) -> set[Order]:
    """For each access, the array's dimensions sorted by how fast their indices change."""
    orders = set()
    for owner, alias, dims in aliases(sdfg, name):
        for state in owner.states():
            for edge in state.edges():
                node = edge.dst if isinstance(edge.src, nodes.EntryNode) else edge.src
                if edge.data.data != alias or isinstance(node, nodes.EntryNode | nodes.ExitNode):
                    continue
                loops = _enclosing_loops(state, node)
                speed = dict.fromkeys(range(len(sdfg.arrays[name].shape)), -1)
                for dim, (first, _, _) in zip(dims, edge.data.subset.ndrange(), strict=True):
                    used = affine.names(affine.parse(first))
                    if dim is not None:
                        speed[dim] = max((i for i, p in enumerate(loops) if p in used), default=-1)
                if max(speed.values()) >= 0:
                    orders.add(tuple(sorted(speed, key=speed.__getitem__)))
    return orders


def _enclosing_loops(state: Any, node: nodes.Node) -> list[str]:
    """The loop variables and map parameters around a node, outermost first."""
    names: list[str] = []
    while (node := state.entry_node(node)) is not None:
        names = [*getattr(node.map, "params", ()), *names] if hasattr(node, "map") else names
    block = state
    while not isinstance(block := block.parent_graph, SDFG):
        names.insert(0, getattr(block, "loop_variable", ""))
    return (
        names
        if block.parent is None
        else _enclosing_loops(block.parent, block.parent_nsdfg_node) + names
    )
