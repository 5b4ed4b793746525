"""DaCe's library nodes for products of matrices and tensors, written out as loops."""

import contextlib
import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from dace import nodes

from tuner.errors import Illegal
from tuner.ir import copies, dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Index, cast, index
from tuner.ir.frames import Frame
from tuner.ir.tree import Assign, Statement
from tuner.ir.windows import Window

#: A window with a label for each dimension, as in `einsum`.
Labelled = tuple[Window, Sequence[Hashable]]

_ONE = index(1)


def matrix_product(
    frame: Frame, node: nodes.LibraryNode, inputs: Mapping[str, Window], output: Window
) -> list[Statement]:
    left, right = inputs["_a"], inputs["_b"]
    is_plain = not node.transA and not node.transB and node.alpha == 1
    are_matrices = all(len(window.squeezed().shape) == 2 for window in (left, right, output))
    # For other shapes, DaCe drops these properties or not, depending on the operands.
    if type(node).__name__ != "Gemm" and not is_plain and not are_matrices:
        raise Illegal("only a product of two matrices may be scaled or transposed")
    for a, b in ((left, right), (left.squeezed(), right.squeezed())):
        a, b = _transposed(a, node.transA), _transposed(b, node.transB)
        a = a.along([None, 0]) if len(a.shape) == 1 else a
        b = b.along([0, None]) if len(b.shape) == 1 else b
        if min(len(a.shape), len(b.shape)) > 1:
            first, second = range(2 - len(a.shape), 0), range(2 - len(b.shape), 0)
            factors: list[Labelled] = [(a, [*first, "i", "k"]), (b, [*second, "k", "j"])]
            with contextlib.suppress(_Mismatch):
                kept = [*max(first, second, key=len), "i", "j"]
                return _contract(frame, node, factors, output, kept)
    raise _Mismatch


def matrix_times_vector(
    frame: Frame, node: nodes.LibraryNode, inputs: Mapping[str, Window], output: Window
) -> list[Statement]:
    matrix = _transposed(inputs["_A"].squeezed(), node.transA)
    return _contract(frame, node, [(matrix, "ik"), (_vector(inputs["_x"]), "k")], output, "i")


def dot(
    frame: Frame, node: nodes.LibraryNode, inputs: Mapping[str, Window], output: Window
) -> list[Statement]:
    return _contract(frame, node, [(_vector(inputs[n]), "k") for n in ("_x", "_y")], output, "")


def tensor_product(
    frame: Frame, node: nodes.LibraryNode, inputs: Mapping[str, Window], output: Window
) -> list[Statement]:
    factors: list[Labelled] = []
    kept: list[Hashable] = []
    for side, axes in (("left", list(node.left_axes)), ("right", list(node.right_axes))):
        window = inputs[f"_{side}_tensor"]
        labels = [axes.index(d) if d in axes else (side, d) for d in range(len(window.shape))]
        if not set(axes) <= set(range(len(labels))):
            raise Illegal("a product names an axis that its operand does not have")
        factors.append((window, labels))
        kept += [label for label in labels if isinstance(label, tuple)]
    order = node.permutation or range(len(kept))
    return _contract(frame, node, factors, output, [kept[dimension] for dimension in order])


def einsum(
    frame: Frame, node: nodes.LibraryNode, inputs: Mapping[str, Window], output: Window
) -> list[Statement]:
    given, arrow, kept = node.einsum_str.replace(" ", "").partition("->")
    terms = given.split(",")
    if not arrow or "." in given or len(terms) != len(inputs) or len(set(kept)) < len(kept):
        raise Illegal(f"the loop tree cannot open the einsum `{node.einsum_str}`")
    factors: list[Labelled] = [
        (window if len(window.shape) == len(term) else window.squeezed(), term)
        for window, term in zip(map(inputs.__getitem__, sorted(inputs)), terms, strict=True)
    ]
    return _contract(frame, node, factors, output, kept)


class _Mismatch(Illegal):
    def __init__(self, *_: object) -> None:
        super().__init__("the operands of a product are not known to be of matching sizes")


def _transposed(window: Window, is_transposed: bool) -> Window:
    return window.along(range(len(window.shape))[::-1]) if is_transposed else window


def _vector(window: Window) -> Window:
    return window.along([None]) if window.is_single else window.squeezed()


def _contract(
    frame: Frame, node: Any, factors: Sequence[Labelled], output: Window, kept: Sequence[Hashable]
) -> list[Statement]:
    """`output[kept] = beta * output[kept] + alpha * (the sum over the other labels)`."""
    sizes: dict[Hashable, Index] = {}
    for window, labels in factors:
        if len(labels) != len(window.shape):
            raise _Mismatch
        for label, size in zip(labels, window.shape, strict=True):
            if sizes.setdefault(label, size) != size:
                raise _Mismatch
    shape = [sizes[label] for label in kept if label in sizes]
    if len(shape) < len(kept) or tuple(s for s in shape if s != _ONE) != output.squeezed().shape:
        raise _Mismatch
    target, dtype = output.fitted(shape), output.first.dtype
    types = {window.first.dtype for window, _ in factors}
    is_widened = dtype in dtypes.FLOATS and dtypes.promoted(*types) == dtype
    if not (types == {dtype} or is_widened) or dtype == "bool":
        raise Illegal("the operands of a product have different types")
    alpha, beta = getattr(node, "alpha", 1), getattr(node, "beta", 0)
    scale = [] if _equals(alpha, 1) else [_scalar(frame, alpha, dtype)]
    order = [*kept, *(label for label in sizes if label not in kept)]

    def add(at: list[Index]) -> Statement:
        loads = [w.at([at[order.index(label)] for label in labels]) for w, labels in factors]
        product = functools.reduce(_times, [*scale, *(cast(each, dtype) for each in loads)])
        return Assign(target.at(at[: len(kept)]), cast(product, dtype), ex.ADD)

    start: list[Statement] = []
    if _equals(beta, 0):
        start = copies.fill(frame.names, target, ex.number(0, dtype))
    elif not _equals(beta, 1):
        by = _scalar(frame, beta, dtype)
        start = copies.each(
            frame.names, shape, lambda at: Assign(target.at(at), _times(by, target.at(at)))
        )
    return start + copies.each(frame.names, [sizes[label] for label in order], add)


def adds_to_output(node: nodes.LibraryNode) -> bool:
    return not _equals(getattr(node, "beta", 0), 0)


def _times(left: Expr, right: Expr) -> Expr:
    return ex.arithmetic(ex.MULTIPLY, left, right)


def _equals(value: Any, number: int) -> bool:
    try:
        return complex(value) == number
    except (TypeError, ValueError):
        return False


def _scalar(frame: Frame, value: Any, dtype: str) -> Expr:
    if dtype in dtypes.INTEGERS:
        raise Illegal("a product of whole numbers is scaled")
    return cast(frame.value(str(value)), dtype)
