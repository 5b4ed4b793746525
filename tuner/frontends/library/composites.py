"""Elementwise functions that are made of several ufuncs, such as `clip` and `round`."""

import functools
import math
import operator
from typing import Any

import numpy as np

from tuner.frontends.library.arithmetic import applied, choose, ufunc
from tuner.frontends.library.operands import (
    as_type,
    into,
    sample,
    tensor,
)
from tuner.frontends.spelling import literal
from tuner.frontends.trace import current
from tuner.frontends.values import TRANSLATIONS, Tensor, translates
from tuner.ir import dtypes


@translates(np.select)
def _first_match(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, value in reversed(list(zip(condlist, choicelist, strict=True))):
        default = choose(condition, value, default)
    return default


@translates(np.clip, "clip")
def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Tensor:
    result = as_type(a, tensor(a).dtype)
    for function, limits in ((np.maximum, (a_min, min)), (np.minimum, (a_max, max))):
        for limit in limits:
            result = result if limit is None else ufunc(function, result, limit)
    return into(out, result)


@translates(np.round, np.around, "round")
def rounded(a: Any, decimals: Any = 0, out: Any = None) -> Tensor:
    a, places = tensor(a), operator.index(decimals)
    if a.dtype.kind in "iu" and places >= 0:
        return into(out, as_type(a, a.dtype))
    scale, value = 10.0 ** abs(places), as_type(a, a.dtype)
    if places:
        value = ufunc(np.multiply if places > 0 else np.divide, value, scale)
    value = ufunc(np.rint, value)
    if places:
        value = ufunc(np.divide if places > 0 else np.multiply, value, scale)
    return into(out, as_type(value, a.dtype) if a.dtype.kind != "b" else value)


def _part(name: str, a: Any) -> Tensor:
    a = tensor(a)
    if a.dtype.kind != "c":
        return a if name == "real" else current.get().lazy(a.sizes, literal(0, a.type))
    part = dtypes.part(a.type)
    result = current.get().lazy(a.sizes, applied(f"{name}({{0}})", part, a.element))
    result.is_weak = a.is_weak
    result.views = a.storage if a.sizes else None
    return result


@translates(np.angle)
def _angle(z: Any) -> Any:
    current.get().has_branch_cuts |= tensor(z).dtype.kind == "c"
    return ufunc(np.arctan2, _part("imag", z), _part("real", z))


@translates(np.nan_to_num)
def _finite(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = current.get().reusable(tensor(x))
    if x.dtype.kind in "biu":
        return as_type(x, x.dtype)
    largest = float(np.finfo(x.dtype).max)
    high, low = (largest if posinf is None else posinf), (-largest if neginf is None else neginf)
    tests = [ufunc(np.isnan, x), ufunc(np.equal, x, np.inf), ufunc(np.equal, x, -np.inf)]
    return _first_match(tests, [nan, high, low], x)


@translates(np.isclose)
def is_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    a, b = (current.get().reusable(tensor(each)) for each in (a, b))
    dtype = np.result_type(sample(b), 1.0)
    near = ufunc(np.absolute, ufunc(np.subtract, a, as_type(b, dtype)))
    near = ufunc(np.less_equal, near, atol + rtol * ufunc(np.absolute, as_type(b, dtype)))
    return ufunc(np.logical_or, near & ufunc(np.isfinite, b), ufunc(np.equal, a, b))


@translates(np.sinc)
def _sinc(x: Any) -> Any:
    angle = current.get().stored(math.pi * choose(ufunc(np.equal, x, 0), 1e-20, x))
    return ufunc(np.sin, angle) / angle


@translates(np.divmod, divmod)
def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    return a // b, a % b


for _key in ("real", "imag"):
    TRANSLATIONS[getattr(np, _key)] = TRANSLATIONS[f".{_key}"] = functools.partial(_part, _key)
