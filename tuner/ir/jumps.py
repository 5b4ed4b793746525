"""The edges between the blocks of a region, as the jumps that DaCe generates for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dace import SDFG
from dace.sdfg.state import ControlFlowRegion


@dataclass(frozen=True)
class Jump:
    #: None for a block's last jump, which is taken if no other is.
    condition: str | None
    assignments: Mapping[str, str]
    #: None for one that leaves the region.
    target: Any


def jumps_of(region: ControlFlowRegion) -> dict[Any, list[Jump]]:
    """For each block that can be reached, from the first on, in the order of their tests."""
    found: dict[Any, list[Jump]] = {}
    waiting = [region.start_block] if region.nodes() else []
    while waiting:
        if (block := waiting.pop()) is not None and block not in found:
            found[block] = _leaving(region.out_edges(block))
            waiting += [jump.target for jump in reversed(found[block])]
    return found


def _leaving(edges: list[Any]) -> list[Jump]:
    """DaCe tests the first edge without a condition last."""
    default = next((edge for edge in edges if edge.data.is_unconditional()), None)
    found: list[Jump] = []
    for edge in sorted(edges, key=lambda edge: edge is default):
        if edge.data.is_unconditional():
            return [*found, Jump(None, edge.data.assignments, edge.dst)]
        found.append(Jump(edge.data.condition.as_string, edge.data.assignments, edge.dst))
    return [*found, Jump(None, {}, None)]


def is_line(jumps: Mapping[Any, list[Jump]]) -> bool:
    """Whether each block runs once, after the one before it."""
    targets = [jump.target for own in jumps.values() for jump in own]
    return targets == [*jumps, None][1:]


def has_jumps(sdfg: SDFG) -> bool:
    regions = sdfg.all_control_flow_regions(recursive=True)
    return not all(is_line(jumps_of(r)) for r in regions if isinstance(r, ControlFlowRegion))
