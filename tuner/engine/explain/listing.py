"""An SDFG as loops and statements, for people to read. DaCe's C++ is several times as long."""

import itertools
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import dace
import networkx
from dace import SDFG, Memlet, SDFGState, nodes
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, LoopRegion

from tuner import dace_quirks
from tuner.cutouts.canonical import ordered_blocks
from tuner.ir.embedding import printed_tree

_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_GENERATED = re.compile(r"__([a-z]\d|tmp)")
_OPERATOR = re.compile(r"lambda (\w+), (\w+): \(?\1 ([-+*&|^]) \2\)?")
#: DaCe names a temporary after the expression that it holds, and transforms add to a name.
_OF_AN_EXPRESSION = re.compile(r"(^|_)(tmp\d|neg_)|_(slice|plus|minus|times|div|pow|expr)(_|$)")
_AFFIXES = re.compile(r"^(__map_fusion_)+|(_v)?(_\d+)*$")
_MAP = re.compile(r"\bmap (.*):  # (Sequential|CPU_Multicore)(?:, (.*))?$")
_DECLARATION = re.compile(r" *\w+: \w+\[")
_ORIGIN = re.compile(r"(\w+)\[0(?:, 0)*\]")
_INDENT = "    "

#: What a nested SDFG's arrays and symbols are called outside it.
Names = dict[str, str]


def listing(sdfg: SDFG) -> list[str]:
    """Temporaries, then the program. A comment names each setting that is not the default."""
    lines = [
        line
        for code in sdfg.global_code.values()
        for line in (code.as_string or "").splitlines()
        if line.strip()
    ]
    return _without_underscores([*lines, *_graph(sdfg, {})])


def short_listing(sdfg: SDFG) -> list[str]:
    """The loops alone, as a loop tree prints them.

    A temporary gets the user's name back, or a number if it had none.
    """
    lines = _without_underscores(list(_graph(dace_quirks.with_schedules(sdfg), {})))
    lines = [_MAP.sub(_as_loop, line) for line in lines if not _DECLARATION.match(line)]
    temporaries = {name for _, name, desc in sdfg.arrays_recursive() if desc.transient}
    single = {name for _, name, d in sdfg.arrays_recursive() if d.transient and d.total_size == 1}
    lines = [_ORIGIN.sub(lambda m: m[1] if m[1] in single else m[0], line) for line in lines]
    used = dict.fromkeys(_NAME.findall("\n".join(lines)))
    numbered = (f"t{n}" for n in itertools.count(1) if f"t{n}" not in used)
    names = {"__return": "result"} if "result" not in used else {}
    for name in (name for name in used if {name, f"__{name}"} & temporaries):
        if _OF_AN_EXPRESSION.search(name):
            names[name] = next(numbered)
        elif (stem := _AFFIXES.sub("", name)) not in used and stem not in names.values():
            names[name] = stem
    return [_renamed(line, names).replace("dace.", "") for line in lines]


def _as_loop(found: re.Match[str]) -> str:
    notes = f"  # {found[3]}" if found[3] else ""
    return f"{'for' if found[2] == 'Sequential' else 'parallel for'} {found[1]}:{notes}"


def _without_underscores(lines: list[str]) -> list[str]:
    used = set(_NAME.findall("\n".join(lines)))
    plain = {name: name[2:] for name in used if _GENERATED.match(name) and name[2:] not in used}
    return [_renamed(line, plain) for line in lines]


def _graph(sdfg: SDFG, names: Names) -> Iterator[str]:
    for name, desc in sorted(sdfg.arrays.items()):
        if desc.transient and not isinstance(desc, dace.data.Scalar | dace.data.View):
            yield _renamed(_declaration(name, desc), names)
    yield from _blocks(sdfg, names)


