"""Keeping a program's roundings through later transforms.

A compiler fuses `a * b + c` into one operation with one rounding, and turns `a / b / c` into one
division. It cannot do so across an array, so any transform that removes an array changes last bits.
"""

import ast
import copy

import dace
import networkx
from dace import SDFG, SDFGState, nodes
from dace.properties import CodeBlock

from tuner.cutouts.regions import Region
from tuner.errors import Illegal
from tuner.ir.functions import ROUNDED, TIMES
from tuner.transforms.transform import Transform

#: Which products and quotients are rounded: those that go into an array or a sum; those that are
#: assigned to an array; or all. Which of them the compiler has rounded, only a run can tell.
PLACES = ("stored", "assigned", "all")

# It adds a negative zero, which the compiler does not know. Unlike `asm`, it lets loops vectorise.
DEFINITION = (
    f"""
#ifndef TUNER_ROUNDED
#define TUNER_ROUNDED
static const double tuner_double_zero = [] {{
    volatile union {{ unsigned long long bits; double value; }} zero = {{1ull << 63}};
    return zero.value;
}}();
static const float tuner_float_zero = tuner_double_zero;
template <typename T> static inline T {ROUNDED}(T value) {{ return value; }}
"""
    + "".join(
        f"static inline {real} {ROUNDED}({real} value) {{ return value + tuner_{real}_zero; }}\n"
        f"static inline std::complex<{real}> {ROUNDED}(std::complex<{real}> value) "
        f"{{ return {{{ROUNDED}(value.real()), {ROUNDED}(value.imag())}}; }}\n"
        for real in ("float", "double")
    )
    + f"""template <typename A, typename B> static inline auto {TIMES}(A factor, B other) {{
    using Product = decltype(factor * other);
    if constexpr (std::is_floating_point<Product>::value) return {ROUNDED}(Product(factor)) * other;
    else return {ROUNDED}(factor) * other;
}}
#endif
"""
)

_MERGING = (ast.Mult, ast.Div, ast.Pow)


def keep_rounding(region: Region, places: str) -> None:
    """Adds a zero that is only known at run time to each such value. That changes no number.

    t[i] = a[i] * b[i]      ->      t[i] = tuner_rounded(a[i] * b[i])
    """
    root = region.sdfg
    if places not in PLACES or root.parent is not None:
        raise Illegal(f"'{places}' is not a way to keep the roundings of this region")
    changed = False
    for sdfg in root.all_sdfgs_recursive():
        in_memory = _in_memory(sdfg)
        for state in sdfg.states():
            for node in filter(is_python, state.nodes()):
                changed |= _round_in(state, node, places, in_memory)
    if not changed:
        raise Illegal("no product or quotient of floating-point numbers is stored")
    root.append_global_code(DEFINITION)


def is_python(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Tasklet) and node.language == dace.Language.Python


def _in_memory(sdfg: SDFG) -> set[str]:
    """The arrays and arguments, and the scalars that are copied to them."""
    copies = networkx.DiGraph()
    for state in sdfg.states():
        for source in state.data_nodes():
            for edge in (e for e in state.out_edges(source) if not e.data.is_empty()):
                end = state.memlet_path(edge)[-1].dst
                if isinstance(end, nodes.AccessNode):
                    copies.add_edge(source.data, end.data)
                elif _is_copy(end):
                    copies.add_edges_from((source.data, e.data.data) for e in state.out_edges(end))
    kept = {name for name, d in sdfg.arrays.items() if not d.transient or d.total_size != 1}
    return kept.union(*(networkx.ancestors(copies, name) for name in kept if name in copies))


def _is_copy(node: nodes.Node) -> bool:
    match node.code.code if is_python(node) else None:
        case [ast.Assign(_, ast.Name())]:
            return True
    return False


def _round_in(state: SDFGState, tasklet: nodes.Tasklet, places: str, in_memory: set[str]) -> bool:
    outputs = [
        edge
        for edge in state.out_edges(tasklet)
        if edge.data.data and state.sdfg.arrays[edge.data.data].dtype.as_numpy_dtype().kind in "fc"
    ]
    stored = {
        edge.src_conn
        for edge in outputs
        if (places == "stored" if edge.data.wcr else edge.data.data in in_memory)
    }
    code = ast.Module(copy.deepcopy(tasklet.code.code), [])
    before = ast.unparse(code)
    if places == "all" and outputs:
        _EveryProduct().visit(code)
    for statement in ast.walk(code) if places != "all" else ():
        match statement:
            case ast.Assign([ast.Name(name) | ast.Subscript(ast.Name(name))], value) if (
                name in stored and _may_merge(value, tasklet)
            ):
                statement.value = _rounded(value)
    if is_changed := ast.unparse(code) != before:
        tasklet.code = CodeBlock(ast.unparse(code))
    return is_changed


def _may_merge(value: ast.expr, tasklet: nodes.Tasklet) -> bool:
    """Whether its last operation could become one with the next."""
    match value:
        case ast.BinOp(_, operator):
            return isinstance(operator, _MERGING)
        case ast.UnaryOp(_, operand):
            return _may_merge(operand, tasklet)
        case ast.IfExp(_, then, otherwise):
            return _may_merge(then, tasklet) or _may_merge(otherwise, tasklet)
        case ast.Call(function, arguments):
            is_quotient = ast.unparse(function).endswith(
                ("reciprocal", "pow", "deg2rad", "rad2deg")
            )
            is_cast = ast.unparse(function).startswith("dace.")
            return is_quotient or (is_cast and any(_may_merge(each, tasklet) for each in arguments))
        case ast.Name(name):
            return name not in tasklet.in_connectors and name not in tasklet.free_symbols
    return False


def _rounded(value: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(ROUNDED), [value], [])


class _EveryProduct(ast.NodeTransformer):
    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return _rounded(node) if isinstance(node.op, _MERGING) else node


def computes_with(sdfg: SDFG, symbols: set[str]) -> bool:
    """As constants they would change last bits: a division by one becomes a multiplication."""
    tasklets = [node for node, _ in sdfg.all_nodes_recursive() if is_python(node)]
    parts = (part for node in tasklets for each in node.code.code for part in ast.walk(each))
    divides = any(isinstance(part, ast.Div) for part in parts)
    return divides and any(symbols & node.free_symbols for node in tasklets)


KEEP_ROUNDING = Transform(
    "keep_rounding",
    keep_rounding,
    summary="Keeps the compiler from merging operations that the original rounds one by one.",
    kind="program",
    version=2,
    changes_everything=True,
    safe_with_overlap=True,
    selectable=False,
)
