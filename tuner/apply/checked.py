"""The SDFG that users get: DaCe's own, whose compiled object checks each call."""

import copy
import copyreg
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import dace
import numpy as np
from dace.codegen.compiled_sdfg import CompiledSDFG

from tuner import dace_quirks, global_arrays, signature
from tuner.apply import protection
from tuner.apply.arguments import BoundCall, Parameters, is_number
from tuner.errors import TunerError
from tuner.files import sdfgs
from tuner.transforms import TRANSFORMS


class SDFG(dace.SDFG):
    """It has DaCe's name, which is what a saved file records, and pickles as DaCe's class."""

    def compile(self, *args: Any, **kwargs: Any) -> Any:
        own: dace.SDFG = self
        is_guarded = protection.is_protected(self) or signature.needs_separate_arrays(self)
        if signature.is_declared(self) and not is_guarded:
            # A Python function may be called with arrays that overlap.
            protection.allow_overlap(own := dace_quirks.clone(self))
        compiled = dace.SDFG.compile(own, *args, **kwargs)
        return compiled and CheckedProgram.of(compiled, global_arrays.attached(self))

    def argument_typecheck(self, *args: Any, **kwargs: Any) -> None:
        """Left to the compiled object, since DaCe's check knows no defaults."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copyreg._reconstructor, (dace.SDFG, object, None), vars(self)  # type: ignore[attr-defined]


class CheckedProgram(CompiledSDFG):
    """A call gives the original's result, or raises a `TypeError` or a `ValueError`.

    DaCe's object keeps the arguments and returned arrays of the running call, so a second thread
    gets a spare object, with persistent arrays of its own.
    """

    _parameters: Parameters
    _packers: dict[str, Callable[[Any], Any]] | None
    #: The complex numbers among its arguments. DaCe is told that they are real.
    _complex: list[str]
    _in_use: threading.Lock
    _may_have_spares: bool
    _idle: list["CheckedProgram"]
    _is_spare = False

    @staticmethod
    def of(compiled: CompiledSDFG, outside: Mapping[str, Any]) -> "CheckedProgram":
        sdfg, compiled.__class__ = compiled.sdfg, CheckedProgram
        compiled._parameters = Parameters(sdfg, outside)
        compiled._packers = _packers(compiled._typedict)
        compiled._complex = [n for n, desc in compiled._typedict.items() if _is_complex(desc)]
        compiled._typedict |= {n: dace.data.Scalar(dace.float64) for n in compiled._complex}
        compiled._in_use, compiled._idle = threading.Lock(), []
        has_own_state = any(
            block.as_string
            for each in sdfg.all_sdfgs_recursive()
            for block in each.init_code.values()
        ) or (protection.has_lasting_data(sdfg) and not protection.takes_turns(sdfg))
        compiled._may_have_spares = not has_own_state and not compiled.has_gpu_code
        return compiled

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = self._parameters.bind(args, kwargs)
        if self._in_use.acquire(blocking=not self._may_have_spares):
            try:
                returned = self._run(call)
            finally:
                self._in_use.release()
        else:
            spare = self._take_spare()
            try:
                returned = spare._run(call)
            finally:
                self._idle.append(spare)
        for name, array, copied in call.copies:
            if name in self._parameters.written:
                array[...] = copied
        return returned

    def construct_arguments(self, *args: Any, **kwargs: Any) -> Any:
        """`fast_call` works on the caller's memory, so another memory order is refused here."""
        call = self._parameters.bind(args, kwargs)
        for name, array, copied in call.copies:
            raise ValueError(
                f"'{name}' has the strides {array.strides}, and fast_call needs aligned, native "
                f"numbers with the strides {copied.strides}. An ordinary call takes any order."
            )
        return self._converted(call.values)

    def _converted(self, values: dict[str, Any]) -> Any:
        """DaCe would pass a complex number as a real one, and in other registers."""
        passed, at_start = super().construct_arguments(**values | dict.fromkeys(self._complex, 0.0))
        pairs = {id(passed[self._sig.index(name)]): _pair(values[name]) for name in self._complex}
        return tuple(tuple(pairs.get(id(a), a) for a in each) for each in (passed, at_start))

    def safe_call(self, *args: Any, **kwargs: Any) -> Any:
        """DaCe's other process has no checks, and gets a copy of each array."""
        call = self._parameters.bind(args, kwargs)
        if call.copies or call.has_views:
            raise ValueError("safe_call takes no views, and no arrays in another memory order.")
        if self._complex:
            raise ValueError("safe_call takes complex numbers only in arrays.")
        return super().safe_call(**call.values)

    def finalize(self) -> None:
        while self._idle:
            CompiledSDFG.finalize(self._idle.pop())
        super().finalize()

    def __del__(self) -> None:
        """The library belongs to the first object, which also frees the spares' arrays."""
        if not self._is_spare:
            super().__del__()

    def _run(self, call: BoundCall) -> Any:
        if call.is_plain and self._packers is not None:
            # DaCe's own conversion takes longer than our checks, and would only repeat them.
            self._initialize_return_values(call.values)
            values = call.values | dict(zip(self._return_args, self._return_arrays, strict=True))
            packed = {name: pack(values[name]) for name, pack in self._packers.items()}
            symbols = [value for name, value in packed.items() if name in self._free_symbols]
            self._lastargs = tuple(packed.values()), tuple(symbols)
        else:
            self._lastargs = self._converted(call.values)
        self.fast_call(*self._lastargs, do_gpu_check=True)
        return self.convert_return_values()

    def _take_spare(self) -> "CheckedProgram":
        try:
            return self._idle.pop()
        except IndexError:
            spare = copy.copy(self)
        spare._is_spare = True
        dace_quirks.forget_calls(spare)
        return spare


