"""CuPy's modules and functions, as those of NumPy with the same names."""

import functools
import sys
import types
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.frontends.trace import current
from tuner.frontends.values import TRANSLATIONS, Refusal, Tensor

#: These also take an array of the host, and then give a copy where NumPy gives the array itself.
_UPLOADING = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)


@dataclass(frozen=True)
class CupyModule:
    _numpy: types.ModuleType

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "get_array_module":
            return _array_module
        if not hasattr(self._numpy, name):
            raise Refusal(f"CuPy's {name} is not compiled, as NumPy has nothing of that name")
        found = getattr(self._numpy, name)
        if any(found is each for each in _UPLOADING):
            return functools.partial(_uploaded, found)
        return _module(found) if isinstance(found, types.ModuleType) else found


def counterpart(value: Any) -> Any:
    """For one of CuPy's modules, functions or classes. None for its arrays and all else."""
    cupy = sys.modules["cupy"]
    for theirs, ours in ((cupy, np), (cupy.linalg, np.linalg)):
        name = str(getattr(value, "__name__", "")).removeprefix("cupy_")
        if value is theirs:
            return _module(ours)
        if getattr(theirs, name, None) is value:
            return getattr(_module(ours), name)
    return None


@functools.cache
def _module(numpy: types.ModuleType) -> CupyModule:
    return CupyModule(numpy)


def _array_module(*arrays: Any) -> Any:
    """A temporary is taken to be on the device if any argument is."""
    has_any = any(each.is_on_device for each in current.get().storages.values())
    storages = [each.storage for each in arrays if isinstance(each, Tensor)]
    places = (each.is_on_device if each and each.path else has_any for each in storages)
    return _module(np) if any(places) else np


def _uploaded(function: Any, *args: Any, **options: Any) -> Tensor:
    array: Tensor = TRANSLATIONS[function](*args, **options)
    storage = array.storage
    if storage is None or storage.is_on_device:
        return array
    uploaded = current.get().copy(array)
    uploaded.views = None if storage.path else storage  # A temporary may be on either side.
    return uploaded
