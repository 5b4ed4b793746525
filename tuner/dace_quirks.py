"""The private names and the faults of DaCe's Python code that we work with, and the reasons."""

import contextlib
import copy
import ctypes
import gc
import os
import shutil
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest.mock import patch

import cmake
import dace
import networkx
import ninja
import sympy
from dace import SDFG, ScheduleType, SDFGState, nodes
from dace.codegen import codegen
from dace.codegen.codeobject import CodeObject
from dace.frontend.operations import detect_reduction_type
from dace.sdfg import infer_types, utils
from dace.sdfg.scope import ScopeSubgraphView
from dace.sdfg.validation import InvalidSDFGError
from dace.transformation.auto import auto_optimize
from dace.transformation.pass_pipeline import FixedPointPipeline
from dace.transformation.passes.simplification.control_flow_raising import ControlFlowRaising
from dace.transformation.subgraph import SubgraphFusion


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence DaCe while it works on our copies.

    It warns about graphs the user never sees, and copies the whole SDFG into its history at the
    first transformation. A long pass prints its progress.
    """
    with warnings.catch_warnings(), dace.config.set_temporary("store_history", value=False):
        warnings.simplefilter("ignore")
        with (
            dace.config.set_temporary("progress", value=False),
            _linear_search(),
            _rare_collections(),
        ):
            yield


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """A graph is millions of objects, which Python's collector would walk over and over."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], 50_000), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _linear_search() -> contextlib.AbstractContextManager[object]:
    """DaCe looks for concurrent parts whenever it lists what a state reads and writes."""
    return patch.object(utils, "concurrent_subgraphs", _concurrent_subgraphs)


def _concurrent_subgraphs(graph: Any) -> Any:
    is_state = isinstance(graph, SDFGState)
    return concurrent_parts(graph) if is_state else dace.sdfg.concurrent_subgraphs(graph)


@contextlib.contextmanager
def lifetimes_before_persistence() -> Iterator[dict[SDFG, dict[str, Any]]]:
    """Those that `auto_optimize` overwrites, after its inlining has renamed the arrays."""
    own, before = auto_optimize.make_transients_persistent, {}

    def remembering(sdfg: SDFG, *args: Any) -> Any:
        for owner in sdfg.all_sdfgs_recursive():
            before[owner] = {name: desc.lifetime for name, desc in owner.arrays.items()}
        return own(sdfg, *args)

    with patch.object(auto_optimize, "make_transients_persistent", remembering):
        yield before


def fusing_only_whole_writes() -> contextlib.AbstractContextManager[object]:
    """`SubgraphFusion` passes a map's result on in a new scalar. If the map leaves an element as it
    was, or adds to it, that scalar lacks the old value."""
    own = SubgraphFusion.can_be_applied

    def can_be_applied(self: Any, sdfg: SDFG, subgraph: Any) -> bool:
        state, inside = subgraph.graph, set(subgraph.nodes())
        for end in (node for node in inside if isinstance(node, nodes.MapExit)):
            for edge in state.out_edges(end):
                is_read = any(each.dst in inside for each in state.out_edges(edge.dst))
                memlets = (each.data for each in state.memlet_tree(edge))
                if is_read and any(each.dynamic or each.wcr for each in memlets):
                    return False
        return bool(own(self, sdfg, subgraph))

    return patch.object(SubgraphFusion, "can_be_applied", can_be_applied)


def used_symbols(sdfg: SDFG) -> set[str]:
    """The symbols that reach the generated code from outside."""
    with _linear_search():
        return set(sdfg.used_symbols(all_symbols=False))


def validate(sdfg: SDFG) -> None:
    """`sdfg.validate()`, which saves an invalid graph to `_dacegraphs/` in the current folder."""
    with _never_saved(sdfg):
        sdfg.validate()


def generate_code(sdfg: SDFG) -> list[CodeObject]:
    """Validate a graph and lower it, in place, without leaving files behind."""
    sdfg.fill_scope_connectors()
    # Looking for loops and branches among state transitions takes a fifth of the time even where
    # every block has one predecessor and one successor.
    search = dace.Config.get_bool("optimizer", "detect_control_flow") and any(
        region.out_degree(edge.src) > 1
        or region.in_degree(edge.dst) > 1
        or edge.dst is region.start_block
        or not edge.data.is_unconditional()
        for region in sdfg.all_control_flow_regions(recursive=True)
        for edge in region.edges()
    )
    with (
        _never_saved(sdfg),
        dace.config.set_temporary("optimizer", "detect_control_flow", value=search),
    ):
        return codegen.generate_code(sdfg)


