"""DaCe's library nodes, written out as loops."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from dace import nodes

from tuner.errors import Illegal
from tuner.ir import contractions, copies, dtypes, python_code, solvers
from tuner.ir import expressions as ex
from tuner.ir.expressions import Apply, Expr, Index, as_index, index
from tuner.ir.frames import Frame
from tuner.ir.tasklets import Connections
from tuner.ir.tree import Statement
from tuner.ir.windows import Window

Inputs = Mapping[str, Window]
_ONE = index(1)


def expand(
    frame: Frame, node: nodes.LibraryNode, reads: Connections, writes: Connections
) -> list[Statement]:
    kind = type(node).__name__
    if kind not in _EXPANSIONS or not type(node).__module__.startswith(_LIBRARIES):
        raise Illegal(f"the loop tree cannot open the library node {kind}")
    if len(writes) != 1 or writes[0][2].wcr:
        raise Illegal(f"the loop tree cannot open a {kind} that does not write just one array")
    expansion, known = _EXPANSIONS[kind]
    for name in type(node).__properties__.keys() - nodes.LibraryNode.__properties__.keys():
        value, usual = getattr(node, name), type(node).__properties__[name].default
        if name not in known.split() and (value or usual) and value != usual:
            raise Illegal(f"the loop tree cannot open a {kind} with {name} = {value}")
    steps = [step for _, _, memlet in reads + writes for _, _, step in memlet.subset.ranges]
    if expansion not in _WITH_STEPS and any(step != 1 for step in steps):
        raise Illegal(f"DaCe ignores the steps in the subsets of a {kind}")
    inputs, (name, output, _) = {name: window for name, window, _ in reads}, writes[0]
    before = inputs.pop(name, output) if contractions.adds_to_output(node) else output
    if (before.first, before.shape) != (output.first, output.shape):
        raise Illegal(f"a {kind} adds to another array than it writes")
    if all(window.first.array != output.first.array for window in inputs.values()):
        return expansion(frame, node, inputs, output)
    if contractions.adds_to_output(node) or (kind == "Reduce" and _start(node) is None):
        raise Illegal(f"a {kind} reads the array that it adds to")
    held = copies.temporary(frame.names, output)
    return expansion(frame, node, inputs, held) + copies.copy(frame.names, held, output)


def _elementwise(
    frame: Frame, operands: Sequence[Window], output: Window, value: Callable[..., Expr]
) -> list[Statement]:
    """With NumPy's broadcasting."""
    spread = [_broadcast(window, output.shape) for window in operands]
    return copies.each(
        frame.names,
        output.shape,
        lambda at: copies.update(output.at(at), value(*(w.at(at) for w in spread)), None),
    )


def _broadcast(window: Window, shape: Sequence[Index]) -> Window:
    window = window.squeezed() if window.is_single else window
    added = len(shape) - len(window.shape)
    pairs = zip(window.shape, shape[added:], strict=False)
    if added < 0 or any(own not in (_ONE, wanted) for own, wanted in pairs):
        raise Illegal("the operands of a library node are not known to be of matching sizes")
    return window.along(
        [None] * added + [d if s != _ONE else None for d, s in enumerate(window.shape)]
    )


def _merge(frame: Frame, node: Any, inputs: Inputs, output: Window) -> list[Statement]:
    operands = [inputs[name] for name in ("_mrg_mask", "_mrg_t", "_mrg_f")]
    return _elementwise(frame, operands, output, python_code.select)


def _spread(frame: Frame, node: Any, inputs: Inputs, output: Window) -> list[Statement]:
    source = inputs["_src"]
    if node.dim is not None:
        dimensions = range(len(source.shape))
        source = source.along([*dimensions[: node.dim - 1], None, *dimensions[node.dim - 1 :]])
    return _elementwise(frame, [source], output, lambda value: value)


def _fill(frame: Frame, node: Any, inputs: Inputs, output: Window) -> list[Statement]:
    value = inputs["_fill_val"].first if inputs else frame.value(str(node.value))
    return copies.fill(frame.names, output, value)


def _copy(frame: Frame, node: Any, inputs: Inputs, output: Window) -> list[Statement]:
    return copies.copy(frame.names, inputs["_cpy_in"], output)


def _transpose(frame: Frame, node: Any, inputs: Inputs, output: Window) -> list[Statement]:
    (source,) = inputs.values()
    source = source.along(getattr(node, "axes", range(len(source.shape))[::-1]))
    return copies.copy(frame.names, source, output.fitted(source.shape))


