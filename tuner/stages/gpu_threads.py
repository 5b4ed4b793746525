"""The stages that give a kernel's iterations to threads, starting from what its accesses say."""

import collections
import math
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.cutouts.cut import evaluate
from tuner.cutouts.regions import Region
from tuner.measure import device
from tuner.stages import kernel_shapes
from tuner.stages.draft import Editor
from tuner.stages.layouts import free_arrays
from tuner.stages.stages import lay_out_padded
from tuner.transforms.gpu import kernels
from tuner.transforms.gpu.launch import threads_of
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.lift import nest_or_shell
from tuner.transforms.graph.nests.model import Nest, descend, locals_in, ops_in

#: About the threads that a large card runs at once. With fewer, each should keep to one item.
_RESIDENT = 250_000
#: Unrolling more operations than this takes long to compile, and spills registers.
_UNROLLED = 1000
#: From about this many operations on, a kernel needs so many registers that a limit matters.
_HEAVY = 24

Symbols = Mapping[str, Any]


def uncoalesced(region: Region) -> list[str]:
    """The arrays in which the threads of a plain kernel's warp do not use adjacent elements."""
    nest, arrays = nest_or_shell(region.state, region.map_entry, loops=True), region.sdfg.arrays
    own = locals_in(nest)
    accesses = [a for op in ops_in(nest) for a in op.accesses if a.data not in own]
    return sorted(
        {
            access.data
            for access in (accesses if kernels.is_plain(region.state, nest.entry) else [])
            for index, stride in zip(access.index, arrays[access.data].strides, strict=True)
            if nest.params[-1] in affine.names(index) and stride != 1
        }
    )


class _Kernel:
    """How the threads of a kernel move through memory."""

    def __init__(self, editor: Editor, region: Region, symbols: Symbols) -> None:
        self.region, self._editor = region, editor
        self.nest = nest_or_shell(region.state, region.map_entry, loops=True)
        nest, known = self.nest, dict(symbols) | region.sdfg.constants
        self.name = min((a.root for a in nest.crossing if a.write), default=nest.entry.label)
        self.extents = [evaluate(affine.iterations(bounds), known) for bounds in nest.ranges]
        self.threads = math.prod(extent or 1 for extent in self.extents)
        self.operations = len(ops_in(nest))
        self.has_loops = sum(isinstance(item, Nest) for item in descend(nest)) > 1
        own = locals_in(nest)
        self.accesses = [a for op in ops_in(nest) for a in op.accesses if a.data not in own]

    def choose(self, what: str, options: list[Any]) -> Any:
        return self._editor.choose(what, options, self.region, self.name)

    def coalescing(self, dim: int, free: set[str]) -> float:
        """The accesses that a dimension moves by one element, less those that it makes jump.

        An array whose layout can still follow for free counts little.
        """
        score = 0.0
        for access in set(self.accesses):
            desc = self.region.sdfg.arrays[access.data]
            weight = (0.1 if access.data in free else 1) * (1.5 if access.write else 1)
            for index, stride in zip(access.index, desc.strides, strict=True):
                if self.nest.params[dim] in affine.names(index):
                    score += weight if stride == 1 else -weight
        return score

    def reuse(self, dim: int) -> int:
        """How many of a thread's loads its two next neighbours along a dimension make too."""
        param = self.nest.params[dim]
        loads = {(a.data, a.index) for a in self.accesses if not a.write and a.is_point}
        shifts = [{param: affine.parse(param) + distance} for distance in (1, 2)]
        return sum(
            (name, tuple(affine.substitute(e, shift) for e in index)) in loads
            for name, index in loads
            for shift in shifts
            if any(map(affine.names, index))
        )


def _kernels(editor: Editor, symbols: Symbols) -> Iterator[_Kernel]:
    for region in editor.regions("map"):
        place = region.state, region.map_entry
        if kernels.is_kernel(*place) and kernels.is_plain(*place):
            yield _Kernel(editor, region, symbols)


