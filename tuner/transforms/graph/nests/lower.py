"""From a plan back to a dataflow graph that keeps the order of its items."""

import ast
import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dace
from dace import SDFG, Memlet, SDFGState, nodes
from dace.properties import CodeBlock
from dace.sdfg.analysis import cfg

from tuner import dace_quirks
from tuner.cutouts.analysis_cache import AnalysisCache
from tuner.cutouts.usage import read_by_control_flow
from tuner.errors import Illegal
from tuner.transforms.graph.allocation import make_scoped
from tuner.transforms.graph.nests import affine, functions
from tuner.transforms.graph.nests.memlets import feed_scratch, hull, memlet_of
from tuner.transforms.graph.nests.model import (
    BoxAccess,
    Copy,
    Item,
    LiftedState,
    Nest,
    Op,
    Port,
    descend,
    params_in,
)

#: A pretend array that every impure item writes, which keeps those items in order.
_EFFECTS = "<effects>"


class Inexpressible(RuntimeError):
    """A refusal that leaves a graph half built, whereas `Illegal` promises an untouched one."""


def lower(plan: LiftedState) -> None:
    """Replace the contents of the plan's state, and drop the transients that fell out of use."""
    state, sdfg = plan.state, plan.state.sdfg
    _require_sound_bounds(plan)
    for node in state.nodes():
        state.remove_node(node)
    fill(plan, state.defined_symbols())
    drop_unused(sdfg)
    feed_scratch(state, lambda name: _first_user(sdfg, name) is state)
    if AnalysisCache.of(sdfg).is_kept:
        dace_quirks.register_nested(state)
    else:
        sdfg.reset_cfg_list()


def fill(plan: LiftedState, symbols: dict[str, Any]) -> None:
    """Put the items into the plan's state, which is empty and knows these symbols."""
    try:
        _Scope(plan, set(), symbols).fill(plan.items)
    except Illegal as error:
        raise Inexpressible(f"the rewritten state cannot be expressed: {error}") from None


def _require_sound_bounds(plan: LiftedState) -> None:
    """A rewrite may keep the bounds on which DaCe can fail, but may not add any."""
    nests = [inner for item in plan.items for inner in descend(item) if isinstance(inner, Nest)]
    fragile = dace_quirks.fragile_sums(e for n in nests for bounds in n.ranges for e in bounds)
    # An empty state is new, and takes its items from elsewhere.
    if fragile and plan.state.nodes():
        maps = [n.map for n, _ in plan.state.all_nodes_recursive() if isinstance(n, nodes.MapEntry)]
        old = (affine.parse(e) for scope in maps for bounds in scope.range for e in bounds)
        if new := fragile - dace_quirks.fragile_sums(old):
            raise Illegal(f"DaCe may fail to infer the type of a bound with {min(new)}")


def drop_unused(sdfg: SDFG) -> None:
    analyses = AnalysisCache.of(sdfg)
    users, steering = analyses.index(_mentioned), analyses.fact(read_by_control_flow, sdfg)
    for name in {*analyses.new_arrays(), *users.lost} - steering - sdfg.constants_prop.keys():
        if not users[name] and name in sdfg.arrays and sdfg.arrays[name].transient:
            analyses.remove_array(name)
    users.lost.clear()


def _first_user(sdfg: SDFG, name: str) -> SDFGState | None:
    users = AnalysisCache.of(sdfg).index(_mentioned)[name]
    ordered = cfg.blockorder_topological_sort(sdfg) if len(users) > 1 else users
    return next((state for state in ordered if state in users), None)


def _mentioned(state: SDFGState) -> set[str]:
    names = {node.root_data for node in state.data_nodes()}
    return names | {edge.data.data for edge in state.edges() if edge.data.data}


@dataclass
class _Placed:
    """An item in the graph: a node that comes after all of it, and the items it follows."""

    end: nodes.Node
    follows: set[int]


