"""Complex numbers as pairs of real ones, which the compiler can put into SIMD lanes."""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace

from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Cast, Expr, Literal, Load, index
from tuner.ir.tree import Array, Assign, Block, If, Loop, Names, Program, Schedule, Statement

#: The real part, and the imaginary one.
_Parts = tuple[Expr, Expr]

_FUNCTION = re.compile(r"\(?(?:\w*::)*(\w+)\(\{0\}(?:, (\d+))?\)\)?")
_MOST_OPERATIONS = 2000


def split_complex(program: Program) -> Program:
    """Products and quotients follow NumPy's formulas. So the last digits may move, and an infinite
    operand may give NaN where C's rules give an infinity.

        z[i] = a[i] * t[i]      ->      z[i, 0] = a[i, 0] * t_real[i] - a[i, 1] * t_imag[i]
                                        z[i, 1] = a[i, 0] * t_imag[i] + a[i, 1] * t_real[i]

    An argument keeps its layout, and a temporary becomes two arrays.
    """
    statements = [inner for outer in program.body for inner in outer.walk()]
    if not any(_has_complex(value) for each in statements for value in each.expressions):
        raise Illegal("the program has no complex numbers")
    if program.is_on_gpu or program.is_exact:
        raise Illegal("complex numbers stay whole on a GPU, and where every digit must be kept")
    for loop in statements:
        is_scheduled = isinstance(loop, Loop) and loop.schedule is not Schedule.SERIAL
        if is_scheduled and any(_has_complex(v) for s in loop.walk() for v in s.expressions):
            raise Illegal("a loop over complex numbers has its schedule already")
    names = program.names.copy()
    return replace(program, body=_Splitter(names, program.body).block(program.body), names=names)


def _has_complex(value: Expr) -> bool:
    return any(each.dtype in dtypes.COMPLEX for each in value.parts())


