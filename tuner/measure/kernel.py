"""A compiled program, as a worker sees it."""

import ctypes
from dataclasses import dataclass

#: A run adds this to the code of a CUDA error that leaves its process without a usable device.
STICKY = 1 << 16


def cuda_error(library: ctypes.CDLL, key: str, code: int) -> str:
    describe = library[f"error_{key}"]
    describe.restype = ctypes.c_char_p
    return f"CUDA error: {describe(code % STICKY).decode()}"


class RunFailed(Exception):
    """A run failed in a way that leaves the worker fit for the next."""


@dataclass(frozen=True)
class Usage:
    """What a program's CUDA kernels need, by the compiler's account."""

    #: Per thread, in the kernel that needs most.
    registers: int
    #: Bytes stored to and loaded from local memory for want of registers, over all kernels.
    spills: int


@dataclass(frozen=True)
class Kernel:
    """`library` exports `init_<key>`, `run_<key>` and `exit_<key>`.

    A run returns milliseconds, or the negative of a CUDA error that `error_<key>` puts in words.
    """

    key: str
    #: Empty if it was built on another machine.
    library: str
    #: The arguments, in the order in which those functions take their addresses.
    parameters: tuple[str, ...]
    usage: Usage | None = None
