"""The Python code in front of a compiled program, which checks a call and passes it on.

It is generated for each variant, so that a call costs a few microseconds.
"""

import contextlib
import ctypes
import enum
import functools
import itertools
import math
import os
import re
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tuner.cupy_arrays import is_first_device_current
from tuner.dispatch.variant import Compiled, Output, Passed, Variant
from tuner.errors import TunerError
from tuner.frontends.tokens import token
from tuner.measure.kernel import cuda_error
from tuner.strides import may_overlap_itself, memory_order


class Declined(enum.Enum):
    """What an entry gives in place of a result."""

    OTHER_KIND = enum.auto()
    OTHER_SIZES = enum.auto()
    USE_PYTHON = enum.auto()
    USE_PARTS = enum.auto()


_FORMATS = {"b": "?", "i": "bhiq", "u": "BHIQ", "f": "  fd", "c": "   fd"}
_SLOT = 16
#: Where NumPy's C interface has an array's address. `.ctypes.data` would double the cost of a call.
_DATA_OFFSET = object.__basicsize__
_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


class _Program:
    """Each thread has its own state in the library, and so its own temporaries."""

    def __init__(self, library: Path, compiled: Compiled) -> None:
        self._path, self._key, self._count = library, compiled.key, len(compiled.parameters)
        self._threads = threading.local()

    @functools.cached_property
    def _library(self) -> ctypes.CDLL:
        with contextlib.suppress(OSError):  # It may be another user's.
            os.utime(self._path.parent)
        return ctypes.CDLL(str(self._path))

    def state(self) -> "_ThreadState":
        try:
            own: _ThreadState = self._threads.state
        except AttributeError:
            own = self._threads.state = _ThreadState(self._library, self._key, self._count)
        return own


class _ThreadState:
    """`table` holds the address of each argument, and after that a slot for each number."""

    def __init__(self, library: ctypes.CDLL, key: str, count: int) -> None:
        self.table = ctypes.create_string_buffer((8 + _SLOT) * count + 1)
        self.slots = ctypes.addressof(self.table) + 8 * count
        self._start, self._run, self._end = (library[f"{n}_{key}"] for n in ("init", "run", "exit"))
        self._start.restype, self._run.restype = ctypes.c_void_p, ctypes.c_double
        self._handle = ctypes.c_void_p()
        self._failure = functools.partial(cuda_error, library, key)

    def run(self) -> None:
        if not self._handle:
            self._handle = ctypes.c_void_p(self._start(self.table))
        if not self._handle:
            raise TunerError("The compiled function did not start. Device memory may be short.")
        if (status := self._run(self._handle, self.table)) < 0:
            raise TunerError(f"The compiled function failed. {self._failure(int(-status))}.")

    def __del__(self) -> None:
        if getattr(self, "_handle", None):
            self._end(self._handle)


def _view(base: Any, starts: list[int], shape: list[int], steps: list[list[int]]) -> Any:
    strides = [sum(a * b for a, b in zip(row, base.strides, strict=True)) for row in steps]
    corner = base[tuple(slice(start, None) for start in starts)]
    module = sys.modules[type(base).__module__]
    return module.lib.stride_tricks.as_strided(corner, shape, strides)


def _module(array: Passed | Output) -> str:
    return "cupy" if array.is_on_device else "np"