class _Splitter:
    def __init__(self, names: Names, body: Block) -> None:
        self._names = names
        self._halves: dict[str, list[str]] = {}
        #: Assignments to put before the statement at hand. `None` where a value may not be needed.
        self._ahead: list[Assign] | None = None
        self._known: list[tuple[Expr, _Parts]] = []
        temporaries = body.declared
        for name, array in sorted(names.arrays.items()):
            if array.dtype not in dtypes.COMPLEX:
                continue
            part = dtypes.part(array.dtype)
            if name in temporaries:
                stem, half = name.rstrip("_0123456789"), replace(array, dtype=part)
                self._halves[name] = [names.declare(f"{stem}_{e}", half) for e in ("real", "imag")]
            elif array.shape and array.strides:
                strides = (*(stride * 2 for stride in array.strides), index(1))
                names.arrays[name] = Array(part, (*array.shape, index(2)), strides)

    def block(self, block: Block) -> Block:
        own = [half for name in block.locals for half in self._halves.get(name, [name])]
        statements: list[Statement] = []
        for statement in block:
            ahead: list[Assign] = []
            self._ahead, self._known = ahead if isinstance(statement, Assign | If) else None, []
            if isinstance(statement, Assign) and statement.target.dtype in dtypes.COMPLEX:
                new: list[Statement] = [*self._assign(statement)]
            else:
                outer = statement.with_expressions(self._whole)
                new = [outer.with_blocks([self.block(inner) for inner in outer.blocks])]
            if any(v.operations > _MOST_OPERATIONS for s in new for v in s.expressions):
                raise Illegal("a complex formula under a condition would grow too long")
            statements += [*ahead, *new]
            own += [each.target.array for each in ahead]
        return Block(tuple(statements), tuple(own))

    def _assign(self, assign: Assign) -> Iterator[Assign]:
        target, value, operator = assign.target, assign.value, assign.operator
        if operator not in (None, ex.ADD):
            value, operator = Apply(operator, (target, value), target.dtype), None
        parts, places = self._parts(value, target.dtype), self._places(target)
        if places is None:
            yield Assign(self._subscripted(target), _joined(parts, target.dtype), operator)
            return
        written = {place.array for place in places}
        if written & (parts[0].arrays | parts[1].arrays):
            parts = (self._scalar(parts[0]), self._scalar(parts[1]))
        for place, part in zip(places, parts, strict=True):
            yield Assign(place, part, operator)

    def _subscripted(self, element: Load) -> Load:
        """A subscript that a complex number decides is fixed before either part is written."""
        subscripts = (self._held(self._whole(i)) if _has_complex(i) else i for i in element.indices)
        return element.with_operands(tuple(subscripts))

    def _places(self, element: Load) -> tuple[Load, Load] | None:
        """`None` for a scalar of the SDFG's, which stays complex."""
        name, part = element.array, dtypes.part(element.dtype)
        if name not in self._halves and self._names.arrays[name].dtype != part:
            return None
        at = self._subscripted(element).indices
        if name in self._halves:
            real, imaginary = self._halves[name]
            return Load(real, at, part), Load(imaginary, at, part)
        return Load(name, (*at, index(0)), part), Load(name, (*at, index(1)), part)

    def _scalar(self, value: Expr) -> Expr:
        if self._ahead is None or value.dtype is None:
            return value
        self._ahead.append(Assign(self._names.scalar("term", value.dtype), value))
        return self._ahead[-1].target

    def _held(self, value: Expr) -> Expr:
        """For a value that is used several times."""
        is_plain = isinstance(value, Load) or not (value.operations or value.arrays)
        return value if is_plain else self._scalar(value)

    def _lazy(self, value: Expr, dtype: str | None = None) -> _Parts:
        """Nothing of it is computed ahead, as it may read out of bounds where it is not needed."""
        outer, self._ahead, self._known = (self._ahead, self._known), None, [*self._known]
        found = self._parts(value, dtype) if dtype else (self._whole(value),) * 2
        self._ahead, self._known = outer
        return found

    def _whole(self, value: Expr) -> Expr:
        """A value of the same type."""
        if not _has_complex(value):
            return value
        if value.dtype in dtypes.COMPLEX:
            assert value.dtype is not None
            return _joined(self._parts(value, value.dtype), value.dtype)
        match value:
            case Apply(ex.EQUAL | ex.UNEQUAL as sign, (a, b)) if a.dtype in dtypes.COMPLEX:
                if a.dtype and a.dtype == b.dtype:
                    pairs = zip(self._parts(a, a.dtype), self._parts(b, a.dtype), strict=True)
                    tests = (ex.predicate(sign, *pair) for pair in pairs)
                    return ex.predicate(ex.AND if sign == ex.EQUAL else ex.OR, *tests)
            case Apply(operation, (z,)) if z.dtype and z.dtype in dtypes.COMPLEX:
                if (name := _function(operation)[0]) in ("real", "imag"):
                    return self._parts(z, z.dtype)[name == "imag"]
        return self._with_whole_operands(value)

    def _with_whole_operands(self, value: Expr) -> Expr:
        if isinstance(value, Apply) and value.operation in ex.LAZY:
            first, *others = value.operands
            return value.with_operands((self._whole(first), *(self._lazy(o)[0] for o in others)))
        return value.with_operands(tuple(map(self._whole, value.operands)))

    def _parts(self, value: Expr, dtype: str) -> _Parts:
        """Of the value as a number of that complex type."""
        part = dtypes.part(dtype)
        if value.dtype is None:
            return self._taken_apart(Cast(self._whole(value), dtype))
        if value.dtype not in dtypes.COMPLEX:
            return ex.cast(self._whole(value), part), ex.number(0, part)
        found = next((parts for old, parts in self._known if old == value), None)
        if found is None:
            real, imaginary = self._formula(value, value.dtype)
            self._known.append((value, found := (self._held(real), self._held(imaginary))))
        return ex.cast(found[0], part), ex.cast(found[1], part)

    def _formula(self, value: Expr, dtype: str) -> _Parts:
        part = dtypes.part(dtype)
        match value:
            case Load():
                return self._places(value) or ex.complex_parts(self._subscripted(value))
            case Cast(inner):
                return self._parts(inner, dtype)
            case Apply(operation, (x, y)) if operation == _constructor(dtype):
                return ex.cast(self._whole(x), part), ex.cast(self._whole(y), part)
            case Apply(ex.SELECT, (test, then, otherwise)):
                test = self._held(ex.cast(self._whole(test), "bool"))
                (a, b), (c, d) = self._lazy(then, dtype), self._lazy(otherwise, dtype)
                return ex.select(test, a, c), ex.select(test, b, d)
            case Apply(ex.ADD | ex.SUBTRACT as sign, (x, y)):
                (a, b), (c, d) = self._parts(x, dtype), self._parts(y, dtype)
                return ex.arithmetic(sign, a, c), ex.arithmetic(sign, b, d)
            case Apply(ex.MULTIPLY, (x, y)) if x.dtype == y.dtype:
                return _product(self._parts(x, dtype), self._parts(y, dtype))
            case Apply(ex.MULTIPLY | ex.DIVIDE as sign, (x, y)) if y.dtype == part:
                (a, b), factor = self._parts(x, dtype), self._held(self._whole(y))
                return ex.arithmetic(sign, a, factor), ex.arithmetic(sign, b, factor)
            case Apply(ex.MULTIPLY, (x, y)) if x.dtype == part:
                return self._formula(Apply(ex.MULTIPLY, (y, x), dtype), dtype)
            case Apply(ex.DIVIDE, (x, y)):
                return self._quotient(self._parts(x, dtype), self._parts(y, dtype), part)
            case Apply(ex.NEGATE, (z,)):
                a, b = self._parts(z, dtype)
                return ex.arithmetic(ex.NEGATE, a), ex.arithmetic(ex.NEGATE, b)
            case Apply(operation, (z,)) if z.dtype == dtype:
                match _function(operation):
                    case "conj", 0:
                        a, b = self._parts(z, dtype)
                        return a, ex.arithmetic(ex.NEGATE, b)
                    case "exp", 0:
                        return self._exponential(*self._parts(z, dtype), part)
                    case "ipow", exponent if exponent:
                        return self._power(self._parts(z, dtype), exponent)
        return self._taken_apart(self._with_whole_operands(value))

    def _taken_apart(self, value: Expr) -> _Parts:
        return ex.complex_parts(self._scalar(value))

    def _power(self, base: _Parts, exponent: int) -> _Parts:
        if exponent == 1:
            return base
        step = 1 if exponent % 2 else exponent // 2
        lower = self._power(base, exponent - step)
        real, imaginary = _product(lower, base if exponent % 2 else lower)
        return self._held(real), self._held(imaginary)

    def _quotient(self, dividend: _Parts, divisor: _Parts, part: str) -> _Parts:
        """Smith's method, which divides by the larger part first and so squares nothing."""
        (c, d), zero, one = divisor, ex.number(0, part), ex.number(1, part)
        size = functools.partial(ex.c_function, "fabs", dtype=part)
        is_flat = self._held(ex.predicate(ex.AT_LEAST, size(c), size(d)))
        large, small = self._held(ex.select(is_flat, c, d)), self._held(ex.select(is_flat, d, c))
        is_zero = ex.predicate(ex.EQUAL, large, zero)
        ratio = self._held(ex.select(is_zero, small, ex.arithmetic(ex.DIVIDE, small, large)))
        length = self._held(ex.arithmetic(ex.ADD, large, _times(small, ratio)))
        x, y = (
            self._held(ex.select(is_flat, one, ratio)),
            self._held(ex.select(is_flat, ratio, one)),
        )
        real, imaginary = _product(dividend, (x, ex.arithmetic(ex.NEGATE, y)))
        return ex.arithmetic(ex.DIVIDE, real, length), ex.arithmetic(ex.DIVIDE, imaginary, length)

    def _exponential(self, x: Expr, y: Expr, part: str) -> _Parts:
        """The root of the magnitude is applied twice, so that only a part too large overflows."""
        call = functools.partial(ex.c_function, dtype=part)
        zero = ex.number(0, part)
        root = self._held(call("exp", _times(x, ex.cast(Literal("0.5", "float64"), part))))
        real, imaginary = (
            self._held(_times(_times(root, call(name, y)), root)) for name in ("cos", "sin")
        )
        vanishes, is_real = (ex.predicate(ex.EQUAL, each, zero) for each in (root, y))
        return ex.select(vanishes, zero, real), ex.select(
            is_real, y, ex.select(vanishes, zero, imaginary)
        )


def _function(operation: str) -> tuple[str, int]:
    """The name of a function of one operand, and its constant second argument or 0."""
    found = _FUNCTION.fullmatch(operation)
    return (found[1], int(found[2] or 0)) if found else ("", 0)


def _constructor(dtype: str) -> str:
    return f"{dtypes.ctype(dtype)}({{0}}, {{1}})"


def _joined(parts: _Parts, dtype: str) -> Expr:
    return Apply(_constructor(dtype), parts, dtype)


def _times(one: Expr, other: Expr) -> Expr:
    return ex.arithmetic(ex.MULTIPLY, one, other)


def _product(one: _Parts, other: _Parts) -> _Parts:
    (a, b), (c, d) = one, other
    real = ex.arithmetic(ex.SUBTRACT, _times(a, c), _times(b, d))
    return real, ex.arithmetic(ex.ADD, _times(a, d), _times(b, c))
