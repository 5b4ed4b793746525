"""Vector versions of elementary functions."""

import re

from dace import SDFG, nodes

from tuner.cutouts.regions import Region
from tuner.errors import Illegal

_USES = re.compile(r"\b(exp|log|sin|cos|pow)\(|\*\* (?!(dace\.\w+\()?\d+\))")

_DECLARATIONS = "".join(
    f'#pragma omp declare simd notinbranch\nextern "C" {ctype} {name}{suffix}'
    f"({', '.join([ctype] * (2 if name == 'pow' else 1))}) noexcept;\n"
    for name in ("exp", "log", "sin", "cos", "pow")
    for ctype, suffix in (("double", ""), ("float", "f"))
)
_CODE = (
    "\n#if defined(__x86_64__) && defined(__GLIBC__) && __GLIBC_MINOR__ >= 22 && "
    "!defined(__clang__) && !defined(__NVCOMPILER) && !defined(__CUDACC__)\n"
    f"{_DECLARATIONS}#endif\n"
)


def vector_math(region: Region, config: None = None) -> None:
    """Let loops call glibc's SIMD `exp`, `log`, `sin`, `cos` and `pow`, which err by up to 4 ulp.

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
