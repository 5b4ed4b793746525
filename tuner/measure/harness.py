"""Generate a program's code, with entry points that time it and take arguments uniformly."""

import functools
import inspect
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dace
from dace import SDFG, nodes
from dace.codegen.codeobject import CodeObject
from dace.libraries.blas.environments import IntelMKL, OpenBLAS, cuBLAS

from tuner import dace_quirks
from tuner.digest import digest
from tuner.measure import cuda_code, machine
from tuner.measure.kernel import STICKY

#: Every graph is generated under this name, so that equal graphs give equal code.
_NAME = "dace_tuner_program"
_FOLDER = "/dace_tuner_build_folder"

_HARNESS = """
extern "C" void *init_{key}(void **args) {{ return __dace_init_{name}({init}); }}
extern "C" double run_{key}(void *handle, void **args) {{
    auto *state = ({state} *)handle;
    auto start = std::chrono::steady_clock::now();
    __program_{name}({call});
    std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    return {time};
}}
extern "C" int exit_{key}(void *handle) {{ return __dace_exit_{name}(({state} *)handle); }}
extern "C" void evict_{key}(char *first, size_t size) {{
    for (char *line = first; line < first + size; line += 64) {{
#if defined(__CLFLUSHOPT__)
        __asm__ volatile("clflushopt (%0)" : : "r"(line) : "memory");
#elif defined(__x86_64__)
        __asm__ volatile("clflush (%0)" : : "r"(line) : "memory");
#elif defined(__aarch64__)
        __asm__ volatile("dc civac, %0" : : "r"(line) : "memory");
#endif
    }}
    __sync_synchronize();
}}
"""

#: Kernels run on after the call returns, and a failed launch or allocation is only noted in the
#: state. An error that outlasts a wait is sticky: the context is lost.
_DEVICE_HARNESS = """
extern "C" int __dace_gpu_last_error({state} *);
extern "C" const char *error_{key}(int code) {{ return cudaGetErrorString((cudaError_t)code); }}
extern "C" void *init_{key}(void **args) {{
    auto *state = __dace_init_{name}({init});
    if (state == nullptr || __dace_gpu_last_error(state) == 0) return state;
    __dace_exit_{name}(state);
    return nullptr;
}}
extern "C" double run_{key}(void *handle, void **args) {{
    auto *state = ({state} *)handle;
    cudaDeviceSynchronize();
    auto start = std::chrono::steady_clock::now();
    __program_{name}({call});
    int waited = cudaDeviceSynchronize();
    std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    double milliseconds = {time};
    int noted = __dace_gpu_last_error(state), pending = cudaGetLastError();
    if (int sticky = cudaDeviceSynchronize()) return -sticky - {sticky};
    int error = noted ? noted : waited ? waited : pending;
    return error ? -error : milliseconds;
}}
extern "C" int exit_{key}(void *handle) {{ return __dace_exit_{name}(({state} *)handle); }}
"""

_INCLUDE = re.compile(r"^\s*#include .*$", re.MULTILINE)
#: Starts the name of an include guard around device code that has no effect on other code.
SELF_CONTAINED = "tuner_kernels_"
SELF_CONTAINED_CODE = re.compile(rf"#ifndef ({SELF_CONTAINED}\w+)\n.*?#endif  // \1", re.DOTALL)
#: That code with its standard headers, or the host's declaration of the function that starts it.
_TREE_KERNELS = re.compile(
    rf"(?:#include <\w+>\n)*{SELF_CONTAINED_CODE.pattern}"
    rf"|DACE_EXPORTED cudaError_t {SELF_CONTAINED}\w+\([^;]*\);",
    re.DOTALL,
)

#: Each type as one word, since the generated code casts by calling it.
_WIDER = {
    **dict.fromkeys(("float", "dace::float32"), "double"),
    **dict.fromkeys(("double", "dace::float64"), "dace_tuner_extended"),
    "dace::complex64": "dace::complex128",
    "dace::complex128": "std::complex<dace_tuner_extended>",
    "reduce_atomic": "reduce",
}
#: Of a function whose last digit depends on the library and the type, without a module's name.
ELEMENTARY_CALL = re.compile(
    r"(?<![\w:.>])(a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|erfc?|sqrt|cbrt|hypot)\("
)


