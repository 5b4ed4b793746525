"""Tile sizes."""

import itertools

from tuner.cutouts.cut import Cutout
from tuner.cutouts.signature import walks
from tuner.measure import machine
from tuner.transforms.gpu import kernels
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.lift import box
from tuner.transforms.graph.tile import TILE
from tuner.tuners.base import CutoutTuner

_EDGES = (8, 16, 32, 64, 128, 256)


class MapTilingTuner(CutoutTuner):
    """Tiles each map. A configuration is a size per dimension; 1 is no tiling, 0 all of it."""

    rewrite = staticmethod(TILE)

    def space(self, cutout: Cutout) -> list[list[int]]:
        """Tiles that fit the second-level cache, over the dimensions along which memory runs."""
        state, entry = cutout.region.state, cutout.region.map_entry
        assert entry is not None
        extents = [cutout.value(affine.iterations(b)) or 0 for b in box(entry.map.range)]
        if kernels.is_kernel(state, entry):
            return _per_thread(extents) if kernels.is_plain(state, entry) else []
        arrays = {}
        contiguous: set[int] = set()
        for memlet, _, walk in walks(state, entry):
            desc = arrays[memlet.data] = state.sdfg.arrays[memlet.data]
            for params, stride in zip(walk, desc.strides, strict=True):
                contiguous.update(params if stride == 1 else ())
        point_bytes = max(1, sum(desc.dtype.bytes for desc in arrays.values()))
        small, large = (machine.cache_bytes(level) // point_bytes for level in (1, 2))
        rank = len(extents)
        if rank == 1:
            sizes = {2 ** (points.bit_length() - 1) for points in (max(small, 2), max(large, 2))}
            return [[size] for size in sorted(sizes) if size < extents[0]]

        shapes = [(edge, edge) for edge in _EDGES] + [(8, 64), (64, 8), (16, 256), (128, 32)]
        crossed = list(itertools.combinations(sorted(contiguous), 2))[:2]
        configs = []
        for pair in crossed or [(rank - 2, rank - 1)]:
            for shape in shapes:
                if shape[0] * shape[1] <= large:
                    tiled = dict(zip(pair, shape, strict=True))
                    configs.append([tiled.get(d, int(d < pair[1])) for d in range(rank)])
        if rank > 2:
            edges = [edge for edge in (4, *_EDGES) if edge * edge * extents[-1] <= large]
            configs += [[*[1] * (rank - 3), edge, edge, 0] for edge in edges]
        clamped = [
            tuple(
                0 if size >= max(extent, 2) else size
                for size, extent in zip(c, extents, strict=True)
            )
            for c in configs
        ]
        return [list(config) for config in dict.fromkeys(clamped) if max(config) > 1]


def _per_thread(extents: list[int]) -> list[list[int]]:
    """In a kernel a tile is one thread's work: a few rows, and few items along x, since a warp
    then no longer reads adjacent elements."""
    x = len(extents) - 1
    tiles = [{dim: size} for dim in range(x)[-2:] for size in (2, 4, 8)] + [{x: 2}, {x: 4}]
    tiles += [{dim: 2, dim + 1: 2} for dim in range(x)[-2:]]
    return [
        [tile.get(dim, 1) for dim in range(x + 1)]
        for tile in tiles
        if all(size < extents[dim] for dim, size in tile.items())
    ]
