"""Facts about this machine."""

import functools
import os
import socket
import tempfile
from pathlib import Path

import dace

from tuner.errors import TunerError
from tuner.measure import device
from tuner.measure.turns import Turn

#: The variables that decide how kernels use threads and memory start with one of these.
THREADING_VARIABLES = ("OMP_", "GOMP_", "KMP_", "OPENBLAS_", "MKL_", "MALLOC_", "GLIBC_TUNABLES")


def own_cores() -> frozenset[int]:
    """The numbers of the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def cores() -> int:
    return len(own_cores())


def threads() -> int:
    """How many threads OpenMP will use."""
    wanted = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(wanted) if wanted.isdigit() else cores()


@functools.cache
def cache_bytes(level: int) -> int:
    """The size of a core's first- or second-level data cache; a common one if unknown."""
    for index in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        try:
            found, kind, size = ((index / n).read_text().strip() for n in ("level", "type", "size"))
            if int(found) == level and kind != "Instruction":
                return int(size[:-1]) * {"K": 2**10, "M": 2**20}[size[-1]]
        except (OSError, ValueError, KeyError):
            continue
    return {1: 32 * 2**10, 2: 512 * 2**10}[level]


def private_folder() -> Path:
    """This user's folder for temporary files. The nodes of a cluster may share one TMPDIR."""
    folder = Path(tempfile.gettempdir()) / f"dace-tuner-{os.getuid()}-{socket.gethostname()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise TunerError(f"{folder} belongs to another user. Set TMPDIR to a folder of your own.")
    return folder


def turn() -> Turn:
    """Held while building or timing, so that one run's compilers never disturb another's clock."""
    return Turn.on_cores(private_folder(), own_cores().union(range(os.cpu_count() or 1)))


def uses_gpu(sdfg: dace.SDFG) -> bool:
    storage = dace.StorageType
    on_device = (storage.GPU_Global, storage.GPU_Shared, storage.CPU_Pinned)
    return any(desc.storage in on_device for _, _, desc in sdfg.arrays_recursive()) or any(
        getattr(node, "schedule", None) in dace.dtypes.GPU_SCHEDULES
        for node, _ in sdfg.all_nodes_recursive()
    )


def gpu_name() -> str:
    """Raises a `TunerError` that names what is missing if no device is usable."""
    return device.devices()[0].name
