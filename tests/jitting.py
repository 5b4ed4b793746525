"""`jit` without its search, for tests of what a compiled function means."""

import contextlib
import copy
import dataclasses
import numbers
import sys
import types
import warnings

import numpy as np

import tuner
from tuner import dace_quirks
from tuner.cupy_arrays import is_on_device
from tuner.dispatch import compiling
from tuner.measure import machine
from tuner.search.strategies import Point
from tuner.stages.gpu_stages import GpuSpace
from tuner.stages.stages import TREE, Space


def skip_the_search(monkeypatch, *, on_the_tree):
    """The result is the untouched program, or the tree's first candidate. Python never wins."""

    def first(parsed, inputs, **options):
        sdfg = parsed.sdfg
        if on_the_tree:
            sizes = {name: v for name, v in inputs.items() if isinstance(v, numbers.Number)}
            with dace_quirks.quiet():
                space = Space(sdfg, None, sizes, exact=False)
                space = GpuSpace(sdfg, None, sizes) if machine.uses_gpu(sdfg) else space
                assert TREE in space.routes, space.general.own_remarks
                sdfg = space.build(Point()).sdfg
            assert sdfg is not parsed.sdfg, space.general.own_remarks
        report = types.SimpleNamespace(data={"summary": {}}, path=options["report_path"])
        return types.SimpleNamespace(sdfg=sdfg, report=report)

    monkeypatch.setattr(compiling, "tune", first)
    monkeypatch.setattr(compiling.reports, "write", lambda *_: None)
    monkeypatch.setattr(compiling._Tuning, "_beside_python", lambda *_: {})
    monkeypatch.setattr(compiling, "_NEGLIGIBLE_SECONDS", 0)


def differences(have, want, place="result"):
    """Where two results differ in a value, a type or a shape."""
    if dataclasses.is_dataclass(want) and type(have) is type(want):
        have, want = vars(have), vars(want)
    want = want[()] if isinstance(want, np.ndarray) and not want.ndim else want
    if type(have) is not type(want):
        return [(place, have, want)]
    if is_on_device(want):
        have, want = have.get(), want.get()
    if isinstance(want, list | tuple | dict):
        keys = list(want) if isinstance(want, dict) else range(len(want))
        if len(have) != len(want):
            return [(place, have, want)]
        return [d for key in keys for d in differences(have[key], want[key], f"{place}[{key}]")]
    if not isinstance(want, np.ndarray | np.number | float | complex):
        return [] if have == want or hasattr(want, "__dict__") else [(place, have, want)]
    have, want = np.asarray(have), np.asarray(want)
    if (have.dtype, have.shape) != (want.dtype, want.shape):
        return [(place, have.dtype, have.shape, want.dtype, want.shape)]
    tolerance = {"f": 2e-5, "F": 2e-5, "d": 1e-10, "D": 1e-10}.get(want.dtype.char)
    if tolerance is None:
        return [] if np.array_equal(have, want) else [(place, have, want)]
    is_close = np.allclose(have, want, rtol=tolerance, atol=tolerance, equal_nan=True)
    return [] if is_close else [(place, have, want)]


class Counting:
    """Counts the runs of a jitted function's Python code."""

    def __init__(self, function):
        self.function, self.runs = function, 0

    def __enter__(self):
        code = self.function.py_func.__code__

        def count(frame, event, _):
            self.runs += event == "call" and frame.f_code is code

        sys.setprofile(count)
        return self

    def __exit__(self, *_):
        sys.setprofile(None)


def agree(function, *calls, is_whole=True):
    """Each call, a tuple, gives what Python gives. With `is_whole`, none runs Python."""
    fast = tuner.jit(function)
    for number, call in enumerate([calls[0], *calls]):
        ours, theirs = copy.deepcopy(call), copy.deepcopy(call)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            expected = function(*theirs)
            with Counting(fast) if number else contextlib.nullcontext() as python:
                got = fast(*ours)
        assert not is_whole or not fast.refusals, fast.refusals
        assert not (found := differences((got, ours), (expected, theirs))), found
        assert not (is_whole and number and python.runs), f"Python ran call {number - 1}"
    return fast