def choose_x(editor: Editor, symbols: Symbols) -> None:
    """Which dimension is x, and then the layouts in which neighbouring threads meet."""
    temporaries = {
        region.sdfg: {
            n for n in free_arrays(region.sdfg, editor.rules) if region.sdfg.arrays[n].transient
        }
        for region in editor.places("lay_out", "program")
    }
    for kernel in _kernels(editor, symbols):
        dims = range(len(kernel.extents))
        free = temporaries.get(kernel.region.sdfg, set())
        scores = sorted(((kernel.coalescing(dim, free), dim) for dim in dims), reverse=True)
        # A dimension that jumps wherever the best one is coalesced is not worth a build.
        best = scores[0][0]
        choices = [dim for score, dim in scores[:2] if best <= 0 or score > -0.99 * best]
        orders = [(*(d for d in dims if d != x), x) for x in choices]
        if len(dims) > 2:
            orders.append((*orders[0][:-3], orders[0][-2], orders[0][-3], orders[0][-1]))
        orders = editor.options("permute", kernel.region, orders, tuple(dims))
        if (order := kernel.choose("order", orders)) != tuple(dims):
            editor.attempt("permute", kernel.region, order)
    votes: dict[tuple[Any, str], collections.Counter[int]] = collections.defaultdict(
        collections.Counter
    )
    for kernel in _kernels(editor, symbols):
        for access in kernel.accesses:
            for dim, index in enumerate(access.index):
                if kernel.nest.params[-1] in affine.names(index):
                    votes[kernel.region.sdfg, access.data][dim] += 1
    for region in editor.places("lay_out", "program"):
        _lay_out(editor, region, {n: v for (owner, n), v in votes.items() if owner is region.sdfg})


def _lay_out(editor: Editor, region: Region, votes: dict[str, collections.Counter[int]]) -> None:
    """An argument needs two more copies, so by default it keeps its layout."""
    sdfg, layouts = region.sdfg, {}
    for name in free_arrays(sdfg, editor.rules).keys() & votes.keys():
        desc, ((fastest, _),) = sdfg.arrays[name], votes[name].most_common(1)
        if desc.strides[fastest] != 1 and kernels.is_on_device(desc):
            # What a thread loops over goes first, so that a warp reads one row of it at a time.
            others = [dim for dim in range(len(desc.shape)) if dim != fastest]
            others.sort(key=lambda dim: desc.strides[dim] != 1)
            layouts[name] = {"order": [*others, fastest], "pad": 0}
    # One array among several that are not coalesced changes little, so they go together.
    chosen: dict[str, Any] = {}
    for role, is_transient in (("temporaries", True), ("arguments", False)):
        own = {n: layouts[n] for n in sorted(layouts) if sdfg.arrays[n].transient == is_transient}
        if own and editor.choose("layout", [is_transient, not is_transient], of=role):
            chosen |= own
    if chosen:
        lay_out_padded(editor, region, chosen)


def choose_items(editor: Editor, symbols: Symbols) -> None:
    """Several rows for each thread of a stencil; else two items, to keep more loads in flight."""
    for kernel in _kernels(editor, symbols):
        x = len(kernel.extents) - 1
        rows = max(range(x), key=lambda dim: (kernel.reuse(dim), -dim), default=x)
        options: list[tuple[int, int] | None] = [(x, 2), None, (x, 4)]
        if rows != x:
            options = [(rows, 2), None, (rows, 4), (x, 2)]
        if rows != x and kernel.reuse(rows):
            options = [(rows, 4), (rows, 8), (rows, 2), None, (x, 2)]
        if kernel.has_loops:
            options = [None, options[0]]
        fitting = [
            option
            for option in options
            if option is None
            or (
                kernel.threads >= _RESIDENT * option[1]
                and kernel.operations * option[1] <= _UNROLLED
                and (kernel.extents[option[0]] or 0) >= option[1] * (128 if option[0] == x else 2)
            )
        ]
        fitting = editor.options("coarsen", kernel.region, fitting)
        if items := kernel.choose("items per thread", fitting):
            editor.attempt("coarsen", kernel.region, items)


def choose_launch(editor: Editor, symbols: Symbols) -> None:
    limits = device.limits()
    for region in editor.places("launch", "map"):
        state, entry = region.state, region.map_entry
        if not kernels.is_kernel(state, entry):
            continue
        kernel = _Kernel(editor, region, symbols)
        own: list[dict[str, Any]] = [{}]
        if kernels.is_plain(state, entry):
            shapes = kernel_shapes.blocks(kernel.extents, limits)[:6]
            if kernel.threads < _RESIDENT / 8:
                # Small blocks spread few threads over more multiprocessors.
                shapes = sorted(kernel_shapes.blocks(kernel.extents, limits), key=math.prod)[:3]
            own = [{"block": shape} for shape in shapes]
        for shape in list(own) if kernel.operations >= _HEAVY else []:
            threads = math.prod(shape["block"]) if shape else threads_of(state, entry)
            own += [shape | limit for limit in kernel_shapes.register_limits(threads, limits)]
        by_block = collections.defaultdict(list)
        for config in editor.configs("launch", region, own):
            block = tuple(config.pop("block", ()))
            by_block[block].append(tuple(config.items()))
        if by_block:
            block = kernel.choose("block", list(by_block))
            config = {"block": block} if block else {}
            config |= dict(kernel.choose("registers", by_block[block]))
            if config:
                editor.attempt("launch", region, config)