class _Scope:
    """Places the items of the top level or of one map."""

    def __init__(
        self, plan: LiftedState, seen: set[Any], symbols: dict[str, Any], nest: Nest | None = None
    ) -> None:
        #: The types of the symbols that have a value here.
        self.symbols = symbols | dict.fromkeys(params_in(nest) if nest else (), dace.int64)
        self.plan, self.state, self.seen, self.nest = plan, plan.state, seen, nest
        self.placed: list[_Placed] = []
        self.latest: dict[str, nodes.AccessNode] = {}
        self.writer: dict[str, int] = {}
        self.readers: dict[str, list[int]] = {}
        self.created: list[nodes.Node] = []
        #: The map's pass-through connectors, by array, direction and kind of accumulation.
        self.channels: dict[tuple[str, bool, str | None], int] = {}
        if nest is not None:
            self.entry, self.exit = self._map_nodes(nest)
            make_scoped(self.state.sdfg, nest.locals)

    def fill(self, items: Sequence[Item]) -> None:
        for item in items:
            self._place(item)
        if self.nest is not None:
            for node in self.created:
                if self.state.in_degree(node) == 0 and not isinstance(node, nodes.ExitNode):
                    self.state.add_nedge(self.entry, node, Memlet())
                if self.state.out_degree(node) == 0 and not isinstance(node, nodes.EntryNode):
                    self.state.add_nedge(node, self.exit, Memlet())
            if not items:
                self.state.add_nedge(self.entry, self.exit, Memlet())

    def outer_ports(self) -> list[Port]:
        assert self.nest is not None
        ports = list(self.nest.limits)
        for key, number in self.channels.items():
            members = [a for a in self.nest.crossing if (a.data, a.write, a.wcr) == key]
            connector = f"OUT_{number}" if key[1] else f"IN_{number}"
            ports.append((connector, hull(members)))
        return ports

    def _map_nodes(self, nest: Nest) -> tuple[nodes.MapEntry, nodes.MapExit]:
        entry = nest.entry if nest.entry not in self.seen else nodes.MapEntry(nest.entry.map)
        self.seen.add(entry)
        limits = {name: nest.entry.in_connectors.get(name) for name, _ in nest.limits}
        entry.map = copy.deepcopy(entry.map)
        entry.map.params = list(nest.params)
        entry.map.range = dace.subsets.Range(list(nest.ranges))
        entry.map.collapse = min(entry.map.collapse, len(nest.params))
        entry.in_connectors, entry.out_connectors = limits, {}
        exit_node = nodes.MapExit(entry.map)
        self.state.add_nodes_from([entry, exit_node])
        return entry, exit_node

    def _holds(self, name: str) -> bool:
        return self.nest is None or name in self.nest.locals

    def _place(self, item: Item) -> None:
        reads = {a.root for a in item.accesses if not a.write}
        writes = {a.root for a in item.accesses if a.write}
        if not item.is_pure:
            writes.add(_EFFECTS)
        follows, waits = self._predecessors(reads, writes)
        if isinstance(item, Copy):
            source = self._source(item.source.data, waits)
            target, end = self._target(item.target.data)
            self.state.add_nedge(source, target, copy.deepcopy(item.memlet))
        else:
            end = self._connect(*self._add(item), waits)
        number = len(self.placed)
        self.placed.append(_Placed(end, follows))
        for name in reads:
            self.readers.setdefault(name, []).append(number)
        for name in writes:
            self.writer[name], self.readers[name] = number, []

    def _predecessors(self, reads: set[str], writes: set[str]) -> tuple[set[int], list[nodes.Node]]:
        """The items that a new one follows, and the nodes to wait for where no data says so."""
        needed = {self.writer[name] for name in reads | writes if name in self.writer}
        needed.update(*(self.readers.get(name, ()) for name in writes))
        by_data = {self.writer[n] for n in reads if n in self.writer and self._holds(n)}
        follows = by_data.union(*(self.placed[number].follows for number in by_data))
        waits = []
        for number in sorted(needed, reverse=True):
            if number not in follows:
                waits.append(self.placed[number].end)
                follows |= {number} | self.placed[number].follows
        if any(isinstance(node, nodes.LibraryNode) for node in waits):
            raise Illegal("a library node inside a map cannot be ordered")
        return follows, waits

    def _add(self, item: Op | Nest) -> tuple[nodes.Node, nodes.Node, Sequence[Port]]:
        if isinstance(item, Nest) and item.form != "map":
            item = self._function(item)
        if isinstance(item, Nest):
            inner = _Scope(self.plan, self.seen, self.symbols, item)
            inner.fill(item.body)
            self.created += [inner.entry, inner.exit]
            return inner.entry, inner.exit, inner.outer_ports()
        if item.scope is not None:
            exit_node, members, edges = item.scope
            self.state.add_nodes_from(members)
            for edge in edges:
                self.state.add_edge(edge.src, edge.src_conn, edge.dst, edge.dst_conn, edge.data)
            return item.node, exit_node, item.ports
        node = _instance(item, self.symbols, shared=item.node in self.seen)
        self.seen.add(item.node)
        self.state.add_node(node)
        self.created.append(node)
        return node, node, item.ports

    def _function(self, nest: Nest) -> Op:
        """A loop or a call as a nested SDFG."""
        sdfg, state, symbols = functions.skeleton(nest, self.state.sdfg, self.symbols)
        _Scope(LiftedState(state, [], {}, {}), self.seen, dict(sdfg.symbols)).fill(nest.body)
        drop_unused(sdfg)
        feed_scratch(state, lambda _: True)
        ports = [
            (name, hull(members))
            for name in sorted({access.data for access in nest.crossing})
            for write in (False, True)
            if (members := [a for a in nest.crossing if (a.data, a.write) == (name, write)])
        ]
        # DaCe checks the names of return values in a nested SDFG as it does in a whole program.
        names = {n: sdfg.find_new_symbol(n[2:]) for n, _ in ports if n.startswith("__return_")}
        for name, other in names.items():
            sdfg.replace(name, other)
        ports = [(names.get(name, name), access) for name, access in ports]
        inputs, outputs = ({n: None for n, a in ports if a.write == w} for w in (False, True))
        node = nodes.NestedSDFG(sdfg.name, sdfg, inputs, outputs)
        return Op(node, tuple(ports), symbols)

    def _connect(
        self, first: nodes.Node, last: nodes.Node, ports: Sequence[Port], waits: list[nodes.Node]
    ) -> nodes.Node:
        end = last
        for connector, access in ports:
            if access.write:
                continue
            if not self._holds(access.data):
                number = self._channel(self.entry, access)
                self.state.add_edge(
                    self.entry, f"OUT_{number}", first, connector, memlet_of(access)
                )
                continue
            # An empty edge into a library node does not validate: one of its inputs waits instead.
            relays = isinstance(first, nodes.LibraryNode)
            source = self._source(access.data, waits if relays else [])
            waits = [] if relays else waits
            self.state.add_edge(source, None, first, connector, memlet_of(access))
        if waits and isinstance(first, nodes.LibraryNode):
            raise Illegal(f"library node '{first.label}' cannot be ordered")
        for node in waits:
            self.state.add_nedge(node, first, Memlet())
        targets: dict[str, nodes.AccessNode] = {}
        for connector, access in ports:
            if not access.write:
                continue
            if self._holds(access.data):
                if access.data not in targets:
                    targets[access.data], end = self._target(access.data)
                self.state.add_edge(last, connector, targets[access.data], None, memlet_of(access))
            else:
                number = self._channel(self.exit, access)
                self.state.add_edge(last, connector, self.exit, f"IN_{number}", memlet_of(access))
        return end

    def _channel(self, node: nodes.Node, access: BoxAccess) -> int:
        key = (access.data, access.write, access.wcr)
        if key not in self.channels:
            self.channels[key] = len(self.channels)
            node.add_in_connector(f"IN_{self.channels[key]}")
            node.add_out_connector(f"OUT_{self.channels[key]}")
        return self.channels[key]

    def _access_node(self, name: str) -> nodes.AccessNode:
        marked = self.plan.marked.get(name)
        node = nodes.AccessNode(name) if marked is None else copy.deepcopy(marked)
        node.in_connectors, node.out_connectors = {}, {}
        self.state.add_node(node)
        self.created.append(node)
        return node

    def _source(self, name: str, waits: list[nodes.Node]) -> nodes.AccessNode:
        """A node that holds the array's current value, and comes after `waits`."""
        if name in self.plan.views:
            memlet = self.plan.views[name]
            view = self._access_node(name)
            view.add_in_connector("views")
            source = self._source(memlet.data, waits)
            self.state.add_edge(source, None, view, "views", _rebound(memlet))
            return view
        if waits or name not in self.latest:
            node = self._access_node(name)
            for earlier in dict.fromkeys([*waits, self.latest.get(name)]):
                if earlier is not None:
                    self.state.add_nedge(earlier, node, Memlet())
            self.latest[name] = node
        return self.latest[name]

    def _target(self, name: str) -> tuple[nodes.AccessNode, nodes.AccessNode]:
        """A new node to write to, and the node of the array that holds its memory."""
        node = self._access_node(name)
        if name not in self.plan.views:
            self.latest[name] = node
            return node, node
        memlet = self.plan.views[name]
        node.add_out_connector("views")
        target, root = self._target(memlet.data)
        self.state.add_edge(node, "views", target, None, _rebound(memlet))
        return node, root


