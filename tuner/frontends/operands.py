"""Operands as DaCe's parser holds them: the name of data, a number, or a symbolic expression."""

from collections.abc import Sequence
from typing import Any

import dace
import numpy as np
import sympy
from dace import Memlet
from dace.frontend.common.op_repository import Replacements
from dace.frontend.python.nested_call import NestedCall
from dace.frontend.python.newast import ProgramVisitor

Operand = Any
#: DaCe's own translations of functions, as they are before ours take their place.
_DACE_FUNCTIONS = Replacements._rep


def descriptor(parser: ProgramVisitor, operand: Operand) -> Any:
    return parser.sdfg.arrays.get(operand) if isinstance(operand, str) else None


def shape(parser: ProgramVisitor, operand: Operand) -> tuple[Any, ...]:
    desc = descriptor(parser, operand)
    return tuple(desc.shape) if isinstance(desc, dace.data.Array) else ()


def is_number(desc: Any) -> bool:
    """DaCe holds the number that a helper returns in an array of one element."""
    return isinstance(desc, dace.data.Scalar) or (
        type(desc) is dace.data.Array and desc.transient and tuple(desc.shape) == (1,)
    )


def is_weak(desc: Any) -> bool:
    """Whether a scalar stands for a Python number, which adopts the precision of an array."""
    return getattr(desc, "_is_weak", False) and isinstance(desc, dace.data.Scalar)


def set_weak(desc: Any, weak: bool) -> None:
    """The mark follows a descriptor into the helpers that it is passed to, and is never saved."""
    desc._is_weak = weak


def is_python_number(value: Any) -> bool:
    return type(value) in (bool, int, float, complex)


def plain(parser: ProgramVisitor, operand: Operand) -> Operand:
    """One spelling for each kind of operand."""
    if isinstance(operand, list | tuple) and len(operand) == 1:
        operand = operand[0]
    if isinstance(operand, str) and operand in parser.sdfg.symbols:
        return dace.symbol(operand, parser.sdfg.symbols[operand])
    if isinstance(operand, sympy.Number):
        return int(operand) if operand.is_Integer else float(operand)
    return operand


def sample(parser: ProgramVisitor, operand: Operand) -> Any:
    """A value of the operand's type, for NumPy to say what follows. None if it is no number."""
    operand = plain(parser, operand)
    if (desc := descriptor(parser, operand)) is not None:
        if type(desc.dtype) is not dace.typeclass or desc.dtype.type is None:
            return None
        one = np.ones(1, desc.dtype.type)
        return one.item() if is_weak(desc) else one[0] if is_number(desc) else one
    if isinstance(operand, sympy.Expr):
        has_fraction = (
            any(not each.is_Integer for each in operand.atoms(sympy.Number))
            or any(power.exp.is_negative for power in operand.atoms(sympy.Pow))
            or any(each.dtype.as_numpy_dtype().kind == "f" for each in operand.atoms(dace.symbol))
        )
        return 1.0 if has_fraction else 1
    if isinstance(operand, sympy.Basic):
        return True
    return operand if is_python_number(operand) or isinstance(operand, np.generic) else None


def dtype_of(parser: ProgramVisitor, operand: Operand) -> np.dtype:
    return np.asarray(sample(parser, operand)).dtype


def is_constant(operand: Operand) -> bool:
    return not isinstance(operand, str | sympy.Basic)


def typeclass(dtype: np.dtype) -> dace.typeclass:
    return dace.dtype_to_typeclass(np.dtype(np.dtype(dtype).name).type)


def converted(code: str, dtype: np.dtype) -> str:
    return f"dace.{'bool_' if dtype.kind == 'b' else dtype.name}({code})"


def cast(parser: ProgramVisitor, operand: Operand, dtype: Any) -> Operand:
    if dtype_of(parser, operand) == dtype:
        return operand
    return elementwise(parser, "{0}", [operand], dtype, within=dtype)


def fitted(parser: ProgramVisitor, operand: Operand, target: Operand) -> Operand:
    """An array in the type of another. DaCe removes copies without looking at types."""
    if not shape(parser, operand) or any(sample(parser, v) is None for v in (operand, target)):
        return operand
    return cast(parser, operand, dtype_of(parser, target))


def copy(parser: ProgramVisitor, operand: Operand) -> str:
    """An array in C order."""
    return elementwise(parser, "{0}", [operand], dtype_of(parser, operand))


