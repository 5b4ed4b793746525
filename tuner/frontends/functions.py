"""The SDFG of a plain function: which arguments it takes, and of what types."""

import ast
import contextlib
import inspect
import io
from collections.abc import Mapping
from typing import Any

import dace
import numpy as np
from dace import SDFG
from dace.frontend.python.astutils import function_to_ast
from dace.frontend.python.parser import DaceProgram

from tuner import signature
from tuner.frontends import operands as ops
from tuner.frontends import syntax
from tuner.frontends.translation import translate


def to_sdfg(program: DaceProgram, given: Mapping[str, Any]) -> tuple[SDFG, dict[str, Any]]:
    """The SDFG, with its signature declared, and the defaults that became arguments."""
    arguments = {name: _dense(value) for name, value in given.items()}
    numeric = {
        name: value
        for name, value in program.default_args.items()
        if (ops.is_python_number(value) or isinstance(value, np.number | np.bool_))
        and name not in program.constant_args
    }
    omitted = {name: value for name, value in numeric.items() if name not in given}
    # An integer may be an axis or a size, and a flag may choose between shapes.
    if omitted and _trial(program, arguments | omitted) is None:
        accepted: dict[str, Any] = {}
        for name, value in omitted.items():
            if _trial(program, arguments | accepted | {name: value}) is not None:
                accepted[name] = value
        omitted = accepted
    arguments = _with_floats(program, arguments | omitted)
    sdfg = translate(program, arguments, simplify=None)

    taken = {*sdfg.arg_names, *sdfg.symbols}
    parameters = program.signature.parameters.values()
    signature.declare(
        sdfg,
        defaults={name: value for name, value in numeric.items() if name in taken},
        frozen={n: v for n, v in (program.default_args | dict(given)).items() if n not in taken},
        positional=[
            p.name for p in parameters if p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD
        ],
    )
    return sdfg, omitted


def _dense(value: Any) -> Any:
    """DaCe would compile in the gaps of a view, and then refuse to be called with it."""
    flags = getattr(value, "flags", None)
    has_gaps = flags is not None and not (flags.c_contiguous or flags.f_contiguous)
    return value.copy(order="C") if has_gaps else value


def _with_floats(program: DaceProgram, arguments: dict[str, Any]) -> dict[str, Any]:
    """An integer is taken as a float if that changes no array's type and no integer result."""
    tree, parameters = function_to_ast(program.f)[0], program.signature.parameters
    counting = {each.id for part in _integer_uses(tree) for each in syntax.names_in(part)}
    candidates = [
        name
        for name, value in arguments.items()
        if type(value) is int
        and abs(value) < 2**53
        and name not in counting
        and parameters[name].annotation is inspect.Parameter.empty
    ]
    types = _types(_trial(program, arguments)) if candidates else None
    for name in candidates:
        changed = arguments | {name: float(arguments[name])}
        if types is not None and _types(_trial(program, changed)) == types:
            arguments = changed
    return arguments


def _integer_uses(tree: ast.AST) -> list[ast.AST]:
    uses: list[ast.AST] = []
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(slice=index) if not any(
                isinstance(each, ast.Compare) for each in ast.walk(index)
            ):
                uses.append(index)
            case ast.For(iter=iterator):
                uses.append(iterator)
    return uses


def _types(sdfg: SDFG | None) -> Any:
    """The types of the arrays, and what is stored in those of integers."""
    if sdfg is None:
        return None
    arrays = [d.dtype for _, _, d in sdfg.arrays_recursive() if isinstance(d, dace.data.Array)]
    stored = [
        state.sdfg.arrays[read.data.data].dtype
        for node, state in sdfg.all_nodes_recursive()
        if isinstance(node, dace.nodes.Tasklet)
        for write in state.out_edges(node)
        if isinstance(desc := state.sdfg.arrays.get(write.data.data), dace.data.Array)
        if desc.dtype in dace.dtypes.INTEGER_TYPES and desc.dtype != dace.bool_
        for read in state.in_edges(node)
        if read.data.data
    ]
    return arrays, sorted(map(str, stored))


def _trial(program: DaceProgram, arguments: Mapping[str, Any]) -> SDFG | None:
    """The unsimplified SDFG, if these arguments give one that can be compiled and called."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            sdfg = translate(program, arguments, simplify=False)
        sdfg.validate()
    except Exception:
        return None
    for owner, _, desc in sdfg.arrays_recursive():
        sizes = set(map(str, desc.free_symbols))
        is_returned = owner is sdfg and not desc.transient
        if sizes & owner.arrays.keys() or (is_returned and any(s.startswith("__") for s in sizes)):
            return None
    symbols = [dtype for each in sdfg.all_sdfgs_recursive() for dtype in each.symbols.values()]
    return None if any(isinstance(each, dace.callback) for each in symbols) else sdfg
