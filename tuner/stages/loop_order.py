"""The stage that arranges each map's loops, starting from what its accesses suggest."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from tuner.cutouts.cut import evaluate
from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.measure import machine
from tuner.stages.draft import Editor
from tuner.transforms.graph.block import inside_out_maps
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.lift import lift
from tuner.transforms.graph.nests.model import Nest, Op, descend
from tuner.transforms.graph.nests.strides import Strides, innermost
from tuner.transforms.graph.split_recurrences import independent_work

#: Below this many operations, starting the threads costs more than they save.
_PARALLEL_WORK = 40_000
_UNKNOWN_EXTENT = 16


def arrange_maps(editor: Editor, symbols: Mapping[str, Any], exact: bool) -> None:
    functions = []
    for region in editor.regions("map"):
        if editor.rules.kept(region):
            continue
        try:
            profile = _Profile(region, symbols)
        except Illegal:
            continue

        def choose(what: str, options: list[Any], p: _Profile = profile, r: Region = region) -> Any:
            return editor.choose(what, options, r, p.name)

        if not (exact and profile.has_atomics):
            if order := choose("order", editor.options("permute", region, profile.orders())):
                editor.attempt("permute", region, order)
                profile = _Profile(region, symbols)
            if (
                profile.may_split
                and editor.rules.allows("split_recurrences", region)
                and choose("split recurrences", [True, False])
                and editor.attempt("split_recurrences", region)
            ):
                profile = _Profile(region, symbols)
            if profile.inner and any(map(editor.rules.allows, ("block", "block_inner"))):
                _block(editor, region, profile, choose)
            elif sizes := choose("tiles", editor.options("tile", region, profile.tiles())):
                editor.attempt("tile", region, sizes)
        if not exact and _reduces_innermost(region):
            widths = editor.options("simd_reductions", region, [16, 0, 32, 8], 0)
            if lanes := choose("lanes", widths):
                editor.attempt("simd_reductions", region, lanes)
        schedules = editor.options("schedule", region, profile.schedules())
        if exact and profile.has_atomics:
            schedules = [kind for kind in schedules if kind != "parallel"]
        schedule = choose("schedule", schedules)
        if schedule:
            editor.attempt("schedule", region, schedule)
        is_parallel = schedule in (None, "parallel", "guided", "dynamic")
        if is_parallel and editor.rules.allows("outline") and choose("function", [True, False]):
            functions.append(region)
    # Last, since the other transforms open the functions of a state again.
    for region in functions:
        editor.attempt("outline", region)


def _block(editor: Editor, region: Region, profile: "_Profile", choose: Any) -> None:
    blocks = choose("block", editor.options("block", region, profile.blocks()))
    if blocks is not None:
        others = [dim for dim in range(len(profile.extents)) if dim != blocks[0]]
        seconds = editor.configs("block", region, [(d, n) for d in others[-1:] for n in (4, 2)])
        if rows := choose("second block", [0, *(size for _, size in seconds)]):
            editor.attempt("block", region, [others[-1], rows])
        editor.attempt("block", region, blocks)
    sizes = editor.options("block_inner", region, [256, 16, 32, 8, 0], 0)
    if profile.inside_out and (size := choose("inner block", sizes)):
        editor.attempt("block_inner", region, size)


def _reduces_innermost(region: Region) -> bool:
    with contextlib.suppress(Illegal):
        nest = lift(region.state, loops=True).nest(region.map_entry)
        return any(
            access.wcr and access.whole == access.ranges
            for inner, _ in innermost(nest)
            for access in inner.iteration
        )
    return False


class _Profile:
    """How a map's innermost loops move through memory."""

    def __init__(self, region: Region, symbols: Mapping[str, Any]) -> None:
        self._sdfg = region.sdfg
        self._symbols = dict(symbols) | region.sdfg.constants
        nest = self._nest = lift(region.state, loops=True).nest(region.map_entry)
        self.name = min((a.root for a in nest.crossing if a.write), default=nest.entry.label)
        self.extents = [self._extent(bounds) for bounds in nest.ranges]
        self.has_atomics = any(access.wcr for access in nest.iteration)
        self._strides = Strides(region.sdfg, nest)
        self.inner = self._strides.inner
        self.inside_out = inside_out_maps(region.sdfg, nest)
        self.work = sum(
            math.prod(self._extent(bounds) for each in around for bounds in each.ranges)
            * sum(8 if isinstance(op, Op) and not op.is_python else 1 for op in loop.body)
            for loop, around in innermost(nest)
        )

    def _extent(self, bounds: affine.Bounds) -> int:
        return max(1, evaluate(affine.iterations(bounds), self._symbols) or _UNKNOWN_EXTENT)

    @property
    def may_split(self) -> bool:
        """Where the map itself runs along memory, a block fills the SIMD registers instead."""
        return not self._strides.is_inside_out and bool(independent_work(self._sdfg, self._nest))

    @property
    def _shares_a_matrix(self) -> bool:
        """Whether all iterations read the same array in two or more inner loops."""
        own = set(self._nest.params)
        return any(
            len(names) > 1 and names.isdisjoint(own)
            for loop in self.inner
            for access in loop.iteration
            if access.data not in self._nest.locals
            for names in [set().union(*map(affine.names, access.index))]
        )

    def orders(self) -> list[tuple[int, ...] | None]:
        dims = range(len(self.extents))
        to_end = [(*(d for d in dims if d != last), last) for last in dims]
        to_front = [(first, *(d for d in dims if d != first)) for first in dims]
        orders = [to_end[self._strides.best_dimension], to_end[-1], *to_end[-2:-1], *to_front[1:2]]
        return [None if order == to_end[-1] else order for order in orders]

    def tiles(self) -> list[tuple[int, ...] | None]:
        """Square tiles where arrays run along different dimensions; else strips of long rows."""
        params, rank = self._nest.params, len(self.extents)
        crossed = [
            d for d in range(rank - 1) if self._strides.near[params[d]] and self.extents[d] > 32
        ]
        if crossed and self._strides.far[params[-1]]:
            pair = (crossed[-1], rank - 1)
            return [
                *(tuple(e if d in pair else 1 for d in range(rank)) for e in (16, 32, 8, 64)),
                None,
            ]
        if rank > 2:
            edges = tuple(edge for edge in (16, 32) if edge < self.extents[-2])
            return [None, *((*[1] * (rank - 3), edge, edge, 0) for edge in edges)]
        return [None, (32, 512)] if rank == 2 and self.extents[1] > 1024 else [None]

    def blocks(self) -> list[tuple[int, int] | None]:
        """Long blocks where they make accesses contiguous; short ones to overlap recurrences."""
        dim = self._strides.best_dimension
        is_serial = any(loop.form in ("up", "down") for loop in self.inner)
        sizes: list[int | None] = [None, 8, 4, 16, 32]
        if self._strides.is_inside_out:
            sizes = [256, 1024, 64, 32, None] if is_serial else [32, 64, 16, 256, 8, None]
        elif is_serial:
            return self._blocks_of_recurrences()
        elif self._shares_a_matrix:
            sizes = [4, None, 8, 2]
        return [self._block(dim, size) for size in sizes]

    def _block(self, dim: int, size: int | None) -> tuple[int, int] | None:
        extent = self.extents[dim]
        most = extent if len(self.extents) > 1 else -(-extent // 2)
        return None if size is None or most < 2 else (dim, min(size, most))

    def _blocks_of_recurrences(self) -> list[tuple[int, int] | None]:
        """Recurrences that run along memory side by side each stream through every array.

        Prefetchers follow about a dozen streams, and one in a page. So few columns go together,
        and they lie far apart.
        """
        near = self._strides.best_dimension
        long = [d for d, extent in enumerate(self.extents) if extent >= 8 * machine.threads()]
        far = min(long, default=near)
        arrays = {access.root for access in self._nest.crossing if not access.is_point}
        size = 8 if len(arrays) <= 2 else 4 if len(arrays) == 3 else 2
        blocks = [(far, size), (near, None), (far, 2 * size), (far, max(2, size // 2)), (near, 8)]
        return [self._block(*block) for block in (*blocks, (near, 16))]

    def schedules(self) -> list[str | None]:
        """None leaves the map as it is."""
        if self.work < _PARALLEL_WORK:
            return ["sequential", None]
        options: list[str | None] = [None]
        options += ["sequential"] if self.work < 100 * _PARALLEL_WORK or self.has_atomics else []
        options += (
            ["collapse"]
            if len(self.extents) > 1 and self.extents[0] < 8 * machine.threads()
            else []
        )
        loops = [item for item in descend(self._nest) if isinstance(item, Nest)]
        outer = {param for loop in loops for param in loop.params}
        is_uneven = any(
            loop.limits or any(affine.names(e) & outer for bounds in loop.ranges for e in bounds)
            for loop in loops
        )
        return options + (["guided", "dynamic"] if is_uneven else [])