def as_scalar(parser: ProgramVisitor, operand: Operand) -> Operand:
    desc = descriptor(parser, operand)
    if not isinstance(desc, dace.data.Array) or tuple(desc.shape) != (1,):
        return operand
    result, _ = parser.sdfg.add_scalar("__value", desc.dtype, transient=True, find_new_name=True)
    state = new_state(parser)
    state.add_nedge(state.add_read(operand), state.add_write(result), Memlet(f"{operand}[0]"))
    return result


def elementwise(
    parser: ProgramVisitor,
    formula: str,
    operands: Sequence[Operand],
    dtype: Any,
    within: Any = None,
) -> str:
    """New data that holds a formula of broadcast operands, `{0}` being the first.

    :param within: The type to which operands are converted first.
    """
    sdfg, operands = parser.sdfg, [plain(parser, each) for each in operands]
    whole = _broadcast([shape(parser, each) for each in operands])
    indices = [f"__i{dim}" for dim in range(len(whole))]
    reads, terms = {}, []
    for position, operand in enumerate(operands):
        if isinstance(operand, str):
            own = shape(parser, operand)
            pairs = zip(own, indices[len(whole) - len(own) :], strict=True)
            subset = ", ".join("0" if size == 1 else index for size, index in pairs)
            term = f"__in{position}"
            reads[term] = Memlet(data=operand, subset=subset or "0")
        else:
            term = f"({operand if is_constant(operand) else dace.symbolic.symstr(operand)})"
        # The type of a literal or a symbol in C++ is not the one that it has here.
        if within is not None and (term not in reads or dtype_of(parser, operand) != within):
            term = converted(term, np.dtype(within))
        terms.append(term)
    code = f"__out = {formula.format(*terms)}"
    state = new_state(parser)
    if whole:
        result, _ = sdfg.add_transient("__value", whole, typeclass(dtype), find_new_name=True)
        ranges = {index: (0, size - 1, 1) for index, size in zip(indices, whole, strict=True)}
        writes = {"__out": Memlet(data=result, subset=", ".join(indices))}
        state.add_mapped_tasklet(
            "elementwise", ranges, reads, code, writes, external_edges=True,
            debuginfo=parser.current_lineinfo,
        )  # fmt: skip
    else:
        result, _ = sdfg.add_scalar("__value", typeclass(dtype), transient=True, find_new_name=True)
        tasklet = state.add_tasklet("elementwise", dict.fromkeys(reads), {"__out"}, code)
        for connector, memlet in reads.items():
            state.add_edge(state.add_read(memlet.data), None, tasklet, connector, memlet)
        state.add_edge(tasklet, "__out", state.add_write(result), None, Memlet(f"{result}[0]"))
    parser.variables[result] = result
    return result


def reversed_copy(parser: ProgramVisitor, array: str, axes: Sequence[int]) -> str:
    sizes, dtype = shape(parser, array), descriptor(parser, array).dtype
    result, _ = parser.sdfg.add_transient("__reversed", sizes, dtype, find_new_name=True)
    ranges = {f"__i{dim}": (0, size - 1, 1) for dim, size in enumerate(sizes)}
    source = [f"{sizes[d] - 1} - {index}" if d in axes else index for d, index in enumerate(ranges)]
    new_state(parser).add_mapped_tasklet(
        "reverse",
        ranges,
        {"__in": Memlet(data=array, subset=", ".join(source))},
        "__out = __in",
        {"__out": Memlet(data=result, subset=", ".join(ranges))},
        external_edges=True,
    )
    return result


def _broadcast(shapes: Sequence[tuple[Any, ...]]) -> list[Any]:
    whole = []
    for back in range(max(map(len, shapes)), 0, -1):
        sizes = [each[-back] for each in shapes if len(each) >= back and each[-back] != 1]
        if any(dace.symbolic.inequal_symbols(sizes[0], size) for size in sizes[1:]):
            raise ValueError(f"operands of the shapes {shapes} do not broadcast")
        whole.append(sizes[0] if sizes else 1)
    return whole


def new_state(parser: ProgramVisitor) -> dace.SDFGState:
    state = parser._add_state(f"call_{parser.current_lineinfo.start_line}")
    state.set_default_lineinfo(parser.current_lineinfo)
    return state


def dace_call(parser: ProgramVisitor, function: str, *args: Any, **kwargs: Any) -> Operand:
    """The result of DaCe's own translation of a function, such as `numpy.sum`."""
    result = _DACE_FUNCTIONS[function](parser, parser.sdfg, new_state(parser), *args, **kwargs)
    if isinstance(result, tuple) and isinstance(result[0], NestedCall):
        parser.last_block, result = result[0].last_state, result[1]
    return plain(parser, result)
