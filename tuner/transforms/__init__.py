"""Rewrites, each with a legality check that holds for every input. Nothing here measures."""

from collections.abc import Callable
from typing import Any

from tuner.cutouts.regions import Region
from tuner.transforms.fuse_on_the_fly import fuse_on_the_fly
from tuner.transforms.fuse_subgraph import fuse_subgraph
from tuner.transforms.layout import lay_out
from tuner.transforms.permute import permute
from tuner.transforms.tile import tile

#: Changes a region according to a JSON configuration, or raises `Illegal`.
Transform = Callable[[Region, Any], None]

#: Saved reports refer to these names and configurations, so neither may change its meaning.
TRANSFORMS: dict[str, Transform] = {
    "tile": tile,
    "permute": permute,
    "lay_out": lay_out,
    "fuse_on_the_fly": fuse_on_the_fly,
    "fuse_subgraph": fuse_subgraph,
}
