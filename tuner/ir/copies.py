"""Copies between windows, and writes that resolve conflicts, as statements of the tree."""

import ast
import functools
import itertools
import math
from collections.abc import Callable, Sequence

from dace import ReductionType
from dace.frontend.operations import detect_reduction_type

from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir import python_code
from tuner.ir.expressions import Expr, Index, Load, cast, index
from tuner.ir.tree import Array, Assign, Block, Loop, Names, Statement, nested
from tuner.ir.windows import Window

_ONE = index(1)
_OPERATORS = {"+": ex.ADD, "*": ex.MULTIPLY, "min": ex.MIN, "max": ex.MAX}
_ON_TRUTH = dict.fromkeys(("+", "|", "or", "max"), ex.MAX)
_ON_TRUTH |= dict.fromkeys(("*", "&", "and", "min"), ex.MIN)


def update(target: Load, value: Expr, wcr: str | None) -> Assign:
    """Only the operators that the tree knows make a reduction. With any other, the updates keep
    their order."""
    value = cast(value, target.dtype)
    if wcr is None or (operator := operator_of(wcr, target.dtype)):
        return Assign(target, value, operator if wcr else None)
    old, new, body, _ = _parsed(wcr)

    def lookup(name: str, indices: Sequence[Index] | None) -> Expr:
        if name not in (old, new) or indices is not None:
            raise Illegal(f"the reduction `{wcr}` reads `{name}`")
        return target if name == old else value

    return Assign(target, cast(python_code.value_of(body, lookup), target.dtype))


def operator_of(wcr: str, dtype: str) -> str | None:
    return (_ON_TRUTH if dtype == "bool" else _OPERATORS).get(_parsed(wcr)[-1])


@functools.cache
def _parsed(wcr: str) -> tuple[str, str, ast.expr, str]:
    """The names of the old and the new value, the result, and its sign if it has just one."""
    match python_code.expression(wcr):
        case ast.Lambda(ast.arguments(args=[ast.arg(old), ast.arg(new)]), body):
            spelt = ast.unparse(body)
        case _:
            raise Illegal(f"`{wcr}` is not a function of two values")
    for sign in (*_ON_TRUTH, "^", "!="):
        for a, b in ((old, new), (new, old)):
            if spelt in (f"{a} {sign} {b}", f"{sign}({a}, {b})"):
                return old, new, body, sign
    # DaCe takes `max(a, abs(b))` for a plain maximum in some places, and not in others.
    if spelt != new and detect_reduction_type(wcr) != ReductionType.Custom:
        raise Illegal(f"DaCe may take the reduction `{wcr}` for a simpler one")
    return old, new, body, ""


def each(
    names: Names, shape: Sequence[Index], statement: Callable[[list[Index]], Statement]
) -> list[Statement]:
    """A statement for every element of a shape."""
    loops = [Loop(names.fresh("i"), index(0), size, Block()) for size in shape]
    return list(nested(loops, Block((statement([index(loop.variable) for loop in loops]),))))


def fill(names: Names, target: Window, value: Expr) -> list[Statement]:
    return each(names, target.shape, lambda at: update(target.at(at), value, None))


def copy(names: Names, source: Window, target: Window, wcr: str | None = None) -> list[Statement]:
    if source.first.array == target.first.array and not source.is_single:
        held = temporary(names, source)
        return copy(names, source, held) + copy(names, held, target, wcr)
    source, target = source.squeezed(), target.squeezed()
    if source.shape != target.shape:
        if not _lies_in_rows(source) or not _lies_in_rows(target):
            raise Illegal("a copy changes the shape of an array that is not laid out in rows")
        source = _with_shape(source, target.shape)
    return each(names, target.shape, lambda at: update(target.at(at), source.at(at), wcr))


def temporary(names: Names, like: Window) -> Window:
    dtype = like.first.dtype
    name = names.declare("held", Array(dtype, (None,) * len(like.shape)))
    return Window.whole(name, dtype, like.shape, like.strides)


def _lies_in_rows(window: Window) -> bool:
    fixed = [stride.constant for stride in window.strides if not stride.terms]
    is_descending = all(outer >= inner for outer, inner in itertools.pairwise(fixed))
    return len(window.shape) < 2 or (is_descending and not window.strides[-1].terms)


def _with_shape(window: Window, shape: Sequence[Index]) -> Window:
    """The same elements, counted along the rows of another shape."""
    if math.prod(window.shape, start=_ONE) != math.prod(shape, start=_ONE):
        raise Illegal("the two sides of a copy are not known to be of one size")
    if len(window.shape) == len(shape):
        raise Illegal("the two sides of a copy have one rank and different shapes")

    def at(indices: Sequence[Index]) -> Load:
        position, own = index(0), []
        for size, i in zip(shape, indices, strict=True):
            position = position * size + i
        for size in reversed(window.shape[1:]):
            own.append(position - ex.quotient(position, size) * size)
            position = ex.quotient(position, size)
        return window.at([position, *reversed(own)])

    return Window(tuple(shape), tuple(shape), at)
