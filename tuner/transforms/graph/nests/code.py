"""What can be told from the code of a node."""

import ast

import dace
from dace import nodes

from tuner.cutouts.usage import is_short_lived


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
        ast.unparse(call.func).rsplit(".", 1)[-1] in _PURE_FUNCTIONS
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


#: A Python tasklet can call any C function by name, `rand` for one, so purity needs a list.
_PURE_FUNCTIONS = frozenset(
    name
    for group in (
        "abs Abs fabs min max Min Max fmin fmax sign sgn copysign floor ceil ceiling round rint",
        "trunc sqrt cbrt pow ipow exp exp2 expm1 log log2 log10 log1p erf erfc tgamma lgamma fma",
        "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh hypot reciprocal",
        "expf exp2f expm1f logf log2f log10f log1pf powf cbrtf hypotf erff erfcf sinf cosf tanf",
        "asinf acosf atanf atan2f sinhf coshf tanhf asinhf acoshf atanhf",
        "isnan isinf isfinite signbit fmod Mod py_mod py_floor int_floor int_ceil heaviside",
        "PyMod CMod sign_numpy_2 py_divmod nextafter np_modf ldexp np_frexp",
        "np_float_pow deg2rad rad2deg conj real imag gcd lcm range IfExpr",
        "bool bool_ int float double complex int8 int16 int32 int64 uint8 uint16 uint32 uint64",
        "float16 float32 float64 complex64 complex128",
    )
    for name in group.split()
)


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
