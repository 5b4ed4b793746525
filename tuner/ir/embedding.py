"""Statements of the tree as one C++ tasklet."""

import functools
import importlib.resources
import re
from collections.abc import Container, Iterable, Sequence

import dace
from dace import SDFG, Memlet, SDFGState, nodes

from tuner import dace_quirks
from tuner.cutouts.nesting import code_outside_calls
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir.cpu import CpuFunction
from tuner.ir.cuda_host import HostFunction
from tuner.ir.printing import show
from tuner.ir.tree import Block
from tuner.measure.harness import SELF_CONTAINED_CODE

_LABEL, _COMMENT = "loop_tree", "// "
#: The volume of a write to a transient. If no later edge reads it, DaCe's `simplify` cuts off a
#: write that it does not know to be of several elements, although the code still needs the memory.
_MANY = 2**40


def embed(
    state: SDFGState,
    function: CpuFunction | HostFunction,
    block: Block,
    symbols: Sequence[str],
    defined: Container[str],
) -> None:
    """Whatever the block uses and does not declare is the SDFG's.

    :param symbols: The program's arguments among its symbols.
    :param defined: The arrays that may hold a value before the block.
    """
    sdfg, names = state.sdfg, function.names
    tasklet = state.add_tasklet(_LABEL, {}, {}, "", dace.Language.CPP)
    given = {name: name for name in sorted(block.positions.keys() - block.declared)}
    lines = []
    for name in filter(sdfg.arrays.__contains__, list(given)):
        is_written = name in block.writes or name not in defined
        given[name] = _connect(state, tasklet, name, name in defined, is_written)
        is_complex = dace_quirks.type_name(sdfg.arrays[name].dtype) in dtypes.COMPLEX
        if is_complex and names.arrays[name].dtype in dtypes.FLOATS:
            given[name] = f"tuner_runtime::parts_of({given[name]})"
        if name in defined and is_written and isinstance(sdfg.arrays[name], dace.data.Scalar):
            lines.append(f"tuner_runtime::written(__written_{name}) = __read_{name};")
    if isinstance(function, HostFunction):
        lines += function.install(sdfg, block, {name: name for name in symbols} | given)
    else:
        lines += function.call(block, given)
    if not isinstance(function, HostFunction) or any("written(" in line for line in lines):
        tasklet.code_global = dace.properties.CodeBlock(_runtime(), dace.Language.CPP)
    others = sdfg.symbols.keys() - {*symbols, *sdfg.constants_prop}
    if needed := others.intersection(re.findall(r"\w+", "\n".join(lines))) if others else None:
        raise Illegal(f"the tree needs {min(needed)}, which is not an argument of the program")
    # Every symbol stays an argument, and is of one type in all subscripts.
    widened = [
        f"{name} = {name if name in names.arrays else f'int64_t({name})'}" for name in symbols
    ]
    comment = [f"{_COMMENT}{line}" for line in show(block).splitlines()]
    code = "\n".join(
        [*comment, f"[&{''.join(f', {each}' for each in widened)}] {{", *lines, "}();"]
    )
    tasklet.code = dace.properties.CodeBlock(code, dace.Language.CPP)


def mark_as_set(state: SDFGState, names: Iterable[str]) -> None:
    """Writes nothing. But edges may read these transients afterwards, and DaCe does not warn."""
    tasklet = state.add_tasklet("may_be_set", {}, {}, ";", dace.Language.CPP)
    for name in names:
        _connect(state, tasklet, name, is_read=False, is_written=True)


def require_no_macros(sdfg: SDFG) -> None:
    """The program's own C++ code must not redefine a word of the tree's."""
    own = "\n".join(block.as_string or "" for block in code_outside_calls(sdfg))
    kernels = "".join(found[0] for found in SELF_CONTAINED_CODE.finditer(own))
    own = SELF_CONTAINED_CODE.sub("", own.replace(_runtime(), ""))
    macros = set(re.findall(r"#\s*define\s+(\w+)", own))
    for node, _ in sdfg.all_nodes_recursive() if macros else ():
        if printed_tree(node):
            code = re.sub(r"//.*", "", _runtime() + kernels + node.code.as_string)
            if clashes := macros.intersection(re.findall(r"\w+", code)):
                raise Illegal(f"the program's macro {min(clashes)} would change the tree's code")


def printed_tree(node: nodes.Node) -> list[str]:
    """The tree that a lowered tasklet was made from. Nothing for any other node."""
    is_lowered = isinstance(node, nodes.Tasklet) and node.label == _LABEL
    lines = node.code.as_string.splitlines() if is_lowered else []
    return [line.removeprefix(_COMMENT) for line in lines if line.startswith(_COMMENT)]


def _connect(
    state: SDFGState, tasklet: nodes.Tasklet, name: str, is_read: bool, is_written: bool
) -> str:
    """Returns the expression by which the code reaches the data."""
    desc = state.sdfg.arrays[name]
    is_scalar, pointer = isinstance(desc, dace.data.Scalar), dace.pointer(desc.dtype)
    source, target = f"__read_{name}", f"__written_{name}"
    if is_read:
        tasklet.add_in_connector(source, desc.dtype if is_scalar else pointer)
        state.add_edge(state.add_read(name), None, tasklet, source, Memlet.from_array(name, desc))
    if not is_written:
        return source
    memlet = Memlet.from_array(name, desc)
    memlet.dynamic = True
    if desc.transient:
        memlet.volume = _MANY
    tasklet.add_out_connector(target, pointer)
    state.add_edge(tasklet, target, state.add_write(name), None, memlet)
    return f"tuner_runtime::written({target})" if is_scalar else target


@functools.cache
def _runtime() -> str:
    text = importlib.resources.files(__package__).joinpath("runtime.h").read_text(encoding="utf-8")
    return f"#ifndef TUNER_RUNTIME\n#define TUNER_RUNTIME\n{text}#endif\n"
