"""What `doctor` tries."""

import importlib.util
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import dace
from dace.transformation.auto.auto_optimize import find_fast_library

from tuner.engine import inputs
from tuner.errors import TunerError, describe
from tuner.files.limits import in_words
from tuner.measure import cuda_versions, device, machine
from tuner.measure.batch import Effort
from tuner.measure.measurer import open_measurer
from tuner.measure.requests import BASELINE, Request, Subject
from tuner.measure.toolchain import Toolchain
from tuner.reporting.progress import announce
from tuner.search.significance import GAIN_RATIO
from tuner.store import Store, cache_folder

Status = Literal["ok", "warning", "absent", "skipped", "failed"]

_OPENMP = """
#include <omp.h>
#include <stdio.h>
int main() {
#pragma omp parallel
#pragma omp single
    printf("%d", omp_get_num_threads());
}
"""

#: Starting MPI outside a launcher can abort or hang, and its version is known without.
_MPI = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(MPI.Get_library_version().strip("\\0").splitlines()[0])
"""


@dataclass(frozen=True)
class Finding:
    status: Status
    detail: str


def examine() -> dict[str, Finding]:
    announce("Checking this machine")
    found = {"compiler": _tried(_compiler, "failed")}
    no_way = Finding("skipped", "it needs what failed above")
    found["openmp"] = _tried(_openmp, "failed") if found["compiler"].status == "ok" else no_way
    found["blas"] = _tried(_blas, "warning")
    found["gpu"] = _tried(_gpu, "warning")
    found["mpi"] = _tried(_mpi, "warning")
    found["cache"] = _tried(_cache, "failed")
    is_blocked = any(finding.status == "failed" for finding in found.values())
    found["noise"] = no_way if is_blocked else _tried(_noise, "failed")
    return found


def _tried(check: Callable[[], Finding], otherwise: Status) -> Finding:
    try:
        return check()
    except Exception as error:
        return Finding(otherwise, describe(error)[:500])


def _compiler() -> Finding:
    return Finding("ok", Toolchain.detect().version)


def _openmp() -> Finding:
    toolchain = Toolchain.detect()
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "threads.cpp"), Path(folder, "threads")
        source.write_text(_OPENMP, encoding="utf-8")
        command = [toolchain.executable, *toolchain.flags, str(source), "-o", str(program)]
        _output(command, "A program with OpenMP does not compile")
        threads = int(_output([str(program)], "A program with OpenMP does not run"))
    detail = f"{threads} threads on {machine.cores()} cores"
    if threads > machine.cores():
        return Finding("warning", f"{detail}. Lower OMP_NUM_THREADS, or threads will take turns.")
    return Finding("ok", detail)


def _blas() -> Finding:
    if libraries := [name for name in find_fast_library(dace.DeviceType.CPU) if name != "pure"]:
        return Finding("ok", ", ".join(libraries))
    return Finding("absent", "DaCe finds neither OpenBLAS nor MKL, so matrix products are loops")


def _gpu() -> Finding:
    if conflict := cuda_versions.Versions.installed().conflict:
        return Finding("warning", conflict)
    if (first := device.first()) is None:
        try:
            device.devices()
        except TunerError as error:
            why = str(error).partition(", but ")[2].partition(". To build")[0]
        return Finding("absent", why or "no CUDA device was found")
    nvcc = Toolchain.detect().nvcc
    return Finding("ok", f"{len(device.devices())} x {first.name} ({first.arch}), {nvcc.version}")


def _mpi() -> Finding:
    if importlib.util.find_spec("mpi4py") is None:
        return Finding("absent", "mpi4py is not installed (it comes with the [mpi] extra)")
    version = _output([sys.executable, "-c", _MPI], "mpi4py cannot load an MPI library")
    if not any(map(shutil.which, ("mpiexec", "mpirun", "srun"))):
        return Finding("warning", f"{version:.80}, but no mpiexec, mpirun or srun is on PATH")
    return Finding("ok", version[:80])


def _cache() -> Finding:
    folder = cache_folder()
    Store(folder / "store.sqlite").get("")
    scratch = machine.private_folder()
    free = [in_words(shutil.disk_usage(each).free) for each in (folder, scratch)]
    return Finding("ok", f"{folder} has {free[0]} free, and {scratch.parent} {free[1]}")


def _noise() -> Finding:
    """Time one small program again and again, as a tuning would."""
    sdfg = dace.SDFG("noise")
    for name in ("a", "b"):
        sdfg.add_array(name, [2**20], dace.float64)
    sdfg.add_state().add_mapped_tasklet(
        "root",
        {"i": f"0:{2**20}"},
        {"x": dace.Memlet("a[i]")},
        "y = math.sqrt(x) / (x + 1)",
        {"y": dace.Memlet("b[i]")},
        external_edges=True,
    )
    with open_measurer(sdfg) as measurer:
        subject = Subject(sdfg, inputs.check(sdfg, {}).dataset(sdfg, measurer.scratch), "noise")
        measurer.build([Request(subject, {})])
        outcome = measurer.run(subject, [BASELINE], Effort(100, keep=None))[BASELINE]
    if not outcome.ok:
        raise TunerError(f"A small DaCe program fails ({outcome.status}): {outcome.reason}")
    low, median, high = statistics.quantiles(outcome.samples_ms, n=4)
    spread = (high - low) / 2 / median
    detail = f"half of the runs of a {median:.2g} ms program are within {spread:.1%}"
    if spread > 1 - GAIN_RATIO:
        return Finding("warning", f"{detail}. Small gains will be missed: stop other work.")
    return Finding("ok", detail)


def _output(command: list[str], failure: str) -> str:
    result = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=120, check=False
    )
    if result.returncode:
        lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
        cause = next((line for line in lines if "error" in line.lower()), lines[-1])
        raise TunerError(f"{failure}: {cause}")
    return result.stdout.strip()
