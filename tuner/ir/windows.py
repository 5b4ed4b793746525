"""Views, slices and the arrays of nested SDFGs, as subscripts of the array that they look into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tuner.errors import Illegal
from tuner.ir.expressions import Index, Load, index

_ZERO, _ONE = index(0), index(1)


@dataclass(frozen=True)
class Window:
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    #: The element at some indices.
    at: Callable[[Sequence[Index]], Load]

    @staticmethod
    def whole(name: str, dtype: str, shape: Sequence[Index], strides: Sequence[Index]) -> Window:
        return Window(tuple(shape), tuple(strides), lambda at: Load(name, tuple(at), dtype))

    @staticmethod
    def single(element: Load, rank: int = 1) -> Window:
        return Window((_ONE,) * rank, (_ONE,) * rank, lambda _: element)

    @staticmethod
    def flat(first: Load, shape: Sequence[Index], strides: Sequence[Index]) -> Window:
        """Into an array of one dimension, from its element `first` on."""

        def at(indices: Sequence[Index]) -> Load:
            steps = (i * stride for i, stride in zip(indices, strides, strict=True))
            return first.with_operands((sum(steps, first.indices[0]),))

        return Window(tuple(shape), tuple(strides), at)

    @property
    def first(self) -> Load:
        return self.at([_ZERO] * len(self.shape))

    @property
    def is_single(self) -> bool:
        return all(size == _ONE for size in self.shape)

    def part(
        self, starts: Sequence[Index], steps: Sequence[Index], shape: Sequence[Index]
    ) -> Window:
        def at(indices: Sequence[Index]) -> Load:
            triples = zip(starts, steps, indices, strict=True)
            return self.at([start + step * i for start, step, i in triples])

        strides = (stride * step for stride, step in zip(self.strides, steps, strict=True))
        return Window(tuple(shape), tuple(strides), at)

    def along(self, dimensions: Sequence[int | None]) -> Window:
        """With these dimensions, in this order. `None` adds one of a single element."""

        def at(indices: Sequence[Index]) -> Load:
            given = dict(zip(dimensions, indices, strict=True))
            return self.at([given.get(dimension, _ZERO) for dimension in range(len(self.shape))])

        shape = tuple(_ONE if d is None else self.shape[d] for d in dimensions)
        return Window(shape, tuple(_ONE if d is None else self.strides[d] for d in dimensions), at)

    def squeezed(self) -> Window:
        return self.along([d for d, size in enumerate(self.shape) if size != _ONE])

    def fitted(self, shape: Sequence[Index]) -> Window:
        """With dimensions of a single element where the shape has them, and nowhere else."""
        long = [dimension for dimension, size in enumerate(self.shape) if size != _ONE]
        if [self.shape[dimension] for dimension in long] != [s for s in shape if s != _ONE]:
            raise Illegal("the operands of a library node are not known to be of matching sizes")
        rest = iter(long)
        return self.along([None if size == _ONE else next(rest) for size in shape])

    def viewed(self, shape: Sequence[Index], strides: Sequence[Index]) -> Window | None:
        """What a pointer to the first element reaches with another shape and other strides.

        It is `None` if that cuts across the dimensions.
        """
        free = dict(enumerate(zip(self.shape, self.strides, strict=True)))
        dimensions: list[int | None] = []
        for wanted in zip(shape, strides, strict=True):
            found = next((d for d, own in free.items() if own == wanted), None)
            if found is None and wanted[0] != _ONE:
                return None
            dimensions.append(found)
            free = {d: own for d, own in free.items() if d != found}
        return self.along(dimensions)
