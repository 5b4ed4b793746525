"""Keeping SIMD math functions off their slow paths."""

import re
from dataclasses import replace

from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr
from tuner.ir.paths import rewrite_blocks
from tuner.ir.tree import Block, Program, Schedule, Scope

_SHIELDED = ("exp({0})", "log({0})", "log2({0})", "log10({0})", "pow({0}, {1})")
#: What tells the spellings of one function apart.
_SPELLING = re.compile(r"^(dace::math)?::|f(?=\()")


def shield(program: Program, with_single_exp: bool = False) -> Program:
    """glibc's SIMD functions call the scalar ones for each lane that is out of their range. That
    holds for NaN, for a logarithm or a power of zero or less, and for an exponential that rounds to
    zero. Missing values, empty cells and lanes under a false mask are often such. Here those lanes
    get a plain number, and then their known result.

    An exponential of float32 is so quick that this adds half to its time, so it must be asked for.
    """
    has_changed = False

    def shielded(value: Expr) -> Expr:
        nonlocal has_changed
        if not value.operations:
            return value
        value = value.with_operands(tuple(map(shielded, value.operands)))
        if isinstance(value, Apply) and value.dtype in dtypes.FLOATS:
            dtype, call = str(value.dtype), _SPELLING.sub("", value.operation)
            is_real = all(each.dtype in dtypes.FLOATS for each in value.arguments)
            is_wanted = with_single_exp or (call, dtype) != ("exp({0})", "float32")
            if call in _SHIELDED and is_real and is_wanted:
                has_changed = True
                operation = f"tuner_runtime::shielded::{call}"
                operands = tuple(ex.cast(each, dtype) for each in value.arguments)
                return replace(value, operation=operation, arguments=operands)
        return value

    def within(block: Block, scope: Scope) -> Block:
        if not scope.loops or scope.loops[-1].schedule is not Schedule.SIMD:
            return block
        return replace(block, statements=tuple(each.with_expressions(shielded) for each in block))

    result = rewrite_blocks(program, within, inner_first=True)
    if not has_changed:
        raise Illegal("no SIMD loop has a logarithm, an exponential or a power")
    return result
