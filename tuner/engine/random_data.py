"""Values for the arguments that the user has not given."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

Shape = tuple[int, ...]
Draw = Callable[[Generator, Shape, np.dtype], np.ndarray]


def tame(rng: Generator, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Positive and away from zero, so that roots, logarithms and quotients stay finite."""
    if dtype.kind in "fc":
        return rng.uniform(0.5, 1.5, shape).astype(dtype)
    return rng.integers(*((0, 2) if dtype.kind == "b" else (1, 100)), shape).astype(dtype)


def wide(rng: Generator, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Both signs, and from 0.001 to 1000 in size as far as the type allows. One in eight is 0."""
    if dtype.kind in "fc":
        values = mixed(rng, shape, dtype) * 10 ** rng.uniform(-3, 3, shape)
    elif dtype.kind == "b":
        values = tame(rng, shape, dtype)
    else:
        limits = np.iinfo(dtype)
        values = rng.integers(max(limits.min, -1000), min(limits.max, 1000), shape, endpoint=True)
    return np.where(rng.random(shape) < 1 / 8, 0, values).astype(dtype)


def mixed(rng: Generator, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Both signs without zeros, for programs that turn wide data into NaN or divide by it."""
    values = tame(rng, shape, dtype)
    if dtype.kind == "c":
        values *= np.exp(2j * np.pi * rng.random(shape))
    return values if dtype.kind in "bu" else np.where(rng.random(shape) < 0.5, -values, values)


def negative(rng: Generator, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """The only data that turns a branch on a sum or on a maximum."""
    values = tame(rng, shape, dtype)
    return values if dtype.kind in "bu" else -values


#: How arrays and scalars are drawn for each check of a result.
SIGNED: tuple[tuple[Draw, Draw], ...] = ((wide, tame), (mixed, negative), (negative, tame))
