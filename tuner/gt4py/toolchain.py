"""The steps of GT4Py's DaCe backends, and the settings that they build with."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import dace
from dace import SDFG
from gt4py import next as gtx
from gt4py.next.otf.workflow import CachedStep
from gt4py.next.program_processors.runners.dace import run_dace_cpu
from gt4py.next.program_processors.runners.dace.workflow import common, translation
from gt4py.next.program_processors.runners.dace.workflow.backend import DaCeBackend

from tuner.errors import TunerError

#: GT4Py gives each program a folder of its own. Elsewhere these would load a stale library.
_CACHE_SETTINGS = (("cache",), ("compiler", "use_cache"), ("compiler", "build_folder_mode"))


@contextlib.contextmanager
def build_settings(backend: Any = None) -> Iterator[None]:
    """The compiler flags and DaCe settings that a backend builds with. Call `tune` under them.

    :param backend: A DaCe backend, or `run_dace_cpu`.
    """
    backend = backend or run_dace_cpu
    with settings_for(translator_of(translation_step(backend)).device_type, build_type_of(backend)):
        yield


@contextlib.contextmanager
def settings_for(device_type: Any, build_type: Any) -> Iterator[None]:
    kept = {path: dace.Config.get(*path) for path in _CACHE_SETTINGS}
    with common.dace_context(device_type=device_type, cmake_build_type=build_type):
        for path, value in kept.items():
            dace.Config.set(*path, value=value)
        yield


def build_type_of(backend: Any) -> Any:
    return translator_of(backend.executor.compilation).cmake_build_type


def translation_step(backend: Any) -> Any:
    """A backend's step from GT4Py's IR to an SDFG, which may be wrapped in a cache."""
    step = backend.executor.translation if isinstance(backend, DaCeBackend) else None
    if not isinstance(translator_of(step), translation.DaCeTranslator):
        raise TunerError(
            f"Expected one of GT4Py's own DaCe backends, such as run_dace_cpu, and got "
            f"{getattr(backend, 'name', backend)!r:.60}. A program takes one by .with_backend()."
        )
    return step


def translator_of(step: Any) -> Any:
    return step.step if isinstance(step, CachedStep) else step


def in_place_of(step: Any, translator: Any) -> Any:
    return (
        dataclasses.replace(step, step=translator) if isinstance(step, CachedStep) else translator
    )


def bare(step: Any) -> Any:
    """GT4Py's timer writes its reading to an argument, on which no two runs would agree. Its wait
    for a GPU is a tasklet with side effects."""
    translator = translator_of(step)
    on_gpu = translator.device_type != gtx.DeviceType.CPU
    plain = dataclasses.replace(translator, use_metrics=False, async_sdfg_call=on_gpu)
    return in_place_of(step, plain)


def graph_of(source: Any) -> SDFG:
    """Without GT4Py's choice of the default stream, which is all its code for setting up a GPU."""
    sdfg = SDFG.from_json(source.source_code)
    sdfg.init_code.pop("cuda", None)
    return sdfg
