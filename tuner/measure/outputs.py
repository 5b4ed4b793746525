"""The output check."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

#: Relative tolerance by the bytes of a floating-point number. Everything else must match exactly.
Tolerances = Mapping[int, float]
TOLERANCES: Tolerances = {2: 1e-2, 4: 1e-4, 8: 1e-9}
#: The same bits. An array in which two runs of the original differ gets the usual tolerance.
BITWISE: Tolerances = dict.fromkeys(TOLERANCES, 0.0)

#: A result may be off by this many times the largest difference between runs of the original.
_NOISE = 8
#: A SIMD `exp` or `tanh` errs by up to four units in the last place, and a plain one by a half.
_LESS_ACCURATE = 8
#: The original's error in a number is seldom this many times smaller than it could have been.
_LUCK = 1000
#: Ends the description of a mismatch that rounding might explain.
_RELATIVE = "of the largest result"
#: Follows it where the program is chaotic.
_AMPLIFIED = ", and the original's own rounding errors grow about as large"


@dataclass(frozen=True)
class Expectation:
    """What flat memory must hold after a run.

    A number may be off by the tolerance times the sum of its own size and the typical size of the
    results; the second term allows for cancellation. NaN and infinity must be in the same places.
    """

    values: np.ndarray
    #: The memory before the run.
    before: np.ndarray
    tolerances: Tolerances
    #: How far runs of the original differ from each other.
    noise: float = 0.0
    #: The original's results in a higher precision. A number is also right if it is as near to
    #: these as the original's are.
    precise: np.ndarray | None = None
    #: The size of the largest sum that the inputs can give for one result.
    magnitude: float = 0.0

    def mismatch(self, actual: np.ndarray) -> str | None:
        """How memory differs, if it does. The user's data is never quoted."""
        bad = self.wrong(actual)
        if not bad.any():
            return None
        text = f"{int(bad.sum())} of {bad.size} elements differ, from element {int(bad.argmax())}"
        if not self._tolerance or not np.isfinite(errors := self._errors(actual)[bad]).all():
            return text
        text += f", by up to {errors.max() / (self._largest or 1):.1e} {_RELATIVE}"
        return text + _AMPLIFIED * self._amplifies_rounding_to(errors.max())

    def wrong(self, actual: np.ndarray) -> np.ndarray:
        if self._wants_same_bits and not self.noise:
            own, expected = _parts(actual), _parts(self.values)
            is_other = (own != expected) | (np.signbit(own) != np.signbit(expected))
            differs: np.ndarray = is_other & ~(np.isnan(own) & np.isnan(expected))
            return differs
        bad = self._beyond(actual, self.values, _NOISE * self.noise)
        if self.precise is None or not self._tolerance or not bad.any():
            return bad
        own = np.nan_to_num(self._errors(self.precise), nan=0, posinf=0)
        # Each number's rounding error is a matter of luck, so the others' count too.
        usual = float(np.quantile(own[own > 0], 0.99)) if own.any() else 0.0
        sensitive = np.minimum(_LUCK * own, _LESS_ACCURATE * own.max())
        allowed = np.maximum(own, np.minimum(np.maximum(2 * usual, sensitive), self._rounding))
        is_finite = np.isfinite(_parts(self.values)) & np.isfinite(_parts(self.precise))
        return bad & (self._beyond(actual, self.precise, allowed) | ~is_finite)

    def noise_in(self, again: np.ndarray) -> float:
        """How far another run of the original is off, or zero if rounding cannot explain that."""
        if not self._tolerance:
            return 0.0
        errors = np.nan_to_num(self._errors(again), nan=0, posinf=0)
        # The last bit of a large number must not loosen the check of the small ones.
        least = 0 if self._wants_same_bits else 1e-3 * self._tolerance
        errors = errors[errors > least * np.nan_to_num(np.abs(_parts(self.values)))]
        largest = float(errors.max()) if errors.size else 0.0
        return largest if largest <= self._rounding else 0.0

    def _amplifies_rounding_to(self, error: float) -> bool:
        if self.precise is None or not self._beyond(self.precise, self.values, 0).any():
            return False
        return bool(error < _LUCK * np.nan_to_num(self._errors(self.precise), posinf=0).max())

    @property
    def _tolerance(self) -> float:
        dtype = _parts(self.values).dtype
        return with_leeway(self.tolerances)[dtype.itemsize] if dtype.kind == "f" else 0.0

    @property
    def _wants_same_bits(self) -> bool:
        dtype = _parts(self.values).dtype
        return dtype.kind == "f" and not self.tolerances[dtype.itemsize]

    @property
    def _rounding(self) -> float:
        """The most that can pass for an error in the last digits."""
        return float(max(self._tolerance**0.5 * self._largest, self._tolerance * self.magnitude))

    @property
    def _largest(self) -> float:
        return float(sizes(self._results()).max(initial=0))

    def _results(self) -> np.ndarray:
        values = _parts(self.values)
        results: np.ndarray = values[values != _parts(self.before)]
        return results

    def _errors(self, actual: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            errors: np.ndarray = np.abs(_parts(actual) - _parts(self.values))
        return errors

    def _beyond(
        self, actual: np.ndarray, target: np.ndarray, allowed: float | np.ndarray
    ) -> np.ndarray:
        absolute = allowed + self._tolerance * typical_size(self._results())
        return differing(actual, target, self._tolerance, absolute)


def with_leeway(tolerances: Tolerances) -> Tolerances:
    """For results that cannot have the same bits."""
    return {size: tolerance or TOLERANCES[size] for size, tolerance in tolerances.items()}


def may_be_rounding(mismatch: str) -> bool:
    return _RELATIVE in mismatch


def shows_chaos(mismatch: str) -> bool:
    """Whether any change in a last digit may lead to such a mismatch."""
    return _AMPLIFIED in mismatch


def identical(one: np.ndarray, two: np.ndarray) -> bool:
    word = np.uint64 if one.nbytes % 8 == 0 else np.uint8
    return bool(np.array_equal(one.view(word), two.view(word)))


def differing(
    actual: np.ndarray, expected: np.ndarray, relative: float, absolute: float | np.ndarray
) -> np.ndarray:
    actual, expected = _parts(actual), _parts(expected)
    if expected.dtype.kind != "f":
        return np.not_equal(actual, expected)
    with np.errstate(all="ignore"):
        return ~np.isclose(actual, expected, relative, absolute, equal_nan=True)


def sizes(values: np.ndarray) -> np.ndarray:
    """Of a sample of the floating-point numbers that are finite and not zero."""
    values = _parts(values)
    if values.dtype.kind != "f":
        return np.zeros(0)
    sample = np.abs(values[:: max(1, values.size // 10_000) | 1])
    found: np.ndarray = sample[np.isfinite(sample) & (sample > 0)]
    return found


def typical_size(values: np.ndarray) -> float:
    sample = sizes(values)
    return float(np.median(sample)) if sample.size else 0.0


def _parts(memory: np.ndarray) -> np.ndarray:
    """Complex numbers are compared as pairs of real ones."""
    return memory.view(memory.real.dtype) if memory.dtype.kind == "c" else memory
