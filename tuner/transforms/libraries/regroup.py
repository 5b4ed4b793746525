"""Another order for the products of a chain, such as `a @ (b @ x)` for `(a @ b) @ x`."""

import functools
from collections.abc import Sequence

import numpy as np

from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Literal, Load, index
from tuner.ir.tree import Array, Assign, Block, If, Loop, Names, Scope, Statement, nested
from tuner.transforms.libraries.chains import Chain, chain_at

#: The chain has fewer terms than two to this power.
_TERMS = 48


def regroup(run: Block, scope: Scope, order: Sequence[Sequence[int]]) -> Block:
    """The run ends in a chain. Each entry of `order` names factors, as in `numpy.einsum_path`.
    Their product is summed over what no other factor needs, and becomes the last factor.

        t[i, j] += a[i, k] * b[k, j]                if all of a, b and x are moderate:
        y[i] += t[i, j] * x[j]              ->          u[k] += b[k, j] * x[j]
                                                        y[i] += a[i, k] * u[k]
                                                    else: ...

    Moderate numbers are zero, or such that no product or sum of them leaves the normal range. So
    overflow, underflow, infinities and NaN are left to the original order.
    """
    chain = chain_at(run, len(run) - 1, scope)
    replaced = [*chain.earlier, len(run) - 1]
    original = Block(tuple(run.statements[at] for at in replaced), tuple(chain.absorbed))
    flag = scope.names.scalar("is_extreme", "int32" if chain.result.dtype == "float32" else "int64")
    is_clear = ex.predicate(ex.LIKELY, ex.predicate(ex.EQUAL, flag, ex.number(0, flag.dtype)))
    statements = (
        *(each for at, each in enumerate(run) if at not in replaced),
        *_test(chain, flag),
        If(is_clear, regrouped(chain, order, scope.names), original),
    )
    return Block(statements, (*(n for n in run.locals if n not in chain.absorbed), flag.array))


def regrouped(chain: Chain, order: Sequence[Sequence[int]], names: Names) -> Block:
    """The sums in their new order, without the test."""
    sums, factors = _Sums(chain, names), list(chain.factors)
    for group in order:
        if len(set(group)) < len(group) or not group or not set(group) <= set(range(len(factors))):
            raise Illegal(f"{list(group)} are not factors of the chain")
        rest = [each for n, each in enumerate(factors) if n not in group]
        own = [factors[n] for n in group]
        for n, factor in enumerate(own if len(own) > 1 else ()):
            own[n] = sums.summed(factor, [*rest, *own[:n], *own[n + 1 :]])
        factors = [*rest, sums.summed(_product(own), rest) if rest else _product(own)]
    product, (nest, assign) = _product(factors), (chain.nest, chain.assign)
    if chain.element:
        value = sums.summed(product, [])
        last = nested(nest, Block((assign.replace_loads(chain.element.array, lambda _: value),)))
    else:
        add = Assign(assign.target, product, ex.ADD)
        last = nested(_kept_first(chain, chain.kept, product), Block((add,)))
    return Block((*sums.statements, *last), tuple(sums.arrays))


class _Sums:
    def __init__(self, chain: Chain, names: Names) -> None:
        self._chain, self._names = chain, names
        self.statements: list[Statement] = []
        self.arrays: list[str] = []

    def summed(self, value: Expr, others: Sequence[Expr]) -> Expr:
        """Over the loops that neither the other factors nor the result move with."""
        chain, dtype = self._chain, self._chain.result.dtype
        loops, needed = chain.loops_of(value), chain.loops_of(chain.result, *others)
        if (kept := [loop for loop in loops if loop in needed]) == loops:
            return value
        self.arrays.append(
            name := self._names.declare("partial", Array(dtype, (None,) * len(kept)))
        )
        element = Load(name, tuple(index(loop.variable) - loop.start for loop in kept), dtype)
        self.statements += nested(kept, Block((Assign(element, ex.number(0, dtype)),)))
        add = Assign(element, value, ex.ADD)
        self.statements += nested(_kept_first(chain, kept, value), Block((add,)))
        return element


def _kept_first(chain: Chain, kept: list[Loop], value: Expr) -> list[Loop]:
    return [*kept, *(loop for loop in chain.loops_of(value) if loop not in kept)]


def _product(factors: Sequence[Expr]) -> Expr:
    return functools.reduce(functools.partial(ex.arithmetic, ex.MULTIPLY), factors)


def _test(chain: Chain, flag: Load) -> list[Statement]:
    """Sets the flag if a range is empty, or a factor is not moderate."""
    dtype, count = chain.result.dtype, len(chain.factors)
    lowest = -(-np.finfo(dtype).minexp // count)
    highest = (np.finfo(dtype).maxexp - 1 - _TERMS) // count
    least, most = (ex.cast(Literal(repr(2.0**n), "float64"), dtype) for n in (lowest, highest))
    scans: list[Statement] = []
    for factor in dict.fromkeys(chain.factors):
        size = ex.c_function("fabs", factor, dtype)
        tests = (ex.UNEQUAL, ex.number(0, dtype)), (ex.AT_LEAST, least), (ex.GREATER, most)
        is_some, is_enough, is_huge = (
            ex.cast(ex.predicate(sign, size, limit), flag.dtype) for sign, limit in tests
        )
        is_extreme = ex.arithmetic(ex.ADD, ex.arithmetic(ex.SUBTRACT, is_some, is_enough), is_huge)
        scans += nested(chain.loops_of(factor), Block((Assign(flag, is_extreme, ex.MAX),)))
    terms = _product([ex.cast(loop.count, "float64") for loop in chain.loops])
    ranges = [
        ex.predicate(ex.LESS, e.start, e.stop) for e in dict.fromkeys(chain.nest + chain.loops)
    ]
    is_plain = ex.all_of(
        [*ranges, ex.predicate(ex.LESS, terms, Literal(f"{2.0**_TERMS}", "float64"))]
    )
    clear = Assign(flag, ex.number(0, flag.dtype))
    return [Assign(flag, ex.number(1, flag.dtype)), If(is_plain, Block((clear, *scans)))]
