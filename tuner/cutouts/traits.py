"""What a region is made of, apart from names, sizes and numbers: the basis of similarity."""

import collections
import re
from collections.abc import Mapping
from typing import Any

from dace import nodes
from dace.sdfg.state import AbstractControlFlowRegion, ConditionalBlock, LoopRegion

from tuner import dace_quirks
from tuner.cutouts.regions import Region
from tuner.cutouts.signature import walks

Traits = Mapping[str, int]

_OPERATIONS = re.compile(r"\*\*|[-+*/%<>]|\bif\b|(?<![\w])[a-z]\w*(?=\()")


def traits(region: Region) -> Traits:
    """How often each kind of map, access, operation and control flow occurs.

    Pattern libraries hold these names, so changing one makes stored patterns seem further away.
    """
    found: collections.Counter[str] = collections.Counter()
    if isinstance(region.block, AbstractControlFlowRegion):
        for block in region.block.all_control_flow_regions():
            if isinstance(block, LoopRegion | ConditionalBlock):
                found["loop" if isinstance(block, LoopRegion) else "branch"] += 1
    for node, state in region.nodes():
        if isinstance(node, nodes.MapEntry):
            found[f"map of rank {len(node.map.params)}"] += 1
            found.update(_accesses(state, node))
        elif isinstance(node, nodes.NestedSDFG):
            found.update(traits(Region(node.sdfg)))
        elif isinstance(node, nodes.LibraryNode):
            found[type(node).__name__] += 1
        elif isinstance(node, nodes.Tasklet):
            found.update(set(_OPERATIONS.findall(node.code.as_string or "")))
    return dict(found)


def similarity(one: Traits, two: Traits) -> float:
    """From 0 for nothing in common to 1 for the same traits."""
    shared = sum(min(count, two.get(name, 0)) for name, count in one.items())
    either = sum(one.values()) + sum(two.values()) - shared
    return shared / either if either else 1.0


def _accesses(state: Any, entry: nodes.MapEntry) -> list[str]:
    return [
        f"{'add' if memlet.wcr else 'write' if write else 'read'} "
        f"{dace_quirks.type_name(state.sdfg.arrays[memlet.data].dtype)}{list(map(list, walk))}"
        for memlet, write, walk in walks(state, entry)
        if any(walk)
    ]
