"""Another order for the products of a chain, such as `a @ (b @ x)` for `(a @ b) @ x`."""

import math
from collections.abc import Sequence

import numpy as np

from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Literal, Load, index
from tuner.ir.tree import Array, Assign, Block, If, Names, Scope, Statement, nested
from tuner.transforms.libraries.chains import ProductChain, chain_at

_WIDE = "float64"
#: The chain has fewer terms than two to this power.
_TERMS = 48
#: For each type of result, the bits of a double that the terms may cancel.
_SPARE_BITS = {"float32": 29, "float64": 18}

Order = Sequence[Sequence[int]]


def regroup(run: Block, scope: Scope, order: Order) -> Block:
    """The run ends in a chain. Each entry of `order` names factors, as in `numpy.einsum_path`.
    Their product is summed over what no other factor needs, and becomes the last factor.

        t[i, j] += a[i, k] * b[k, j]                if all of a, b and x are moderate:
        y[i] += t[i, j] * x[j]              ->          u[k] += b[k, j] * x[j]
                                                        v[i] += a[i, k] * u[k]
                                                    if v has enough digits left: y[i] += v[i]
                                                    else: ...

    Moderate numbers are zero, or such that no product or sum of them leaves the normal range. So
    overflow, underflow, infinities and NaN are left to the original order. So are terms that
    cancel, as the original may take their differences without any rounding.
    """
    chain, names = chain_at(run, len(run) - 1, scope), scope.names
    replaced = [*chain.earlier, len(run) - 1]
    original = Block(tuple(run.statements[at] for at in replaced), tuple(chain.absorbed))
    flag = names.scalar("is_unsafe", dtypes.INDEX)
    is_clear = ex.is_clear(flag)
    sums = Sums(chain, names)
    value, size = sums.of(order), sums.of(order, of_sizes=True)
    digits = _test_digits(chain, value, size, flag, names)
    statements = (
        *(each for at, each in enumerate(run) if at not in replaced),
        *_test_factors(chain, flag),
        If(is_clear, Block((*sums.statements, *digits), digits.locals)),
        If(is_clear, _handed_on(chain, ex.cast(value, chain.result.dtype)), original),
    )
    kept = (name for name in run.locals if name not in chain.absorbed)
    return Block(statements, (*kept, *sums.arrays, flag.array))


class Sums:
    """Collects the nests of the new order, which compute in double precision."""

    def __init__(self, chain: ProductChain, names: Names) -> None:
        self._chain, self._names = chain, names
        self.statements: list[Statement] = []
        self.arrays: list[str] = []

    def of(self, order: Order, *, of_sizes: bool = False) -> Expr:
        """An element of the chain's result, or the sum of the sizes of that element's terms."""
        factors = [ex.cast(each, _WIDE) for each in self._chain.factors]
        factors = [_size(each) for each in factors] if of_sizes else factors
        for group in order:
            if not group or sorted(group) != [n for n in range(len(factors)) if n in group]:
                raise Illegal(f"{list(group)} are not factors of the chain")
            rest = [each for n, each in enumerate(factors) if n not in group]
            own = [factors[n] for n in group]
            for n, factor in enumerate(own):
                own[n] = self._summed(factor, [*rest, *own[:n], *own[n + 1 :]])
            factors = [*rest, self._summed(ex.product(own), rest)]
        return self._summed(ex.product(factors), [])

    def _summed(self, value: Expr, others: Sequence[Expr]) -> Expr:
        """Over the loops that neither the other factors nor the result move with."""
        chain = self._chain
        loops, needed = chain.loops_of(value), chain.loops_of(chain.result, *others)
        if (kept := [loop for loop in loops if loop in needed]) == loops:
            return value
        name = self._names.declare("partial", Array(_WIDE, (None,) * len(kept)))
        self.arrays.append(name)
        element = Load(name, tuple(index(loop.variable) - loop.start for loop in kept), _WIDE)
        self.statements += nested(kept, Block((Assign(element, ex.number(0, _WIDE)),)))
        nest = [*kept, *(loop for loop in loops if loop not in kept)]
        self.statements += nested(nest, Block((Assign(element, value, ex.ADD),)))
        return element


def _handed_on(chain: ProductChain, value: Expr) -> Block:
    if chain.element:
        reader = chain.assign.replace_loads(chain.element.array, lambda _: value)
        return nested(chain.nest, Block((reader,)))
    return nested(chain.kept, Block((Assign(chain.result, value, ex.ADD),)))


def _test_factors(chain: ProductChain, flag: Load) -> list[Statement]:
    """Sets the flag if a range is empty, or a factor is not moderate. Otherwise it clears it."""
    dtype, count = chain.result.dtype, len(chain.factors)
    lowest = -(-np.finfo(dtype).minexp // count)
    highest = (np.finfo(dtype).maxexp - 1 - _TERMS) // count
    scans: list[Statement] = []
    for factor in dict.fromkeys(chain.factors):
        size = _size(ex.cast(factor, _WIDE))
        is_some = _count(ex.UNEQUAL, size, ex.number(0, _WIDE))
        is_tiny = ex.arithmetic(ex.SUBTRACT, is_some, _count(ex.AT_LEAST, size, _power(lowest)))
        is_extreme = ex.arithmetic(ex.ADD, is_tiny, _count(ex.GREATER, size, _power(highest)))
        scans += nested(chain.loops_of(factor), Block((Assign(flag, is_extreme, ex.MAX),)))
    terms = ex.product([ex.cast(loop.count, _WIDE) for loop in chain.loops])
    tests = [ex.predicate(ex.LESS, e.start, e.stop) for e in (*chain.nest, *chain.loops)]
    is_plain = ex.all_of([*dict.fromkeys(tests), ex.predicate(ex.LESS, terms, _power(_TERMS))])
    clear = Assign(flag, ex.number(0, flag.dtype))
    return [Assign(flag, ex.number(1, flag.dtype)), If(is_plain, Block((clear, *scans)))]


def _test_digits(chain: ProductChain, value: Expr, size: Expr, flag: Load, names: Names) -> Block:
    """Sets the flag unless each rounding error is small beside its result, or beside the median
    result. That is also what the output check asks."""
    excess, above = names.scalar("excess", _WIDE), names.scalar("above", dtypes.INDEX)
    needed = ex.arithmetic(ex.MULTIPLY, size, _power(-_SPARE_BITS[chain.result.dtype]))
    lacking = ex.arithmetic(ex.SUBTRACT, needed, _size(value))
    is_above = _count(ex.AT_LEAST, _size(value), excess)
    results = math.prod((loop.count for loop in chain.kept), start=index(1))
    statements = (
        Assign(excess, ex.number(0, _WIDE)),
        Assign(above, index(0)),
        *nested(chain.kept, Block((Assign(excess, lacking, ex.MAX),))),
        *nested(chain.kept, Block((Assign(above, is_above, ex.ADD),))),
        Assign(flag, _count(ex.AT_MOST, ex.as_index(above) * 2, results)),
    )
    return Block(statements, (excess.array, above.array))


def _size(value: Expr) -> Expr:
    return ex.c_function("fabs", value, _WIDE)


def _power(exponent: int) -> Expr:
    return Literal(repr(2.0**exponent), _WIDE)


def _count(comparison: str, left: Expr, right: Expr) -> Expr:
    """1 if it holds, and otherwise 0. Sums of these need no branch."""
    return ex.cast(ex.predicate(comparison, left, right), dtypes.INDEX)