def _declaration(name: str, desc: dace.data.Data) -> str:
    notes = [desc.storage.name, desc.lifetime.name]
    if isinstance(desc, dace.data.Array) and not desc.is_packed_c_strides():
        notes.append(f"strides {_joined(desc.strides)}")
    return f"{name}: {dace_quirks.type_name(desc.dtype)}[{_joined(desc.shape)}]{_comment(notes)}"


def _blocks(region: Any, names: Names) -> Iterator[str]:
    blocks = ordered_blocks(region)
    has_jumps = any(not edge.data.is_unconditional() for edge in region.edges())
    for block in blocks:
        if has_jumps:
            yield f"{block.label}:"
        yield from _block(block, names)
        for edge in region.out_edges(block):
            steps = [f"{name} = {value}" for name, value in edge.data.assignments.items()]
            steps += [f"goto {edge.dst.label}"] * has_jumps
            if not edge.data.is_unconditional():
                steps = [f"if {edge.data.condition.as_string}: {'; '.join(steps)}"]
            yield from (_renamed(step, names) for step in steps)


def _block(block: Any, names: Names) -> Iterator[str]:
    if isinstance(block, SDFGState):
        yield from _State(block, names).scope(None)
    elif isinstance(block, ConditionalBlock):
        for index, (test, branch) in enumerate(block.branches):
            head = f"{'elif' if index else 'if'} {_bare(test.as_string)}:" if test else "else:"
            yield _renamed(head, names)
            yield from _indented(_blocks(branch, names))
    elif isinstance(block, LoopRegion):
        parts = (block.init_statement, block.loop_condition, block.update_statement)
        head = "; ".join(_bare(part.as_string) if part else "" for part in parts)
        notes = ["tested after the body"] * block.inverted + ["unrolled"] * block.unroll
        yield _renamed(f"for ({head}):{_comment(notes)}", names)
        yield from _indented(_blocks(block, names))
    elif isinstance(block, ControlFlowRegion):
        yield from _blocks(block, names)
    else:
        yield type(block).__name__.removesuffix("Block").lower()


