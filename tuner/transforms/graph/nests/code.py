"""What can be told from the code of a node."""

import ast

import dace
from dace import nodes

from tuner.cutouts.usage import is_short_lived
from tuner.ir.functions import PURE_FUNCTIONS


def is_pure(node: nodes.Node) -> bool:
    if isinstance(node, nodes.NestedSDFG):
        inside = (inner for state in node.sdfg.states() for inner in state.nodes())
        remembers = any(d.transient and not is_short_lived(d) for d in node.sdfg.arrays.values())
        return not remembers and all(map(is_pure, inside))
    if isinstance(node, nodes.LibraryNode):
        return type(node).__module__.startswith(("dace.libraries.standard", "dace.libraries.blas"))
    if not isinstance(node, nodes.Tasklet):
        return True
    if node.side_effects is not None:
        return not node.side_effects
    return node.language == dace.Language.Python and all(
        ast.unparse(call.func).rsplit(".", 1)[-1] in PURE_FUNCTIONS
        for statement in node.code.code
        for call in ast.walk(statement)
        if isinstance(call, ast.Call)
    )


def variables(tasklet: nodes.Tasklet) -> set[str]:
    assigned = {
        part.id
        for statement in tasklet.code.code
        for part in ast.walk(statement)
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
    }
    return assigned | set(tasklet.in_connectors) | set(tasklet.out_connectors)


def index_counts(tasklet: nodes.Tasklet, connector: str) -> set[int]:
    """The numbers of indices with which Python code uses a connector; 0 stands for a bare use."""
    parts = [part for statement in tasklet.code.code for part in ast.walk(statement)]
    counts = {
        part.value: len(part.slice.elts) if isinstance(part.slice, ast.Tuple) else 1
        for part in parts
        if isinstance(part, ast.Subscript)
    }
    return {counts.get(p, 0) for p in parts if isinstance(p, ast.Name) and p.id == connector}


def always_assigns(statements: list[ast.stmt], name: str) -> bool:
    """Whether every path through Python code assigns the variable."""
    for statement in statements:
        if isinstance(statement, ast.If):
            if always_assigns(statement.body, name) and always_assigns(statement.orelse, name):
                return True
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            if any(isinstance(target, ast.Name) and target.id == name for target in targets):
                return True
    return False
