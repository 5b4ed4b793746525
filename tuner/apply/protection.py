"""Keeping a tuned program right when its arguments overlap, or when threads call it at once.

Every transform assumes that arguments are separate, and persistent arrays belong to one call at a
time. Both are tested in the SDFG itself, so they hold for a saved file in stock DaCe:

    wait until no other call uses the persistent arrays
    if no written argument overlaps another: the tuned program
    else: the untouched program
"""

import contextlib

import dace
from dace import SDFG, AllocationLifetime, Memlet, SDFGState, nodes
from dace.codegen.common import sym2cpp
from dace.properties import CodeBlock
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, ReturnBlock

from tuner import dace_quirks, signature
from tuner.apply.warning_causes import remove_warning_causes
from tuner.cutouts.hosting import is_scheduled
from tuner.cutouts.nesting import call_copy
from tuner.cutouts.regions import Region
from tuner.cutouts.usage import is_short_lived, reads_and_writes
from tuner.errors import Illegal
from tuner.measure import machine
from tuner.transforms import TRANSFORMS
from tuner.transforms.graph.storage import allow_negative_sizes

_TAKE = """
while (__atomic_exchange_n(__busy, 1, __ATOMIC_ACQUIRE))
    std::this_thread::sleep_for(std::chrono::microseconds(50));
"""
_RELEASE = "__atomic_store_n(__busy, 0, __ATOMIC_RELEASE);"
#: DaCe declares each argument as `__restrict__`. After this, the compiler does not know its origin.
_FORGET = '__asm__("" : "+r"({}));'
_BUSY, _SEPARATE = "tuned_call_is_running", "arguments_are_separate"

#: The written arguments come first. Each `__step` leads from one end of a dimension to the other.
_COMPARE = """
const auto __span = [](const auto *__first, std::initializer_list<intptr_t> __steps) {{
    intptr_t __begin = intptr_t(__first), __size = __first ? sizeof *__first : 0;
    intptr_t __end = __begin + __size;
    for (intptr_t __step : __steps) (__step < 0 ? __begin : __end) += __step * __size;
    return std::make_pair(__begin, __end);
}};
const std::pair<intptr_t, intptr_t> __spans[] = {{{spans}}};
for (int __one = 0; __one < {written}; ++__one)
    for (int __other = __one + 1; __other < {count}; ++__other)
        if (__spans[__one].first < __spans[__other].second
            && __spans[__other].first < __spans[__one].second) __separate = 0;
"""


def protect(sdfg: SDFG, original: SDFG) -> None:
    """Put `sdfg`, a rewritten copy of `original`, behind the tests that it needs, in place.

    Its states and maps stay the same objects.
    """
    allow_negative_sizes(sdfg)
    dace_quirks.make_loadable(sdfg)
    remove_warning_causes(sdfg)
    keep_atomics_out(sdfg)
    hide_zeros(sdfg)
    written = written_arguments(original)
    known = dace_quirks.argument_symbols(original) | original.constants.keys()
    arrays = sorted(_comparable(original, known), key=lambda name: (name not in written, name))
    may_overlap = len(arrays) > 1 and arrays[0] in written
    if may_overlap and (signature.needs_separate_arrays(original) or is_stranded(original)):
        signature.require_separate_arrays(sdfg)
        may_overlap = False
    # Calls of a program with lasting data of its own never were independent.
    needs_turns = has_lasting_data(sdfg) and not has_lasting_data(original)
    if not may_overlap and not needs_turns:
        return
    choice, tuned = ConditionalBlock("arguments"), _enclose(sdfg)
    entry = sdfg.add_state("enter_call", is_start_block=True)
    sdfg.add_node(choice)
    sdfg.add_edge(entry, choice, dace.InterstateEdge())
    separate, _ = sdfg.add_scalar(_SEPARATE, dace.int32, transient=True, find_new_name=True)
    # The branch also keeps DaCe from fusing the program with the states around it.
    choice.add_branch(CodeBlock(f"{separate} != 0"), tuned)
    test = entry.add_tasklet("admit", {}, {"__separate"}, "__separate = 1;", dace.Language.CPP)
    entry.add_edge(test, "__separate", entry.add_write(separate), None, Memlet(separate))
    if may_overlap:
        _compare_addresses(entry, test, arrays, len(written.intersection(arrays)), known)
        branch = ControlFlowRegion("overlapping", sdfg)
        choice.add_branch(None, branch)
        start = branch.add_state("forget_separation", is_start_block=True)
        code = "".join(map(_FORGET.format, arrays))
        start.add_tasklet("forget_separation", {}, {}, code, dace.Language.CPP)
        _call_untouched(branch.add_state_after(start, "run_untouched"), original)
    if needs_turns:
        _take_turns(entry, test, choice)
    sdfg.using_explicit_control_flow = True
    sdfg.reset_cfg_list()


def _comparable(sdfg: SDFG, known: set[str]) -> list[str]:
    """The compiled program is not told the strides of an array that it never uses."""
    used = set().union(*reads_and_writes(Region(sdfg)))
    return [
        name
        for name in array_arguments(sdfg)
        if name in used or known.issuperset(dace.symbolic.symlist(sdfg.arrays[name].strides))
    ]


def keep_atomics_out(sdfg: SDFG) -> None:
    """Even an untouched program would get atomics, and be slower, once it is saved and loaded."""
    with contextlib.suppress(Illegal):
        TRANSFORMS["pin_atomics"](Region(sdfg), None)


