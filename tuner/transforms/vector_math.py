"""Vector versions of elementary functions."""

import re

from dace import SDFG, nodes

from tuner.cutouts.regions import Region
from tuner.errors import Illegal

#: By the minor version of the first glibc that has them.
_FUNCTIONS = {
    22: "exp log sin cos pow",
    35: "tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc exp2 expm1 log2 log10 "
    "log1p cbrt hypot",
}
_BINARY = ("pow", "atan2", "hypot")
_NAMES = "|".join(" ".join(_FUNCTIONS.values()).split())
_USES = re.compile(rf"\b({_NAMES})\(|\*\* (?!(dace\.\w+\()?\d+\))")

_CODE = "".join(
    f"\n#if defined(__x86_64__) && defined(__GLIBC__) && __GLIBC_MINOR__ >= {version} && "
    "!defined(__clang__) && !defined(__NVCOMPILER) && !defined(__CUDACC__)\n"
    + "".join(
        f'#pragma omp declare simd notinbranch\nextern "C" {ctype} {name}{suffix}'
        f"({', '.join([ctype] * (2 if name in _BINARY else 1))}) noexcept;\n"
        for name in names.split()
        for ctype, suffix in (("double", ""), ("float", "f"))
    )
    + "#endif\n"
    for version, names in _FUNCTIONS.items()
)


def vector_math(region: Region, config: None = None) -> None:
    """Let loops call glibc's SIMD `exp`, `log`, `sin` and the like, which err by up to 4 ulp.

    This acts on the whole program. With another C library or compiler it changes nothing.
    """
    root = region.sdfg
    if not calls_math(root):
        raise Illegal("the program calls none of these functions")
    if any(_CODE in (code.as_string or "") for code in root.global_code.values()):
        raise Illegal("the program already uses vector math")
    root.append_global_code(_CODE)


def calls_math(sdfg: SDFG) -> bool:
    return any(
        isinstance(node, nodes.Tasklet) and _USES.search(node.code.as_string or "")
        for node, _ in sdfg.all_nodes_recursive()
    )
