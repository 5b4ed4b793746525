"""Each motif's code before and after the steps `split_states` and `motifs`.

Running those steps again would take as long as the program is large, so the code before is looked
up in the program that was never split.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dace import SDFG, SDFGState, nodes

from tuner.cutouts import blocks
from tuner.cutouts.canonical import Dataflow
from tuner.tuners.listing import excerpt

#: A block, and which of its items are meant; None for all of it.
_Part = tuple[Any, Sequence[int] | None]


class MotifCode:
    """`splits` and `places` are from the two steps' configurations."""

    def __init__(
        self, before: SDFG, after: SDFG, splits: Sequence[Mapping[str, Any]], places: Sequence[Any]
    ) -> None:
        self._before = before
        self._groups = {tuple(split["path"]): split["groups"] for split in splits}
        self._children, self._items = functools.cache(blocks.children), functools.cache(_items)
        in_order = sorted(places, key=lambda place: place["path"])
        self._first: dict[int, tuple[Any, SDFGState]] = {}
        for place, call in zip(in_order, self._calls(after), strict=True):
            self._first.setdefault(place["recipe"], (place, call))

    def listings(self, recipe: int) -> tuple[list[str], list[str]] | None:
        """At the recipe's first place. None if that is in a nested SDFG of a split state."""
        place, call = self._first[recipe]
        *outer, start = place["path"]
        path: tuple[int, ...] = ()
        block = self._before
        for position in outer:
            index, (block, group) = self._parts(block, path)[position]
            path += (index,)
            if group is not None:
                return None
        parts = self._parts(block, path)
        run = [parts[position][1] for position in range(start, start + place["blocks"])]
        chosen = [(b, group and {self._items(b)[n] for n in group}) for b, group in run]
        return excerpt(chosen), excerpt([(call, None)], inline=True)

    def _parts(self, block: Any, path: tuple[int, ...]) -> dict[int, tuple[int, _Part]]:
        """By its position after splitting: each child's position before, and what it holds."""
        children = self._children(block)
        if isinstance(block, SDFGState):
            return {index: (index, (child, None)) for index, child in children}
        parts = (
            (index, (child, group))
            for index, child in children
            for group in self._groups.get((*path, index), [None])
        )
        return dict(enumerate(parts))

    def _calls(self, block: Any) -> Iterator[SDFGState]:
        if isinstance(block, SDFGState) and block.label.startswith("call_motif_"):
            yield block
        else:
            for _, child in blocks.children(block):
                yield from self._calls(child)


def _items(state: SDFGState) -> list[Any]:
    """Nodes, then the edges of copies, as `split.numbers` orders them without opening any map."""
    top = set(state.scope_children()[None])
    arrays = {node for node in top if isinstance(node, nodes.AccessNode)}
    copies = [
        edge
        for edge in state.edges()
        if {edge.src, edge.dst} <= arrays and not edge.data.is_empty()
        if "views" not in (edge.src_conn, edge.dst_conn)
    ]
    copies.sort(key=lambda edge: f"{edge.src.data} {edge.dst.data} {edge.data}")
    others = top - arrays
    return [node for node in Dataflow(state).order() if node in others] + copies
