"""The circumstances in which a pattern won, free of names."""

import collections
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dace import SDFG

from tuner.apply.confirm import RecordedProgram
from tuner.cutouts.cut import evaluate
from tuner.cutouts.regions import Region
from tuner.cutouts.traits import Traits, traits
from tuner.cutouts.usage import reads_and_writes
from tuner.digest import digest

#: Up to this distance, proportions count as the same. Those that cannot be compared have it too.
SAME_PROPORTIONS = 2
#: The distance between rows and columns of the same shape.
_TRANSPOSED = 8

#: The traits that tell nothing but structure: maps, accesses, operators, NumPy's functions and
#: types, and DaCe's commonest library nodes. Any other one is a name that a user may have chosen.
_STRUCTURAL = re.compile(r"loop|branch|if|map of rank \d+|\*\*|[-+*/%<>]")
_ACCESS = re.compile(r"(read|write|add) (.*?)(\[\[[][\d, ]*)")
_PUBLIC = frozenset(
    {
        *(name for module in (np, math) for name in dir(module) if name.islower()),
        *("call", "other", "int", "float", "complex", "int_floor", "int_ceil", "ipow"),
        *("Reduce", "Transpose", "MatMul", "Gemm", "Gemv", "BatchedMatMul", "Dot", "Axpy", "Ger"),
        *("Einsum", "TensorDot", "TensorTranspose", "Cholesky", "Inv", "Solve", "FFT", "IFFT"),
    }
)


def without_names(found: Traits) -> Traits:
    """A function or library node of the user's counts as a `call`, and a type as `other`."""
    kept: collections.Counter[str] = collections.Counter()
    for trait, count in found.items():
        if access := _ACCESS.fullmatch(trait):
            kind, dtype, walk = access.groups()
            kept[f"{kind} {dtype if dtype in _PUBLIC else 'other'}{walk}"] += count
        else:
            kept[trait if trait in _PUBLIC or _STRUCTURAL.fullmatch(trait) else "call"] += count
    return dict(kept)


@dataclass(frozen=True, order=True)
class Proportions:
    """The form of an array, whatever its size. Both are empty where it is not known."""

    #: For each dimension, how many doublings it is longer than the shortest.
    shape: tuple[float, ...] = ()
    #: For each dimension, its stride as a power of the longest: 0 for 1, and 1 for the longest.
    strides: tuple[float, ...] = ()

    @staticmethod
    def of(sdfg: SDFG, sizes: Mapping[str, Any]) -> "Proportions":
        """Those of the largest argument. Among equals, one that is written goes first."""
        values, (_, written) = sdfg.constants | dict(sizes), reads_and_writes(Region(sdfg))
        found = [(0, False, Proportions())]
        for name, desc in sdfg.arrays.items():
            if desc.transient:
                continue
            shape = [evaluate(extent, values) or 0 for extent in desc.shape]
            strides = [abs(evaluate(stride, values) or 0) for stride in desc.strides]
            if min(shape, default=0) > 0:
                found.append((math.prod(shape), name in written, _proportions(shape, strides)))
        return max(found)[2]

    def distance(self, other: "Proportions") -> float:
        """In doublings of one dimension against another."""
        if len(self.shape) != len(other.shape):
            return SAME_PROPORTIONS
        return _gap(self.shape, other.shape) + _TRANSPOSED * _gap(self.strides, other.strides)


def _proportions(shape: Sequence[int], strides: Sequence[int]) -> Proportions:
    return Proportions(
        tuple(round(math.log2(extent / min(shape)), 2) for extent in shape),
        tuple(round(math.log(max(1, stride), max(2, *strides)), 2) for stride in strides),
    )


def _gap(one: Sequence[float], other: Sequence[float]) -> float:
    return max((abs(a - b) for a, b in zip(one, other, strict=False)), default=0)


@dataclass(frozen=True)
class Setting:
    """The circumstances of a search. The nearer two are, the likelier one winner fits both."""

    traits: Traits
    #: The bytes of all arguments.
    size: int
    device: str
    #: Equal where timings are comparable: the same processor, threads, compiler and exactness,
    #: and both a whole program or both a motif.
    machine: str
    proportions: Proportions = Proportions()

    @staticmethod
    def of(program: RecordedProgram, environment: Mapping[str, Any], *, exact: bool) -> "Setting":
        buffers = program.dataset.buffers.values()
        return Setting(
            without_names(traits(Region(program.sdfg))),
            max(1, sum(buffer.size * np.dtype(buffer.dtype).itemsize for buffer in buffers)),
            "gpu" if environment.get("cuda") else "cpu",
            digest(environment, exact, program.whole)[:16],
            Proportions.of(program.sdfg, program.dataset.scalars),
        )

    @property
    def key(self) -> str:
        """Without proportions, it is the key under which earlier formats stored a pattern."""
        shape, strides = self.proportions.shape, self.proportions.strides
        form = [round(n) for n in (*shape, *(_TRANSPOSED * power for power in strides))]
        return digest(self.traits, round(math.log2(self.size)), self.device, self.machine, *form)
