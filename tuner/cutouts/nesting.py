"""Calling a copy of a program, or of a part of it, from inside that program."""

import copy
from collections.abc import Collection, Iterator, Mapping

import dace
from dace import SDFG, Memlet, SDFGState, nodes
from dace.properties import CodeBlock

from tuner import dace_quirks
from tuner.cutouts.constness import keep_pointers_mutable
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import reads_and_writes


def call_copy(
    state: SDFGState,
    inner: SDFG,
    *,
    as_views: bool = False,
    symbols: Mapping[str, str] | None = None,
    unset: Collection[str] = (),
    is_only_copy: bool = False,
) -> nodes.NestedSDFG:
    """Pass `inner` the data of the same names, and drop its global code that is there already.

    A nested SDFG's arrays must look like its parent's, so other shapes come `as_views`.
    `symbols` has the parent's names for those symbols that it calls differently, and `unset` the
    arrays that hold no value yet. With `is_only_copy`, all of its code is kept.
    """
    sdfg = state.sdfg
    if not is_only_copy:
        _drop_repeated_code(inner, sdfg)
    reads, writes = (_roots(names) for names in reads_and_writes(Region(inner)))
    keep_pointers_mutable(
        inner, {name for name in reads - writes if not inner.arrays[name].transient}
    )
    connectors = {}
    for name, desc in list(inner.arrays.items()):
        if desc.transient:
            continue
        # Ranges and code can name a scalar that no edge reads.
        if name not in reads | writes and not isinstance(desc, dace.data.Scalar):
            inner.remove_data(name, validate=False)
        elif name.startswith("__return"):
            connectors[name] = inner.find_new_symbol("result")
            inner.replace(name, connectors[name])
        else:
            connectors[name] = name
    inputs = {
        c: None
        for name, c in connectors.items()
        if (name in reads or not name.startswith("__return")) and name not in writes & {*unset}
    }
    outputs = {c: None for name, c in connectors.items() if name in writes}
    mapping = _passed_symbols(inner, sdfg, symbols or {})
    node = nodes.NestedSDFG(inner.name, inner, inputs, outputs, mapping)
    state.add_node(node)
    for name, connector in connectors.items():
        desc, seen = inner.arrays[connector], name
        if as_views and isinstance(desc, dace.data.Array):
            view = dace.data.View.view(copy.deepcopy(desc))
            seen = sdfg.add_datadesc(f"{name.strip('_')}_fixed", view, find_new_name=True)
        if connector in inputs:
            _connect(state, node, connector, seen, name, is_input=True)
        if connector in outputs:
            _connect(state, node, connector, seen, name, is_input=False)
    return node


def _roots(names: Collection[str]) -> set[str]:
    return {name.partition(".")[0] for name in names}


def _passed_symbols(inner: SDFG, outer: SDFG, renamed: Mapping[str, str]) -> dict[str, dace.symbol]:
    """Only those it needs: DaCe warns of others, and does not declare one that a loop sets."""
    arguments = [desc for desc in inner.arrays.values() if not desc.transient]
    used = dace_quirks.used_symbols(inner).union(*(map(str, d.free_symbols) for d in arguments))
    hidden = dace_quirks.argument_symbols(inner) - used if inner.free_symbols - used else set()
    if hidden:
        # DaCe overlooks the symbols of library nodes, and would warn that these are unused.
        code = "".join(f"(void){name};" for name in sorted(hidden))
        state = inner.add_state_before(inner.start_block, "mention", is_start_block=True)
        state.add_tasklet("mention", {}, {}, code, dace.Language.CPP)
    used |= hidden
    for name in sorted(used - renamed.keys()):
        if name in outer.symbols and name not in inner.symbols:
            inner.add_symbol(name, outer.symbols[name])
        elif name in inner.symbols and name not in outer.symbols:
            outer.add_symbol(name, inner.symbols[name])
    names = {name: name for name in sorted(used & outer.symbols.keys())} | dict(renamed)
    return {name: dace.symbol(own, outer.symbols[own]) for name, own in names.items()}


def _connect(
    state: SDFGState,
    node: nodes.NestedSDFG,
    connector: str,
    seen: str,
    name: str,
    *,
    is_input: bool,
) -> None:
    arrays, near = state.sdfg.arrays, state.add_access(seen)
    ends = (near, None, node, connector) if is_input else (node, connector, near, None)
    state.add_edge(*ends, Memlet.from_array(seen, arrays[seen]))
    if seen != name:
        far = state.add_access(name)
        (near.add_in_connector if is_input else near.add_out_connector)("views")
        ends = (far, None, near, "views") if is_input else (near, "views", far, None)
        state.add_edge(*ends, Memlet.from_array(name, arrays[name]))


def _drop_repeated_code(inner: SDFG, outer: SDFG) -> None:
    """A function or a field of the state cannot be defined twice, nor set-up code run twice."""
    present = [block.as_string for block in code_outside_calls(outer) if block.as_string]
    for block in code_outside_calls(inner):
        if block.as_string and any(block.as_string in text for text in present):
            block.code = "" if isinstance(block.code, str) else []
    fields = {field for tasklet in _tasklets(outer) for field in tasklet.state_fields}
    for tasklet in _tasklets(inner):
        tasklet.state_fields = [field for field in tasklet.state_fields if field not in fields]


def code_outside_calls(sdfg: SDFG) -> Iterator[CodeBlock]:
    """The global, set-up and clean-up code of a program and of all that is in it."""
    for owner in sdfg.all_sdfgs_recursive():
        for blocks in (owner.global_code, owner.init_code, owner.exit_code):
            yield from blocks.values()
    for tasklet in _tasklets(sdfg):
        yield from (tasklet.code_global, tasklet.code_init, tasklet.code_exit)


def _tasklets(sdfg: SDFG) -> Iterator[nodes.Tasklet]:
    return (node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, nodes.Tasklet))
