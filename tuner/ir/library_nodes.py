"""Copies and DaCe's library nodes, written out as loops."""

import math
from collections.abc import Callable, Mapping, Sequence

from dace import ReductionType, nodes
from dace.frontend.operations import detect_reduction_type

from tuner.errors import Illegal
from tuner.ir import expressions as ex
from tuner.ir import python_code
from tuner.ir.expressions import Expr, Index, cast, index
from tuner.ir.tree import Array, Assign, Block, Loop, Names, Statement, nested
from tuner.ir.windows import Window

_OPERATORS = {
    ReductionType.Sum: ex.ADD,
    ReductionType.Product: ex.MULTIPLY,
    ReductionType.Min: ex.MIN,
    ReductionType.Max: ex.MAX,
}
_ONE = index(1)


def operator_of(wcr: str | None, dtype: str) -> str | None:
    if wcr is None:
        return None
    operator = _OPERATORS.get(detect_reduction_type(wcr))
    if operator is None or dtype == "bool":
        raise Illegal(f"the loop tree has no reduction `{wcr}` of {dtype}")
    return operator


def each(
    names: Names, shape: Sequence[Index], statement: Callable[[list[Index]], Statement]
) -> list[Statement]:
    """A statement for every element of a shape."""
    loops = [Loop(names.fresh("i"), index(0), size, Block()) for size in shape]
    return list(nested(loops, Block((statement([index(loop.variable) for loop in loops]),))))


def copy(names: Names, source: Window, target: Window, wcr: str | None = None) -> list[Statement]:
    if source.first.array == target.first.array and not source.is_single:
        held = _temporary(names, source)
        return copy(names, source, held) + copy(names, held, target, wcr)
    source, target = source.squeezed(), target.squeezed()
    dtype = target.first.dtype
    if source.shape != target.shape:
        source = _with_shape(source, target.shape)
    operator = operator_of(wcr, dtype)
    return each(
        names, target.shape, lambda at: Assign(target.at(at), cast(source.at(at), dtype), operator)
    )


def expand(
    names: Names, node: nodes.LibraryNode, inputs: Mapping[str, Window], output: Window
) -> list[Statement]:
    kind = type(node).__name__
    if kind not in _EXPANSIONS or not type(node).__module__.startswith("dace.libraries"):
        raise Illegal(f"the loop tree cannot open the library node {kind}")
    if any(getattr(node, name, usual) != usual for name, usual in _USUAL.items()):
        raise Illegal(f"the loop tree cannot open a {kind} with such properties")
    if all(window.first.array != output.first.array for window in inputs.values()):
        return _EXPANSIONS[kind](names, node, inputs, output)
    if kind == "Reduce" and node.identity is None:
        raise Illegal("a reduction reads the array that it adds to")
    held = _temporary(names, output)
    return _EXPANSIONS[kind](names, node, inputs, held) + copy(names, held, output)


_USUAL: dict[str, object] = {
    "alpha": 1,
    "beta": 0,
    "transA": False,
    "transB": False,
    "conjugate": False,
}
_USUAL |= dict.fromkeys(("n", "accumulator_type"))


def _temporary(names: Names, like: Window) -> Window:
    dtype = like.first.dtype
    name = names.declare("held", Array(dtype, (None,) * len(like.shape)))
    return Window.whole(name, dtype, like.shape, like.strides)


def _with_shape(window: Window, shape: Sequence[Index]) -> Window:
    """The same elements, counted along the rows of another shape."""
    if math.prod(window.shape, start=_ONE) != math.prod(shape, start=_ONE):
        raise Illegal("the two sides of a copy are not known to be of one size")
    if sorted(map(repr, window.shape)) == sorted(map(repr, shape)):
        raise Illegal("a copy swaps dimensions")

    def at(indices: Sequence[Index]) -> ex.Load:
        position, own = index(0), []
        for size, i in zip(shape, indices, strict=True):
            position = position * size + i
        for size in reversed(window.shape[1:]):
            own.append(position - ex.quotient(position, size) * size)
            position = ex.quotient(position, size)
        return window.at([position, *reversed(own)])

    return Window(tuple(shape), tuple(shape), at)


def _fitted(window: Window, shape: Sequence[Index]) -> Window:
    """With dimensions of a single element where the shape has them, and nowhere else."""
    long = [dimension for dimension, size in enumerate(window.shape) if size != _ONE]
    if [window.shape[dimension] for dimension in long] != [s for s in shape if s != _ONE]:
        raise Illegal("the operands of a library node are not known to be of matching sizes")
    rest = iter(long)
    return window.along([None if size == _ONE else next(rest) for size in shape])


