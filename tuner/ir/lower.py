"""From a loop tree back to an SDFG: one state with one C++ tasklet, which stock DaCe compiles."""

import functools
import importlib.resources
import math
import re
from dataclasses import replace

import dace
from dace import SDFG, Memlet, SDFGState, nodes

from tuner import dace_quirks
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.cpp import Function, row_strides, shape_of
from tuner.ir.expressions import Apply, Expr, Index, Variable
from tuner.ir.printing import show
from tuner.ir.tree import Program

LABEL, _COMMENT = "loop_tree", "// "
_SYMPY = {ex.MULTIPLY: "({0} * {1})", ex.MIN: "Min({0}, {1})", ex.MAX: "Max({0}, {1})"}
_SYMPY[ex.DIVIDE] = "int_floor({0}, {1})"
#: A smaller temporary of constant size stays within the tasklet, on the stack.
_SMALL = 512


def lower(program: Program, original: SDFG, symbols: set[str] | None = None) -> SDFG:
    """A new SDFG with the signature of `original`, from which the tree was lifted.

    The program's outermost temporaries become transients, so that they can be kept between calls.

    :param symbols: Those that `original` takes as arguments, which are slow to find out.
    """
    names, body = program.names.copy(), program.body
    symbols = dace_quirks.argument_symbols(original) if symbols is None else symbols
    arguments = sorted(symbols - original.arrays.keys())
    sdfg = _with_signature(original, arguments)
    used = body.reads | body.writes
    strides = {name: a.strides for name, a in names.arrays.items() if a.strides is not None}
    for name in (name for name in body.locals if name in used and names.arrays[name].shape):
        shape = [ex.greatest(size, ex.index(1)) for size in shape_of(body, name, names)]
        total = math.prod(shape, start=ex.index(1))
        if (total.terms or total.constant > _SMALL) and (size := _sympy(total)):
            typed = {s: dace.symbol(s, original.symbols[s]) for s in total.variables}
            length = dace.symbolic.pystr_to_symbolic(size, typed)
            sdfg.add_transient(name, [length], dtypes.typeclass(names.arrays[name].dtype))
            strides[name] = row_strides(shape)

    state = sdfg.add_state(LABEL, is_start_block=True)
    tasklet = state.add_tasklet(LABEL, {}, {}, "", dace.Language.CPP, code_global=_runtime())
    inside = tuple(name for name in body.locals if name not in sdfg.arrays)
    given = {}
    for name in sorted(used - _declared(program) | (used & sdfg.arrays.keys())):
        is_array = name in sdfg.arrays
        given[name] = _connect(state, tasklet, name, name in body.writes) if is_array else name
    lines = list(Function(names, strides).call(replace(body, locals=inside), given))
    others = sdfg.symbols.keys() - {*arguments, *sdfg.constants_prop}
    if needed := others.intersection(re.findall(r"\w+", "\n".join(lines))) if others else None:
        raise Illegal(f"the tree needs {min(needed)}, which is not an argument of the program")
    # Every symbol stays an argument, and is of one type in all subscripts.
    widened = [
        f"{name} = {name if name in names.arrays else f'int64_t({name})'}" for name in arguments
    ]
    comment = [f"{_COMMENT}{line}" for line in show(body).splitlines()]
    code = "\n".join(
        [*comment, f"[&{''.join(f', {each}' for each in widened)}] {{", *lines, "}();"]
    )
    tasklet.code = dace.properties.CodeBlock(code, dace.Language.CPP)
    return sdfg


def printed_tree(node: nodes.Node) -> list[str]:
    """The tree that a lowered tasklet was made from. Nothing for any other node."""
    is_lowered = isinstance(node, nodes.Tasklet) and node.label == LABEL
    lines = node.code.as_string.splitlines() if is_lowered else []
    return [line.removeprefix(_COMMENT) for line in lines if line.startswith(_COMMENT)]


def _declared(program: Program) -> frozenset[str]:
    return frozenset(program.body.locals).union(*(s.declared for s in program.body))


def _with_signature(original: SDFG, symbols: list[str]) -> SDFG:
    sdfg = SDFG(original.name)
    sdfg.arg_names = list(original.arg_names)
    for name in symbols:
        sdfg.add_symbol(name, original.symbols[name])
    for name, desc in original.arrays.items():
        if not desc.transient:
            sdfg.add_datadesc(name, desc.clone())
    for name in sorted(sdfg.symbols.keys() & original.constants_prop.keys()):
        desc, value = original.constants_prop[name]
        sdfg.add_constant(name, value, desc.clone())
    return sdfg


def _connect(state: SDFGState, tasklet: nodes.Tasklet, name: str, is_written: bool) -> str:
    """Returns the connector through which the code reaches the data."""
    desc = state.sdfg.arrays[name]
    kind = desc.dtype if isinstance(desc, dace.data.Scalar) else dace.pointer(desc.dtype)
    source, target = f"__read_{name}", f"__written_{name}"
    if not desc.transient:
        tasklet.add_in_connector(source, kind)
        state.add_edge(state.add_read(name), None, tasklet, source, Memlet.from_array(name, desc))
    if is_written or desc.transient:
        memlet = Memlet.from_array(name, desc)
        memlet.dynamic = True
        tasklet.add_out_connector(target, kind)
        state.add_edge(tasklet, target, state.add_write(name), None, memlet)
    return target if is_written or desc.transient else source


def _sympy(value: Expr) -> str | None:
    """A size in the program's symbols, or `None` if it needs more than those."""
    inner = [_sympy(operand) for operand in value.operands]
    if None in inner:
        return None
    match value:
        case Variable(name):
            return name
        case Index(terms, constant):
            parts = (
                f"{factor} * {term} + " for term, (_, factor) in zip(inner, terms, strict=True)
            )
            return f"({''.join(parts)}{constant})"
        case Apply(operation) if operation in _SYMPY:
            return _SYMPY[operation].format(*inner)
    return None


@functools.cache
def _runtime() -> str:
    text = importlib.resources.files(__package__).joinpath("runtime.h").read_text(encoding="utf-8")
    return f"#ifndef TUNER_RUNTIME\n#define TUNER_RUNTIME\n{text}#endif\n"