def hide_zeros(sdfg: SDFG) -> list[str]:
    """Keep NaN in products with a zero that rewrites may have laid open. Returns the steps."""
    with contextlib.suppress(Illegal):
        TRANSFORMS["hide_zeros"](Region(sdfg), None)
        return ["hide_zeros"]
    return []


def allow_overlap(sdfg: SDFG) -> None:
    """Keep the compiler from taking the arguments as separate."""
    for name in array_arguments(sdfg):
        sdfg.arrays[name].may_alias = True


def is_stranded(sdfg: SDFG) -> bool:
    """Whether a program cannot run, as DaCe would use some of its device memory on the host."""
    if not machine.uses_gpu(sdfg) or is_scheduled(sdfg):
        return False
    try:
        return not dace_quirks.generate_code(dace_quirks.clone(sdfg))
    except Exception:  # DaCe has no one error for this.
        return True


def is_protected(sdfg: SDFG) -> bool:
    return _SEPARATE in sdfg.arrays


def array_arguments(sdfg: SDFG) -> list[str]:
    """The plain arrays that a caller passes."""
    return [
        name
        for name, desc in sdfg.arrays.items()
        if type(desc) is dace.data.Array and not desc.transient and not name.startswith("__return")
    ]


def written_arguments(sdfg: SDFG) -> set[str]:
    return reads_and_writes(Region(sdfg))[1].intersection(array_arguments(sdfg))


def has_lasting_data(sdfg: SDFG) -> bool:
    """Whether the calls of one compiled object share a transient."""
    return any(d.transient and not is_short_lived(d) for _, _, d in sdfg.arrays_recursive())


def takes_turns(sdfg: SDFG) -> bool:
    """Whether all lasting data is scratch space that tuning added."""
    return _BUSY in sdfg.arrays


def _enclose(sdfg: SDFG) -> ControlFlowRegion:
    """Move all blocks into a region."""
    region, start, edges = ControlFlowRegion("tuned", sdfg), sdfg.start_block, sdfg.edges()
    for block in sdfg.nodes():
        sdfg.remove_node(block)
        region.add_node(block, is_start_block=block is start, reset_cfg_list=False)
    for edge in edges:
        region.add_edge(edge.src, edge.dst, edge.data)
    return region


def _compare_addresses(
    state: SDFGState, test: nodes.Tasklet, arrays: list[str], written: int, known: set[str]
) -> None:
    """A dimension whose size the compiled program is not told counts as one element."""
    spans = []
    for number, name in enumerate(arrays):
        desc, connector = state.sdfg.arrays[name], f"__array{number}"
        test.add_in_connector(connector, dace.pointer(desc.dtype))
        state.add_edge(state.add_read(name), None, test, connector, Memlet.from_array(name, desc))
        steps = [
            f"(intptr_t({sym2cpp(size)}) - 1) * intptr_t({sym2cpp(stride)})"
            for size, stride in zip(desc.shape, desc.strides, strict=True)
            if known.issuperset(dace.symbolic.symlist([size, stride]))
        ]
        spans.append(f"__span({connector}, {{{', '.join(steps)}}})")
    code = _COMPARE.format(spans=",\n".join(spans), written=written, count=len(arrays))
    test.code = CodeBlock(test.code.as_string + code, dace.Language.CPP)


def _call_untouched(state: SDFGState, original: SDFG) -> None:
    inner = dace_quirks.clone(original)
    inner.name, inner.logical_groups = f"{original.name}_untouched", []
    dace_quirks.make_loadable(inner)
    remove_warning_causes(inner)
    allow_overlap(inner)
    for name, desc in inner.arrays.items():
        # Both branches must see what an earlier call left in the program's own lasting data.
        outer = state.sdfg.arrays.get(name)
        is_lasting = desc.transient and not is_short_lived(desc)
        if is_lasting and outer and outer.lifetime == desc.lifetime and outer.is_equivalent(desc):
            desc.transient, desc.lifetime = False, AllocationLifetime.Scope
    call_copy(state, inner).no_inline = True


def _take_turns(entry: SDFGState, test: nodes.Tasklet, choice: ConditionalBlock) -> None:
    sdfg = entry.sdfg
    sdfg.add_transient(
        _BUSY, (1,), dace.int32, dace.StorageType.CPU_Heap, lifetime=AllocationLifetime.Persistent
    )
    test.code = CodeBlock(test.code.as_string + _TAKE, dace.Language.CPP)
    _write_flag(entry, test)
    returns = [block for block in sdfg.all_control_flow_blocks() if isinstance(block, ReturnBlock)]
    exits = [
        block.parent_graph.add_state_before(
            block, "leave_call", is_start_block=block is block.parent_graph.start_block
        )
        for block in returns
    ]
    for state in [*exits, sdfg.add_state_after(choice, "leave_call")]:
        _write_flag(state, state.add_tasklet("release", {}, {}, _RELEASE, dace.Language.CPP))


def _write_flag(state: SDFGState, tasklet: nodes.Tasklet) -> None:
    flag = state.add_write(_BUSY)
    flag.setzero = True
    tasklet.add_out_connector("__busy", dace.pointer(dace.int32))
    state.add_edge(tasklet, "__busy", flag, None, Memlet(f"{_BUSY}[0]", dynamic=True))