@dataclass(frozen=True)
class Source:
    key: str
    parameters: tuple[str, ...]
    #: DaCe's files; the first holds the host code and the harness.
    objects: list[CodeObject]
    #: Global code acts on a whole translation unit, so such a program gets its own.
    shareable: bool
    #: Equal for programs whose device code may share a translation unit.
    device_group: str

    @property
    def name(self) -> str:
        return f"p{self.key}"

    @property
    def launches_tree(self) -> bool:
        """Whether its kernels come from a loop tree, and it has no parallel loop on the host."""
        return SELF_CONTAINED in self.device_code and "#pragma omp" not in self.host_code

    @property
    def needs_cmake(self) -> bool:
        """Other libraries than a BLAS are left to DaCe's own build."""
        linked = [code for code in self.objects if code.linkable]
        given = {"CUDA"} if self.device_code else set()
        return len(linked) > 1 + len(given) or any(
            set(environment.cmake_packages) - given or not _is_header_only(environment)
            for environment in self._environments
            if not _library_flags(environment)
        )

    @property
    def library_flags(self) -> list[str]:
        return [flag for each in self._environments for flag in _library_flags(each) or ()]

    @property
    def _environments(self) -> list[Any]:
        return list(dace.library.get_environments_and_dependencies(self.objects[0].environments))

    @property
    def host_code(self) -> str:
        return str(self.objects[0].code)

    @property
    def device_code(self) -> str:
        return next((str(code.code) for code in self.objects if code.language == "cu"), "")


def _is_header_only(environment: type) -> bool:
    needs = ("includes", "libraries", "compile_flags", "link_flags", "files", "variables")
    headers = environment.headers  # type: ignore[attr-defined]
    return not headers and not any(getattr(environment, f"cmake_{need}") for need in needs)


def _library_flags(environment: Any) -> tuple[str, ...] | None:
    """How to compile and link with the system's BLAS and LAPACK, MKL or cuBLAS; else None."""
    folder = os.path.dirname(inspect.getfile(environment))
    if environment is cuBLAS:
        return f"-I{folder}", "-lcublas"
    if environment is OpenBLAS:
        return f"-I{folder}", *_system_blas()
    if environment is IntelMKL:
        headers = (f"-I{each}" for each in [folder, *environment.cmake_includes()])
        return *headers, *(flag for name in environment.cmake_libraries() for flag in _link(name))
    return None


@functools.cache
def _system_blas() -> list[str]:
    return [flag for name in OpenBLAS.cmake_libraries() for flag in _link(name)]


def _link(library: str) -> list[str]:
    """DaCe names one by its path, by its file, or as after `-l`."""
    if os.path.isabs(library):
        return [library, f"-Wl,-rpath,{os.path.dirname(library)}"]
    return [f"-l:{library}" if ".so" in library else f"-l{library}"]


def _widen(code: str) -> str:
    code = re.sub(r"^\s*#pragma omp .*$", "", code, flags=re.MULTILINE)
    code = re.sub(rf"\b({'|'.join(_WIDER)})\b", lambda word: _WIDER[word[0]], code)
    code = ELEMENTARY_CALL.sub(r"std::\g<0>", code)  # C's own would round to `double`.
    return f"typedef long double dace_tuner_extended;\n{code}"


