"""Telling CuPy's arrays from NumPy's, without importing CuPy for a caller who has none."""

import sys
from typing import Any

import numpy as np


def is_on_device(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def is_ndarray(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_on_device(value)


def host_copy(value: Any, order: Any = "C") -> np.ndarray:
    return np.array(value.get(order=order) if is_on_device(value) else value, order=order)


def may_overlap(one: Any, other: Any) -> bool:
    return is_on_device(one) == is_on_device(other) and bool(np.may_share_memory(one, other))


def wait_for_device() -> None:
    sys.modules["cupy"].cuda.runtime.deviceSynchronize()


def is_first_device_current() -> bool:
    return not sys.modules["cupy"].cuda.runtime.getDevice()
