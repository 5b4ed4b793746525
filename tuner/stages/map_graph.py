"""The top-level maps of a state, and how they are connected."""

from dataclasses import replace

from tuner.cutouts.liveness import Liveness
from tuner.cutouts.regions import Region, top_level_maps
from tuner.cutouts.signature import map_signature
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.model import LiftedState, Nest


class MapGraph:
    """Maps go by their numbers in configurations. Trying fusions here adds unused scalars to the
    region's SDFG, so it must be a copy."""

    def __init__(self, region: Region) -> None:
        self.arrays = region.sdfg.arrays
        self.entries = top_level_maps(region.state)
        self.private = Liveness(region.sdfg).private(region)
        self.signatures = [map_signature(region.state, entry) for entry in self.entries]
        self._plan = lift(region.state)
        number = {entry: i for i, entry in enumerate(self.entries)}
        #: In execution order.
        self.nests = {number[i.entry]: i for i in self._plan.items if isinstance(i, Nest)}
        self.reads = {n: {a.root for a in i.accesses if not a.write} for n, i in self.nests.items()}
        self.writes = {n: {a.root for a in i.accesses if a.write} for n, i in self.nests.items()}
        order = list(self.nests)
        self.consumers = {
            n: [later for later in order[i + 1 :] if self.writes[n] & self.reads[later]]
            for i, n in enumerate(order)
        }

    def plan(self) -> LiftedState:
        return replace(self._plan, items=list(self._plan.items))