def _rebound(memlet: Memlet) -> Memlet:
    """A view's memlet for an edge that may point the other way."""
    return Memlet(data=memlet.data, subset=copy.deepcopy(memlet.subset))


def _instance(op: Op, types: dict[str, Any], *, shared: bool) -> nodes.Node:
    """The op's node with its symbols filled in; a copy if the node is changed or in use."""
    if isinstance(op.node, nodes.NestedSDFG):
        node = copy.deepcopy(op.node) if shared else op.node
        node.symbol_mapping = dict(op.symbols)
        return node
    changed = {name: value for name, value in op.symbols.items() if str(value) != name}
    if not changed and not shared:
        return op.node
    node = copy.deepcopy(op.node)
    if changed:
        tree = _Substitution(changed, types).visit(ast.parse(node.code.as_string))
        node.code = CodeBlock(ast.unparse(tree))
    return node


class _Substitution(ast.NodeTransformer):
    def __init__(self, values: dict[str, affine.Expr], types: dict[str, Any]) -> None:
        self.values, self.types = values, types

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self.values:
            return node
        if functions.is_float(self.types.get(name := str(self.values[node.id]))):
            return ast.Name(name)
        # The cast keeps an unsigned or narrow symbol in the value from changing the arithmetic.
        return ast.parse(f"dace.int64({self.values[node.id]})", mode="eval").body
