"""Facts about this machine."""

import contextlib
import ctypes
import functools
import os
import re
import socket
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import dace

from tuner.cutouts.hosting import GPU_STORAGES, is_scheduled
from tuner.errors import TunerError
from tuner.measure import placement
from tuner.measure.turns import RunTurn, Turn, physical

#: The variables that decide how kernels use threads and memory start with one of these.
THREADING_VARIABLES = ("OMP_", "GOMP_", "KMP_", "OPENBLAS_", "MKL_", "MALLOC_", "GLIBC_TUNABLES")
#: These may list cores by number, which differ between the workers of one machine.
CORE_VARIABLES = ("OMP_PLACES", "GOMP_CPU_AFFINITY")
_BINDING_VARIABLES = ("OMP_PROC_BIND", *CORE_VARIABLES, "KMP_AFFINITY")


def own_cores() -> frozenset[int]:
    """The numbers of the cores that this process may use.

    Asked to bind threads, an OpenMP runtime confines the thread that loads it to its first place.
    That is no limit on the process, unlike one from taskset or a cpuset.
    """
    if not hasattr(os, "sched_getaffinity"):
        return frozenset(range(os.cpu_count() or 1))
    current = frozenset(os.sched_getaffinity(0))
    for runtime in openmp_runtimes() if len(current) != os.cpu_count() else ():
        places = [_place(runtime, number) for number in range(runtime.omp_get_num_places())]
        if current in places:
            # The places may leave cores out, and the runtime remembers only how many there were.
            placed, count = current.union(*places), runtime.omp_get_num_procs()
            earlier = (placed, _AT_IMPORT, _cores_of(os.getppid()))
            return next((each for each in earlier if each >= placed and len(each) == count), placed)
    return current


def _cores_of(process: int) -> frozenset[int]:
    try:
        return frozenset(os.sched_getaffinity(process))
    except (AttributeError, OSError):
        return frozenset()


_AT_IMPORT = _cores_of(0)


def openmp_runtimes() -> Iterator[ctypes.CDLL]:
    """Those that are loaded already. Wheels bring their own, under names like libgomp-1a2b.so."""
    loaded = Path("/proc/self/maps").read_text(errors="replace")
    for file in dict.fromkeys(re.findall(r" (/.*/lib[gi]?omp5?[-.].*)", loaded)):
        with contextlib.suppress(OSError):
            if hasattr(runtime := ctypes.CDLL(file, os.RTLD_NOLOAD), "omp_get_num_places"):
                yield runtime


def _place(runtime: ctypes.CDLL, number: int) -> frozenset[int]:
    members = (ctypes.c_int * runtime.omp_get_place_num_procs(number))()
    runtime.omp_get_place_proc_ids(number, members)
    return frozenset(members)


@contextlib.contextmanager
def unbound(share: frozenset[int] | None = None) -> Iterator[None]:
    """Threads and processes that start within get all of `own_cores`, or a share of them."""
    bound, own = _cores_of(0), share or own_cores()
    with contextlib.ExitStack() as afterwards:
        if bound and bound != own:
            os.sched_setaffinity(0, own)
            afterwards.callback(os.sched_setaffinity, 0, bound)
        yield


def cores() -> int:
    return len(own_cores())


def shares(most: int) -> list[frozenset[int]]:
    """`own_cores` in up to so many even parts, no two of which have a physical core in common."""
    own = own_cores()
    units = sorted(set(map(physical, own)))
    count = min(most, len(units))
    part = {unit: number * count // len(units) for number, unit in enumerate(units)}
    return [frozenset(c for c in own if part[physical(c)] == n) for n in range(count)]


def binding() -> str:
    """Where a kernel's threads and arrays are, in words."""
    given = {name: os.environ[name] for name in _BINDING_VARIABLES if os.environ.get(name)}
    words = {name: set(value.lower().split(",")) for name, value in given.items()}
    is_off = "false" in words.get("OMP_PROC_BIND", ())
    is_off |= not {"none", "disabled"}.isdisjoint(words.get("KMP_AFFINITY", ()))
    settings = " ".join(f"{name}={value}" for name, value in given.items())
    text = f"threads bound by {settings}" if given and not is_off else "threads not bound"
    nodes = placement.memory_nodes(own_cores())
    return text + (f", arrays first touched by all threads on {nodes} NUMA nodes" * (nodes > 1))


def threads() -> int:
    """How many threads OpenMP will use."""
    wanted = _count("OMP_NUM_THREADS") or cores()
    return min(wanted, _count("OMP_THREAD_LIMIT") or wanted)


def _count(variable: str) -> int:
    """0 for a value that OpenMP ignores."""
    text = os.environ.get(variable, "").split(",")[0].strip()
    return int(text) if text.isdecimal() else 0


@functools.cache
def cache_bytes(level: int) -> int:
    """The size of a core's first- or second-level data cache; a common one if unknown."""
    for index in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        try:
            found, kind = ((index / n).read_text().strip() for n in ("level", "type"))
            if int(found) == level and kind != "Instruction":
                return _bytes_of(index)
        except (OSError, ValueError, KeyError):
            continue
    return {1: 32 * 2**10, 2: 512 * 2**10}[level]


@functools.cache
def last_cache_bytes() -> int:
    """The size of all last-level caches that this process's cores have; 32 MiB if unknown."""
    caches = {}
    for core in own_cores():
        with contextlib.suppress(OSError, ValueError, KeyError):
            last = max(Path(f"/sys/devices/system/cpu/cpu{core}/cache").glob("index*"))
            caches[(last / "shared_cpu_list").read_text()] = _bytes_of(last)
    return sum(caches.values()) or 2**25


def _bytes_of(cache: Path) -> int:
    size = (cache / "size").read_text().strip()
    return int(size[:-1]) * {"K": 2**10, "M": 2**20}[size[-1]]


def private_folder() -> Path:
    """This user's folder for temporary files. The nodes of a cluster may share one TMPDIR."""
    folder = Path(tempfile.gettempdir()) / f"dace-tuner-{os.getuid()}-{socket.gethostname()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise TunerError(f"{folder} belongs to another user. Set TMPDIR to a folder of your own.")
    return folder


def turn(on_leaving: Callable[[], None] = lambda: None) -> Turn:
    """Held while building or timing, so that one run's compilers never disturb another's clock."""
    return RunTurn(private_folder(), own_cores().union(range(os.cpu_count() or 1)), on_leaving)


def uses_gpu(sdfg: dace.SDFG) -> bool:
    storages = (desc.storage for _, _, desc in sdfg.arrays_recursive())
    return any(storage in GPU_STORAGES for storage in storages) or is_scheduled(sdfg)
