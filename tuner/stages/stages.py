"""The space that `tune` searches: each stage attempts some transforms, as its knobs say."""

import contextlib
import functools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from dace import SDFG, nodes
from dace.libraries.standard import Reduce

from tuner.apply.guard import size_symbols
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import assigned_symbols
from tuner.errors import Illegal
from tuner.search.strategies import ROUNDING, ROUTE, Knob, Point
from tuner.space.rules import Rules
from tuner.stages.apart import set_apart
from tuner.stages.draft import Draft, Editor
from tuner.stages.inlining import is_repeated, legal_part, producers
from tuner.stages.layouts import free_arrays
from tuner.stages.loop_order import arrange_maps
from tuner.stages.map_graph import MapGraph
from tuner.stages.memory_order import follow_arguments
from tuner.stages.recompute import recompute
from tuner.stages.snapshots import snapshot
from tuner.stages.sweeps import fuse_stencils, skew_loops
from tuner.stages.tree.stage import TreeStage
from tuner.transforms.graph.dace_pipelines import BASELINES
from tuner.transforms.graph.keep_rounding import PLACES, computes_with
from tuner.transforms.graph.loop_into_maps import can_move
from tuner.transforms.graph.vector_math import calls_math
from tuner.transforms.sweeps import SKEW

GRAPH, TREE = "graph", "loop tree"


