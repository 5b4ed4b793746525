"""Keeping the types of the pointers that a user's tasklet gets, when its program becomes a call.

DaCe declares an array `const` in a nested SDFG that only reads it. A tasklet that hands it to a
function like `f(double *)` would then no longer compile.
"""

import ast
from collections.abc import Collection

import dace
from dace import SDFG, SDFGState, nodes
from dace.properties import CodeBlock

from tuner.cutouts.usage import viewed

_MUTABLE = "tuner_mutable"
_CODE = f"""
#ifndef TUNER_MUTABLE
#define TUNER_MUTABLE
template <typename T> static inline T *{_MUTABLE}(const T *p) {{ return const_cast<T *>(p); }}
#endif
"""
_ON_THE_HOST = (dace.StorageType.Default, dace.StorageType.CPU_Heap, dace.StorageType.CPU_Pinned)


def keep_pointers_mutable(sdfg: SDFG, read_only: Collection[str]) -> None:
    for state in sdfg.states():
        for tasklet in state.nodes():
            if isinstance(tasklet, nodes.Tasklet):
                _cast(tasklet, _pointers(state, tasklet, read_only))


def _pointers(state: SDFGState, tasklet: nodes.Tasklet, read_only: Collection[str]) -> list[str]:
    """Generated code, whose connectors begin with two underscores, expects `const`."""
    found = []
    for edge in state.in_edges(tasklet):
        source = state.memlet_path(edge)[0].src
        if not edge.dst_conn or edge.dst_conn.startswith("__"):
            continue
        if not isinstance(source, nodes.AccessNode):
            continue
        array, kind = viewed(state, source)[-1], tasklet.in_connectors[edge.dst_conn]
        is_inferred = kind.type is None and edge.data.subset.num_elements() != 1
        is_pointer = is_inferred or isinstance(kind, dace.pointer)
        desc = array.desc(state)
        is_plain = type(desc) is dace.data.Array and desc.storage in _ON_THE_HOST
        if is_pointer and is_plain and array.data in read_only:
            found.append(edge.dst_conn)
    return sorted(found)


def _cast(tasklet: nodes.Tasklet, connectors: list[str]) -> None:
    before = tasklet.code.as_string
    if not connectors or _MUTABLE in before:
        return
    if tasklet.language == dace.Language.Python:
        code = _BareNames(connectors).visit(ast.parse(before))
        if _MUTABLE not in (text := ast.unparse(code)):
            return
    elif tasklet.language == dace.Language.CPP:
        held = "".join(f"auto *__given_{name} = {_MUTABLE}({name});\n" for name in connectors)
        hiding = "".join(f"auto *{name} = __given_{name};\n" for name in connectors)
        text = f"{held}{{\n{hiding}{before}\n}}"
    else:
        return
    tasklet.code = CodeBlock(text, tasklet.language)
    own = tasklet.code_global.as_string or ""
    tasklet.code_global = CodeBlock(own + _CODE, dace.Language.CPP)


class _BareNames(ast.NodeTransformer):
    """DaCe must still find the connector in a subscripted use."""

    def __init__(self, connectors: list[str]) -> None:
        self._connectors = connectors

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_pointer = node.id in self._connectors and isinstance(node.ctx, ast.Load)
        return ast.Call(ast.Name(_MUTABLE), [node], []) if is_pointer else node
