"""Another name for `gpu_builds`, which must not hide NVIDIA's `cuda` package from CuPy."""

import importlib
import pkgutil

__path__ = pkgutil.extend_path([], __name__)


def __getattr__(name):
    if name not in ("build_all", "compile_all", "generated", "needs_device", "needs_nvcc"):
        raise AttributeError(name)
    return getattr(importlib.import_module("gpu_builds"), name)