class Space:
    """`constant` is the program with its sizes filled in, where it has any and the rules agree.

    If `sdfg` is a part of a program, the rules must be bound to the whole of it first.
    """

    _TREE_STAGE = TreeStage

    def __init__(
        self,
        sdfg: SDFG,
        constant: SDFG | None,
        symbols: Mapping[str, Any],
        *,
        exact: bool,
        rules: Rules | None = None,
    ) -> None:
        self._rules = (rules or Rules()).bound_to(sdfg, symbols).with_sizes(symbols).within(sdfg)
        self.general = Draft(sdfg)
        self.constant: Draft | None = None
        self.is_exact = exact
        self.specialize(constant)
        self._sizes = {n: int(v) for n, v in symbols.items() if isinstance(v, numbers.Integral)}
        self._tree = self._TREE_STAGE(self.general, self._sizes, self._rules, is_exact=exact)
        has_sums = any(isinstance(n, nodes.LibraryNode) for n, _ in sdfg.all_nodes_recursive())
        has_sums |= any(getattr(e.data, "wcr", None) for e, _ in sdfg.all_edges_recursive())
        #: DaCe's pipelines choose reductions and BLAS calls that add in another order.
        self._pipelines: tuple[str, ...] = () if exact and has_sums else BASELINES
        self._stages: dict[str, Callable[[Editor], None]] = {
            "starting point": self._start,
            "merging states, writing reductions and copies as maps": _prepare,
            "copies of slices that an update reads": snapshot,
            "on-the-fly fusion": recompute,
            "maps in the order of the arguments' memory": follow_arguments,
            "moving loops inside their maps": move_loops,
            "reductions without atomics": self._accumulate,
            "fusion by rows": _fuse_rows,
            "layout of temporaries": _lay_out,
            "several stencils and time steps in one sweep": self._sweep,
            "loop order, blocking, SIMD and threads": functools.partial(
                arrange_maps, symbols=symbols, exact=exact
            ),
            "allocating temporaries once": allocate,
            "vector math": self._vector_math,
            "keeping atomics out of the saved file": _pin_atomics,
        }
        self._after_the_tree: dict[str, Callable[[Editor], None]] = {
            "fast libraries": self._link,
            "allocating temporaries once": allocate,
            "vector math": self._vector_math,
        }

    def build(self, point: Point, *, general: bool = False) -> Draft:
        draft = self.general if general or self.constant is None else self.constant
        stages, routes = self._stages, self.routes
        if self.is_exact:
            draft = draft.through("keeping every rounding", _keep_rounding, point, self._rules)
        if (point.choose(Knob(ROUTE, routes, kind=ROUTE)) if routes[1:] else routes[0]) == TREE:
            if (lowered := self._tree.build(draft, point)) is draft:
                return self.general
            draft, stages = lowered, self._after_the_tree
        for name, stage in stages.items():
            draft = draft.through(name, stage, point, self._rules)
        return draft

    @functools.cached_property
    def routes(self) -> tuple[str, ...]:
        """A candidate is made on the loop tree, which is the quicker, or by rewriting the graph."""
        may_lift = self._rules.allows("loop_tree")
        return (TREE, GRAPH) if may_lift and self._tree.can_hold(self.general) else (GRAPH,)

    def specialize(self, constant: SDFG | None) -> None:
        sdfg = self.general.sdfg
        if constant is None or (self.is_exact and computes_with(sdfg, set(size_symbols(sdfg)))):
            return
        if self._rules.allows("specialize"):
            self.constant = Draft(constant)

    def baselines(self) -> Iterator[tuple[str, Draft]]:
        """DaCe's own pipelines by name. Each is run when it is asked for."""
        for name in self.baseline_names:
            if draft := self.baseline(name, self.general):
                yield name, draft

    @property
    def baseline_names(self) -> list[str]:
        """The strongest first."""
        return self._permitted(self._pipelines[::-1])

    def baseline(self, name: str, start: Draft) -> Draft | None:
        """One of DaCe's pipelines, unless it would change what the rules leave out."""

        def run(editor: Editor) -> None:
            has_run = editor.attempt("dace_pipeline", Region(editor.sdfg), name)
            if has_run and (name == "auto_optimize" or start is self.constant):
                # The safe form of the persistent arrays that `auto_optimize` makes.
                allocate(editor)
            _pin_atomics(editor)

        draft = start.through(f"DaCe's {name}", run, Point(), self._rules)
        has_run = any(step.transform == "dace_pipeline" for step in draft.own_steps)
        return draft if has_run or not self._rules.left_out else None

    def drop(self, name: str) -> None:
        """Leave out a pipeline, also as a starting point."""
        self._pipelines = tuple(each for each in self._pipelines if each != name)

    def _permitted(self, pipelines: Sequence[str]) -> list[str]:
        return permitted_pipelines(self._rules, self.general.sdfg, pipelines)

    def _start(self, editor: Editor) -> None:
        whole = Region(editor.sdfg)
        has_loops = bool(editor.regions("loop"))
        parallelize = "exact_loop_to_map" if self.is_exact else "loop_to_map"
        starts = (*([parallelize] if has_loops else []), None, *self._pipelines[::-1][:2])
        options = editor.options("dace_pipeline", whole, starts)
        # The rules may list pipelines that add in another order.
        start = editor.choose("start", [s for s in options if s in starts or not self.is_exact])
        if start not in BASELINES and _has_libraries(editor.sdfg):
            options = [] if self.is_exact else [*self._permitted(["expand", "fast_libraries"])]
            if libraries := editor.choose("libraries", [*options, None]):
                editor.attempt("dace_pipeline", whole, libraries)
        if start == parallelize:
            _remove_varying_arrays(editor)
        if start:
            editor.attempt("dace_pipeline", whole, start)

    def _link(self, editor: Editor) -> None:
        """For the library nodes that stayed closed in the tree."""
        has_calls = any(
            isinstance(n, nodes.LibraryNode) for n, _ in editor.sdfg.all_nodes_recursive()
        )
        if has_calls and not self.is_exact and self._permitted(["fast_libraries"]):
            editor.attempt("dace_pipeline", Region(editor.sdfg), "fast_libraries")

    def _accumulate(self, editor: Editor) -> None:
        for region in editor.places("accumulate", "map"):
            sums = region.state.out_edges(region.state.exit_node(region.map_entry))
            names = sorted(edge.data.data for edge in sums if edge.data.wcr)
            if names and editor.choose("ownership", [True, False], region, names[0]):
                editor.attempt("accumulate", region, not self.is_exact)

    def _sweep(self, editor: Editor) -> None:
        """The tree of the whole program does this better, but knows no space's values."""
        if TREE not in self.routes or self._rules.values.keys() & SKEW.parameters.keys():
            skew_loops(editor, self._sizes)
            fuse_stencils(editor, self._sizes)

    def _vector_math(self, editor: Editor) -> None:
        if (
            not self.is_exact
            and calls_math(editor.sdfg)
            and editor.rules.allows("vector_math", Region(editor.sdfg))
            and editor.choose("vector math", [True, False])
        ):
            editor.attempt("vector_math", Region(editor.sdfg))


