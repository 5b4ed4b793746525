"""The stage for maps that were all written for another layout than the arguments have.

Turned one by one they gain little, since their temporaries then lie the wrong way. Turned together
and early, they fuse along the slowest dimension, and the temporaries follow them.
"""

from collections.abc import Iterator, Sequence

from dace import SDFG

from tuner.cutouts.regions import Region, top_level_maps
from tuner.stages.draft import Editor
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.lift import shell
from tuner.transforms.graph.nests.model import Nest

#: An array and one of its dimensions.
_Axis = tuple[str, int]


def follow_arguments(editor: Editor) -> None:
    for region in editor.places("permute", "state"):
        entries = [e for e in top_level_maps(region.state) if len(e.map.params) > 1]
        if len(entries) < 2:
            continue
        nests = [shell(region.state, entry) for entry in entries]
        orders = _orders(region.sdfg, nests)
        if (
            all(order and order[-1] != len(order) - 1 for order in orders)
            and not any(access.wcr for nest in nests for access in nest.iteration)
            and editor.choose("memory order", [True, False], region)
        ):
            for entry, order in zip(entries, orders, strict=True):
                editor.attempt("permute", Region(region.state, entry), order)


def _orders(sdfg: SDFG, nests: Sequence[Nest]) -> list[list[int] | None]:
    """Each map's dimensions from the slowest to the fastest in the arguments, where that is known.

    A temporary hands the strides on to the maps that use no argument.
    """
    known: dict[_Axis, int] = {
        (name, dim): abs(int(stride))
        for name, desc in sdfg.arrays.items()
        for dim, stride in enumerate(map(affine.parse, desc.strides))
        if not desc.transient and stride.is_Integer
    }
    orders: list[list[int] | None] = [None] * len(nests)
    for number in [*range(len(nests)), *reversed(range(len(nests)))]:
        axes = [list(_axes(nests[number], param)) for param in nests[number].params]
        strides = [max((known.get(axis, 0) for axis in each), default=0) for each in axes]
        if orders[number] is None and all(strides):
            orders[number] = sorted(range(len(axes)), key=strides.__getitem__, reverse=True)
            known = {a: s for each, s in zip(axes, strides, strict=True) for a in each} | known
    return orders


def _axes(nest: Nest, param: str) -> Iterator[_Axis]:
    for access in nest.iteration:
        for dim, index in enumerate(access.index):
            if param in affine.names(index):
                yield access.data, dim
