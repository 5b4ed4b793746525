"""What a graph's outline leaves out, and what makes it another program all the same.

The outline interprets the kinds of nodes and data that are listed here. Of any other kind every
setting counts, as it stands.
"""

from collections.abc import Container
from typing import Any

from dace import Memlet, SDFGState, data, nodes

from tuner.cutouts import terms
from tuner.cutouts.terms import Term

_KNOWN_NODES = (
    *(nodes.AccessNode, nodes.Tasklet, nodes.NestedSDFG),
    *(nodes.MapEntry, nodes.MapExit, nodes.ConsumeEntry, nodes.ConsumeExit),
)
_KNOWN_DATA = (data.Scalar, data.Array, data.ArrayView, data.ArrayReference, data.Stream)
#: These do not reach the generated code, or the outline has them in the memlets.
_IRRELEVANT = frozenset({"guid", "label", "name", "debuginfo", "in_connectors", "out_connectors"})


def of_node(state: SDFGState, node: nodes.Node, known: Container[str]) -> Term:
    """Empty where the outline says all."""
    if type(node) not in _KNOWN_NODES:
        return _left_out(node, known)
    found: list[Term] = [tiles for edge in state.in_edges(node) if (tiles := own_tiles(edge))]
    if not isinstance(node, nodes.AccessNode):
        return tuple(sorted(found, key=str))
    for edge in state.in_edges(node):
        if edge.dst_conn == "set":
            found.append("set")
        elif getattr(edge.src, "data", None) == node.data and edge.data.other_subset is not None:
            # Either subset of a copy within one array can be its source.
            is_forward = edge.data.get_src_subset(edge, state) == edge.data.subset
            found += [] if is_forward else ["backward"]
    return tuple(sorted(found, key=str))


def tile_sizes(memlet: Memlet) -> tuple[str, ...]:
    """Empty unless a range takes several elements at each step, as `0:16:8:2` does."""
    subsets = memlet.subset, memlet.other_subset
    sizes = [size for subset in subsets for size in getattr(subset, "tile_sizes", ())]
    return tuple(map(str, sizes)) if any(size != 1 for size in sizes) else ()


def own_tiles(edge: Any) -> tuple[str, ...]:
    """The tiles of a tasklet or a copy. Those on other edges are only DaCe's summary of a scope."""
    ends = edge.src, edge.dst
    is_copy = all(isinstance(end, nodes.AccessNode) for end in ends)
    is_own = is_copy or any(isinstance(end, nodes.Tasklet) for end in ends)
    return tile_sizes(edge.data) if is_own else ()


def of_data(name: str, desc: data.Data) -> Term:
    """A member is known by its whole name, which alone ties it to its structure."""
    if "." in name:
        return name
    return () if type(desc) in _KNOWN_DATA else _left_out(desc, ())


def _left_out(element: Any, known: Container[str]) -> Term:
    found: list[Term] = []
    for prop, value in element.properties():
        if prop.attr_name not in _IRRELEVANT and value is not prop.default:
            term = terms.setting(value, known)
            is_skipped = prop.attr_name in terms.IGNORED or value is None or not term
            if is_skipped and term != terms.default_term(prop) and (value or prop.default):
                found.append((prop.attr_name, term))
    kind = type(element)
    if not kind.__module__.startswith("dace."):
        # Another package's class may share its name with others, and keep plain attributes.
        plain = {name: value for name, value in vars(element).items() if name[0] != "_"}
        found += [kind.__module__, kind.__qualname__, terms.setting(plain, known)]
    return tuple(found)
