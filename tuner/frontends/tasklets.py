"""An assignment of a trace as a tasklet's code and memlets, and its sizes as SymPy expressions."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import dace
import sympy
from dace import Memlet, subsets

from tuner.frontends.library.operands import is_plain
from tuner.frontends.spelling import IN_PYTHON, linear
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Cast, Expr, Index, Literal, Load, Variable
from tuner.ir.tree import Assign, Statement

_IN_SYMPY: dict[str, Callable[..., Any]] = {
    ex.MIN: sympy.Min,
    ex.MAX: sympy.Max,
    ex.MULTIPLY: operator.mul,
    ex.DIVIDE: dace.symbolic.int_floor,
    ex.MODULO: dace.symbolic.MODULO_FUNCTIONS["PyMod"],
}
_REDUCTIONS = {ex.ADD: "a + b", ex.MULTIPLY: "a * b", ex.MIN: "min(a, b)", ex.MAX: "max(a, b)"}
_ON_TRUTH = {ex.MIN: "a and b", ex.MAX: "a or b"}


def symbolic(value: Expr, symbols: Mapping[str, Any]) -> Any:
    """`symbols` has the types of those that are no `int64`."""
    match value:
        case Variable(name):
            return dace.symbol(name, symbols.get(name, dace.int64))
        case Index(terms, constant):
            parts = (factor * symbolic(term, symbols) for term, factor in terms)
            return functools.reduce(operator.add, parts, sympy.Integer(constant))
    assert isinstance(value, Apply)
    return _IN_SYMPY[value.operation](*(symbolic(each, symbols) for each in value.operands))


def _needs_name(template: str, gap: int, operand: Expr) -> bool:
    """It is used twice, or is a negated exponent, which DaCe would take for a constant."""
    is_negated = isinstance(operand, Apply) and operand.operation == ex.NEGATE
    return template.count(f"{{{gap}}}") > 1 or (is_negated and f"** {{{gap}}}" in template)


class TaskletCode:
    """For an assignment, which may stand under conditions.

    `names` gives each array's name in the SDFG, and `arrays` its descriptor by that name.
    """

    def __init__(
        self,
        statement: Statement,
        names: Mapping[str, str],
        arrays: Mapping[str, Any],
        symbols: Mapping[str, Any],
    ) -> None:
        self._names, self._arrays, self._symbols = names, arrays, symbols
        self.inputs: dict[str, Memlet] = {}
        self._lines: list[str] = []
        self._known: dict[Any, str] = {}
        *branches, assign = statement.walk()
        assert isinstance(assign, Assign)
        test = " and ".join(self._text(each) for branch in branches for each in branch.expressions)
        value = self._text(assign.value)
        self.output, subscript = self._memlet(assign.target)
        if assign.operator:
            table = _ON_TRUTH if assign.target.dtype == "bool" else _REDUCTIONS
            self.output.wcr = f"lambda a, b: {table[assign.operator]}"
        self.output.dynamic |= bool(test)
        store = f"__out{subscript} = {value}"
        self.code = "\n".join([*self._lines, f"if {test}:\n    {store}" if test else store])

    def _memlet(self, load: Load) -> tuple[Memlet, str]:
        """Where a subscript reads data, the tasklet gets the whole array and this text for it."""
        name = self._names[load.array]
        if all(map(is_plain, load.indices)):
            at = [symbolic(each, self._symbols) for each in load.indices] or [0]
            return Memlet(data=name, subset=subsets.Range([(i, i, 1) for i in at])), ""
        shape = self._arrays[name].shape
        parts = [self._held(i) for i, size in zip(load.indices, shape, strict=True) if size != 1]
        whole = Memlet(
            data=name,
            subset=subsets.Range([(0, size - 1, 1) for size in shape]),
            volume=1,
            dynamic=bool(parts),
        )
        return whole, f"[{', '.join(parts)}]" if parts else ""

    def _held(self, value: Expr) -> str:
        """A name for it, so that it is computed once and SymPy does not see it."""
        text = self._text(value)
        if not text.isidentifier():
            if text not in self._known:
                self._known[text] = f"__t{len(self._lines)}"
                self._lines.append(f"{self._known[text]} = {text}")
            return self._known[text]
        return text

    def _text(self, value: Expr) -> str:
        match value:
            case Literal(text):
                return text
            case Variable(name):
                return f"dace.int64({name})"
            case Index((), constant):
                return f"dace.int64({constant})"
            case Index():
                return linear(value, self._term)
            case Cast(inner, dtype):
                return f"dace.{'bool_' if dtype == 'bool' else dtype}({self._text(inner)})"
            case Load():
                memlet, subscript = self._memlet(value)
                key = (value.array, None if subscript else value.indices)
                connector = self._known.setdefault(key, f"__in{len(self.inputs)}")
                self.inputs[connector] = memlet
                return connector + subscript
        assert isinstance(value, Apply)
        template = IN_PYTHON.get(value.operation, value.operation)
        texts = [
            self._held(each) if _needs_name(template, n, each) else self._text(each)
            for n, each in enumerate(value.operands)
        ]
        return template.format(*texts)

    def _term(self, term: Expr) -> str:
        return self._text(ex.cast(term, "int64"))
