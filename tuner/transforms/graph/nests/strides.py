"""How a nest's innermost loops move through memory."""

import collections
from collections.abc import Iterator, Sequence

from dace import SDFG

from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.model import Nest


def innermost(nest: Nest, around: Sequence[Nest] = ()) -> Iterator[tuple[Nest, list[Nest]]]:
    """Each nest without another inside, and the chain of nests that ends in it."""
    inner = [item for item in nest.body if isinstance(item, Nest)]
    if not inner:
        yield nest, [*around, nest]
    for item in inner:
        yield from innermost(item, [*around, nest])


class Strides:
    def __init__(self, sdfg: SDFG, nest: Nest) -> None:
        self._params = nest.params
        self.inner = [loop for loop, _ in innermost(nest) if loop is not nest]
        #: By parameter: the accesses that it moves by one element, and those that it makes jump.
        self.near: collections.Counter[str] = collections.Counter()
        self.far: collections.Counter[str] = collections.Counter()
        #: The parameters that run along an array which an inner loop jumps through.
        self._crossing: set[str] = set()
        for loop, around in innermost(nest):
            inside = {param for each in around[1:] for param in each.params}
            for access in loop.iteration:
                near: list[str] = []
                far: list[str] = []
                strides = sdfg.arrays[access.data].strides
                for index, stride in zip(access.index, strides, strict=True):
                    (near if stride == 1 else far).extend(affine.names(index))
                self.near.update(near)
                self.far.update(far)
                self._crossing.update(near if inside.intersection(far) else ())

    def score(self, param: str) -> int:
        return self.near[param] - self.far[param]

    @property
    def best_dimension(self) -> int:
        """The nest's own dimension along which the most accesses are contiguous."""
        return max(range(len(self._params)), key=lambda dim: (self.score(self._params[dim]), dim))

    @property
    def is_inside_out(self) -> bool:
        """Whether that dimension would suit the innermost loops better than their own."""
        own = [self.score(loop.params[-1]) for loop in self.inner if loop.params]
        return bool(own) and self.score(self._params[self.best_dimension]) > max(*own, 0)

    @property
    def crosses_inner_loops(self) -> bool:
        """Whether that dimension never jumps, and runs along an array where an inner loop does."""
        param = self._params[self.best_dimension]
        return param in self._crossing and not self.far[param]
