"""A state as statements of the tree, in the order in which DaCe generates its code."""

from collections import ChainMap
from collections.abc import Callable
from typing import Any

import dace
from dace import SDFGState, data, nodes
from dace.sdfg import utils
from dace.sdfg.type_inference import infer_expr_type

from tuner.cutouts.regions import lines_of
from tuner.errors import Illegal
from tuner.ir import copies, dtypes, library_nodes, python_code
from tuner.ir.closing import close
from tuner.ir.expressions import Expr, cast
from tuner.ir.frames import Frame, counted, counter, dtype_of, is_downward, on_line
from tuner.ir.node_order import in_order
from tuner.ir.tasklets import Connections, lift_tasklet, require_same_type
from tuner.ir.tree import Assign, Block, Statement, nested
from tuner.ir.windows import Window
from tuner.remarks import first_line

_ON_THE_HOST = ("Default", "Sequential", "CPU_Multicore")


class StateLifter:
    def __init__(self, state: SDFGState, lift_nested: Callable[[Frame], list[Statement]]) -> None:
        self._state, self._lift_nested = state, lift_nested
        self._children = in_order(state)
        if any(not edge.data.access_policy.is_default for edge in state.edges()):
            raise Illegal("a memlet has an access policy of its own")
        #: What a tasklet hands straight to another.
        self._wires: dict[Any, Window] = {}

    def lift(self, frame: Frame, entry: nodes.MapEntry | None = None) -> list[Statement]:
        found: list[Statement] = []
        is_outermost = entry is None and frame.sdfg.parent is None
        for node in self._children[entry]:
            if not isinstance(node, nodes.Node):
                found += self._copy(frame, node)
            elif not isinstance(node, nodes.ExitNode | nodes.AccessNode):
                own = (self._open_or_close if is_outermost else self._open)(frame, node)
                lines = lines_of([node])
                if lines and isinstance(node, nodes.Tasklet | nodes.LibraryNode):
                    own = [on_line(statement, first_line(lines)) for statement in own]
                frame.shared.note_source(node, own, lines)
                found += own
        return found

    def _open_or_close(self, frame: Frame, node: nodes.Node) -> list[Statement]:
        try:
            return self._open(frame, node)
        except Illegal as reason:
            try:
                return close(frame, self._state, node)
            except Illegal as other:
                raise Illegal(f"{reason}, and {other}") from None

    def _open(self, frame: Frame, node: nodes.Node) -> list[Statement]:
        if node in frame.shared.closed:
            raise Illegal(f"{node.label} stays a call")
        if isinstance(node, nodes.MapEntry):
            return self._map(frame, node)
        if isinstance(node, nodes.NestedSDFG):
            return self._nested(frame, node)
        if isinstance(node, nodes.Tasklet):
            return lift_tasklet(frame, node, *self._connections(frame, node))
        if isinstance(node, nodes.LibraryNode):
            return library_nodes.expand(frame, node, *self._connections(frame, node))
        raise Illegal(f"the loop tree has no {type(node).__name__}")

    def _map(self, frame: Frame, entry: nodes.MapEntry) -> list[Statement]:
        if entry.map.schedule.name not in _ON_THE_HOST:
            raise Illegal(f"the map {entry.label} has the schedule {entry.map.schedule.name}")
        before: list[Statement] = []
        for edge in dace.sdfg.dynamic_map_inputs(self._state, entry):
            given = self._end(frame, edge, 0)
            require_same_type(entry, entry.in_connectors[edge.dst_conn], given)
            held = frame.names.scalar(edge.dst_conn, given.first.dtype)
            before.append(Assign(held, given.first))
            frame = frame.with_symbols({edge.dst_conn: held})
        known = frame.types_in(bound for bounds in entry.map.range for bound in bounds)
        types = entry.new_symbols(frame.sdfg, self._state, known)
        loops = []
        for name, (begin, end, skip) in zip(entry.map.params, entry.map.range, strict=True):
            # DaCe rounds `end + 1`, which matters where the range has a fraction.
            first, stop, step = frame.indices((begin, end + 1, skip))
            if dtype_of(types[name]) not in dtypes.INTEGERS:
                raise Illegal(f"the map {entry.label} does not count in whole numbers")
            if is_downward(step):
                raise Illegal(f"the map {entry.label} counts down")
            loop, value = counted(frame.names.fresh(name), first, stop - 1, step)
            frame = frame.with_symbols({name: counter(value, dtype_of(types[name]))})
            loops.append(loop)
        body = Block(tuple(self.lift(frame, entry)))
        if any(bound.arrays & body.writes for loop in loops for bound in loop.expressions):
            raise Illegal(f"the map {entry.label} changes its own range")
        return [*before, *nested(loops, body)]

    def _nested(self, frame: Frame, node: nodes.NestedSDFG) -> list[Statement]:
        before: list[Statement] = []
        symbols: dict[str, Expr] = {}
        if node.sdfg is None:
            raise Illegal(f"the nested SDFG {node.label} is in a file of its own")
        for name, written in node.symbol_mapping.items():
            if name not in node.sdfg.symbols or name in frame.constants:
                continue
            given = dace.symbolic.pystr_to_symbolic(written)
            value = python_code.symbolic_value(given, frame.lookup)
            dtype = _widened(frame, node.sdfg.symbols[name], given)
            if {value.dtype, dtype} <= {"int32", "int64"} and not value.arrays:
                symbols[name] = counter(frame.indices([given])[0], dtype)
            elif dtype in dtypes.INTEGERS and not value.arrays:
                symbols[name] = cast(value, dtype)
            else:
                symbols[name] = held = frame.names.scalar(name, dtype)
                before.append(Assign(held, cast(value, dtype)))
        inner = Frame(node.sdfg, frame.shared, ChainMap(symbols))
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
        return frame.part(self._whole(frame, node), subset, node.data)

    def _whole(self, frame: Frame, node: nodes.AccessNode) -> Window:
        desc = node.desc(frame.sdfg)
        if node.setzero:
            raise Illegal(f"{node.data} is zeroed where it is allocated")
        if node.instrument != dace.DataInstrumentationType.No_Instrumentation:
            raise Illegal(f"{node.data} is saved or restored by instrumentation")
        if not isinstance(desc, data.View):
            return frame.window(node.data)
        edge = utils.get_view_edge(self._state, node)
        if edge is None:
            raise Illegal(f"it is not clear what {node.data} is a view of")
        return frame.view(self._end(frame, edge, 0 if edge.dst is node else -1), desc)

    def _copy(self, frame: Frame, edge: Any) -> list[Statement]:
        state, memlet = self._state, edge.data
        path = state.memlet_path(edge)
        parts = memlet.get_src_subset(edge, state), memlet.get_dst_subset(edge, state)
        source, target = (
            frame.part(self._whole(frame, node), subset, node.data)
            for node, subset in zip((path[0].src, path[-1].dst), parts, strict=True)
        )
        return copies.copy(frame.names, source, target, memlet.wcr)


def _widened(frame: Frame, declared: dace.typeclass, given: Any) -> str:
    """DaCe widens a nested SDFG's symbol to the type of its value, if they are of one kind."""
    dtype, mapped = dtype_of(declared), infer_expr_type(given, frame.types_in([given]))
    if type(mapped) is not dace.typeclass or mapped.bytes <= declared.bytes:
        return dtype
    is_same_kind = mapped.as_numpy_dtype().kind == declared.as_numpy_dtype().kind
    return dtype_of(mapped) if is_same_kind else dtype