def _is_complex(desc: dace.data.Data) -> bool:
    is_on_host = type(desc) is dace.data.Scalar and desc.storage != dace.StorageType.GPU_Global
    return is_on_host and desc.dtype in (dace.complex64, dace.complex128)


def _pair(number: np.complexfloating) -> ctypes.Structure:
    return _pair_type(number.real.dtype)(number.real, number.imag)


@functools.cache
def _pair_type(dtype: np.dtype) -> type[ctypes.Structure]:
    part = np.ctypeslib.as_ctypes_type(dtype)
    return type("Pair", (ctypes.Structure,), {"_fields_": [("real", part), ("imag", part)]})


def _packers(parameters: dict[str, dace.data.Data]) -> dict[str, Callable[[Any], Any]] | None:
    """What turns each value into a C argument, if all are real numbers or arrays on the host."""
    found: dict[str, Callable[[Any], Any]] = {}
    for name, desc in parameters.items():
        if desc.storage == dace.StorageType.GPU_Global or not is_number(desc.dtype):
            return None
        if type(desc) is dace.data.Array:
            found[name] = lambda array: ctypes.c_void_p(array.__array_interface__["data"][0])
        elif type(desc) is dace.data.Scalar and desc.dtype.as_numpy_dtype().char not in "eFDG":
            found[name] = desc.dtype.as_ctypes()
        else:
            return None
    return found


def check_calls(sdfg: dace.SDFG) -> dace.SDFG:
    """Make this very object check the calls of what it compiles, unless it is a user's subclass."""
    if type(sdfg) is dace.SDFG:
        sdfg.__class__ = SDFG
    return sdfg


def check_rewritten(sdfg: dace.SDFG, transforms: Iterable[str]) -> None:
    """For a graph that was rewritten in place, and so has no untouched program to fall back on."""
    if not all(name in TRANSFORMS and TRANSFORMS[name].safe_with_overlap for name in transforms):
        signature.require_separate_arrays(sdfg)
    dace_quirks.make_loadable(sdfg)
    check_calls(sdfg)


def load(path: str | os.PathLike[str]) -> dace.SDFG:
    """Read a saved SDFG. What it compiles checks each call, as for the result of `tune`."""
    if not isinstance(path, str | os.PathLike):
        raise TunerError(f"Expected the path of an SDFG, not a {type(path).__name__}.")
    dace_quirks.expose_build_tools()
    return check_calls(sdfgs.read(Path(path).expanduser()))
