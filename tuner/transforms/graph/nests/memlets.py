"""The memlets of a lowered plan, in a form that DaCe validates without a warning."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import dace
from dace import Memlet, SDFGState, nodes

from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.model import BoxAccess


def memlet_of(access: BoxAccess) -> Memlet:
    return Memlet(
        data=access.data,
        subset=dace.subsets.Range(list(access.ranges)),
        volume=access.volume,
        dynamic=access.dynamic,
        wcr=access.wcr,
        wcr_nonatomic=access.nonatomic,
    )


def hull(accesses: Sequence[BoxAccess]) -> BoxAccess:
    """A box around them all. It ends with the array, or DaCe would warn of a block at the edge."""
    access, ranges = functools.reduce(_union, accesses), []
    for bounds, whole in zip(access.ranges, access.whole, strict=True):
        is_beyond = any(
            affine.at_most(end + 1, whole[0]) or affine.at_most(whole[1] + 1, end)
            for end in bounds[:2]
        )
        ranges.append(whole if is_beyond else bounds)
    is_cut = tuple(ranges) != access.ranges
    return replace(access, ranges=tuple(ranges), dynamic=access.dynamic or is_cut)


def _union(one: BoxAccess, two: BoxAccess) -> BoxAccess:
    ranges = []
    for a, b, whole in zip(one.ranges, two.ranges, one.whole, strict=True):
        low, high = affine.difference(a[0], b[0]), affine.difference(a[1], b[1])
        if low is None or high is None:
            ranges.append(whole)
        else:
            step = a[2] if a == b else affine.ONE
            ranges.append((a[0] if low <= 0 else b[0], a[1] if high >= 0 else b[1], step))
    return replace(
        one,
        ranges=tuple(ranges),
        volume=one.volume + two.volume,
        nonatomic=one.nonatomic and two.nonatomic,
        dynamic=one.dynamic or two.dynamic or (one.write and one.ranges != two.ranges),
    )


def feed_scratch(state: SDFGState, is_first_use: Callable[[str], bool]) -> None:
    """Give an empty memlet to each transient that one fused map first writes and then reads.

    DaCe takes a transient without any incoming edge for an uninitialised one.
    """
    arrays = state.sdfg.arrays
    for node in state.data_nodes():
        if state.in_degree(node) or node.setzero or not arrays[node.data].transient:
            continue
        for user in state.successors(node):
            end = state.exit_node(user) if isinstance(user, nodes.EntryNode) else user
            others = [
                other
                for other in state.predecessors(user)
                if isinstance(other, nodes.AccessNode)
                and not isinstance(arrays[other.data], dace.data.View)
                and (state.in_degree(other) or not arrays[other.data].transient)
            ]
            is_written = any(edge.data.data == node.data for edge in state.out_edges(end))
            if others and is_written and state.out_degree(node) == 1 and is_first_use(node.data):
                state.add_nedge(others[0], node, Memlet())
