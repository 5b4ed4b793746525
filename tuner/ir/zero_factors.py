"""Keeping a NaN or an infinity that is multiplied by a zero which the compiler can see.

Under DaCe's flags, GCC's SIMD code takes `x * 0.0` for zero. It sees such a factor in `(a > 0) * a`
too, and wherever fusion has removed an array of zeros and ones.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Cast, Expr, Index, Literal, Load
from tuner.ir.tree import Assign, Block, Statement

#: By the type of a product, its guarded form. The first operand is the one that may be zero.
IN_THE_TREE = dict.fromkeys(dtypes.FLOATS, "tuner_runtime::times({0}, {1})")
IN_A_TASKLET = {
    name: f"({{1}} - {{1}} if {{0}} == dace.{name}(0) else {{0}} * {{1}})"
    for name in (*dtypes.FLOATS, *dtypes.COMPLEX)
}

_ZERO = re.compile(r"(dace\.float\d+)?\(*-?0(\.0)?f?\)*")
#: A formula that may pick a zero of its own, or one of its operands.
_PICKS_ZERO, _PICKS = re.compile(r" 0 if |else 0\)"), re.compile(r" if | \? |^(min|max)\(|blend\(")


class ZeroFactors:
    """It finds the arrays of a program that hold nothing but such factors and other constants."""

    def __init__(self, body: Block, forms: Mapping[str, str]) -> None:
        stores: dict[str, list[Assign]] = {}
        for each in (each for outer in body for each in outer.walk() if isinstance(each, Assign)):
            stores.setdefault(each.target.array, []).append(each)
        self._forms, self._arrays, self._constants = forms, set[str](), set[str]()
        for name, own in stores.items():
            others = [each for each in own if each.operator or not self._may_be_zero(each.value)]
            if all(not each.operator and self._is_constant(each.value) for each in others):
                (self._arrays if len(others) < len(own) else self._constants).add(name)

    def guarded(self, statement: Statement) -> Statement:
        """Without the statements inside it."""
        if not isinstance(statement, Assign):
            return statement.with_expressions(lambda value: self._guarded(value, False))
        value = self._guarded(statement.value, statement.operator == ex.ADD)
        return statement if value is statement.value else replace(statement, value=value)

    def _guarded(self, value: Expr, is_summed: bool) -> Expr:
        if isinstance(value, Index | Load):
            return value
        value = value.with_changed_operands(lambda each: self._guarded(each, is_summed))
        match value:
            case Apply(ex.MULTIPLY, (one, other), str(dtype)) if dtype in self._forms:
                are_apart = one.variables - other.variables and other.variables - one.variables
                if is_summed and are_apart:
                    return value  # A matrix product is packed, and so reads its zeros from memory.
                for factor, rest in ((other, one), (one, other)):
                    if self._may_be_zero(factor) and not _is_finite(rest):
                        operands = ex.cast(factor, dtype), ex.cast(rest, dtype)
                        return Apply(self._forms[dtype], operands, dtype)
        return value

    def _may_be_zero(self, value: Expr) -> bool:
        match value:
            case _ if value.dtype == "bool":
                return True
            case Literal(text):
                return bool(_ZERO.fullmatch(text))
            case Index((), constant):
                return constant == 0
            case Load(name):
                return name in self._arrays
            case Cast(inner) | Apply(ex.NEGATE, (inner,)) | Index(((inner, _),), _):
                return self._may_be_zero(inner)
            case Apply(ex.ADD | ex.SUBTRACT | ex.MULTIPLY | ex.DIVIDE as operation, operands):
                rest = [each for each in operands if not self._may_be_zero(each)]
                may_cancel = operation in (ex.ADD, ex.SUBTRACT)
                return (may_cancel or len(rest) < len(operands)) and all(
                    map(self._is_constant, rest)
                )
            case Apply(operation, operands) if _PICKS.search(operation):
                picked = (each for each in operands if each.dtype != "bool")
                is_guarded = operation in self._forms.values()
                return not is_guarded and (
                    bool(_PICKS_ZERO.search(operation)) or any(map(self._may_be_zero, picked))
                )
            case Apply(_, operands) if operands:  # As in `floor(0.5)` and `sqrt(mask)`.
                return all(self._is_constant(each) or self._may_be_zero(each) for each in operands)
        return False

    def _is_constant(self, value: Expr) -> bool:
        if isinstance(value, Load):
            return value.array in self._constants
        is_formula = isinstance(value, Apply | Cast)
        return (
            all(map(self._is_constant, value.operands))
            if is_formula
            else not (value.arrays or value.variables)
        )


def _is_finite(value: Expr) -> bool:
    match value:
        case Cast(inner):
            return _is_finite(inner)
        case Literal(text):
            return not re.search("inf|nan", text, re.IGNORECASE)
    return value.dtype in dtypes.INTEGERS
