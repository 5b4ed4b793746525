"""Sums that need no atomics."""

from collections.abc import Iterable
from typing import Any

import dace
from dace import nodes


def drop_atomics(edges: Iterable[Any], arrays: set[str]) -> None:
    """Mark these edges' sums into the arrays, and those in sequential calls behind them."""
    for edge in (edge for edge in edges if edge.data.data in arrays):
        edge.data.wcr_nonatomic = edge.data.wcr is not None
        if isinstance(edge.src, nodes.NestedSDFG):
            inner = edge.src.sdfg
            inside = [node for node, _ in inner.all_nodes_recursive()]
            if all(
                node.schedule == dace.ScheduleType.Sequential
                for node in inside
                if isinstance(node, nodes.MapEntry)
            ):
                drop_atomics([e for s in inner.states() for e in s.edges()], {edge.src_conn})
