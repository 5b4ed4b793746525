"""When two subscripts such as `i * M + j` can be equal, in words that isl understands.

isl cannot multiply by `M`. But a multiple of `M` is zero, or is at least `M` away from zero, and
the bounds of `j` then show that two rows do not meet. No row length has to be guessed or tested.
"""

import collections
from collections.abc import Mapping

#: A product of affine values in isl's words: those that never change, and one that may.
Monomial = tuple[tuple[str, ...], str]
Polynomial = Mapping[Monomial, int]
ONE = "1"


def added(one: Polynomial, other: Polynomial, factor: int = 1) -> Polynomial:
    total = collections.Counter(one)
    total.update({monomial: factor * each for monomial, each in other.items()})
    return {monomial: each for monomial, each in total.items() if each}


def multiplied(one: Polynomial, other: Polynomial) -> Polynomial | None:
    """`None` if both may change."""
    total: Polynomial = {}
    for (first, x), a in one.items():
        for (second, y), b in other.items():
            if ONE not in (x, y):
                return None
            total = added(total, {(tuple(sorted(first + second)), y if x == ONE else x): a * b})
    return total


def may_be_zero(polynomial: Polynomial) -> str:
    """A condition that holds wherever the polynomial is zero, and perhaps elsewhere."""
    products: dict[str, str] = {}
    facts = [f"{_linear(polynomial, products)} = 0", *products.values()]
    return f"(exists ({', '.join(products)} : {' and '.join(facts)}))" if products else facts[0]


def _linear(polynomial: Polynomial, products: dict[str, str]) -> str:
    """By Horner's rule. Each product becomes an unknown, and `products` gets what holds for it."""
    counts = collections.Counter(
        factor for factors, x in polynomial if x != ONE or factors[1:] for factor in set(factors)
    )
    if not counts:
        terms = (
            f"{each}*{factors[0] if factors else x}" for (factors, x), each in polynomial.items()
        )
        return f"({' + '.join(['0', *terms])})"
    stride = max(sorted(counts), key=counts.__getitem__)
    multiples, rest = {}, {}
    for (factors, x), each in polynomial.items():
        if stride in factors:
            at = factors.index(stride)
            multiples[factors[:at] + factors[at + 1 :], x] = each
        else:
            rest[factors, x] = each
    count, remainder = _linear(multiples, products), _linear(rest, products)
    product = f"z{len(products)}"
    cases = [f"{count} = {n} and {product} = {n}*{stride}" for n in (-1, 0, 1)]
    cases += [f"{count} >= 2 and {product} >= 2*{stride}"]
    cases += [f"{count} <= -2 and {product} <= -2*{stride}", f"{stride} < 0"]
    products[product] = f"({' or '.join(f'({case})' for case in cases)})"
    return f"({product} + {remainder})"
