"""The output check."""

from collections.abc import Mapping

import numpy as np

#: Relative tolerance by the bytes of a floating-point number. Everything else must match exactly.
Tolerances = Mapping[int, float]
TOLERANCES: Tolerances = {2: 1e-2, 4: 1e-4, 8: 1e-9}


def identical(one: np.ndarray, two: np.ndarray) -> bool:
    word = np.uint64 if one.nbytes % 8 == 0 else np.uint8
    return bool(np.array_equal(one.view(word), two.view(word)))


def mismatch(
    actual: np.ndarray,
    expected: np.ndarray,
    before: np.ndarray,
    tolerances: Tolerances = TOLERANCES,
) -> str | None:
    """How flat memory differs from the baseline's result, if it does.

    A number may be off by the tolerance times the sum of its own size and the typical size of the
    results; the second term allows for cancellation. NaN and infinity must be in the same places.
    """
    if identical(actual, expected):
        return None
    actual, expected = _parts(actual), _parts(expected)
    bad = differing(actual, expected, typical_size(expected, before), tolerances)
    if not bad.any():
        return None
    first = int(bad.argmax())
    return (
        f"{int(bad.sum())} of {bad.size} elements differ; "
        f"element {first} is {actual[first]} instead of {expected[first]}"
    )


def differing(
    actual: np.ndarray, expected: np.ndarray, typical: float, tolerances: Tolerances
) -> np.ndarray:
    actual, expected = _parts(actual), _parts(expected)
    if expected.dtype.kind != "f":
        return np.not_equal(actual, expected)
    tolerance = tolerances[expected.dtype.itemsize]
    with np.errstate(all="ignore"):
        return ~np.isclose(actual, expected, tolerance, tolerance * typical, equal_nan=True)


def typical_size(expected: np.ndarray, before: np.ndarray) -> float:
    expected, before = _parts(expected), _parts(before)
    if expected.dtype.kind != "f":
        return 0.0
    results = expected[expected != before]
    results = np.abs(results[:: max(1, results.size // 10_000) | 1])
    results = results[np.isfinite(results) & (results > 0)]
    return float(np.median(results)) if results.size else 0.0


def _parts(memory: np.ndarray) -> np.ndarray:
    """Complex numbers are compared as pairs of real ones."""
    return memory.view(memory.real.dtype) if memory.dtype.kind == "c" else memory