@contextlib.contextmanager
def _never_saved(sdfg: SDFG) -> Iterator[None]:
    graphs = list(sdfg.all_sdfgs_recursive())
    for graph in graphs:
        graph.__dict__["save"] = _skip_saving
    try:
        yield
    except InvalidSDFGError as error:
        error.path = None  # Its message would name the file.
        raise
    finally:
        for graph in graphs:
            graph.__dict__.pop("save", None)


def _skip_saving(*args: object, **kwargs: object) -> None:
    return None


def raise_control_flow(sdfg: SDFG) -> None:
    """Turns edges into loops and branches. DaCe's code generator does that first, and so it decides
    what they mean: of `a < 0` and `a >= 0`, a NaN takes the edge that was added last."""
    if dace.Config.get_bool("optimizer", "detect_control_flow"):
        FixedPointPipeline([ControlFlowRaising()]).apply_pass(sdfg, {})


def clone(sdfg: SDFG) -> SDFG:
    """A deep copy without the transformation history, which holds a second SDFG."""
    memo: dict[int, object] = {id(sdfg.orig_sdfg): None, id(sdfg.transformation_hist): []}
    return copy.deepcopy(sdfg, memo)


@contextlib.contextmanager
def answering(element: object, method: str, answer: Callable[..., Any]) -> Iterator[None]:
    """Stand in for a method of one object, where DaCe's own would walk the whole SDFG."""
    element.__dict__[method] = _Answer(element, method, answer)
    try:
        yield
    finally:
        element.__dict__.pop(method, None)


