"""Seeing a matrix product in a nest of three loops."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Load, index
from tuner.ir.tree import Assign, Loop


@dataclass(frozen=True)
class Product:
    """`target[row, column] += left[row, term] * right[term, column]`, summed over each pair.

    The factors are any expressions, and the range of columns or of terms may depend on the row.
    """

    row: Loop
    column: Loop
    term: Loop
    target: Load
    pairs: tuple[tuple[Expr, Expr], ...]

    @property
    def is_symmetric(self) -> bool:
        """Whether exchanging row and column only reorders the pairs and their factors."""
        i, j = self.row.variable, self.column.variable

        def spelt(names: Mapping[str, Index]) -> list[list[str]]:
            pairs = ([f for side in pair for f in factors_of(side)] for pair in self.pairs)
            return sorted(sorted(repr(f.substitute(names)) for f in pair) for pair in pairs)

        return spelt({}) == spelt({i: index(j), j: index(i)})


def as_product(nest: Loop) -> Product:
    match nest.nest:
        case [_, _, inner] if len(inner.body) == 1 and not inner.body.locals:
            (update,) = inner.body
        case _:
            raise Illegal("a product is three loops around one statement")
    if not isinstance(update, Assign) or update.operator != ex.ADD:
        raise Illegal("the statement is not a sum")
    target = update.target
    if target.dtype not in dtypes.FLOATS:
        raise Illegal("only products of real numbers are packed")
    kept = [loop for loop in nest.nest if loop.variable in target.variables]
    if len(kept) != 2:
        raise Illegal("the target does not have a row and a column")
    (term,) = (loop for loop in nest.nest if loop not in kept)
    row, column = kept
    own = {loop.variable for loop in nest.nest}
    if any(own & bound.variables for bound in row.expressions) or any(
        bound.factor(row.variable) not in (-1, 0, 1)
        or {column.variable, term.variable} & bound.variables
        for bound in (column.start, column.stop, term.start, term.stop)
    ):
        raise Illegal("the ranges may depend on the row, and on no other loop")
    if all(row.variable in loop.start.variables | loop.stop.variables for loop in (column, term)):
        raise Illegal("the ranges of columns and terms both depend on the row")
    addends = _operands(update.value, ex.ADD)
    pairs = tuple(_split(addend, row.variable, column.variable) for addend in addends)
    return Product(row, column, term, target, pairs)


def _operands(value: Expr, operation: str) -> Iterator[Expr]:
    is_same = isinstance(value, Apply) and value.operation == operation
    if is_same and all(operand.dtype == value.dtype for operand in value.operands):
        for operand in value.operands:
            yield from _operands(operand, operation)
    else:
        yield value


def factors_of(value: Expr) -> list[Expr]:
    """Each has the type of the whole."""
    match value:
        case Apply(ex.MULTIPLY | ex.NEGATE as operation, operands, str(dtype)):
            sign = [ex.number(-1, dtype)] if operation == ex.NEGATE else []
            return [*sign, *(f for each in operands for f in factors_of(ex.cast(each, dtype)))]
    return [value]


def _split(value: Expr, row: str, column: str) -> tuple[Expr, Expr]:
    if isinstance(value, Apply) and value.operation == ex.NEGATE:
        first, second = _split(value.operands[0], row, column)
        return ex.arithmetic(ex.NEGATE, first), second
    factors = list(_operands(value, ex.MULTIPLY))
    right = [factor for factor in factors if column in factor.variables]
    left = [factor for factor in factors if column not in factor.variables]
    if not left or not right or any(row in factor.variables for factor in right):
        raise Illegal("the sum is not of a row's factor times a column's")
    return ex.product(left), ex.product(right)
