"""Cheaper forms of elementary functions."""

from dataclasses import replace

from tuner.ir.expressions import Apply, Cast, Expr
from tuner.ir.paths import rewrite_blocks
from tuner.ir.tree import Block, Program, Scope

_FUNCTIONS = "exp log sin cos tan asin acos atan sinh cosh tanh sqrt"
_IN_SINGLE_PRECISION = {
    f"{prefix}{name}({{0}})": f"{name}f({{0}})"
    for name in _FUNCTIONS.split()
    for prefix in ("", "dace::math::")
}


def cheapen(program: Program) -> Program:
    """Both changes may move the last bit of a result, and keep infinities and NaN.

    A function of a float32 that is at once stored as one is computed in single precision, where
    DaCe computes it as a double. The magnitude of a complex number is a plain root of squares,
    unless those would overflow or underflow.
    """

    def within(block: Block, scope: Scope) -> Block:
        return replace(block, statements=tuple(s.with_expressions(_cheaper) for s in block))

    return rewrite_blocks(program, within, inner_first=True)


def _cheaper(value: Expr) -> Expr:
    operands = tuple(map(_cheaper, value.operands))
    value = value if operands == value.operands else value.with_operands(operands)
    match value:
        case Cast(Apply(operation, (argument,)), "float32") if argument.dtype == "float32":
            if operation in _IN_SINGLE_PRECISION:
                return Apply(_IN_SINGLE_PRECISION[operation], (argument,), "float32")
        case Apply("abs({0})", (argument,)) if argument.dtype == "complex128":
            return Apply("tuner_runtime::magnitude({0})", (argument,), "float64")
    return value
