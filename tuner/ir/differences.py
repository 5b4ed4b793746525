"""How much a subscript grows from one iteration to the next, also where it is not affine."""

import itertools

from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, Variable, as_index, index

#: A value with more variables is not examined for being even.
_FEW = 4


def forward_difference(value: Index, variable: str) -> Index | None:
    """Of a polynomial such as `i * (i + 1) / 2 + j`. `None` unless it is affine in the variable."""
    found = _difference(value, variable)
    return None if found is None or found.factor(variable) is None else found


def _difference(value: Expr, variable: str) -> Index | None:
    match value:
        case _ if variable not in value.variables:
            return index(0)
        case Variable():
            return index(1)
        case Index(terms):
            total = index(0)
            for term, factor in terms:
                if (own := _difference(term, variable)) is None:
                    return None
                total += own * factor
            return total
        case Apply(ex.MULTIPLY, (Index() as one, Index() as other)):
            first, second = _difference(one, variable), _difference(other, variable)
            if first is not None and second is not None:
                return first * other + one * second + first * second
        case Apply(ex.PAIRS, (Index() as count,)) if count.factor(variable) == 1:
            return count
        case Apply(ex.DIVIDE | ex.FLOOR_DIVIDE, (dividend, divisor), "int64"):
            whole = as_index(dividend)
            twice = _difference(whole, variable)
            if twice is not None and as_index(divisor) == index(2) and _is_even(whole):
                return _half(twice)
    return None


def _half(value: Index) -> Index | None:
    if value.constant % 2 or any(factor % 2 for _, factor in value.terms):
        return None
    return Index(tuple((term, factor // 2) for term, factor in value.terms), value.constant // 2)


def _is_even(value: Index) -> bool:
    """Whether a polynomial always is. That depends only on which of its variables are odd."""
    names = sorted(value.variables)
    is_polynomial = all(
        isinstance(part, Index | Variable)
        or (isinstance(part, Apply) and part.operation == ex.MULTIPLY)
        for part in value.parts()
    )
    if not is_polynomial or len(names) > _FEW:
        return False
    cases = itertools.product((index(0), index(1)), repeat=len(names))
    results = (value.substitute(dict(zip(names, case, strict=True))) for case in cases)
    return all(not each.terms and each.constant % 2 == 0 for each in results)
