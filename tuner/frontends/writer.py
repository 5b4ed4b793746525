"""A trace as an SDFG: maps for its array statements, and regions for its loops and branches."""

from collections.abc import Mapping
from typing import Any

import dace
from dace import SDFG, InterstateEdge, Memlet, SDFGState, nodes
from dace.libraries import blas, linalg
from dace.properties import CodeBlock
from dace.sdfg.state import BreakBlock, ConditionalBlock, ControlFlowRegion, LoopRegion, ReturnBlock

from tuner import dace_quirks
from tuner.frontends.library.operands import is_plain
from tuner.frontends.quotients import Quotients
from tuner.frontends.spelling import IN_PYTHON
from tuner.frontends.tasklets import TaskletCode, symbolic
from tuner.frontends.trace import Trace
from tuner.frontends.trace_statements import Break, Let, LibraryCall, Stop
from tuner.frontends.values import Storage
from tuner.ir import dtypes
from tuner.ir.expressions import Apply, Expr, Index, Literal, Load
from tuner.ir.tree import Assign, Block, If, Loop, Schedule, Statement, While
from tuner.ir.zero_factors import IN_A_TASKLET, ZeroFactors

#: Each node's class, and its connectors for the inputs and the output.
_LIBRARY = {
    "MatMul": (blas.MatMul, "_a _b _c"),
    "Solve": (linalg.Solve, "_ain _bin _bout"),
    "Inv": (linalg.Inv, "_ain _aout"),
    "Cholesky": (linalg.Cholesky, "_a _b"),
}
_SCHEDULES = {
    Schedule.THREADS: dace.ScheduleType.Default,
    Schedule.SIMD: dace.ScheduleType.Sequential,
}


def descriptor(storage: Storage, symbols: Mapping[str, Any], *, is_transient: bool) -> Any:
    dtype, shape = dtypes.typeclass(storage.dtype), [symbolic(n, symbols) for n in storage.sizes]
    if not shape and (is_transient or storage.path):
        return dace.data.Scalar(dtype, transient=is_transient)
    strides = None
    if storage.order == "F":
        strides = [dace.data._prod(shape[:axis]) for axis in range(len(shape))]
    place = dace.StorageType.GPU_Global if storage.is_on_device else dace.StorageType.Default
    return dace.data.Array(dtype, shape or [1], is_transient, storage=place, strides=strides)


