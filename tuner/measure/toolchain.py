"""The compiler and flags that DaCe would use, and the environment that timings belong to."""

import functools
import importlib.metadata
import os
import platform
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dace
from dace.codegen import compiler, compiler_family

from tuner import dace_quirks
from tuner.digest import digest
from tuner.errors import TunerError
from tuner.measure import machine

_THREADING_VARIABLES = ("OMP_", "GOMP_", "KMP_", "OPENBLAS_", "MKL_", "MALLOC_", "GLIBC_TUNABLES")


@dataclass(frozen=True)
class Toolchain:
    executable: str
    version: str
    flags: tuple[str, ...]
    #: False if DaCe's configuration adds what only its CMake build knows how to apply.
    direct: bool
    #: Equal for two toolchains that turn one source into the same machine code.
    key: str

    @staticmethod
    def detect() -> "Toolchain":
        wanted = compiler_family.host_compiler()
        executable = shutil.which(wanted)
        if executable is None:
            raise TunerError(
                f"No C++ compiler was found (looked for '{wanted}'). Install one with OpenMP: "
                "`sudo apt install g++` on Debian or Ubuntu, `sudo dnf install gcc-c++` on "
                "Fedora, `brew install gcc` on macOS. To use another, set CXX."
            )
        dace_quirks.expose_build_tools()
        settings = dace.Config.get("compiler")
        flags = (
            f"-std=c++{dace.Config.get('compiler', 'cpp_standard')}",
            "-fPIC",
            "-fopenmp",
            *shlex.split(compiler_family.cpu_args() or ""),
            *compiler.build_type_flags(),
        )
        if {"-ffast-math", "-Ofast", "-ffinite-math-only"}.intersection(flags):
            raise TunerError(
                "DaCe is configured with fast math, under which NaN and infinity are not kept and "
                "outputs cannot be checked. Remove it from compiler.cpu.args."
            )
        extras = [
            dace.Config.get("compiler", *path)
            for path in (["cpu", "libs"], ["extra_cmake_args"], ["linker", "args"])
        ] + [os.environ.get(name, "") for name in ("CXXFLAGS", "LDFLAGS")]
        version = _version(executable)
        cuda = {name: dace.Config.get("compiler", "cuda", name) for name in settings["cuda"]}
        key = digest(version, flags, extras, cuda, dace.__version__, compiler.host_isa_id())
        return Toolchain(executable, version, flags, not any(extras), key)

    def header_flags(self) -> list[str]:
        """Flags that find DaCe's headers, precompiled if possible."""
        flags = [f"-I{Path(dace.__file__).parent / 'runtime' / 'include'}"]
        folder = compiler.prepare_precompiled_header(["cpu"])
        return flags if folder is None else [*flags, f"-I{folder}", "-include", "dace_prewarm.h"]


@functools.cache
def _version(executable: str) -> str:
    result = subprocess.run([executable, "--version"], capture_output=True, text=True, check=False)
    return result.stdout.strip().partition("\n")[0] or executable


def environment(toolchain: Toolchain, gpu: str | None, timer: str) -> dict[str, Any]:
    """Everything outside the program that a timing depends on."""
    cpu = compiler.host_cpu()[0] or platform.machine()
    variables = {n: v for n, v in os.environ.items() if n.startswith(_THREADING_VARIABLES)}
    generation = [dace.Config.get(section) for section in ("compiler", "library")]
    return {
        "device": gpu or cpu,
        "cpu": cpu,
        "caches": [machine.cache_bytes(1), machine.cache_bytes(2)],
        "cores": machine.cores(),
        "threads": machine.threads(),
        "variables": variables,
        "compiler": toolchain.version,
        "flags": list(toolchain.flags),
        "configuration": digest(toolchain.key, generation),
        "libraries": {name: importlib.metadata.version(name) for name in ("dace", "numpy")},
        "timer": timer,
    }
