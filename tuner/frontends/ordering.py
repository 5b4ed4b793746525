"""Keeps DaCe's simplification from moving a read behind the write that overwrites it.

DaCe fuses the states of `a[0], a[5] = a[5], a[0]` though nothing then orders the second read before
the first write.
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import networkx as nx
from dace import SDFGState, subsets
from dace.transformation.interstate import StateFusion


@contextlib.contextmanager
def reads_before_writes() -> Iterator[None]:
    allows = StateFusion.can_be_applied

    def can_be_applied(fusion: StateFusion, *args: Any, **kwargs: Any) -> bool:
        return allows(fusion, *args, **kwargs) and _is_ordered(
            fusion.first_state, fusion.second_state
        )

    with mock.patch.object(StateFusion, "can_be_applied", can_be_applied):
        yield


def _is_ordered(first: SDFGState, second: SDFGState) -> bool:
    """Whether each write in the second state depends on the reads of its elements in the first."""
    sources = set(second.source_nodes())
    for written in second.data_nodes():
        reads = [
            edge
            for node in first.data_nodes()
            if node.data == written.data
            for edge in first.out_edges(node)
            if not edge.data.is_empty()
        ]
        for write in second.in_edges(written) if reads else ():
            before = nx.ancestors(second.nx, write.src) | {write.src}
            needed = {getattr(node, "data", None) for node in before & sources} - {None}
            for read in reads:
                after = nx.descendants(first.nx, read.dst) | {read.dst}
                if needed & {getattr(node, "data", None) for node in after}:
                    continue
                parts = (
                    read.data.get_src_subset(read, first),
                    write.data.get_dst_subset(write, second),
                )
                if None in parts or subsets.intersects(*parts) is not False:
                    return False
    return True
