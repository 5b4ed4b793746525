"""DaCe's library nodes for linear systems, written out as loops.

A loop around them can then run on threads or in SIMD lanes, and a small system costs no call of
LAPACK. Where NumPy would raise an error, these and DaCe's call leave meaningless numbers.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tuner.errors import Illegal
from tuner.ir import copies, dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Index, Load, index
from tuner.ir.frames import Frame
from tuner.ir.tree import Assign, Block, If, Loop, Names, Statement
from tuner.ir.windows import Window

_ZERO, _ONE = index(0), index(1)


def solve(frame: Frame, node: Any, inputs: Mapping[str, Window], output: Window) -> list[Statement]:
    matrix = _square(inputs["_ain"], inputs["_bin"], output)
    size, given = matrix.shape[0], inputs["_bin"].squeezed().shape
    shape = size, given[-1] if len(given) > (size != _ONE) else _ONE
    right = inputs["_bin"].fitted(shape)
    return _Elimination(frame, matrix, output.fitted(shape)).solving(right.at)


def invert(
    frame: Frame, node: Any, inputs: Mapping[str, Window], output: Window
) -> list[Statement]:
    matrix = _square(inputs["_ain"], output)
    zero, one = (ex.number(value, output.first.dtype) for value in (0, 1))
    elimination = _Elimination(frame, matrix, output.fitted(matrix.shape))
    return elimination.solving(lambda at: ex.select(ex.predicate(ex.EQUAL, *at), one, zero))


def cholesky(
    frame: Frame, node: Any, inputs: Mapping[str, Window], output: Window
) -> list[Statement]:
    """Reads the lower triangle alone, and leaves zeroes above the diagonal."""
    matrix, names, dtype = _square(inputs["_a"], output), frame.names, output.first.dtype
    if dtype in dtypes.COMPLEX:
        raise Illegal("only a real matrix is factorised as loops")
    size, lower = matrix.shape[0], output.fitted(matrix.shape).at

    def entry(i: Index, j: Index, finish: Callable[[Expr], Expr]) -> list[Statement]:
        rest = names.scalar("rest", dtype)
        return [
            Assign(rest, matrix.at([i, j])),
            _loop(names, "k", _ZERO, j, lambda k: [_take(rest, lower([i, k]), lower([j, k]))]),
            Assign(lower([i, j]), finish(rest)),
        ]

    def left_of_diagonal(i: Index, j: Index) -> list[Statement]:
        return entry(i, j, lambda rest: ex.arithmetic(ex.DIVIDE, rest, lower([j, j])))

    def row(i: Index) -> list[Statement]:
        return [
            _loop(names, "j", _ZERO, i, lambda j: left_of_diagonal(i, j)),
            *entry(i, i, lambda rest: ex.c_function("sqrt", rest, dtype)),
            _loop(names, "j", i + 1, size, lambda j: [Assign(lower([i, j]), ex.number(0, dtype))]),
        ]

    return [_loop(names, "i", _ZERO, size, row)]


class _Elimination:
    """Gaussian elimination with LAPACK's choice of pivots.

    Each row that is a better pivot than those before it is exchanged at once. That is a few more
    exchanges than the best row alone would need, but no subscript then depends on the data.
    """

    def __init__(self, frame: Frame, matrix: Window, result: Window) -> None:
        self._names, self._matrix, self._result = frame.names, matrix, result
        self._size, self._dtype = matrix.shape[0], matrix.first.dtype
        #: In the end it has both triangular factors, with the pivots' reciprocals between them.
        self._factors = frame.temporary("factors", matrix)
        self._unknowns = frame.temporary("unknowns", result)

    def solving(self, right: Callable[[Sequence[Index]], Expr]) -> list[Statement]:
        names, x = self._names, self._unknowns
        return [
            *copies.copy(names, self._matrix, self._factors),
            *copies.each(names, x.shape, lambda at: Assign(x.at(at), right(at))),
            _loop(names, "k", _ZERO, self._size, lambda k: [*self._pivot(k), *self._eliminate(k)]),
            _loop(names, "i", _ZERO, self._size, lambda i: [self._substitute(i, lambda k: k)]),
            _loop(names, "i", _ZERO, self._size, self._solve_from_below),
            *copies.copy(names, x, self._result),
        ]

    def _pivot(self, k: Index) -> list[Statement]:
        def exchange(array: Window, i: Index) -> Loop:
            held = self._names.scalar("held", self._dtype)

            def swap(j: Index) -> list[Statement]:
                upper, lower = array.at([k, j]), array.at([i, j])
                return [Assign(held, upper), Assign(upper, lower), Assign(lower, held)]

            return self._along(array, swap)

        def compare(i: Index) -> list[Statement]:
            sizes = (_magnitude(self._factors.at([row, k])) for row in (i, k))
            exchanges = exchange(self._factors, i), exchange(self._unknowns, i)
            return [If(ex.predicate(ex.GREATER, *sizes), Block(exchanges))]

        return [_loop(self._names, "i", k + 1, self._size, compare)]

    def _eliminate(self, k: Index) -> list[Statement]:
        names, size, a = self._names, self._size, self._factors.at

        def row(i: Index) -> list[Statement]:
            scaled = Assign(a([i, k]), ex.arithmetic(ex.MULTIPLY, a([i, k]), a([k, k])))
            rest = _loop(
                names, "j", k + 1, size, lambda j: [_take(a([i, j]), a([i, k]), a([k, j]))]
            )
            return [scaled, rest]

        reciprocal = ex.arithmetic(ex.DIVIDE, ex.number(1, self._dtype), a([k, k]))
        return [Assign(a([k, k]), reciprocal), _loop(names, "i", k + 1, size, row)]

    def _substitute(self, count: Index, row: Callable[[Index], Index]) -> Loop:
        """Takes the rows `row(0)` to `row(count - 1)`, which are known, out of the next one."""
        a, x, i = self._factors.at, self._unknowns, row(count)

        def known(k: Index) -> list[Statement]:
            return [self._along(x, lambda j: [_take(x.at([i, j]), a([i, k]), x.at([k, j]))])]

        return _loop(self._names, "k", _ZERO, count, lambda k: known(row(k)))

    def _solve_from_below(self, count: Index) -> list[Statement]:
        last, x = self._size - 1, self._unknowns
        reciprocal = self._factors.at([i := last - count, i])

        def scale(j: Index) -> list[Statement]:
            return [Assign(x.at([i, j]), ex.arithmetic(ex.MULTIPLY, x.at([i, j]), reciprocal))]

        return [self._substitute(count, lambda k: last - k), self._along(x, scale)]

    def _along(self, array: Window, body: Callable[[Index], list[Statement]]) -> Loop:
        return _loop(self._names, "j", _ZERO, array.shape[1], body)


def _square(matrix: Window, *others: Window) -> Window:
    dtype, size = matrix.first.dtype, (*matrix.squeezed().shape, _ONE)[0]
    if dtype not in ("float32", "float64", *dtypes.COMPLEX):
        raise Illegal(f"LAPACK solves no system of {dtype}")
    if any(other.first.dtype != dtype for other in others):
        raise Illegal("the operands of a solver have different types")
    return matrix.fitted([size, size])


def _loop(
    names: Names, name: str, start: Index, stop: Index, body: Callable[[Index], list[Statement]]
) -> Loop:
    variable = names.fresh(name)
    return Loop(variable, start, stop, Block(tuple(body(index(variable)))))


def _take(target: Load, one: Expr, other: Expr) -> Assign:
    """`target -= one * other`."""
    product = ex.arithmetic(ex.MULTIPLY, one, other)
    return Assign(target, ex.arithmetic(ex.SUBTRACT, target, product))


def _magnitude(value: Load) -> Expr:
    """Of a complex number, LAPACK takes the sum of its parts' sizes."""
    if value.dtype not in dtypes.COMPLEX:
        return ex.c_function("fabs", value, value.dtype)
    parts = ex.complex_parts(value)
    return ex.arithmetic(
        ex.ADD, *(ex.c_function("fabs", p, dtypes.part(value.dtype)) for p in parts)
    )
