"""Assignments with Python's meaning: of numbers to names, of arrays to names, and into arrays."""

import ast
from typing import Any

import dace
import numpy as np
from dace.frontend.python.newast import ProgramVisitor

from tuner.frontends import arithmetic, syntax
from tuner.frontends import operands as ops
from tuner.frontends.findings import ParseAgain
from tuner.frontends.operands import Operand

#: These give a view in NumPy and a copy in DaCe.
COPIED_VIEWS = ("T", "real", "imag", "transpose", "flip", "rot90", "ravel")


def declare_number(parser: ProgramVisitor, name: str, value: Any) -> None:
    """A variable of the type of a value, or an array like a descriptor."""
    if isinstance(value, dace.data.Array):
        parser.variables[name] = parser.sdfg.add_datadesc(name, value.clone(), find_new_name=True)
        return
    dtype = ops.typeclass(np.asarray(value).dtype)
    parser.variables[name], desc = parser.sdfg.add_scalar(
        name, dtype, transient=True, find_new_name=True
    )
    ops.set_weak(desc, ops.is_python_number(value))


def first_binding(parser: ProgramVisitor, node: Any, name: str, value: Operand) -> None:
    """DaCe lets a second name share a number, which then changes under both."""
    desc, stores = ops.descriptor(parser, value), parser.function.stores
    if isinstance(desc, dace.data.Array) and not ops.is_number(desc):
        _refuse_copied_view(parser, node, name)
        return
    owners = [each for each in parser.names_of(value) if each != name]
    is_conditional = any(isinstance(each, ast.If) for each in parser.current_ast_stack)
    changes = is_conditional or any(stores[each] > 1 for each in (name, *owners))
    if isinstance(desc, dace.data.Scalar) and owners and changes:
        declare_number(parser, name, ops.sample(parser, value))


def check_number(
    parser: ProgramVisitor, name: str, operator: str | None, value: Operand, is_sum: bool
) -> None:
    """A variable keeps its first type in DaCe, so that type must hold every later value."""
    findings, desc = parser.function.findings, parser.defined[name]
    old, new = ops.sample(parser, parser.bound[name]), ops.sample(parser, value)
    if operator is not None:
        new = arithmetic.result_sample(parser, operator, [parser.bound[name], value])
    if old is None or new is None or name in parser.annotated_types:
        return
    was, now = desc.dtype.as_numpy_dtype(), np.asarray(new).dtype
    is_exact = operator is None and ops.is_constant(value) and _holds(was, value)
    fits = is_exact or np.can_cast(now, was)
    is_array = bool(ops.shape(parser, value)) and not ops.is_number(ops.descriptor(parser, value))
    turns_integer = was.kind == "f" and now.kind in "iu" and not ops.is_constant(value)
    if operator is None and (is_array or turns_integer or not fits):
        findings.split(name)
    start = parser.function.starts.get(name)
    if is_array:
        if is_sum and start is not None:  # As in `total = 0`, then `total += a[i, :]`.
            shape = ops.shape(parser, value)
            findings.numbers[name] = dace.data.Array(ops.typeclass(now), shape, transient=True)
            raise ParseAgain
        return
    turns_strong = ops.is_weak(desc) and not ops.is_python_number(new)
    if turns_strong and is_sum and now != was and start is not None and _holds(now, start):
        findings.numbers[name] = now.type(1)  # As in `total = 0`, then `total += a[i]`.
    elif not fits:
        wider = np.promote_types(was, now).type(1)
        findings.numbers[name] = wider.item() if ops.is_weak(desc) and not turns_strong else wider
    elif turns_strong and parser.function.has_narrow_types:
        findings.numbers[name] = was.type(1)
    else:
        ops.set_weak(desc, ops.is_weak(desc) and not turns_strong)
        if not is_sum and not (is_exact and value in (0, 1)):
            parser.function.starts.pop(name, None)
        return
    raise ParseAgain


def returned(parser: ProgramVisitor, names: list[str], values: list[Operand]) -> list[Operand]:
    """DaCe converts a returned number to the type in the first `return`."""
    numbers, result = parser.function.findings.numbers, []
    for name, value in zip(names, values, strict=True):
        if isinstance(value, str) and value in result:
            value = ops.copy(parser, value)
        if name in numbers:
            value = ops.cast(parser, value, numbers[name].dtype)
        if name in parser.variables and ops.is_number(parser.defined[name]):
            was, now = (ops.dtype_of(parser, each) for each in (parser.variables[name], value))
            is_exact = ops.is_constant(value) and _holds(was, value)
            if not is_exact and not np.can_cast(now, was) and name not in numbers:
                numbers[name] = np.promote_types(was, now).type(1)
                raise ParseAgain
        result.append(value)
    return result