def _is_device(capability: str) -> bool:
    """Whether CuPy works on the first GPU, and that is of the kind that a program was built for."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and cupy.cuda.Device(0).compute_capability == capability


def entry_of(variant: Variant, count: int, library: Path) -> Callable[..., Any]:
    """It takes the function and its `count` arguments. The library is loaded by the first run.

    With `is_trial` it runs nothing, and only says if the call does not fit.
    """
    tokens, seen = list(variant.fixed.values()), [object()] * len(variant.fixed)

    def differs(position: int, value: Any) -> bool:
        with contextlib.suppress(Exception):
            if token(value) == tokens[position]:
                seen[position] = value
                return False
        return True

    lines = [
        f"def enter({', '.join(['function', *(f'p{n}' for n in range(count))])}, is_trial=False):",
        "    try:",
        "        pass",
    ]
    for n, path in enumerate(variant.fixed):
        lines.append(
            f"        if (v := ({path})) is not seen[{n}] and differs({n}, v): return OTHER_KIND"
        )
    lines += [
        "    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):",
        "        return OTHER_KIND",
    ]
    scope = {
        "seen": seen,
        "differs": differs,
        "np": np,
        "math": math,
        "MEMORY": _MEMORY,
        "pointer_at": ctypes.c_void_p.from_address,
        "view": _view,
        "memory_order": memory_order,
        "may_overlap_itself": may_overlap_itself,
        "modules": sys.modules,
        "is_device": _is_device,
        "is_first_device_current": is_first_device_current,
        **Declined.__members__,
    }
    if (compiled := variant.compiled) is None:
        lines.append(f"    return {'USE_PYTHON' if variant.culprit is None else 'USE_PARTS'}")
    else:
        layout, fields = _packing(compiled)
        scope |= {"state": _Program(library, compiled).state, "pack": layout.pack_into}
        steps = itertools.chain(_checks(compiled), _call(compiled, fields), _results(compiled))
        lines += (f"    {line}" for line in steps)
    exec(compile("\n".join(lines), "<jit>", "exec"), scope)
    enter: Callable[..., Any] = scope["enter"]  # type: ignore[assignment]
    return enter


def _checks(compiled: Compiled) -> Iterator[str]:
    arrays = [each for each in compiled.arguments if each.order]
    if compiled.gpu:
        yield f"if not is_device({compiled.gpu!r}): return OTHER_KIND"
        yield "cupy = modules['cupy']"
    for each in compiled.arguments:
        yield f"{each.name} = {each.path}"
    for name, _, _, order, *_, permutation in arrays:
        is_dense = False if permutation else f"{name}.flags.{str(order).lower()}_contiguous"
        wanted = permutation or order
        yield f"if not {is_dense} and memory_order({name}) != {wanted!r}: return OTHER_KIND"
    bound = {value: path for path, value in reversed(compiled.integers) if value.isidentifier()}
    for name, path in bound.items():
        yield f"{name} = int({path})"
        least = 1 if re.search(r"\.shape\[\d+\]$", path) else -(2**62)
        yield f"if not {least} <= {name} < {2**62}: return OTHER_SIZES"
    tests = [f"{path} == {value}" for path, value in compiled.integers if bound.get(value) != path]
    for test in tests + compiled.conditions:
        yield f"if not ({test}): return OTHER_SIZES"
    yield "if is_trial: return None"
    if compiled.python_up_to >= 0:
        limit = "float('inf')" if math.isinf(compiled.python_up_to) else compiled.python_up_to
        elements = " + ".join(["0", *(f"{each.name}.size" for each in arrays)])
        yield f"if {elements} <= {limit}: return USE_PYTHON"
    if compiled.gpu:
        yield "if not is_first_device_current(): return USE_PYTHON"
    for each in arrays:
        if each.is_written and not each.is_on_device:
            yield f"if not {each.name}.flags.writeable: return USE_PYTHON"
    for one, other in itertools.combinations(arrays, 2):
        if (one.is_written or other.is_written) and one.is_on_device == other.is_on_device:
            a, b = one.name, other.name
            # Some of CuPy's views have no base.
            is_apart = not one.is_on_device and f"{a}.base is {b}.base is None and {a} is not {b}"
            may_overlap = f"{_module(one)}.may_share_memory({a}, {b})"
            yield f"if not ({is_apart}) and {may_overlap}: return USE_PYTHON"


def _packing(compiled: Compiled) -> tuple[struct.Struct, list[str]]:
    """The layout of the table, and the text of what goes into it."""
    known: dict[str, Passed | Output] = {each.name: each for each in compiled.arguments}
    known |= {each.parameter: each for each in compiled.outputs}
    addresses, values, formats = [], list[str](), list[str]()
    for name in compiled.parameters:
        own = known.get(name)
        if own is not None and own.order:
            on_host = f"pointer_at(id({own.name}) + {_DATA_OFFSET}).value"
            addresses.append(f"{own.name}.data.ptr" if own.is_on_device else on_host)
            continue
        dtype = np.dtype(own.dtype if own else "int64")
        code = _FORMATS[dtype.kind][dtype.itemsize.bit_length() - 1] * (1 + (dtype.kind == "c"))
        addresses.append(f"slots + {_SLOT * len(formats)}")
        formats.append(f"{code}{_SLOT - dtype.itemsize}x")
        values += [f"{name}.real", f"{name}.imag"] if dtype.kind == "c" else [name]
    return struct.Struct(f"={len(addresses)}Q{''.join(formats)}"), addresses + values


def _call(compiled: Compiled, fields: list[str]) -> Iterator[str]:
    arrays = [each for each in compiled.arguments if each.order]
    for each in arrays:
        is_ready = f"(v := {each.name}.flags).{str(each.order).lower()}_contiguous"
        is_ready += "" if each.is_on_device else " and v.aligned"
        copying = f"{each.name} = {each.name}.copy({each.order!r})"
        yield f"if not ({is_ready}):"
        if each.is_written:
            yield f"    if may_overlap_itself({each.name}): return USE_PYTHON"
        yield f"    {'return USE_PYTHON' if each.must_be_dense else copying}"
        if each.is_written and compiled.has_limits:
            # It is copied back only if the program gets through.
            yield f"if {each.name} is {each.path}: {copying}"
    for own in compiled.outputs:
        shape = f"({', '.join(own.sizes or ['1'])},)"
        yield f"{own.name} = {_module(own)}.empty({shape}, {own.dtype!r}, {own.order!r})"
    yield "own = state()"
    yield "slots = own.slots"
    yield f"pack(own.table, 0, {', '.join(fields)})"
    yield "own.run()"
    # Where nothing was written yet, Python can go over a call again that has failed a check.
    if compiled.checks and (compiled.has_limits or not any(each.is_written for each in arrays)):
        yield f"if {compiled.status}.item() in {set(compiled.checks)}: return USE_PYTHON"
    for name, path, _, _, is_written, *_ in arrays:
        if is_written:
            yield f"if {name} is not {path}: {path}[...] = {name}"


def _results(compiled: Compiled) -> Iterator[str]:
    if compiled.status:
        yield f"if v := {compiled.status}.item():"
    for status, exception in enumerate(compiled.raised, 1):
        yield f"    if v == {status}: raise {exception}"
    for name, *_, axes in compiled.outputs:
        if axes:
            yield f"{name} = {name}.transpose({axes}).copy().transpose({np.argsort(axes).tolist()})"
    yield f"return {compiled.returned}"