class _State:
    def __init__(self, state: SDFGState, names: Names) -> None:
        self._state, self._names = state, names
        # The order of insertion is mostly that of the source, and a rewrite leaves most of it.
        position = {node: index for index, node in enumerate(state.nodes())}
        self._members: dict[Any, list[nodes.Node]] = {}
        scopes = state.scope_dict()
        for node in networkx.lexicographical_topological_sort(state.nx, key=position.get):
            self._members.setdefault(scopes[node], []).append(node)

    def scope(self, entry: nodes.EntryNode | None) -> Iterator[str]:
        for node in self._members.get(entry, []):
            if isinstance(node, nodes.EntryNode):
                head = _loop(node.map) if isinstance(node, nodes.MapEntry) else f"{node}:"
                yield _renamed(head, self._names)
                yield from _indented(self.scope(node))
            elif isinstance(node, nodes.NestedSDFG):
                yield from self._nested(node)
            elif isinstance(node, nodes.CodeNode):
                yield from (_renamed(line, self._names) for line in self._code(node))
            elif isinstance(node, nodes.AccessNode):
                yield from (_renamed(line, self._names) for line in self._copies(node))

    def _nested(self, node: nodes.NestedSDFG) -> Iterator[str]:
        names = {name: str(value) for name, value in node.symbol_mapping.items()}
        names = {name: v if v.isalnum() or name == v else f"({v})" for name, v in names.items()}
        for edge in self._state.all_edges(node):
            connector = edge.dst_conn if edge.dst is node else edge.src_conn
            if connector:
                names[connector] = edge.data.data
        lines = _graph(node.sdfg, {name: _renamed(v, self._names) for name, v in names.items()})
        if node.no_inline:
            yield "outlined:"
        yield from _indented(lines) if node.no_inline else lines

    def _code(self, node: nodes.CodeNode) -> Iterator[str]:
        """A tasklet's code with the data in place of its connectors, or a library call."""
        if tree := printed_tree(node):
            yield from tree
            return
        state = self._state
        reads = {e.dst_conn: self._data(e.data) for e in state.in_edges(node) if e.data.data}
        edges = [edge for edge in state.out_edges(node) if edge.data.data]
        if not isinstance(node, nodes.Tasklet):
            targets = _joined(self._data(edge.data) for edge in edges)
            call = f"{type(node).__name__}({_joined(reads.values())})"
            yield f"{targets} = {call}{_comment([getattr(node, 'implementation', None)])}"
            return
        code = textwrap.dedent(node.code.as_string or "").strip().splitlines()
        writes = {edge.src_conn: self._data(edge.data) for edge in edges}
        sums = {edge.src_conn: _assignment(edge.data) for edge in edges}
        for line in filter(str.strip, code):
            target, equals, value = line.partition(" = ")
            if equals:
                line = f"{target} {sums.get(target.strip(), '=')} {_bare(value)}"
            yield _renamed(line, reads | writes)

    def _copies(self, node: nodes.AccessNode) -> Iterator[str]:
        """The copies into this node, and those from it out of its map."""
        state = self._state
        leaving = [e for e in state.out_edges(node) if isinstance(e.dst, nodes.ExitNode)]
        arriving = [e for e in state.in_edges(node) if not isinstance(e.src, nodes.ExitNode)]
        for edge in (edge for edge in arriving + leaving if not edge.data.is_empty()):
            path, memlet = state.memlet_path(edge), edge.data
            ends = (path[0].src, path[-1].dst)
            if all(isinstance(end, nodes.AccessNode) for end in ends):
                source = self._element(ends[0].data, memlet.get_src_subset(edge, state))
                target = self._element(ends[1].data, memlet.get_dst_subset(edge, state))
                if edge.src_conn == "views":
                    yield f"{source} = view({target})"
                elif edge.dst_conn == "views":
                    yield f"{target} = view({source})"
                else:
                    yield f"{target} {_assignment(memlet)} {source}"

    def _data(self, memlet: Memlet) -> str:
        return self._element(memlet.data, memlet.subset)

    def _element(self, name: str, subset: Any) -> str:
        is_scalar = isinstance(self._state.sdfg.arrays.get(name), dace.data.Scalar)
        return str(name) if is_scalar or subset is None else f"{name}[{subset}]"


def _loop(loop: nodes.Map) -> str:
    ranges = (
        f"{name} in {start}:{end + 1}" + (f":{step}" if step != 1 else "")
        for name, (start, end, step) in zip(loop.params, loop.range, strict=True)
    )
    notes = [loop.schedule.name] + [
        f"{prop.attr_name}={getattr(value, 'name', value)}"
        for prop, value in loop.properties()
        if prop.attr_name.startswith(("omp_", "gpu_", "collapse", "unroll"))
        and value != prop.default
    ]
    return f"map {_joined(ranges)}:{_comment(notes)}"


def _assignment(memlet: Memlet) -> str:
    """`=`, or how a write combines with what is there, as in `+=`."""
    if not memlet.wcr:
        return "="
    operator = _OPERATOR.fullmatch(_bare(memlet.wcr))
    return f"{operator[3]}=" if operator else f"({_bare(memlet.wcr)})="


def _bare(expression: str) -> str:
    """Without the parentheses that DaCe puts around a whole expression."""
    depth = 0
    for index, character in enumerate(expression):
        depth += {"(": 1, ")": -1}.get(character, 0)
        if depth == 0:
            return expression[1:-1] if 0 < index == len(expression) - 1 else expression
    return expression


def _renamed(line: str, names: Names) -> str:
    return _NAME.sub(lambda match: names.get(match[0], match[0]), line) if names else line


def _comment(notes: list[Any]) -> str:
    told = [note for note in notes if note not in (None, "Default", "Scope")]
    return f"  # {_joined(told)}" if told else ""


def _joined(items: Any) -> str:
    return ", ".join(map(str, items))


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (_INDENT + line for line in lines)
