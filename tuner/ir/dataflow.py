"""A state as statements of the tree, in the order in which DaCe generates its code."""

from collections.abc import Callable
from typing import Any

import dace
from dace import SDFGState, data, nodes
from dace.sdfg import utils
from dace.sdfg.graph import SubgraphView

from tuner.errors import Illegal
from tuner.ir import library_nodes
from tuner.ir.expressions import Expr, Index, cast, index
from tuner.ir.frames import Frame, count, counter, dtype_of, is_downward
from tuner.ir.tasklets import Connections, lift_tasklet
from tuner.ir.tree import Assign, Block, Loop, Statement, nested
from tuner.ir.windows import Window

_ON_THE_HOST = ("Default", "Sequential", "CPU_Multicore")


def counted(variable: str, first: Index, last: Index, step: Index) -> tuple[Loop, Index]:
    """An empty loop for a range that includes `last`, and the range's value within it."""
    if step == index(1):
        return Loop(variable, first, last + 1, Block()), index(variable)
    loop = Loop(variable, index(0), count(first, last, step), Block())
    return loop, first + index(variable) * step


class Dataflow:
    def __init__(self, state: SDFGState, lift_nested: Callable[[Frame], list[Statement]]) -> None:
        self._state, self._lift_nested = state, lift_nested
        self._children = state.scope_children()
        order = utils.dfs_topological_sort(SubgraphView(state, state.nodes()), state.source_nodes())
        self._order = {node: position for position, node in enumerate(order)}
        #: What a tasklet hands straight to another.
        self._wires: dict[Any, Window] = {}

    def lift(self, frame: Frame, entry: nodes.MapEntry | None = None) -> list[Statement]:
        found: list[Statement] = []
        for node in sorted(self._children[entry], key=self._order.__getitem__):
            if isinstance(node, nodes.AccessNode):
                found += self._copies(frame, node)
            elif isinstance(node, nodes.MapEntry):
                found += self._map(frame, node)
            elif isinstance(node, nodes.NestedSDFG):
                found += self._nested(frame, node)
            elif isinstance(node, nodes.Tasklet):
                found += lift_tasklet(frame, node, *self._connections(frame, node))
            elif isinstance(node, nodes.LibraryNode):
                inputs, outputs = self._connections(frame, node)
                if len(outputs) != 1 or outputs[0][2].wcr:
                    raise Illegal(f"the loop tree cannot open the library node {node.label}")
                operands = {name: window for name, window, _ in inputs}
                found += library_nodes.expand(frame.names, node, operands, outputs[0][1])
            elif not isinstance(node, nodes.MapExit):
                raise Illegal(f"the loop tree has no {type(node).__name__}")
        return found

    def _map(self, frame: Frame, entry: nodes.MapEntry) -> list[Statement]:
        if entry.map.schedule.name not in _ON_THE_HOST:
            raise Illegal(f"the map {entry.label} has the schedule {entry.map.schedule.name}")
        before: list[Statement] = []
        for edge in dace.sdfg.dynamic_map_inputs(self._state, entry):
            given = self._end(frame, edge, 0).first
            held = frame.names.scalar(edge.dst_conn, given.dtype)
            before.append(Assign(held, given))
            frame = frame.with_symbols({edge.dst_conn: held})
        known = {name: getattr(dace, v.dtype) for name, v in frame.symbols.items() if v.dtype}
        types = entry.new_symbols(frame.sdfg, self._state, known)
        loops = []
        for name, bounds in zip(entry.map.params, entry.map.range, strict=True):
            first, last, step = frame.indices(bounds)
            if is_downward(step):
                raise Illegal(f"the map {entry.label} counts down")
            loop, value = counted(frame.names.fresh(name), first, last, step)
            frame = frame.with_symbols({name: counter(value, dtype_of(types[name]))})
            loops.append(loop)
        body = Block(tuple(self.lift(frame, entry)))
        if any(bound.arrays & body.writes for loop in loops for bound in loop.expressions):
            raise Illegal(f"the map {entry.label} changes its own range")
        return [*before, *nested(loops, body)]

    def _nested(self, frame: Frame, node: nodes.NestedSDFG) -> list[Statement]:
        before: list[Statement] = []
        symbols: dict[str, Expr] = {}
        for name, given in node.symbol_mapping.items():
            if name not in node.sdfg.symbols:
                continue
            dtype = dtype_of(node.sdfg.symbols[name])
            value = frame.value(dace.symbolic.symstr(given))
            if {value.dtype, dtype} <= {"int32", "int64"} and not value.arrays:
                symbols[name] = counter(
                    frame.indices([dace.symbolic.pystr_to_symbolic(given)])[0], dtype
                )
            else:
                symbols[name] = held = frame.names.scalar(name, dtype)
                before.append(Assign(held, cast(value, dtype)))
        inner = Frame(node.sdfg, frame.names, frame.sizes, frame.flat, symbols, {})
        ends = [(e.dst_conn, e, 0) for e in self._state.in_edges(node)]
        ends += [(e.src_conn, e, -1) for e in self._state.out_edges(node)]
        for name, edge, end in ends:
            if not edge.data.is_empty():
                inner.windows[name] = self._passed(frame, edge, end, inner, name)
        return before + self._lift_nested(inner)

    def _passed(self, frame: Frame, edge: Any, end: int, inner: Frame, name: str) -> Window:
        """A nested SDFG is given the whole array, and its subscripts are those of the outside."""
        outside = self._state.memlet_path(edge)[end]
        node = outside.dst if end else outside.src
        if not isinstance(node, nodes.AccessNode):
            raise Illegal("a nested SDFG is wired straight to other code")
        window, desc = self._whole(frame, node), inner.sdfg.arrays[name]
        is_alike = len(desc.shape) == len(window.shape) and not desc.transient
        if is_alike and not window.is_single:
            is_alike = type(desc) is data.Array and desc.total_size != 1
            is_alike &= inner.indices(desc.strides) == list(window.strides)
        if not is_alike or dtype_of(desc.dtype) != window.first.dtype:
            raise Illegal(f"a nested SDFG sees {node.data} as another array")
        return window

    def _connections(self, frame: Frame, node: nodes.Node) -> tuple[Connections, Connections]:
        inputs = [e for e in self._state.in_edges(node) if not e.data.is_empty()]
        outputs = [e for e in self._state.out_edges(node) if not e.data.is_empty()]
        return (
            [(edge.dst_conn, self._end(frame, edge, 0), edge.data) for edge in inputs],
            [(edge.src_conn, self._end(frame, edge, -1), edge.data) for edge in outputs],
        )

    def _end(self, frame: Frame, edge: Any, end: int) -> Window:
        """What an edge reads at the start (0) of its path, or writes at the end (-1)."""
        outside = self._state.memlet_path(edge)[end]
        node, memlet = outside.dst if end else outside.src, edge.data
        if not isinstance(node, nodes.AccessNode):
            if edge not in self._wires:
                dtype = dtype_of(frame.sdfg.arrays[memlet.data].dtype)
                self._wires[edge] = Window.single(frame.names.scalar(memlet.data, dtype))
            if outside is not edge or memlet.subset.num_elements() != 1:
                raise Illegal("tasklets are wired to each other across a map, or by an array")
            return self._wires[edge]
        subset = memlet.subset if memlet.data == node.data else memlet.other_subset
        return frame.part(self._whole(frame, node), subset)

    def _whole(self, frame: Frame, node: nodes.AccessNode) -> Window:
        desc = node.desc(frame.sdfg)
        if node.setzero:
            raise Illegal(f"{node.data} is zeroed where it is allocated")
        if not isinstance(desc, data.View):
            return frame.window(node.data)
        edge = utils.get_view_edge(self._state, node)
        if edge is None:
            raise Illegal(f"it is not clear what {node.data} is a view of")
        return frame.view(self._end(frame, edge, 0 if edge.dst is node else -1), desc)

    def _copies(self, frame: Frame, node: nodes.AccessNode) -> list[Statement]:
        """Those from outside the node's map, and then those that start at the node."""
        state, found = self._state, []
        edges = [e for e in state.in_edges(node) if isinstance(e.src, nodes.EntryNode)]
        edges += [e for e in state.out_edges(node) if not isinstance(e.dst, nodes.EntryNode)]
        for edge in (edge for edge in edges if not edge.data.is_empty()):
            path = state.memlet_path(edge)
            ends = (path[0].src, path[-1].dst)
            if not all(isinstance(end, nodes.AccessNode) for end in ends):
                continue
            views = [end for end in ends if isinstance(end.desc(frame.sdfg), data.View)]
            if any(utils.get_view_edge(state, view) in path for view in views):
                continue
            subsets = edge.data.get_src_subset(edge, state), edge.data.get_dst_subset(edge, state)
            source, target = (
                frame.part(self._whole(frame, end), subset)
                for end, subset in zip(ends, subsets, strict=True)
            )
            found += library_nodes.copy(frame.names, source, target, edge.data.wcr)
        return found