def _broadcast(window: Window, at: Sequence[Index]) -> Expr:
    own = at[len(at) - len(window.shape) :]
    return window.at([i if s != _ONE else index(0) for i, s in zip(own, window.shape, strict=True)])


def _product(
    names: Names, node: nodes.LibraryNode, inputs: Mapping[str, Window], output: Window
) -> list[Statement]:
    if "_x" in inputs:
        left, right = (inputs[name].squeezed() for name in ("_x", "_y"))
        left, right = (w if w.shape else w.along([None]) for w in (left, right))
    else:
        left, right = inputs["_a"], inputs["_b"]
    for a, b in ((left, right), (left.squeezed(), right.squeezed())):
        a = a.along([None, 0]) if len(a.shape) == 1 else a
        b = b.along([0, None]) if len(b.shape) == 1 else b
        if min(len(a.shape), len(b.shape)) > 1 and a.shape[-1] == b.shape[-2]:
            break
    else:
        raise Illegal("the operands of a product are not known to be of matching sizes")
    batch = max(a.shape[:-2], b.shape[:-2], key=len)
    if {a.shape[:-2], b.shape[:-2]} - {batch, ()}:
        raise Illegal("the operands of a batched product have different batches")
    shape, dtype = (*batch, a.shape[-2], b.shape[-1]), output.first.dtype
    if {a.first.dtype, b.first.dtype} != {dtype} or dtype == "bool":
        raise Illegal("the operands of a product have different types")
    c = _fitted(output, shape)

    def add(at: list[Index]) -> Statement:
        *outer, i, j, k = at
        factors = _broadcast(a, [*outer, i, k]), _broadcast(b, [*outer, k, j])
        return Assign(c.at(at[:-1]), cast(ex.arithmetic(ex.MULTIPLY, *factors), dtype), ex.ADD)

    zero = each(names, shape, lambda at: Assign(c.at(at), ex.number(0, dtype)))
    return zero + each(names, (*shape, a.shape[-1]), add)


def _transpose(
    names: Names, node: nodes.LibraryNode, inputs: Mapping[str, Window], output: Window
) -> list[Statement]:
    (source,) = inputs.values()
    if hasattr(node, "axes"):
        source = source.along(node.axes)
    else:
        source = source.along(range(len(source.shape) - 1, -1, -1))
    return copy(names, source, _fitted(output, source.shape))


def _merge(
    names: Names, node: nodes.LibraryNode, inputs: Mapping[str, Window], output: Window
) -> list[Statement]:
    operands = [inputs[name] for name in ("_mrg_mask", "_mrg_t", "_mrg_f")]
    operands = [w.squeezed() if w.is_single else _fitted(w, output.shape) for w in operands]
    dtype = output.first.dtype

    def select(at: list[Index]) -> Statement:
        mask, then, otherwise = (_broadcast(window, at) for window in operands)
        chosen = ex.Apply(ex.SELECT, (mask, cast(then, dtype), cast(otherwise, dtype)), dtype)
        return Assign(output.at(at), chosen)

    return each(names, output.shape, select)


def _reduce(
    names: Names, node: nodes.LibraryNode, inputs: Mapping[str, Window], output: Window
) -> list[Statement]:
    (source,) = inputs.values()
    rank, dtype = len(source.shape), output.first.dtype
    axes = range(rank) if node.axes is None else node.axes
    if not set(axes) <= set(range(rank)):
        raise Illegal("a reduction names an axis that its input does not have")
    kept = [dimension for dimension in range(rank) if dimension not in axes]
    target = _fitted(output, [source.shape[dimension] for dimension in kept])
    operator = operator_of(node.wcr, dtype)

    def add(at: list[Index]) -> Statement:
        return Assign(target.at([at[d] for d in kept]), cast(source.at(at), dtype), operator)

    if node.identity is None:
        return each(names, source.shape, add)
    start = cast(python_code.literal(_number(node.identity)), dtype)
    fill = each(names, target.shape, lambda at: Assign(target.at(at), start))
    return fill + each(names, source.shape, add)


def _number(value: object) -> complex:
    """A saved SDFG holds the start of a reduction as text."""
    for kind in (int, float, complex):
        try:
            return kind(str(value))
        except ValueError:
            continue
    raise Illegal(f"a reduction starts from {value}, which is not a number")


_EXPANSIONS = {
    "MatMul": _product,
    "Dot": _product,
    "Transpose": _transpose,
    "TensorTranspose": _transpose,
    "MergeLibraryNode": _merge,
    "Reduce": _reduce,
}
