"""How a map walks through memory, apart from names, sizes, offsets and arithmetic."""

from collections.abc import Iterator
from typing import Any

from dace import SDFGState, nodes

#: For each dimension of an array, the positions of the map parameters that index it.
Walk = tuple[tuple[int, ...], ...]


def walks(state: SDFGState, entry: nodes.MapEntry) -> Iterator[tuple[Any, bool, Walk]]:
    """Each memlet of one iteration, whether it writes, and how it follows the parameters."""
    reads = [(edge.data, False) for edge in state.out_edges(entry)]
    writes = [(edge.data, True) for edge in state.in_edges(state.exit_node(entry))]
    for memlet, write in reads + writes:
        if not memlet.is_empty():
            used = [
                {str(symbol) for symbol in getattr(first, "free_symbols", ())}
                for first, _, _ in memlet.subset.ndrange()
            ]
            params = list(enumerate(entry.map.params))
            yield memlet, write, tuple(tuple(i for i, p in params if p in dim) for dim in used)


def map_signature(state: SDFGState, entry: nodes.MapEntry) -> str:
    kinds = {
        f"{'add' if memlet.wcr else 'write' if write else 'read'}{walk}"
        for memlet, write, walk in walks(state, entry)
        if any(walk)
    }
    return f"{len(entry.map.params)}: {' '.join(sorted(kinds))}"
