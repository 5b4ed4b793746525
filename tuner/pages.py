"""Copies that start as far into a page of memory as their originals.

That decides which arrays share sets of the cache, and where their cache lines start. It can move a
program's time by a third.
"""

from typing import Any

import numpy as np

from tuner.cupy_arrays import is_on_device

_PAGE = 4096
#: From this size on, glibc gets a block from the system and gives it back when it is freed.
ALWAYS_MAPPED = 2**25


def page_offset(array: np.ndarray) -> int:
    """In bytes. An array whose elements are not aligned counts as if they were."""
    return int(array.ctypes.data % _PAGE // array.dtype.alignment * array.dtype.alignment)


def placed(size: int, offset: int) -> np.ndarray:
    """So many new bytes, of which the first is `offset` after the start of a page."""
    memory = np.empty(size + _PAGE, np.uint8)
    return memory[(offset - memory.ctypes.data) % _PAGE :][:size]


def placed_copy(array: Any) -> np.ndarray:
    """On the host, and in rows."""
    if is_on_device(array):
        return np.asarray(array.get())
    copy = np.ndarray(array.shape, array.dtype, placed(array.nbytes, page_offset(array)))
    copy[...] = array
    return copy