def permitted_pipelines(rules: Rules, sdfg: SDFG, pipelines: Sequence[str]) -> list[str]:
    whole = Region(sdfg)
    is_allowed = rules.allows("dace_pipeline", whole)
    return rules.admitted("dace_pipeline", pipelines, whole) if is_allowed else []


def _remove_varying_arrays(editor: Editor) -> None:
    """A temporary whose size changes within a loop would be allocated inside the loop's map, where
    no transform reaches it. So it is computed on the fly first."""

    def varying_states() -> list[Region]:
        return [
            region
            for region in editor.regions("state")
            for sizes in [assigned_symbols(region.sdfg)]
            if any(
                desc.transient and sizes & set(map(str, desc.free_symbols))
                for desc in (node.desc(region.sdfg) for node in region.state.data_nodes())
            )
        ]

    for owner in dict.fromkeys(region.sdfg for region in varying_states()):
        editor.attempt("merge_states", Region(owner))
    for region in varying_states():
        editor.attempt("to_maps", region)
        with contextlib.suppress(Illegal):
            graph = MapGraph(region)
            free = producers(graph, editor.rules.kept_maps(region))
            once = [p for p in free if not is_repeated(graph, p)]
            if config := legal_part(graph, once):
                editor.attempt("fuse_on_the_fly", region, config)


def _keep_rounding(editor: Editor) -> None:
    """The products in a library node need it too."""
    whole = Region(editor.sdfg)
    if _has_libraries(editor.sdfg):
        editor.attempt("dace_pipeline", whole, "expand")
    editor.attempt("keep_rounding", whole, editor.choose(ROUNDING, PLACES))


def _has_libraries(sdfg: SDFG) -> bool:
    found = (node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, nodes.LibraryNode))
    return any(not isinstance(node, Reduce) for node in found)


def _prepare(editor: Editor) -> None:
    is_allowed = editor.rules.allows("merge_states") or editor.rules.allows("to_maps")
    if is_allowed and editor.choose("prepare", [True, False]):
        for region in editor.regions("program"):
            editor.attempt("merge_states", region)
        set_apart(editor)
        for region in editor.regions("state"):
            editor.attempt("to_maps", region)


def move_loops(editor: Editor) -> None:
    moved = False
    for region in reversed(editor.places("loop_into_maps", "loop")):
        if can_move(region):
            depths = editor.options("loop_into_maps", region, [8, 1, 0], 0)
            depth = editor.choose("depth of the loop", depths, region, region.block.loop_variable)
            moved |= bool(depth) and editor.attempt("loop_into_maps", region, depth)
    if moved:
        for region in editor.regions("program"):
            editor.attempt("merge_states", region)
        set_apart(editor)


def _fuse_rows(editor: Editor) -> None:
    for region in editor.places("fuse_rows", "state"):
        top = region.state.scope_children()[None]
        if sum(isinstance(node, nodes.MapEntry) for node in top) > 1:
            depths = editor.options("fuse_rows", region, [8, 1, 0], 0)
            if depth := editor.choose("fuse rows", depths, region):
                editor.attempt("fuse_rows", region, depth)


def _lay_out(editor: Editor) -> None:
    for region in editor.places("lay_out", "program"):
        sdfg, layouts = region.sdfg, {}
        scoped = {n.data for s in sdfg.states() for n in s.data_nodes() if s.entry_node(n)}
        for name, orders in free_arrays(sdfg, editor.rules).items():
            desc = sdfg.arrays[name]
            others = sorted(order for order in orders if desc.strides[order[-1]] != 1)
            if desc.transient and others and name not in scoped:
                options = [*others, None] if len(orders) == 1 else [None, *others]
                if order := editor.choose("layout", options, of=name):
                    layouts[name] = {"order": order, "pad": 0}
        if layouts:
            lay_out_padded(editor, region, layouts)


def lay_out_padded(editor: Editor, region: Region, layouts: Mapping[str, Any]) -> None:
    """The stages propose no padding, but the rules may."""
    configs = {
        max(layout["pad"] for layout in config.values()): config
        for config in editor.configs("lay_out", region, [layouts])
    }
    if configs:
        editor.attempt("lay_out", region, configs[editor.choose("padding", list(configs))])


def _pin_atomics(editor: Editor) -> None:
    editor.attempt("pin_atomics", Region(editor.sdfg))


def allocate(editor: Editor) -> None:
    editor.attempt("allocate_once", Region(editor.sdfg))