def _roll(frame: Frame, node: Any, inputs: Inputs, output: Window) -> list[Statement]:
    source, axis = inputs["_x"], node.dim - 1
    if node.shift is None or source.shape != output.shape:
        raise Illegal("a circular shift has no distance, or changes the shape")
    (shift,) = frame.indices([node.shift if node.direction.name == "FORTRAN" else -node.shift])
    size = source.shape[axis]
    turn = as_index(Apply("py_mod({0}, {1})", (shift, ex.greatest(size, _ONE)), dtypes.INDEX))
    if not shift.terms and not size.terms:
        turn = index(shift.constant % max(size.constant, 1))

    def part(window: Window, start: Index, length: Index) -> Window:
        starts = [start if d == axis else index(0) for d in range(len(window.shape))]
        shape = [length if d == axis else own for d, own in enumerate(window.shape)]
        return window.part(starts, [_ONE] * len(shape), shape)

    rest, zero = size - turn, index(0)
    front = copies.copy(frame.names, part(source, turn, rest), part(output, zero, rest))
    return front + copies.copy(frame.names, part(source, zero, turn), part(output, rest, turn))


def _reduce(frame: Frame, node: Any, inputs: Inputs, output: Window) -> list[Statement]:
    (source,) = inputs.values()
    rank, dtype = len(source.shape), output.first.dtype
    axes = range(rank) if node.axes is None else node.axes
    if not set(axes) <= set(range(rank)):
        raise Illegal("a reduction names an axis that its input does not have")
    # One of DaCe's expansions accumulates in the type of the input, and another does not.
    types = {dtype, source.first.dtype}
    if len(types) > 1 and not types <= set(dtypes.FLOATS):
        raise Illegal(f"a reduction turns {source.first.dtype} into {dtype}")
    kept = [dimension for dimension in range(rank) if dimension not in axes]
    target = output.fitted([source.shape[dimension] for dimension in kept])
    if all(source.shape[axis] == _ONE for axis in axes):
        if not _starts_neutral(node, dtype):
            raise Illegal("DaCe ignores the start of a reduction over one element")
        return copies.copy(frame.names, source, target)
    start = _start(node)
    first = [] if start is None else copies.fill(frame.names, target, frame.value(start))
    return first + copies.each(
        frame.names,
        source.shape,
        lambda at: copies.update(target.at([at[d] for d in kept]), source.at(at), node.wcr),
    )


def _start(node: Any) -> str | None:
    """A saved SDFG holds the start of a reduction as text."""
    return None if str(node.identity) == "None" else str(node.identity)


def _starts_neutral(node: Any, dtype: str) -> bool:
    try:
        start = float({"False": "0", "True": "1"}.get(str(node.identity), str(node.identity)))
    except ValueError:
        return False
    low, high = 0.0, 1.0
    if dtype not in (*dtypes.COMPLEX, "bool"):
        limits = np.finfo(dtype) if dtype in dtypes.FLOATS else np.iinfo(dtype)
        low, high = float(limits.min), float(limits.max)
    neutral = {ex.ADD: (0, 0), ex.MULTIPLY: (1, 1), ex.MAX: (-math.inf, low)}
    neutral[ex.MIN] = (high, math.inf)
    least, most = neutral.get(copies.operator_of(node.wcr, dtype) or "", (1, 0))
    return least <= start <= most


_LIBRARIES = tuple(f"dace.libraries.{name}." for name in ("standard", "blas", "linalg"))
_WITH_STEPS = (_merge, _spread, _fill, _copy, _roll)
#: Each with the properties that it heeds. Any other must have its default.
_EXPANSIONS: dict[str, tuple[Callable[[Frame, Any, Inputs, Window], list[Statement]], str]] = {
    "MatMul": (contractions.matrix_product, "alpha transA transB"),
    "BatchedMatMul": (contractions.matrix_product, ""),
    "Gemm": (contractions.matrix_product, "alpha beta cin transA transB"),
    "Gemv": (contractions.matrix_times_vector, "alpha beta transA"),
    "Dot": (contractions.dot, ""),
    "TensorDot": (contractions.tensor_product, "left_axes right_axes permutation"),
    "Einsum": (contractions.einsum, "einsum_str"),
    "Solve": (solvers.solve, ""),
    "Inv": (solvers.invert, "use_getri"),
    "Cholesky": (solvers.cholesky, ""),
    "Transpose": (_transpose, "dtype"),
    "TensorTranspose": (_transpose, "axes"),
    "MergeLibraryNode": (_merge, ""),
    "Broadcast": (_spread, "dim"),
    "FillLibraryNode": (_fill, "value"),
    "CopyLibraryNode": (_copy, "sync"),
    "CShift": (_roll, "dim shift direction"),
    "Reduce": (_reduce, "axes wcr identity"),
}
