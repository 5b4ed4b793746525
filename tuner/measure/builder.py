"""Compile programs in batches, on all cores, into a cache."""

import functools
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from dace import SDFG
from dace.codegen import compiler, exceptions

from tuner.digest import digest
from tuner.errors import TunerError, describe
from tuner.measure import harness, machine
from tuner.measure.harness import Source
from tuner.measure.kernel import Kernel
from tuner.measure.toolchain import Toolchain
from tuner.outcome import Outcome

#: Loading DaCe's header costs as much as compiling three small programs, so several share a unit.
_UNIT_SIZE = 16
_COMPILE_SECONDS = 1800


@dataclass(frozen=True)
class Job:
    """A graph to build. It must not change afterwards, and is only ever built in one way."""

    sdfg: SDFG
    #: In a translation unit of its own, as DaCe would build it.
    alone: bool = False
    gpu_events: bool = False
    saves_data: bool = False


class Builder:
    """The cache holds each unit's library once, and a link to it named after each program."""

    def __init__(self, toolchain: Toolchain, folder: Path, scratch: Path) -> None:
        self.toolchain, self._folder, self._scratch = toolchain, folder, scratch
        #: Programs compiled so far, with or without success.
        self.built = 0
        self._known: WeakKeyDictionary[SDFG, Kernel | Outcome] = WeakKeyDictionary()
        self._failures: dict[str, str] = {}
        self._compilers: set[subprocess.Popen[str]] = set()
        self._stopping = False
        folder.mkdir(exist_ok=True)

    def build(self, jobs: Sequence[Job]) -> list[Kernel | Outcome]:
        """A kernel or a failure for each job. Code is generated while earlier units compile."""
        new = [job for job in jobs if job.sdfg not in self._known]
        shared = sum(not job.alone for job in new)
        units = machine.cores() * math.ceil(shared / machine.cores() / _UNIT_SIZE)
        sources: dict[SDFG, Source | Outcome] = {}
        started: set[str] = set()
        unit: list[Source] = []
        running: list[Future[None]] = []
        self._stopping = False
        with ThreadPoolExecutor(machine.cores()) as pool:
            try:
                for job in new:
                    source = sources[job.sdfg] = self._generate(job)
                    if isinstance(source, Outcome) or source.key in started or self._done(source):
                        continue
                    started.add(source.key)
                    self.built += 1
                    # A recording runs once, and optimising its serialiser takes longer than that.
                    flags = [*self._header_flags, *(["-O1"] if job.saves_data else [])]
                    if source.needs_cmake or not self.toolchain.direct:
                        self._compile_with_dace(source)
                    elif job.alone or not source.shareable:
                        running.append(pool.submit(self._compile, [source], flags))
                    elif len(unit := [*unit, source]) >= shared / units:
                        running.append(pool.submit(self._compile, unit, flags))
                        unit = []
                if unit:
                    running.append(pool.submit(self._compile, unit, self._header_flags))
                for future in running:
                    future.result()
            except BaseException:
                self._stopping = True
                for process in list(self._compilers):
                    process.terminate()
                raise
        for sdfg, source in sources.items():
            self._known[sdfg] = source if isinstance(source, Outcome) else self._result(source)
        return [self._known[job.sdfg] for job in jobs]

    @functools.cached_property
    def _header_flags(self) -> list[str]:
        return self.toolchain.header_flags()

    def _generate(self, job: Job) -> Source | Outcome:
        try:
            return harness.generate(
                job.sdfg, self.toolchain.key, gpu_events=job.gpu_events, saves_data=job.saves_data
            )
        except Exception as error:
            return Outcome("build_failed", describe(error))

    def _link(self, source: Source) -> Path:
        return self._folder / f"{source.key}.so"

    def _done(self, source: Source) -> bool:
        return source.key in self._failures or self._link(source).exists()

    def _result(self, source: Source) -> Kernel | Outcome:
        if source.key in self._failures:
            return Outcome("build_failed", self._failures[source.key])
        return Kernel(source.key, str(self._link(source).resolve()), source.parameters)

    def _compile(self, sources: list[Source], flags: list[str]) -> None:
        """Compile one unit. If it fails, its halves are tried, down to the program at fault."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            folder = Path(name)
            (folder / "unit.cpp").write_text(harness.translation_unit(sources), encoding="utf-8")
            command = [self.toolchain.executable, *self.toolchain.flags, *flags, "-w"]
            command += ['-DDACE_BINARY_DIR="."', "-pipe", "-shared", "unit.cpp", "-o", "unit.so"]
            command += ["-Wl,--no-undefined"] if sys.platform == "linux" else []
            error = self._run(command, folder)
            if error is None:
                self._publish(folder / "unit.so", sources)
            elif len(sources) == 1:
                self._fail(sources[0], error)
            else:
                self._compile(sources[: len(sources) // 2], flags)
                self._compile(sources[len(sources) // 2 :], flags)

    def _run(self, command: list[str], folder: Path) -> str | None:
        if self._stopping:
            raise TunerError("The build was stopped.")
        with subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder), "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            self._compilers.add(process)
            try:
                output, _ = process.communicate(timeout=_COMPILE_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                return f"the compiler did not finish in {_COMPILE_SECONDS} s"
            finally:
                self._compilers.discard(process)
        if process.returncode < 0:
            raise TunerError(f"The compiler was stopped by signal {-process.returncode}.")
        return output if process.returncode else None

    def _compile_with_dace(self, source: Source) -> None:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            compiler.generate_program_folder(None, source.objects, folder)
            try:
                library = compiler.configure_and_compile(folder, source.name)
            except (exceptions.CompilationError, exceptions.CompilerConfigurationError) as error:
                self._fail(source, str(error))
            else:
                self._publish(Path(library), [source])

    def _fail(self, source: Source, output: str) -> None:
        # Trouble with the machine must not be remembered as a fault of the candidate.
        for trouble in ("No space left on device", "Disk quota exceeded", "signal terminated"):
            if trouble in output:
                raise TunerError(f"The compiler could not work: {output.strip()[-500:]}")
        # CMake gives its reason on indented lines of their own.
        errors = re.findall(r"CMake Error.*(?:\n +.*)*|.*(?:error|undefined).*", output)
        self._failures[source.key] = ("\n".join(errors) or output)[:2000]

    def _publish(self, library: Path, sources: list[Source]) -> None:
        """Atomic at each step, since other runs may read the cache or build the same program."""
        name = f"unit-{digest([source.key for source in sources])}.so"
        try:
            with tempfile.TemporaryDirectory(dir=self._folder) as folder:
                Path(shutil.copy(library, folder)).replace(self._folder / name)
                for source in sources:
                    (Path(folder) / source.key).symlink_to(name)
                    (Path(folder) / source.key).replace(self._link(source))
        except OSError as error:
            raise TunerError(
                f"Cannot write to the build cache {self._folder}: {error.strerror}."
            ) from None
