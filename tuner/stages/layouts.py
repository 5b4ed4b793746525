"""Which arrays may get another layout, and the orders in which maps walk them."""

from typing import Any

from dace import SDFG, nodes

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.space.rules import Rules
from tuner.transforms.graph.layout import aliases, check_layout_is_free
from tuner.transforms.graph.nests import affine

Order = tuple[int, ...]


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
