"""Working on what a mask selects by going through the whole mask, without a list of places."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from tuner.frontends.spelling import literal
from tuner.frontends.values import Storage, Tensor
from tuner.ir import dtypes
from tuner.ir import expressions as ex
from tuner.ir.expressions import Expr, Load, index
from tuner.ir.tree import Assign, Block, If, Statement


@dataclass(frozen=True)
class Selected:
    """The true elements of a mask. `positions` has an array of their subscripts for each axis."""

    mask: Tensor
    positions: tuple[Tensor, ...]

    def unpacked(self, counter: str, counters: list[str], value: Expr) -> Expr:
        """In terms of `counters` over the mask's axes, where it reads the `counter`th position."""
        for own, positions in zip(counters, self.positions, strict=True):
            old = positions.place([index(counter)])
            value = value.replace_loads(old.array, functools.partial(_swapped, old, index(own)))
        return value


def _swapped(old: Load, new: Expr, load: Load) -> Expr:
    return new if load == old else load


def gathers(value: Expr) -> bool:
    return any(i.arrays for load in value.loads() for i in load.indices)


def guarded(assign: Assign, test: Expr, storage: Storage) -> Statement:
    """It changes the storage only where the test holds.

    The caller's other elements are not stored again, as another thread may be writing them.
    """
    if storage.path:
        return If(test, Block((assign,)))
    kept = neutral(assign.operator, assign.target.dtype) if assign.operator else assign.target
    otherwise = literal(0, storage.dtype) if storage.is_masked else kept
    return replace(assign, value=ex.select(test, assign.value, otherwise))


def neutral(operator: str, dtype: str) -> Expr:
    """What a reduction starts from."""
    if operator in (ex.ADD, ex.MULTIPLY) or dtype == "bool":
        return literal(operator in (ex.MULTIPLY, ex.MIN), dtype)
    if dtype in dtypes.FLOATS:
        return literal(math.inf if operator == ex.MIN else -math.inf, dtype)
    return literal(
        np.iinfo(dtype).max if operator == ex.MIN else np.iinfo(dtype).min + (dtype == "int64"),
        dtype,
    )
