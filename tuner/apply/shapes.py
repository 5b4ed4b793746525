"""The sizes that a call's arrays imply, and whether they have the shapes that a program expects."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dace
import sympy


class Layout(NamedTuple):
    """Of an array, with its strides in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int


class Shapes:
    def __init__(self, arrays: Mapping[str, dace.data.Array], constants: Mapping[str, Any]) -> None:
        self._arrays = arrays
        in_shapes = _symbols([size for desc in arrays.values() for size in desc.shape])
        in_strides = _symbols([stride for desc in arrays.values() for stride in desc.strides])
        self._constants = {n: int(constants[n]) for n in (in_shapes | in_strides) & set(constants)}
        self._free_strides = in_strides - in_shapes - self._constants.keys()
        self.symbols = sorted((in_shapes | in_strides) - self._constants.keys())

    def fit(
        self, layouts: Sequence[tuple[str, Layout]], given: Sequence[tuple[str, int]]
    ) -> tuple[dict[str, int], dict[str, tuple[int, ...]]]:
        """The sizes that were not given, and the strides of the arrays that need other ones."""
        known = self._constants | {name: int(value) for name, value in given}
        sizes: list[tuple[Any, int]] = []
        strides: list[tuple[Any, int]] = []
        for name, layout in layouts:
            desc = self._arrays[name]
            if len(layout.shape) != len(desc.shape):
                raise self._wrong_shape(name, layout, known)
            sizes += zip(desc.shape, layout.shape, strict=True)
            # The stride of a dimension with one element is arbitrary, so it decides last.
            for size, stride, step in zip(layout.shape, desc.strides, layout.strides, strict=True):
                if _symbols([stride]) & self._free_strides:
                    strides.insert(
                        0 if size > 1 else len(strides), (stride, step // layout.itemsize)
                    )
        inferred = _solve(sizes, known)
        inferred |= _solve(strides, known | inferred)
        known |= inferred
        for name, layout in layouts:
            wanted = [_value(size, known) for size in self._arrays[name].shape]
            if any(size not in (None, got) for size, got in zip(wanted, layout.shape, strict=True)):
                raise self._wrong_shape(name, layout, known)
        other = {name: self._other_strides(name, layout, known) for name, layout in layouts}
        return inferred, {name: strides for name, strides in other.items() if strides}

    def _other_strides(
        self, name: str, layout: Layout, known: Mapping[str, int]
    ) -> tuple[int, ...] | None:
        declared = self._arrays[name].strides
        wanted = tuple(
            step if (stride := _value(each, known)) is None else stride * layout.itemsize
            for each, step in zip(declared, layout.strides, strict=True)
        )
        dimensions = zip(layout.shape, wanted, layout.strides, strict=True)
        if 0 in layout.shape or all(size == 1 or one == two for size, one, two in dimensions):
            return None
        if free := _symbols(declared) & self._free_strides:
            values = ", ".join(f"{symbol}={known.get(symbol)}" for symbol in sorted(free))
            raise ValueError(
                f"'{name}' has the strides {layout.strides} in bytes, and must have {wanted} "
                f"with {values}."
            )
        return wanted

    def _wrong_shape(self, name: str, layout: Layout, known: Mapping[str, int]) -> ValueError:
        shape = self._arrays[name].shape
        values = ", ".join(f"{n}={known[n]}" for n in sorted(_symbols(shape) & known.keys()))
        advice = "" if _symbols(shape) else " Tune the program for this shape, or for all sizes."
        return ValueError(
            f"'{name}' has the shape {layout.shape}, and must have {tuple(shape)}"
            f"{values and ' with '}{values}.{advice}"
        )


def _symbols(expressions: Sequence[Any]) -> set[str]:
    return {str(symbol) for each in expressions for symbol in getattr(each, "free_symbols", ())}


def _substituted(expression: Any, known: Mapping[str, int]) -> Any:
    exact = expression.expr if isinstance(expression, dace.symbolic.SymExpr) else expression
    exact = sympy.sympify(exact)
    values = {s: sympy.Integer(known[str(s)]) for s in exact.free_symbols if str(s) in known}
    return exact.xreplace(values)


def _value(expression: Any, known: Mapping[str, int]) -> int | None:
    rest = _substituted(expression, known)
    return None if rest.free_symbols else int(rest)


def _solve(equations: Sequence[tuple[Any, int]], known: Mapping[str, int]) -> dict[str, int]:
    """The symbols that follow one by one, each from an expression and its value."""
    found: dict[str, int] = {}
    while True:
        rests = [(_substituted(each, {**known, **found}), value) for each, value in equations]
        rests.sort(key=lambda equation: not equation[0].is_Symbol)
        for rest, value in rests:
            if len(rest.free_symbols) == 1 and (root := _root(rest, value)) is not None:
                found[str(*rest.free_symbols)] = root
                break
        else:
            return found


def _root(expression: Any, value: int) -> int | None:
    """The one size that gives this value. `N // 2` has two."""
    if expression.is_Symbol:
        return value
    (symbol,) = expression.free_symbols
    with contextlib.suppress(sympy.PolynomialError):
        roots = sympy.Poly(expression - value, symbol).ground_roots()
        sizes = [int(root) for root in roots if root.is_Integer and root >= 0]
        return sizes[0] if len(sizes) == 1 else None
    return None
