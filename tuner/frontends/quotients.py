"""Keeping the last bit of the quotients that decide something, as in `int(x / width)`.

Under DaCe's flags a compiler multiplies by the reciprocal of a divisor that is constant or used
often. Then 49 / 49 is less than one. `jit` compiles without that flag, so the reciprocals of
constants are written out here, where they do no harm.
"""

import collections
import enum
import math
import re
from dataclasses import replace

from tuner.frontends.spelling import literal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Cast, Expr, Index, Literal, Load
from tuner.ir.tree import Assign, Block, Statement

_TO_WHOLE = re.compile(r"\b(floor|ceil|trunc|rint|fmod)\(")
#: A formula that compares, such as that of `sign`, or that is steep without limit at some point.
_WITH_STEP = re.compile(r"\} [<>=]=? 0|^(acos|asin|acosh|atanh|sqrt|log\w*)f?\(|\*\* \{1\}")
_NUMBER = re.compile(r"-?(?<![\w.])[\d.]+(e[-+]\d+)?")
#: The remainder is exact, and says what the quotient lacks. It is not finite where that is.
_LACK = "fmaF(-({0} / {1}), {1}, {0}) * (1 / {1})"
_CORRECTED = f"({{0}} / {{1}} + ({_LACK} if fabsF({_LACK}) < inf else 0))"


class _Use(enum.IntEnum):
    """What becomes of a value."""

    PLAIN, COMPARED, MADE_WHOLE = range(3)


class Quotients:
    """A quotient counts if it goes into a whole number on any way, or into a comparison with no
    other data joining it. After a sum it does not, since the order of adding is free."""

    def __init__(self, body: Block, *, uses_reciprocals: bool) -> None:
        self._uses_reciprocals = uses_reciprocals
        statements = [each for outer in body for each in outer.walk()]
        #: For each scalar, the counters of the elements that it is computed from.
        self._counters: dict[str, frozenset[str]] = {}
        for each in statements:
            if isinstance(each, Assign) and not (each.target.indices or each.operator):
                self._counters[each.target.array] = self._moving(each.target) | self._moving(
                    each.value
                )
        parts = (part for each in statements for e in each.expressions for part in e.parts())
        divisions = (p for p in parts if isinstance(p, Apply) and p.operation == ex.DIVIDE)
        self._divisors = collections.Counter(each.operands[1].arrays for each in divisions)
        self._uses: dict[str, _Use] = {}
        before = None
        while self._uses != before:
            before = dict(self._uses)
            for each in reversed(statements):
                self.corrected(each)

    def corrected(self, statement: Statement) -> Statement:
        """Without the statements inside it."""
        if not isinstance(statement, Assign):
            return statement.with_expressions(lambda value: self._corrected(value, _Use.PLAIN))
        is_sum = statement.operator == ex.ADD
        use = _Use.PLAIN if is_sum else self._uses.get(statement.target.array, _Use.PLAIN)
        target = self._corrected(statement.target, _Use.PLAIN)
        assert isinstance(target, Load)
        return replace(statement, target=target, value=self._corrected(statement.value, use))

    def _corrected(self, value: Expr, use: _Use) -> Expr:
        if isinstance(value, Load) and value.dtype in dtypes.FLOATS and use:
            self._uses[value.array] = max(use, self._uses.get(value.array, use))
        below = self._use_of_operands(value, use)
        new = value.with_changed_operands(lambda each: self._corrected(each, below))
        match value:
            case Apply(ex.DIVIDE, (dividend, divisor), str(dtype)) if dtype in dtypes.FLOATS:
                reciprocal = _reciprocal(divisor)
                is_harmless = self._uses_reciprocals and not use
                if reciprocal and (is_harmless or abs(math.frexp(reciprocal)[0]) == 0.5):
                    factor = literal(reciprocal, dtype)
                    return Apply(ex.MULTIPLY, (new.operands[0], factor), dtype)
                if use and self._is_reused(divisor, dividend):
                    template = _CORRECTED.replace("F", "f" * (dtype == "float32"))
                    if reciprocal:
                        template = template.replace("{0} / {1}", "{0} * (1 / {1})")
                    return Cast(Apply(template, new.operands, None), dtype)
        return new

    def _use_of_operands(self, value: Expr, use: _Use) -> _Use:
        match value:
            case Load() | Index():
                return _Use.PLAIN
            case Cast(inner, dtype) if dtype in dtypes.INTEGERS and inner.dtype in dtypes.FLOATS:
                return _Use.MADE_WHOLE
            case Apply(operation) if _TO_WHOLE.search(operation):
                return _Use.MADE_WHOLE
            case Apply(operation, (one, other)) if operation in ex.COMPARISONS:
                return _Use.PLAIN if one == other else _Use.COMPARED
            case Apply(operation) if _WITH_STEP.search(operation):
                return max(use, _Use.COMPARED)
            case Apply(operation, operands) if use is _Use.COMPARED and operation != ex.SELECT:
                return use if sum(bool(self._moving(e)) for e in operands) < 2 else _Use.PLAIN
        return use

    def _moving(self, value: Expr) -> frozenset[str]:
        """The counters of the elements that it is computed from."""
        own = (load.variables | self._counters.get(load.array, set()) for load in value.loads())
        return frozenset().union(*own)

    def _is_reused(self, divisor: Expr, dividend: Expr) -> bool:
        """One that each element has for itself stays a divisor, unless it divides three times."""
        own = self._moving(divisor)
        if not own or self._divisors[divisor.arrays] >= 3:
            return True
        return bool((self._moving(dividend) | dividend.variables) - own)


def _reciprocal(value: Expr) -> float | None:
    """Of a constant, if even a `float32` holds it with all its digits."""
    number = _NUMBER.search(value.text) if isinstance(value, Literal) else None
    return 1 / float(number[0]) if number and 1e-37 < abs(float(number[0])) < 1e37 else None