def _holds(dtype: np.dtype, constant: Any) -> bool:
    if np.iscomplexobj(constant) and dtype.kind != "c":
        return False
    if isinstance(constant, float) and dtype.kind not in "fc":
        return False
    with np.errstate(all="ignore"):
        return bool(np.array(constant).astype(dtype).item() == constant or constant != constant)


def check_rebinding(parser: ProgramVisitor, node: Any, name: str, value: Operand) -> None:
    """DaCe overwrites the array that the name has. Parse again if anyone could tell."""
    findings, own = parser.function.findings, parser.bound[name]
    desc, new = parser.sdfg.arrays[own], ops.descriptor(parser, value)
    if value == own:
        return
    enclosing = [parser.program_ast, *parser.current_ast_stack[:-1]]
    is_viewed = any(
        parser.root(data) == own != data and syntax.is_read_later(other, node, enclosing)
        for other, data in parser.variables.items()
        if other in parser.function.stores
    )
    is_alike = new is not None and (new.dtype, new.shape) == (desc.dtype, desc.shape)
    takes_view = value in parser.views and bool(
        {name, *parser.names_of(parser.root(value))} & parser.function.written
    )
    if is_viewed or takes_view or own in parser.views or not is_alike:
        findings.fix(name, may_copy=False)
        raise parser.refusal(
            f"'{name.split('__')[0]}' means views, or arrays of different types or shapes, in the "
            "course of a loop. Give each a name of its own"
        )
    if not desc.transient or len(parser.names_of(own)) > 1 or parser.names_of(value):
        findings.fix(name, may_copy=True)


def _refuse_copied_view(parser: ProgramVisitor, node: Any, name: str) -> None:
    source = node.value
    is_copied = source is parser.last_copied_view
    function = getattr(getattr(source, "func", None), "attr", None)
    if function in COPIED_VIEWS or (function and is_copied):
        is_method = syntax.base_name(source.func) in parser.bound
        source = source.func if is_method or not source.args else source.args[0]
    elif getattr(source, "attr", None) not in COPIED_VIEWS and not is_copied:
        return
    base, written = syntax.base_name(source), parser.function.written
    statements = [each for each in ast.walk(parser.program_ast) if isinstance(each, ast.stmt)]
    loops = [each for each in parser.current_ast_stack if isinstance(each, ast.For | ast.While)]
    is_shared = base in parser.function.arguments or (
        base is not None and syntax.is_read_later(base, node, [parser.program_ast, *loops])
    )
    is_stale = base in written and any(
        statement.lineno > node.lineno
        and not hasattr(statement, "body")
        and base in syntax.written_in_place(statement)
        and syntax.is_read_later(name, statement, _around(statement, statements))
        for statement in statements
    )
    if base != name and ((name in written and is_shared) or is_stale):
        raise parser.refusal(
            f"'{name}' is a view of '{base}' that DaCe can only copy, and one of the two is "
            f"written afterwards. Index '{base}' itself, or take a .copy()"
        )


def _around(statement: ast.stmt, statements: list[ast.stmt]) -> list[ast.stmt]:
    return [each for each in statements if any(inner is statement for inner in ast.walk(each))]


def needs_plain_operator(
    parser: ProgramVisitor, operator: str, target: Any, value: Operand
) -> bool:
    """Whether DaCe's `target op= value` computes something else than `target op value`."""
    desc = parser.defined.get(syntax.base_name(target))
    if parser.map_symbols or not isinstance(desc, dace.data.Data):
        return False  # In a map it is a reduction.
    is_integer = desc.dtype.as_numpy_dtype().kind in "iu"
    if operator in ("Mod", "FloorDiv") or (operator == "Pow" and is_integer):
        return True
    if operator == "Mult" and not is_integer and arithmetic.is_zero(value):
        return True
    # DaCe's update ignores the target's step, and does not broadcast.
    slices = [each for each in ast.walk(target) if isinstance(each, ast.Slice)]
    shape = ops.shape(parser, value)
    parts = getattr(target.slice, "elts", [target.slice]) if hasattr(target, "slice") else []
    rank = len(desc.shape) - sum(not isinstance(each, ast.Slice) for each in parts)
    is_broadcast = shape != (1,) and (len(shape) < rank or 1 in shape)
    return bool(shape) and (is_broadcast or any(each.step for each in slices))
