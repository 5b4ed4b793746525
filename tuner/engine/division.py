"""Divide giant states before they are tuned, so that the repeats in them come out equal."""

from collections.abc import Sequence

from dace import SDFG, SDFGState, nodes

from tuner import dace_quirks
from tuner.apply.recipe import Step
from tuner.cutouts import blocks, regions
from tuner.cutouts.cut import Cutout
from tuner.cutouts.liveness import Liveness
from tuner.cutouts.regions import Region
from tuner.patterns import partition
from tuner.patterns.clusters import MOST_WEIGHT
from tuner.transforms.graph.split import split


def divide(sdfg: SDFG, cutouts: Sequence[Cutout]) -> tuple[SDFG, list[Step], Sequence[Cutout]]:
    """A copy of the program with smaller states, the step that makes it, and its cutouts.

    Where no map or state to tune lies in a giant state, all stays as it is. Cutouts keep their
    labels, and a state that is divided gives one for each of its parts.
    """
    unchanged = sdfg, list[Step](), cutouts
    if any(cutout.region.kind not in ("map", "state") for cutout in cutouts):
        return unchanged
    holders = {c.path[:-1] if c.region.map_entry else c.path: c.region.state for c in cutouts}
    giants = {path for path, state in holders.items() if _own_weight(state) > MOST_WEIGHT}
    if not giants or not partition.is_large(sdfg):
        return unchanged
    config = [
        entry for entry in partition.splits(sdfg, MOST_WEIGHT) if tuple(entry["path"]) in giants
    ]
    if not config:
        return unchanged

    divided = dace_quirks.clone(sdfg)
    like = [cutout.region for cutout in cutouts]
    before = regions.by_path(divided, like)
    step = Step("split_states", regions.address_of(Region(divided)), config)
    parts = split(Region(divided), config)
    after = {
        (r.map_entry or r.block): (r, path) for path, r in regions.by_path(divided, like).items()
    }
    liveness = {owner: Liveness(owner) for owner in divided.all_sdfgs_recursive()}
    found = []
    for cutout in cutouts:
        element = before[cutout.path].map_entry or before[cutout.path].block
        for number, part in enumerate(parts.get(element, [element])):
            region, path = after[part]
            label = cutout.label + (f" (part {number + 1})" if element in parts else "")
            found.append(Cutout(region, path, liveness[region.sdfg], name=label))
    return divided, [step], found


def _own_weight(state: SDFGState) -> int:
    """Not counting nested SDFGs, which have states of their own."""
    top = state.scope_children()[None]
    return blocks.weight(state) - sum(
        blocks.weight(n) for n in top if isinstance(n, nodes.NestedSDFG)
    )
