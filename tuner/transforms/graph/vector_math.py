"""Vector versions of elementary functions."""

import ast
import re

import dace
from dace import SDFG, SDFGState, nodes
from dace.properties import CodeBlock

from tuner.cutouts.regions import Region
from tuner.cutouts.usage import assigned_symbols
from tuner.errors import Illegal
from tuner.transforms.transform import Transform, never_exact

#: By the processor, and the minor version of the first glibc that has them. On Arm, 2.38 has a
#: few, but not for the two lanes of float32 that GCC also calls.
_FUNCTIONS = {
    ("x86_64", 22): "exp log sin cos pow",
    ("x86_64", 35): "tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc exp2 expm1 "
    "log2 log10 log1p cbrt hypot",
    ("aarch64", 39): "exp log sin cos tan asin acos atan atan2 exp2 expm1 log2 log10 log1p",
    ("aarch64", 40): "pow sinh cosh tanh asinh acosh atanh erf erfc cbrt hypot",
}
_BINARY = ("pow", "atan2", "hypot")
_NAMES = "|".join(dict.fromkeys(" ".join(_FUNCTIONS.values()).split()))
MATH_CALL = re.compile(rf"\b({_NAMES})f?\(|\*\* (?!(dace\.\w+\()?\d+\))")

_CODE = "".join(
    f"\n#if defined(__{processor}__) && defined(__GLIBC__) && __GLIBC_MINOR__ >= {version} && "
    "!defined(__clang__) && !defined(__NVCOMPILER) && !defined(__CUDACC__)\n"
    "#define TUNER_VECTOR_MATH\n"
    + "".join(
        f'#pragma omp declare simd notinbranch\nextern "C" {ctype} {name}{suffix}'
        f"({', '.join([ctype] * (2 if name in _BINARY else 1))}) noexcept;\n"
        for name in names.split()
        for ctype, suffix in (("double", ""), ("float", "f"))
    )
    + "#endif\n"
    for (processor, version), names in _FUNCTIONS.items()
)


def vector_math(region: Region, config: None = None) -> None:
    """Let loops call glibc's SIMD `exp`, `log`, `sin` and the like, which err by up to 4 ulp.

    This acts on the whole program. With another C library or compiler the calls stay scalar.
    """
    root = region.sdfg
    if not calls_math(root):
        raise Illegal("the program calls none of these functions")
    if any(_CODE in (code.as_string or "") for code in root.global_code.values()):
        raise Illegal("the program already uses vector math")
    root.append_global_code(_CODE)
    taken = _names_in(root)
    functions = {name for name in _NAMES.split("|") if taken.isdisjoint([name, f"{name}f"])}
    for node, state in root.all_nodes_recursive():
        if isinstance(node, nodes.Tasklet) and node.language == dace.Language.Python:
            _in_single_precision(state, node, functions)


def _names_in(root: SDFG) -> set[str]:
    """All that could hide a C function. A callback, for one, is a symbol."""
    names: set[str] = set()
    for sdfg in root.all_sdfgs_recursive():
        names.update(sdfg.arrays, sdfg.symbols, sdfg.constants, assigned_symbols(sdfg))
    for node, _ in root.all_nodes_recursive():
        if isinstance(node, nodes.Node):
            names.update(node.in_connectors, node.out_connectors)
        if isinstance(node, nodes.MapEntry):
            names.update(node.map.params)
    return names


def _in_single_precision(state: SDFGState, tasklet: nodes.Tasklet, functions: set[str]) -> None:
    """DaCe's `exp` of a float32 is that of a double, with half the lanes and a longer polynomial.

    `expf` takes its place where the argument is a float32 and the result is at once stored as one.
    """
    edges = [(e.dst_conn, tasklet.in_connectors, e.data) for e in state.in_edges(tasklet)]
    edges += [(e.src_conn, tasklet.out_connectors, e.data) for e in state.out_edges(tasklet)]
    singles = {name for name, _, _ in edges} - {
        name
        for name, types, memlet in edges
        if memlet.is_empty()
        or state.sdfg.arrays[memlet.data].dtype != dace.float32
        or types[name] not in (None, dace.typeclass(None), dace.float32)
    }
    match tasklet.code.code:
        case [ast.Assign([ast.Name(target)], ast.Call(ast.Name(name), given, []))]:
            names = [each.id if isinstance(each, ast.Name) else "" for each in given]
            if name in functions and singles.issuperset([target, *names]):
                tasklet.code = CodeBlock(f"{target} = {name}f({', '.join(names)})")


def calls_math(sdfg: SDFG) -> bool:
    return any(
        isinstance(node, nodes.Tasklet) and MATH_CALL.search(node.code.as_string or "")
        for node, _ in sdfg.all_nodes_recursive()
    )


VECTOR_MATH = Transform(
    "vector_math",
    vector_math,
    summary="Lets loops call the SIMD versions of elementary functions.",
    kind="program",
    version=3,
    options=[None],
    exact=never_exact,
)
