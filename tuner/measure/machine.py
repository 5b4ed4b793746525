"""Facts about this machine."""

import functools
import os
import tempfile
from pathlib import Path

import dace
import filelock

from tuner.errors import TunerError
from tuner.measure import device


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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
    """This user's folder for temporary files."""
    folder = Path(tempfile.gettempdir()) / f"dace-tuner-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise TunerError(f"{folder} belongs to another user. Set TMPDIR to a folder of your own.")
    return folder


def turn() -> filelock.BaseFileLock:
    """Held while building or timing, so that one run's compilers never disturb another's clock."""
    return filelock.FileLock(private_folder() / "machine.lock")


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