def generate(
    program: SDFG, toolchain_key: str, *, gpu_events: bool, saves_data: bool, widened: bool = False
) -> Source:
    """With `saves_data`, DaCe's data instrumentation writes to `data/` in the current folder."""
    sdfg = dace_quirks.clone(program)
    sdfg.name, sdfg.build_folder = _NAME, _FOLDER
    on_gpu = machine.uses_gpu(sdfg)
    _set_instrumentation(sdfg, gpu_events and on_gpu, saves_data)
    has_global_code = any(
        _TREE_KERNELS.sub("", code.as_string or "").strip()
        for inner in sdfg.all_sdfgs_recursive()
        for code in inner.global_code.values()
    ) or any(
        isinstance(node, nodes.Tasklet) and node.code_global.as_string
        for node, _ in sdfg.all_nodes_recursive()
    )
    with (
        dace.config.set_temporary("instrumentation", "report_each_invocation", value=False),
        # Left to itself, DaCe starts nvidia-smi each time that it needs to know.
        dace_quirks.setting("compiler", "cuda", "backend", value="cuda"),
    ):
        objects = dace_quirks.generate_code(sdfg)
    objects = [code for code in objects if code.title not in ("CallHeader", "SampleMain")]
    texts = [code.clean_code.replace(f"{_FOLDER}/", "") for code in objects]
    texts[0] = texts[0].replace('#include "../../include/hash.h"', f'#define __HASH_{_NAME} ""')
    texts[0] = _widen(texts[0]) if widened else texts[0]
    device_code = "".join(t for c, t in zip(objects, texts, strict=True) if c.language == "cu")
    if gpu_events and on_gpu and not device_code:  # Then DaCe makes no stream for the events.
        return generate(
            program, toolchain_key, gpu_events=False, saves_data=saves_data, widened=widened
        )
    cuda_code.check_streams(texts[0], device_code)
    template = _DEVICE_HARNESS if device_code else _HARNESS
    key = digest(texts, template, toolchain_key, sorted(objects[0].environments))

    state, *declared = _declarations(texts[0], f"void __program_{_NAME}")
    parameters = tuple(name for _, name in declared)

    def arguments(declarations: Sequence[tuple[str, str]]) -> list[str]:
        return [
            f"({ctype})args[{i}]" if ctype.endswith("*") else f"*({ctype} *)args[{i}]"
            for ctype, i in ((ctype, parameters.index(name)) for ctype, name in declarations)
        ]

    reports_events = gpu_events and "dace::perf::Report report;" in texts[0]
    if reports_events:
        texts[0] = cuda_code.with_tight_events(texts[0]) + cuda_code.EVENT_READER
    texts[0] += template.format(
        key=key,
        sticky=STICKY,
        name=_NAME,
        state=state[0].rstrip("* "),
        init=", ".join(arguments(_declarations(texts[0], rf"\w+ \*__dace_init_{_NAME}"))),
        call=", ".join(["state", *arguments(declared)]),
        time="Events::take_ms(state->report)" if reports_events else "elapsed.count()",
    )
    # These have C linkage and the same names in every program, which no namespace keeps apart.
    if exported := set(re.findall(r"DACE_EXPORTED [^(;]*?\b(\w+)\(", device_code)):
        pattern = re.compile(rf"\b({'|'.join(exported)})\b")
        texts = [pattern.sub(rf"\1_{_NAME}", text) for text in texts]
    for code, text in zip(objects, texts, strict=True):
        code.name = code.name.replace(_NAME, f"p{key}")
        code.code = text.replace(_NAME, f"p{key}")
    # A stray brace would make the compiler blame the programs that follow in a unit.
    whole = device_code.count("{") == device_code.count("}")
    group = digest(_device_global_code(sdfg)) if whole else key
    return Source(key, parameters, objects, not has_global_code, group)


def _device_global_code(sdfg: SDFG) -> list[str]:
    blocks = [
        code
        for inner in sdfg.all_sdfgs_recursive()
        for location, code in inner.global_code.items()
        if location != "frame"
    ] + [n.code_global for n, _ in sdfg.all_nodes_recursive() if isinstance(n, nodes.Tasklet)]
    texts = (_INCLUDE.sub("", SELF_CONTAINED_CODE.sub("", code.as_string or "")) for code in blocks)
    return sorted({text.strip() for text in texts} - {""})


def _set_instrumentation(sdfg: SDFG, gpu_events: bool, saves_data: bool) -> None:
    """The user's own instrumentation would be timed too, so it is left out."""
    off, no_data = (
        dace.InstrumentationType.No_Instrumentation,
        dace.DataInstrumentationType.No_Instrumentation,
    )
    for element in [*sdfg.all_sdfgs_recursive(), *(n for n, _ in sdfg.all_nodes_recursive())]:
        if isinstance(element, nodes.AccessNode):
            element.instrument = element.instrument if saves_data else no_data
        elif hasattr(element, "instrument"):
            element.instrument = off
        if isinstance(element, dace.SDFGState):
            element.symbol_instrument = no_data
    if gpu_events:
        for state in sdfg.states():
            state.instrument = dace.InstrumentationType.GPU_Events


def _declarations(code: str, function: str) -> list[tuple[str, str]]:
    """The types and names of an exported function's parameters."""
    (signature,) = re.findall(rf"DACE_EXPORTED {function}\((.*)\)", code)
    return [
        (ctype.strip(), name)
        for ctype, name in re.findall(
            r"([^,]*?)(\w+)(?:,|$)", signature.replace("__restrict__", "")
        )
    ]


def translation_unit(sources: Sequence[Source]) -> str:
    """One file that holds several programs, each in a namespace since their constants collide."""
    if len(sources) == 1:
        return sources[0].host_code
    return _joined({source.name: source.host_code for source in sources})


def device_unit(sources: Sequence[Source]) -> str:
    """The same for device code. The compiler's messages and symbols name the program."""
    if len(sources) == 1:
        return sources[0].device_code
    return _joined({s.name: f'#line 1 "{s.name}.cu"\n{s.device_code}' for s in sources})


def _joined(codes: dict[str, str]) -> str:
    includes = dict.fromkeys(line for code in codes.values() for line in _INCLUDE.findall(code))
    bodies = [f"namespace {name} {{\n{_INCLUDE.sub('', code)}\n}}" for name, code in codes.items()]
    return "\n".join([*includes, *bodies])