class _Answer:
    def __init__(self, element: object, method: str, answer: Callable[..., Any]) -> None:
        self._element, self._method, self._answer = element, method, answer

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._answer(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """A copy of the object has DaCe's method again."""
        own = getattr(type(self._element), self._method)
        return types.MethodType(own, memo[id(self._element)])


def register_nested(state: SDFGState) -> None:
    """Number the graphs nested in a state. `reset_cfg_list` would number all others again."""
    listed = state.sdfg.cfg_list
    for node in state.nodes():
        if isinstance(node, nodes.NestedSDFG):
            for graph in node.sdfg.all_control_flow_regions(recursive=True):
                graph._cfg_list, graph._cfg_id_cache = listed, len(listed)
                listed.append(graph)


def concurrent_parts(state: SDFGState) -> list[ScopeSubgraphView]:
    """`dace.sdfg.concurrent_subgraphs`, which searches the state anew from each of its starts."""
    sources = state.source_nodes()
    inputs = {node for node in sources if isinstance(node, nodes.AccessNode)}
    starts = dict.fromkeys(
        start
        for node in sources
        for start in ([e.dst for e in state.out_edges(node)] if node in inputs else [node])
    )
    joined = networkx.utils.UnionFind()
    for edge in state.edges():
        if edge.src not in inputs:
            joined.union(edge.src, edge.dst)
    last_first = dict.fromkeys(joined[start] for start in reversed(starts))
    parts: dict[nodes.Node, list[nodes.Node]] = {part: [] for part in reversed(last_first)}
    for node in state.nodes():
        members = [edge.dst for edge in state.out_edges(node)] if node in inputs else [node]
        for part in {joined[member] for member in members}:
            parts[part].append(node)
    return [ScopeSubgraphView(state, members, None) for members in parts.values()]


def scope_nodes(state: SDFGState, entry: nodes.EntryNode) -> list[nodes.Node]:
    """`state.scope_subgraph(entry).nodes()`, which looks at every node of the state."""
    if state._scope_dict_tochildren_cached is None:
        state.scope_children()
    children, found = state._scope_dict_tochildren_cached, [entry]
    for node in found:
        found += children.get(node, ())
    return sorted(set(found), key=state.node_id)


def with_schedules(sdfg: SDFG) -> SDFG:
    """A copy in which defaults are resolved, which DaCe only does while it generates code."""
    resolved = clone(sdfg)
    infer_types.set_default_schedule_and_storage_types(resolved, None)
    return resolved


def argument_symbols(sdfg: SDFG) -> set[str]:
    """The symbols that the compiled program takes. DaCe overlooks those of library nodes."""
    if any(isinstance(node, nodes.LibraryNode) for node, _ in sdfg.all_nodes_recursive()):
        sdfg = clone(sdfg)
        # A program whose nodes do not expand is refused when it is built, with the reason.
        with quiet(), contextlib.suppress(Exception):
            sdfg.expand_library_nodes()
    return set(sdfg.used_symbols(all_symbols=False))


def fragile_sums(bounds: Iterable[sympy.Expr]) -> set[str]:
    """The sums in loop bounds that, like `N - i - j`, have two terms with the same factor.

    DaCe raises a `TypeError` on such a bound or not, depending on what SymPy has cached.
    """
    found = set()
    for total in (total for bound in bounds for total in bound.atoms(sympy.Add)):
        terms = [(t.args[0], len(t.args)) for t in total.args if t.is_Mul and t.args[0].is_Integer]
        if len(set(terms)) < len(terms):
            found.add(str(total.as_coeff_Add()[1]))
    return found


def type_name(dtype: dace.typeclass) -> str:
    """`dtype.to_string()`, which raises for a struct, such as DaCe's `argmin` uses."""
    return str(dtype.to_string()) if hasattr(dtype, "typename") else type(dtype).__name__


def reduces_by_warps(wcr: str) -> bool:
    """DaCe's GPU reduction uses vector types at constant sizes, and then only a sum compiles."""
    return bool(detect_reduction_type(wcr) == dace.dtypes.ReductionType.Sum)


def adopt(target: SDFG, source: SDFG) -> None:
    """Make the object `target` hold the graph of `source`. DaCe has no assignment for SDFGs."""
    state = copy.deepcopy(source.__dict__, {id(source): target})
    target.__dict__.clear()
    target.__dict__.update(state)
    target.reset_cfg_list()


def make_loadable(sdfg: SDFG) -> None:
    """Forget the counts that DaCe's propagation leaves as open sums, which it cannot read back."""
    for state in (state for owner in sdfg.all_sdfgs_recursive() for state in owner.states()):
        if _is_open_sum(state.executions):
            state.executions, state.dynamic_executions = 0, True
        for memlet in (edge.data for edge in state.edges() if _is_open_sum(edge.data.volume)):
            memlet.volume, memlet.dynamic = 0, True


def _is_open_sum(count: Any) -> bool:
    return isinstance(count, sympy.Basic) and count.has(sympy.Sum, sympy.Piecewise)


def forget_calls(compiled: Any) -> None:
    """Make a shallow copy of a compiled SDFG set up a state of its own at its first call."""
    compiled._initialized, compiled._libhandle = False, ctypes.c_void_p(0)
    compiled._callback_retval_references, compiled._argument_to_pyobject = [], {}


def pin_schedules(block: SDFG | SDFGState) -> None:
    """Name the schedule of top-level maps that carry OpenMP or GPU settings.

    On a map with the `Default` schedule, DaCe honours these but drops them when it saves.
    """
    sdfg = block.sdfg
    for state in [block] if isinstance(block, SDFGState) else block.states():
        for node in state.scope_children()[None]:
            if isinstance(node, nodes.NestedSDFG):
                pin_schedules(node.sdfg)
            elif isinstance(node, nodes.MapEntry) and node.schedule == ScheduleType.Default:
                settings = [
                    prop.attr_name
                    for prop, value in node.map.properties()
                    if prop.attr_name.startswith(("omp_", "gpu_")) and value != prop.default
                ]
                on_gpu = any(
                    sdfg.arrays[edge.data.data].storage == dace.StorageType.GPU_Global
                    for edge in state.in_edges(node) + state.out_edges(state.exit_node(node))
                    if not edge.data.is_empty()
                )
                if settings:
                    node.schedule = (
                        ScheduleType.GPU_Device if on_gpu else ScheduleType.CPU_Multicore
                    )


def expose_build_tools() -> None:
    """DaCe installs CMake and Ninja but looks on PATH, where an unactivated venv has neither.

    Its CMake goes first, as in an activated venv: one older than 3.25.2 cannot build CUDA as C++20.
    """
    path = os.environ.get("PATH", "")
    if cmake.CMAKE_BIN_DIR not in path.split(os.pathsep):
        os.environ["PATH"] = path = cmake.CMAKE_BIN_DIR + os.pathsep + path
    if ninja.BIN_DIR and shutil.which("ninja") is None:
        os.environ["PATH"] = path + os.pathsep + ninja.BIN_DIR


@contextlib.contextmanager
def setting(*path: str, value: str) -> Iterator[None]:
    """`dace.config.set_temporary`, which a `DACE_` environment variable would overrule."""
    variable = "_".join(["DACE", *path])
    before = os.environ.pop(variable, None)
    try:
        with dace.config.set_temporary(*path, value=value):
            yield
    finally:
        if before is not None:
            os.environ[variable] = before
