"""A loop tree for a GPU as CUDA code: its kernels, and the function that launches them."""

import functools
import importlib.resources
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from dace import SDFG

from tuner.digest import digest
from tuner.errors import Illegal
from tuner.ir import dtypes
from tuner.ir.cpp import Function, indented
from tuner.ir.cuda_kernel import KernelBody
from tuner.ir.expressions import Expr, Index, Load
from tuner.ir.tree import Assign, Block, Launch, Statement
from tuner.measure.harness import SELF_CONTAINED

_HEADERS = ("algorithm", "atomic", "cstdint", "cstring", "limits", "type_traits", "utility")

_MODULE = """
{includes}
#ifndef {name}
#define {name} {name}
namespace {name}_code {{
{code}
}}
DACE_EXPORTED cudaError_t {name}(cudaStream_t stream, void *const *given) {{
    try {{
        {name}_code::{function}({arguments});
    }} catch (cudaError_t error) {{
        return error;
    }}
    return cudaSuccess;
}}
#endif  // {name}
"""


@dataclass
class HostFunction(Function):
    """Scalars are on the host and arrays on the device, from where it fetches single elements."""

    #: Whether it waits for its kernels. DaCe would not, before a call that uses several streams.
    waits: bool = False
    _kernels: list[str] = field(default_factory=list)

    @functools.cached_property
    def _stream(self) -> str:
        return self.names.fresh("stream")

    def definition(self, block: Block, given: Iterable[str]) -> tuple[str, str]:
        """The name of a function that takes a stream and what is given, and its code."""
        name, lines = self.names.fresh("run"), list(self._block(block))
        parameters = [f"cudaStream_t {self._stream}"]
        parameters += [self.parameter(each, block.writes) for each in given]
        function = [
            f"static void {name}({', '.join(parameters)}) {{",
            *indented([*self._buffers, *lines]),
            "}",
        ]
        return name, "\n".join([_runtime(), *self._kernels, *function])

    def install(self, sdfg: SDFG, block: Block, given: Mapping[str, str]) -> Iterator[str]:
        """Adds the code to the SDFG's CUDA file, and yields a tasklet's lines that call it."""
        given = {name: name for name in sorted(sdfg.constants.keys() & sdfg.symbols)} | {**given}
        function, code = self.definition(block, given)
        parameters = [self.parameter(name, block.writes) for name in given]
        # By address, since DaCe's complex numbers are other classes in its two files.
        addresses, arguments = [], ["stream"]
        for number, name in enumerate(given):
            array = self.names.arrays.get(name)
            is_array = array is not None and bool(array.shape)
            ctype = dtypes.ctype(array.dtype if array else dtypes.INDEX)
            addresses.append(f"(void *){'' if is_array else '&'}{name}")
            arguments.append(f"{'' if is_array else '*'}({ctype} *)given[{number}]")
        name = f"{SELF_CONTAINED}{digest(code)[:16]}"
        module = _MODULE.format(
            includes="\n".join(f"#include <{each}>" for each in _HEADERS),
            name=name,
            code=code,
            function=function,
            arguments=", ".join(arguments),
        )
        sdfg.append_global_code(module, "cuda")
        sdfg.append_global_code(f"DACE_EXPORTED cudaError_t {name}(cudaStream_t, void *const *);\n")
        sdfg.append_exit_code(f"{name}_code::tuner_runtime::release();\n", "cuda")
        has_stream = any(
            self.names.arrays[each].shape for each in given.keys() & sdfg.arrays.keys()
        )
        stream = "__dace_current_stream" if has_stream else "nullptr"
        yield f"[&]({', '.join(parameters)}) {{"
        yield f"    void *const __given[] = {{{', '.join([*addresses, 'nullptr'])}}};"
        yield f"    DACE_GPU_CHECK({name}({stream}, __given));"
        if self.waits:
            yield f"    DACE_GPU_CHECK(cudaStreamSynchronize({stream}));"
        yield f"}}({', '.join(given.values())});"

    def value(self, value: Expr) -> str:
        spelt = super().value(value)
        is_remote = isinstance(value, Load) and value.indices
        return f"tuner_runtime::fetch(&{spelt}, {self._stream})" if is_remote else spelt

    def _allocate(self, name: str, total: Index) -> str:
        return self._held(name, self.names.arrays[name].dtype, self.value(total))

    def _held(self, name: str, dtype: str, total: str) -> str:
        buffer, ctype = self.names.fresh("buffer"), dtypes.ctype(dtype)
        self._buffers.append(f"tuner_runtime::Buffer<{ctype}> {buffer}({self._stream});")
        return f"{ctype} *const {name} = {buffer}.hold({total});"

    def _statement(self, statement: Statement) -> Iterator[str]:
        if isinstance(statement, Launch):
            yield from self._launch(statement)
        elif isinstance(statement, Assign) and statement.target.indices:
            raise Illegal("a part of the tree is made for a CPU")
        else:
            yield from super()._statement(statement)

    def _launch(self, launch: Launch) -> Iterator[str]:
        body = KernelBody(launch, self.names, self.strides)
        kernel, blocks, at_once = map(self.names.fresh, ("kernel", "blocks", "at_once"))
        parameters = [f"const int64_t {body.first}"]
        parameters += [self.parameter(name, launch.writes) for name in body.given]
        parameters += [f"{dtypes.ctype(s.dtype)} *__restrict__ {s.name}" for s in body.scratch]
        if launch.lanes > 1:
            # The compiler could keep an element that a group writes in a register past a barrier.
            parameters = [
                p if "const " in p else p.replace("__restrict__ ", "") for p in parameters
            ]
        self._kernels += [
            f"static __global__ void __launch_bounds__({launch.threads})",
            f"{kernel}({', '.join(parameters)}) {{",
            *indented(body.lines),
            "}",
        ]
        counts = [
            f"tuner_runtime::pieces({self.value(loop.count)}, {tile * items})"
            for loop, tile, items in zip(launch.grid, launch.tile, launch.items, strict=True)
        ]
        sizes = [self.value(s.for_each_block * dtypes.bytes_of(s.dtype)) for s in body.scratch]
        most = f"blocks_at_once({blocks}, {' + '.join(sizes)})" if sizes else "most_blocks"
        lines = [f"const int64_t {at_once} = tuner_runtime::{most};"]
        for each in body.scratch:
            total = f"{at_once} * {self.value(each.for_each_block)}"
            lines.append(self._held(each.name, each.dtype, total))
        arguments = [kernel, blocks, at_once, str(launch.threads), self._stream, *body.given]
        arguments += [each.name for each in body.scratch]
        lines.append(f"tuner_runtime::launch({', '.join(arguments)});")
        yield f"if (const int64_t {blocks} = {' * '.join(counts) or 1}) {{"
        yield from indented(lines)
        yield "}"


@functools.cache
def _runtime() -> str:
    return importlib.resources.files(__package__).joinpath("runtime.cuh").read_text("utf-8")
