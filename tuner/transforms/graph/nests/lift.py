"""From a state's dataflow graph to a plan."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dace
from dace import Memlet, SDFGState, nodes
from dace.sdfg import utils

from tuner import dace_quirks
from tuner.cutouts import opaque
from tuner.cutouts.aliases import aliased_arguments
from tuner.cutouts.analysis_cache import AnalysisCache
from tuner.cutouts.regions import top_level_maps
from tuner.cutouts.terms import IDENTIFIER
from tuner.cutouts.usage import is_short_lived
from tuner.errors import Illegal
from tuner.transforms.graph import allocation
from tuner.transforms.graph.nests import affine, functions
from tuner.transforms.graph.nests.affine import Bounds
from tuner.transforms.graph.nests.as_tree import is_written_first
from tuner.transforms.graph.nests.model import BoxAccess, Copy, Item, LiftedState, Nest, Op, Port


def lift(
    state: SDFGState, *, loops: bool = False, analyses: AnalysisCache | None = None
) -> LiftedState:
    """List a state's items in the order in which DaCe would generate their code.

    With `loops`, nested SDFGs inside maps are opened if they hold only states and plain loops.
    Sharing `analyses` saves time when many states of an SDFG are lifted.
    """
    return _Lifter(state, loops, analyses).plan()


def shell(state: SDFGState, entry: nodes.MapEntry) -> Nest:
    """Any map as a nest with one opaque item: enough to analyse it, but not to lower it."""
    return _Lifter(state, loops=False).shell(entry)


def nest_or_shell(state: SDFGState, entry: nodes.MapEntry, *, loops: bool = False) -> Nest:
    try:
        return lift(state, loops=loops).nest(entry)
    except Illegal:
        return shell(state, entry)


def numbered_maps(state: SDFGState, numbers: Sequence[int]) -> list[nodes.MapEntry]:
    """The maps that a configuration refers to."""
    entries = top_level_maps(state)
    if len(set(numbers)) < len(numbers) or not all(n in range(len(entries)) for n in numbers):
        raise Illegal(f"{numbers} are not distinct maps of a state with {len(entries)}")
    return [entries[number] for number in numbers]


def box(subset: dace.subsets.Subset) -> tuple[Bounds, ...]:
    return tuple(
        (affine.parse(first), affine.parse(last), affine.parse(step))
        for first, last, step in subset.ndrange()
    )


class _Closed(Exception):
    """The inside of a map cannot be expressed as items."""


class _Lifter:
    def __init__(
        self, state: SDFGState, loops: bool, analyses: AnalysisCache | None = None
    ) -> None:
        self.analyses = analyses or AnalysisCache.of(state.sdfg)
        self.state, self.arrays, self.loops = state, state.sdfg.arrays, loops
        self.scopes = state.scope_dict()
        self.views: dict[str, Memlet] = {}
        self.bindings: set[Any] = set()
        self.members: dict[Any, list[nodes.Node]] = {}
        for part in dace_quirks.concurrent_parts(state):
            for node in utils.dfs_topological_sort(part):
                self.members.setdefault(self.scopes[node], []).append(node)
        for scope, members in self.members.items():
            self.members[scope] = list(dict.fromkeys(members))

    def plan(self) -> LiftedState:
        marked, sdfg = {}, self.state.sdfg
        aliased = self.analyses.fact(aliased_arguments, sdfg)
        if any(map(opaque.own_tiles, self.state.edges())):
            raise Illegal("a memlet takes a tile at each step of its range")
        for node in self.members.get(None, []):
            if isinstance(node, nodes.EntryNode):
                inner = allocation.inner_arrays(self.state, node)
                if hidden := allocation.used_elsewhere(self.analyses, self.state, node, inner):
                    raise Illegal(f"'{min(hidden)}' leaves map '{node.label}' without a memlet")
            if not isinstance(node, nodes.AccessNode):
                continue
            desc = self.arrays[node.data]
            if type(desc) is dace.data.ArrayView:
                self._bind(node)
            elif not _is_plain(desc) or "." in node.data or node.data in aliased:
                raise Illegal(f"the state uses '{node.data}', which is no plain, unaliased array")
            if node.setzero or node.instrument != dace.DataInstrumentationType.No_Instrumentation:
                marked[node.data] = node
        items = self._items(None)
        if marked and (idle := marked.keys() - {a.data for i in items for a in i.accesses}):
            raise Illegal(f"'{min(idle)}' is zeroed or instrumented where nothing uses it")
        return LiftedState(self.state, items, self.views, marked)

    def _bind(self, view: nodes.AccessNode) -> None:
        edge = utils.get_view_edge(self.state, view)
        base = edge and (edge.src if edge.dst is view else edge.dst)
        if not isinstance(base, nodes.AccessNode):
            raise Illegal(f"view '{view.data}' is not bound to an array")
        subset = edge.data.subset if edge.data.data == base.data else edge.data.other_subset
        subset = subset or dace.subsets.Range.from_array(self.arrays[base.data])
        memlet = Memlet(data=base.data, subset=subset)
        if str(self.views.setdefault(view.data, memlet)) != str(memlet):
            raise Illegal(f"view '{view.data}' is bound in two ways")
        self.bindings.add(edge)

    def _items(self, scope: nodes.MapEntry | None) -> list[Item]:
        items: list[Item] = []
        for node in self.members.get(scope, []):
            if isinstance(node, nodes.AccessNode):
                if scope is not None and (node.setzero or not _is_plain(self.arrays[node.data])):
                    raise _Closed
                items += self._copies(node)
            elif isinstance(node, nodes.CodeNode):
                op = Op(node, self._ports(node, node), _symbols(node))
                opens = self.loops and scope is not None and isinstance(node, nodes.NestedSDFG)
                items += (
                    functions.opened(op, functools.partial(lift, loops=True)) if opens else [op]
                )
            elif isinstance(node, nodes.EntryNode):
                try:
                    items.append(self._nest(node))
                except _Closed:
                    if scope is not None:
                        raise
                    items.append(self._unopened(node))
        return items

    def _nest(self, entry: nodes.EntryNode) -> Nest:
        if not isinstance(entry, nodes.MapEntry):
            raise _Closed
        exit_node = self.state.exit_node(entry)
        if any(not e.data.is_empty() for e in self.state.edges_between(entry, exit_node)):
            raise _Closed
        body = self._items(entry)
        ports = self._ports(entry, exit_node)
        crossing = {access.data for name, access in ports if name.startswith(("IN_", "OUT_"))}
        own = {access.data for item in body for access in item.accesses} - crossing
        if not self._are_private(entry, own, body) or self._needs_params(entry, own):
            raise _Closed
        limits = tuple(port for port in ports if not port[0].startswith(("IN_", "OUT_")))
        params, ranges = tuple(entry.map.params), box(entry.map.range)
        return Nest(entry, params, ranges, tuple(body), frozenset(own), limits)

    def _are_private(self, entry: nodes.MapEntry, names: set[str], body: list[Item]) -> bool:
        """Whether each iteration has its own of these arrays, or may be given its own."""
        return not allocation.used_elsewhere(self.analyses, self.state, entry, names) and all(
            allocation.is_scoped(desc) or (is_short_lived(desc) and is_written_first(body, name))
            for name in names
            for desc in [self.arrays[name]]
        )

    def _needs_params(self, entry: nodes.MapEntry, own: set[str]) -> bool:
        """Whether a parameter must keep its name and type: it sizes an array, or is unsigned."""
        symbols = self.state.sdfg.symbols
        types = [symbols[name] for name in entry.map.range.free_symbols if name in symbols]
        sizes = {symbol.name for name in own for symbol in self.arrays[name].free_symbols}
        params: set[str] = set()
        scope = entry
        while isinstance(scope, nodes.MapEntry):
            params.update(scope.map.params, scope.in_connectors)
            scope = self.scopes[scope]
        inside = dace_quirks.scope_nodes(self.state, entry)
        tasklets = [node for node in inside if isinstance(node, nodes.Tasklet)]
        is_unsigned = any(
            dace_quirks.type_name(dtype).startswith("uint") for dtype in types
        ) and any(params.intersection(_symbols(tasklet)) for tasklet in tasklets)
        return is_unsigned or bool(sizes & params)

    def shell(self, entry: nodes.MapEntry) -> Nest:
        edges = [(e, False) for e in self.state.out_edges(entry)]
        edges += [(e, True) for e in self.state.in_edges(self.state.exit_node(entry))]
        ports = tuple(
            ("", self._access(self._end(edge, write), edge.data, write))
            for edge, write in edges
            if not edge.data.is_empty()
        )
        body = (replace(self._unopened(entry), ports=ports),)
        return Nest(entry, tuple(entry.map.params), box(entry.map.range), body)

    def _unopened(self, entry: nodes.EntryNode) -> Op:
        exit_node, scope = self.state.exit_node(entry), self.state.scope_subgraph(entry)
        inside = (exit_node, list(scope.nodes()), list(scope.edges()))
        shares = any(
            allocation.used_elsewhere(self.analyses, self.state, node, names)
            or not all(allocation.is_scoped(self.arrays[name]) for name in names)
            for node in scope.nodes()
            if isinstance(node, nodes.EntryNode)
            for names in [allocation.inner_arrays(self.state, node)]
        )
        return Op(entry, self._ports(entry, exit_node), scope=inside, shares_scratch=shares)

    def _ports(self, first: nodes.Node, last: nodes.Node) -> tuple[Port, ...]:
        reads = [(e.dst_conn, e, False) for e in self.state.in_edges(first)]
        writes = [(e.src_conn, e, True) for e in self.state.out_edges(last)]
        return tuple(
            (connector, self._access(self._end(edge, write), edge.data, write))
            for connector, edge, write in reads + writes
            if not edge.data.is_empty()
        )

    def _end(self, edge: Any, write: bool) -> str:
        """The array at the far end of an edge's memlet path."""
        path = self.state.memlet_path(edge)
        end = path[-1].dst if write else path[0].src
        return str(end.data if isinstance(end, nodes.AccessNode) else edge.data.data)

    def _access(self, name: str, memlet: Memlet, write: bool, subset: Any = None) -> BoxAccess:
        whole = box(dace.subsets.Range.from_array(self.arrays[name]))
        if subset is None:
            subset = memlet.subset if memlet.data == name else memlet.other_subset
        is_tiled = bool(opaque.tile_sizes(memlet))  # A box cannot say which elements it takes.
        root = name
        while root in self.views:
            root = self.views[root].data
        return BoxAccess(
            data=name,
            ranges=whole if subset is None or is_tiled else box(subset),
            write=write,
            whole=whole,
            root=root,
            volume=affine.parse(memlet.volume),
            wcr=memlet.wcr if write else None,
            nonatomic=memlet.wcr_nonatomic,
            dynamic=memlet.dynamic or is_tiled,
        )

    def _copies(self, node: nodes.AccessNode) -> list[Item]:
        state = self.state
        edges = [e for e in state.in_edges(node) if isinstance(e.src, _COPY_SOURCES)]
        edges += [e for e in state.out_edges(node) if isinstance(e.dst, nodes.ExitNode)]
        copies: list[Item] = []
        for edge in edges:
            if edge.data.is_empty() or edge in self.bindings:
                continue
            names, memlet = (self._end(edge, False), self._end(edge, True)), edge.data
            subsets = [None, None]
            if names[0] == names[1]:
                subsets = [memlet.get_src_subset(edge, state), memlet.get_dst_subset(edge, state)]
                if self.scopes[node] is not None and (None in subsets or subsets[0] == subsets[1]):
                    continue
            source = self._access(names[0], memlet, False, subsets[0])
            target = self._access(names[1], memlet, True, subsets[1])
            if self.scopes[node] is None:
                copies.append(Copy(source, target, memlet))
            elif source.is_point and target.is_point:
                copies.append(Op.assignment(_certain(target), _certain(source)))
            else:
                raise _Closed
        return copies


_COPY_SOURCES = (nodes.AccessNode, nodes.EntryNode)


def _certain(access: BoxAccess) -> BoxAccess:
    """A copy always happens, whatever its memlet says."""
    return replace(access, dynamic=False, volume=affine.ONE)


def _is_plain(desc: dace.data.Data) -> bool:
    return type(desc) in (dace.data.Array, dace.data.Scalar) and not desc.may_alias


def _symbols(node: nodes.CodeNode) -> dict[str, affine.Expr]:
    if isinstance(node, nodes.NestedSDFG):
        return {name: affine.parse(value) for name, value in node.symbol_mapping.items()}
    if isinstance(node, nodes.Tasklet):
        words = set(IDENTIFIER.findall(node.code.as_string or ""))
        words -= node.in_connectors.keys() | node.out_connectors.keys()
    else:
        words = node.free_symbols
    return {word: dace.symbol(word) for word in sorted(words) if dace.dtypes.validate_name(word)}