class GraphWriter:
    """The SDFG has all its arrays and symbols already. `names` leads there from the trace's."""

    def __init__(self, sdfg: SDFG, trace: Trace, names: Mapping[str, str], body: Block) -> None:
        self._sdfg, self._trace, self._names = sdfg, trace, names
        self._quotients = Quotients(body, uses_reciprocals=not trace.is_eager)
        self._zeros = ZeroFactors(body, IN_A_TASKLET)
        self._region: ControlFlowRegion = sdfg
        self._last: Any = None
        #: In the last block, if that is a state: the latest node of each array.
        self._nodes: dict[str, nodes.AccessNode] = {}
        self._count = 0
        self._place = dace.DebugInfo(0)

    def write(self, block: Block, region: ControlFlowRegion) -> None:
        outer = self._region, self._last
        self._region, self._last = region, None
        for statement in block:
            file, line = self._trace.places.get(statement, ("", 0))
            self._place = dace.DebugInfo(line, filename=file) if line else self._place
            self._statement(statement)
        if self._last is None:
            self._new_state()
        self._region, self._last = outer

    def _label(self, kind: str) -> str:
        self._count += 1
        return f"{kind}_{self._place.start_line}_{self._count}"

    def _append(self, block: Any, assignments: dict[str, str] | None = None) -> Any:
        self._region.add_node(block, is_start_block=self._last is None, reset_cfg_list=False)
        if self._last is not None:
            self._region.add_edge(self._last, block, InterstateEdge(assignments=assignments))
        self._last, self._nodes = block, {}
        return block

    def _new_state(self, assignments: dict[str, str] | None = None) -> SDFGState:
        return self._append(SDFGState(self._label("state"), self._sdfg), assignments)

    def _state_for(self, written: str) -> SDFGState:
        """Statements share a state while each writes an array that the others do not use."""
        is_open = isinstance(self._last, SDFGState) and written not in self._nodes
        return self._last if is_open else self._new_state()

    def _node(self, state: SDFGState, name: str, *, is_new: bool = False) -> nodes.AccessNode:
        if is_new or name not in self._nodes:
            self._nodes[name] = state.add_access(name, debuginfo=self._place)
        return self._nodes[name]

    def _statement(self, statement: Statement) -> None:
        sdfg = self._sdfg
        match statement:
            case Loop(schedule=Schedule.THREADS | Schedule.SIMD) | Assign():
                self._dataflow(statement)
            case If(condition) if any(each.indices for each in condition.loads()):
                self._dataflow(statement)  # A store under a mask.
            case Loop(name, _, stop, body):
                end = dace.symbolic.symstr(symbolic(stop, sdfg.symbols))
                header = (f"{name} < {end}", name, f"{name} = 0", f"{name} = {name} + 1")
                self._loop(LoopRegion(self._label("for"), *header, sdfg=sdfg), body)
            case While(condition, body):
                self._loop(LoopRegion(self._label("while"), self._test(condition), sdfg=sdfg), body)
            case If(condition, then, otherwise):
                choice = self._append(ConditionalBlock(self._label("if"), sdfg, self._region))
                for test, body in [(CodeBlock(self._test(condition)), then), (None, otherwise)][
                    : 1 + bool(otherwise)
                ]:
                    choice.add_branch(
                        test, branch := ControlFlowRegion(self._label("branch"), sdfg)
                    )
                    self.write(body, branch)
            case Let(name, scalar):
                if self._last is None:
                    self._new_state()
                self._new_state({name: self._names[scalar]})
            case Break() | Stop():
                kind = BreakBlock if isinstance(statement, Break) else ReturnBlock
                self._append(kind(self._label("leave"), sdfg, self._region))
            case LibraryCall(kind, inputs, output):
                self._library(kind, [self._names[name] for name in inputs], self._names[output])

    def _loop(self, region: LoopRegion, body: Block) -> None:
        region.debuginfo = self._place
        self.write(body, self._append(region))

    def _test(self, value: Expr) -> str:
        """It reads no more than one scalar, and otherwise compares sizes."""
        match value:
            case Load(name):
                return self._names[name] + (
                    "" if self._sdfg.arrays[self._names[name]].transient else "[0]"
                )
            case Index() if is_plain(value):
                return f"({dace.symbolic.symstr(symbolic(value, self._sdfg.symbols))})"
            case Literal(text):
                return text.removeprefix("dace.int32")
        assert isinstance(value, Apply)
        template = IN_PYTHON.get(value.operation, value.operation)
        return template.format(*map(self._test, value.operands))

    def _extent(self, loop: Loop) -> Any:
        """A count on which DaCe can fail is computed ahead of its map."""
        sdfg = self._sdfg
        count = symbolic(loop.stop, sdfg.symbols)
        is_known = all(str(each) in sdfg.symbols for each in count.free_symbols)
        if not is_known or not dace_quirks.fragile_sums([count]):
            return count
        name = sdfg.add_symbol("count", dace.int64, find_new_name=True)
        if self._last is None:
            self._new_state()
        self._new_state({name: dace.symbolic.symstr(count)})
        return dace.symbol(name, dace.int64)

    def _dataflow(self, statement: Statement) -> None:
        sdfg, levels = self._sdfg, list[list[Loop]]()
        while isinstance(statement, Loop):
            if not levels or levels[-1][-1].schedule is not statement.schedule:
                levels.append([])
            levels[-1].append(statement)
            (statement,) = statement.body
        counts = {each.variable: self._extent(each) for level in levels for each in level}
        code = TaskletCode(self._as_in_numpy(statement), self._names, sdfg.arrays, sdfg.symbols)
        state, label = self._state_for(code.output.data), self._label(code.output.data.strip("_"))
        maps = [
            state.add_map(
                f"{label}_map{depth or ''}",
                {
                    each.variable: dace.subsets.Range([(0, counts[each.variable] - 1, 1)])
                    for each in level
                },
                _SCHEDULES[level[0].schedule],
                debuginfo=self._place,
            )
            for depth, level in enumerate(levels)
        ]
        entries, exits = [entry for entry, _ in maps], [end for _, end in reversed(maps)]
        tasklet = state.add_tasklet(
            label, dict.fromkeys(code.inputs), {"__out": None}, code.code, debuginfo=self._place
        )
        for connector, memlet in code.inputs.items():
            source = self._node(state, memlet.data)
            state.add_memlet_path(source, *entries, tasklet, dst_conn=connector, memlet=memlet)
        if entries and not code.inputs:
            state.add_memlet_path(*entries, tasklet, memlet=Memlet())
        sink = self._node(state, code.output.data, is_new=True)
        state.add_memlet_path(tasklet, *exits, sink, src_conn="__out", memlet=code.output)

    def _as_in_numpy(self, statement: Statement) -> Statement:
        """Whatever DaCe's flags let the compiler do."""
        inner = (Block(tuple(map(self._as_in_numpy, block))) for block in statement.blocks)
        return self._zeros.guarded(self._quotients.corrected(statement)).with_blocks(inner)

    def _library(self, kind: str, inputs: list[str], output: str) -> None:
        state, (node_class, connectors) = self._state_for(output), _LIBRARY[kind]
        *own, result = connectors.split()
        node = node_class(self._label(kind))
        node.debuginfo = self._place
        state.add_node(node)
        for connector, name in zip(own, inputs, strict=True):
            state.add_edge(
                self._node(state, name), None, node, connector, self._sdfg.make_array_memlet(name)
            )
        sink = self._node(state, output, is_new=True)
        state.add_edge(node, result, sink, None, self._sdfg.make_array_memlet(output))
