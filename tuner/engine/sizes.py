"""The sizes that follow from the shapes and strides of a call's arrays."""

from collections.abc import Mapping
from typing import Any

import sympy
from dace import SDFG

from tuner.transforms.graph.nests import affine


def sizes_from(sdfg: SDFG, arrays: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, int]:
    """Solve shapes, then strides, wherever one unknown is left and it has one possible value."""
    pairs = [(sdfg.arrays[name], array) for name, array in arrays.items()]
    shapes = [pair for desc, a in pairs for pair in zip(desc.shape, a.shape, strict=True)]
    strides = [
        (stride, abs(step) // a.itemsize)
        for desc, a in pairs
        for stride, step in zip(desc.strides, a.strides, strict=True)
    ]
    found: dict[str, int] = {}
    for equations in (shapes, strides):
        before = None
        while before != len(found):
            before = len(found)
            for formula, size in equations:
                known = {**sdfg.constants, **given, **found}
                solved = _solve(affine.parse(formula), size, known)
                found |= {name: value for name, value in solved.items() if name in sdfg.symbols}
    return found


def _solve(formula: sympy.Expr, size: int, known: Mapping[str, Any]) -> dict[str, int]:
    names = affine.names(formula)
    if len(unknown := names - known.keys()) != 1:
        return {}
    name, x = min(unknown), sympy.Dummy()
    values = {each: sympy.Integer(int(known[each])) for each in names - unknown}
    polynomial = (affine.substitute(formula, values | {name: x}) - size).as_poly(x)
    if polynomial is None or polynomial.degree() < 1:
        return {}
    roots = [int(root) for root in polynomial.ground_roots() if root.is_Integer]
    roots = [root for root in roots if root >= 0] or roots
    return {name: roots[0]} if len(roots) == 1 else {}
