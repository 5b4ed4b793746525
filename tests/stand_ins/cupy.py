"""As much of CuPy as the tuner and its tests use, in the host's memory.

Like CuPy's, its arrays are no subclass of NumPy's, and refuse to become or to meet one silently.
"""

import sys
import types

import numpy as np


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, memory):
        self._memory = np.asarray(memory)

    def __getattr__(self, name):
        if name.startswith("_") or name == "ctypes":
            raise AttributeError(name)
        found = getattr(self._memory, name)
        return _on_device(found) if callable(found) and name != "item" else _wrapped(found)

    @property
    def data(self):
        return _Pointer(self._memory)

    def get(self, order="C"):
        return self._memory.copy(order)

    def set(self, values):
        self._memory[...] = values

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return _on_device(getattr(ufunc, method))(*arguments, **options)

    def __array_function__(self, function, _, arguments, options):
        return _on_device(function)(*arguments, **options)

    def __getitem__(self, where):
        return ndarray(self._memory[_unwrapped(where)])

    def __setitem__(self, where, values):
        self._memory[_unwrapped(where)] = _unwrapped(values)

    def __deepcopy__(self, _):
        return ndarray(self._memory.copy())

    def __len__(self):
        return len(self._memory)

    def __bool__(self):
        return bool(self._memory)

    def __float__(self):
        return float(self._memory)


class _Pointer:
    device_id = 0

    def __init__(self, memory):
        self._memory, self.ptr = memory, memory.ctypes.data

    def copy_from_device_async(self, source, size):
        self._memory[:size] = source._memory[:size]


def _unwrapped(value):
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrapped, value))
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value._memory if isinstance(value, ndarray) else value


def _wrapped(value):
    return ndarray(value) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function):
    def call(*arguments, **options):
        options = {name: _unwrapped(value) for name, value in options.items()}
        return _wrapped(function(*_unwrapped(arguments), **options))

    call.__name__ = function.__name__
    return call


def asarray(values):
    return values if isinstance(values, ndarray) else ndarray(np.array(values))


def get_array_module(*arrays):
    return sys.modules[__name__] if any(isinstance(each, ndarray) for each in arrays) else np


def get_default_memory_pool():
    return types.SimpleNamespace(free_all_blocks=lambda: None)


empty, zeros, arange, pad, roll, mean, may_share_memory = map(
    _on_device, (np.empty, np.zeros, np.arange, np.pad, np.roll, np.mean, np.may_share_memory)
)
linalg = types.ModuleType("cupy.linalg")
linalg.norm = _on_device(np.linalg.norm)
lib = types.SimpleNamespace(
    stride_tricks=types.SimpleNamespace(as_strided=_on_device(np.lib.stride_tricks.as_strided))
)
cuda = types.SimpleNamespace(
    Device=lambda _: types.SimpleNamespace(compute_capability="90"),
    runtime=types.SimpleNamespace(deviceSynchronize=lambda: None, getDevice=lambda: 0),
)
